"""Checks a network's derivatives, and whether the fast trace methods apply to it.

The function that is differentiated is f = ⟨c, logits⟩ for random c, since the loss's own
derivatives are known to be right and may all but vanish. If ∇f agrees with finite differences of f,
and Hv with those of ∇f, then H is also symmetric.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from genbounds.core.criteria.base import Curvature, Pair
from genbounds.core.curvature import gauss_newton
from genbounds.core.curvature.checks.outputs import Float64Network
from genbounds.core.curvature.network import Network
from genbounds.core.curvature.structure import embedding_tables
from genbounds.core.data.inputs import Inputs
from genbounds.core.errors import InputError

STEPS = (1e-8, 1e-9, 1e-7, 1e-6, 1e-5)
"""Step sizes, relative to the weights. One that agrees is enough: others may cross a ReLU kink."""
OFFSET = 1e-3
"""The check's distance from the weights, so that no unit lies exactly on a kink."""
SMALLEST_SCALE = 1e-2
TOLERANCE = 1e-4
MAX_PARAMETERS = 12
"""How many parameters are tried, spread over the network's depth. Each costs a Hessian product."""
TRACE_TOLERANCE = 1e-3

Pieces = list[Tensor]
"""A vector as one tensor for each parameter."""


def check_derivatives_exist(network: Network, x: Inputs, name: str, order: int) -> None:
    """Refuse a network whose derivatives up to that order are missing or not finite.

    This runs in the network's own precision, whose kernels may differ from those of float64.
    """
    logits = network(x)
    value = (logits * torch.randn_like(logits)).sum()
    for which in ("first", "second")[:order]:
        try:
            pieces = gradient(value, network.parameters, create_graph=which == "first")
        except RuntimeError as error:
            raise InputError(
                f"torch has no {which} derivative of {name} ({error}); write that operation with "
                "ordinary tensor operations"
            ) from error
        for index, piece in enumerate(pieces):
            if not piece.isfinite().all():
                raise InputError(
                    f"the {which} derivative of {name} in {_weight_name(network, index)} is not "
                    "finite; keep square roots, norms and logarithms away from 0"
                )
        value = dot(pieces, [piece.detach() for piece in pieces])


def check_derivatives(network: Float64Network, x: Inputs, name: str, order: int) -> None:
    """Refuse a network whose derivatives disagree with finite differences. Moves its weights."""
    for step in STEPS:
        trial = _FiniteDifferences(network, x, step)
        which = trial.wrong_derivative(order)
        if not which:
            return
    index = trial.last_wrong_parameter(which)
    where = "" if index is None else f", from {_weight_name(network, index)} on"
    raise InputError(
        f"the {which} derivative that torch gives for {name} disagrees with finite "
        f"differences{where}. Look for detach, .data, a straight-through estimator, a backward "
        "hook or a custom autograd function, and write it with ordinary tensor operations"
    )


def has_gauss_newton_trace(network: Network, x: Inputs) -> bool:
    """True if Hessian products show no curvature of the logits within single parameters.

    The Hessian's diagonal blocks are then those of the Gauss-Newton matrix.
    """
    logits = network(x)
    value = (logits * torch.randn_like(logits)).sum()
    parameters = network.parameters
    gradients = gradient(value, parameters, create_graph=True)
    for index in set(np.linspace(0, len(parameters) - 1, MAX_PARAMETERS).round().astype(int)):
        weight = parameters[index]
        g = gradients[index]
        (product,) = gradient(dot([g], [weight.detach().sign() + 0.5]), [weight], retain_graph=True)
        if not product.norm() * weight.abs().mean() <= TRACE_TOLERANCE * g.norm():
            return False
    return True


def layers_give_example_norms(network: Network, x: Inputs, except_vectors: bool) -> bool:
    """True if the linear layers' inputs and output gradients give each example's ‖∇_w⟨c, logits⟩‖².

    `gauss_newton.exact_per_example` is a sum of such norms. `except_vectors` leaves out the vectors
    of weights that belong to no linear layer.
    """
    with gauss_newton.LinearLayers(network) as layers:
        logits = network(x)
    if not (layers.covered and layers.see_rows(len(x))):
        return False
    c = torch.randn_like(logits)
    covered = [
        w for w in network.parameters if id(w) in layers.covered or w.ndim > 1 or not except_vectors
    ]
    for row, claimed in enumerate(layers.traces(logits, _RankOne(c))):
        g = gradient((logits[row] * c[row]).sum(), covered, retain_graph=True)
        if not abs(dot(g, g) - claimed) <= TRACE_TOLERANCE * claimed:
            return False
    return True


class _FiniteDifferences:
    """A finite-difference test with one random point, direction and c."""

    def __init__(self, network: Float64Network, x: Inputs, step: float) -> None:
        self._network = network
        self._x = x
        self._step = step
        self._weights = [parameter.detach() for parameter in network.parameters]
        self._scales = [
            (w.norm() / w.numel() ** 0.5).clamp(min=SMALLEST_SCALE) for w in self._weights
        ]
        for weight, offset in zip(self._weights, self._random_direction(), strict=True):
            weight.add_(offset, alpha=OFFSET)
        self._centre = [weight.clone() for weight in self._weights]
        logits = network(x)
        self._embedding_tables = embedding_tables(logits)
        self._c = torch.randn_like(logits)
        self._rounding = 1e-3 * logits.norm().item()
        self._direction = self._random_direction()

    def wrong_derivative(self, order: int, only: int | None = None) -> str:
        """Name the wrong derivative, if any, along the direction or its part in one parameter."""
        parameters = self._network.parameters
        g = gradient(self._f(), parameters, create_graph=order > 1)
        direction = [
            v.clone() if only in (None, index) else torch.zeros_like(v)
            for index, v in enumerate(self._direction)
        ]
        for v, piece, parameter in zip(direction, g, parameters, strict=True):
            if id(parameter) in self._embedding_tables:  # a table's padding row is frozen
                v *= piece != 0
        slope = dot(g, direction)
        product = gradient(slope, parameters) if order > 1 else []

        f_after, g_after = self._evaluate_at(direction, self._step, order)
        f_before, g_before = self._evaluate_at(direction, -self._step, order)
        self._move(direction, 0)
        size = self._norm(g) + self._rounding
        if not abs((f_after - f_before) / (2 * self._step) - slope.item()) <= TOLERANCE * size:
            return "first"
        if order == 1:
            return ""
        triples = zip(g_after, g_before, product, strict=True)
        error = [(after - before).div_(2 * self._step).sub_(Hv) for after, before, Hv in triples]
        return "" if self._norm(error) <= TOLERANCE * (size + self._norm(product)) else "second"

    def last_wrong_parameter(self, which: str) -> int | None:
        """Locate the faulty operation, which spoils the derivatives in all weights before it."""
        order = 1 if which == "first" else 2
        indices = reversed(range(len(self._weights)))
        return next((index for index in indices if self.wrong_derivative(order, only=index)), None)

    def _f(self) -> Tensor:
        return (self._network(self._x) * self._c).sum()

    def _evaluate_at(self, direction: Pieces, step: float, order: int) -> tuple[float, Pieces]:
        self._move(direction, step)
        value = self._f()
        return value.item(), gradient(value, self._network.parameters) if order > 1 else []

    def _move(self, direction: Pieces, step: float) -> None:
        for weight, centre, v in zip(self._weights, self._centre, direction, strict=True):
            torch.add(centre, v, alpha=step, out=weight)

    def _random_direction(self) -> Pieces:
        """Draw a direction in which each parameter moves in proportion to its size."""
        pairs = zip(self._weights, self._scales, strict=True)
        return [torch.rand(w.shape).sub_(0.5).to(w).mul_(scale) for w, scale in pairs]

    def _norm(self, pieces: Pieces) -> float:
        """Return a gradient's scaled norm, which is about its slope along a random direction."""
        pairs = zip(pieces, self._scales, strict=True)
        return torch.stack([scale * piece.detach().norm() for piece, scale in pairs]).norm().item()


class _RankOne(Curvature):
    """M = ccᵀ."""

    def __init__(self, c: Tensor) -> None:
        self._c = c.double()

    def terms(self) -> Iterator[Pair]:
        yield self._c, self._c

    def sizes(self) -> Tensor:
        return self._c.square().sum(1)

    def projected_diagonal(self, W: Tensor) -> Tensor:
        return (self._c @ W).square()


def _weight_name(network: Network, index: int) -> str:
    names = {id(parameter): name for name, parameter in network.model.named_parameters()}
    return f"the weights {names[id(network.parameters[index])]}"


def gradient(value: Tensor, parameters: Sequence[Tensor], **options: Any) -> Pieces:
    """Differentiate the value, with zeros for each parameter that it does not depend on."""
    if not value.requires_grad:
        return [torch.zeros_like(parameter) for parameter in parameters]
    return list(torch.autograd.grad(value, parameters, materialize_grads=True, **options))


def dot(first: Sequence[Tensor], second: Sequence[Tensor]) -> Tensor:
    return torch.stack([(a * b).sum() for a, b in zip(first, second, strict=True)]).sum()
