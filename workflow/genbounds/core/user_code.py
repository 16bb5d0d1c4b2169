"""What the core needs to know of a function or a data file that a study names.

Which files of a folder are its images. Planning asks too, so this imports no torch.
"""

import site
import sys
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol

from genbounds.core.digest import contents_key, key

LIBRARIES = (
    *(f"{sys.base_prefix}/{name}/python" for name in ("lib", "lib64")),
    *(f"{folder}/" for folder in (*site.getsitepackages(), site.getusersitepackages())),
    f"{Path(__file__).parents[1]}/",
    "<",
)
"""How the paths of installed code begin. Code that has no file is named like `<string>`."""

LITTER = ("__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN")


def is_library(path: str) -> bool:
    """Whether a file belongs to Python, to an installed package or to genbounds."""
    return path.startswith(LIBRARIES)


class UserCode(Protocol):
    """It prints as its name in the study file."""

    @property
    def path(self) -> Path: ...

    @property
    def function(self) -> str:
        """Empty for a file of data."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

    def reraise_as_user_error(self) -> AbstractContextManager[None]:
        """Reports an exception as an `InputError` that names the user's line."""


def visible_entries(folder: Path) -> list[Path]:
    """Without what editors and archivers leave behind, such as .ipynb_checkpoints and __MACOSX."""
    return sorted(path for path in folder.glob("[!.]*") if path.name not in LITTER)


def is_image(path: Path) -> bool:
    from PIL import Image  # which only a study with a folder of images should wait for

    return Image.registered_extensions().get(path.suffix.lower()) in Image.OPEN


def images_key(folder: Path) -> str:
    """What `contents_key` would give if the folder held nothing but images and their folders."""
    keys = {}
    for entry in visible_entries(folder):
        if entry.is_dir():
            keys[entry.name] = images_key(entry)
        elif is_image(entry):
            keys[entry.name] = contents_key(entry)
    return key(keys)
