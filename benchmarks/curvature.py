"""The traces of smooth models, and the Hessian products of a ResNet."""

import copy
import math
from functools import partial

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from benchmarks.estimation import _pyhessian
from benchmarks.harness import Bench, Rows, faster, times
from benchmarks.models import forward_pass, trained
from genbounds import hessian_trace
from genbounds.core.curvature.hessian import Hessian
from genbounds.core.curvature.lanczos import solve_shifted
from genbounds.core.curvature.network import Network
from genbounds.core.curvature.risk import Loss, Risk
from genbounds.core.data.examples import Examples
from genbounds.core.models.build import build_model
from genbounds.core.settings.problem import Problem

SMOOTH = {"transformer": (2000, 0.02), "GELU network": (2000, 0.02), "LoRA": (200, 0.05)}
"""The smaller number of examples, and the relative standard error."""
PEER_DRAWS = 24
SOLVER_STEPS = 2


def smooth_traces(bench: Bench) -> Rows:
    """PyHessian's estimator is unbiased, so its time is that of a draw times its variance."""
    for kind, (n, tolerance) in SMOOTH.items():
        model, _, (x, y), _ = trained(bench, kind)
        trace = partial(hessian_trace, model, trace_tolerance=tolerance, max_probes=10_000)
        small, found = bench.seconds(partial(trace, (x[:n], y[:n])))
        with sdpa_kernel(SDPBackend.MATH):
            peer = _pyhessian(copy.deepcopy(model), Examples(x[:n], y[:n]), math.inf)
            torch.manual_seed(0)
            seconds, draws = bench.seconds(partial(peer.trace, PEER_DRAWS, tol=-math.inf))
        theirs = seconds / len(draws) * np.var(draws, ddof=1) / (tolerance * found.value) ** 2
        work = f"trace to {tolerance:.0%}, {kind}, {n:,} examples"
        yield work, f"{small:.3g} s", f"PyHessian: {theirs:.0f} s", faster(small, theirs)

        large, _ = bench.seconds(partial(trace, (x[: 10 * n], y[: 10 * n])))
        one_pass, _ = bench.seconds(partial(forward_pass, model, x[: 10 * n]))
        ours = f"{large:.3g} s, less {one_pass:.2g} s"
        work = f"the same on {10 * n:,}, less one pass"
        yield work, ours, f"on {n:,}: {small:.3g} s", times(large - one_pass, small)


def resnet_products(bench: Bench) -> Rows:
    """The cost does not depend on the weights, so the networks are untrained."""
    data = bench.cell("cifar10").train_sets[0]
    for width, n, budget in [(0.25, 256, 2**32), (1, 64, 2**32), (1, 64, 0)]:
        model = build_model(Problem(model="resnet", width=width), (3, 32, 32), 10)
        network = Network(model.to(bench.device))
        with network.full_precision():
            risk = Risk(network, data.rows(slice(n)), Loss(math.inf))
            hessian, vector = Hessian(risk, budget), network.weights()
            steps = 1 if budget else SOLVER_STEPS
            solve = partial(solve_shifted, hessian, vector, [1.0], 1e-12, steps)
            work = partial(hessian, vector) if budget else solve
            ours, gradient = bench.medians(work, risk.gradient, rounds=2 if budget else 1)
        how = "Hessian product" if budget else "step of a solve that keeps no graph"
        name = f"{how}, ResNet-18 of width {width:g}, {n} images"
        ours /= steps
        yield name, f"{ours:.2f} s", f"a gradient: {gradient:.2f} s", times(ours, gradient)
