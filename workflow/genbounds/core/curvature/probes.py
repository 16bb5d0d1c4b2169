"""Unbiased random draws of the two parts of a Hessian trace, each from one small batch.

    H = G + R,   G = mean of Jᵀ M J,   R = mean of Σ_k r_k ∂²output_k/∂weights²

J = ∂outputs/∂weights, and r and M are the first and second derivatives of an example's loss in its
outputs. A trained network's trace comes from a few of its examples. So examples are drawn in
proportion to a forecast of their part, and reweighted. A draw's cost does not grow with the data.
`average` repeats the draws until their standard error is small enough.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from genbounds.core.curvature.gauss_newton import LinearLayers, pulled_back
from genbounds.core.curvature.network import Pieces
from genbounds.core.curvature.rewrites import FastSecondDerivatives
from genbounds.core.curvature.risk import Loss, Risk, default_batch, example_bytes
from genbounds.core.curvature.structure import independent_products

MIN_DRAWS = 16
"""With fewer, the standard error is itself too noisy to stop on."""

OUTPUT_PROBE_EXAMPLES = 8
"""More would hardly lower a draw's variance, which comes mostly from their cross terms."""
USUAL_EXAMPLES = 32
LEAST_BYTES = 2**20
"""Any other draw takes so many examples, or more if their activations are below so many bytes."""
REMAINDER_COST = 5
"""Roughly, in output probes."""
NUDGE = 1e-3
"""The step of the weights that shows each example's ‖J‖, relative to their root mean square."""


class Average(NamedTuple):
    value: float
    stderr: float
    draws: int

    @classmethod
    def of(cls, samples: list[float]) -> "Average":
        stderr = np.std(samples, ddof=1) / math.sqrt(len(samples))
        return cls(float(np.mean(samples)), float(stderr), len(samples))

    def within(self, tolerance: float) -> bool:
        return self.stderr <= tolerance * abs(self.value)


class Term(NamedTuple):
    """One term of a sum, known by unbiased random draws."""

    draw: Callable[[], float]
    cost: float = 1


def average(terms: Sequence[Term], tolerance: float, limit: int) -> Average:
    """Estimates the sum, until its relative standard error is within the tolerance.

    Each round draws from the term whose variance falls fastest for its cost. It also stops once
    that term has had `limit` draws.
    """
    samples = [[term.draw() for _ in range(min(MIN_DRAWS, limit))] for term in terms]
    while True:
        values, stderrs, draws = np.array([Average.of(each) for each in samples]).reshape(-1, 3).T
        total = Average(float(values.sum()), math.hypot(*stderrs), int(draws.max(initial=0)))
        if total.within(tolerance) or not math.isfinite(total.value):
            return total
        best = int(np.argmax(stderrs**2 / draws / [term.cost for term in terms]))
        drawn = len(samples[best])
        if drawn == limit:
            return total
        samples[best] += [terms[best].draw() for _ in range(min(1 + drawn // 20, limit - drawn))]


def random_signs(like: Tensor, generator: torch.Generator) -> Tensor:
    """Draws entries of ±1. It does so on the CPU, so that every device gets the same ones."""
    count = like.numel()
    octets = torch.randint(256, (math.ceil(count / 8),), generator=generator, dtype=torch.uint8)
    bits = torch.from_numpy(np.unpackbits(octets.numpy(), count=count))
    return bits.view(like.shape).to(like).mul_(2).sub_(1)


class Survey(NamedTuple):
    """What forecasts each example's part of the trace. The first two are 0 for an inactive one."""

    curvatures: Tensor
    """Roughly tr |M|."""
    slopes: Tensor
    """‖r‖."""
    gains: Tensor
    """Proportional to ‖Jε‖² for one random ε."""

    def chances(self, sizes: Tensor) -> Tensor:
        """Returns weights for drawing the examples, whose parts grow with these sizes and ‖J‖².

        A gain counts only if it is well above the mean, and then by whole powers of 4. So an
        example whose J the one ε has missed keeps its chance, and rounding seldom changes a draw.
        """
        relative = self.gains * sizes.sum() / (sizes * self.gains).sum()
        return sizes * 4 ** (relative.nan_to_num(1, 1).clamp(min=1).log2() / 2).floor()


@torch.no_grad()
def survey_examples(risk: Risk, generator: torch.Generator) -> Survey:
    """Surveys the examples in two passes: at the weights, and at a small random step from them."""
    weights = risk.network.weights()
    step = NUDGE * weights.square().mean().sqrt()
    moved = risk.network.at(weights.add_(random_signs(weights, generator).mul_(step)))
    nudged = Risk(moved, risk.data, risk.loss, risk.batch_size)
    batches = []
    for batch in risk.batches:
        outputs, labels = risk.outputs(batch)
        is_active = risk.score(batch, outputs, labels).is_active
        curvatures = risk.loss.curvature(outputs, labels).sizes().double() * is_active
        slopes = _norms(_slopes(risk.loss, outputs, labels)) * is_active
        gains = _norms(nudged.outputs(batch)[0] - outputs).square().nan_to_num(0, 0)
        batches.append((curvatures, slopes, gains))
    return Survey(*(torch.cat(column).cpu() for column in zip(*batches, strict=True)))


def output_probe(
    risk: Risk, chances: Tensor, generator: torch.Generator, by_layers: bool
) -> Callable[[], float]:
    """Returns a function that draws an unbiased estimate of tr G.

    With random signs ε and M = A Bᵀ, the mean of ⟨JᵀAε, JᵀBε⟩ is tr(Jᵀ M J).
    `by_layers` takes the linear layers' part one example at a time, without the cross terms.
    """
    network = risk.network
    most = _usual_count(risk) if by_layers else OUTPUT_PROBE_EXAMPLES
    sample = _sampler(risk, chances, most, generator)

    def draw() -> float:
        rows, weights = sample()
        layers = LinearLayers(network)
        with layers if by_layers else nullcontext():
            outputs = network(risk.data.x[rows])
        curvature = risk.loss.curvature(outputs, risk.labels[rows])
        signs = _scaled(random_signs(outputs, generator).to(curvature.dtype), weights.sqrt())
        others = [weight for weight in network.parameters if id(weight) not in layers.covered]
        u, v = pulled_back(outputs, [*layers.outputs, *others], curvature.probe(signs))
        pairs = zip_longest(u, layers.gains)
        gained = [d if d is None or gain is None else _scaled(d, gain) for d, gain in pairs]
        return _inner_product(gained, v)

    return draw


def remainder_probe(risk: Risk, chances: Tensor, generator: torch.Generator) -> Callable[[], float]:
    """Returns a function that draws εᵀRε with random signs ε: Hutchinson's estimate of tr R.

    R is the Hessian of ⟨r, outputs⟩ when r is held fixed.
    """
    network = risk.network
    sample = _sampler(risk, chances, _usual_count(risk), generator)

    def draw() -> float:
        rows, weights = sample()
        with FastSecondDerivatives():
            outputs = network(risk.data.x[rows])
        for product in independent_products(outputs):
            _drop_mixed_derivative(product)
        r = _scaled(_slopes(risk.loss, outputs, risk.labels[rows]), weights).to(outputs.dtype)
        gradient = torch.autograd.grad(
            outputs, network.parameters, r, create_graph=True, allow_unused=True
        )
        signs = [random_signs(parameter, generator) for parameter in network.parameters]
        return _inner_product(network.product(gradient, signs), signs)

    return draw


def _drop_mixed_derivative(product: Any) -> None:
    """Has the gradient of a matrix product treat both its factors as constants.

    If they share no parameter, their mixed derivative lies off the Hessian's diagonal. It adds
    nothing to the trace, but it would make most of a probe's noise.
    """
    saved = [name for name in ("self", "mat1") if hasattr(product, f"_saved_{name}")]
    left, right = getattr(product, f"_saved_{saved[0]}").detach(), product._saved_mat2.detach()
    factor = getattr(product, "_saved_alpha", 1)

    def gradients(of_inputs: Pieces, of_outputs: Pieces) -> Any:
        if (slopes := of_outputs[0]) is None:
            return None
        slopes = slopes if factor == 1 else factor * slopes
        *of_bias, of_left, of_right = of_inputs
        return (
            *of_bias,
            None if of_left is None else slopes @ right.mT,
            None if of_right is None else (slopes.mT @ left).mT,
        )

    product.register_hook(gradients)


def _usual_count(risk: Risk) -> int:
    light = min(LEAST_BYTES // example_bytes(risk.network, risk.data.x), 2 * len(risk.labels))
    return max(USUAL_EXAMPLES, light)


def _sampler(
    risk: Risk, chances: Tensor, most: int, generator: torch.Generator
) -> Callable[[], tuple[Tensor, Tensor]]:
    """Draws rows, with the weights that make their sum unbiased for the mean over all examples."""
    count = min(most, default_batch(risk.network, risk.data.x))
    ends = chances.cumsum(0)
    weights = chances.mean() / (count * chances)

    def sample() -> tuple[Tensor, Tensor]:
        offsets = torch.rand(count, generator=generator, dtype=ends.dtype)
        places = (torch.arange(1, count + 1) - offsets) / count  # one in each equal stretch
        rows = torch.searchsorted(ends, places * ends[-1]).clamp(max=len(ends) - 1)  # if NaN
        return rows, weights[rows]

    return sample


@torch.enable_grad()
def _slopes(loss: Loss, outputs: Tensor, labels: Tensor) -> Tensor:
    outputs = loss.criterion.widened(outputs.detach()).requires_grad_()
    return torch.autograd.grad(loss(outputs, labels).sum(), outputs)[0]


def _scaled(values: Tensor, factors: Tensor) -> Tensor:
    return values * factors.to(values).view(-1, *[1] * (values.ndim - 1))


def _norms(values: Tensor) -> Tensor:
    return values.reshape(len(values), -1).norm(dim=1).double()


def _inner_product(first: Pieces, second: Pieces) -> float:
    pairs = zip(first, second, strict=True)
    terms = [(u * v).sum() for u, v in pairs if u is not None and v is not None]
    return torch.stack(terms).sum().item() if terms else 0.0
