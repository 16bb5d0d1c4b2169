"""Reads a `DataLoader`, or a torch or Hugging Face data set, once into a list of batches.

A loader gives the batches that its owner would get. A data set need not be padded.
"""

import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import _pytree as pytree
from torch.utils.data import DataLoader, Dataset, IterableDataset, default_collate

from genbounds.core.errors import InputError

REREAD_EXAMPLES = 16
"""How many examples are read again, if reading drew random numbers."""

BATCH = 1024
METADATA_COLUMNS = {"id", "idx", "index", "__index_level_0__", "length", "special_tokens_mask"}
"""Columns of Hugging Face's data sets that no model takes."""


def batches_in(data: Any, name: str, may_be_random: bool = False) -> list[Any] | None:
    """Reads all batches of a data set or a loader. Returns None for data that is itself a batch."""
    if isinstance(data, DataLoader):
        return [_without_text(batch) for batch in batches_of(data, name, may_be_random)]
    if hasattr(data, "with_format"):
        data = _in_torch_format(data, name)
    elif not isinstance(data, Dataset):
        return None
    loader = DataLoader(data, BATCH, collate_fn=_collated)
    return [batch for several in batches_of(loader, name, may_be_random) for batch in several]


def batches_of(loader: DataLoader[Any], name: str, may_be_random: bool) -> list[Any]:
    """Reads every batch, in an order that is the same each time. `name` is for messages."""
    if loader.drop_last or getattr(loader.batch_sampler, "drop_last", False):
        raise InputError(f"{name} has drop_last=True and would lose examples; pass its .dataset")
    is_stream = isinstance(loader.dataset, IterableDataset)
    if is_stream and loader.num_workers > 1:  # each worker might give the whole stream
        loader = DataLoader(loader.dataset, loader.batch_size, collate_fn=loader.collate_fn)
    with _seeded(loader, 0):
        batches = [_cloned(batch) for batch in loader]
        after_reading = _random_state()
    if is_stream:
        return batches

    with _seeded(loader, 0):
        indices = _sampled_indices(loader)
        drew_numbers = _random_state() != after_reading
    with _seeded(loader, 1):
        is_same_set = sorted(_sampled_indices(loader)) == sorted(indices)
    if len(set(indices)) < len(indices) or not is_same_set:
        raise InputError(
            f"{name} has a sampler that does not give each example once; pass its .dataset, "
            "or a Subset of it"
        )
    if (drew_numbers or loader.num_workers) and not may_be_random:
        _refuse_random_examples(loader, indices[:REREAD_EXAMPLES], name)
    return batches


def refuse_shuffling(data: Any, name: str) -> None:
    """Refuses a loader that shuffles, as a list of groups would not match its examples' order."""
    if isinstance(data, DataLoader) and not isinstance(data.dataset, IterableDataset):
        with _seeded(data, 0):
            indices = _sampled_indices(data)
        if indices != sorted(indices):
            raise InputError(
                f"{name} shuffles its examples, so they would not be in the order of groups; "
                "pass its .dataset"
            )


def _cloned(batch: Any) -> Any:
    """Copies a batch, since a loader may fill the same tensors again."""
    return pytree.tree_map_only(Tensor, lambda x: x.detach().clone(), batch)


def _sampled_indices(loader: DataLoader[Any]) -> list[Any]:
    """Lists the indices that the loader asks for, drawing the same random numbers as it does."""
    indices = DataLoader(
        _Indices(),
        batch_sampler=loader.batch_sampler or loader.sampler,
        collate_fn=list,
        generator=loader.generator,
    )
    return [index for batch in indices for index in batch]


class _Indices(torch.utils.data.Dataset[Any]):
    def __getitems__(self, batch: Any) -> list[Any]:
        return np.ravel(batch).tolist()


def _refuse_random_examples(loader: DataLoader[Any], indices: list[Any], name: str) -> None:
    def read(seed: int) -> list[Any]:
        with _seeded(loader, seed):
            items = [loader.dataset[index] for index in indices]
            batch = _cloned(loader.collate_fn(items))
            return pytree.tree_leaves(dict(batch) if isinstance(batch, Mapping) else batch)

    pairs = zip(read(0), read(1), strict=True)
    if not all(np.array_equal(*map(_on_host, pair)) for pair in pairs):
        raise InputError(
            f"{name} gives an example another value each time that it is read. The bounds are "
            "about the loss without augmentation, so pass it without its random transforms"
        )


def _on_host(leaf: Any) -> Any:
    return leaf.cpu().double().nan_to_num() if isinstance(leaf, Tensor) else leaf


@contextmanager
def _seeded(loader: DataLoader[Any], seed: int) -> Iterator[None]:
    """Seeds every generator that a loader may use, and then puts each back as it was."""
    sampler_generator = getattr(loader.sampler, "generator", None)
    candidates = {torch.default_generator, loader.generator, sampler_generator}
    generators = [generator for generator in candidates if generator is not None]
    torch_states = [generator.get_state() for generator in generators]
    python_state = random.getstate()
    numpy_state = np.random.get_state()  # noqa: NPY002
    try:
        for generator in generators:
            generator.manual_seed(seed)
        random.seed(seed)
        np.random.seed(seed)  # noqa: NPY002
        yield
    finally:
        for generator, state in zip(generators, torch_states, strict=True):
            generator.set_state(state)
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002


def _random_state() -> str:
    numpy_state: Any = np.random.get_state()  # noqa: NPY002
    return repr([torch.get_rng_state().tolist(), random.getstate(), numpy_state[1:3]])


def _in_torch_format(data: Any, name: str) -> Any:
    if isinstance(data, Mapping):
        raise InputError(f"{name} has the parts {', '.join(data)}; pass one of them")
    chosen = getattr(data, "format", {})
    if chosen.get("type") == "custom":  # the user's own transform
        return data
    unused = set(data.column_names or ()) - set(chosen.get("columns") or data.column_names or ())
    unused |= METADATA_COLUMNS.intersection(data.column_names or ())
    return data.remove_columns(sorted(unused)).with_format("torch")


def _collated(examples: list[Any]) -> list[Any]:
    """Collates examples into one batch or, if they differ in length, one batch each."""
    examples = [_without_text(example) for example in examples]
    try:
        return [default_collate(examples)]
    except RuntimeError:
        return [default_collate([example]) for example in examples]


def _without_text(batch: Any) -> Any:
    """Drops text entries, which a tokenised data set usually keeps beside its tokens."""
    if not isinstance(batch, Mapping):
        return batch
    return {entry: part for entry, part in batch.items() if not _is_text(part)}


def _is_text(part: Any) -> bool:
    if isinstance(part, list | tuple) and part:
        return _is_text(part[0])
    return isinstance(part, str)
