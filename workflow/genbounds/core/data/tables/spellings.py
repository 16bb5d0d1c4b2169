"""Parses dates, and numbers as a spreadsheet shows them: 3,500.25, 3.500,25, $12, 12%, (12)."""

import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

BOOLEANS = {"true": "1", "false": "0"}
UNIT = r"[%$€£¥₹₩₽]"
NUMERAL = re.compile(
    rf"(?P<sign>[+-]?) ?(?P<before>{UNIT}?) ?(?P<inner>[+-]?)(?P<digits>[.,]?[0-9][0-9.,' ]*?)"
    rf"(?P<exponent>(e[+-]?[0-9]+)?) ?(?P<after>{UNIT}?)"
)
WITH_A_UNIT = r"([^\W\d]{1,4}\.? ?|)([+-]?[\d.,' ]*\d)( ?[^\d\s.,][^\d]{0,7}|)"

DATE = re.compile(
    r"((mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
    r"(?P<a>\d{1,4}|[a-z]{3,9})(st|nd|rd|th)?[-/., ]+(?P<b>\d\d?|[a-z]{3,9})(st|nd|rd|th)?[-/., ]+"
    r"(?P<c>\d{1,4})((t|,? )(?P<hour>\d\d?):(?P<minute>\d\d)(:(?P<second>[\d.]+))?"
    r" ?(?P<half>[ap]m)? ?(z|utc|gmt)?((?P<zone>[+-]\d\d):?(?P<zone_minute>\d\d)?)?)?"
)
VERSION = re.compile(r"\d\.\d\d?\.\d\d?|\d\d\.\d\.\d\d?|\d\d\.\d\d\.\d")
"""A version such as 1.2.10. It reads as a date too, but dates with dots have leading zeros."""
MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
ORDERS = [("a", "b", "c"), ("c", "b", "a"), ("c", "a", "b")]
"""Where the year, the month and the day stand."""
LAST_SHORT_YEAR = 2049


def _digits(mark: str, other: str) -> re.Pattern[str]:
    """Builds the pattern for a decimal mark. Digits may be grouped in thousands or Indian lakhs."""
    grouped = rf"[1-9]\d?\d?([{other}' ]\d\d\d)+|[1-9]\d?([{other}]\d\d)+[{other}]\d\d\d"
    return re.compile(rf"(?P<whole>\d*|{grouped})([{mark}](?P<fraction>\d*))?")


DIGITS = {".": _digits(".", ","), ",": _digits(",", ".")}


class Numeral(NamedTuple):
    """A cell's unit, and its value under each decimal mark, or NaN where it has none."""

    with_point: float = math.nan
    with_comma: float = math.nan
    unit: str = ""


def numeral(text: str) -> Numeral:
    text = unicodedata.normalize("NFKC", text).strip().casefold()
    text = BOOLEANS.get(text, text).replace("−", "-").replace("’", "'")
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
    """Parses as `numeral` does, and also `USD 12.50`, `12 kg`, and `1:23.5` as seconds."""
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
    """Finds the decimal mark that some number needs. Empty if none shows it, or they disagree."""
    needed = set()
    for found in numerals:
        if math.isnan(found.with_point) != math.isnan(found.with_comma):
            needed.add("," if math.isnan(found.with_point) else ".")
    return needed.pop() if len(needed) == 1 else ""


def date_readings(words: Sequence[str]) -> list[np.ndarray]:
    """Parses casefolded dates as days since 1970, in each order of year, month and day.

    A reading has NaN for the words that it does not fit. Only the distinct readings that fit the
    most words are returned, and only if they fit more than half.
    """
    if 2 * sum(bool(DATE.fullmatch(word)) for word in words) <= len(words):
        return []
    parts = pd.Series(words, dtype=object).str.extract(f"^{DATE.pattern}$")
    time = _time_of_day(parts)
    found = [_days(parts[y], parts[m], parts[d], y == "a") + time for y, m, d in ORDERS]
    most = max(one.count() for one in found)
    best = {one.to_numpy(float).tobytes(): one for one in found if one.count() == most}
    return [one.to_numpy(float) for one in best.values() if 2 * most > len(words)]


def _days(year: pd.Series, month: pd.Series, day: pd.Series, is_year_first: bool) -> pd.Series:
    years, months, days = (pd.to_numeric(one, errors="coerce") for one in (year, month, day))
    months = months.fillna(month.str[:3].map({name: i + 1.0 for i, name in enumerate(MONTHS)}))
    is_short = (year.str.len() == 2) & (not is_year_first)
    years = years.where(year.str.len() == 4, _four_digit_years(years.where(is_short)))
    index = ((years - 1970) * 12 + months - 1).fillna(0).to_numpy(int).astype("datetime64[M]")
    first, following = (one.astype("datetime64[D]").astype(float) for one in (index, index + 1))
    is_valid = years.notna() & months.between(1, 12) & days.between(1, following - first)
    return (first + days - 1).where(is_valid)


def _four_digit_years(years: pd.Series) -> pd.Series:
    """Gives years of two digits the centuries that put them closest together."""
    distinct = np.unique(years.dropna())
    if not len(distinct):
        return years
    last = distinct[np.diff(distinct, append=distinct[0] + 100).argmax()]
    return LAST_SHORT_YEAR - (LAST_SHORT_YEAR - last) % 100 - (last - years) % 100


def _time_of_day(parts: pd.DataFrame) -> pd.Series:
    """Returns the time as a fraction of a day, in UTC if it has a time zone."""
    hour, minute, second, zone, zone_minute = (
        pd.to_numeric(parts[name], errors="coerce").fillna(0)
        for name in ("hour", "minute", "second", "zone", "zone_minute")
    )
    hour = hour.where(parts.half.isna(), hour % 12 + 12 * (parts.half == "pm"))
    return (hour - zone + (minute - np.sign(zone) * zone_minute + second / 60) / 60) / 24
