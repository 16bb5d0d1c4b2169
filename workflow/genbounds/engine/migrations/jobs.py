"""The jobs that test an earlier release's results. They need torch, so run in other processes.

Each `review_*` job writes a `Finding`. `reads_of` replays an old job, or the start of a training,
to record what it reads.
"""

import copy
import pickle
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from genbounds.core.criteria.user_criterion import UserCriterion
from genbounds.core.curvature.network import Network
from genbounds.core.curvature.structure import parameter_uses
from genbounds.core.curvature.trace import best_method, method_by_operations
from genbounds.core.data.backbones import load_pretrained, with_features
from genbounds.core.data.examples import Examples
from genbounds.core.data.inputs import few_of
from genbounds.core.data.pool import Pool, assign
from genbounds.core.errors import InputError
from genbounds.core.models.build import build_model
from genbounds.core.models.calling import forward, frozen_statistics, in_evaluation_mode
from genbounds.core.settings.training import Training
from genbounds.core.training.trainer import Trainer
from genbounds.core.training.user_optimizer import UserOptimizerStep, has_modes
from genbounds.engine.cache.artifacts import PROVENANCE
from genbounds.engine.cache.job import Job, resolve
from genbounds.engine.cache.reads import RECORDER, Read
from genbounds.engine.config.user_files import UserFile
from genbounds.engine.migrations.upgrade import Finding
from genbounds.engine.planning.shared_stages import FEATURES
from genbounds.engine.stages import worker
from genbounds.engine.stages.checks import validate_user_model
from genbounds.engine.stages.load_artifacts import initial_model, load_pool, weights_read
from genbounds.engine.stages.preparation import are_alike, read_pool

CPU = torch.device("cpu")
MAX_BATCHES = 50
GIVES_STORED_LOSSES = "genbounds.families.sgd.stages.estimation:gives_stored_losses"


def review_data(job: Job, device: torch.device) -> None:
    job.write(finding=_review_data(job.input("subject")))


def review_model(job: Job, device: torch.device) -> None:
    job.write(finding=_review_model(job.input("subject"), device))


def review_rule(job: Job, device: torch.device) -> None:
    """Reviews whether the user's optimiser or criterion was misused in training."""
    training = job.input("subject")
    settings = training.settings
    pool, _ = read_pool(training.input("data"))
    model = initial_model(settings, pool, training.files)
    x, y = pool.training(torch.arange(3), settings, torch.device("cpu"))
    outputs = forward(in_evaluation_mode(model), x).detach()
    step = Trainer(model, Examples(x, y), settings, 0, training.files).step
    reason = ""
    if isinstance(step, UserOptimizerStep) and has_modes(step.optimizer):
        reason = f"it never called eval() on the optimiser of {training.files['optimizer']}"
    criterion = training.files.get("criterion")
    if criterion and _may_have_broadcast(criterion, outputs, y, pool):
        reason = f"it may have given {criterion} its labels in the wrong shape"
    job.write(finding=Finding(trainings=reason))


def reads_of(pickled_request: bytes) -> list[Read] | None:
    """Replays a job and returns its reads, or None if it fails here.

    If the stored result no longer holds, returns one `outdated` read, which never matches again.
    """
    torch.set_num_threads(1)
    RECORDER.start()
    job, trace = pickle.loads(pickled_request)
    try:
        if job.rule == FEATURES.name:
            holds = _gives_the_same_features(job)
        elif job.trains:
            holds = "family" in job.files or _begin_training(job, trace)
        else:
            holds = _gives_the_same_result(job)
    except (Exception, SystemExit):
        return None
    names = ", ".join(dict.fromkeys(map(str, job.files.values())))
    if job.rule == FEATURES.name:
        names = f"how the backbone {job.settings.backbone} is run"
    return job.entry().reads if holds else [Read(kind="outdated", name=names, digest="")]


def _review_data(preparation: Job) -> Finding:
    pool, notes = read_pool(preparation)
    file = preparation.files["data"]
    if not preparation.path.exists():
        return Finding(trainings=f"the cache no longer holds its copy of {file} to compare")
    is_right = are_alike(pool, load_pool(preparation.path))
    return Finding(trainings="" if is_right else f"it misread {file}", notes=tuple(notes))


def _review_model(training: Job, device: torch.device) -> Finding:
    factory = training.files["model"]
    pool, _ = read_pool(training.input("data"))
    model = build_model(training.settings, pool.shape, pool.classes, factory)
    network = validate_user_model(training, model, pool, device)
    x = pool.training(few_of(torch.arange(len(pool.y_train))), training.settings, device).x

    trainings = ""
    if training.rule == "train" and frozen_statistics(model):
        trainings = f"it updated the frozen statistics of {factory}"
    changes_inputs = _changes_inputs(network.model, x)
    # SGD trained on copies of its batches, but other kinds of training did not always.
    if changes_inputs and (training.rule != "train" or training.settings.design == "twin"):
        trainings = f"{factory} changed the data that it was given"
    faults = [*_estimation_faults(model, network, x)]
    if changes_inputs:
        faults.append("changed the data that it was given")
    return Finding(trainings=trainings, estimates=f"{factory} {faults[0]}" if faults else "")


def _changes_inputs(model: nn.Module, x: torch.Tensor) -> bool:
    given = x.clone()
    with torch.no_grad():
        model(given)
    return not torch.equal(given, x)


def _estimation_faults(model: nn.Module, network: Network, x: torch.Tensor) -> Iterator[str]:
    """Yields the old faults that spoilt this model's estimates. Other faults left no result."""
    if "_weight_norm" in (network.convention.rewritten or ()):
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


def _may_have_broadcast(function: UserFile, outputs: Tensor, labels: Tensor, pool: Pool) -> bool:
    """Whether an earlier release may have let the criterion broadcast outputs against labels.

    It first tried a column of outputs with flat labels, and equal labels misled it.
    """
    if (
        outputs[0].numel() > 1
        or labels.ndim > 1
        or len(np.unique(pool.y_train)) == len(pool.y_train)
    ):
        return False
    outputs = outputs.reshape(-1, 1).double()
    labels = labels.double() if labels.is_floating_point() else labels
    form = UserCriterion(function).form(outputs, labels)
    if not (form.turns_outputs or form.turns_labels):
        return False
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        return function(outputs, labels).numel() == len(labels)
    return False


def _begin_training(job: Job, trace: Job | None) -> bool:
    """Starts the training, and returns whether it still gives the losses that `trace` stored."""
    data = job.input("data")
    pool = load_pool(data.path) if data.path.exists() else read_pool(data)[0]
    settings = job.settings
    model = initial_model(settings, pool, job.files)
    if "model" in job.files:
        RECORDER.add(weights_read(model, job.files["model"]))
    if isinstance(settings, Training):
        rows = assign(settings, len(pool.y_train), 0).train[: MAX_BATCHES * settings.batch_size]
        Trainer(model, pool.training(rows, settings, CPU), settings, 0, job.files).advance(0)
    else:
        forward(model, pool.training(torch.arange(2), settings, CPU).x)
    return trace is None or resolve(GIVES_STORED_LOSSES)(trace.path, job.files, pool)


def _gives_the_same_features(job: Job) -> bool:
    """Whether the backbone reproduces a few stored features. False if it is now refused."""
    data = job.input("data")
    pool = load_pool(data.path) if data.path.exists() else read_pool(data)[0]
    few = replace(pool, x_train=pool.x_train[:2], x_test=pool.x_test[:2], grouped=None)
    name = str(job.files["backbone"].path) if job.files else job.settings.backbone
    load_pretrained("AutoConfig", name)  # which fails if the backbone is not to be had here
    try:
        now = with_features(few, job.settings, name, CPU).x_test
    except InputError:
        return False
    before = load_pool(job.path).x_test[:2]
    return now.shape == before.shape and np.allclose(now, before, atol=1e-2)


def _gives_the_same_result(job: Job) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        again = replace(job, path=Path(folder, job.path.name))
        worker.call(again, CPU)
        before, now = job.read(), again.read()
    return all(
        _are_alike(before[name], now[name]) for name in (now.keys() & before) - {*PROVENANCE}
    )


def _are_alike(before: object, now: object) -> bool:
    """Compares nested values within a tolerance, since the stored ones may come from a GPU."""
    if isinstance(before, dict) and isinstance(now, dict):
        return before.keys() == now.keys() and all(_are_alike(before[k], now[k]) for k in now)
    if isinstance(before, list) and isinstance(now, list):
        return len(before) == len(now) and all(map(_are_alike, before, now))
    if isinstance(before, float | np.ndarray) and isinstance(now, float | np.ndarray):
        is_shaped_alike = np.shape(before) == np.shape(now)
        return is_shaped_alike and np.allclose(before, now, rtol=1e-3, equal_nan=True)
    return before == now
