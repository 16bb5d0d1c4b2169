"""A word for each example, such as its class or its group. This imports no torch."""

import numbers
from typing import Any

import numpy as np
import pandas as pd

from genbounds.core.errors import InputError


def column_of(given: Any, name: str, count: int | None = None) -> pd.Series:
    """One value for each example, from a list, an array, a tensor or a data frame's column."""
    if isinstance(given, str):
        raise InputError(f"{name} must be a label for each example, not the name of a column")
    if hasattr(given, "detach"):
        given = given.detach().cpu()
        given = given.double() if given.is_floating_point() else given
    elif isinstance(given, list | tuple):
        given = pd.Series([one.item() if hasattr(one, "detach") else one for one in given])
    values = given if isinstance(given, pd.Series | pd.Categorical) else np.asarray(given)
    size = count or (len(values) if values.ndim else 1)
    if values.shape not in ((size,), (size, 1)) or not size:
        examples = f"of the {count:,} examples" if count else "example"
        raise InputError(
            f"{name} needs one label for each {examples}, but it has the shape {values.shape}"
        )
    column = pd.Series(values[:, 0] if values.ndim > 1 else values)
    if (is_missing := column.isna()).any():
        raise InputError(f"{name}: example {is_missing.argmax()} has no value")
    return column


def categories_of(given: Any, name: str, count: int | None = None) -> pd.Categorical:
    """Each example's value as a word."""
    try:
        places, values = pd.factorize(column_of(given, name, count))
    except TypeError:
        raise InputError(f"{name} needs one number or word for each example, not lists") from None
    merged, words = pd.factorize(np.array([word_for(one) for one in values.tolist()], object))
    return pd.Categorical.from_codes(merged[places], pd.Index(words, dtype=object))


def word_for(value: Any) -> str:
    """Spells 7 and 7.0 alike."""
    is_whole = isinstance(value, numbers.Real) and not isinstance(value, bool) and value % 1 == 0
    return str(int(value) if is_whole else value)
