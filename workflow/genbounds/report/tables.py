"""Builds the common table of results, and formats tables as CSV, Markdown and LaTeX.

Every public function's data frame begins with the same columns as quantities.csv. The user's text
is escaped in each format, so that it stays text.
"""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

import pandas as pd

from genbounds.core.intervals import Estimate
from genbounds.report.quantities import Quantity

COLUMNS = (
    *("family", "quantity", "kind", "loss", "value", "stderr", "low", "high", "delta"),
    *("measured", "held_out"),
    *("variant", "label", "about", "measured_stderr", "measured_low", "measured_high"),
)
"""The columns of the common table. docs/reference/formats.md says what each holds."""

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"},
    **{"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"},
    **{"[": "{[}", "]": "{]}", "*": "{*}", "–": "--", "—": "---", "…": r"\dots{}", "−": "$-$"},
    **{"≤": r"$\le$", "≥": r"$\ge$", "≠": r"$\ne$", "≈": r"$\approx$", "∞": r"$\infty$"},
    **{"±": r"$\pm$", "×": r"$\times$", "→": r"$\to$", "√": r"$\surd$", "‖": r"$\|$"},
    **{"∇": r"$\nabla$", "‘": "`", "’": "'", "“": "``", "”": "''", "ß": r"\ss{}", "ø": r"\o{}"},
}
_GREEK = "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΥΦΨΩ"
_ACCENTS = "\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327"
LINE_WIDTH = 45
"""How many characters of a table fit in one column of a paper that has two."""
_DIGITS = str.maketrans("⁻⁰¹²³⁴⁵⁶⁷⁸⁹", "-0123456789")


def results_table(rows: Iterable[Mapping[str, Any]], own: Iterable[str] = ()) -> pd.DataFrame:
    """Builds the common table, then the family's `own` columns. What a row lacks is blank."""
    return pd.DataFrame(rows, columns=list(dict.fromkeys([*COLUMNS, *own])))


def result_row(family: str, quantity: Quantity, columns: Mapping[str, Any]) -> dict[str, Any]:
    """Builds a row of the common table. `columns` has the numbers, and the family's details."""
    described = vars(quantity) | {"family": family, "quantity": quantity.name}
    del described["name"]
    return {"variant": "", **columns, **described}


def number_text(value: float, digits: int = 3) -> str:
    """Formats a number to `digits` significant figures, or a large one in full. NaN is blank."""
    if math.isnan(value):
        return ""
    return f"{value:.0f}" if 10**digits <= abs(value) < 1e7 else f"{value:.{digits}g}"


def estimate_text(estimate: Estimate) -> str:
    """Formats the value, with its 95% interval in brackets if it has one."""
    value, _, low, high = map(number_text, map(float, estimate))
    return f"{value} ({low} to {high})" if low and high else value


def margin_text(estimate: Estimate) -> str:
    """Formats the value ± the distance to its interval's further end, to two digits of that."""
    value, _, low, high = map(float, estimate)
    margin = max(value - low, high - value)
    if not 0 < margin < math.inf:
        return re.sub("^-", "−", number_text(value))
    digits = max(1 - math.floor(math.log10(margin)), 0)
    shape = f".{digits}f" if digits <= 5 and abs(value) < 1e7 else ".2e"
    return f"{'−' if value < 0 else ''}{abs(value):{shape}} ± {margin:{shape}}"


def csv_text(table: pd.DataFrame) -> str:
    """Formats as CSV, with an apostrophe before text that a spreadsheet would run as a formula."""
    return table.replace(r"^[=+@-]", r"'\g<0>", regex=True).to_csv(index=False)


def markdown_text(text: str) -> str:
    return re.sub(r"[\\`*|<>\[\]$&]|\b_|_\b", r"\\\g<0>", " ".join(text.split()))


def markdown_table(table: pd.DataFrame) -> str:
    escaped = table.map(str).map(markdown_text).rename(columns=markdown_text)
    return escaped.to_markdown(index=False, disable_numparse=True)


def latex_text(text: str) -> str:
    escaped = "".join(map(_latex_character, " ".join(text.split())))
    return re.sub("[⁻⁰¹²³⁴⁵⁶⁷⁸⁹]+", lambda power: f"$^{{{power[0].translate(_DIGITS)}}}$", escaped)


def _latex_character(character: str) -> str:
    """Escapes a character. One that pdflatex cannot set is written as its code point."""
    if character in _GREEK:
        name = unicodedata.name(character).split()[-1].replace("LAMDA", "LAMBDA")
        return f"$\\{name.title() if character.isupper() else name.lower()}$"
    letter, *accents = list(unicodedata.normalize("NFD", character))
    is_accented = letter.isascii() and len(accents) == 1 and accents[0] in _ACCENTS
    is_set = character.isascii() or ord(character) in _DIGITS or (is_accented and character < "ƀ")
    return _LATEX.get(character, character if is_set else f"(U+{ord(character):04X})")


def _width(text: str) -> float:
    """Estimates the width of the text, in digits."""
    wide = sum(character.isupper() or character in "mw−±" for character in text)
    return len(text) + 0.6 * wide - 0.4 * sum(character in " .,()il" for character in text)


def latex_table(table: pd.DataFrame, caption: str, label: str = "", names: int = 1) -> str:
    """Formats a table for LaTeX's booktabs. The first `names` columns are text, the rest numbers.

    A table that could be too wide fills the line in smaller type, and its cells wrap.
    """
    rows = [list(map(str, row)) for row in (table.columns, *table.to_numpy())]
    columns = list(zip(*rows, strict=True))
    formats = ["l" if place < names else "r" for place in range(len(columns))]
    starts, size = [""] * len(columns), ""
    if sum(max(map(len, column)) + 2 for column in columns) > LINE_WIDTH:
        parts = [
            [*column[0].split(), *(column[1:] if kind == "r" else " ".join(column).split())]
            for column, kind in zip(columns, formats, strict=True)
        ]
        widths = [1.5 + max(map(_width, unbroken), default=0) for unbroken in parts]
        starts = [r"\raggedright " if kind == "l" else r"\raggedleft " for kind in formats]
        shares = [math.floor(1000 * width / sum(widths)) / 1000 for width in widths]
        formats = [rf"p{{\dimexpr {share}\linewidth-2\tabcolsep}}" for share in shares]
        size = r"\footnotesize\setlength{\tabcolsep}{2pt}"
    header, *body = (
        " & ".join(start + latex_text(cell) for start, cell in zip(starts, row, strict=True))
        + r" \tabularnewline"
        for row in rows
    )
    lines = [r"\begin{table}", rf"\caption{{{latex_text(caption)}}}", rf"\centering{size}"]
    lines[2:2] = [rf"\label{{tab:{label}}}"] if label else []
    lines += [rf"\begin{{tabular}}{{{''.join(formats)}}}", r"\toprule", header, r"\midrule", *body]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", r"\end{table}", ""])
