"""The jobs that measure one split. Each passes a diverged training on untouched."""

import logging
import math

import numpy as np
import torch

from genbounds.cache.job import Job
from genbounds.families.sgd.formulas.optimum import information_factor
from genbounds.families.sgd.records import Solve, Trained
from genbounds.families.sgd.stages.opening import open_other_sets, open_split

log = logging.getLogger(__name__)


def hessian_trace(job: Job, device: torch.device) -> None:
    """Losses and traces at W, and the model's distance from the others: all the baselines need."""
    training, *others = (
        other.read("sketch", "steps", "indices", "diverged")
        for other in (job.input("model"), *job.inputs["others"])
    )
    scale = job.settings.weight_scale
    sizes = {"n": len(training["indices"]), "steps": training["steps"]}
    if any(other["diverged"] for other in (training, *others)):
        return job.write(diverged=True, **sizes)
    split = open_split(job, device)
    trained = split.measure()
    log.info("%s", trained.point.train_trace)
    offset = training["sketch"] - np.mean([other["sketch"] for other in others], 0, np.float64)
    # Scaling is one more update, (s − 1) W, and `deviation` is measured after it.
    job.write(
        diverged=not math.isfinite(trained.point.train_loss + trained.point.train_trace.value),
        trained=trained,
        update_deviation=np.square(offset).sum() + (1 - 1 / scale) ** 2 * trained.deviation,
        factor=split.multiplier * information_factor(split.loss.cap, len(split.train.y)),
        **sizes | {"steps": training["steps"] + (scale != 1)},
    )


def cross_losses(job: Job, device: torch.device) -> None:
    """The losses behind `cross_gap` and `excess`."""
    if job.input("trace").read("diverged")["diverged"]:
        return job.write(losses=None)
    job.write(losses=open_split(job, device).cross_losses(open_other_sets(job, device)))


def ihvp(job: Job, device: torch.device) -> None:
    """One Lanczos run, which gives r for every λ."""
    measured = job.input("trace").read()
    if measured["diverged"]:
        return job.write(solves=[], solutions=[])
    solved = open_split(job, device).solve(Trained(**measured["trained"]), job.settings.lambdas)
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
