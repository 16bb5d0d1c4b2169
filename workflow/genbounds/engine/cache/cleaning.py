"""Finds the files that genbounds wrote into a cache, and that no study uses any more."""

import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from genbounds.core.errors import InputError
from genbounds.core.files import PARTIAL
from genbounds.engine.cache import record_files
from genbounds.engine.cache.artifacts import DAMAGED, HELD, SUPERSEDED
from genbounds.engine.cache.manifests import MANIFEST, Manifest
from genbounds.migrations.caches import listed_by_releases

STAGE_FOLDER = re.compile(r"[a-z][a-z0-9_]*-[0-9a-f]{12}")
OWN_FILE = re.compile(
    r"\.?\d+\.(safetensors|checkpoint|log|time|failed)"
    rf"(\{SUPERSEDED}|\{HELD}|\{DAMAGED}|\.\w+\{PARTIAL})?"
)
ABANDONED_SECONDS = 3600
"""After this long, no job is still writing a partial file."""


class Item(NamedTuple):
    """A stage's folder, or one file that was set aside or left by a kill."""

    path: Path
    files: list[Path]

    def size(self) -> int:
        return sum(file.stat().st_size for file in self.files)

    def delete(self) -> None:
        """A folder goes only if nothing else is in it."""
        for file in self.files:
            file.unlink()
        with suppress(OSError):
            self.files[0].parent.rmdir()
            self.files[0].parents[1].rmdir()


class Unused(NamedTuple):
    superseded: list[Item]
    """A study used these, and has since run without them."""
    doubtful: list[Item]
    """Only an earlier run with another `--config` used these, or no study has listed them."""


def unused(results_dir: Path) -> Unused:
    if not (results_dir / "cache").is_dir():
        raise InputError(f"no study has run in {results_dir}, so there is nothing to clean")
    manifests = [record_files.read(path, Manifest) for path in results_dir.glob(f"*/{MANIFEST}")]
    current = {name for one in manifests for name in _current(one)}
    current.update(listed_by_releases(results_dir))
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


def _current(manifest: Manifest) -> list[str]:
    """What the study uses without a `--config`, and what its latest run used."""
    return [*manifest.used.get("", ()), *next(reversed(manifest.used.values()), ())]


def _stage_folders(results_dir: Path) -> Iterator[tuple[Path, list[Path]]]:
    """Each with the files in it that have our names. Links lead to someone else's files."""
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
