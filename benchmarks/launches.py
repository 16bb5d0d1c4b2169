"""Counts the operations that the `paper` preset would launch on a card with 80 GB. It needs no GPU.

The sizes of the batches come from the real code on the simulated card. A batch launches the same
operations whatever its size, so they are then counted on the CPU, with as many tiny batches.
"""

import math
from collections.abc import Callable
from typing import Any
from unittest.mock import patch

import torch
from tests.second_device import second_device
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.harness import Bench, Rows
from genbounds import families
from genbounds.core.curvature.hessian import Hessian
from genbounds.core.curvature.network import Network
from genbounds.core.curvature.risk import Loss, Risk
from genbounds.core.data.examples import Examples
from genbounds.core.models.build import build_model
from genbounds.engine.config.study_files import merged_settings
from genbounds.engine.planning.plan import Plan
from genbounds.families.sgld.dynamics import Trajectory
from genbounds.families.sgld.settings import Dynamics

CIFAR = (3, 32, 32)
MNIST = (1, 28, 28)


class Counting(TorchDispatchMode):
    """A view launches nothing."""

    count = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.count += not func.is_view
        return func(*args, **(kwargs or {}))


def launches(bench: Bench) -> Rows:
    plan = Plan(merged_settings([], {"preset": "paper"}), families.built_in(), [])
    jobs = list(plan.graph.jobs.values())
    resnet = next(job.settings for job in jobs if job.rule == "train" and job.settings.augment)
    n = 50_000 // resnet.splits
    work = f"a Hessian product, ResNet-18, n = {n:,}"
    yield _row(work, lambda device: _product(resnet, n, device))
    runs = [job.settings for job in jobs if job.rule == "langevin"]
    for one in {(one.dataset, one.model): one for one in runs if one.batch == one.n}.values():
        work = f"a full-batch SGLD step, {one.model} on {one.dataset}, n = {one.n:,}"
        yield _row(work, lambda device, one=one: _step(one, device))


def _row(work: str, count: Callable[[str], tuple[int, str]]) -> tuple[str, str, str, str]:
    (ours, sizes), (fixed, fixed_sizes) = count("cuda"), count("cpu")
    baseline = f"a CPU's sizes: {fixed:,} in {fixed_sizes}"
    return work, f"{ours:,} operations in {sizes}", baseline, f"{ours / fixed:.1%} as many"


def _product(settings: Any, n: int, device: str) -> tuple[int, str]:
    with second_device():
        network = Network(build_model(settings, CIFAR, 10).to(device).eval())
        real = Hessian(Risk(network, _examples(n, CIFAR, device), Loss(math.inf)))
    batches = len(real.risk.batches)
    network = Network(build_model(settings, CIFAR, 10).eval())
    tiny = Hessian(Risk(network, _examples(batches, CIFAR), Loss(math.inf), batch_size=1))
    tiny._max_cached = real._max_cached
    tiny.gradient()  # a solve keeps its graphs from here on
    with Counting() as counting:
        tiny(network.weights())
    return counting.count, f"{batches} batches, {min(real._room, batches)} kept"


def _step(settings: Dynamics, device: str) -> tuple[int, str]:
    shape = CIFAR if settings.dataset == "cifar10" else MNIST
    with second_device():
        data = _examples(settings.n, shape, device)
        real = Trajectory(build_model(settings, shape, 10).to(device), data, data, settings)
    chunks = math.ceil(settings.n / real.chunk)
    settings = settings.model_copy(update={"n": 4 * chunks})
    data = _examples(settings.n, shape)
    tiny = Trajectory(build_model(settings, shape, 10), data, data, settings)
    tiny.chunk = 4
    with Counting() as counting, patch("genbounds.families.sgld.dynamics.TRACKED", 4):
        tiny.step(0, torch.arange(settings.n), torch.Generator(), tiny.pointwise[0])
    return counting.count, f"{chunks} chunk{'s' * (chunks > 1)}"


def _examples(n: int, shape: tuple[int, ...], device: str = "cpu") -> Examples:
    return Examples(torch.zeros(n, *shape).to(device), torch.zeros(n, dtype=torch.long).to(device))
