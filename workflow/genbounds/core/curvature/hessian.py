"""Hessian-vector products of a risk, by differentiating its gradient."""

import torch
from torch import Tensor

from genbounds.core.curvature.network import Pieces
from genbounds.core.curvature.probes import random_signs
from genbounds.core.curvature.risk import Risk, default_batch, example_bytes
from genbounds.core.devices import free_gpu_bytes

MEMORY_BUDGET = 2**30
"""Bytes of activations that are kept from one product to the next."""
GPU_MEMORY_SHARE = 1 / 3
"""The share of a GPU's free memory that replaces that budget. A solve may hold two Hessians."""
EXAMPLES_PER_PROBE = 64


class Hessian:
    """The operator v ↦ H_D v, where H_D is the Hessian of the risk on its data D.

    The forward and backward passes do not depend on v, so the graphs of as many batches as fit
    the budget are kept. The other batches are recomputed in each product.
    """

    def __init__(self, risk: Risk, budget: int | None = None) -> None:
        if budget is None:
            free = free_gpu_bytes(risk.network.device)
            budget = MEMORY_BUDGET if free is None else int(GPU_MEMORY_SHARE * free)
        self.risk = risk
        self._cache: dict[int, Pieces] = {}
        self._max_cached = budget // max(_graph_bytes(risk), 1)

    def __call__(self, vector: Tensor) -> Tensor:
        network = self.risk.network
        pieces = network.unflatten(vector)
        return self.risk.total(
            network.product(self._graph(batch), pieces, retain_graph=batch < self._max_cached)
            for batch in self.risk.batches
        )

    def gradient(self) -> Tensor:
        """Return ∇L_D, from the graphs that the products share."""
        return self.risk.total(
            self._graph(batch) if batch < self._max_cached else self.risk.share_gradient(batch)
            for batch in self.risk.batches
        )

    def _graph(self, batch: int) -> Pieces:
        gradient = self._cache.get(batch) or self.risk.share_gradient(batch, create_graph=True)
        if batch < self._max_cached:
            self._cache[batch] = gradient
        return gradient


def _graph_bytes(risk: Risk) -> int:
    """Estimate the bytes of one batch's graph: its activations, their gradients and ∇L itself."""
    network = risk.network
    examples = min(risk.batch_size, len(risk.labels))
    activations = examples * example_bytes(network, risk.data.x)
    return 2 * activations + network.size * network.dtype.itemsize


def example_traces(risk: Risk, generator: torch.Generator, probes: int = 4) -> Tensor:
    """Estimate each example's Hessian trace, without bias but noisily, as a tensor on the CPU.

    With random signs ε, εᵀHε of the loss Σ a_e ℓ_e is linear in a. So one more backward pass, in a,
    gives every example's εᵀH_eε.
    """
    network = risk.network

    def slope_along(signs: list[Tensor], value: Tensor) -> Tensor:
        slopes = torch.autograd.grad(
            value, network.parameters, create_graph=True, allow_unused=True
        )
        terms = [(g * e).sum() for g, e in zip(slopes, signs, strict=True) if g is not None]
        return sum(terms, value * 0)

    traces = torch.zeros(len(risk.labels), dtype=torch.float64)
    batch_size = min(EXAMPLES_PER_PROBE, default_batch(network, risk.data.x))
    for rows in torch.arange(len(traces)).split(batch_size):
        losses = risk.loss(network(risk.data.x[rows]), risk.labels[rows])
        shares = torch.ones_like(losses, requires_grad=True)
        for _ in range(probes):
            signs = network.unflatten(random_signs(network.zeros(), generator))
            curvature = slope_along(signs, slope_along(signs, shares @ losses))
            traces[rows] += torch.autograd.grad(curvature, shares, retain_graph=True)[0].cpu()
    return traces / probes
