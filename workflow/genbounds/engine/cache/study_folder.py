"""Tracks the artifacts that each study uses, in a manifest in its own folder of results.

`genbounds clean` reads the manifests to find the cached files that no study uses any more.
"""

import os
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pydantic import Field

from genbounds.core.digest import key
from genbounds.core.errors import DamagedError, InputError
from genbounds.core.records import Record
from genbounds.core.system import PARTIAL
from genbounds.engine.cache import record_files
from genbounds.engine.cache.artifacts import DAMAGED, HELD, SUPERSEDED
from genbounds.engine.config.study_files import DEFAULT_FILE

MANIFEST = "manifest.json"
RELEASED_MANIFEST = "manifest.txt"
"""The list of artifacts that earlier releases kept for each preset. The next run replaces it."""
STAGE_FOLDER = re.compile(r"[a-z][a-z0-9_]*-[0-9a-f]{12}")
OWN_FILE = re.compile(
    r"\.?\d+\.(safetensors|checkpoint|log|time|failed)"
    rf"(\{SUPERSEDED}|\{HELD}|\{DAMAGED}|\.\w+\{PARTIAL})?"
)
ABANDONED_SECONDS = 3600
"""After this long, no job is still writing a partial file."""


class Manifest(Record):
    """A study's list of the cache folders that it uses."""

    files: list[str]
    """The study's files, as seen from the results folder. With none, the folder that it ran in."""
    used: dict[str, list[str]] = Field(default={})
    """The stages' folders, for each `--config` that the study has run with. The latest is last."""
    dropped: list[str] = Field(default=[])
    """The folders that a run once used, and a later one with the same `--config` did not."""
    intact_at: float = 0
    """The time of the last check for damage. A file unchanged since then needs no new one."""


class StudyFolder:
    """A study's own folder of results, with its manifest.

    The first study to run a preset gets `<preset>/`, and any other `<preset>-<its file>/`. A study
    whose file has been deleted or renamed leaves its folder to the next one.
    """

    def __init__(self, results_dir: Path, preset: str, study_files: Sequence[Path]) -> None:
        self._results_dir = results_dir
        places = dict.fromkeys(path.resolve() for path in study_files or [Path.cwd()])
        self._files = [os.path.relpath(path, results_dir.resolve()) for path in places]
        name = re.sub(r"[^\w.-]+", "_", _location(list(places)[-1]).stem)
        names = [preset, f"{preset}-{name}", f"{preset}-{name}-{key(self._files)[:6]}"]
        manifests = {results_dir / name: _read_manifest(results_dir / name) for name in names}
        own = [folder for folder, found in manifests.items() if found and self._is_own(found)]
        free = [folder for folder, found in manifests.items() if not self._is_taken(found)]
        self.folder = [*own, *free, results_dir / names[-1]][0]
        self._manifest = (own and manifests[self.folder]) or Manifest(files=[])

    @property
    def intact_at(self) -> float:
        return self._manifest.intact_at

    def record(self, overrides: str, artifacts: Iterable[Path], is_complete: bool) -> None:
        """Lists a run's artifacts. It adds to the old list at first, and replaces it on success."""
        folders = {Path("cache", *artifact.parts[-3:-1]).as_posix() for artifact in artifacts}
        used = dict(self._manifest.used)
        before = set(used.pop(overrides, ()))
        used[overrides] = sorted(folders if is_complete else folders | before)
        dropped = {*self._manifest.dropped, *before}.difference(used[overrides])
        self._manifest = Manifest(
            files=self._files,
            used=used,
            dropped=sorted(name for name in dropped if (self._results_dir / name).exists()),
            intact_at=time.time(),
        )
        record_files.write(self.folder / MANIFEST, self._manifest)
        (self.folder / RELEASED_MANIFEST).unlink(missing_ok=True)

    def _is_own(self, manifest: Manifest) -> bool:
        theirs = [_location(Path(file)) for file in manifest.files]
        return theirs == [_location(Path(file)) for file in self._files]

    def _is_taken(self, manifest: Manifest | None) -> bool:
        return bool(manifest and all((self._results_dir / f).exists() for f in manifest.files))


class Item(NamedTuple):
    """A stage's folder, or one file that was set aside or left by a kill."""

    path: Path
    files: list[Path]

    def size(self) -> int:
        return sum(file.stat().st_size for file in self.files)

    def delete(self) -> None:
        """Deletes the files, and their folders if those are then empty."""
        for file in self.files:
            file.unlink()
        with suppress(OSError):
            self.files[0].parent.rmdir()
            self.files[0].parents[1].rmdir()


class Unused(NamedTuple):
    superseded: list[Item]
    """Items that a study used, and has since run without."""
    doubtful: list[Item]
    """Items that only an earlier run with another `--config` used, or that no study lists."""


def unused(results_dir: Path) -> Unused:
    if not (results_dir / "cache").is_dir():
        raise InputError(f"no study has run in {results_dir}, so there is nothing to clean")
    manifests = [record_files.read(path, Manifest) for path in results_dir.glob(f"*/{MANIFEST}")]
    current = {name for one in manifests for name in _current_folders(one)}
    for path in results_dir.glob(f"*/{RELEASED_MANIFEST}"):
        current.update(path.read_text(encoding="utf-8").split())
    listed = {name for one in manifests for names in one.used.values() for name in names}
    dropped = {name for one in manifests for name in one.dropped} - listed

    found = Unused([], [])
    for folder, files in _stage_folders(results_dir):
        name = folder.relative_to(results_dir).as_posix()
        if name in current:
            found.superseded.extend(Item(file, [file]) for file in files if _is_left_over(file))
        else:
            (found.superseded if name in dropped else found.doubtful).append(Item(folder, files))
    return found


def _location(file: Path) -> Path:
    """Maps config.yaml to its folder, so that a study stays the same when it gains that file."""
    return file.parent if file.name == DEFAULT_FILE.name else file


def _read_manifest(folder: Path) -> Manifest | None:
    """Loads a folder's manifest, if it can. Artifacts on no list are safe from `clean`."""
    with suppress(FileNotFoundError, NotADirectoryError, DamagedError):
        return record_files.read(folder / MANIFEST, Manifest)
    return None


def _current_folders(manifest: Manifest) -> list[str]:
    """Returns the folders that the study uses without a `--config`, and those of its latest run."""
    return [*manifest.used.get("", ()), *next(reversed(manifest.used.values()), ())]


def _stage_folders(results_dir: Path) -> Iterator[tuple[Path, list[Path]]]:
    """Yields each stage's folder with our files in it. Skips symlinks, which are not ours."""
    for folder in sorted(results_dir.glob("cache/*/*/")):
        is_link = folder.is_symlink() or folder.parent.is_symlink()
        if STAGE_FOLDER.fullmatch(folder.name) and not is_link:
            files = [one for one in folder.iterdir() if OWN_FILE.fullmatch(one.name)]
            if files := sorted(filter(Path.is_file, files)):
                yield folder, files


def _is_left_over(file: Path) -> bool:
    if file.suffix == PARTIAL:
        return time.time() - file.stat().st_mtime > ABANDONED_SECONDS
    return file.suffix in (SUPERSEDED, DAMAGED)
