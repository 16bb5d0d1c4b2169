"""Turns cached artifacts back into data sets and models."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from genbounds.core.data.examples import Examples
from genbounds.core.data.fingerprints import record_training_inputs
from genbounds.core.data.pool import Pool
from genbounds.core.digest import key
from genbounds.core.errors import InputError
from genbounds.core.models.build import build_model
from genbounds.core.models.calling import Unpacking, in_evaluation_mode
from genbounds.core.models.weights import frozen_parameters
from genbounds.core.settings.problem import Problem
from genbounds.engine.cache import artifacts
from genbounds.engine.cache.job import Job
from genbounds.engine.cache.reads import Read
from genbounds.engine.cache.released_keys import CodeKeys
from genbounds.engine.config.user_files import UserFile


def load_pool(path: Path) -> Pool:
    return Pool(**artifacts.read(path, "pool")["pool"])


def initial_model(settings: Problem, pool: Pool, files: Mapping[str, UserFile]) -> nn.Module:
    """Builds the model that all splits start from, with as many outputs as its criterion takes."""
    factory = files.get("model")
    outputs = output_count(settings, pool)
    if not pool.layout:
        return build_model(settings, pool.shape, outputs, factory)
    if not factory and len(pool.layout) == 1:
        ((_, shape, _),) = pool.layout
        return Unpacking(build_model(settings, tuple(shape), outputs), [(0, shape, "float32")])
    if not factory:
        raise InputError(f"model: {settings.model} takes one tensor, and the data has several")
    shapes = {name: tuple(shape) for name, shape, _ in pool.layout}
    return Unpacking(build_model(settings, shapes, outputs, factory), pool.layout)


def weights_read(model: nn.Module, factory: UserFile) -> Read:
    """Fingerprints a model's initial state by its tensors' names, shapes and a few sums."""
    state = {k: v for k, v in model.state_dict().items() if not nn.parameter.is_lazy(v)}
    tensors = {name: value for name, value in state.items() if isinstance(value, Tensor)}
    digest = key({name: tuple(tensor.shape) for name, tensor in tensors.items()})
    return Read(
        kind="weights", name=str(factory), digest=digest, sums=[*map(_sums, tensors.values())]
    )


def _sums(tensor: Tensor) -> list[float]:
    """Returns the norm and two random projections, which any change moves by about its own size."""
    values = tensor.detach().to_dense().to("cpu", torch.float64).flatten().nan_to_num(0, 0, 0)
    side = math.isqrt(len(values)) + 1
    square = nn.functional.pad(values, (0, side**2 - len(values))).view(side, side)
    generator = torch.Generator().manual_seed(0)
    left, right = 2.0 * torch.randint(2, (2, 2, side), generator=generator).double() - 1
    return [values.norm().item(), *(left @ square * right).sum(1).tolist()]


def output_count(settings: Problem, pool: Pool) -> int:
    if getattr(settings, "criterion", "") != "logistic":
        return pool.classes
    if pool.classes != 2:
        raise InputError(f"criterion: logistic needs two classes, and the data has {pool.classes}")
    return 1


def read_training(path: Path, epoch: int | None, *fields: str) -> dict[str, Any]:
    """Reads `state`, `sketch`, `steps`, `diverged` or `tracked`, at a snapshot or at the end."""
    if epoch is None:
        return artifacts.read(path, *fields)
    stored = artifacts.read(path, *(f"{field}@{epoch}" for field in fields))
    return {name.partition("@")[0]: value for name, value in stored.items()}


def load_state(model: nn.Module, training: Path, epoch: int | None = None) -> None:
    """Loads a training's weights into the model. Unchanged frozen weights are not stored."""
    stored = read_training(training, epoch, "state")["state"]
    state = {name: torch.from_numpy(array) for name, array in stored.items()}
    model.load_state_dict(frozen_parameters(model) | state)


def with_provenance(model: nn.Module, pool: Pool, rows: Tensor, settings: Problem) -> nn.Module:
    """Marks the model as trained on those examples, so that it cannot be certified on them."""
    return record_training_inputs(model, pool.input_fingerprints(rows, settings))


@dataclass(frozen=True)
class TrainedModel:
    """A finished training.

    Attributes:
        model: in evaluation mode.
        train: a pair (x, y), as the model saw it but for augmentation.
        held_out: all the held-out examples, in the same form.
        steps: the number of updates.
        diverged: whether the loss blew up.
    """

    model: nn.Module
    train: Examples
    held_out: Examples
    steps: int
    diverged: bool


def load_training(job: Job, device: str | torch.device = "cpu") -> TrainedModel:
    """Loads the model and the data of one of the jobs that `Planner.trainings` gives.

    Args:
        job: a finished training, usually an input of the job that is running.
        device: where to put the model and the data.

    Example:
        The `run` of a stage that has a training for its input `model`:

        >>> import genbounds
        >>> def count_errors(job, device):
        ...     trained = genbounds.load_training(job.input("model"), device)
        ...     x, y = trained.held_out
        ...     job.write(errors=int((trained.model(x).argmax(1) != y).sum()))
    """
    device = torch.device(device)
    pool = load_pool(job.input("data").path)
    model = initial_model(job.settings, pool, job.files)
    load_state(model, job.path)
    result = job.read("indices", "steps", "diverged")
    rows = torch.from_numpy(result["indices"])
    return TrainedModel(
        model=with_provenance(in_evaluation_mode(model.to(device)), pool, rows, job.settings),
        train=pool.training(rows, job.settings, device),
        held_out=pool.held_out(job.settings, device),
        steps=result["steps"],
        diverged=result["diverged"],
    )


def stored_files(artifact: Path) -> dict[str, UserFile]:
    """Returns the user's files that an artifact was made with. Refuses any that has changed."""
    code_keys = CodeKeys(artifact.absolute().parents[3])
    stored = artifacts.read(artifact, "files")["files"]
    return {name: _find_unchanged(code_keys, fields) for name, fields in stored.items()}


def changed_since_training(subject: object) -> InputError:
    return InputError(
        f"{subject} has changed since these weights were trained. Put back the files and packages "
        "that you had then, or run the study again and open its new results"
    )


def _find_unchanged(code_keys: CodeKeys, fields: Mapping[str, Any]) -> UserFile:
    path = Path(fields["path"])
    folders = [*map(Path, fields.get("roots", ())), Path.cwd()]
    for place in (path, Path.cwd() / path.name):
        for searched in (folders[:-1], folders[-1:]) if place.exists() else ():
            others = [place.parent / name for name in fields.get("depends_on", ())]
            plain = UserFile.at(place, fields["function"], searched)
            file = code_keys.as_stored(plain)
            file = file.depending_on([UserFile.at(one) for one in others if one.exists()])
            if fields.get("code", fields["digest"]) in (file.digest, plain.digest):
                return file
    raise InputError(
        f"this model was made with {path}, which has changed or moved, or one of its "
        "imports has; put that version in the current folder"
    )
