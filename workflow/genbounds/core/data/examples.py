"""Converts a caller's arrays, data set or loader to validated inputs, with or without labels."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset, TensorDataset

from genbounds.core.data.inputs import MASK, Inputs, Tree, as_tensor, as_tree, joined, tensors_of
from genbounds.core.data.labels import IGNORE_INDEX, aligned, check_labels, joined_labels
from genbounds.core.data.loaders import batches_in
from genbounds.core.errors import InputError
from genbounds.core.settings.problem import TOKENS

Data = tuple[Any, ...] | Mapping[str, Any] | Dataset[Any] | DataLoader[Any]

LABEL_ENTRIES = ("labels", "label", "label_ids")
"""The keys under which Hugging Face puts labels."""


class Examples(NamedTuple):
    x: Any
    """A tensor, or `RaggedInputs` for a caller's tuples, dictionaries or padded batches."""
    y: Tensor

    def rows(self, indices: Tensor | np.ndarray | slice | list[int]) -> "Examples":
        return Examples(self.x[indices], self.y[indices])


def as_examples(
    data: Data, name: str, may_be_random: bool = False, targets: str = "classes", model: Any = None
) -> Examples:
    """Reads one batch, a data set or a `DataLoader`. Messages call the data `name`.

    `targets` says what the labels are, as a criterion does. A Hugging Face `model` says how its
    tokens are labelled and padded.
    """
    config = getattr(model, "config", None)
    if type(data) is TensorDataset:  # a subclass may change what it hands out
        data = data.tensors
    try:
        batches = batches_in(data, name, may_be_random)
        batches = [_stacked(data)] if batches is None else batches
        pairs = [_inputs_and_labels(batch, name, targets) for batch in batches]
        if targets in TOKENS:
            pairs = [aligned(x, y, name, config) for x, y in pairs]
    except InputError:
        raise
    except (TypeError, ValueError, RuntimeError, KeyError) as error:
        raise InputError(
            f"{name} must be a numeric pair (x, y), a Dataset or a DataLoader; convert a data "
            "frame with .to_numpy(). For texts, give assess or hold_out a Hugging Face pipeline, "
            f"or tokenise them ({type(error).__name__}: {error})"
        ) from error
    if not any(len(y) for _, y in pairs):
        raise InputError(f"{name} is empty")
    start = 0
    for x, y in pairs:
        _check_finite((x, y), start, name)
        start += len(y)
    inputs, labels = zip(*pairs, strict=True)
    examples = Examples(joined(inputs), joined_labels(labels, targets, name))
    if targets in TOKENS:
        check_labels(*examples, targets, name, config)
    return examples


def as_inputs(given: Any, name: str) -> Inputs:
    """Reads inputs without labels: one batch, a `Dataset` or a `DataLoader`. Unwraps a 1-tuple."""
    try:
        batches = batches_in(given, name)
        trees = [as_tree(batch) for batch in ([given] if batches is None else batches)]
        trees = [tree[0] if isinstance(tree, tuple) and len(tree) == 1 else tree for tree in trees]
        lengths = [{len(tensor) for tensor in tensors_of(tree)} for tree in trees]
    except InputError:
        raise
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"{name} must be numeric, with a row for each example ({error})"
        ) from error
    if any(len(sizes) != 1 for sizes in lengths) or not sum(map(max, lengths)):
        raise InputError(f"{name} needs at least one example, and a row for each in every tensor")
    if not all(torch.isfinite(tensor).all() for tree in trees for tensor in tensors_of(tree)):
        raise InputError(f"{name} has NaN or infinity")
    return joined(trees)


def _stacked(data: Any) -> Any:
    """Stacks a pair's x if it is a list with an array for each label, not a tuple of inputs."""
    if isinstance(data, Mapping | Tensor) or len(data) < 2:
        return data
    *inputs, y = data
    x = inputs[0] if len(inputs) == 1 else None
    if isinstance(x, list | tuple) and len(x) == len(y) > 0:
        return torch.stack([torch.as_tensor(example) for example in x]), y
    return (*inputs, y)


def _inputs_and_labels(batch: Any, name: str, targets: str) -> tuple[Tree, Tensor]:
    if isinstance(batch, Mapping):
        inputs: Any = {entry: part for entry, part in batch.items() if entry not in LABEL_ENTRIES}
        labels = _labels_among(batch, name, targets)
        if labels is None or not inputs:
            raise InputError(
                f"{name} needs the entry labels beside its inputs, or input_ids and the criterion "
                "next_token. Text must be tokenised first; its entries that are not text are: "
                f"{', '.join(map(str, batch)) or 'none'}"
            )
    elif isinstance(batch, Tensor) or len(batch) < 2:
        raise InputError(
            f"{name} has no labels; pass a pair (x, y), or for next_token {{'input_ids': x}}"
        )
    else:
        first, *others, labels = batch
        inputs = (first, *others) if others else first
    x = as_tree(inputs)
    y = as_tensor(labels)
    for tensor in tensors_of(x):
        if not y.ndim or tensor.shape[:1] != y.shape[:1]:
            raise InputError(
                f"{name} needs one label per example, but x has shape {tuple(tensor.shape)} "
                f"and y has shape {tuple(y.shape)}; the first axis must run over the examples"
            )
    return x, y


def _labels_among(batch: Mapping[str, Any], name: str, targets: str) -> Any:
    if "start_positions" in batch:
        raise InputError(
            f"{name} has the spans of question answering, which no built-in criterion scores; wrap "
            "the model to return one tensor, put the spans in labels, and write a criterion"
        )
    if targets != "next tokens" or "input_ids" not in batch or "labels" in batch:
        return next((batch[entry] for entry in LABEL_ENTRIES if entry in batch), None)
    ids = as_tensor(batch["input_ids"]).long()
    if not ids.numel():
        raise InputError(f"{name} has an example without tokens; remove the empty ones")
    return ids.masked_fill(as_tensor(batch.get(MASK, 1)) == 0, IGNORE_INDEX)


def _check_finite(batch: Tree, start: int, name: str) -> None:
    for tensor in tensors_of(batch):
        is_real = tensor.is_floating_point() and tensor.numel() > 0
        if is_real and not all(bound.isfinite() for bound in tensor.aminmax()):
            row = (~tensor.isfinite()).nonzero()[0, 0]
            raise InputError(f"{name} has NaN or infinity in example {start + row}")
