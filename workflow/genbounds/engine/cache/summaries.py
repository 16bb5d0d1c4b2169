"""Finds summaries: small files that stand for a finished cell's results, and outlive the cache.

Each family says how to read and compare its summaries. This module finds them, and chooses among
those of one cell.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from genbounds.core.errors import InputError

FOLDER = "summaries"
OUTLINE = "study.json"
"""The one file in a folder of summaries that is not a summary."""


class SummaryKind(NamedTuple):
    folder: str
    """Its subfolder in the folder of summaries."""
    read: Callable[[Path], Any]
    """Loads a file as a record that has a `cell_id`."""
    difference: Callable[[Any, Any], str]
    """Says where two summaries of one cell disagree. Empty if they agree."""


class Stored(NamedTuple):
    path: Path
    summary: Any


class Collection:
    def __init__(
        self, kind: SummaryKind, folders: Iterable[Path], preferred: Path | None, remedy: str
    ) -> None:
        """Reads every summary, so that a damaged one is refused before any work.

        Where two disagree, the one in the `preferred` folder counts. `remedy` says how to name it.
        """
        self._kind = kind
        self._preferred = preferred and summaries_folder(preferred).resolve()
        self._remedy = remedy
        places = [summaries_folder(folder) / kind.folder for folder in folders]
        self.by_cell: dict[str, list[Stored]] = {}
        for path in dict.fromkeys(path for place in places for path in _summary_files(place)):
            stored = Stored(path, kind.read(path))
            self.by_cell.setdefault(stored.summary.cell_id, []).append(stored)

    def chosen(self, same_cell: Sequence[Stored]) -> Stored:
        """Picks a cell's summary: the first if all agree, else the preferred one, else fails."""
        for one, other in itertools.combinations(same_cell, 2):
            if difference := self._kind.difference(one.summary, other.summary):
                if favoured := [
                    s for s in same_cell if self._preferred in s.path.resolve().parents
                ]:
                    return favoured[0]
                raise InputError(
                    f"two summaries of the cell {one.summary.cell_id} disagree: {difference} in "
                    f"{one.path} and {other.path}. They come from different data, code or "
                    f"hardware. To choose one, {self._remedy}, or delete the other"
                )
        return same_cell[0]


def summaries_folder(folder: Path) -> Path:
    """Returns the folder of summaries, given either that or a study's results folder."""
    if not folder.is_dir():
        raise InputError(f"there is no folder {folder} to read summaries from")
    if (folder / FOLDER).is_dir():
        return folder / FOLDER
    nested = sorted(str(path.parent) for path in folder.glob(f"*/{FOLDER}/"))
    if nested and not _summary_files(folder):
        raise InputError(f"{folder} holds no summaries itself; name {' or '.join(nested)}")
    return folder


def are_close(one: float, other: float) -> bool:
    """Whether two numbers agree up to float32 rounding. Trainings that drifted apart do not."""
    both_nan = math.isnan(one) and math.isnan(other)
    return both_nan or math.isclose(one, other, rel_tol=1e-4, abs_tol=1e-7)


def _summary_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("[!.]*.json") if path.name != OUTLINE)
