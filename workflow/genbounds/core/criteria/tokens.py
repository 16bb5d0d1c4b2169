"""The losses of a model that gives logits at each position of a sequence."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from genbounds.core.criteria.base import Criterion, check_range
from genbounds.core.criteria.classes import check_logits
from genbounds.core.criteria.curvature import Curvature, Softmax
from genbounds.core.data.labels import LEFT_OUT
from genbounds.core.errors import InputError
from genbounds.core.settings.problem import default_cap


class PerToken(Criterion):
    """The mean cross-entropy of an example's own tokens.

    Outputs have the shape (examples, tokens, vocabulary), and labels (examples, tokens).
    """

    name = "per_token"
    targets = "tokens"
    shift = 0
    """How many places after its logits a token's label stands."""

    def losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        each, shares = self.of_each_token(outputs, labels)
        return (each * shares).sum(1)

    def of_each_token(self, outputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The cross-entropy at each position, and its share of the example's loss."""
        targets, shares = self._targets(outputs, labels)
        each = F.cross_entropy(outputs.flatten(0, 1), targets.flatten(), reduction="none")
        return each.view_as(targets), shares

    def curvature(self, outputs: Tensor, labels: Tensor) -> Curvature:
        return Softmax(outputs, self._targets(outputs, labels)[1])

    def default_cap(self, columns: int) -> float:
        return default_cap(columns)

    def weights(self, labels: Tensor) -> np.ndarray:
        """The number of tokens that are predicted, so that a document may come in passages."""
        return (labels[:, self.shift :] != LEFT_OUT).sum(1).cpu().numpy()

    def widened(self, outputs: Tensor) -> Tensor:
        """A mean over tokens is never tiny, and their logits take most of the memory."""
        return outputs

    def check(self, outputs: Tensor, labels: Tensor, every_label: Tensor, name: str) -> None:
        if outputs.ndim != 3:
            raise InputError(
                f"{self.name} takes logits of shape (examples, tokens, vocabulary), but {name} "
                f"returns the shape {tuple(outputs.shape)}"
            )
        self._targets(outputs, labels)
        counts = self.weights(every_label)
        if not counts.all():
            raise InputError(
                f"example {counts.argmin()} has no token to predict, so it has no loss; remove "
                "the examples that are empty or too short"
            )
        check_range(every_label[every_label != LEFT_OUT], outputs.shape[2], name)
        check_logits(outputs, name)

    def _targets(self, outputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The label of each position's logits, and its share of the example's loss.

        The labels may go on with padding, up to the length of the longest example in their set.
        """
        length = outputs.shape[1]
        if labels.shape[1] < length or (labels[:, length:] != LEFT_OUT).any():
            raise InputError(
                f"{self.name} needs a label for each position, but the model gives logits of shape "
                f"{tuple(outputs.shape)} for labels of shape {tuple(labels.shape)}"
            )
        targets = F.pad(labels[:, self.shift : length], (0, self.shift), value=LEFT_OUT)
        counted = (targets != LEFT_OUT).to(torch.promote_types(outputs.dtype, torch.float32))
        return targets, counted / counted.sum(1, keepdim=True)


class NextToken(PerToken):
    name = "next_token"
    targets = "next tokens"
    shift = 1
