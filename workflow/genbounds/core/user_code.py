"""Describes the functions, data files and image folders that a user's study names.

Planning uses it too, so it does not import torch.
"""

import site
import sys
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol

from genbounds.core.digest import contents_key, key

LIBRARY_PREFIXES = (
    *(f"{sys.base_prefix}/{name}/python" for name in ("lib", "lib64")),
    *(f"{folder}/" for folder in (*site.getsitepackages(), site.getusersitepackages())),
    f"{Path(__file__).parents[1]}/",
    "<",
)
"""The path prefixes of installed code. Code that has no file is named like `<string>`."""
IGNORED_NAMES = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN")


class UserCode(Protocol):
    """A function or a data file of the user's. It prints as its name in the study file."""

    @property
    def path(self) -> Path: ...

    @property
    def function(self) -> str:
        """The function's name, which is empty for a file of data."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

    def reraise_as_user_error(self) -> AbstractContextManager[None]:
        """Report an exception as an `InputError` that names the user's line."""


def is_library(path: str) -> bool:
    """Whether a file belongs to Python, to an installed package or to genbounds."""
    return path.startswith(LIBRARY_PREFIXES)


def visible_entries(folder: Path) -> list[Path]:
    """List a folder without what editors and archivers leave, like .ipynb_checkpoints, __MACOSX."""
    return sorted(path for path in folder.glob("[!.]*") if path.name not in IGNORED_NAMES)


def is_image(path: Path) -> bool:
    from PIL import Image  # slow to import, and only a folder of images needs it

    return Image.registered_extensions().get(path.suffix.lower()) in Image.OPEN


def images_key(folder: Path) -> str:
    """Hash a folder as `contents_key` would if it held nothing but images and their folders."""
    keys = {}
    for entry in visible_entries(folder):
        if entry.is_dir():
            keys[entry.name] = images_key(entry)
        elif is_image(entry):
            keys[entry.name] = contents_key(entry)
    return key(keys)
