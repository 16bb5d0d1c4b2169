"""The jobs that measure one split. Each passes a diverged training on untouched."""

import logging
import math
from functools import partial

import numpy as np
import torch

from genbounds.engine.cache.job import Job
from genbounds.engine.stages.opening import read_training
from genbounds.families.sgd.formulas.noise import noise_scales, under_noise
from genbounds.families.sgd.formulas.optimum import information_factor
from genbounds.families.sgd.formulas.shaped import fold, under_fitted_noise
from genbounds.families.sgd.records import AtWeights, Solve, Trained
from genbounds.families.sgd.study.stages.measured import Measured
from genbounds.families.sgd.study.stages.opening import (
    open_other_model,
    open_other_sets,
    open_split,
)

log = logging.getLogger(__name__)


def hessian_trace(job: Job, device: torch.device) -> None:
    """Losses and traces at W, and the model's distance from the others: all the baselines need."""
    training, *others = (
        read_training(one.path, job.settings.epoch, "sketch", "steps", "diverged")
        for one in (job.input("model"), *job.inputs["others"])
    )
    n = len(job.input("model").read("indices")["indices"])
    if any(one["diverged"] for one in (training, *others)):
        return job.write(n=n, steps=training["steps"], diverged=True)
    split = open_split(job, device)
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


def read_trained(job: Job) -> Trained | None:
    """The measurements at W that the job's input `trace` holds, unless the cell diverged."""
    result = AtWeights(**job.input("trace").read())
    return None if result.diverged else result.trained


def cross_losses(job: Job, device: torch.device) -> None:
    """The losses behind `cross_gap` and `excess`."""
    if read_trained(job) is None:
        return job.write(losses=None)
    job.write(losses=open_split(job, device).cross_losses(open_other_sets(job, device)))


def ihvp(job: Job, device: torch.device) -> None:
    """One Lanczos run, which gives r for every λ."""
    trained = read_trained(job)
    if trained is None:
        return job.write(solves=[], solutions=[])
    solved = open_split(job, device).solve(trained, job.settings.lambdas)
    for solve, _ in solved:
        log.info("%s", solve)
    job.write(solves=[solve for solve, _ in solved], solutions=[r.numpy() for _, r in solved])


def bound(job: Job, device: torch.device) -> None:
    """Losses and traces at W + ΔG for every λ."""
    solved = job.input("solve").read("solves", "solutions")
    if not solved["solves"]:
        return job.write(perturbed=[])
    split = open_split(job, device)
    pairs = zip(solved["solves"], solved["solutions"], strict=True)
    job.write(perturbed=[split.perturb(Solve(**solve), torch.from_numpy(r)) for solve, r in pairs])


def real_noise(job: Job, device: torch.device) -> None:
    """Losses with Gaussian noise on the weights, for the exact bounds."""
    measured = Measured(job.inputs["traces"], job.inputs["bounds"], job.settings.absolute)
    if measured.diverged:
        return job.write(noisy=None)
    split = open_split(job, device)
    scales = noise_scales(measured.ensemble, measured.approximated(), split)
    solutions = [torch.from_numpy(r) for r in job.input("solve").read("solutions")["solutions"]]
    fresh = open_other_sets(job, device, whole=False)
    job.write(noisy=under_noise(split, solutions, scales, fresh))


def shaped_noise(job: Job, device: torch.device) -> None:
    """Losses with noise that is shaped by the other models' curvature, for Proposition 2."""
    measured = Measured(job.inputs["traces"], [], absolute=False)
    if measured.diverged:
        return job.write(noisy=None)
    split = open_split(job, device)
    scales = noise_scales(measured.ensemble, measured.approximated(), split)
    load = partial(open_other_model, job, like=split.network, device=device)
    others = fold(job.part, job.settings.splits)
    fresh = open_other_sets(job, device, whole=False)
    job.write(noisy=under_fitted_noise(split, others, load, scales, fresh))
