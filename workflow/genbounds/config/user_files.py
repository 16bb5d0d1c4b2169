"""The user's own data and Python files: finding, identifying and running them."""

import importlib.util
import io
import pickle
import pkgutil
import sys
import traceback
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from modulefinder import ModuleFinder
from operator import attrgetter
from pathlib import Path
from types import FunctionType, ModuleType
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
        file = cls(path, function, "")
        sources = [path]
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
        """The function."""
        function = self.value()
        if not callable(function):
            raise InputError(f"{self.path} defines no function {self.function!r}")
        return function

    def value(self) -> Any:
        """Whatever the file defines under the function's name, or None."""
        with self.blamed():
            return getattr(_module(self), self.function, None)

    def check_unchanged(self) -> None:
        if not self.path.exists() or self.at(self.path, self.function) != self:
            raise InputError(f"{self.path} changed after this run began; run it again")

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Reports an exception in one line, with the place in the user's folder that raised it."""
        try:
            yield
        except InputError:
            raise
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            theirs = [frame for frame in frames if Path(frame.filename).parent == self.path.parent]
            place = f"{theirs[-1].filename}, line {theirs[-1].lineno}" if theirs else self.path
            raise InputError(f"{place}: {type(error).__name__}: {error}") from error


class InstalledFile(UserFile):
    """A module of an installed package. Its `function` is the whole `module:name`."""

    @classmethod
    def named(cls, reference: str, where: str) -> "UserFile":
        module = reference.partition(":")[0].strip()
        try:
            spec = importlib.util.find_spec(module)
        except Exception as error:  # finding a module runs the packages above it
            raise InputError(f"{where}: cannot import {module}: {error!r}") from error
        if spec is None or spec.origin is None:
            raise InputError(f"{where}: no module {module} is installed")
        return cls.at(Path(spec.origin), reference.replace(" ", ""))

    @classmethod
    def at(cls, path: Path, function: str = "") -> "UserFile":
        """The digest covers every Python file of the package."""
        package = path
        while (package.parent / "__init__.py").exists():
            package = package.parent
        sources = sorted(package.rglob("*.py")) if package.is_dir() else [path]
        return cls(path, function, key(function, [contents_key(source) for source in sources]))

    def __str__(self) -> str:
        return self.function

    def value(self) -> Any:
        with self.blamed():
            return pkgutil.resolve_name(self.function)


_FILES_BY_MODULE: dict[str, UserFile] = {}


@cache
def _module(file: UserFile) -> ModuleType:
    """Runs the file once, from its source: bytecode goes stale on an edit within one second."""
    if str(file.path.parent) not in sys.path:
        sys.path.insert(0, str(file.path.parent))
    sys.dont_write_bytecode = True
    module = ModuleType(f"genbounds_user_{key(file.digest, str(file.path))}")
    module.__file__ = str(file.path)
    sys.modules[module.__name__] = module
    _FILES_BY_MODULE[module.__name__] = file
    exec(compile(file.path.read_bytes(), file.path, "exec"), vars(module))
    return module


def pickled(value: Any) -> bytes:
    """Pickles a class or function from the user's file as that file and a name in it."""

    class Pickler(pickle.Pickler):
        def reducer_override(self, item: Any) -> Any:
            if isinstance(item, type | FunctionType) and item.__module__ in _FILES_BY_MODULE:
                return _defined_in, (_FILES_BY_MODULE[item.__module__], item.__qualname__)
            return NotImplemented

    buffer = io.BytesIO()
    Pickler(buffer).dump(value)
    return buffer.getvalue()


def _defined_in(file: UserFile, name: str) -> Any:
    file.check_unchanged()
    with file.blamed():
        if "<locals>" in name:
            raise TypeError(f"{name.rpartition('.')[2]} must be defined at the top level")
        return attrgetter(name)(_module(file))


class Finder:
    """Looks up `path` or `file.py:function` in some folders, and hashes each file once."""

    def __init__(self, folders: Sequence[Path]) -> None:
        self.folders = list(dict.fromkeys(folder.absolute() for folder in folders))
        self._found: dict[str, UserFile | None] = {}

    def find(self, reference: str) -> UserFile | None:
        if reference not in self._found:
            name, _, function = reference.rpartition(":")
            if not name.endswith(".py"):
                name = reference
                function = ""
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
