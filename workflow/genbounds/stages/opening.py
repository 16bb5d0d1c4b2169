"""Turns cached artifacts back into data sets and models."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import nn

from genbounds.cache import artifacts
from genbounds.cache.job import Job
from genbounds.data.pool import Pool
from genbounds.data.tensors import Examples
from genbounds.models.build import build_model
from genbounds.models.calling import in_evaluation_mode


def open_pool(path: Path) -> Pool:
    return Pool(**artifacts.read(path, "pool")["pool"])


def load_state(model: nn.Module, training: Path) -> None:
    state = artifacts.read(training, "state")["state"]
    model.load_state_dict({name: torch.from_numpy(array) for name, array in state.items()})


@dataclass(frozen=True)
class TrainedModel:
    """Data sets are pairs (x, y), as the model saw them but for augmentation."""

    model: nn.Module
    """In evaluation mode."""
    train: Examples
    held_out: Examples
    steps: int
    diverged: bool


def load_training(job: Job, device: str | torch.device = "cpu") -> TrainedModel:
    """The model and the data of one of the jobs that `Planner.trainings` gives."""
    device = torch.device(device)
    pool = open_pool(job.input("data").path)
    model = build_model(job.settings, pool.shape, pool.classes, job.files.get("model"))
    load_state(model, job.path)
    result = job.read("indices", "steps", "diverged")
    return TrainedModel(
        model=in_evaluation_mode(model.to(device)),
        train=pool.training(torch.from_numpy(result["indices"]), job.settings, device),
        held_out=pool.held_out(job.settings, device),
        steps=result["steps"],
        diverged=result["diverged"],
    )
