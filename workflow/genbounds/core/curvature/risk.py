"""Computes L_D, a network's mean capped loss over a data set, in batches that fit in memory."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from genbounds.core.criteria.base import Criterion, Curvature
from genbounds.core.criteria.built_in import CROSS_ENTROPY
from genbounds.core.curvature.network import Network, Pieces
from genbounds.core.curvature.rewrites import FastSecondDerivatives
from genbounds.core.data.examples import Examples
from genbounds.core.data.inputs import Inputs, largest_example, shapes_of
from genbounds.core.devices import fastest_products, free_gpu_bytes
from genbounds.core.errors import InputError

MEMORY_BUDGET = 2**29
"""Bytes of activations in a pass."""
SHARE_OF_GPU = 1 / 16
"""The budget on a GPU, as a share of its free memory. A Hessian product needs several of these."""
MOST_ON_A_GPU = 8192
CACHE_BYTES = 2**24
"""A CPU is fastest if a pass's activations stay within about so many bytes."""
SMALL_BATCH = 64
OUTPUT_COPIES = 8
"""A loss and its derivatives keep about so many tensors of the outputs' size."""

ROUNDING = 1e-9


def evaluation_batch(network: Network, x: Inputs) -> int:
    """Chooses a batch size: small for a CPU's caches, or large so that a GPU launches less."""
    if (free := free_gpu_bytes(network.device)) is None:
        fitting = max(CACHE_BYTES // example_bytes(network, x), SMALL_BATCH)
        return min(default_batch(network, x), fitting)
    return max(1, min(MOST_ON_A_GPU, int(SHARE_OF_GPU * free / example_bytes(network, x))))


def default_batch(network: Network, x: Inputs) -> int:
    """Returns a batch size that is the same on any device, so that a result may depend on it."""
    most = SMALL_BATCH if any(parameter.ndim > 2 for parameter in network.parameters) else 1000
    return max(1, min(most, MEMORY_BUDGET // example_bytes(network, x)))


def example_bytes(network: Network, x: Inputs) -> int:
    """Measures the memory that a backward pass needs for the largest example."""
    example = largest_example(x)
    known = network.convention.example_bytes
    if (shapes := shapes_of(example)) not in known:
        known[shapes] = _saved_bytes(network, example[[0, 0]]) // 2
    return known[shapes]


@torch.enable_grad()
def _saved_bytes(network: Network, x: Inputs) -> int:
    saved: dict[int, int] = {}

    def measure(tensor: Tensor) -> Tensor:
        if address := _address(tensor):
            saved[address] = tensor.nbytes
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(measure, lambda tensor: tensor):
        outputs = network(x)
    for held in (*network.model.parameters(), *network.model.buffers()):
        saved.pop(_address(held), None)
    return sum(saved.values()) + OUTPUT_COPIES * outputs.nbytes


def _address(tensor: Tensor) -> int:
    """Returns the address of a tensor's storage, or 0 for a sparse one."""
    return tensor.untyped_storage().data_ptr() if tensor.layout == torch.strided else 0


@dataclass(frozen=True)
class Loss:
    """min(criterion, cap), times 1[prediction is right] if `filtered` (Appendix C.6)."""

    cap: float
    filtered: bool = False
    criterion: Criterion = CROSS_ENTROPY

    def scores(self, outputs: Tensor, labels: Tensor) -> "Scores":
        losses = self.criterion.losses(self.criterion.widened(outputs), labels)
        losses = losses.double().clamp(max=self.cap)
        hits = self.criterion.hits(outputs, labels)
        if not self.filtered:
            return Scores(losses, hits, losses < self.cap)
        if hits is None:
            raise InputError("loss: filtered needs classes, and these labels are numbers")
        return Scores(losses * hits, hits, hits & (losses < self.cap))

    def __call__(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return self.scores(outputs, labels).losses

    def curvature(self, outputs: Tensor, labels: Tensor) -> Curvature:
        """Returns the criterion's curvature, whether or not an example is active."""
        return self.criterion.curvature(self.criterion.widened(outputs.detach()), labels)


class Scores(NamedTuple):
    """What a loss says of each example."""

    losses: Tensor
    """In float64."""
    hits: Tensor | None
    is_active: Tensor
    """Whether it has a gradient and curvature, being neither capped nor filtered out."""


class Risk:
    """L_D and its gradient. It holds one batch's outputs at a time, since they may be large."""

    def __init__(
        self, network: Network, data: Examples, loss: Loss, batch_size: int | None = None
    ) -> None:
        self.network = network
        self.data = data
        self.loss = loss
        self.batch_size = batch_size or evaluation_batch(network, data.x)
        self.labels = data.y.to(network.device)
        self.batches = range(math.ceil(len(data.y) / self.batch_size))
        self._scores: dict[int, Scores] = {}

    def fastest_products(self) -> AbstractContextManager[None]:
        return fastest_products(self.network.model, min(self.batch_size, len(self.labels)))

    def outputs(self, batch: int) -> tuple[Tensor, Tensor]:
        """Returns one batch's outputs and labels."""
        rows = slice(batch * self.batch_size, (batch + 1) * self.batch_size)
        return self.network(self.data.x[rows]), self.labels[rows]

    def score(self, batch: int, outputs: Tensor, labels: Tensor) -> Scores:
        """Scores a batch and remembers the result, so that the losses need no pass of their own."""
        scores = self.loss.scores(outputs, labels)
        self._scores[batch] = scores._replace(losses=scores.losses.detach())
        return scores

    def share(self, batch: int) -> Tensor:
        """Returns one batch's part of L_D. Every derivative weights its batches through this."""
        return self.score(batch, *self.outputs(batch)).losses.sum() / len(self.labels)

    @torch.no_grad()
    def scores(self) -> Scores:
        each = (self._scores.get(i) or self.score(i, *self.outputs(i)) for i in self.batches)
        with self.fastest_products():
            losses, hits, is_active = zip(*each, strict=True)
        all_hits = None if hits[0] is None else torch.cat(hits)
        return Scores(torch.cat(losses), all_hits, torch.cat(is_active))

    def losses(self) -> np.ndarray:
        losses = self.scores().losses.cpu().numpy()
        if (losses < -ROUNDING).any():
            raise InputError(
                f"the criterion gives the loss {losses.min():.3g}, and the bounds need it between "
                "0 and loss_cap; add a constant to it"
            )
        return losses

    def value(self) -> float:
        return float(self.losses().mean())

    def accuracy(self) -> float | None:
        hits = self.scores().hits
        return None if hits is None else hits.double().mean().item()

    def gradient(self) -> Tensor:
        return self.total(self.share_gradient(batch) for batch in self.batches)

    def share_gradient(self, batch: int, create_graph: bool = False) -> Pieces:
        with FastSecondDerivatives() if create_graph else nullcontext():
            share = self.share(batch)
        return torch.autograd.grad(
            share, self.network.parameters, create_graph=create_graph, allow_unused=True
        )

    def total(self, terms: Iterator[Pieces]) -> Tensor:
        """Sums the batches' per-parameter terms into one vector."""
        total = self.network.zeros()
        views = self.network.unflatten(total)
        with self.fastest_products():
            for term in terms:
                for view, piece in zip(views, term, strict=True):
                    if piece is not None:
                        view += piece.detach()
        return total
