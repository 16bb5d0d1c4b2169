"""Turns a table's rows into examples: features, labels and groups."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from genbounds.core.data.backbones import as_code_points
from genbounds.core.data.tables.features import (
    Feature,
    features_of,
    filled,
    has_missing,
    is_far_from_unit_scale,
    rows_to_set_aside,
    standardised,
)
from genbounds.core.data.tables.table import Column, Table
from genbounds.core.errors import InputError, Say, some
from genbounds.core.settings.problem import TOKENS, Source

STRAY_SHARE = 0.1
"""The share of rows below which words among numeric labels are taken for typos."""
MAX_NUMBERS = 2e9


class TableExamples(NamedTuple):
    x: np.ndarray
    y: np.ndarray
    """Real numbers, or class indices."""
    groups: np.ndarray | None
    classes: np.ndarray | None
    """The labels as the table has them, if they are whole numbers."""


def read_table(path: Path, source: Source, say: Say) -> TableExamples:
    """Reads the columns that `source` names as labels and groups, and the rest as features."""
    if source.kind_of_targets() in TOKENS:
        raise InputError(
            f"{path} would be read as a table, and the criterion needs tokens; for the dataset, "
            "name a function that reads and tokenises it"
        )
    as_text = [source.groups, source.text, *source.columns]
    table = Table(path, [source.label], as_text, say, source.header)
    for name, kind in source.columns.items():
        for column in table.find(name, "columns"):
            column.kind = kind
    if not source.label:
        names = ", ".join(column.name for column in list(table.columns.values())[-20:])
        raise InputError(f"label: is needed for {path}; name one of its columns, such as {names}")
    label_columns = table.take(source.label, "label")
    groups = _groups(table.take(source.groups, "groups")) if source.groups else None
    if ignored := [column for name in source.ignore or () for column in table.take(name, "ignore")]:
        say(f"left out, as ignore asks: {some([column.name for column in ignored])}")
    y, classes = _labels(label_columns, source.kind_of_targets(), say)
    if source.text:
        return TableExamples(_texts(table, source.text, say), y, groups, classes)
    features = features_of(list(table.columns.values()), say)
    if not features:
        raise InputError(f"{path} has no column of features besides its labels")
    kept: np.ndarray | slice = slice(None)
    if any(map(is_far_from_unit_scale, features)) or any(map(has_missing, features)):
        aside = rows_to_set_aside(_units(features, groups, source.repeats))
        features = filled(standardised(features, aside, say), aside, say)
        kept = np.flatnonzero(~aside)
    x = _matrix(features, kept, path)
    return TableExamples(x, y[kept], None if groups is None else groups[kept], classes)


def _texts(table: Table, names: str, say: Say) -> np.ndarray:
    """Joins the text columns, such as a title and a body, and encodes them as code points."""
    columns = table.take(names, "text")
    if others := [column.name for column in table.columns.values()]:
        say(f"left out, since the backbone reads only the text: {some(others)}")
    rows = zip(*(column.texts() for column in columns), strict=True)
    return as_code_points([" ".join(row) for row in rows])


def _groups(columns: Sequence[Column]) -> np.ndarray:
    """Labels each row's group: the rows that agree in all these columns. 7 and 7.0 agree."""
    words = []
    for column in columns:
        column.refuse_missing()
        words.append([re.sub(r"^(\d+)[.,]0+$", r"\1", word) for word in column.words()])
    return np.array([", ".join(row) for row in zip(*words, strict=True)])


def _labels(
    columns: Sequence[Column], targets: str, say: Say
) -> tuple[np.ndarray, np.ndarray | None]:
    """Reads the labels, and the table's own class numbers if it has any."""
    for column in columns:
        column.refuse_missing()
        if column.unit:
            how = "as a fraction" if column.unit == "%" else "without its unit"
            say(f"the label {column.name} is read {how}")
    if len(columns) > 1:
        return np.stack([column.numbers() for column in columns], 1), None
    (column,) = columns
    if _are_words(column, targets):
        names, indices = column.categories()
        say(f"the classes are {some(names, 10)}")
        return indices, None
    numbers = column.numbers(f"correct it or, if it is a class, {column.remedy_for('words')}")
    if targets != "classes":
        if is_far_from_unit_scale(Feature(column.name, numbers)):
            say(f"the label {column.name} is far from unit scale; rescale it if training diverges")
        return numbers, None
    column.refuse_any(numbers % 1 != 0, "is no class; for regression, set criterion: squared")
    classes, indices = np.unique(numbers, return_inverse=True)
    return indices, classes


def _are_words(column: Column, targets: str) -> bool:
    """Whether the labels are class names, and not numbers.

    Among numbers, a rare word or a bare sign is a typo. So is a unit, in a regression.
    """
    if column.kind:
        return column.kind.endswith("words")
    words = set(column.words()[~column.is_number]) if not column.is_number.all() else set()
    if column.is_number.any():
        are_common = (~column.is_number).mean() >= STRAY_SHARE or column.has_codes
        return targets == "classes" and are_common and all(re.search(r"\w", w) for w in words)
    return targets == "classes" or not all(re.match(r"[^\w<>]*\d", word) for word in words)


def _units(features: Sequence[Feature], groups: np.ndarray | None, repeats: object) -> np.ndarray:
    """Gives the same key to rows that must stay together: those of one group, or copies."""
    if groups is not None:
        return groups
    if repeats != "drop":
        return np.arange(len(features[0].values))
    table = pd.DataFrame({feature.name: feature.values for feature in features})
    return pd.util.hash_pandas_object(table, index=False).to_numpy()


def _matrix(features: Sequence[Feature], rows: np.ndarray | slice, path: Path) -> np.ndarray:
    count = len(features[0].values[rows])
    ends = np.cumsum([feature.categories or 1 for feature in features])
    if count * ends[-1] > MAX_NUMBERS:
        raise InputError(
            f"{path} comes to {count:,} rows of {ends[-1]:,} features, and the limit is "
            f"{MAX_NUMBERS:,.0f} numbers; list some columns under ignore"
        )
    x = np.zeros((count, ends[-1]), np.float32)
    for (_, values, categories), end in zip(features, ends, strict=True):
        if categories:
            x[np.arange(count), end - categories + values[rows]] = 1
        else:
            x[:, end - 1] = values[rows]
    return x
