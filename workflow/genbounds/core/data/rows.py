"""Holds inputs, labels and group labels in the caller's own form. This imports no torch."""

import numbers
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse

from genbounds.core.errors import InputError


class Rows(NamedTuple):
    """Inputs and labels for a learner with `fit` and `predict`."""

    x: Any
    """A data frame of any library, an array, a sparse matrix, or a list such as one of texts."""
    y: np.ndarray
    """A label for each row or, if there are several outputs, a row of them."""
    given_y: Any
    """The labels in the caller's form, which is the one that the learner gets. None if there
    are none."""

    @classmethod
    def of(cls, data: Any, name: str) -> Self:
        """Validates a pair (X, y). Messages call it `name`."""
        if not isinstance(data, tuple | list) or len(data) != 2:
            raise InputError(
                f"{name} must be a pair (X, y) of inputs and labels, not a {type(data).__name__}"
            )
        x, given = cls.unlabelled(data[0], name).x, _indexable(data[1])
        y = as_labels(given)
        if y.shape[:1] != (count_of(x),) or y.ndim > 2:
            raise InputError(
                f"{name} needs one label for each of its {count_of(x):,} rows, but its labels have "
                f"the shape {y.shape}"
            )
        if all(isinstance(part, pd.DataFrame | pd.Series) for part in data):
            _refuse_other_order(data[0].index, data[1].index, name)
        if (is_missing := pd.isna(y).reshape(len(y), -1).any(1)).any():
            raise InputError(f"{name} has no label in row {is_missing.argmax()}")
        if isinstance(given, list):
            given = y = np.array(y.tolist())
        return cls(x, y, given)

    @classmethod
    def unlabelled(cls, x: Any, name: str) -> Self:
        """Validates inputs without labels, and gives every row the label 0."""
        if isinstance(x, tuple) and any(np.ndim(part) > 1 for part in x):
            raise InputError(f"{name} must be one array or data frame, without its labels")
        x = _indexable(x)
        if getattr(x, "ndim", 1) == 0 or not count_of(x):
            raise InputError(f"{name} needs an array or a data frame with at least one row")
        return cls(x, np.zeros(count_of(x), int), None)

    def take(self, positions: Any) -> Self:
        """Copies those rows. Drops a data frame's index, since it tells where each row stood."""
        positions = np.asarray(positions, int)
        given_y = None if self.given_y is None else _take(self.given_y, positions)
        return type(self)(_take(self.x, positions), self.y[positions], given_y)

    def check_classes(self, name: str) -> None:
        if self.y.dtype.kind == "f" and (is_real := self.y % 1 != 0).any():
            raise InputError(
                f"{name} has the label {self.y[is_real][0]:g}, which is not a class. This call is "
                "about a classifier's mistakes. For a regressor, give assess or hold_out a "
                'criterion, such as "squared" or "absolute"'
            )


def as_labels(given: Any) -> np.ndarray:
    """Converts labels or predictions to an array. A lone column becomes a vector."""
    if sparse.issparse(given):
        given = given.toarray()
    given = as_pandas(given)
    y = np.asarray(given, object if isinstance(given, list) else None)
    return y[:, 0] if y.shape[1:] == (1,) else y


def one_class_each(y: np.ndarray) -> np.ndarray:
    """Joins several outputs into one word, so that a prediction is right only if all are."""
    if y.ndim == 1:
        return y
    y = y.astype(int) if y.dtype.kind in "bf" and not (y % 1).any() else y
    return np.array([str(tuple(row)) for row in y.tolist()], object)


def as_pandas(x: Any) -> Any:
    """Converts an Arrow or polars data frame or column to pandas."""
    return x.to_pandas() if hasattr(x, "to_pandas") else x


def is_learner(model: Any) -> bool:
    """Whether the model has `predict`, as in scikit-learn. A torch module never counts."""
    is_module = any(kind.__module__ == "torch.nn.modules.module" for kind in type(model).__mro__)
    if isinstance(model, type) and hasattr(model, "predict"):
        raise InputError(f"{model.__name__} is a class; pass an instance, as in {model.__name__}()")
    return hasattr(model, "predict") and not is_module


def count_of(x: Any) -> int:
    return x.shape[0] if sparse.issparse(x) else len(x)


def column_of(given: Any, name: str, count: int | None = None) -> pd.Series:
    """Reads one value for each example from a list, an array, a tensor or a data frame's column."""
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
    """Reads each example's value, such as its class or its group, as a string category."""
    try:
        places, values = pd.factorize(column_of(given, name, count))
    except TypeError:
        raise InputError(f"{name} needs one number or word for each example, not lists") from None
    merged, words = pd.factorize(np.array([word_for(one) for one in values.tolist()], object))
    return pd.Categorical.from_codes(merged[places], pd.Index(words, dtype=object))


def word_for(value: Any) -> str:
    """Converts a value to a string, which is the same for 7 and 7.0."""
    is_whole = isinstance(value, numbers.Real) and not isinstance(value, bool) and value % 1 == 0
    return str(int(value) if is_whole else value)


def _indexable(part: Any) -> Any:
    if sparse.issparse(part):
        return part.tocsr()
    is_kept = isinstance(part, pd.DataFrame | pd.Series | list) or hasattr(part, "to_pandas")
    return part if is_kept else np.asarray(part)


def _take(part: Any, positions: np.ndarray) -> Any:
    if isinstance(part, pd.DataFrame | pd.Series):
        return part.iloc[positions].reset_index(drop=True)
    if isinstance(part, list):
        return [part[position] for position in positions]
    is_arrow = type(part).__module__.startswith("pyarrow")
    return part.take(positions) if is_arrow else part[positions]


def _refuse_other_order(of_x: pd.Index, of_y: pd.Index, name: str) -> None:
    if not of_x.equals(of_y) and set(of_x) == set(of_y):
        raise InputError(
            f"in {name}, X and y have the same index in different orders. To pair them by index, "
            "pass y.loc[X.index]; to pair them by position, pass y.to_numpy()"
        )
