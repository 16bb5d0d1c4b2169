"""The built-in losses, for classification, regression and sequences of tokens."""

import warnings
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from genbounds.core.criteria.base import Criterion, Curvature, Diagonal, Softmax, check_range
from genbounds.core.data.labels import IGNORE_INDEX
from genbounds.core.errors import InputError
from genbounds.core.settings.problem import default_cap


class CrossEntropy(Criterion):
    """The softmax cross-entropy. A label is a class, or a row of probabilities."""

    name = "cross_entropy"
    targets = "classes"

    def losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(outputs, labels, reduction="none")

    def mean(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(outputs, labels)

    def curvature(self, outputs: Tensor, labels: Tensor) -> Curvature:
        return Softmax(outputs)

    def default_cap(self, columns: int) -> float:
        return default_cap(columns)

    def check(self, outputs: Tensor, labels: Tensor, every_label: Tensor, name: str) -> None:
        if outputs.ndim > 2:
            raise InputError(
                f"{name} must return logits of shape ({len(outputs)}, classes), not "
                f"{tuple(outputs.shape)}. For a label at each position of a sequence, set "
                "criterion to next_token or per_token"
            )
        if outputs[0].numel() == 1:
            raise InputError(
                f"{name} has an output shape with one column; if that is a logit, set criterion to "
                "logistic"
            )
        if labels.ndim == 1:
            check_range(every_label, outputs.shape[1], name)
        elif labels.shape != outputs.shape or not are_probabilities(every_label):
            raise InputError(
                f"the labels have the shape {tuple(every_label.shape)}, and the cross-entropy "
                f"takes a class for each example, or a row of {outputs.shape[1]} real "
                "probabilities that add up to 1"
            )
        check_logits(outputs, name)


CROSS_ENTROPY = CrossEntropy()


class Logistic(Criterion):
    """The cross-entropy of two classes, from the one logit of class 1. M = p(1 − p)."""

    name = "logistic"
    targets = "classes"

    def losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return F.cross_entropy(class_logits(outputs), labels, reduction="none")

    def curvature(self, outputs: Tensor, labels: Tensor) -> Curvature:
        return Diagonal(outputs.sigmoid() * (-outputs).sigmoid())

    def default_cap(self, columns: int) -> float:
        return default_cap(2)

    def hits(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return (outputs.reshape(-1) > 0) == labels

    def check(self, outputs: Tensor, labels: Tensor, every_label: Tensor, name: str) -> None:
        if (count := outputs[0].numel()) != 1:
            raise InputError(f"{name} has {count} outputs, and logistic takes one logit")
        check_one_class_each(every_label)
        check_range(every_label, 2, name)
        if ends_in_sigmoid(outputs):
            raise InputError(
                f"{name} ends in a sigmoid, and its one output is taken for a logit; remove the "
                "sigmoid"
            )


class Squared(Criterion):
    """‖outputs − labels‖², summed over the outputs. A class stands for its one-hot row. M = 2I."""

    name = "squared"

    def losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return self._differences(outputs, labels).square().sum(1)

    def _differences(self, outputs: Tensor, labels: Tensor) -> Tensor:
        labels = labels.reshape(len(labels), -1)
        if self.hits(outputs, labels) is not None:
            labels = labels == torch.arange(outputs.shape[1], device=labels.device)
        dtype = torch.promote_types(outputs.dtype, torch.float32)
        return outputs.reshape(len(labels), -1).to(dtype) - labels.to(dtype)

    def curvature(self, outputs: Tensor, labels: Tensor) -> Curvature:
        return Diagonal(torch.full_like(outputs, 2))

    def check(self, outputs: Tensor, labels: Tensor, every_label: Tensor, name: str) -> None:
        if self.hits(outputs, labels) is not None:
            return check_range(every_label, outputs.shape[1], name)
        if (count := outputs[0].numel()) != (columns := labels[0].numel()):
            raise InputError(f"{name} has {count} outputs, but the labels have {columns} columns")
        output_shape, label_shape = (tuple(one[0].squeeze().shape) for one in (outputs, labels))
        if len(output_shape) == len(label_shape) and output_shape != label_shape:
            raise InputError(
                f"{name} has outputs of shape {output_shape}, but a label has {label_shape}"
            )
        return None


class Absolute(Squared):
    """|outputs − labels|, summed over the outputs. M = 0."""

    name = "absolute"

    def losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return self._differences(outputs, labels).abs().sum(1)

    def curvature(self, outputs: Tensor, labels: Tensor) -> Curvature:
        return Diagonal(torch.zeros_like(outputs))


class PerToken(Criterion):
    """The mean cross-entropy of an example's own tokens.

    Outputs have the shape (examples, tokens, vocabulary), and labels (examples, tokens).
    """

    name = "per_token"
    targets = "tokens"
    shift = 0
    """How many places after its logits a token's label stands."""

    def losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        each, shares = self.token_losses(outputs, labels)
        return (each * shares).sum(1)

    def token_losses(self, outputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Return the cross-entropy at each position, and its share of the example's loss."""
        targets, shares = self._targets(outputs, labels)
        each = F.cross_entropy(outputs.flatten(0, 1), targets.flatten(), reduction="none")
        return each.view_as(targets), shares

    def curvature(self, outputs: Tensor, labels: Tensor) -> Curvature:
        return Softmax(outputs, self._targets(outputs, labels)[1])

    def default_cap(self, columns: int) -> float:
        return default_cap(columns)

    def weights(self, labels: Tensor) -> np.ndarray:
        """Count each example's predicted tokens, so that a document may come in passages."""
        return (labels[:, self.shift :] != IGNORE_INDEX).sum(1).cpu().numpy()

    def widened(self, outputs: Tensor) -> Tensor:
        """Keep the precision: a mean over tokens is never tiny, and logits take most memory."""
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
        check_range(every_label[every_label != IGNORE_INDEX], outputs.shape[2], name)
        check_logits(outputs, name)

    def _targets(self, outputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Return the label of each position's logits, and its share of the example's loss.

        The labels may go on with padding, up to the length of the longest example in their set.
        """
        length = outputs.shape[1]
        if labels.shape[1] < length or (labels[:, length:] != IGNORE_INDEX).any():
            raise InputError(
                f"{self.name} needs a label for each position, but the model gives logits of shape "
                f"{tuple(outputs.shape)} for labels of shape {tuple(labels.shape)}"
            )
        targets = F.pad(labels[:, self.shift : length], (0, self.shift), value=IGNORE_INDEX)
        counted = (targets != IGNORE_INDEX).to(torch.promote_types(outputs.dtype, torch.float32))
        return targets, counted / counted.sum(1, keepdim=True)


class NextToken(PerToken):
    """The loss of a language model, whose logits at each position predict the following token."""

    name = "next_token"
    targets = "next tokens"
    shift = 1


def class_logits(outputs: Tensor) -> Tensor:
    """Return logits with a column for each class. A single logit stands for two classes."""
    if outputs[0].numel() > 1:
        return outputs
    return F.pad(outputs.reshape(-1, 1), (1, 0))


def check_one_class_each(labels: Tensor) -> None:
    if labels.ndim > 1:
        raise InputError(
            f"each example needs one class for its label, but the labels have the shape "
            f"{tuple(labels.shape)}; if they are one-hot rows, take their argmax"
        )


def check_logits(logits: Tensor, name: str) -> None:
    if are_probabilities(logits):
        raise InputError(
            f"{name} returns probabilities, and the loss needs logits; "
            "remove its final softmax, or make it a log-softmax"
        )
    if ends_in_sigmoid(logits):
        warnings.warn(
            f"{name} ends in a sigmoid, and its outputs are taken for logits. The results are "
            "about the cross-entropy of those outputs. If you meant another loss, remove the "
            "sigmoid",
            stacklevel=2,
        )


@torch.no_grad()
def are_probabilities(rows: Tensor) -> bool:
    is_positive = rows.is_floating_point() and rows.min() >= 0
    return bool(is_positive and (rows.sum(-1) - 1).abs().max() < 1e-3)


def ends_in_sigmoid(outputs: Tensor) -> bool:
    last: Any = outputs.grad_fn
    while last and last.name().startswith(("View", "Squeeze", "Unsqueeze", "Slice", "Select")):
        last = last.next_functions[0][0]
    return bool(last) and last.name().startswith("Sigmoid")
