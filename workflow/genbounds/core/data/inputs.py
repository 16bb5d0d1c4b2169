"""Handles inputs that are more than one tensor: tuples, dictionaries and ragged batches."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils import _pytree as pytree

from genbounds.core.devices import with_float64
from genbounds.core.errors import InputError

FEW_EXAMPLES = 4
MASK = "attention_mask"

Tree = Any
"""A tensor, or tuples and dictionaries of them. Each tensor has one row per example."""


@dataclass(frozen=True)
class RaggedInputs:
    """Examples that are indexed like a tensor's rows, and stored in groups of one shape.

    An example keeps the padding that its loader gave it, so nothing need be known about padding.
    """

    groups: Sequence[Tree]
    places: Tensor
    """A row for each example: its group, and its row in that group."""

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, rows: Any) -> "RaggedInputs":
        return RaggedInputs(self.groups, self.places[rows])


Inputs = Tensor | RaggedInputs
InputsT = TypeVar("InputsT", Tensor, Inputs)


def joined(batches: Sequence[Tree]) -> Inputs:
    """Concatenates the batches' examples, in order, into a plain tensor if it can."""
    by_shape: dict[str, list[Tree]] = {}
    counts: Counter[str] = Counter()
    places = []
    for batch in batches:
        shape = _shapes(batch)
        by_shape.setdefault(shape, []).append(batch)
        rows = counts[shape] + torch.arange(_length(batch))
        counts[shape] += len(rows)
        places.append(torch.stack([torch.full_like(rows, list(by_shape).index(shape)), rows], 1))
    groups = [pytree.tree_map(_concatenated, *group) for group in by_shape.values()]
    if len(groups) == 1 and isinstance(groups[0], Tensor):
        return groups[0]
    return RaggedInputs(groups, torch.cat(places))


def pieces(inputs: Inputs) -> Iterator[tuple[Tensor, Tree]]:
    """Yields batches that a model can take, each after its examples' positions among the inputs."""
    if isinstance(inputs, Tensor):
        yield torch.arange(len(inputs)), inputs
        return
    groups, rows = inputs.places.T
    for group in groups.unique().tolist():
        (positions,) = (groups == group).nonzero(as_tuple=True)
        yield positions, take(inputs.groups[group], rows[positions])


def unpadded(inputs: Inputs) -> Inputs:
    """Cuts each example to the positions that its attention mask counts."""
    parts, positions = [], []
    for rows, batch in pieces(inputs):
        mask = batch[MASK] != 0
        along = {k for k, v in batch.items() if v is not None and v.shape[:2] == mask.shape}
        along = {k for k in along if k != "labels" and not k.startswith("decoder_")}
        for length in mask.sum(1).unique().tolist():
            (alike,) = (mask.sum(1) == length).nonzero(as_tuple=True)
            part = take(batch, alike)
            cut = {k: part[k][mask[alike]].unflatten(0, (len(alike), length)) for k in along}
            parts.append(part | cut)
            positions.append(rows[alike.cpu()])
    return joined(parts)[torch.cat(positions).argsort()]


def in_order_of_shape(inputs: Inputs) -> Tensor:
    """Sorts the examples' positions by shape, so that examples of one shape share batches."""
    if isinstance(inputs, Tensor):
        return torch.arange(len(inputs))
    return inputs.places[:, 0].argsort(stable=True)


def few_of(x: InputsT) -> InputsT:
    """Takes a few examples from all over a set, since it may be sorted by class."""
    return x[torch.linspace(0, len(x) - 1, FEW_EXAMPLES).round().long()]


def has_one_shape(inputs: Inputs) -> bool:
    return isinstance(inputs, Tensor) or len(inputs.groups) == 1


def has_mask(inputs: Inputs) -> bool:
    """Whether the inputs say which of their positions are padding."""
    tree = inputs if isinstance(inputs, Tensor) else inputs.groups[0]
    return isinstance(tree, dict) and getattr(tree.get(MASK), "ndim", 0) == 2


def check_one_shape(x: Inputs) -> None:
    if not has_one_shape(x):
        raise InputError(
            "the examples are padded to different lengths, so each depends on its batch; "
            "pad them all to one length that you fix beforehand"
        )


def largest_example(inputs: Inputs) -> Inputs:
    """Returns the largest of all the examples that were read together with these."""
    if isinstance(inputs, Tensor):
        return inputs[:1]
    tree = max(inputs.groups, key=lambda tree: sum(x[0].numel() for x in tensors_of(tree)))
    return joined([take(tree, slice(1))])


def shapes_of(inputs: Inputs) -> str:
    return _shapes(inputs if isinstance(inputs, Tensor) else list(inputs.groups))


def padded(batches: Sequence[Tensor], value: float) -> Tensor:
    """Joins batches whose second axis, that of a sequence's tokens, may differ in length."""
    if len({batch.shape[1:] for batch in batches}) > 1:
        longest = max(batch.shape[1] for batch in batches)
        batches = [
            F.pad(batch, (0, 0) * (batch.ndim - 2) + (0, longest - batch.shape[1]), value=value)
            for batch in batches
        ]
    return torch.cat(list(batches))


def take(tree: Tree, rows: Any) -> Tree:
    return pytree.tree_map_only(Tensor, lambda x: x[rows], tree)


def tensors_of(tree: Tree) -> list[Tensor]:
    return [leaf for leaf in pytree.tree_leaves(tree) if leaf is not None]


def as_tree(given: Any) -> Tree:
    """Turns arrays into tensors, and any mapping or list of them into a dictionary or a tuple."""
    if isinstance(given, Mapping):
        return {name: part if part is None else as_tree(part) for name, part in given.items()}
    holds_arrays = isinstance(given, tuple | list) and any(
        isinstance(part, Mapping) or getattr(part, "ndim", 0) > 0 for part in given
    )
    if holds_arrays:
        return tuple(map(as_tree, given))
    tensor = as_tensor(given)
    return tensor.clone() if tensor.is_inference() else tensor


def as_tensor(given: Any) -> Tensor:
    """Converts to a tensor. Copies a read-only array, as from pandas, which torch cannot share."""
    is_read_only = isinstance(given, np.ndarray) and not given.flags.writeable
    return with_float64(torch.as_tensor(given.copy() if is_read_only else given).detach())


def _shapes(tree: Tree) -> str:
    return repr(pytree.tree_map_only(Tensor, lambda x: (x.dtype, x.shape[1:]), tree))


def _length(tree: Tree) -> int:
    return len(tensors_of(tree)[0])


def _concatenated(*parts: Tensor | None) -> Tensor | None:
    return parts[0] if len(parts) == 1 or parts[0] is None else torch.cat(parts)  # type: ignore[arg-type]
