"""What each job needs: a device, and rough, generous amounts of memory and time."""

import math

from genbounds.cache.job import Job
from genbounds.config.langevin import Dynamics
from genbounds.config.problem import Problem
from genbounds.config.sources import KNOWN

CPU_RATE, GPU_RATE = 2e10, 3e12
"""Multiply-adds per second."""
PASSES = {
    "hessian_trace": 10,
    "cross_losses": 8,
    "ihvp": 30,
    "bound": 30,
    "user_bound": 60,
    "audit_split": 500,
    "audit_rounding": 60,
}
"""A stage's work, in forward passes over one training set."""
COPIES = {"train": 8, "ihvp": 40, "audit_split": 80, "audit_rounding": 40}
"""Vectors of the model's size that a stage holds at once, where that is not about 15."""
LONGEST_MINUTES = 24 * 60


def device(job: Job) -> str:
    """`auto` keeps the built-in MLP's small batches on the CPU, where launches cost nothing."""
    asked = job.runtime.device
    if job.rule == "preflight":
        return next((name for name in map(device, job.settings) if name != "cpu"), "cpu")
    if not isinstance(job.settings, Problem):
        return "cpu"
    large_batches = isinstance(job.settings, Dynamics) and job.settings.batch > 1000
    return "cpu" if asked == "auto" and job.settings.model == "mlp" and not large_batches else asked


def seconds(job: Job, gpus: bool) -> float:
    settings = job.settings
    if not isinstance(settings, Problem):
        return {"rates": 30, "summary": 0.3}.get(job.rule, 3)
    _, multiplications = _size(settings)
    if job.rule == "langevin":
        examples = (
            4 * job.settings.steps * job.settings.batch + job.settings.records * job.settings.n
        )
    else:
        known = KNOWN.get((settings.dataset, settings.source))
        n = job.settings.examples(known.train_size if known else 60_000)
        examples = n * PASSES.get(job.rule, 3 * job.settings.epochs)
    rate = GPU_RATE if gpus and device(job) != "cpu" else CPU_RATE
    return 0.3 + examples * multiplications / rate


def minutes(job: Job, attempt: int) -> int:
    """A cluster's time limit. A training that reaches it resumes in its next attempt."""
    return min(LONGEST_MINUTES, attempt * (10 + math.ceil(3 * seconds(job, gpus=True) / 60)))


def megabytes(job: Job, attempt: int) -> int:
    if not isinstance(job.settings, Problem):
        return attempt * 4000
    weights, _ = _size(job.settings)
    fixed = 2500 if job.settings.model == "mlp" else 6000
    return attempt * (fixed + round(4e-6 * weights * COPIES.get(job.rule, 15)))


def _size(problem: Problem) -> tuple[float, float]:
    """The number of weights, and the multiply-adds in one example's forward pass."""
    width, depth = problem.width, problem.depth
    if problem.model == "mlp":
        weights = 800 * width + (depth - 1) * width**2
        return weights, weights
    if problem.model == "resnet":  # narrow convolutions run far below the peak rate
        return 11.2e6 * width**2 * depth, 556e6 * depth * max(width**2, width / 4)
    return 1e6, 1e7
