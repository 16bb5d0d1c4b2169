"""A table's columns, by their names."""

import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from genbounds.core.data.tables.columns import Column
from genbounds.core.data.tables.sheets import NO_HEADER, plain, read_sheet
from genbounds.core.errors import InputError, Say, suggest

SUMMARY = re.compile(r"(grand |sub)?(totals?|sum|average|mean|count)\W*")
"""What a cell says in a row that sums up the others."""


class Table:
    def __init__(
        self,
        path: Path,
        known: Iterable[str | None],
        as_text: Iterable[str | None],
        say: Say,
        has_header: bool = True,
    ) -> None:
        """The header has one of the `known` names. The columns in `as_text` keep their spelling."""
        cells, mark = read_sheet(path, _spellings(known), say, _spellings(as_text), has_header)
        self._path = path
        self._has_header = has_header
        for _ in range(_footer_rows(path, cells, mark)):
            say(f"row {cells.index[-1]} is a total or a remark, and is left out")
            cells = cells.iloc[:-1]
        self.columns = {plain(name): Column(path, cells[name], mark) for name in cells.columns}

    def find(self, names: str, setting: str) -> list[Column]:
        """The column of that name, or those of the names between its commas."""
        found = []
        for name in [names] if plain(names) in self.columns else names.split(","):
            if plain(name) not in self.columns:
                hint = suggest(name.strip(), self.columns)
                if self._has_header and not (hint.startswith("did") or setting.startswith("--")):
                    hint += f". {NO_HEADER}"
                raise InputError(f"{setting}: {self._path} has no column {name.strip()!r}; {hint}")
            found.append(self.columns[plain(name)])
        return found

    def take(self, names: str, setting: str) -> list[Column]:
        """As `find`, and removes them."""
        return [self.columns.pop(plain(column.name)) for column in self.find(names, setting)]


def _spellings(settings: Iterable[str | None]) -> list[str]:
    return [one for names in filter(None, settings) for one in (names, *names.split(","))]


def _footer_rows(path: Path, cells: pd.DataFrame, mark: str) -> int:
    """Counts the last rows that hold a total, a mean or a remark."""
    count = 0
    while len(cells) - count > 2 and _has_a_footers_word(cells.iloc[: len(cells) - count]):
        count += 1
    if not count:
        return 0
    first = len(cells) - count
    numbers = []
    for _, column in cells.items():
        with suppress(InputError):
            numbers.append(Column(path, column, mark).numbers_or_nan)
    numbers = [one for one in numbers if 2 * np.isfinite(one[:first]).sum() > first]
    for row in reversed(range(first, len(cells))):
        if cells.iloc[row].notna().all() and _is_an_example(numbers, row, first):
            return len(cells) - 1 - row
    return count


def _has_a_footers_word(cells: pd.DataFrame) -> bool:
    """Whether the last row has a word such as Total, or a lone remark, that no other row has."""
    last = cells.iloc[-1].dropna()
    for name, cell in last.items():
        is_remark = (
            len(last) == 1 and len(cells.columns) > 2 and re.search(r"[^\W\d]{2}", str(cell))
        )
        if isinstance(cell, str) and (is_remark or SUMMARY.fullmatch(plain(cell))):
            return (cells[name] == cell).sum() == 1
    return False


def _is_an_example(numbers: list[np.ndarray], row: int, above: int) -> bool:
    """Whether a row has a number in every numeric column, and they are no sums, means or counts."""
    sums_up = []
    for column in numbers:
        values = column[:above][np.isfinite(column[:above])]
        slack = 0.02 * values.std() + (0.5 if not column[row] % 1 and values.std() > 5 else 0)
        is_near = np.abs(column[row] - [values.sum(), values.mean(), len(values)]) <= slack
        sums_up.append(is_near.any() or abs(column[row] - values.mean()) > 10 * np.ptp(values))
    return all(np.isfinite(one[row]) for one in numbers) and 2 * sum(sums_up) <= len(sums_up)
