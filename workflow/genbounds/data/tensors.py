"""Data as a checked pair of tensors."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, TensorDataset

from genbounds.errors import InputError

Data = tuple[Any, Any] | Dataset[Any] | DataLoader[Any]


class Examples(NamedTuple):
    x: Tensor
    y: Tensor

    def rows(self, indices: Tensor | np.ndarray | slice) -> "Examples":
        return Examples(self.x[indices], self.y[indices])

    def to(self, device: torch.device) -> "Examples":
        return Examples(self.x.to(device), self.y.to(device))


def as_examples(data: Data, name: str) -> Examples:
    """Reads a pair, a `Dataset` or a `DataLoader` once. Messages call the data `name`."""
    if isinstance(data, TensorDataset):
        data = data.tensors  # type: ignore[assignment]
    elif isinstance(data, Dataset):
        data = DataLoader(data, batch_size=1024)
    if isinstance(data, DataLoader):
        data = _drain(data, name)
    try:
        x, y = (torch.as_tensor(part).detach() for part in data)  # type: ignore[union-attr]
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"{name} must be a numeric pair (x, y), a Dataset or a DataLoader ({error})"
        ) from error
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    if y.ndim != 1 or x.shape[:1] != y.shape:
        raise InputError(
            f"{name} needs one label per example, but x has shape {tuple(x.shape)} "
            f"and y has shape {tuple(y.shape)}"
        )
    if len(y) == 0:
        raise InputError(f"{name} is empty")
    if x.is_floating_point() and not all(bound.isfinite() for bound in x.aminmax()):
        row = (~x.isfinite()).nonzero()[0, 0]
        raise InputError(f"{name} has NaN or infinity in example {row}")
    if (wrong := (y != y.long()) | (y.long() < 0)).any():
        raise InputError(
            f"{name} has the label {y[wrong][0].item()}; labels are whole numbers from 0"
        )
    return Examples(x, y.long())


def check_logits(logits: object, examples: int, largest_label: int, name: str) -> int:
    """Checks a model's output for that many examples, and returns its number of classes."""
    if not isinstance(logits, Tensor) or logits.ndim != 2 or len(logits) != examples:
        found = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
        raise InputError(f"{name} must return logits of shape ({examples}, classes), not {found}")
    classes = logits.shape[1]
    if classes <= max(largest_label, 1):
        raise InputError(
            f"{name} has an output shape for {classes} classes, so the label "
            f"{max(largest_label, 1)} is out of range"
        )
    if not logits.isfinite().all():
        raise InputError(f"{name} returns NaN or infinity")
    return classes


def _drain(loader: DataLoader[Any], name: str) -> tuple[Tensor, Tensor]:
    if loader.drop_last:
        raise InputError(f"{name} has drop_last=True and would lose examples; pass its .dataset")
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        batches = list(loader)
    if not batches:
        raise InputError(f"{name} is empty")
    if not all(isinstance(batch, list | tuple) and len(batch) == 2 for batch in batches):
        raise InputError(f"{name} must yield pairs (x, y)")
    return torch.cat([x for x, _ in batches]), torch.cat([y for _, y in batches])
