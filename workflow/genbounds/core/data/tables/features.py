"""What each column of a table becomes: a number, a set of categories, or nothing.

Fills holes and brings features to about unit scale, by rows that are then used for nothing else.

Were the means and spreads taken from rows that a bound counts, each example would depend on all
the others, and no certificate would hold.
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
FEWEST_PER_CATEGORY = 5
"""With many categories and fewer rows than this for each, the words name things, not kinds."""
FEWEST_ROWS = 10
"""In fewer, a real feature could count the rows by chance."""
ID = re.compile(r"(.*[\W_])?(id|uuid)\.?|.+[\W_](no|nr)\.?|id[\W_].*|index|idx|row|row\W?n\w*|#")
MAYBE_AN_ID = re.compile(r"(.*[\W_])?(no|nr|number)\.?|unnamed: 0")
"""Such as Customer number, but also Reynolds number, and NO for nitric oxide."""
CODE = re.compile(r"(?P<prefix>[^\W\d]+-?|(?!.{1,3} )[^\W\d]+ )\d+|[\da-f-]{16,}|\S+@\S+")
"""Such as P-001, Patient 7, a hash or an address; but not USD 12."""
ONLY_NAMES = "left out, as they only number or name the rows"
GROUPS = (
    "If it says which rows belong together, as a patient's do, name it under groups. If it is no "
    "feature, list it under ignore"
)

LARGEST_SIZE = 10
SMALLEST_RANGE = 0.1
SHARE = 1 / 20
FEWEST = 16
MOST = 1000
"""These three are of the rows, or the groups, that are set aside."""


class Feature(NamedTuple):
    name: str
    values: np.ndarray
    """Numbers, with NaN for a missing one; or each row's place among the categories."""
    categories: int = 0


def features_of(columns: Sequence[Column], say: Say) -> list[Feature]:
    choices: dict[str, list[str]] = defaultdict(list)
    features = []
    for column in columns:
        feature, choice = _feature(column)
        count = f" ({feature.categories})" if feature and feature.categories else ""
        choices[choice].append(column.name + count)
        features += [feature] if feature else []
    for choice, names in choices.items():
        if choice:
            say(f"{choice}: {some(names, MANY_VALUES)}")
    return features


def _feature(column: Column) -> tuple[Feature | None, str]:
    """With the words that tell the user of any choice."""
    kind = column.kind
    if not kind and re.fullmatch(r"Unnamed: 0(\.\d+)*", column.name):
        return None, ONLY_NAMES
    if column.is_missing.all():
        return None, "left out, as they are empty"
    has_numbers = 2 * column.is_number.sum() > (~column.is_missing).sum()
    if kind == "numbers" or (
        not kind and has_numbers and not (column.is_categorical or column.has_codes)
    ):
        remedy = f"If its cells are categories, {column.way_to('words')}"
        if not kind:
            remedy += f". If such cells stand for a missing number, {column.way_to('numbers')}"
        values = column.numbers(f"correct it. {remedy}", may_be_missing=True)
        if not kind and _numbers_the_rows(column, values):
            return None, ONLY_NAMES
        units = {"": "", "%": "per cents, read as fractions", ":": "times, read as seconds"}
        return Feature(column.name, values), units.get(column.unit, "read without their unit")
    if kind in (None, "dates") and (days := column.days()) is not None:
        return Feature(column.name, days), "dates, read as days since 1970"
    names, places = column.categories()
    if not kind and _names_the_rows(column, names, places):
        return None, ONLY_NAMES
    choice = "words, with a feature of 0 or 1 for each"
    if names[0] == "":
        choice += ", and one for blanks, NA and the like"
    return Feature(column.name, places, len(names)), choice


def _names_the_rows(column: Column, names: list[str], places: np.ndarray) -> bool:
    """Whether the words all differ, and are names or codes. Refuses too many others."""
    all_differ = len(names) == len(places) >= FEWEST_ROWS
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
            f"so, {column.way_to('numbers')}; or list the column under ignore"
        )
    is_thin = len(names) > min(len(places) / FEWEST_PER_CATEGORY, MAX_CATEGORIES)
    if is_thin or is_id(column.name):
        column.refuse(
            f"it has {len(names):,} different words in {len(places):,} rows, such as "
            f"{names[-1]!r:.40}, which are too many for categories. {GROUPS}. If they are "
            f"categories after all, {column.way_to('words')}"
        )
    return False


def _numbers_the_rows(column: Column, values: np.ndarray) -> bool:
    """Whether whole numbers all differ, and count the rows or have an id's name.

    Refuses those that could be either an id or a feature.
    """
    if len(values) < FEWEST_ROWS or (values[:FEWEST_ROWS] % 1).any() or (values % 1).any():
        return False
    has_id_name = bool(ID.fullmatch(_spaced(column.name)))
    count = len(pd.unique(values))
    remedy = f"{GROUPS}. If it is a feature, {column.way_to('numbers')}"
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
    if not len(values := _given(feature.values[rows])):
        return False
    size = np.linalg.norm(values) / math.sqrt(len(values))
    return bool(size > LARGEST_SIZE or 0 < np.ptp(values) < SMALLEST_RANGE)


def has_holes(feature: Feature) -> bool:
    return bool(np.isnan(feature.values).any())


def rows_to_set_aside(units: np.ndarray) -> np.ndarray:
    """A mask, drawn at random. Rows with the same entry in `units` stay together."""
    places, distinct = pd.factorize(units)
    count = min(max(FEWEST, round(SHARE * len(distinct))), MOST, math.ceil(len(distinct) / 4))
    return np.random.RandomState(1).permutation(len(distinct))[places] < count


def standardised(features: Sequence[Feature], aside: np.ndarray, say: Say) -> list[Feature]:
    """Only the rows set aside decide what happens to each feature."""
    rows = np.flatnonzero(aside)
    formulas = []
    scaled = []
    for feature in features:
        name, values, categories = feature
        known = _given(values[rows])
        if not categories and len(set(known)) < 2:  # no spread is known, so any is tamed
            centre = known[0] if len(known) else 0
            values = np.arcsinh(values - centre)
            formulas.append(f"asinh({_less(name, centre)})")
        elif is_far_from_unit_scale(feature, rows):
            spread = float(f"{known.std():.3g}")
            centre = round(known.mean(), 2 - math.floor(math.log10(spread)))
            values = (values - centre) / spread
            formulas.append(f"({_less(name, centre)})/{spread:.15g}")
        scaled.append(feature._replace(values=values if categories else values.astype(np.float32)))
    say(
        f"{len(rows):,} random rows are set aside, only to fill holes and to standardise "
        f"columns far from unit scale: {some(formulas, MANY_VALUES) or 'none are in those rows'}"
    )
    return scaled


def filled(features: Sequence[Feature], aside: np.ndarray, say: Say) -> list[Feature]:
    """Fills each hole with the mean of the rows set aside, and marks it in a feature of its own."""
    found = []
    for feature in features:
        if has_holes(feature):
            is_missing, known = np.isnan(feature.values), _given(feature.values[aside])
            values = np.where(is_missing, known.mean() if len(known) else 0, feature.values)
            found += [feature._replace(values=values), Feature(feature.name, is_missing)]
        else:
            found.append(feature)
    if names := [feature.name for feature in features if has_holes(feature)]:
        say(
            "a missing number becomes the mean of those rows, and a feature of 0 or 1 marks "
            f"it, in: {some(names, MANY_VALUES)}"
        )
    return found


def _given(values: np.ndarray) -> np.ndarray:
    return values[~np.isnan(values)]


def _less(name: str, centre: float) -> str:
    return f"{name} {'+' if centre < 0 else '−'} {abs(centre):.15g}"
