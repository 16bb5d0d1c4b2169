"""Defines what trainings and estimators need of a loss: its values and its curvature.

The curvature is M = ∂²loss/∂outputs² of each example in a batch. It is applied to vectors, and
never formed.
"""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor

from genbounds.core.errors import InputError

SIZE_PROBES = 4

Pair = tuple[Tensor, Tensor]
"""Two vectors for each example, shaped like its outputs. They may be the same object."""


class Curvature:
    """The matrices M of a batch, one for each example."""

    def __init__(self, outputs: Tensor) -> None:
        self._outputs = outputs
        self.dtype = outputs.dtype

    def probe(self, signs: Tensor) -> Pair:
        """Return Aε and Bε for the vector ε, where M = A Bᵀ."""
        raise NotImplementedError

    def sizes(self) -> Tensor:
        """Return for each example a number that is roughly tr |M|, and 0 only if M is."""
        raise NotImplementedError

    def projected_diagonal(self, W: Tensor) -> Tensor | None:
        """Return the diagonal of Wᵀ M W if it has a closed form. `sizes` is then exactly tr M."""
        return None

    def terms(self) -> Iterator[Pair]:
        """Yield one pair (u, v) for each output, such that M = Σ u vᵀ."""
        for index in range(self._outputs[0].numel()):
            unit = self._outputs.new_zeros(self._outputs.shape)
            unit.view(len(unit), -1)[:, index] = 1
            yield self.probe(unit)


class Criterion:
    """A loss for each example. The first axis of outputs and of labels runs over the examples."""

    name: str
    targets = "numbers"
    """What its labels are: `classes`, any `numbers`, or one of `settings.problem.TOKENS`."""

    def losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        raise NotImplementedError

    def curvature(self, outputs: Tensor, labels: Tensor) -> Curvature:
        raise NotImplementedError

    def check(self, outputs: Tensor, labels: Tensor, every_label: Tensor, name: str) -> None:
        """Refuse the named model if its outputs on a few examples do not suit the labels."""
        raise NotImplementedError

    def default_cap(self, columns: int) -> float:
        """Return the default `loss_cap` for outputs whose last axis has the length `columns`."""
        raise InputError(
            "loss_cap: is needed with this criterion, since the bounds need a bounded loss"
        )

    def widened(self, outputs: Tensor) -> Tensor:
        """Cast outputs to float64 for the estimators, since a fitted example's loss is tiny."""
        return outputs.double()

    def mean(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return self.losses(outputs, labels).mean()

    def weights(self, labels: Tensor) -> np.ndarray:
        """Return each example's weight in the mean loss of its group."""
        return np.ones(len(labels))

    def hits(self, outputs: Tensor, labels: Tensor) -> Tensor | None:
        """Return whether each prediction is right, or None if the task has no classes."""
        has_classes = not labels.is_floating_point() and labels.numel() == len(labels)
        if not has_classes or outputs.ndim != 2 or outputs.shape[1] == 1:
            return None
        return outputs.argmax(1) == labels.reshape(-1)


def check_range(labels: Tensor, classes: int, name: str) -> None:
    if not 0 <= labels.min() <= labels.max() < classes:
        raise InputError(
            f"{name} has an output shape for {classes} classes, but the labels run from "
            f"{labels.min()} to {labels.max()}, which is out of range"
        )


class Diagonal(Curvature):
    """A diagonal M with non-negative entries."""

    def __init__(self, entries: Tensor) -> None:
        super().__init__(entries)
        self._entries = entries

    def probe(self, signs: Tensor) -> Pair:
        root = self._entries.sqrt() * signs
        return root, root

    def sizes(self) -> Tensor:
        return _sum_per_example(self._entries)

    def projected_diagonal(self, W: Tensor) -> Tensor:
        return self._entries @ W.square()


class Softmax(Curvature):
    """M = share · (diag p − ppᵀ) over the last axis, with a share for each token if it has any."""

    def __init__(self, logits: Tensor, shares: Tensor | None = None) -> None:
        super().__init__(logits)
        self._p = logits.softmax(-1)
        self._shares = logits.new_ones(1) if shares is None else shares[..., None]

    def probe(self, signs: Tensor) -> Pair:
        u = (self._shares * self._p).sqrt() * signs
        root = u - self._p * u.sum(-1, keepdim=True)
        return root, root

    def sizes(self) -> Tensor:
        return _sum_per_example(self._shares * self._p * (1 - self._p))

    def projected_diagonal(self, W: Tensor) -> Tensor:
        return self._p @ W.square() - (self._p @ W).square()


class AutogradCurvature(Curvature):
    """The M of any function, convex or not, that gives each example's loss from the outputs."""

    @torch.enable_grad()
    def __init__(self, outputs: Tensor, losses: Callable[[Tensor], Tensor]) -> None:
        super().__init__(outputs.detach().requires_grad_())
        total = losses(self._outputs).sum()
        (slopes,) = torch.autograd.grad(total, self._outputs, create_graph=True)
        self._slopes = slopes + 0 * self._outputs  # a piecewise linear loss leaves no graph

    def probe(self, signs: Tensor) -> Pair:
        (product,) = torch.autograd.grad(self._slopes, self._outputs, signs, retain_graph=True)
        return signs, product.nan_to_num()

    def sizes(self) -> Tensor:
        """Estimate M's Frobenius norm."""
        generator = torch.Generator().manual_seed(0)
        squares = []
        for _ in range(SIZE_PROBES):
            vector = torch.randn(self._outputs.shape[1:], generator=generator).to(self._outputs)
            _, product = self.probe(vector.expand_as(self._outputs))
            squares.append(_sum_per_example(product.square()))
        return torch.stack(squares).mean(0).sqrt()


def _sum_per_example(values: Tensor) -> Tensor:
    return values.reshape(len(values), -1).sum(1)
