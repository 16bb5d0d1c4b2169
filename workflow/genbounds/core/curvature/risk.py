"""L_D, the mean capped loss of a network over a data set, streamed in batches."""

import math
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from genbounds.core.criteria.base import Criterion
from genbounds.core.criteria.classes import CROSS_ENTROPY
from genbounds.core.criteria.curvature import Curvature
from genbounds.core.curvature.batching import evaluation_batch
from genbounds.core.curvature.convolutions import FastSecondDerivatives
from genbounds.core.curvature.network import Network, Pieces
from genbounds.core.data.tensors import Examples
from genbounds.core.errors import InputError

ROUNDING = 1e-9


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
        """The criterion's, whether or not an example is active."""
        return self.criterion.curvature(self.criterion.widened(outputs.detach()), labels)


class Scores(NamedTuple):
    """Each has an entry for every example."""

    losses: Tensor
    """In float64."""
    hits: Tensor | None
    is_active: Tensor
    """It has a gradient and curvature, being neither capped nor filtered out."""


class Risk:
    """Only one batch's outputs exist at a time, as those of a language model are large."""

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

    def outputs(self, batch: int) -> tuple[Tensor, Tensor]:
        """One batch's, with its labels."""
        rows = slice(batch * self.batch_size, (batch + 1) * self.batch_size)
        return self.network(self.data.x[rows]), self.labels[rows]

    def score(self, batch: int, outputs: Tensor, labels: Tensor) -> Scores:
        """They are remembered, so that the losses need no pass of their own."""
        scores = self.loss.scores(outputs, labels)
        self._scores[batch] = scores._replace(losses=scores.losses.detach())
        return scores

    def share(self, batch: int) -> Tensor:
        """One batch's part of L_D. Every derivative weights its batches through this."""
        return self.score(batch, *self.outputs(batch)).losses.sum() / len(self.labels)

    @torch.no_grad()
    def scores(self) -> Scores:
        each = (self._scores.get(i) or self.score(i, *self.outputs(i)) for i in self.batches)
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
        """The sum of the batches' per-parameter terms, as one vector."""
        total = self.network.zeros()
        views = self.network.unflatten(total)
        for term in terms:
            for view, piece in zip(views, term, strict=True):
                if piece is not None:
                    view += piece.detach()
        return total
