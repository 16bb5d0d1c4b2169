"""The jobs that take the measures of one split's model, and that write a cell's summary."""

import math

import torch

from genbounds.core.criteria.user_criterion import job_criterion
from genbounds.core.curvature.checks.validate_model import validate_model
from genbounds.core.curvature.network import Network
from genbounds.core.data.examples import Examples
from genbounds.core.digest import subseed
from genbounds.engine.cache import record_files
from genbounds.engine.cache.artifacts import package_versions
from genbounds.engine.cache.job import Job
from genbounds.engine.stages.load_artifacts import initial_model, load_pool
from genbounds.families.measures.formulas import logits_of_all, measures_of
from genbounds.families.measures.plan import KIND, MeasuresSummary
from genbounds.families.measures.quantities import LABELS
from genbounds.families.sgd.stages.load_split import trained_models


def complexity(job: Job, device: torch.device) -> None:
    """Computes one model's measures, and the 0-1 errors that they are compared with."""
    settings = job.settings
    training = job.input("model")
    stored = training.read("indices", "diverged")
    n = len(stored["indices"])
    if stored["diverged"]:
        blank = dict.fromkeys(LABELS, (math.nan, "the training diverged"))
        return job.write(measures=blank, n=n, errors=None)
    pool = load_pool(job.input("data").path)
    train = pool.training(torch.from_numpy(stored["indices"]), settings, device)
    (model,) = trained_models([training.path], settings, pool, job.files, device)
    network = Network(model)
    if factory := job.files.get("model"):
        network, _ = validate_model(
            model, [train], str(factory), 0, job_criterion(settings, job.files)
        )
    initial = Network(initial_model(settings, pool, job.files).to(device), network.convention)
    seed = subseed(settings.seed, job.part)
    errors = None
    if pool.has_classes:
        _, probe, test = pool.held_out_sets(settings, device)
        sets = {"train": train, "probe": probe, "test": test}
        errors = {name: _error(network, data) for name, data in sets.items()}
        errors["test_size"] = len(test.y)
    found = measures_of(network, initial, train, pool.has_classes, seed)
    job.write(measures=found, n=n, errors=errors)


def summary(job: Job, device: torch.device) -> None:
    """Writes a cell's summary file. The job's settings are a `MeasuredCell`."""
    measured = job.settings
    if measured.given_summary:
        return record_files.write(job.path, KIND.read(measured.given_summary))
    contents = MeasuresSummary(
        cell_id=measured.cell.cell_id,
        key=measured.key,
        packages=package_versions(),
        models=measured.models(),
    )
    record_files.write(job.path, contents)


def _error(network: Network, data: Examples) -> float:
    with network.full_precision():
        return (logits_of_all(network, data.x).argmax(1) != data.y).double().mean().item()
