"""The jobs that find out whether an earlier release was right. Each writes a `Finding`."""

import copy
import warnings
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import torch
from torch import Tensor, nn

from genbounds.core.criteria.own import Own
from genbounds.core.curvature.network import Network
from genbounds.core.curvature.structure import parameter_uses
from genbounds.core.curvature.trace import best_method, method_by_operations
from genbounds.core.data.inputs import few_of
from genbounds.core.data.pool import Pool
from genbounds.core.data.tensors import Examples
from genbounds.core.models.build import build_model
from genbounds.core.models.calling import forward, frozen_statistics, in_evaluation_mode
from genbounds.core.training.own_optimizer import OwnStep, has_modes
from genbounds.core.training.sgd import Descent
from genbounds.engine.cache.job import Job
from genbounds.engine.config.user_files import UserFile
from genbounds.engine.stages.checks import admitted
from genbounds.engine.stages.opening import initial_model, open_pool
from genbounds.engine.stages.preparation import are_alike, read_pool
from genbounds.migrations.reviews import Finding


def review_data(job: Job, device: torch.device) -> None:
    job.write(finding=_review_data(job.input("subject")))


def review_model(job: Job, device: torch.device) -> None:
    job.write(finding=_review_model(job.input("subject"), device))


def review_rule(job: Job, device: torch.device) -> None:
    training = job.input("subject")
    settings = training.settings
    pool, _ = read_pool(training.input("data"))
    model = initial_model(settings, pool, training.files)
    x, y = pool.training(torch.arange(3), settings, torch.device("cpu"))
    outputs = forward(in_evaluation_mode(model), x).detach()
    step = Descent(model, Examples(x, y), settings, 0, training.files).step
    reason = ""
    if isinstance(step, OwnStep) and has_modes(step.optimizer):
        reason = f"it never called eval() on the optimiser of {training.files['optimizer']}"
    criterion = training.files.get("criterion")
    if criterion and _may_have_broadcast(criterion, outputs, y, pool):
        reason = f"it may have given {criterion} its labels in the wrong shape"
    job.write(finding=Finding(trainings=reason))


def _may_have_broadcast(function: UserFile, outputs: Tensor, labels: Tensor, pool: Pool) -> bool:
    """That release first tried a column of outputs with flat labels, and equal labels misled it."""
    if (
        outputs[0].numel() > 1
        or labels.ndim > 1
        or len(np.unique(pool.y_train)) == len(pool.y_train)
    ):
        return False
    outputs = outputs.reshape(-1, 1).double()
    labels = labels.double() if labels.is_floating_point() else labels
    form = Own(function).form(outputs, labels)
    if not (form.turns_outputs or form.turns_labels):
        return False
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        return function(outputs, labels).numel() == len(labels)
    return False


def _review_data(preparation: Job) -> Finding:
    pool, notes = read_pool(preparation)
    file = preparation.files["data"]
    if not preparation.path.exists():
        return Finding(trainings=f"the cache no longer holds its copy of {file} to compare")
    is_right = are_alike(pool, open_pool(preparation.path))
    return Finding(trainings="" if is_right else f"it misread {file}", notes=tuple(notes))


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
