"""Checks the device, the data and the user's models before anything trains.

`preflight` tries them on a few examples. `check_values` reads the examples and initial weights, to
catch changes that the recorder cannot see, such as in a Parquet file or pretrained weights.
"""

import itertools
import math
import pickle
import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from genbounds.core.criteria.base import Criterion
from genbounds.core.criteria.user_criterion import UserCriterion, job_criterion
from genbounds.core.curvature.checks.validate_model import validate_model
from genbounds.core.curvature.hessian import Hessian
from genbounds.core.curvature.network import Network
from genbounds.core.curvature.risk import Loss, Risk
from genbounds.core.curvature.structure import is_piecewise_linear
from genbounds.core.data.examples import Examples
from genbounds.core.data.inputs import few_of
from genbounds.core.data.pool import Pool
from genbounds.core.data.splitting import check_independence
from genbounds.core.devices import has_fast_bfloat16
from genbounds.core.digest import key
from genbounds.core.errors import InputError, tagged_with_job
from genbounds.core.models.build import dense_weights
from genbounds.core.models.calling import OutputError, forward, in_evaluation_mode
from genbounds.core.settings.problem import Architecture
from genbounds.core.settings.training import Training
from genbounds.core.training.per_example import ExampleGradients, gradient_layers
from genbounds.core.training.trainer import Trainer
from genbounds.engine.cache.job import Job, resolve
from genbounds.engine.cache.lookup import Entry, Size
from genbounds.engine.cache.reads import RECORDER, Read
from genbounds.engine.stages.load_artifacts import (
    initial_model,
    load_pool,
    output_count,
    weights_read,
)
from genbounds.engine.stages.preparation import are_alike, examples_read, read_pool

TRIAL_BATCH = 3
MAX_TRIAL_WEIGHTS = 1e8
"""A larger built-in model is not tried. If its job runs out of memory, only its cell fails."""

Derivatives = Callable[[Job, nn.Module, Examples], None]
"""A function that tries whichever derivatives of a job's model will be needed."""


def preflight(job: Job, device: torch.device) -> None:
    """Runs one stage's check and stores its warnings. The job's settings are a `Trial`."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        resolve(job.settings.check)(job.settings.jobs, device)
    notes = (str(warning.message) for warning in caught if warning.category is UserWarning)
    job.write(notes=list(dict.fromkeys(notes)))


def check_trainings(jobs: Sequence[Job], device: torch.device) -> None:
    try_models(jobs, device, _try_hessian_product)
    pool_at = cache(load_pool)
    kinds = {_kind_of_step(job, pool_at(job.input("data").path)): job for job in jobs}
    for job in kinds.values():
        pool = pool_at(job.input("data").path)
        if not _is_too_large_to_try(job, pool):
            with tagged_with_job(job.key):
                _try_training(job, pool, device)
    if any(job.settings.precision == "bfloat16" for job in jobs) and not has_fast_bfloat16(device):
        warnings.warn(
            f"this {'GPU' if device.type == 'cuda' else 'processor'} has no instructions for "
            "bfloat16, so precision: bfloat16 will be much slower than float32",
            stacklevel=1,
        )


def try_models(jobs: Sequence[Job], device: torch.device, derivatives: Derivatives) -> None:
    """Checks each job's sizes against its data, and tries each kind of model once."""
    pool_at = cache(load_pool)
    tried: set[object] = set()
    for job in jobs:
        settings = job.settings
        data = job.input("data")
        pool = pool_at(data.path)
        criterion = getattr(settings, "criterion", "")
        kind = key(data.key, settings.project_to(Architecture).non_defaults(), criterion)
        with tagged_with_job(job.key):
            (read,) = data.inputs.get("data", [data])  # before any backbone
            if read.files and (read.key, settings.repeats) not in tried:
                tried.add((read.key, settings.repeats))
                check_independence(pool_at(read.path), settings.repeats, str(read.files["data"]))
            _check_against_data(settings, pool)
            if kind not in tried and not _is_too_large_to_try(job, pool):
                tried.add(kind)
                _try_model(job, pool, device, derivatives)


def try_example_gradients(job: Job, model: nn.Module, examples: Examples) -> None:
    ExampleGradients(model, gradient_layers(model), *examples)


def validate_user_model(job: Job, model: nn.Module, pool: Pool, device: torch.device) -> Network:
    """Validates the user's model for a job. Only SGD's trainings need second derivatives."""
    rows = few_of(torch.arange(len(pool.y_train)))
    examples = pool.training(rows, job.settings, device)
    order = 2 if isinstance(job.settings, Training) else 1
    criterion = job_criterion(job.settings, job.files)
    return validate_model(model, [examples], str(job.files["model"]), order, criterion)[0]


def _is_too_large_to_try(job: Job, pool: Pool) -> bool:
    if "model" in job.files:
        return False
    shape = tuple(pool.layout[0][1]) if pool.layout else pool.shape
    weights = max(job.settings.rough_weights(), dense_weights(job.settings, shape, pool.classes))
    return weights > MAX_TRIAL_WEIGHTS


def _check_against_data(settings: Any, pool: Pool) -> None:
    try:
        settings.check_sizes(len(pool.y_train), len(pool.y_test))
    except ValueError as error:
        raise InputError(f"{settings.dataset}: {error}") from None
    if getattr(settings, "augment", False) and len(pool.shape) != 3:
        raise InputError(f"augment: needs images, not examples of shape {pool.shape}")


def _try_model(job: Job, pool: Pool, device: torch.device, derivatives: Derivatives) -> None:
    settings = job.settings
    factory = job.files.get("model")
    name = str(factory or settings.model)
    model = initial_model(settings, pool, job.files)
    again = initial_model(settings, pool, job.files)
    with factory.reraise_as_user_error() if factory else nullcontext():
        missing = torch.zeros(0)
        pairs = itertools.zip_longest(model.parameters(), again.parameters(), fillvalue=missing)
        if not all(torch.equal(a, b) for a, b in pairs):
            raise InputError(
                f"{name} must give the same model each time, in shape and weights, as all splits "
                "start from it; draw any random numbers with torch"
            )
        count = min(3 if pool.classes == 2 else 2, len(pool.y_train))  # tells the two axes apart
        examples = pool.training(torch.arange(count), settings, device)
        try:
            logits = forward(model.to(device), examples.x)
        except OutputError as error:
            raise InputError(f"{name} {error}") from None
        criterion = job_criterion(settings, job.files)
        _check_output_count(logits, settings, pool, criterion, name)
        if not logits.isfinite().all():
            raise InputError(f"{name} returns NaN or infinity")
        criterion.check(logits.detach(), examples.y, torch.from_numpy(pool.y_train), name)
        derivatives(job, model, examples)
        if factory:
            validate_user_model(job, again.to(device), pool, device)


def _check_output_count(
    logits: torch.Tensor, settings: Any, pool: Pool, criterion: Criterion, name: str
) -> None:
    if criterion.targets == "classes" and not pool.has_classes and pool.y_train.ndim == 1:
        raise InputError(f"{settings.dataset}: the cross-entropy needs classes for its targets")
    if isinstance(criterion, UserCriterion) or not pool.has_classes or logits.ndim > 2:
        return
    if (count := logits[0].numel()) != output_count(settings, pool):
        takes_one_logit = count == 1 and pool.classes == 2 and hasattr(settings, "criterion")
        hint = "; for one logit, set criterion to logistic" if takes_one_logit else ""
        raise InputError(
            f"{name} has the output shape {tuple(logits.shape)}, but the data has {pool.classes} "
            f"classes{hint}"
        )


def _try_hessian_product(job: Job, model: nn.Module, examples: Examples) -> None:
    """Tries a Hessian product of a built-in model. The user's own is validated more closely."""
    if "model" not in job.files:
        network = Network(model)
        with network.full_precision():
            loss = Loss(math.inf, criterion=job_criterion(job.settings, job.files))
            risk = Risk(network, examples, loss)
            risk.losses()
            Hessian(risk)(network.weights())


def _kind_of_step(job: Job, pool: Pool) -> str:
    settings = job.settings
    architecture = settings.project_to(Architecture).non_defaults()
    options = (
        settings.criterion,
        settings.optimizer,
        settings.precision,
        settings.augment,
        settings.design,
    )
    own = (settings.functions(), settings.optimizer_args, settings.schedule_args)
    return key(job.input("data").key, architecture, options, own, _trial_sizes(settings, pool))


def _try_training(job: Job, pool: Pool, device: torch.device) -> None:
    settings = job.settings
    factory = job.files.get("model")
    try:
        with factory.reraise_as_user_error() if factory else nullcontext():
            _trial_trainer(job, pool, device).advance(0)
    except (ValueError, RuntimeError) as error:
        batch_size, count = _trial_sizes(settings, pool)
        lone = ", and the last batch of an epoch has one example" if count > batch_size else ""
        raise InputError(
            f"{factory or settings.model} fails in a training step on {device}, in "
            f"{settings.precision}{lone}: {error}"
        ) from error


def _trial_trainer(job: Job, pool: Pool, device: torch.device) -> Trainer:
    batch_size, count = _trial_sizes(job.settings, pool)
    settings = job.settings.model_copy(update={"batch_size": batch_size})
    model = initial_model(settings, pool, job.files).to(device)
    examples = pool.training(torch.arange(count), settings, device)
    return Trainer(model, examples, settings, 0, job.files)


def _trial_sizes(settings: Training, pool: Pool) -> tuple[int, int]:
    """Returns a small batch size and example count, ending in a batch of one if an epoch does."""
    n = settings.examples(len(pool.y_train))
    batch_size = min(settings.batch_size, n, TRIAL_BATCH)
    ends_alone = n % settings.batch_size == 1
    return batch_size, max(2, batch_size + 1 if ends_alone else batch_size)


class CheckedValues(NamedTuple):
    """The result of `check_values`. `values` and `sizes` are keyed by `Job.value`."""

    values: dict[str, Read]
    sizes: dict[str, Size]
    entries: list[Entry]
    examples: int = 0
    error: str = ""
    """Why the data could not be read. The job that prepares it will say so too."""


def check_values(pickled_request: bytes) -> CheckedValues:
    """Reads one data set if it may have changed, and builds each of the user's models for it."""
    torch.set_num_threads(1)
    np.random.seed()  # noqa: NPY002  # or every fork would draw alike, and seem to be seeded
    RECORDER.start()
    data, trainings, sizes, is_doubtful = pickle.loads(pickled_request)
    may_differ = is_doubtful or any(file.function for file in data.files.values())
    is_known = data.path.exists() and not may_differ
    try:
        pool = load_pool(data.path) if is_known else read_pool(data)[0]
    except (Exception, SystemExit) as error:
        return CheckedValues({}, {}, [], error=str(error))
    found = CheckedValues({}, {}, [], len(pool.y_train))
    if data.base and not is_known:
        found.values[data.value] = examples_read(pool, data)
        RECORDER.add(found.values[data.value])
        found.entries.extend(_entries_for(data, pool))
    RECORDER.stop()
    for job in trainings:
        with suppress(Exception, SystemExit):  # a job will report it, unless it needs a GPU
            model = initial_model(job.settings, pool, job.reloaded().files)
            found.values[job.value] = weights_read(model, job.files["model"])
            size = sizes.get(job.value)  # profiling takes seconds
            if not size or size.weights + size.frozen != sum(map(torch.numel, model.parameters())):
                found.sizes[job.value] = _size_of(in_evaluation_mode(model.cpu()), job, pool)
    return found


def _entries_for(data: Job, pool: Pool) -> list[Entry]:
    """Returns lookup entries that say which prepared copy, if any, has these very examples."""
    entry = data.entry()
    copies = sorted(data.path.parents[1].glob(f"{data.rule}-*/{data.path.name}"))
    entries: list[Entry] = []
    for path in sorted(copies, key=data.path.__ne__):
        with suppress(InputError):  # it is damaged
            copy = load_pool(path)
            if are_alike(pool, copy):
                return [*entries, entry.model_copy(update={"key": path.parent.name[-12:]})]
            if path == data.path:  # an earlier release may have left it without an entry
                file = data.files["data"]
                misread = Read(kind="outdated", name=f"the way that {file} is read", digest="")
                read = examples_read(copy, data) if file.function else misread
                entries.append(entry.model_copy(update={"reads": [read]}))
    if data.files["data"].function and not are_alike(pool, read_pool(data.reloaded())[0]):
        raise data.files["data"].unrepeatable()
    return entries


def _size_of(model: torch.nn.Module, job: Job, pool: Pool) -> Size:
    x, _ = pool.training(few_of(torch.arange(len(pool.y_train))), job.settings, torch.device("cpu"))
    with torch.profiler.profile(with_flops=True) as profile:
        logits = forward(model, x)
    operations = sum(event.flops or 0 for event in profile.events())
    weights = sum(weight.numel() for weight in model.parameters() if weight.requires_grad)
    return Size(
        weights=weights,
        frozen=sum(weight.numel() for weight in model.parameters()) - weights,
        multiplications=max(operations / 2 / len(x), weights),
        is_piecewise_linear=is_piecewise_linear(logits),
    )
