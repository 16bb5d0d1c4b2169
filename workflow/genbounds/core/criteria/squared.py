"""The loss of a regression."""

import torch
from torch import Tensor

from genbounds.core.criteria.base import Criterion, check_range
from genbounds.core.criteria.curvature import Curvature, Diagonal
from genbounds.core.errors import InputError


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
        ours, theirs = (tuple(one[0].squeeze().shape) for one in (outputs, labels))
        if len(ours) == len(theirs) and ours != theirs:
            raise InputError(f"{name} has outputs of shape {ours}, but a label has {theirs}")
        return None


class Absolute(Squared):
    """|outputs − labels|, summed over the outputs. M = 0."""

    name = "absolute"

    def losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return self._differences(outputs, labels).abs().sum(1)

    def curvature(self, outputs: Tensor, labels: Tensor) -> Curvature:
        return Diagonal(torch.zeros_like(outputs))
