"""tr H_D, by the fastest method that is valid for the operations the model runs."""

import torch
from torch import Tensor

from genbounds.config.traces import TraceSettings
from genbounds.curvature import gauss_newton
from genbounds.curvature.hessian import Hessian
from genbounds.curvature.monte_carlo import Average, average, hutchinson_probe
from genbounds.curvature.network import Network
from genbounds.curvature.pyhessian_trace import pyhessian_trace
from genbounds.curvature.risk import Risk
from genbounds.curvature.structure import is_piecewise_linear
from genbounds.records import Trace


def best_method(network: Network, x: Tensor) -> str:
    if not is_piecewise_linear(network(x)):
        return "hutchinson"
    return "exact" if gauss_newton.has_only_linear_layers(network, x) else "output_probes"


def trace(risk: Risk, settings: TraceSettings, seed: int) -> Trace:
    method: str = settings.trace
    if method == "auto":
        method = best_method(risk.network, risk.data.x[:7])
    if method == "exact":
        per_example = gauss_newton.exact_per_example(risk).cpu()
        result = Average(per_example.mean().item(), 0.0, 0)
    else:
        # Probes do not resolve single examples, so the trace is shared out as tr M is.
        curvature = gauss_newton.output_curvature(risk)
        flat = not curvature.any()
        result = Average(0.0, 0.0, 0) if flat else _probe(risk, method, settings, seed)
        per_example = curvature if flat else result.value * curvature / curvature.mean()
    return Trace(
        value=result.value,
        stderr=result.stderr,
        converged=result.within(settings.trace_tolerance),
        method=method,
        probes=result.draws,
        per_example=per_example.numpy(),
    )


def _probe(risk: Risk, method: str, settings: TraceSettings, seed: int) -> Average:
    if method == "pyhessian":
        return pyhessian_trace(risk, seed, settings.max_probes)
    generator = torch.Generator().manual_seed(seed)
    if method == "output_probes":
        draw = gauss_newton.output_probe(risk, generator)
    else:
        draw = hutchinson_probe(Hessian(risk), risk.network.zeros(), generator)
    return average(draw, settings.trace_tolerance, settings.max_probes)
