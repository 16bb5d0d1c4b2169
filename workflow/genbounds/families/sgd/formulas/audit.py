"""Independent checks of the approximations in one model's bounds."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from genbounds.core.curvature.hessian import Hessian
from genbounds.core.curvature.lanczos import Operator, absolute_form, norm, solve_shifted
from genbounds.core.curvature.network import Network
from genbounds.core.records import Record
from genbounds.families.sgd.formulas.split import Centre, Split
from genbounds.families.sgd.records import Trained

NOISE_PAIRS = 3
QUADRATURE_NODES = 12
ROUNDING_ITERATIONS = 20


def noise_rise(split: Split, network: Network, variance: float, population: bool) -> float:
    """Estimates E[L_S(w + ξ) − L_S(w)] for ξ ~ N(0, variance·I).

    With `population`, the same rise on the probe set is subtracted. The flatness term σ²B is the
    second-order approximation of this. Pairs ±ξ cancel the first order.
    """

    def loss(at: Network) -> float:
        probe = split.risk(split.probe, at).value() if population else 0
        return split.risk(split.train, at).value() - probe

    generator = torch.Generator().manual_seed(split.seed)
    w = network.weights()
    losses = []
    with network.full_precision():
        for _ in range(NOISE_PAIRS):
            noise = math.sqrt(variance) * torch.randn(len(w), generator=generator).to(w)
            losses += [loss(network.at(w + noise)), loss(network.at(w - noise))]
        return float(np.mean(losses)) - loss(network)


def unbiased_squared_norms(
    split: Split, centres: Sequence[Centre], trained: Trained, lambdas: Sequence[float]
) -> list[float]:
    """Estimates Appendix C.2's trajectory term without its upward bias, for each λ.

    r is linear in the estimates of E[W] and ∇L_μ. So ⟨r′, r″⟩ is unbiased for the true ‖r‖² when
    r′ and r″ use disjoint halves of the other models and of the validation set.
    """
    first, second = (
        replace(split, centre=centre, validation=split.validation.rows(slice(half, None, 2))).solve(
            trained, lambdas
        )
        for half, centre in enumerate(centres)
    )
    return [(a.double() @ b.double()).item() for (_, a), (_, b) in zip(first, second, strict=True)]


def rounded_squared_norms(split: Split, trained: Trained, lambdas: Sequence[float]) -> list[float]:
    """Computes ‖ν + ΔG‖² for each λ, with ΔG from Eq. (B.5) as printed, added in ν's own dtype.

    Each solve goes on until only rounding is left, which takes few iterations at a large λ. So
    where this differs from the ‖r‖² of `Split.solve`, the difference is rounding error.
    """
    nu = split.deviation()
    squared_norms = []
    with split.network.full_precision():
        shifts, _ = split.shifts(trained, lambdas)
        product, J = split.quadratic()
        for shift in shifts:
            solutions = solve_shifted(product, -(shift * nu + J), [shift], 0, ROUNDING_ITERATIONS)
            squared_norms.append(norm(nu + solutions.vector(0)) ** 2)
    return squared_norms


class Equation2(Record):
    """The norms in Eq. (2), with ΔH = H_S − H_probe, g = ∇L_validation(W) and α = 2λC."""

    deviation: float
    """νᵀ(|ΔH(W)| − ΔH(m))ν."""
    gradient: float
    """gᵀ|ΔH(W)|g."""
    squared_gradient: float
    squared_product: float
    """‖H_S ν‖²."""

    @classmethod
    def of(cls, split: Split) -> "Equation2":
        def hessians(network: Network) -> tuple[Operator, Operator]:
            on_train, on_probe = (
                Hessian(split.risk(data, network)) for data in (split.train, split.probe)
            )
            return on_train, lambda vector: on_train(vector) - on_probe(vector)

        nu = split.deviation()
        with split.network.full_precision():
            at_centre = torch.dot(nu, hessians(split.perturbed_network(0 * nu))[1](nu)).item()
            H, difference = hessians(split.network)
            g = split.risk(split.validation).gradient()
            return cls(
                deviation=absolute_form(difference, nu, QUADRATURE_NODES) - at_centre,
                gradient=absolute_form(difference, g, QUADRATURE_NODES),
                squared_gradient=norm(g) ** 2,
                squared_product=norm(H(nu)) ** 2,
            )


def equation_2(
    norms: Sequence[Equation2], shifts: Sequence[float], traces: Sequence[float], factor: float
) -> float:
    """Evaluates Eq. (2) as printed. `traces` are each model's tr ΔH(W + ΔG)."""
    if not all(shifts):
        return math.inf
    pairs = list(zip(norms, shifts, strict=True))
    penalty = np.mean([e.deviation + e.gradient / a**2 - e.squared_gradient / a for e, a in pairs])
    trajectory = np.mean([(e.squared_product + e.squared_gradient) / a**2 for e, a in pairs])
    return float(penalty + 1.5 * np.cbrt(2 * factor * np.abs(traces).mean() * trajectory))
