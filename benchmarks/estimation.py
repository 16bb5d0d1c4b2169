"""Traces and bounds, against PyHessian and curvlinops."""

import copy
import math
import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from unittest import mock

import curvlinops
import numpy as np
import pyhessian
import torch
import torch.nn.functional as F
from pyhessian.utils import hessian_vector_product
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from benchmarks.harness import Bench, Rows, faster
from genbounds import hessian_trace
from genbounds.core.curvature.network import Network
from genbounds.core.curvature.risk import Loss
from genbounds.core.data.examples import Examples
from genbounds.core.devices import repeatable
from genbounds.engine.stages import worker
from genbounds.families.sgd.formulas.noise import (
    fold,
    noise_scales,
    under_fitted_noise,
    under_noise,
)
from genbounds.families.sgd.formulas.split import Centre, Split
from genbounds.families.sgd.jobs import CellJobs
from genbounds.families.sgd.settings import Estimation
from genbounds.families.sgd.stages.cached_cell import CachedCell
from genbounds.families.sgd.stages.load_split import (
    load_other_model,
    load_other_sets,
    load_split,
)
from genbounds.families.sgd.stages.summarising import Measured

LAMBDAS = (1, 1e3, 1e9)
warnings.filterwarnings("ignore", r"Using backward\(\) with create_graph=True")


def _batches(data: Examples, size: int) -> list[tuple[Tensor, Tensor]]:
    return list(zip(data.x.split(size), data.y.split(size), strict=True))


def _pyhessian(model: nn.Module, data: Examples, cap: float) -> pyhessian.hessian:
    """At its fastest: given one batch, it keeps its graph from one probe to the next."""

    def loss(logits: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(logits, labels, reduction="none").clamp(max=cap).mean()

    return pyhessian.hessian(model, loss, data=tuple(data), cuda=data.x.is_cuda)


def _peer_trace(model: nn.Module, data: Examples, cap: float) -> float:
    trace = np.mean(_pyhessian(model, data, cap).trace())
    model.zero_grad()  # its graph hangs on the gradients
    return float(trace)


def mlp_trace(bench: Bench) -> Rows:
    cell = bench.cell("mnist")
    model = copy.deepcopy(cell.models[0])
    data = cell.train_sets[0]
    (ours,) = bench.medians(lambda: hessian_trace(model, data))
    exact = hessian_trace(model, data).value
    torch.manual_seed(0)
    runs = [bench.seconds(lambda: _peer_trace(model, data, cell.loss_cap)) for _ in range(3)]
    theirs = np.mean([t for t, _ in runs])
    worst = max(abs(p / exact - 1) for _, p in runs)
    baseline = f"PyHessian: {theirs:.1f} s, off by up to {worst:.1%}"
    yield "trace, MLP, 10,000 examples", f"{ours:.2f} s, exact", baseline, faster(ours, theirs)

    @torch.no_grad()
    def forward_pass() -> None:
        for x in data.x.split(1000):
            model(x)

    ours, one_pass = bench.medians(lambda: hessian_trace(model, data), forward_pass, rounds=15)
    baseline = f"one forward pass: {one_pass:.3f} s"
    yield "the same, with its checks", f"{ours:.3f} s", baseline, f"{ours / one_pass:.2f}× the time"


def resnet_trace(bench: Bench) -> Rows:
    """Every estimator is unbiased, so the time to a standard error of 2% is time × variance."""
    cell = bench.cell("cifar10")
    budget = 12
    model = copy.deepcopy(cell.models[0])
    data = cell.train_sets[0].rows(slice(256))
    seconds, trace = bench.seconds(lambda: hessian_trace(model, data, max_probes=10_000))
    ours = seconds * (trace.stderr / trace.value / 0.02) ** 2

    def to_two_per_cent(draw: Callable[[], float], count: int) -> float:
        seconds, draws = bench.seconds(lambda: [float(draw()) for _ in range(count)])
        return seconds / count * np.var(draws, ddof=1) / (0.02 * trace.value) ** 2

    torch.manual_seed(0)
    work = f"trace to 2%, ResNet-18 of width {cell.settings.width:g}"
    estimator = _pyhessian(model, data, cell.loss_cap)
    theirs = to_two_per_cent(lambda: estimator.trace(maxIter=1)[0], 30)
    yield work, f"{ours:.1f} s", f"PyHessian: {theirs:.0f} s", faster(ours, theirs)

    operator = curvlinops.GGNLinearOperator(
        model,
        nn.CrossEntropyLoss(),
        list(model.parameters()),
        _batches(data, 64),
        check_deterministic=False,
    )
    times = {
        method.__name__: to_two_per_cent(lambda method=method: method(operator, budget), 6)
        for method in (curvlinops.hutchinson_trace, curvlinops.hutchpp_trace, curvlinops.xtrace)
    }
    best = min(times, key=times.__getitem__)
    baseline = f"curvlinops' best, {best} with {budget} products: {times[best]:.0f} s"
    yield work, f"{ours:.1f} s", baseline, faster(ours, times[best])


def _conjugate_gradients(product: Callable[[Tensor], Tensor], b: Tensor) -> Tensor:
    """Stops as the paper does: at a squared residual of 1%, or after 20 iterations."""
    x = torch.zeros_like(b)
    residual = b
    direction = b
    for _ in range(20):
        image = product(direction)
        size = residual @ residual
        step = size / (direction @ image)
        x = x + step * direction
        residual = residual - step * image
        if residual @ residual < 0.01 * (b @ b):
            break
        direction = residual + (residual @ residual) / size * direction
    return x


def _papers_method(cell: CachedCell, i: int, centre: Tensor) -> list[float]:
    """One model's traces and losses at W and at each W + ΔG."""
    model = copy.deepcopy(cell.models[i])
    train = cell.train_sets[i]
    cap = cell.loss_cap
    weights = list(model.parameters())
    w = parameters_to_vector(model.parameters()).detach()

    def measure(at: nn.Module) -> list[float]:
        traces = [_peer_trace(at, data, cap) for data in (train, cell.probe)]
        return traces + [cell.loss(at, data) for data in (train, cell.probe)]

    def gradient(data: Examples) -> Tensor:
        return parameters_to_vector(
            torch.autograd.grad(F.cross_entropy(model(data.x), data.y), weights)
        )

    def product(vector: Tensor) -> Tensor:
        pieces = vector.split([p.numel() for p in weights])
        shaped = [piece.view_as(p) for piece, p in zip(pieces, weights, strict=True)]
        return parameters_to_vector(hessian_vector_product(kept.gradsH, kept.params, shaped))

    results = [*measure(model), cell.loss(model, cell.test)]
    J = gradient(train) - gradient(cell.validation)
    model.zero_grad()
    kept = _pyhessian(model, train, cap)
    for lam in LAMBDAS:
        alpha = 3 * lam * math.cbrt((cap / 2) ** 2 / cell.n * abs(results[0]))
        moved = copy.deepcopy(cell.models[i])
        step = _conjugate_gradients(lambda v, a=alpha: v + product(v) / a, w - centre + J / alpha)
        vector_to_parameters(w - step, moved.parameters())
        results += measure(moved)
    return results


def all_bounds(bench: Bench) -> Rows:
    """The six models take the same work, so both methods are timed on the first two."""
    cell = bench.cell("mnist")
    ours = 0.0
    theirs = 0.0
    held_out = cell.validation, cell.probe, cell.test
    torch.manual_seed(0)
    for i, (model, train) in enumerate(zip(cell.models[:2], cell.train_sets, strict=False)):
        centre = Centre.mean_of(cell.models[:i] + cell.models[i + 1 :])
        split = Split(
            Network(model), centre, train, *held_out, Loss(cell.loss_cap), Estimation(), 0
        )
        ours += bench.seconds(
            lambda s=split: [s.perturb(*r) for r in s.solve(s.measure(), LAMBDAS)]
        )[0]
        theirs += bench.seconds(lambda i=i, m=centre: _papers_method(cell, i, m.weights.float()))[0]
    baseline = f"PyHessian and CG: {theirs / 2:.0f} s"
    yield (
        "all bounds, per model of the base MNIST cell",
        f"{ours / 2:.2f} s",
        baseline,
        faster(ours, theirs),
    )


def exact_bounds(bench: Bench) -> Rows:
    """The stage `real_noise` of one split, against its other estimates and its forward passes."""
    for experiment, name in {"mnist": "base MNIST cell", "cifar10": "ResNet"}.items():
        cell = bench.jobs(experiment)
        job = cell.real_noise[0]
        bench.compute([job])
        others = [cell.traces[0], cell.cross_losses[0], job.input("solve"), cell.bounds[0]]
        run = partial(worker.run, device=bench.device)
        rest = sum(bench.seconds(partial(run, other))[0] for other in others)
        ours, passes = bench.medians(
            partial(run, job), _forward_passes_of(partial(run, job)), rounds=3
        )
        work = f"the exact bounds, per model of the {name}"
        yield work, f"{ours:.2g} s", f"the other estimates: {rest:.3g} s", f"{ours / rest:.0%} more"
        yield "", "", f"their forward passes: {passes:.2g} s", f"{ours / passes:.2f}× the time"


def shaped_noise(bench: Bench) -> Rows:
    """Proposition 2 on one split, with shaped noise and with isotropic noise of the same sizes."""
    for experiment in ("mnist", "cifar10"):
        cell = bench.jobs(experiment)
        bench.compute(cell.traces)
        with repeatable(bench.device):
            shaped, isotropic = bench.medians(*_both_noises(cell, bench.device), rounds=3)
        work = (
            f"Proposition 2 with shaped noise, per {cell.cell.model} of width {cell.cell.width:g}"
        )
        baseline = f"with isotropic noise: {isotropic:.2g} s"
        yield work, f"{shaped:.2g} s", baseline, f"{shaped / isotropic:.2f}× the time"


def _both_noises(cell: CellJobs, device: torch.device) -> list[Callable[[], object]]:
    job = cell.traces[0]
    split = load_split(job, device)
    measured = Measured(cell.traces, [], absolute=False)
    split = replace(split, settings=cell.cell)
    scales = noise_scales(measured.ensemble, measured.approximated(), split)
    fresh = list(load_other_sets(job, device, whole=False))
    load = partial(load_other_model, job, like=split.network, device=device)
    return [
        partial(under_fitted_noise, split, fold(0, cell.cell.splits), load, scales, fresh),
        partial(under_noise, split, [], scales, fresh),
    ]


def _forward_passes_of(work: Callable[[], None]) -> Callable[[], None]:
    """Gives a function that calls the models on the same batches, and does nothing else."""
    calls = []

    def recorded(network: Network, x: Tensor, original: Callable = Network.__call__) -> Tensor:
        calls.append((network.model, x))
        return original(network, x)

    with mock.patch.object(Network, "__call__", recorded):
        work()

    @torch.no_grad()
    def replay() -> None:
        for model, x in calls:
            model(x)

    return replay
