"""The user's own data: an .npz file, a folder of images, or a function that returns the sets."""

from pathlib import Path
from typing import Any

import numpy as np
from torchvision.datasets import ImageFolder

from genbounds.config.user_files import UserFile
from genbounds.data.official import Arrays
from genbounds.data.tensors import as_examples
from genbounds.errors import InputError

HELD_OUT_SHARE = 0.25
"""Of data that comes as a single set."""


def load_own(file: UserFile) -> Arrays:
    with file.blamed():
        if file.function:
            sets = _from_function(file)
        else:
            sets = _from_folder(file.path) if file.path.is_dir() else _from_npz(file.path)
        names = ["train", "test"][: len(sets)]
        parts = [
            as_examples(data, f"{file} ({name})") for name, data in zip(names, sets, strict=True)
        ]
    if len(parts) == 1:
        order = np.random.RandomState(0).permutation(len(parts[0].y))
        test, train = np.split(order, [round(HELD_OUT_SHARE * len(order))])
        parts = [parts[0].rows(train), parts[0].rows(test)]
    arrays = {}
    for name, part in zip(("train", "test"), parts, strict=True):
        arrays[f"x_{name}"] = part.x.numpy()
        arrays[f"y_{name}"] = part.y.numpy()
    return arrays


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


def _from_folder(path: Path) -> list[Any]:
    """One folder for each class, either directly or under train/ and test/."""
    divided = (path / "train").is_dir() and (path / "test").is_dir()
    folders = [_Images(root) for root in ([path / "train", path / "test"] if divided else [path])]
    if folders[0].classes != folders[-1].classes:
        raise InputError(f"{path}: train/ and test/ must have the same class folders")
    sets = []
    first = np.asarray(folders[0][0][0])
    for folder in folders:
        images = [np.asarray(image) for image, _ in folder]
        for image, (name, _) in zip(images, folder.samples, strict=True):
            if image.shape != first.shape:
                raise InputError(f"{name} has the size {image.shape[:2]}, not {first.shape[:2]}")
        sets.append((np.stack(images), np.array(folder.targets)))
    return sets


class _Images(ImageFolder):
    """Passes over hidden folders and files, such as .ipynb_checkpoints and ._image.png."""

    def __init__(self, root: Path) -> None:
        super().__init__(root)
        self.samples: list[tuple[str, int]] = [
            (name, label)
            for name, label in self.samples
            if not any(part.startswith(".") for part in Path(name).relative_to(root).parts)
        ]
        self.targets = [label for _, label in self.samples]

    def find_classes(self, directory: Path) -> tuple[list[str], dict[str, int]]:
        classes = sorted(entry.name for entry in Path(directory).glob("[!.]*/"))
        return classes, {name: label for label, name in enumerate(classes)}
