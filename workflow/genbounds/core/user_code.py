"""What the core needs to know of a function or a data file that a study names."""

import site
import sys
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol

LIBRARIES = (
    *(f"{sys.base_prefix}/{name}/python" for name in ("lib", "lib64")),
    *(f"{folder}/" for folder in (*site.getsitepackages(), site.getusersitepackages())),
    f"{Path(__file__).parents[1]}/",
    "<",
)
"""How the paths of installed code begin. Code that has no file is named like `<string>`."""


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

    def blamed(self) -> AbstractContextManager[None]:
        """Reports an exception as an `InputError` that names the user's line."""
