"""The jobs that measure one split. Each stores an empty result if a training diverged."""

import logging
import math
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np
import torch

from genbounds.core.curvature.checks.validate_model import validate_model
from genbounds.core.curvature.network import Network
from genbounds.core.curvature.risk import Risk
from genbounds.core.data.pool import Pool
from genbounds.engine.cache import artifacts
from genbounds.engine.cache.job import Job
from genbounds.engine.config.user_files import UserFile
from genbounds.engine.stages.load_artifacts import read_training
from genbounds.families.sgd.cell_settings import HessianTraceSettings
from genbounds.families.sgd.formulas.noise import (
    fold,
    noise_scales,
    under_fitted_noise,
    under_noise,
)
from genbounds.families.sgd.formulas.optimum import information_factor
from genbounds.families.sgd.records import AtWeights, Solve, Trained
from genbounds.families.sgd.stages.load_split import (
    load_other_model,
    load_other_sets,
    load_split,
    loss_of,
    trained_models,
)
from genbounds.families.sgd.stages.summarising import Measured

log = logging.getLogger(__name__)

CPU = torch.device("cpu")
RECHECKED_EXAMPLES = 32
RECHECK_TOLERANCE = 1e-3
"""The relative error that `gives_stored_losses` allows. The stored losses may come from a GPU."""


def hessian_trace(job: Job, device: torch.device) -> None:
    """Measures all that the baselines need: losses and traces at W, and distances to the others."""
    training, *others = (
        read_training(one.path, job.settings.epoch, "sketch", "steps", "diverged")
        for one in (job.input("model"), *job.inputs["others"])
    )
    n = len(job.input("model").read("indices")["indices"])
    if any(one["diverged"] for one in (training, *others)):
        return job.write(n=n, steps=training["steps"], diverged=True)
    split = load_split(job, device)
    trained = split.measure()
    log.info("%s", trained.point.train_trace)
    offset = training["sketch"] - np.mean([other["sketch"] for other in others], 0, np.float64)
    # Scaling is one more update, (s − 1) W, and `deviation` is measured after it.
    scale = job.settings.weight_scale
    result = AtWeights(
        n=n,
        steps=training["steps"] + (scale != 1),
        diverged=not math.isfinite(trained.point.train_loss + trained.point.train_trace.value),
        trained=trained,
        update_deviation=np.square(offset).sum() + (1 - 1 / scale) ** 2 * trained.deviation,
        factor=split.multiplier * information_factor(split.loss.cap, len(split.train.y)),
    )
    job.write(**dict(result))


def cross_losses(job: Job, device: torch.device) -> None:
    """Measures the losses behind `cross_gap` and `excess`."""
    if read_trained(job) is None:
        return job.write(losses=None)
    job.write(losses=load_split(job, device).cross_losses(load_other_sets(job, device)))


def ihvp(job: Job, device: torch.device) -> None:
    """Solves (αI + H) r = Hν − J for every λ, in one Lanczos run."""
    trained = read_trained(job)
    if trained is None:
        return job.write(solves=[], solutions=[])
    solved = load_split(job, device).solve(trained, job.settings.lambdas)
    for solve, _ in solved:
        log.info("%s", solve)
    job.write(solves=[solve for solve, _ in solved], solutions=[r.numpy() for _, r in solved])


def bound(job: Job, device: torch.device) -> None:
    """Measures the losses and traces at W + ΔG for every λ."""
    solved = job.input("solve").read("solves", "solutions")
    if not solved["solves"]:
        return job.write(perturbed=[])
    split = load_split(job, device)
    pairs = zip(solved["solves"], solved["solutions"], strict=True)
    job.write(perturbed=[split.perturb(Solve(**solve), torch.from_numpy(r)) for solve, r in pairs])


def real_noise(job: Job, device: torch.device) -> None:
    """Measures the losses with Gaussian noise on the weights, for the exact bounds."""
    measured = Measured(job.inputs["traces"], job.inputs["bounds"], job.settings.absolute)
    if measured.diverged:
        return job.write(noisy=None)
    split = load_split(job, device)
    scales = noise_scales(measured.ensemble, measured.approximated(), split)
    solutions = [torch.from_numpy(r) for r in job.input("solve").read("solutions")["solutions"]]
    fresh = load_other_sets(job, device, whole=False)
    job.write(noisy=under_noise(split, solutions, scales, fresh))


def shaped_noise(job: Job, device: torch.device) -> None:
    """Measures the losses with noise shaped by the other models' curvature, for Proposition 2."""
    measured = Measured(job.inputs["traces"], [], absolute=False)
    if measured.diverged:
        return job.write(noisy=None)
    split = load_split(job, device)
    scales = noise_scales(measured.ensemble, measured.approximated(), split)
    load = partial(load_other_model, job, like=split.network, device=device)
    others = fold(job.part, job.settings.splits)
    fresh = load_other_sets(job, device, whole=False)
    job.write(noisy=under_fitted_noise(split, others, load, scales, fresh))


def read_trained(job: Job) -> Trained | None:
    """Reads the measurements at W from the job's input `trace`. None if the cell diverged."""
    result = AtWeights(**job.input("trace").read())
    return None if result.diverged else result.trained


def gives_stored_losses(trace: Path, files: Mapping[str, UserFile], pool: Pool) -> bool:
    """Whether the user's model and criterion still give the losses that a trace's job stored."""
    stored = artifacts.read(trace)
    trained = AtWeights(**stored).trained
    if trained is None or stored["diverged"]:
        return True
    settings = HessianTraceSettings.model_construct(**stored["settings"])
    training = trace.parent / stored["inputs"]["model"][0]
    test = pool.held_out_sets(settings, CPU)[2].rows(slice(RECHECKED_EXAMPLES))
    loss = loss_of(settings, pool, files)
    (model,) = trained_models([training], settings, pool, files, CPU)
    network = (
        validate_model(model, [test], "the model", 0, loss.criterion)[0]
        if files
        else Network(model)
    )
    with network.full_precision():
        now = Risk(network, test, loss).losses()
    before = trained.test_losses[:RECHECKED_EXAMPLES]
    return bool(np.linalg.norm(now - before) <= RECHECK_TOLERANCE * np.linalg.norm(before) + 1e-6)
