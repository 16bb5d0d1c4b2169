"""Reads the header and the cells of a CSV, Excel or Parquet file."""

import csv
import itertools
import re
import unicodedata
import warnings
from collections import Counter, deque
from collections.abc import Collection, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from bs4.dammit import UnicodeDammit

from genbounds.core.data.tables.spellings import decimal_mark, numeral
from genbounds.core.errors import InputError, Say

SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".parquet")
SEPARATORS = {",": "commas", ";": "semicolons", "\t": "tabs", "|": "bars", " ": "spaces"}
ENCODINGS = ["utf-8", "cp1252"]
"""The encodings to try, in order, unless a byte-order mark names another, such as UTF-16."""
HEAD_LINES = 200
"""How many lines are read to find the separator, the header and the decimal mark."""
NO_MARK = "\a"
"""A dummy decimal mark, which makes pandas leave every number with a point or a comma as text."""
MISSING = {"", "na", "n/a", "nan", "nat", "null", "?", "<na>"}
MISSING |= {"#n/a", "#value!", "#div/0!", "#ref!", "#name?", "#num!", "#null!", "#spill!", "#calc!"}
"""The second set is what a spreadsheet shows for a formula that failed."""
NO_HEADER = (
    "If the file has no header, set header: false, which names its columns 1, 2, 3 and so on"
)
TOO_MANY_CELLS = "a cell that holds the separator needs quotation marks, and each column a name"


class Sheet(NamedTuple):
    cells: pd.DataFrame
    """The non-empty rows, indexed by their numbers as a spreadsheet shows them."""
    decimal_mark: str = ""
    """The decimal mark of the numbers that are stored as text, if the file shows it."""


def is_table(path: Path) -> bool:
    """Whether the path is a table's file, or a folder with the parts of a Parquet table."""
    if path.is_dir():
        return path.suffix.lower() == ".parquet" or any(path.glob("**/*.parquet"))
    return path.suffix.lower() in SUFFIXES


def read_sheet(
    path: Path,
    known: Collection[str],
    say: Say,
    as_text: Collection[str] = (),
    has_header: bool = True,
) -> Sheet:
    """Reads a table whose header is the first row that has one of the `known` names.

    The columns named in `as_text` are not read as numbers; `*` names them all.
    """
    names = {plain(name) for name in known} if has_header else set()
    if path.suffix.lower() == ".parquet" or path.is_dir():
        header, sheet = _read_parquet(path)
    elif path.suffix.lower() in (".xlsx", ".xlsm"):
        header, sheet = _read_workbook(path, names, say, has_header)
    else:
        header, sheet = _read_text(path, names, say, {plain(name) for name in as_text}, has_header)
    cells = _without_empty_rows(sheet.cells)
    if not has_header:
        cells = cells.dropna(axis=1, how="all")
        cells = cells.set_axis(range(cells.shape[1]), axis=1)
        header = _numbered(cells.shape[1])
    return sheet._replace(cells=_named(path, header, cells))


def tidy(word: str) -> str:
    """Normalises a word's spacing and accents, and removes invisible characters."""
    spaced = " ".join(unicodedata.normalize("NFKC", word).split())
    return spaced if spaced.isprintable() else "".join(filter(str.isprintable, spaced))


@lru_cache(maxsize=2**14)
def plain(word: str) -> str:
    """Normalises a word as `tidy` does, and its letter case too."""
    return tidy(word).casefold()


def _numbered(count: int) -> list[str]:
    return [str(number + 1) for number in range(count)]


def _read_parquet(path: Path) -> tuple[list[str], Sheet]:
    """Returns, as every reader does, the header and the cells in columns numbered from 0."""
    cells = pd.read_parquet(path)
    cells = cells.reset_index(drop=not any(cells.index.names))
    header = [str(name) for name in cells.columns]
    cells.index += 1
    return header, Sheet(cells.set_axis(range(len(header)), axis=1))


def _read_workbook(
    path: Path, known: set[str], say: Say, has_header: bool
) -> tuple[list[str], Sheet]:
    import openpyxl  # slow to import

    with warnings.catch_warnings(action="ignore"):  # about styles
        book = openpyxl.load_workbook(path, data_only=True)
        options = {"header": None, "dtype": object, "keep_default_na": False, "na_values": [""]}
        sheets = pd.read_excel(book, None, engine="openpyxl", **options)
    heads = {
        name: _as_text(cells.head(HEAD_LINES)) for name, cells in sheets.items() if not cells.empty
    }
    fitting = [name for name, head in heads.items() if _row_with_name(known, head) is not None]
    if len(fitting) > 1:
        raise InputError(f"{path} has such a table on the sheets {', '.join(fitting)}; keep one")
    if not heads:
        raise InputError(f"{path} is empty")
    name = (fitting or list(heads))[0]
    if len(heads) > 1:
        say(f"only the sheet {name} is read")
    start = _header_row(heads[name], known, say)
    first = start + 1 if has_header else start
    cells = sheets[name]
    for merged in book[name].merged_cells.ranges:  # a cell that is merged downwards is every row's
        top, column = merged.min_row - 1, merged.min_col - 1
        if first <= top < len(cells) and column < cells.shape[1]:
            cells.iloc[top : merged.max_row, column] = cells.iat[top, column]
    cells = cells.iloc[first:].replace(r"^\s*$", None, regex=True)
    return heads[name][start], Sheet(cells.set_axis(cells.index + 1))


def _as_text(cells: pd.DataFrame) -> list[list[str]]:
    return [["" if pd.isna(cell) else str(cell).strip() for cell in row] for row in cells.values]


def _read_text(
    path: Path, known: set[str], say: Say, as_text: set[str], has_header: bool
) -> tuple[list[str], Sheet]:
    """Reads a delimited text file, and detects its encoding, separator and decimal mark."""
    encoding = UnicodeDammit(path.read_bytes(), user_encodings=ENCODINGS).original_encoding
    with path.open(encoding=encoding) as file:
        lines = [line.removeprefix("\ufeff") for line in itertools.islice(file, HEAD_LINES)]
    heads = {separator: _split(path, lines, separator) for separator in SEPARATORS}
    if not any(map(any, heads[","])):
        raise InputError(f"{path} is empty")
    separator = max(heads, key=lambda one: _separator_score(heads[one], known, one == " "))
    head = heads[separator]
    start = _header_row(head, known, say)
    header = head[start] if has_header else _numbered(len(head[start]))
    first = start + 1 if has_header else start
    if has_header and _has_row_names(head[start:], lines[first:]):
        header = ["", *header]
    shapes = re.sub(r"(?<=[\d.,])\d", "1", "\0".join(itertools.chain(*head[first:]))).split("\0")
    marked = {cell for cell in shapes if "." in cell or "," in cell}
    mark = decimal_mark(map(numeral, marked)) or ("." if separator == "," else "")
    if separator != "," or mark == "," or encoding == "cp1252":
        how = f"as {encoding} text, with {SEPARATORS[separator]} between the cells"
        say(f"it is read {how} and decimal commas" if mark == "," else f"it is read {how}")
    width = max(map(len, head[start:]))
    texts = [i for i in range(width) if as_text & {"*", *map(plain, header[i : i + 1])}]
    missing = [spelt for word in MISSING for spelt in (word, word.upper(), "NaN")]
    options = {
        "sep": separator,
        "decimal": mark or NO_MARK,
        "dtype": dict.fromkeys(texts, object),
        "na_values": {i: [""] if i in texts else missing for i in range(width)},
    }
    with warnings.catch_warnings(action="ignore", category=pd.errors.DtypeWarning):
        cells = _read_csv(path, encoding, first, width, options)
    # Pandas gives each part of a long file its own types, so that 01 could be 1 and "01".
    if mixed := [i for i in cells if pd.api.types.infer_dtype(cells[i]).startswith("mixed")]:
        options["dtype"] = dict.fromkeys(texts + mixed, object)
        cells = _read_csv(path, encoding, first, width, options)
    _refuse_swallowed_rows(path, encoding, cells, separator, len(header))
    return header, Sheet(cells, mark)


def _has_row_names(head: list[list[str]], lines: list[str]) -> bool:
    """Whether each row begins with a name that the header has no cell for, as R writes them."""
    header, *rows = filter(any, head)
    if not rows or any(len(row) != len(header) + 1 for row in rows):
        return False
    names = [row[0] for row in rows]
    are_quoted = all(line.startswith('"') for line in lines if line.strip())
    are_numbered = names == _numbered(len(rows)) and plain(header[0]) not in ("id", "index")
    return (
        any(row[-1] for row in rows)
        and len(set(names)) == len(names)
        and (are_quoted or are_numbered)
    )


def _split(path: Path, lines: list[str], separator: str) -> list[list[str]]:
    try:
        rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        return [[cell.strip() for cell in row] for row in rows]
    except csv.Error as error:
        raise InputError(f"{path} cannot be read as a table ({error})") from None


def _read_csv(
    path: Path, encoding: str | None, above: int, width: int, options: Any
) -> pd.DataFrame:
    try:
        cells = pd.read_csv(
            path,
            encoding=encoding,
            names=range(width),
            skiprows=above,
            skip_blank_lines=False,
            skipinitialspace=True,
            keep_default_na=False,
            **options,
        )
    except pd.errors.ParserError as error:
        if place := re.search(r"in line (\d+), saw (\d+)", str(error)):
            fault = f"row {place[1]} has {place[2]} cells, more than the header; {TOO_MANY_CELLS}"
        elif place := re.search(r"inside string starting at row (\d+)", str(error)):
            fault = f"row {int(place[1]) + 1} opens a quotation mark that is never closed"
        else:
            fault = f"which cannot be read as a table ({error})"
        raise InputError(f"{path}, {fault}") from None
    cells.index += above + 1
    return cells


def _refuse_swallowed_rows(
    path: Path, encoding: str | None, cells: pd.DataFrame, separator: str, width: int
) -> None:
    """Refuses a stray quotation mark, which makes one cell of all the rows up to the next one."""
    suspects = {}
    for _, column in cells.select_dtypes(exclude=["number", "bool"]).items():
        for cell in column.unique().tolist():
            breaks = len(cell.splitlines()) - 1 if isinstance(cell, str) else 0
            if breaks > 0 and cell.count(separator) >= breaks * (width - 1):
                suspects[cell] = column
    is_stray = any(cell.lstrip(" ")[0] in f"{separator}\r\n" for cell in suspects)
    if suspects and not is_stray:
        try:
            with path.open(encoding=encoding, newline="") as file:
                deque(csv.reader(file, delimiter=separator, skipinitialspace=True, strict=True), 0)
        except csv.Error:
            is_stray = True
    if is_stray:
        cell, column = next(iter(suspects.items()))
        raise InputError(
            f"{path}, row {(column == cell).idxmax()} opens a quotation mark that is not closed in "
            "that row"
        )


def _separator_score(
    head: list[list[str]], known: set[str], is_last_resort: bool
) -> tuple[float, ...]:
    """Scores how well a separator divides the header and the rows alike."""
    start = _header_row(head, known, lambda remark: None)
    width = len(head[start])
    widths = [len(row) for row in head[start:] if any(row)] or [0]
    share = (widths.count(width) + 0.9 * widths.count(width + 1)) / len(widths)
    if is_last_resort and share < 0.9:
        return (0,)
    return width > 1, not is_last_resort, _row_with_name(known, head) is not None, share, width


def _row_with_name(known: set[str], head: Sequence[Sequence[str]]) -> int | None:
    """Finds the row with one of the `known` names: of several, the first of the fullest."""
    filled = {i: sum(map(bool, row)) for i, row in enumerate(head) if known & {*map(plain, row)}}
    return max((i for i in filled if filled[i] > 1), key=filled.__getitem__, default=None)


def _header_row(head: list[list[str]], known: set[str], say: Say) -> int:
    start = _row_with_name(known, head)
    if start is None:  # the first row that is at least half full
        filled = [sum(map(bool, row)) for row in head]
        return next(i for i, count in enumerate(filled) if 2 * count >= max(filled) + any(filled))
    if any(map(any, head[:start])):
        say(f"its header is in row {start + 1}, and what stands above it is left out")
    return start


def _without_empty_rows(cells: pd.DataFrame) -> pd.DataFrame:
    suspects = cells[cells.iloc[:, :1].isna().all(axis=1)]
    empty = suspects.index[suspects.isna().all(axis=1)]
    return cells.drop(index=empty) if len(empty) else cells


def _named(path: Path, header: list[str], cells: pd.DataFrame) -> pd.DataFrame:
    """Names the columns by the header. An unnamed first column gets the name that pandas gives."""
    if cells.empty:
        raise InputError(f"{path} has a header but no rows")
    names = dict(enumerate(header))
    for place in list(cells.columns):
        row = None if names.get(place) else cells[place].first_valid_index()
        if not names.get(place) and row is None:
            del cells[place]
        elif row is not None and place == cells.columns[0]:
            names[place] = "Unnamed: 0"
        elif row is not None:
            raise InputError(
                f"{path}, row {row} has a cell in column {place + 1}, where the header has none; "
                + TOO_MANY_CELLS
            )
    cells.columns = [names[place] for place in cells.columns]
    for name, count in Counter(map(plain, cells.columns)).items():
        if count > 1:
            raise InputError(
                f"{path}: each column needs a name of its own, unlike {name!r}. {NO_HEADER}"
            )
    return cells
