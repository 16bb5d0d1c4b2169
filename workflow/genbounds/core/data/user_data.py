"""Loads the user's own data from an .npz file, a table, a folder of images or a function."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from genbounds.core.data.examples import Examples, as_examples
from genbounds.core.data.images import read_folder
from genbounds.core.data.independence import count_repeats
from genbounds.core.data.inputs import Inputs, tensors_of
from genbounds.core.data.pool import Pool
from genbounds.core.data.rows import categories_of
from genbounds.core.data.sample import Sample
from genbounds.core.data.splitting import in_groups, train_and_test
from genbounds.core.data.tables.examples import read_table
from genbounds.core.data.tables.sheets import SUFFIXES, is_table
from genbounds.core.errors import InputError, Say, some
from genbounds.core.settings.problem import TOKENS, Source
from genbounds.core.user_code import UserCode


class _RawData(NamedTuple):
    sets: Sequence[Any]
    """The training part, and the test part if there is one."""
    groups: Sequence[Any] = (None, None)
    """The group labels of each part's examples."""
    has_classes: bool = False
    """Whether the labels are classes under any criterion, as words and folder names are."""
    classes: np.ndarray | None = None
    """What the file calls the classes 0, 1, 2 and so on, if it calls them by other numbers."""


def load_own(file: UserCode, source: Source, say: Say = lambda remark: None) -> Pool:
    """Reads, validates and splits the data. `say` is told of whatever is left out or rearranged."""
    with file.reraise_as_user_error():
        raw = _read(file, source, say)
        targets = "classes" if raw.has_classes else source.kind_of_targets()
        # One draw of a random transform is as good a data set as any, since it is stored.
        sets = [
            as_examples(data, f"{file} ({name})", may_be_random=True, targets=targets)
            for name, data in zip(["train", "test"], raw.sets, strict=False)
        ]
    layouts = [_layout(part.x, str(file)) for part in sets]
    if layouts[0] != layouts[-1]:
        raise InputError(f"{file}: the training and test inputs differ: {layouts[0]}, {layouts[1]}")
    parts = []
    for (x, _), y, groups in zip(sets, _labels(sets, targets), raw.groups, strict=False):
        labels = np.asarray(categories_of(groups, "groups", len(y))) if source.groups else None
        parts.append(Sample(Examples(_packed(x), y), labels, source.repeats))
    train, test = train_and_test(parts, str(file), say)
    repeats = count_repeats(np.hstack([train.prints, test.prints]))
    pool = replace(_pool(file, train.given, test.given), layout=layouts[0], repeats=repeats)
    if len(parts) > 1 and pool.has_classes and pool.y_test.max() > pool.y_train.max():
        raise InputError(
            f"{file}: the test label {pool.y_test.max()} is out of range; the training labels run "
            f"from 0 to {pool.y_train.max()}"
        )
    classes = _class_indices(source.classes, raw.classes) if source.classes else None
    if source.classes:
        say(f"only the classes {some([*map(str, source.classes)])} are kept, and numbered from 0")
    kept = pool.with_only(classes) if classes else _renumbered(pool, say)
    if train.group_labels is None or test.group_labels is None:
        return kept
    train_groups, test_groups = (
        labels[np.isin(y, classes)] if classes else labels
        for labels, y in [(train.group_labels, pool.y_train), (test.group_labels, pool.y_test)]
    )
    return in_groups(kept, train_groups, test_groups, say)


def refuse_columns(source: Source, name: str) -> None:
    """Refuses the settings that only a table takes, for data that is not one."""
    if not source.header:
        raise InputError(f"header: is for a table, which {name} is not")
    for setting in ("label", "ignore", "text", "columns"):
        if getattr(source, setting):
            raise InputError(f"{setting}: names a column of a table, which {name} is not")


def _read(file: UserCode, source: Source, say: Say) -> _RawData:
    if is_table(file.path):
        x, y, groups, classes = read_table(file.path, source, say)
        return _RawData([(x, y)], [groups], y.dtype.kind == "i", classes)
    refuse_columns(source, str(file))
    if file.path.is_dir():
        if source.groups:
            raise InputError(
                f"groups: names a column or an array, and the folder {file} has neither"
            )
        return _RawData(read_folder(file.path, say), has_classes=True)
    if not file.function:
        return _RawData(*_from_npz(file.path, source.groups))
    sets = _from_function(file)
    if not source.groups:
        return _RawData(sets)
    rest, labels = zip(*(_pop_groups(one, source.groups) for one in sets), strict=True)
    return _RawData(rest, labels)


def _from_npz(path: Path, groups: str | None) -> tuple[list[Any], list[Any]]:
    """Reads each part's pair (x, y), and its groups."""
    if path.suffix.lower() != ".npz":
        raise InputError(
            f"{path} should be a table ({', '.join(SUFFIXES)}), an .npz file, a folder of images "
            "or file.py:function"
        )
    with np.load(path) as archive:
        arrays = {name.lower(): archive[name] for name in archive}
    found = f"it has {', '.join(arrays)}"
    for suffixes in (["_train", "_test"], [""]):
        if all(f"{letter}{suffix}" in arrays for letter in "xy" for suffix in suffixes):
            names = [f"{groups}{suffix}".lower() for suffix in suffixes]
            if groups and not set(names) <= arrays.keys():
                raise InputError(f"groups: {path} needs {' and '.join(names)}; {found}")
            pairs = [(arrays[f"x{suffix}"], arrays[f"y{suffix}"]) for suffix in suffixes]
            return pairs, [arrays.get(name) for name in names]
    raise InputError(
        f"{path} needs the arrays x_train, y_train, x_test and y_test, or x and y; {found}"
    )


def _from_function(file: UserCode) -> list[Any]:
    sets = file()
    if isinstance(sets, Mapping) and {"train", "test"} <= sets.keys():
        return [sets["train"], sets["test"]]
    if not isinstance(sets, tuple | list) or len(sets) != 2 or hasattr(sets[0], "shape"):
        raise InputError(f"{file} must return (train, test), each a pair (x, y) or a Dataset")
    return list(sets)


def _pop_groups(batch: Any, groups: str) -> tuple[Any, Any]:
    """Splits a dictionary into its data and its groups. A lone input becomes a plain x."""
    if not isinstance(batch, Mapping) or groups not in batch:
        raise InputError(
            f"groups: the function must return two dictionaries, each with the entry {groups!r} "
            "beside its inputs and labels"
        )
    rest = {name: part for name, part in batch.items() if name != groups}
    inputs = [part for name, part in rest.items() if name != "labels"]
    is_pair = len(inputs) == 1 and "labels" in rest
    return (inputs[0], rest["labels"]) if is_pair else rest, batch[groups]


def _labels(sets: Sequence[Examples], targets: str) -> list[Tensor]:
    """Casts classes and tokens to integers, and other labels to floats. Flattens a lone column."""
    labels = [y[:, 0] if y.shape[1:] == (1,) and targets not in TOKENS else y for _, y in sets]
    if targets == "either" and labels[0].ndim == 1:
        distinct = torch.cat(labels).unique().tolist()
        if distinct == list(range(len(distinct))):
            return [y.long() for y in labels]
    are_whole = targets in TOKENS or (targets == "classes" and labels[0].ndim == 1)
    return labels if are_whole else [y.float() for y in labels]


def _class_indices(wanted: Sequence[int], classes: np.ndarray | None) -> Sequence[int]:
    if classes is None:
        return wanted
    if absent := set(wanted) - set(classes.tolist()):
        raise InputError(f"classes: the data has no class {min(absent)}")
    return np.searchsorted(classes, wanted).tolist()


def _pool(file: UserCode, train: Examples, test: Examples) -> Pool:
    arrays = {}
    for name, part in {"train": train, "test": test}.items():
        arrays[f"x_{name}"] = part.x.numpy()
        arrays[f"y_{name}"] = part.y.numpy()
    are_images = file.path.is_dir() and not is_table(file.path)
    if are_images and (train.x.is_floating_point() or test.x.is_floating_point()):
        arrays |= {name: arrays[name].astype(np.float32) for name in ("x_train", "x_test")}
        return Pool.of(arrays, str(file), are_deep_pixels=True)
    return Pool.of(arrays, str(file))


def _layout(x: Inputs, name: str) -> list[list[Any]]:
    """Lists the key, shape and dtype of each input tensor. Empty if there is only a plain one."""
    if isinstance(x, Tensor):
        return []
    tree = x.groups[0]
    entries = dict(enumerate(tree)) if isinstance(tree, tuple) else tree
    is_flat = isinstance(entries, dict) and all(isinstance(v, Tensor) for v in entries.values())
    if len(x.groups) > 1 or not is_flat:
        raise InputError(
            f"{name} needs a tensor, or a dictionary or tuple of them, with one shape for all "
            "examples; pad the examples, or use the Python API"
        )
    if any(not v.is_floating_point() and v.long().abs().max() > 2**24 for v in entries.values()):
        raise InputError(f"{name} has integers above 2²⁴ among several inputs; renumber them")
    return [[k, list(v.shape[1:]), str(v.dtype).removeprefix("torch.")] for k, v in entries.items()]


def _packed(x: Inputs) -> Tensor:
    """Packs several tensors into one row of float32 for each example."""
    if isinstance(x, Tensor):
        return x
    return torch.cat([part.reshape(len(x), -1).float() for part in tensors_of(x.groups[0])], 1)


def _renumbered(pool: Pool, say: Say) -> Pool:
    """Numbers the labels that occur from 0, since an unused one would raise the loss's cap."""
    if not pool.has_classes:
        return pool
    labels = np.union1d(pool.y_train, pool.y_test)
    if len(labels) == pool.classes:
        return pool
    if len(labels) < 2:
        raise InputError(f"every example has the label {labels[0]}; there must be two classes")
    say(f"its {len(labels)} labels, from {labels[0]} to {labels[-1]}, are numbered in order from 0")
    y_train = np.searchsorted(labels, pool.y_train)
    return replace(pool, y_train=y_train, y_test=np.searchsorted(labels, pool.y_test))
