"""Estimates each job's time, memory and disk space, roughly and generously."""

import math
from dataclasses import replace

from genbounds.core.settings.problem import KNOWN_DATASETS, Problem, Source
from genbounds.core.settings.training import Training
from genbounds.engine.cache.job import Cost, Job, Work
from genbounds.engine.cache.lookup import Size

CPU_RATE = 2e10
GPU_RATE = 3e12
"""Multiply-adds per second, as is CPU_RATE."""
BFLOAT16_GAIN = 4
"""How many times faster a GPU trains in bfloat16."""
OVERHEAD_SECONDS = 0.3
PASSES_PER_STEP = 3
"""A training step costs about this many forward passes."""
GPU_STEP_SECONDS = {"linear": 1e-3, "mlp": 1e-3, "cnn": 4e-3, "cifar_cnn": 4e-3, "resnet": 15e-3}
"""The least time that a GPU takes to launch a step. Other models count as a ResNet."""
BACKBONE_WORK = 4e9
"""The multiply-adds in a backbone's forward pass of one example."""
PASSES_PER_PRODUCT = 9
"""A Hessian product, with the gradient behind it, costs about this many forward passes."""
USUAL_PROBES = 200
EXAMPLES_PER_PROBE = {"output_probes": 50, "hutchinson": 200, "pyhessian": 30_000}
"""The cost of one probe of each trace method, in single-example forward passes."""
FROZEN_COPIES = 4
CNN_SIZES = {"bn_cnn": (1.4e5, 5e6), "strided_cnn": (2.2e5, 2e6)}


def model_cost(problem: Problem, examples: float, copies: int = 15, **more: int) -> Cost:
    """Estimates forward passes over that many examples, with `copies` vectors of weights.

    `more` has the other fields of `Work`.
    The built-in MLP prefers the CPU, where launching its small products costs nothing.
    """
    is_mlp = problem.model in ("mlp", "linear")
    return sized(
        Cost(prefers_cpu=is_mlp, work=Work(examples, copies, **more)), problem, _size(problem)
    )


def sized(cost: Cost, problem: Problem, size: Size) -> Cost:
    """Recomputes the cost of `cost.work` for a model of that size."""
    if (work := cost.work) is None:
        return cost
    examples = work.examples + work.traces * _examples_per_trace(problem, size)
    launching = work.steps * GPU_STEP_SECONDS.get(problem.model, GPU_STEP_SECONDS["resnet"])
    is_bfloat16 = work.steps and getattr(problem, "precision", "") == "bfloat16"
    gpu_rate = GPU_RATE * BFLOAT16_GAIN if is_bfloat16 else GPU_RATE
    numbers = size.weights * work.copies + size.frozen * FROZEN_COPIES
    return replace(
        cost,
        seconds=OVERHEAD_SECONDS + examples * size.multiplications / CPU_RATE,
        gpu_seconds=OVERHEAD_SECONDS + max(examples * size.multiplications / gpu_rate, launching),
        megabytes=(2500 if problem.model in ("mlp", "linear") else 6000) + round(4e-6 * numbers),
        disk_bytes=Cost.disk_bytes + 4 * size.weights * work.stored,
    )


def storing(cost: Cost, problem: Problem, vectors: int) -> Cost:
    """Recomputes the cost for a job that stores that many weight-sized vectors."""
    work = cost.work and replace(cost.work, stored=vectors)
    return sized(replace(cost, work=work), problem, _size(problem))


def preparation_cost(source: Source) -> Cost:
    known = KNOWN_DATASETS.get((source.dataset, source.source))
    pixels = 3 * 32 * 32 if source.dataset == "cifar10" else 28 * 28
    return Cost(disk_bytes=(known.train_size + known.heldout_size) * pixels) if known else Cost()


def features_cost(source: Source) -> Cost:
    """Estimates feature extraction by a backbone like ResNet-50 or a small vision transformer."""
    known = KNOWN_DATASETS.get((source.dataset, source.source))
    work = (known.train_size + known.heldout_size if known else 60_000) * BACKBONE_WORK
    return Cost(seconds=work / CPU_RATE, gpu_seconds=30 + work / GPU_RATE, megabytes=6000)


def passes_cost(settings: Training, passes: float, copies: int = 15, traces: int = 0) -> Cost:
    """Estimates forward passes over one model's training set, and traces on sets like it."""
    return model_cost(settings, _examples(settings) * passes, copies, traces=traces)


def training_cost(settings: Training) -> Cost:
    n = _examples(settings)
    steps = settings.epochs * math.ceil(n / settings.batch_size)
    cost = model_cost(settings, n * PASSES_PER_STEP * settings.epochs, copies=8, steps=steps)
    cost = storing(cost, settings, 1 + len(settings.snapshots or ()))
    return replace(cost, needs_float64=settings.design in ("prior", "twin"))


def seconds(job: Job, has_gpus: bool) -> float:
    if has_gpus and job.device != "cpu" and job.cost.gpu_seconds is not None:
        return job.cost.gpu_seconds
    return job.cost.seconds


def _examples(settings: Training) -> int:
    known = KNOWN_DATASETS.get((settings.dataset, settings.source))
    return settings.examples(known.train_size if known else 60_000)


def _examples_per_trace(problem: Problem, size: Size) -> float:
    """Counts a trace's single-example forward passes, beyond the few that any method takes."""
    method = getattr(problem, "trace", "auto")
    if method == "auto":
        method = "output_probes" if size.is_piecewise_linear else "hutchinson"
    probes = min(getattr(problem, "max_probes", USUAL_PROBES), USUAL_PROBES)
    return probes * EXAMPLES_PER_PROBE.get(method, 0)


def _size(problem: Problem) -> Size:
    """Estimates a built-in model's size. A user's model is measured when a run checks it."""
    width = problem.width
    weights = multiplications = problem.rough_weights()
    if problem.model == "resnet":  # narrow convolutions run far below the peak rate
        multiplications = 556e6 * problem.depth * max(width**2, width / 4)
    elif problem.model not in ("mlp", "linear"):
        weights, multiplications = CNN_SIZES.get(problem.model, (1e6, 1e7))
    is_relu = problem.activation == "relu"
    return Size(weights=weights, multiplications=multiplications, is_piecewise_linear=is_relu)
