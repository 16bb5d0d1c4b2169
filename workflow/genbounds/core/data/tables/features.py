"""Turns each column of a table into a numeric feature, a set of categories, or nothing.

Missing values are filled, and features brought to about unit scale, from rows that are then used
for nothing else. Were the means and spreads taken from rows that a bound counts, each example would
depend on all the others, and no certificate would hold.
"""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from genbounds.core.data.tables.table import Column
from genbounds.core.errors import Say, some

MAX_CATEGORIES = 1000
MANY_VALUES = 20
MIN_ROWS_PER_CATEGORY = 5
"""With many categories and fewer rows than this for each, the words name things, not kinds."""
MIN_ROWS_FOR_ID = 10
"""The rows needed to recognise an id. In fewer, a real feature could count them by chance."""
ID = re.compile(r"(.*[\W_])?(id|uuid)\.?|.+[\W_](no|nr)\.?|id[\W_].*|index|idx|row|row\W?n\w*|#")
MAYBE_AN_ID = re.compile(r"(.*[\W_])?(no|nr|number)\.?|unnamed: 0")
"""A name such as Customer number, but also Reynolds number, and NO for nitric oxide."""
CODE = re.compile(r"(?P<prefix>[^\W\d]+-?|(?!.{1,3} )[^\W\d]+ )\d+|[\da-f-]{16,}|\S+@\S+")
"""A cell such as P-001, Patient 7, a hash or an email address; but not USD 12."""
ID_NOTE = "left out, as they only number or name the rows"
GROUPS_REMEDY = (
    "If it says which rows belong together, as a patient's do, name it under groups. If it is no "
    "feature, list it under ignore"
)

MAX_RMS = 10
MIN_RANGE = 0.1
# How many rows, or groups, are set aside.
ASIDE_SHARE = 1 / 20
MIN_ASIDE = 16
MAX_ASIDE = 1000


class Feature(NamedTuple):
    name: str
    values: np.ndarray
    """Numbers, with NaN for a missing one; or each row's category index."""
    categories: int = 0


def features_of(columns: Sequence[Column], say: Say) -> list[Feature]:
    notes: dict[str, list[str]] = defaultdict(list)
    features = []
    for column in columns:
        feature, note = _feature(column)
        count = f" ({feature.categories})" if feature and feature.categories else ""
        notes[note].append(column.name + count)
        if feature:
            features.append(feature)
    for note, names in notes.items():
        if note:
            say(f"{note}: {some(names, MANY_VALUES)}")
    return features


def _feature(column: Column) -> tuple[Feature | None, str]:
    """Converts a column to a feature or None, with a note that tells the user of any choice."""
    kind = column.kind
    if not kind and re.fullmatch(r"Unnamed: 0(\.\d+)*", column.name):
        return None, ID_NOTE
    if column.is_missing.all():
        return None, "left out, as they are empty"
    has_numbers = 2 * column.is_number.sum() > (~column.is_missing).sum()
    if kind == "numbers" or (
        not kind and has_numbers and not (column.is_categorical or column.has_codes)
    ):
        remedy = f"If its cells are categories, {column.remedy_for('words')}"
        if not kind:
            remedy += f". If such cells stand for a missing number, {column.remedy_for('numbers')}"
        values = column.numbers(f"correct it. {remedy}", may_be_missing=True)
        if not kind and _numbers_the_rows(column, values):
            return None, ID_NOTE
        units = {"": "", "%": "per cents, read as fractions", ":": "times, read as seconds"}
        return Feature(column.name, values), units.get(column.unit, "read without their unit")
    if kind in (None, "dates") and (days := column.days()) is not None:
        return Feature(column.name, days), "dates, read as days since 1970"
    names, indices = column.categories()
    if not kind and _names_the_rows(column, names, indices):
        return None, ID_NOTE
    note = "words, with a feature of 0 or 1 for each"
    if names[0] == "":
        note += ", and one for blanks, NA and the like"
    return Feature(column.name, indices, len(names)), note


def _names_the_rows(column: Column, names: list[str], indices: np.ndarray) -> bool:
    """Whether the words all differ, and are names or codes. Refuses too many others."""
    all_differ = len(names) == len(indices) >= MIN_ROWS_FOR_ID
    if len(names) <= MANY_VALUES and not all_differ:
        return False
    codes = [CODE.fullmatch(name) for name in names if name]
    are_codes = all(codes) and len({code["prefix"] for code in codes if code}) == 1
    are_names = 2 * sum(bool(re.search(r"\d", name)) for name in names) < len(names)
    if all_differ and (is_id(column.name) or are_codes or are_names):
        return True
    if not (is_id(column.name) or are_codes) and column.has_one_unit:
        column.refuse(
            f"its cells, such as {names[-1]!r:.40}, seem to be numbers with a unit. To read them "
            f"so, {column.remedy_for('numbers')}; or list the column under ignore"
        )
    is_thin = len(names) > min(len(indices) / MIN_ROWS_PER_CATEGORY, MAX_CATEGORIES)
    if is_thin or is_id(column.name):
        column.refuse(
            f"it has {len(names):,} different words in {len(indices):,} rows, such as "
            f"{names[-1]!r:.40}, which are too many for categories. {GROUPS_REMEDY}. If they are "
            f"categories after all, {column.remedy_for('words')}"
        )
    return False


def _numbers_the_rows(column: Column, values: np.ndarray) -> bool:
    """Whether whole numbers all differ, and count the rows or have an id's name.

    Refuses those that could be either an id or a feature.
    """
    if len(values) < MIN_ROWS_FOR_ID or (values[:MIN_ROWS_FOR_ID] % 1).any() or (values % 1).any():
        return False
    has_id_name = bool(ID.fullmatch(_spaced(column.name)))
    count = len(pd.unique(values))
    remedy = f"{GROUPS_REMEDY}. If it is a feature, {column.remedy_for('numbers')}"
    if count < len(values):
        if has_id_name and count > MANY_VALUES:
            row = int(pd.Series(values).duplicated().argmax())
            column.refuse(
                f"its name is that of an id, and {values[row]:.0f} comes again. {remedy}", row
            )
        return False
    if has_id_name or (values.min() in (0, 1) and np.ptp(values) == count - 1):
        return True
    if is_id(column.name) or np.ptp(values) < 2 * count or np.ptp(np.diff(values)) == 0:
        column.refuse(f"its whole numbers all differ, so it may only number the rows. {remedy}")
    return False


def is_id(name: str) -> bool:
    """Whether a column's name suggests that it numbers or names things."""
    return bool(ID.fullmatch(_spaced(name)) or MAYBE_AN_ID.fullmatch(_spaced(name)))


def _spaced(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=I[Dd]$)", " ", name.strip()).casefold()


def is_far_from_unit_scale(feature: Feature, rows: np.ndarray | slice = slice(None)) -> bool:
    if feature.categories:
        return False
    if not len(values := _without_nan(feature.values[rows])):
        return False
    rms = np.linalg.norm(values) / math.sqrt(len(values))
    return bool(rms > MAX_RMS or 0 < np.ptp(values) < MIN_RANGE)


def has_missing(feature: Feature) -> bool:
    return bool(np.isnan(feature.values).any())


def rows_to_set_aside(units: np.ndarray) -> np.ndarray:
    """Draws a random mask of rows. Rows with the same entry in `units` stay together."""
    places, distinct = pd.factorize(units)
    count = min(
        max(MIN_ASIDE, round(ASIDE_SHARE * len(distinct))), MAX_ASIDE, math.ceil(len(distinct) / 4)
    )
    return np.random.RandomState(1).permutation(len(distinct))[places] < count


def standardised(features: Sequence[Feature], aside: np.ndarray, say: Say) -> list[Feature]:
    """Brings features to about unit scale. Only the rows set aside decide what happens to each."""
    rows = np.flatnonzero(aside)
    formulas = []
    scaled = []
    for feature in features:
        name, values, categories = feature
        known = _without_nan(values[rows])
        if not categories and len(set(known)) < 2:  # unknown spread: asinh compresses any
            centre = known[0] if len(known) else 0
            values = np.arcsinh(values - centre)
            formulas.append(f"asinh({_minus(name, centre)})")
        elif is_far_from_unit_scale(feature, rows):
            spread = float(f"{known.std():.3g}")
            centre = round(known.mean(), 2 - math.floor(math.log10(spread)))
            values = (values - centre) / spread
            formulas.append(f"({_minus(name, centre)})/{spread:.15g}")
        scaled.append(feature._replace(values=values if categories else values.astype(np.float32)))
    say(
        f"{len(rows):,} random rows are set aside, only to fill holes and to standardise "
        f"columns far from unit scale: {some(formulas, MANY_VALUES) or 'none are in those rows'}"
    )
    return scaled


def filled(features: Sequence[Feature], aside: np.ndarray, say: Say) -> list[Feature]:
    """Fills missing values with the mean of the rows set aside, and adds an indicator feature."""
    found = []
    for feature in features:
        if has_missing(feature):
            is_missing, known = np.isnan(feature.values), _without_nan(feature.values[aside])
            values = np.where(is_missing, known.mean() if len(known) else 0, feature.values)
            found += [feature._replace(values=values), Feature(feature.name, is_missing)]
        else:
            found.append(feature)
    if names := [feature.name for feature in features if has_missing(feature)]:
        say(
            "a missing number becomes the mean of those rows, and a feature of 0 or 1 marks "
            f"it, in: {some(names, MANY_VALUES)}"
        )
    return found


def _without_nan(values: np.ndarray) -> np.ndarray:
    return values[~np.isnan(values)]


def _minus(name: str, centre: float) -> str:
    return f"{name} {'+' if centre < 0 else '−'} {abs(centre):.15g}"
