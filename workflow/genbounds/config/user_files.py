"""The user's own data and Python files: finding, identifying and running them."""

import runpy
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from modulefinder import ModuleFinder
from pathlib import Path
from typing import Any

from genbounds.digest import contents_key, key
from genbounds.errors import InputError


@dataclass(frozen=True)
class UserFile:
    path: Path
    function: str
    """Empty for data that is not made by a function."""
    digest: str

    @classmethod
    def at(cls, path: Path, function: str = "") -> "UserFile":
        """A Python file's digest covers the modules that it imports from its own folder."""
        file, sources = cls(path, function, ""), [path]
        if function:
            finder = ModuleFinder(path=[str(path.parent)])
            with file.blamed():
                finder.run_script(str(path))
            sources = sorted({Path(m.__file__) for m in finder.modules.values() if m.__file__})  # type: ignore[attr-defined]
        return cls(path, function, key(function, [contents_key(source) for source in sources]))

    def __str__(self) -> str:
        return f"{self.path.name}:{self.function}".removesuffix(":")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        function = self.load()
        with self.blamed():
            return function(*args, **kwargs)

    def load(self) -> Any:
        with self.blamed():
            function = _names(self.path, self.digest).get(self.function)
        if not callable(function):
            raise InputError(f"{self.path} defines no function {self.function!r}")
        return function

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Reports an exception in one line, with the place in the user's folder that raised it."""
        try:
            yield
        except InputError:
            raise
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            own = [frame for frame in frames if Path(frame.filename).parent == self.path.parent]
            place = f"{own[-1].filename}, line {own[-1].lineno}" if own else self.path
            raise InputError(f"{place}: {type(error).__name__}: {error}") from error


@cache
def _names(path: Path, digest: str) -> dict[str, Any]:
    if str(path.parent) not in sys.path:
        sys.path.insert(0, str(path.parent))
    sys.dont_write_bytecode = True  # bytecode goes stale on an edit within the same second
    return runpy.run_path(str(path), run_name=f"genbounds_user_{digest}")


class Finder:
    """Looks up `path` or `file.py:function` in some folders, and hashes each file once."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self.folders = list(dict.fromkeys(folder.absolute() for folder in folders))
        self._found: dict[str, UserFile | None] = {}

    def find(self, reference: str) -> UserFile | None:
        if reference not in self._found:
            name, _, function = reference.rpartition(":")
            if not name.endswith(".py"):
                name, function = reference, ""
            paths = (folder / Path(name).expanduser() for folder in self.folders)
            path = next(filter(Path.exists, paths), None)
            self._found[reference] = UserFile.at(path, function) if path else None
        return self._found[reference]

    def require(self, reference: str, where: str, hint: str = "") -> UserFile:
        if file := self.find(reference):
            return file
        folders = " or ".join(map(str, self.folders))
        raise InputError(f"{where}: there is no {reference!r} in {folders}; {hint}".strip("; "))

    def function(self, reference: str, where: str, hint: str = "") -> UserFile:
        if ".py:" not in reference or reference.endswith(":"):
            raise InputError(
                f"{where}: {reference!r} is not of the form file.py:function; {hint}".strip("; ")
            )
        return self.require(reference, where)
