"""Finds, hashes and runs the user's own data and Python files."""

import importlib.util
import io
import itertools
import os
import pickle
import pkgutil
import re
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from modulefinder import ModuleFinder
from operator import attrgetter
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from genbounds.core.digest import contents_key, key
from genbounds.core.errors import InputError

VARIABLE = re.compile(r"\$([A-Za-z_]\w*)|\$\{([A-Za-z_]\w*)\}")
_INSTANCES = itertools.count(1)
_FILES_BY_MODULE: dict[str, "UserFile"] = {}


@dataclass(frozen=True)
class UserFile:
    """A user's data file or folder, or a function in a Python file, with its digest."""

    path: Path
    function: str
    """The function's name. Empty for data that is not made by a function."""
    digest: str
    roots: tuple[Path, ...] = ()
    """The study's folders, from which a Python file may import as it does from its own."""
    sources: tuple[tuple[Path, str], ...] = field(default=(), repr=False)
    """Each file behind the digest, with the key of its contents."""
    depends_on: tuple[Path, ...] = ()
    """The sources that the study file names, since no recording can see them."""
    released_digest: str = field(default="", compare=False)
    """The function's digest in the keys of an earlier release, if it had results there."""
    instance: int = 0
    """The number of this copy. Each has its own module, so that no state passes between them."""

    @classmethod
    def at(cls, path: Path, function: str = "", roots: Sequence[Path] = ()) -> "UserFile":
        paths = [path]
        if function:
            with cls(path, function, "").reraise_as_user_error():
                paths = visible_sources(path, roots)
        return cls._of(path, function, paths, roots)

    @classmethod
    def _of(
        cls, path: Path, function: str, paths: Sequence[Path], roots: Sequence[Path] = ()
    ) -> "UserFile":
        sources = {source: contents_key(source) for source in paths}
        digest = key(function, list(sources.values()))
        return cls(path, function, digest, tuple(roots), tuple(sources.items()))

    def depending_on(self, others: Sequence["UserFile"]) -> "UserFile":
        """Returns a copy whose digest also covers these files or folders."""
        if not others:
            return self
        return replace(
            self,
            digest=key(self.digest, [other.digest for other in others]),
            sources=(*self.sources, *(source for other in others for source in other.sources)),
            depends_on=(*self.depends_on, *(other.path for other in others)),
        )

    def __str__(self) -> str:
        return f"{self.path.name}:{self.function}".removesuffix(":")

    @property
    def identity(self) -> str:
        """What stands for the file in a key."""
        return self.released_digest or self.digest

    def reloaded(self) -> "UserFile":
        return replace(self, instance=next(_INSTANCES))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        function = self.load()
        with self.reraise_as_user_error():
            return function(*args, **kwargs)

    def load(self) -> Any:
        """Returns the function, and fails if the file defines none of that name."""
        function = self.value()
        if not callable(function):
            raise InputError(f"{self.path} defines no function {self.function!r}")
        return function

    def value(self) -> Any:
        """Returns whatever the file defines under the function's name, or None."""
        with self.reraise_as_user_error():
            return getattr(_module(self), self.function, None)

    def check_unchanged(self) -> None:
        for source, contents in self.sources:
            if not source.exists() or contents_key(source) != contents:
                raise InputError(f"{source} changed after this run began; run it again")

    def unrepeatable(self) -> InputError:
        return InputError(
            f"{self} gives something new each time that it is called, so no result of it could be "
            "reused or checked. Give its random numbers a fixed seed, as in "
            "np.random.default_rng(0) or random_state=0, or draw them with torch, which is seeded"
        )

    @contextmanager
    def reraise_as_user_error(self) -> Iterator[None]:
        """Reports an exception in one line, with the place in the user's folder that raised it."""
        try:
            yield
        except InputError:
            raise
        except Exception as error:
            place = place_in([self], error) or self.path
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
    def at(cls, path: Path, function: str = "", roots: Sequence[Path] = ()) -> "UserFile":
        """Makes a file whose digest covers every Python file of its package."""
        package = path
        while (package.parent / "__init__.py").exists():
            package = package.parent
        sources = sorted(package.rglob("*.py")) if package.is_dir() else [path]
        return cls._of(path, function, sources)

    def __str__(self) -> str:
        return self.function

    def value(self) -> Any:
        with self.reraise_as_user_error():
            return pkgutil.resolve_name(self.function)


class Finder:
    """Looks up `path` or `file.py:function` in some folders, and hashes each file once."""

    def __init__(
        self,
        folders: Sequence[Path],
        roots: Sequence[Path] = (),
        follow: Callable[[UserFile], UserFile] = lambda file: file,
    ) -> None:
        """Sets the search path. `follow` extends a Python file's digest with its dependencies."""
        self.folders = list(dict.fromkeys(folder.absolute() for folder in folders))
        self._roots = list(dict.fromkeys(folder.absolute() for folder in roots))
        self._follow = follow
        self._found: dict[str, UserFile | None] = {}

    def beside(self, file: UserFile) -> "Finder":
        return Finder([file.path.parent], self._roots, self._follow)

    def require_all(self, references: Iterable[str] | None, where: str) -> list[UserFile]:
        return [self.require(reference, where) for reference in references or ()]

    def find(self, reference: str) -> UserFile | None:
        if reference not in self._found:
            self._found[reference] = self._look_up(reference)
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

    def _look_up(self, reference: str) -> UserFile | None:
        name, _, function = reference.rpartition(":")
        if not name.endswith(".py"):
            name = reference
            function = ""
        for folder in self.folders:
            path = folder / name
            if not path.exists():
                path = folder / expanded(Path(name))
            if path.exists() and function:
                return self._follow(UserFile.at(path, function, self._roots))
            if path.exists():
                return UserFile.at(path)
        return None


def expanded(path: Path) -> Path:
    """Expands `~` and each `$NAME` in a path, unless the path exists as it is written."""

    def value(match: re.Match[str]) -> str:
        name = match[1] or match[2]
        if not os.environ.get(name):
            raise InputError(f"the variable {name} in {path} is not set; export it, or remove it")
        return os.environ[name]

    if path.exists():
        return path
    return Path(VARIABLE.sub(value, str(path))).expanduser()


def place_in(files: Iterable[UserFile], error: BaseException) -> str:
    """Returns the traceback's last file and line in these files' folders, if there is one."""
    paths = [path for file in files for path in (file.path, *dict(file.sources))]
    folders = {path.parent for path in paths}
    frames = traceback.extract_tb(error.__traceback__)
    theirs = [frame for frame in frames if Path(frame.filename).parent in folders]
    return f"{theirs[-1].filename}, line {theirs[-1].lineno}" if theirs else ""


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
    with file.reraise_as_user_error():
        if "<locals>" in name:
            raise TypeError(f"{name.rpartition('.')[2]} must be defined at the top level")
        return attrgetter(name)(_module(file))


@cache
def _module(file: UserFile) -> ModuleType:
    """Runs the file once, from its source: bytecode goes stale on an edit within one second."""
    if str(file.path.parent) not in sys.path:
        sys.path.insert(0, str(file.path.parent))
    sys.path += [str(root) for root in file.roots if str(root) not in sys.path]
    sys.dont_write_bytecode = True
    module = ModuleType(f"genbounds_user_{key(file.digest, str(file.path), file.instance)}")
    module.__file__ = str(file.path)
    sys.modules[module.__name__] = module
    _FILES_BY_MODULE[module.__name__] = file
    exec(compile(file.path.read_bytes(), file.path, "exec"), vars(module))
    return module


def visible_sources(script: Path, folders: Sequence[Path] = ()) -> list[Path]:
    """Lists the script, and the modules that it imports from beside it or from the folders."""
    finder = _LocalFinder(path=[str(folder) for folder in (script.parent, *folders)])
    finder.run_script(str(script))
    files = (module.__file__ for module in finder.modules.values())  # type: ignore[attr-defined]
    return sorted({Path(file) for file in files if file})


class _LocalFinder(ModuleFinder):
    """A module finder that also enters packages with no __init__.py."""

    def import_module(self, partname: str, fqname: str, parent: Any) -> Any:
        places = [
            Path(folder, partname) for folder in (parent.__path__ or () if parent else self.path)
        ]
        is_regular = any(
            place.with_suffix(".py").exists() or (place / "__init__.py").exists()
            for place in places
        )
        folders = [str(place) for place in places if place.is_dir()]
        if folders and not is_regular:
            self.add_module(fqname).__path__ = folders  # type: ignore[attr-defined]
        return super().import_module(partname, fqname, parent)
