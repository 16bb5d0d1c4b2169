"""Reads a folder of images with a subfolder for each class, directly or under train/ and test/."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from genbounds.core.errors import InputError, Say, some
from genbounds.core.user_code import is_image, visible_entries

PART_NAMES = {
    "train": {"train", "training", "trainset"},
    "test": {"test", "testing", "testset"},
    "validation": {"val", "valid", "validation", "valset", "dev", "eval", "evaluation", "holdout"},
}
"""The folder names of each part. The validation part is held out if there is no test part."""
WHITE_16_BIT = 2**16 - 1

Arrays = tuple[np.ndarray, np.ndarray]


def read_folder(root: Path, say: Say) -> list[Arrays]:
    """Reads the training part, and any held-out one. `say` is told what is left out.

    Pixels run from 0 to 255, with three channels last. They are float32 if any image has 16 bits.
    """
    parts = _parts(root, say)
    classes = [folder.name for folder in _folders(parts[0])]
    if [folder.name for folder in _folders(parts[-1])] != classes:
        raise InputError(
            f"{root}: {parts[0].name}/ and {parts[-1].name}/ must have the same class folders"
        )
    if len(classes) < 2:
        raise InputError(f"{parts[0]} needs a folder of images for each of at least two classes")
    files = [_labelled_files(part, say) for part in parts]
    size = _read(files[0][0][0]).shape
    say(f"the classes are {some(classes)}")
    return [_stacked(labelled, size) for labelled in files]


def _parts(root: Path, say: Say) -> list[Path]:
    """Finds the folders of the training part and of any held-out one.

    A folder is a part only if it holds class folders: `train` may be a kind of vehicle.
    """
    folders = _folders(root)
    if len(folders) == 1:  # as an archive unpacks, or a training part alone
        return _parts(folders[0], say) if _folders(folders[0]) else [root]
    named = {
        part: [folder for folder in folders if _words(folder) & names and len(_folders(folder)) > 1]
        for part, names in PART_NAMES.items()
    }
    if not any(named.values()):
        _refuse_nested_classes(root)
        return [root]
    held_out = named["test"] or named["validation"]
    parts = [*named["train"], *held_out]
    if len(named["train"]) != 1 or len(held_out) > 1 or len(set(parts)) < len(parts):
        found = some([f"{folder.name}/" for folder in folders])
        raise InputError(f"{root} should have one train/ and one test/ or val/, but has {found}")
    if unused := [f"{folder.name}/" for folder in folders if folder not in parts]:
        say(f"not read: {some(unused)}")
    for part in parts:
        _refuse_nested_classes(part)
    return parts


def _refuse_nested_classes(root: Path) -> None:
    """Refuses folders with the same subfolders, which look like parts with classes inside."""
    inner = Counter(folder.name for outer in _folders(root) for folder in _folders(outer))
    repeated = sorted(name for name, count in inner.items() if count > 1)
    if len(repeated) > 1:
        raise InputError(
            f"{root} has the folders {some(repeated)} inside several others, so its classes are "
            "unclear. Name the parts train/ and test/, and put each class's images directly in "
            "its folder"
        )


def _labelled_files(part: Path, say: Say) -> list[tuple[Path, int]]:
    """Lists each image with its class, sorted by folder name and then by file name."""
    labelled = []
    skipped = [path for path in visible_entries(part) if path.is_file()]
    for label, folder in enumerate(_folders(part)):
        files = sorted(_files(folder), key=lambda path: (str(path.parent), path.name))
        images = [path for path in files if is_image(path)]
        if not images:
            raise InputError(f"{folder} holds no image; fill it, or remove it")
        labelled += [(path, label) for path in images]
        skipped += [path for path in files if not is_image(path)]
    if skipped:
        names = [str(path.relative_to(part.parent)) for path in skipped]
        say(f"skipped, as no images of a class: {some(names)}")
    return labelled


def _stacked(labelled: Sequence[tuple[Path, int]], size: tuple[int, ...]) -> Arrays:
    images = []
    for path, _ in labelled:
        image = _read(path)
        if image.shape != size:
            raise InputError(f"{path} has the size {image.shape[:2]}, not {size[:2]}")
        images.append(image)
    return np.stack(images), np.array([label for _, label in labelled])


def _read(path: Path) -> np.ndarray:
    try:
        with Image.open(path) as image:
            ImageOps.exif_transpose(image, in_place=True)
            if not image.mode.startswith(("I", "F")):
                return _as_shown(image)
            grey = np.asarray(image)
    except OSError as error:
        raise InputError(f"{path} cannot be read as an image ({error}); replace it") from error
    if grey.dtype.kind == "f" or grey.min() < 0 or grey.max() > WHITE_16_BIT:
        raise InputError(f"{path} has pixels with no known range; save the images in an .npz")
    return np.stack([grey.astype(np.float32) / (WHITE_16_BIT / 255)] * 3, -1)


def _as_shown(image: Image.Image) -> np.ndarray:
    """Converts to RGB on a white background, or a black one if nothing would show on white."""
    if not image.has_transparency_data:
        return np.asarray(image.convert("RGB"))
    image = image.convert("RGBA")
    on_white, on_black = (
        np.asarray(Image.alpha_composite(Image.new("RGBA", image.size, background), image))[..., :3]
        for background in ("white", "black")
    )
    return on_black if on_white.min() == 255 and on_black.any() else on_white


def _folders(folder: Path) -> list[Path]:
    return [path for path in visible_entries(folder) if path.is_dir()]


def _files(folder: Path) -> list[Path]:
    found = [path for path in visible_entries(folder) if not path.is_dir()]
    return found + [path for inner in _folders(folder) for path in _files(inner)]


def _words(folder: Path) -> set[str]:
    return set(re.findall("[a-z]+", folder.name.lower()))
