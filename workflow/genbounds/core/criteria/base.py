"""What the trainings and the estimators ask of a loss."""

import numpy as np
from torch import Tensor

from genbounds.core.criteria.curvature import Curvature
from genbounds.core.errors import InputError


class Criterion:
    """The first axis of outputs and of labels runs over the examples."""

    name: str
    targets = "numbers"
    """What its labels are: `classes`, any `numbers`, or one of `settings.problem.TOKENS`."""

    def losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        raise NotImplementedError

    def curvature(self, outputs: Tensor, labels: Tensor) -> Curvature:
        raise NotImplementedError

    def check(self, outputs: Tensor, labels: Tensor, every_label: Tensor, name: str) -> None:
        """Refuses the named model if its outputs on a few examples do not suit the labels."""
        raise NotImplementedError

    def default_cap(self, columns: int) -> float:
        """`columns` is the length of the outputs' last axis."""
        raise InputError(
            "loss_cap: is needed with this criterion, since the bounds need a bounded loss"
        )

    def widened(self, outputs: Tensor) -> Tensor:
        """In the precision that the estimators use, since a fitted example's loss is tiny."""
        return outputs.double()

    def mean(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return self.losses(outputs, labels).mean()

    def weights(self, labels: Tensor) -> np.ndarray:
        """How much each example weighs in the mean loss of its group."""
        return np.ones(len(labels))

    def hits(self, outputs: Tensor, labels: Tensor) -> Tensor | None:
        """Whether each prediction is right. None where there is no such thing."""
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
