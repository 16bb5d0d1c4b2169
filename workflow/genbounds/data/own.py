"""The user's own data: an .npz file, a folder of images, or a function that returns the sets."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from genbounds.config.user_files import UserFile
from genbounds.data.images import Say, read_folder
from genbounds.data.pool import Pool
from genbounds.data.tensors import Examples, as_examples
from genbounds.errors import InputError

HELD_OUT_SHARE = 0.25
"""Of data that comes as a single set."""


def load_own(file: UserFile, say: Say = lambda remark: None) -> Pool:
    """`say` is told of whatever is left out or rearranged."""
    is_folder = file.path.is_dir()
    with file.blamed():
        if file.function:
            sets = _from_function(file)
        else:
            sets = read_folder(file.path, say) if is_folder else _from_npz(file.path)
        names = ["train", "test"][: len(sets)]
        parts = [_part(data, f"{file} ({name})") for name, data in zip(names, sets, strict=True)]
    if len(parts) == 1:
        order = np.random.RandomState(0).permutation(len(parts[0].y))
        test, train = np.split(order, [round(HELD_OUT_SHARE * len(order))])
        parts = [parts[0].rows(train), parts[0].rows(test)]
    arrays = {}
    for name, part in zip(("train", "test"), parts, strict=True):
        arrays[f"x_{name}"] = part.x.numpy()
        arrays[f"y_{name}"] = part.y.numpy()
    if is_folder and any(part.x.is_floating_point() for part in parts):
        arrays |= {name: arrays[name].astype(np.float32) for name in ("x_train", "x_test")}
        return _renumbered(Pool.of(arrays, str(file), are_deep_pixels=True), say)
    return _renumbered(Pool.of(arrays, str(file)), say)


def _part(data: Any, name: str) -> Examples:
    """One draw of a random transform is as good a data set as any, since it is stored."""
    examples = as_examples(data, name, may_be_random=True)
    if not isinstance(examples.x, Tensor):
        raise InputError(
            f"{name} needs one tensor of one shape for each example's input; pad the examples, "
            "or use the Python API"
        )
    return examples


def _renumbered(pool: Pool, say: Say) -> Pool:
    """Numbers the labels that occur from 0, since an unused one would raise the loss's cap."""
    labels = np.union1d(pool.y_train, pool.y_test)
    if len(labels) == pool.classes:
        return pool
    if len(labels) < 2:
        raise InputError(f"every example has the label {labels[0]}; there must be two classes")
    say(f"its {len(labels)} labels, from {labels[0]} to {labels[-1]}, are numbered in order from 0")
    y_train = np.searchsorted(labels, pool.y_train)
    return replace(pool, y_train=y_train, y_test=np.searchsorted(labels, pool.y_test))


def _from_function(file: UserFile) -> list[Any]:
    sets = file()
    if not isinstance(sets, tuple | list) or len(sets) != 2 or hasattr(sets[0], "shape"):
        raise InputError(f"{file} must return (train, test), each a pair (x, y) or a Dataset")
    return list(sets)


def _from_npz(path: Path) -> list[Any]:
    if path.suffix.lower() != ".npz":
        raise InputError(f"{path} should be an .npz file, a folder of images or file.py:function")
    with np.load(path) as archive:
        arrays = {name.lower(): archive[name] for name in archive}
    for suffixes in (["_train", "_test"], [""]):
        if all(f"{letter}{suffix}" in arrays for letter in "xy" for suffix in suffixes):
            return [(arrays[f"x{suffix}"], arrays[f"y{suffix}"]) for suffix in suffixes]
    raise InputError(
        f"{path} needs the arrays x_train, y_train, x_test and y_test, or x and y; "
        f"it has {', '.join(arrays)}"
    )
