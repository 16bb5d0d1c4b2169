"""Whether the fast trace methods agree, on a few examples, with the general one."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from genbounds.core.criteria.curvature import Curvature, Pair
from genbounds.core.curvature import gauss_newton
from genbounds.core.curvature.checks.derivatives import dot, gradient
from genbounds.core.curvature.network import Network
from genbounds.core.data.inputs import Inputs

MOST_PARAMETERS = 12
"""Each takes a Hessian product, so a deep network has only that many tried, from all its depth."""
TOLERANCE = 1e-3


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
        if not product.norm() * weight.abs().mean() <= TOLERANCE * g.norm():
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
        if not abs(dot(g, g) - claimed) <= TOLERANCE * claimed:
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
