"""Computes tr H_D, by the fastest method that is valid for the operations the model runs.

`trace: pyhessian` asks instead for the paper's estimator, PyHessian (Yao et al. 2020).
"""

import math
import warnings
from collections.abc import Callable

import numpy as np
import pyhessian
import torch
from torch import Tensor, nn

from genbounds.core.curvature import gauss_newton, probes
from genbounds.core.curvature.checks import derivatives
from genbounds.core.curvature.hessian import example_traces
from genbounds.core.curvature.network import Network
from genbounds.core.curvature.probes import Average, Term, average
from genbounds.core.curvature.risk import Risk
from genbounds.core.curvature.structure import is_piecewise_linear, parameter_uses
from genbounds.core.data.inputs import Inputs, few_of, has_one_shape
from genbounds.core.devices import private_random_numbers
from genbounds.core.errors import InputError
from genbounds.core.records import Trace
from genbounds.core.settings.training import TraceSettings

MAX_PROBES = 100
SETTLED = 1e-3
"""PyHessian's defaults: it stops when one more probe moves the mean by less than 0.1%."""


class _ByIndex(nn.Module):
    """A network that takes its examples' indices, since PyHessian's inputs must be tensors."""

    def __init__(self, network: Network, x: Inputs) -> None:
        super().__init__()
        self.model = network.model
        self._network = network
        self._x = x

    def forward(self, indices: Tensor) -> Tensor:
        return self._network(self._x[indices.cpu()])


def pyhessian_trace(risk: Risk, seed: int, limit: int) -> Average:
    """Runs PyHessian under its own stopping rule, with |mean| where it has the signed mean."""
    network = Network(risk.network.model, risk.network.convention)  # PyHessian overwrites `.grad`
    used = parameter_uses(network(risk.data.x[:2]))
    for parameter in network.parameters:
        parameter.requires_grad_(id(parameter) in used)
    rows = torch.arange(len(risk.labels)).split(risk.batch_size)
    batches = [(indices, risk.labels[indices]) for indices in rows]
    on_gpu = network.device.type == "cuda"
    estimator = pyhessian.hessian(
        _ByIndex(network, risk.data.x),
        lambda logits, labels: risk.loss(logits, labels).mean(),
        dataloader=batches,
        cuda=on_gpu,
    )
    estimator.device = network.device
    with torch.random.fork_rng([network.device] if on_gpu else []), warnings.catch_warnings():
        warnings.filterwarnings("ignore", r"Using backward\(\) with create_graph=True")
        torch.manual_seed(seed)
        samples = estimator.trace(maxIter=1)
        while len(samples) < min(limit, MAX_PROBES):
            before = np.mean(samples)
            samples += estimator.trace(maxIter=1)
            if abs(np.mean(samples) - before) < SETTLED * (abs(before) + 1e-6):
                break
    network.model.zero_grad()  # breaks the reference cycle between parameters and gradients
    return Average.of(samples)


def best_method(network: Network, x: Inputs) -> str:
    """Names the fastest method that suits the operations and agrees with the general one."""
    few = few_of(x)
    method = method_by_operations(network, few)
    if method == "hutchinson" or not _agrees(network, derivatives.has_gauss_newton_trace, few):
        return "hutchinson"
    return "exact" if method == "exact" and _has_example_norms(network, x) else "output_probes"


def _has_example_norms(network: Network, x: Inputs, except_vectors: bool = False) -> bool:
    """Whether the linear layers' inputs and gradients give the norm of each example's gradient."""
    few = few_of(x)
    # With a second size of batch, a layer that sees a fixed number of rows cannot pass by chance.
    suits = has_one_shape(x) and all(
        gauss_newton.has_only_linear_layers(network, part, except_vectors)
        for part in (few, few[1:])
    )
    return suits and _agrees(network, derivatives.layers_give_example_norms, few, except_vectors)


def method_by_operations(network: Network, x: Inputs) -> str:
    if not is_piecewise_linear(network(x)):
        return "hutchinson"
    return "exact" if gauss_newton.has_only_linear_layers(network, x) else "output_probes"


def _agrees(network: Network, test: Callable[..., bool], x: Inputs, *options: bool) -> bool:
    tried = network.convention.trace_methods
    if (name := f"{test.__name__}{options}") not in tried:
        with private_random_numbers():
            tried[name] = test(network, x, *options)
    return tried[name]


def trace(risk: Risk, settings: TraceSettings, seed: int) -> Trace:
    method = _method(risk, settings.trace)
    with risk.fastest_products():
        if method == "exact":
            per_example = gauss_newton.exact_per_example(risk).cpu()
            result = Average(per_example.mean().item(), 0.0, 0)
        else:
            result, per_example = _sampled_trace(risk, method, settings, seed)
    return Trace(
        value=result.value,
        stderr=result.stderr,
        converged=result.within(settings.trace_tolerance),
        method=method,
        probes=result.draws,
        per_example=per_example.numpy(),
    )


def _sampled_trace(
    risk: Risk, method: str, settings: TraceSettings, seed: int
) -> tuple[Average, Tensor]:
    """Estimates the trace from random probes, and shares it out among the examples."""
    generator = torch.Generator().manual_seed(seed)
    survey = probes.survey_examples(risk, generator)
    # Probes do not resolve single examples, so the trace is shared out as tr M is.
    shares = survey.curvatures
    if not shares.any():  # the outputs may still be curved
        shares = risk.scores().is_active.double().cpu()
    if method == "pyhessian" and shares.any():
        result = pyhessian_trace(risk, seed, settings.max_probes)
    else:
        terms = _terms(risk, method, survey, generator)
        result = average(terms, settings.trace_tolerance, settings.max_probes)
    return result, result.value * shares / shares.mean() if shares.any() else shares


def _method(risk: Risk, asked: str) -> str:
    """Resolves `auto` to a method, and refuses one that would be wrong for this model."""
    if asked in ("hutchinson", "pyhessian"):
        return asked
    best = best_method(risk.network, risk.data.x)
    if asked == "auto":
        is_too_slow = best == "exact" and not gauss_newton.is_exact_affordable(risk)
        return "output_probes" if is_too_slow else best
    if best not in (asked, "exact"):
        raise InputError(f"trace: {asked} would be wrong for this model; use auto or {best}")
    return asked


def resolved(found: Trace, risk: Risk, seed: int) -> Trace:
    """Returns the trace with a `per_example` whose spread gives the error of sampling examples.

    Under the cross-entropy, that spread comes mostly from the loss's own curvature, which `trace`
    has. Under another criterion it may come wholly from the model, so each example is probed.
    """
    if found.method == "exact" or risk.loss.criterion.targets == "classes":
        return found
    count = min(math.ceil(found.probes / 4) or 4, 4)
    each = example_traces(risk, torch.Generator().manual_seed(seed), count).numpy()
    changes = {"per_example": each - each.mean() + found.value, "is_resolved": True}
    return found.model_copy(update=changes)


def _terms(
    risk: Risk, method: str, survey: probes.Survey, generator: torch.Generator
) -> list[Term]:
    """Returns random draws of tr G and of tr R, leaving out one that is known to be zero."""
    terms = []
    if survey.curvatures.any():
        by_layers = _has_example_norms(risk.network, risk.data.x, except_vectors=True)
        chances = survey.chances(survey.curvatures)
        terms.append(Term(probes.output_probe(risk, chances, generator, by_layers)))
    if method == "hutchinson" and survey.slopes.any():
        draw = probes.remainder_probe(risk, survey.chances(survey.slopes), generator)
        terms.append(Term(draw, probes.REMAINDER_COST))
    return terms
