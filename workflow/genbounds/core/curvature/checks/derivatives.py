"""Whether torch's first and second derivatives of a network agree with differences.

The function is f = ⟨c, logits⟩ for random c, since the loss's own derivatives are known to be right
and may all but vanish. If ∇f agrees with differences of f, and Hv with differences of ∇f, then H is
also symmetric.

Whether the fast trace methods agree, on a few examples, with the general one.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from genbounds.core.criteria.base import Curvature, Pair
from genbounds.core.curvature import gauss_newton
from genbounds.core.curvature.checks.outputs import Twin
from genbounds.core.curvature.network import Network
from genbounds.core.curvature.structure import looked_up
from genbounds.core.data.inputs import Inputs
from genbounds.core.errors import InputError

STEPS = (1e-8, 1e-9, 1e-7, 1e-6, 1e-5)
"""Relative to the weights. One that agrees is enough, since another may cross a kink of ReLU."""
OFFSET = 1e-3
"""The check is made this far from the weights, where no unit lies exactly on a kink."""
SMALLEST_SCALE = 1e-2
TOLERANCE = 1e-4

Pieces = list[Tensor]
"""A vector as one tensor for each parameter."""

MOST_PARAMETERS = 12
"""Each takes a Hessian product, so a deep network has only that many tried, from all its depth."""
TRACE_TOLERANCE = 1e-3


def gradient(value: Tensor, parameters: Sequence[Tensor], **options: Any) -> Pieces:
    """With zeros where the value does not depend on a parameter."""
    if not value.requires_grad:
        return [torch.zeros_like(parameter) for parameter in parameters]
    return list(torch.autograd.grad(value, parameters, materialize_grads=True, **options))


def dot(first: Sequence[Tensor], second: Sequence[Tensor]) -> Tensor:
    return torch.stack([(a * b).sum() for a, b in zip(first, second, strict=True)]).sum()


def check_derivatives_exist(network: Network, x: Inputs, name: str, order: int) -> None:
    """In the network's own precision, whose kernels may not be the twin's."""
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


def check_derivatives(twin: Twin, x: Inputs, name: str, order: int) -> None:
    """Moves the twin's weights."""
    for step in STEPS:
        trial = _Trial(twin, x, step)
        which = trial.fault(order)
        if not which:
            return
    index = trial.last_wrong_parameter(which)
    where = "" if index is None else f", from {_weight_name(twin, index)} on"
    raise InputError(
        f"the {which} derivative that torch gives for {name} disagrees with finite "
        f"differences{where}. Look for detach, .data, a straight-through estimator, a backward "
        "hook or a custom autograd function, and write it with ordinary tensor operations"
    )


class _Trial:
    """One random point, direction and c."""

    def __init__(self, twin: Twin, x: Inputs, step: float) -> None:
        self._twin = twin
        self._x = x
        self._step = step
        self._weights = [parameter.detach() for parameter in twin.parameters]
        self._scales = [
            (w.norm() / w.numel() ** 0.5).clamp(min=SMALLEST_SCALE) for w in self._weights
        ]
        for weight, offset in zip(self._weights, self._random_direction(), strict=True):
            weight.add_(offset, alpha=OFFSET)
        self._centre = [weight.clone() for weight in self._weights]
        logits = twin(x)
        self._tables = looked_up(logits)
        self._c = torch.randn_like(logits)
        self._rounding = 1e-3 * logits.norm().item()
        self._direction = self._random_direction()

    def fault(self, order: int, only: int | None = None) -> str:
        """Which derivative is wrong, if any, along the direction or its part in one parameter."""
        parameters = self._twin.parameters
        g = gradient(self._f(), parameters, create_graph=order > 1)
        direction = [v * (only in (None, index)) for index, v in enumerate(self._direction)]
        for v, piece, parameter in zip(direction, g, parameters, strict=True):
            if id(parameter) in self._tables:  # whose row for padding is frozen
                v *= piece != 0
        slope = dot(g, direction)
        product = gradient(slope, parameters) if order > 1 else []

        f_after, g_after = self._moved(direction, self._step, order)
        f_before, g_before = self._moved(direction, -self._step, order)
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
        """A faulty operation spoils the derivatives in all the weights that come before it."""
        order = 1 if which == "first" else 2
        indices = reversed(range(len(self._weights)))
        return next((index for index in indices if self.fault(order, only=index)), None)

    def _f(self) -> Tensor:
        return (self._twin(self._x) * self._c).sum()

    def _moved(self, direction: Pieces, step: float, order: int) -> tuple[float, Pieces]:
        self._move(direction, step)
        value = self._f()
        return value.item(), gradient(value, self._twin.parameters) if order > 1 else []

    def _move(self, direction: Pieces, step: float) -> None:
        for weight, centre, v in zip(self._weights, self._centre, direction, strict=True):
            torch.add(centre, v, alpha=step, out=weight)

    def _random_direction(self) -> Pieces:
        """Each parameter moves in proportion to its size."""
        pairs = zip(self._weights, self._scales, strict=True)
        return [torch.rand(w.shape).sub_(0.5).to(w).mul_(scale) for w, scale in pairs]

    def _norm(self, pieces: Pieces) -> float:
        """Of a gradient: about its slope along such a direction."""
        pairs = zip(pieces, self._scales, strict=True)
        return torch.stack([scale * piece.detach().norm() for piece, scale in pairs]).norm().item()


def _weight_name(network: Network, index: int) -> str:
    names = {id(parameter): name for name, parameter in network.model.named_parameters()}
    return f"the weights {names[id(network.parameters[index])]}"


def has_gauss_newton_trace(network: Network, x: Inputs) -> bool:
    """True if Hessian products show no curvature of the logits within single parameters.

    The Hessian's diagonal blocks are then those of the Gauss-Newton matrix.
    """
    logits = network(x)
    value = (logits * torch.randn_like(logits)).sum()
    parameters = network.parameters
    gradients = gradient(value, parameters, create_graph=True)
    for index in set(np.linspace(0, len(parameters) - 1, MOST_PARAMETERS).round().astype(int)):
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


class _RankOne(Curvature):
    """M = ccᵀ."""

    def __init__(self, c: Tensor) -> None:
        self._c = c.double()

    def terms(self) -> Iterator[Pair]:
        yield self._c, self._c

    def sizes(self) -> Tensor:
        return self._c.square().sum(1)

    def behind(self, W: Tensor) -> Tensor:
        return (self._c @ W).square()
