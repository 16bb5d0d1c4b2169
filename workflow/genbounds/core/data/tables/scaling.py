"""Fills holes and brings features to about unit scale, by rows that are then used for nothing else.

Were the means and spreads taken from rows that a bound counts, each example would depend on all
the others, and no certificate would hold.
"""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd

from genbounds.core.data.tables.features import MANY_VALUES, Feature
from genbounds.core.errors import Say, some

LARGEST_SIZE = 10
SMALLEST_RANGE = 0.1
SHARE = 1 / 20
FEWEST = 16
MOST = 1000
"""These three are of the rows, or the groups, that are set aside."""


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
