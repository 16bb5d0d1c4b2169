"""Finds a table's columns by name, and reads their cells as numbers, dates or words."""

import json
import numbers
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from genbounds.core.data.tables import spellings
from genbounds.core.data.tables.sheets import MISSING, NO_HEADER, plain, read_sheet, tidy
from genbounds.core.data.tables.spellings import Numeral, decimal_mark, numeral, with_any_unit
from genbounds.core.errors import InputError, Say, suggest

STRAY_MARKS = ".,;:\"'‘’“”"
MIN_SPELLING_SHARE = 0.1
MIN_SPELLING_ROWS = 3
"""Another letter case in a smaller share of a word's rows, or in fewer, is a typo."""

SUMMARY = re.compile(r"(grand |sub)?(totals?|sum|average|mean|count)\W*")
"""What a cell says in a row that sums up the others."""


class Column:
    """One column's cells. `mark` is the sheet's decimal mark, if it has one."""

    def __init__(self, path: Path, cells: pd.Series, mark: str) -> None:
        self.name = str(cells.name)
        self._path = path
        self._cells = cells
        self._mark = mark
        self.kind: str | None = None
        """How the user has asked for it to be read."""
        self.setting = ""
        """What to call that setting, if it is not a study's `columns`."""
        self.is_categorical = isinstance(cells.dtype, pd.CategoricalDtype)
        self._is_numeric = cells.dtype.kind in "biuf"

    @classmethod
    def joined(cls, columns: Sequence["Column"]) -> "Column":
        """Concatenates the columns' cells into one column."""
        first = columns[0]
        cells = pd.concat([one._cells for one in columns])
        found = cls(
            first._path, cells.rename(" or ".join(one.name for one in columns)), first._mark
        )
        found.kind, found.setting = first.kind, first.setting
        return found

    @staticmethod
    def combinations(columns: Sequence["Column"]) -> pd.Categorical:
        """Joins each row's words in these columns into one word."""
        words = [column.spellings() for column in columns]
        if len(words) == 1:
            return words[0]
        return pd.Categorical([", ".join(row) for row in zip(*words, strict=True)])

    def remedy_for(self, kind: str) -> str:
        """Says, for a message, how the user can have the column read as this kind."""
        if self.setting:
            return f"add {self.setting}" if kind == "exact_words" else "write them in one way"
        return f"set columns: {{{json.dumps(self.name, ensure_ascii=False)}: {kind}}}"

    def refuse_missing(self) -> None:
        if (count := int(self.is_missing.sum())) == 0:
            return
        row = int(self.is_missing.argmax())
        others = f", as it is in {count - 1:,} more rows" if count > 1 else ""
        self.refuse(
            f"the value is missing{others}; fill it in, or remove the row. If a word such as NA is "
            f"a value here, {self.remedy_for('exact_words')}",
            row,
        )

    def refuse_any(self, is_wrong: np.ndarray, fault: str) -> None:
        if is_wrong.any():
            row = int(is_wrong.argmax())
            self.refuse(f"{str(self._cells.iloc[row]).strip()!r:.60} {fault}", row)

    def refuse(self, fault: str, row: int | None = None) -> NoReturn:
        place = "" if row is None else f", row {self._cells.index[row]}"
        raise InputError(f"{self._path}{place}, column {self.name}: {fault}")

    def numbers(self, remedy: str = "give it one", may_be_missing: bool = False) -> np.ndarray:
        """Reads the cells as float64, with NaN for a missing one. Refuses any that is no number."""
        if not may_be_missing:
            self.refuse_missing()
        found = self.numbers_or_nan
        is_wrong = ~(np.abs(found) < np.finfo(np.float32).max) & ~self.is_missing
        self.refuse_any(is_wrong, f"is not a number; {remedy}")
        return found

    @cached_property
    def has_codes(self) -> bool:
        """Whether it has numbers with leading zeros beside words, as in 01, 02 and X1."""
        if self._is_numeric or (self.is_number | self.is_missing).all():
            return False
        return any(re.fullmatch(r"0\d+", word) for word in self._words)

    @cached_property
    def has_one_unit(self) -> bool:
        """Whether all the cells are numbers with the same word before or after them, or times."""
        numerals = [with_any_unit(word) for word in self._words if word]
        are_numbers = all(not np.isnan(one[:2]).all() for one in numerals)
        return are_numbers and len({one.unit for one in numerals}) == 1

    @cached_property
    def is_missing(self) -> np.ndarray:
        if self._is_numeric:
            return self._cells.isna().to_numpy()
        return self._for_each_row(np.array([word == "" for word in self._words]))

    @cached_property
    def is_number(self) -> np.ndarray:
        """Whether each cell is a number, under either decimal mark."""
        if self._is_numeric:
            return ~self.is_missing
        return self._for_each_row(np.asarray(~np.isnan(self._under_each_mark).all(1)))

    @cached_property
    def unit(self) -> str:
        """A currency's sign or %, which every number must share."""
        if self._is_numeric:
            return ""
        units = self._for_each_row(np.array([one.unit for one in self._numerals]))
        units = np.where(self.is_number, units, units[self.is_number.argmax()])
        self.refuse_any(units != units[0], "has another unit than the numbers above it")
        return str(units[0])

    @cached_property
    def numbers_or_nan(self) -> np.ndarray:
        if self._is_numeric:
            return self._cells.to_numpy(float, na_value=np.nan)
        with_point, with_comma = self._for_each_row(self._under_each_mark).T
        if mark := decimal_mark(self._numerals) or self._mark:
            chosen = with_point if mark == "." else with_comma
            fault = "has another decimal mark than the numbers around it"
            self.refuse_any(self.is_number & np.isnan(chosen), fault)
            return chosen
        self.refuse_any(
            self.is_number & (with_point != with_comma),
            "could have a decimal mark or a mark between thousands, and the column does not show "
            "which; save the numbers with one decimal mark, and none between thousands",
        )
        return with_point

    def days(self) -> np.ndarray | None:
        """Reads the cells as days since 1970. Returns None if they are not dates."""
        found = [
            self._for_each_row(one) for one in spellings.date_readings(self._words[:-1] or [""])
        ]
        is_given = ~self.is_missing
        if not found:
            self.refuse_any(is_given & (self.kind == "dates"), "is not a date; write 2024-12-31")
            return None
        is_date = ~np.isnan(found[0])
        is_version = self._for_each_row(
            np.array([bool(spellings.VERSION.fullmatch(w)) for w in self._words])
        )
        if is_version.any() and not self.kind:
            if (is_given & ~is_date).any():
                return None
            choice = f"{self.remedy_for('dates')}, or {self.remedy_for('words')}"
            self.refuse_any(is_version, f"could be a date or a version; {choice}")
        self.refuse_any(
            is_given & ~is_date,
            f"is not a date like the others; correct it, or {self.remedy_for('words')}",
        )
        self.refuse_any(
            is_given & (found[0] != found[-1]),
            "could have the day or the month first; write the dates as in 2024-12-31",
        )
        return np.where(is_given, found[0], np.nan)

    def categories(self) -> tuple[list[str], np.ndarray]:
        """Returns the words in alphabetical order, whatever their case, and each row's index.

        A missing value is the empty word.
        """
        words = self._words
        distinct = set(words)
        if not self.kind:
            self._refuse_ambiguous_case()
            for word in words:
                if (bare := word.strip(STRAY_MARKS)) != word and bare and bare in distinct:
                    self.refuse_any(
                        self._for_each_row(np.array(words) == word),
                        f"differs from {bare!r} only by punctuation; correct it or, if they are "
                        f"different words, {self.remedy_for('exact_words')}",
                    )
        names = sorted(
            distinct if self.is_missing.any() else distinct - {""}, key=lambda w: (plain(w), w)
        )
        return names, self._for_each_row(pd.Index(names).get_indexer(words))

    def spellings(self) -> pd.Categorical:
        """Returns each row's word, as it is most often spelt."""
        names, indices = self.categories()
        counts = self._spelling_counts.sort_values(["rows", "spelling"])
        usual = counts.groupby("word").spelling.last()
        return pd.Categorical.from_codes(indices, usual[names].to_numpy(object))

    def texts(self) -> list[str]:
        """Returns the cells as they were typed. Refuses an empty one."""
        texts = self._cells.map(str, na_action="ignore").fillna("").str.strip()
        self.refuse_any((texts == "").to_numpy(), "is empty")
        return texts.tolist()

    def words(self) -> np.ndarray:
        return self._for_each_row(np.array(self._words, object))

    def _refuse_ambiguous_case(self) -> None:
        """Refuses short or mixed-case codes, such as C and c, that are common in several cases.

        Where ordinary words differ in their case, the whole column is taken to be typed loosely.
        """
        if len(set(self._words)) == len(set(self._texts)):
            return
        counts = self._spelling_counts
        spelt = counts[counts.word.duplicated(keep=False) & (counts.word != "")]
        share = spelt.rows / spelt.groupby("word").rows.transform("sum")
        is_only_word = len(set(self._words) - {""}) == 1
        has_share = (share >= MIN_SPELLING_SHARE) | is_only_word
        common = spelt[(spelt.rows >= MIN_SPELLING_ROWS) & has_share]
        common = common[common.word.duplicated(keep=False)]
        is_mixed = [
            s not in (s.lower(), s.upper(), s.title(), s.capitalize()) for s in common.spelling
        ]
        is_loose = any(sum(map(str.isalpha, word)) > 2 for word in spelt.word)
        if len(common) and (any(is_mixed) or not is_loose):
            first, second, *_ = common.spelling[common.word == common.word.iloc[0]]
            self.refuse(
                f"{first!r} and {second!r} differ only in their letter case, and both are common. "
                f"If they are different, {self.remedy_for('exact_words')}; if they are the same, "
                f"{self.remedy_for('words')}"
            )

    @cached_property
    def _spelling_counts(self) -> pd.DataFrame:
        """The number of `rows` that have each `spelling` of each `word`."""
        rows = np.bincount(self._distinct[0] % len(self._words), minlength=len(self._words))
        table = pd.DataFrame({"word": self._words, "spelling": self._texts, "rows": rows})
        return table.groupby(["word", "spelling"], as_index=False, sort=False).rows.sum()

    @cached_property
    def _distinct(self) -> tuple[np.ndarray, list[Any]]:
        """Each row's index, and the distinct cells, of which the last stands for an empty one."""
        try:
            indices, cells = pd.factorize(self._cells)
        except TypeError:
            self.refuse("its cells hold lists; give each number a column, or list it under ignore")
        return indices, [*cells.tolist(), ""]

    @cached_property
    def _under_each_mark(self) -> np.ndarray:
        return np.array([one[:2] for one in self._numerals])

    def _for_each_row(self, of_distinct: np.ndarray) -> np.ndarray:
        return of_distinct[self._distinct[0]]

    @cached_property
    def _texts(self) -> list[str]:
        cells = self._distinct[1]
        return [tidy(str(int(c) if isinstance(c, float) and c.is_integer() else c)) for c in cells]

    @cached_property
    def _words(self) -> list[str]:
        """The distinct cells, normalised. The empty word stands for a missing value."""
        if self.kind == "exact_words":
            return self._texts
        words = ["" if word in MISSING else word for word in map(plain, self._texts)]
        if self.kind == "numbers":
            return [w if re.search(r"\d|^(true|false)$", w) else "" for w in words]
        return words

    @cached_property
    def _numerals(self) -> list[Numeral]:
        return [_numeral_of(cell, self.kind == "numbers") for cell in self._distinct[1]]


class Table:
    """A file's columns by name, without any totals or remarks in its last rows.

    The header has one of the `known` names. The columns in `as_text` keep their spelling.
    """

    def __init__(
        self,
        path: Path,
        known: Iterable[str | None],
        as_text: Iterable[str | None],
        say: Say,
        has_header: bool = True,
    ) -> None:
        cells, mark = read_sheet(
            path, _column_names(known), say, _column_names(as_text), has_header
        )
        self._path = path
        self._has_header = has_header
        for _ in range(_footer_rows(path, cells, mark)):
            say(f"row {cells.index[-1]} is a total or a remark, and is left out")
            cells = cells.iloc[:-1]
        self._all = {plain(name): Column(path, cells[name], mark) for name in cells.columns}
        self._taken: dict[str, str] = {}
        """The setting that has taken each column."""

    @property
    def columns(self) -> dict[str, Column]:
        """Those that no setting has taken."""
        return {name: column for name, column in self._all.items() if name not in self._taken}

    def find(self, names: str, setting: str) -> list[Column]:
        """Finds the column of that name, or those of the names between its commas."""
        found = []
        for name in [names] if plain(names) in self._all else names.split(","):
            if plain(name) not in self._all:
                hint = suggest(name.strip(), self.columns)
                if self._has_header and not (hint.startswith("did") or setting.startswith("--")):
                    hint += f". {NO_HEADER}"
                raise InputError(f"{setting}: {self._path} has no column {name.strip()!r}; {hint}")
            found.append(self._all[plain(name)])
        return found

    def take(self, names: str, setting: str) -> list[Column]:
        """Finds columns as `find` does, and removes them from the table."""
        columns = self.find(names, setting)
        for column in columns:
            name = plain(column.name)
            if name in self._taken:
                raise InputError(
                    f"{setting}: the column {column.name!r} is already named in {self._taken[name]}"
                )
            self._taken[name] = setting
        return columns


def _numeral_of(cell: Any, has_any_unit: bool) -> Numeral:
    if isinstance(cell, numbers.Number):
        return Numeral(float(cell), float(cell))  # type: ignore[arg-type]
    if not isinstance(cell, str):
        return Numeral()
    return with_any_unit(cell) if has_any_unit else numeral(cell)


def _column_names(settings: Iterable[str | None]) -> list[str]:
    return [one for names in filter(None, settings) for one in (names, *names.split(","))]


def _footer_rows(path: Path, cells: pd.DataFrame, mark: str) -> int:
    """Counts the last rows that hold a total, a mean or a remark."""
    count = 0
    while len(cells) - count > 2 and _ends_in_footer_word(cells.iloc[: len(cells) - count]):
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


def _ends_in_footer_word(cells: pd.DataFrame) -> bool:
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
