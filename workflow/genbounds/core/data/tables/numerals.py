"""Numbers as a spreadsheet shows them: 3,500.25, 3.500,25, $12, 12% and (12)."""

import math
import re
import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

TRUTH = {"true": "1", "false": "0"}
UNIT = r"[%$€£¥₹₩₽]"
NUMERAL = re.compile(
    rf"(?P<sign>[+-]?) ?(?P<before>{UNIT}?) ?(?P<inner>[+-]?)(?P<digits>[.,]?[0-9][0-9.,' ]*?)"
    rf"(?P<exponent>(e[+-]?[0-9]+)?) ?(?P<after>{UNIT}?)"
)
WITH_A_UNIT = r"([^\W\d]{1,4}\.? ?|)([+-]?[\d.,' ]*\d)( ?[^\d\s.,][^\d]{0,7}|)"


def _digits(mark: str, other: str) -> re.Pattern[str]:
    """The whole part may come in thousands or, as in India, in lakhs."""
    grouped = rf"[1-9]\d?\d?([{other}' ]\d\d\d)+|[1-9]\d?([{other}]\d\d)+[{other}]\d\d\d"
    return re.compile(rf"(?P<whole>\d*|{grouped})([{mark}](?P<fraction>\d*))?")


DIGITS = {".": _digits(".", ","), ",": _digits(",", ".")}


class Numeral(NamedTuple):
    """Its value under each decimal mark, or NaN where it has none."""

    with_point: float = math.nan
    with_comma: float = math.nan
    unit: str = ""


def numeral(text: str) -> Numeral:
    text = unicodedata.normalize("NFKC", text).strip().casefold()
    text = TRUTH.get(text, text).replace("−", "-").replace("’", "'")
    if text.startswith("(") and text.endswith(")"):
        text = f"-{text[1:-1]}"
    parts = NUMERAL.fullmatch(text)
    if not parts or (parts["sign"] and parts["inner"]):
        return Numeral()
    unit = parts["before"] + parts["after"]
    exponent = int(parts["exponent"][1:] or 0) - 2 * (unit == "%")

    def value(mark: str) -> float:
        if not (digits := DIGITS[mark].fullmatch(parts["digits"])):
            return math.nan
        whole = re.sub(r"\D", "", digits["whole"])
        sign = parts["sign"] + parts["inner"]
        return float(f"{sign}0{whole}.{digits['fraction'] or 0}e{exponent}")

    return Numeral(value("."), value(","), unit)


def with_any_unit(text: str) -> Numeral:
    """Also reads `USD 12.50` and `12 kg`, and a time such as `1:23.5` as seconds."""
    text = unicodedata.normalize("NFKC", text).strip().casefold()
    if re.fullmatch(r"\d+(:\d\d){1,2}([.,]\d+)?", text):
        digits = reversed(text.replace(",", ".").split(":"))
        seconds = sum(float(part) * 60**place for place, part in enumerate(digits))
        return Numeral(seconds, seconds, ":")
    found = numeral(text)
    if np.isnan(found[:2]).all() and (parts := re.fullmatch(WITH_A_UNIT, text)):
        return numeral(parts[2])._replace(unit=(parts[1] + parts[3]).strip())
    return found


def decimal_mark(numerals: Iterable[Numeral]) -> str:
    """The one that some number needs. Empty if none shows it, or if they disagree."""
    needed = set()
    for found in numerals:
        if math.isnan(found.with_point) != math.isnan(found.with_comma):
            needed.add("," if math.isnan(found.with_point) else ".")
    return needed.pop() if len(needed) == 1 else ""
