"""Records the files, variables, packages and hub models that a job reads, to detect changes.

Records the files, variables, packages and hub models that a job reads, while it runs.

Python's audit hook sees each file that Python opens or runs. It does not see native readers, such
as those of Parquet and safetensors.
"""

import ast
import json
import math
import os
import re
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import cache, wraps
from importlib import metadata
from importlib.metadata import packages_distributions
from pathlib import Path
from types import FrameType
from typing import Any, Literal

from genbounds.core.digest import contents_key, key
from genbounds.core.records import Record
from genbounds.core.user_code import is_library

TOLERANCE = 1e-4
"""Initial weights that differ by less than this share of their norm differ only by rounding."""
ABSENT = ""
"""The digest of a file, a variable or a package that is not there."""
ENVIRONMENT = "GENBOUNDS_VARIABLES"
"""The variable that passes digests of the run's starting environment on to its jobs."""
EVERY_VARIABLE = "*"
"""The name recorded when code iterates over the whole environment."""
UNTRACKED_PACKAGES = {"genbounds", "numpy", "torch", "torchvision", *sys.stdlib_module_names}
"""Packages whose upgrade retrains nothing. Each torchvision goes with one torch."""
SYSTEM_PATH = re.compile(r"^/(dev|etc|proc|sys|usr/(lib|share))/|/(\.cache|\.triton|torchinductor)")
HUB_FILE = re.compile(r"(.*/models--([^/]+))/snapshots/(\w+)/([^/]+\.json)")
LOOKUPS = ("get", "getenv", "__contains__", "__iter__", "copy", "expandvars")
"""The functions of the standard library through which a variable is read."""
EXISTENCE_TESTS = {os.path: ("exists", "isfile", "isdir"), Path: ("exists", "is_file", "is_dir")}
"""Functions that raise no audit event, and so must be wrapped."""


class Read(Record):
    """One thing that a job read besides its settings and inputs, with its digest at the time."""

    kind: Literal["file", "folder", "variable", "package", "hub", "examples", "weights", "outdated"]
    name: str
    """For a file, its path from the study's folder. For a hub model, `repository@branch:file`."""
    digest: str
    """A hash of the contents or the value; a package's version; or a hub model's commit."""
    origin: str = ""
    """Where a file outside the study's folder was. It may stay there when the study is copied."""
    sums: list[list[float]] = []  # noqa: RUF012
    """For each tensor of initial weights, its norm and a few random sums."""

    def agrees(self, other: "Read") -> bool:
        pairs = zip(self.sums, other.sums, strict=False)
        return self.digest == other.digest and all(
            math.dist(ours, theirs) <= TOLERANCE * ours[0] for ours, theirs in pairs
        )

    def __str__(self) -> str:
        subjects = {
            "variable": f"the variable {self.name}".replace("variable *", "list of variables"),
            "package": f"the version of {self.name}",
            "hub": f"the revision of {self.name.partition('@')[0]}",
            "examples": f"what {self.name} returns",
            "weights": f"the initial state of {self.name}",
        }
        return subjects.get(self.kind, self.name)


class Recorder:
    """Collects a job's reads. A process runs one user job at a time, so it has one recorder."""

    def __init__(self) -> None:
        self._is_on = False
        self._clear()

    def start(self) -> None:
        _install_hooks()
        self._clear()
        self._variables = variable_digests()
        self._is_on = True

    def stop(self) -> None:
        self._is_on = False

    def add(self, *reads: Read) -> None:
        self._reads.update({(read.kind, read.name): read for read in reads})

    def reads(self, study_folder: Path, cache: Path, keyed: Collection[Path]) -> list[Read]:
        """Returns the reads so far, except `keyed` files, cached files and the job's outputs.

        An output is a file that the job wrote before it looked for it, or changed after reading it.
        """
        was_on, self._is_on = self._is_on, False
        study_folder, cache = study_folder.resolve(), cache.resolve()
        outputs = {path for path in self._written if self._paths.get(path) != path_digest(path)}
        left_out = outputs | {path.resolve() for path in keyed}
        found = [*self._reads.values(), *self._packages()]
        for path, digest in self._paths.items():
            is_inside = path.is_relative_to(study_folder)
            is_cached = path.is_relative_to(cache)
            is_temporary = digest != ABSENT and not path.exists()
            if hub := HUB_FILE.fullmatch(str(path)):
                found += _branch_of(*hub.groups())
            elif path in left_out or is_cached or is_temporary or "/models--" in str(path):
                continue
            elif is_inside or not SYSTEM_PATH.search(str(path)):
                kind: Any = "folder" if path.is_dir() else "file"
                name, origin = os.path.relpath(path, study_folder), "" if is_inside else str(path)
                found.append(Read(kind=kind, name=name, digest=digest, origin=origin))
        self._is_on = was_on
        return sorted({(one.kind, one.name): one for one in found}.values(), key=str)

    def on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not self._is_on:
            return
        if event == "open":
            path, _, flags = arguments
            if not flags & (os.O_WRONLY | os.O_TRUNC):
                self._record(path)
            if flags & (os.O_WRONLY | os.O_RDWR):
                self._record(path, is_written=True)
        elif event == "exec" and (name := getattr(arguments[0], "co_filename", "<"))[:1] != "<":
            self._record(name)
        elif event in ("os.listdir", "os.scandir") and _is_listed_by_the_user(sys._getframe(1)):
            self._record(arguments[0] or ".")
        elif event == "os.rename":
            self._record(arguments[1], is_written=True)
        elif event == "os.mkdir" and not _is_folder(arguments[0]):
            self._record(arguments[0], is_written=True)

    def on_existence_test(self, path: Any, frame: FrameType) -> None:
        """Records a tested path, except an existing folder, whose contents do not matter here."""
        if self._is_on and not is_library(frame.f_code.co_filename) and not _is_folder(path):
            self._record(path, is_read=False)

    def on_variable(self, name: str, frame: FrameType | None) -> None:
        """Records a variable's value at the start of the run, since a job may have its own."""
        while frame and frame.f_code.co_name in LOOKUPS and is_library(frame.f_code.co_filename):
            frame = frame.f_back
        if self._is_on and frame and not is_library(frame.f_code.co_filename):
            self.add(Read(kind="variable", name=name, digest=self._variables.get(name, ABSENT)))

    def _record(self, given: Any, is_written: bool = False, is_read: bool = True) -> None:
        if isinstance(given, int) or is_library(name := os.fsdecode(given)) or ".pyc" in name:
            return
        with suppress(OSError, ValueError):  # it is no possible name of a file
            path = Path(name).absolute()
            path = path if HUB_FILE.fullmatch(name) else path.resolve()
            is_new = path not in self._paths and path not in self._written
            # Defaults that the job wrote since it found no file are an input once it reads them.
            is_default = is_read and path in self._written and self._paths.get(path) == ABSENT
            if is_written:
                self._written.add(path)
            elif is_new or is_default:
                is_file = path.is_file() and not name.startswith(("/proc/", "/sys/"))
                self._paths[path] = "being hashed"  # which opens it again
                self._paths[path] = path_digest(path) if is_file or path.is_dir() else ABSENT

    def _packages(self) -> Iterator[Read]:
        """Yields the installed packages that the user's files import, and that were loaded."""
        sources = [path for path in self._paths if path.suffix == ".py" and path.is_file()]
        imported = {name for path in sources for name in _imports_of(path)} - UNTRACKED_PACKAGES
        for name in imported & sys.modules.keys():
            if is_library(getattr(sys.modules[name], "__file__", None) or sys.prefix + "/lib/"):
                for one in [name] if version_of(name) else _distributions().get(name, ()):
                    yield Read(kind="package", name=one, digest=version_of(one))

    def _clear(self) -> None:
        self._paths: dict[Path, str] = {}
        self._written: set[Path] = set()
        self._reads: dict[tuple[str, str], Read] = {}


RECORDER = Recorder()
_distributions = cache(packages_distributions)


def current_read(read: Read, study_folder: Path) -> Read | None:
    """Returns the read with its current digest, or None if only the user's code could tell."""
    match read.kind:
        case "file" | "folder":
            path = study_folder / read.name
            digest = path_digest(path if path.exists() or not read.origin else Path(read.origin))
        case "variable":
            digest = variable_digests().get(read.name, ABSENT)
        case "package":
            digest = version_of(read.name)
        case "hub":
            digest = _commit_of(read.name) or read.digest
        case "outdated":
            digest = "never the same"
        case _:
            return None
    return read.model_copy(update={"digest": digest})


def path_digest(path: Path) -> str:
    """Hashes a file's bytes, or the names in a folder."""
    with suppress(OSError):
        if path.is_dir():
            return key(sorted(one.name for one in path.glob("[!.]*") if one.name != "__pycache__"))
        return contents_key(path)
    return ABSENT


def variable_digests() -> dict[str, str]:
    """Returns a digest of each variable of the environment in which the run was started."""
    if ENVIRONMENT in os.environ:
        return json.loads(os.environ[ENVIRONMENT])
    digests = {name: key(value) for name, value in os.environ.items()}
    return digests | {EVERY_VARIABLE: key(sorted(digests))}


def version_of(distribution: str) -> str:
    with suppress(metadata.PackageNotFoundError):
        return metadata.version(distribution)
    return ABSENT


def _commit_of(name: str) -> str:
    """Returns the commit that a job would load now: the hub's, or offline the downloaded one."""
    repository, _, rest = name.partition("@")
    branch, _, file = rest.partition(":")
    with suppress(ImportError, OSError):
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(repository, file, revision=branch)).parent.name
    return ABSENT


@cache
def _install_hooks() -> None:
    class Watched(type(os.environ)):  # type: ignore[misc]
        def __getitem__(self, name: str) -> str:
            RECORDER.on_variable(name, sys._getframe(1))
            return super().__getitem__(name)

        def __iter__(self) -> Iterator[str]:
            RECORDER.on_variable(EVERY_VARIABLE, sys._getframe(1))
            return super().__iter__()

    os.environ.__class__ = Watched
    sys.addaudithook(RECORDER.on_event)
    for owner, names in EXISTENCE_TESTS.items():
        for name in names:
            setattr(owner, name, _watched(getattr(owner, name)))


def _watched(test: Callable[..., bool]) -> Callable[..., bool]:
    @wraps(test)
    def watched(path: Any, **options: Any) -> bool:
        RECORDER.on_existence_test(path, sys._getframe(1))
        return test(path, **options)

    return watched


def _is_folder(given: Any) -> bool:
    return os.path.isdir(given)  # noqa: PTH112  # it may be bytes, or a file descriptor


def _is_listed_by_the_user(frame: FrameType | None) -> bool:
    """Whether the user's code listed a folder. Python's importer lists folders too."""
    while frame and frame.f_globals.get("__name__", "").startswith(("os", "glob", "pathlib")):
        frame = frame.f_back
    return frame is not None and not is_library(frame.f_code.co_filename)


def _imports_of(source: Path) -> Iterator[str]:
    for node in ast.walk(ast.parse(source.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            yield node.module.partition(".")[0]


def _branch_of(folder: str, repository: str, commit: str, file: str) -> list[Read]:
    """Finds the branch that a file in Hugging Face's cache came from. A pinned commit has none."""
    branches = [
        ref.name
        for ref in Path(folder).glob("refs/*")
        if ref.is_file() and ref.read_text() == commit
    ]
    names = [f"{repository.replace('--', '/')}@{branch}:{file}" for branch in branches]
    return [Read(kind="hub", name=name, digest=commit) for name in names if file == "config.json"]
