"""tr H_D, by the fastest method that is valid for the operations the model runs."""

import math
from collections.abc import Callable

import torch

from genbounds.core.curvature import gauss_newton, probes
from genbounds.core.curvature.checks import fast_traces
from genbounds.core.curvature.hessian import example_traces
from genbounds.core.curvature.monte_carlo import Average, Term, average
from genbounds.core.curvature.network import Network
from genbounds.core.curvature.pyhessian_trace import pyhessian_trace
from genbounds.core.curvature.risk import Risk
from genbounds.core.curvature.structure import is_piecewise_linear
from genbounds.core.data.inputs import Inputs, few_of, has_one_shape
from genbounds.core.devices import private_random_numbers
from genbounds.core.errors import InputError
from genbounds.core.records import Trace
from genbounds.core.settings.traces import TraceSettings


def best_method(network: Network, x: Inputs) -> str:
    """A fast method must suit the operations, and must have agreed with the general one."""
    few = few_of(x)
    method = method_by_operations(network, few)
    if method == "hutchinson" or not _agrees(network, fast_traces.has_gauss_newton_trace, few):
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
    return suits and _agrees(network, fast_traces.layers_give_example_norms, few, except_vectors)


def method_by_operations(network: Network, x: Inputs) -> str:
    if not is_piecewise_linear(network(x)):
        return "hutchinson"
    return "exact" if gauss_newton.has_only_linear_layers(network, x) else "output_probes"


def _agrees(network: Network, test: Callable[..., bool], x: Inputs, *options: bool) -> bool:
    tried = network.habits.trace_methods
    if (name := f"{test.__name__}{options}") not in tried:
        with private_random_numbers():
            tried[name] = test(network, x, *options)
    return tried[name]


def trace(risk: Risk, settings: TraceSettings, seed: int) -> Trace:
    method = _method(risk, settings.trace)
    if method == "exact":
        per_example = gauss_newton.exact_per_example(risk).cpu()
        result = Average(per_example.mean().item(), 0.0, 0)
    else:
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
        per_example = result.value * shares / shares.mean() if shares.any() else shares
    return Trace(
        value=result.value,
        stderr=result.stderr,
        converged=result.within(settings.trace_tolerance),
        method=method,
        probes=result.draws,
        per_example=per_example.numpy(),
    )


def _method(risk: Risk, asked: str) -> str:
    """The general estimators suit every model. A faster one is used only where it is right."""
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
    """With a `per_example` whose spread gives the error of having sampled these examples.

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
    """Those of tr G and tr R that are not known to be zero."""
    terms = []
    if survey.curvatures.any():
        by_layers = _has_example_norms(risk.network, risk.data.x, except_vectors=True)
        chances = survey.chances(survey.curvatures)
        terms.append(Term(probes.output_probe(risk, chances, generator, by_layers)))
    if method == "hutchinson" and survey.slopes.any():
        draw = probes.remainder_probe(risk, survey.chances(survey.slopes), generator)
        terms.append(Term(draw, probes.REMAINDER_COST))
    return terms
