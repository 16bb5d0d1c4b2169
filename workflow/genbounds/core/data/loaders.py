"""Reads a `Dataset` or a `DataLoader` once, as its owner does.

A data set of torch's or of Hugging Face's, as batches. Neither need be padded.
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

REREAD = 16
"""The examples that are read again, if reading drew random numbers."""

BATCH = 1024
BOOKKEEPING = {"id", "idx", "index", "__index_level_0__", "length", "special_tokens_mask"}
"""Columns of Hugging Face's data sets that no model takes."""


def batches_of(loader: DataLoader[Any], name: str, may_be_random: bool) -> list[Any]:
    """Every batch, in an order that is the same each time. `name` is for messages."""
    if loader.drop_last or getattr(loader.batch_sampler, "drop_last", False):
        raise InputError(f"{name} has drop_last=True and would lose examples; pass its .dataset")
    is_stream = isinstance(loader.dataset, IterableDataset)
    if is_stream and loader.num_workers > 1:  # each worker might give the whole stream
        loader = DataLoader(loader.dataset, loader.batch_size, collate_fn=loader.collate_fn)
    with _seeded(loader, 0):
        batches = [_kept(batch) for batch in loader]
        after_reading = _random_state()
    if is_stream:
        return batches

    with _seeded(loader, 0):
        indices = _sampled(loader)
        drew_numbers = _random_state() != after_reading
    with _seeded(loader, 1):
        is_same_set = sorted(_sampled(loader)) == sorted(indices)
    if len(set(indices)) < len(indices) or not is_same_set:
        raise InputError(
            f"{name} has a sampler that does not give each example once; pass its .dataset, "
            "or a Subset of it"
        )
    if (drew_numbers or loader.num_workers) and not may_be_random:
        _refuse_random_examples(loader, indices[:REREAD], name)
    return batches


def refuse_shuffling(data: Any, name: str) -> None:
    """For when something else, such as a list of groups, is in the order of the examples."""
    if isinstance(data, DataLoader) and not isinstance(data.dataset, IterableDataset):
        with _seeded(data, 0):
            indices = _sampled(data)
        if indices != sorted(indices):
            raise InputError(
                f"{name} shuffles its examples, so they would not be in the order of groups; "
                "pass its .dataset"
            )


def _kept(batch: Any) -> Any:
    """A copy, since a loader may fill the same tensors again."""
    return pytree.tree_map_only(Tensor, lambda x: x.detach().clone(), batch)


def _sampled(loader: DataLoader[Any]) -> list[Any]:
    """The indices that the loader asks for. It draws the random numbers that the loader does."""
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
            batch = _kept(loader.collate_fn(items))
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


def batches_in(data: Any, name: str, may_be_random: bool = False) -> list[Any] | None:
    """None if the data is no data set or loader, and so is a batch itself."""
    if isinstance(data, DataLoader):
        return [_without_text(batch) for batch in batches_of(data, name, may_be_random)]
    if hasattr(data, "with_format"):
        data = _giving_tensors(data, name)
    elif not isinstance(data, Dataset):
        return None
    loader = DataLoader(data, BATCH, collate_fn=_collated)
    return [batch for several in batches_of(loader, name, may_be_random) for batch in several]


def _giving_tensors(data: Any, name: str) -> Any:
    if isinstance(data, Mapping):
        raise InputError(f"{name} has the parts {', '.join(data)}; pass one of them")
    chosen = getattr(data, "format", {})
    if chosen.get("type") == "custom":  # the user's own transform
        return data
    unused = set(data.column_names or ()) - set(chosen.get("columns") or data.column_names or ())
    unused |= BOOKKEEPING.intersection(data.column_names or ())
    return data.remove_columns(sorted(unused)).with_format("torch")


def _collated(examples: list[Any]) -> list[Any]:
    """One batch or, if the examples differ in length, one for each."""
    examples = [_without_text(example) for example in examples]
    try:
        return [default_collate(examples)]
    except RuntimeError:
        return [default_collate([example]) for example in examples]


def _without_text(batch: Any) -> Any:
    """A tokenised data set usually keeps the text that its tokens came from."""
    if not isinstance(batch, Mapping):
        return batch
    return {entry: part for entry, part in batch.items() if not _is_text(part)}


def _is_text(part: Any) -> bool:
    if isinstance(part, list | tuple) and part:
        return _is_text(part[0])
    return isinstance(part, str)
