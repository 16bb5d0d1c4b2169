"""The job that finds out whether the first release was right about a data set or a model."""

import copy
from collections.abc import Iterator

import numpy as np
import torch
from torch import nn
from torch.utils.data import TensorDataset

from genbounds.cache.job import Job
from genbounds.config.user_files import UserFile
from genbounds.curvature.checks.admission import few_of
from genbounds.curvature.network import Network
from genbounds.curvature.structure import parameter_uses
from genbounds.curvature.trace import best_method, method_by_operations
from genbounds.models.build import build_model
from genbounds.models.calling import frozen_statistics, in_evaluation_mode
from genbounds.scheduling.upgrading import Finding
from genbounds.stages.checks import admitted
from genbounds.stages.opening import open_pool
from genbounds.stages.preparation import read_pool


def review(job: Job, device: torch.device) -> None:
    """Writes a `Finding` on its subject, which prepared the data or trained the model."""
    subject = job.input("subject")
    job.write(finding=_review_model(subject, device) if subject.trains else _review_data(subject))


def _review_data(preparation: Job) -> Finding:
    pool, notes = read_pool(preparation)
    file = preparation.files["data"]
    if not preparation.path.exists():
        return Finding(trainings=f"the cache no longer holds its copy of {file} to compare")
    stored = open_pool(preparation.path)
    is_right = (pool.shape, pool.classes) == (stored.shape, stored.classes)
    if _values_can_be_compared(file):
        pairs = zip(vars(pool).values(), vars(stored).values(), strict=True)
        is_right = all(np.array_equal(now, before) for now, before in pairs)
    return Finding(trainings="" if is_right else f"it misread {file}", notes=tuple(notes))


def _values_can_be_compared(file: UserFile) -> bool:
    """A function may draw other data each time, and only one kind of its results was misread."""
    if not file.function:
        return True
    return any(
        isinstance(part, TensorDataset) and type(part) is not TensorDataset for part in file()
    )


def _review_model(training: Job, device: torch.device) -> Finding:
    factory = training.files["model"]
    pool, _ = read_pool(training.input("data"))
    model = build_model(training.settings, pool.shape, pool.classes, factory)
    network = admitted(training, model, pool, device)
    x = pool.training(few_of(torch.arange(len(pool.y_train))), training.settings, device).x

    trainings = ""
    if training.rule == "train" and frozen_statistics(model):
        trainings = f"it updated the frozen statistics of {factory}"
    changes_inputs = _changes_inputs(network.model, x)
    # SGD trained on copies of its batches, but other kinds of training did not always.
    if changes_inputs and (training.rule != "train" or training.settings.design == "twin"):
        trainings = f"{factory} changed the data that it was given"
    faults = [*_estimation_faults(model, network, x)]
    faults += ["changed the data that it was given"] * changes_inputs
    return Finding(trainings=trainings, estimates=f"{factory} {faults[0]}" if faults else "")


def _changes_inputs(model: nn.Module, x: torch.Tensor) -> bool:
    given = x.clone()
    with torch.no_grad():
        model(given)
    return not torch.equal(given, x)


def _estimation_faults(model: nn.Module, network: Network, x: torch.Tensor) -> Iterator[str]:
    """The other faults that are now mended made that release fail, and left no result."""
    if "_weight_norm" in (network.habits.rewritten or ()):
        yield "uses weight norm, whose second derivative torch gets wrong"
    with network.full_precision():
        if best_method(network, x) != method_by_operations(network, x[[0] * 7]):
            yield "had its trace taken by a method that does not suit it"
        logits = network(x)
    try:
        plain = in_evaluation_mode(copy.deepcopy(model))
    except RuntimeError:
        return
    output = plain(x.clone())
    if not isinstance(output, torch.Tensor):
        return
    if parameter_uses(output).keys() - set(map(id, plain.parameters())):
        yield "was copied without all its weights"
    with torch.no_grad():
        if (plain(x.clone()) - logits).abs().max() > 1e-3 * logits.abs().max():
            yield "gave other outputs without gradients than with them"
