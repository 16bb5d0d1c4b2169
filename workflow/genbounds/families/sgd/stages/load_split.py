"""Loads the models, the data and the loss of a split from a job's cached inputs."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import torch
from torch import nn

from genbounds.core.criteria.user_criterion import job_criterion
from genbounds.core.curvature.checks.validate_model import validate_model
from genbounds.core.curvature.network import Network
from genbounds.core.curvature.risk import Loss
from genbounds.core.data.examples import Examples
from genbounds.core.data.pool import Pool, assign
from genbounds.core.digest import subseed
from genbounds.core.models.calling import forward, in_evaluation_mode
from genbounds.core.models.weights import weights_of
from genbounds.core.settings.problem import TOKENS
from genbounds.engine.cache.job import Job
from genbounds.engine.config.user_files import UserFile
from genbounds.engine.stages.load_artifacts import initial_model, load_pool, load_state
from genbounds.families.sgd.cell_settings import ScoreSettings
from genbounds.families.sgd.formulas.noise import share_of
from genbounds.families.sgd.formulas.split import Centre, Split


def load_split(job: Job, device: torch.device, others: slice = slice(None)) -> Split:
    """Loads one split, for Theorem 2 or a corollary. `others` selects the centre's models."""
    cell = job.settings
    pool = load_pool(job.input("data").path)
    paths = [train.path for train in (job.input("model"), *job.inputs["others"][others])]
    models = trained_models(paths, cell, pool, job.files, device)
    assignment = assign(cell, len(pool.y_train), job.part)
    train = pool.training(assignment.subject, cell, device)
    loss = loss_of(cell, pool, job.files)
    network = network_of(next(models), train, loss, job.files)
    centre = Centre.mean_of(models)
    validation, probe, test = pool.held_out_sets(cell, device)
    if assignment.unselected is not None:
        # The centre has trained on the unselected half, so fresh data cannot replace it.
        probe = pool.training(assignment.unselected, cell, device)
    return Split(
        network,
        centre,
        train,
        validation,
        probe,
        test,
        loss,
        cell,
        subseed(cell.seed, job.part),
        multiplier=4 if cell.design == "supersample" else 1,
    )


def load_other_sets(job: Job, device: torch.device, whole: bool = True) -> Iterator[Examples]:
    """Yields the other splits' training sets or, unless `whole`, this split's share of each."""
    pool = load_pool(job.input("data").path)
    for training in job.inputs["others"]:
        indices = torch.from_numpy(training.read("indices")["indices"])
        if not whole:
            indices = indices[share_of(len(indices), job.part, training.part, job.settings.splits)]
        yield pool.training(indices, job.settings, device)


def load_other_model(
    job: Job, index: int, like: Network, device: torch.device
) -> tuple[Network, Examples]:
    """Loads the trained model and the training set of the split with that index."""
    pool = load_pool(job.input("data").path)
    (training,) = (one for one in job.inputs["others"] if one.part == index)
    (model,) = trained_models([training.path], job.settings, pool, job.files, device)
    indices = torch.from_numpy(training.read("indices")["indices"])
    return Network(model, like.convention), pool.training(indices, job.settings, device)


def trained_models(
    paths: Iterable[Path],
    cell: ScoreSettings,
    pool: Pool,
    files: Mapping[str, UserFile],
    device: torch.device,
) -> Iterator[nn.Module]:
    """Yields each training's model with its weights scaled. One module is reused for all."""
    model = initial_model(cell, pool, files)
    in_evaluation_mode(model.to(device))
    for path in paths:
        load_state(model, path, cell.epoch)
        for weight in weights_of(model):
            weight.detach().mul_(cell.weight_scale)
        yield model


def loss_of(cell: ScoreSettings, pool: Pool, files: Mapping[str, UserFile]) -> Loss:
    criterion = job_criterion(cell, files)
    cap = cell.loss_cap or criterion.default_cap(_count_classes(cell, pool, files))
    return Loss(cap, cell.loss == "filtered", criterion)


@torch.no_grad()
def _count_classes(cell: ScoreSettings, pool: Pool, files: Mapping[str, UserFile]) -> int:
    """Counts the model's output classes. A vocabulary may be larger than the data's tokens show."""
    if cell.kind_of_targets() not in TOKENS:
        return pool.classes
    x, _ = pool.training(torch.arange(2), cell, torch.device("cpu"))
    return forward(in_evaluation_mode(initial_model(cell, pool, files)), x).shape[-1]


def network_of(
    model: nn.Module, train: Examples, loss: Loss, files: Mapping[str, UserFile]
) -> Network:
    """Copies a trained model for the estimators.

    A user's model is validated again, since its training may have brought out a fault.
    """
    if factory := files.get("model"):
        network, _ = validate_model(model, [train], str(factory), criterion=loss.criterion)
        return network
    return Network(model)
