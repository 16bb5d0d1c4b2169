"""Numbers that stand for a learner's rows in the checks for repeats and leaks, and in digests."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse

from genbounds.core.data.rows import Rows, as_pandas, one_class_each
from genbounds.core.data.tables.features import is_id
from genbounds.core.data.tensors import Examples

BITS = 24
"""Float32 holds whole numbers of so many bits exactly."""
PROJECTIONS = 4


def stand_ins(rows: Rows, columns: Iterable[Any]) -> Examples:
    """Gives equal rows equal numbers, in any set. Ids are left out, as copies do not share them."""
    names, x = as_numbers(rows.x, columns)
    is_telling = [not is_id(name) for name in names]
    x = x[:, is_telling] if any(is_telling) and not all(is_telling) else x
    labels = _column_as_numbers(pd.Series(one_class_each(rows.y)))[:, 0]
    return Examples(torch.from_numpy(x), torch.from_numpy(labels))


def column_names(x: Any) -> list[Any]:
    """Those of a data frame, and otherwise none."""
    return list(getattr(x, "column_names", None) or getattr(x, "columns", ()))


def as_numbers(x: Any, columns: Iterable[Any]) -> tuple[list[str], np.ndarray]:
    """A matrix and, for a data frame, its columns' names. It has only `columns`, if x has any."""
    x = as_pandas(x)
    if sparse.issparse(x):
        return [], _finite(x @ np.random.RandomState(0).rand(x.shape[1], PROJECTIONS))
    if isinstance(x, np.ndarray) and x.dtype.kind in "biuf":
        return [], _finite(x.reshape(len(x), -1))
    if isinstance(x, pd.DataFrame) and (known := [name for name in columns if name in x]):
        x = x[known]
    table = pd.DataFrame(x.reshape(len(x), -1) if isinstance(x, np.ndarray) else x).infer_objects()
    parts = [(str(name), _column_as_numbers(column)) for name, column in table.items()]
    names = [name for name, part in parts for _ in part.T] if isinstance(x, pd.DataFrame) else []
    return names, np.hstack([part for _, part in parts])


def _column_as_numbers(column: pd.Series) -> np.ndarray:
    """Anything but a number becomes two columns with the bits of a hash."""
    if isinstance(column.dtype, pd.CategoricalDtype) or column.dtype == object:
        column = column.astype(object).infer_objects()
    if column.dtype.kind in "biuf":
        return _finite(column.to_numpy(float, na_value=np.nan))[:, None]
    hashes = pd.util.hash_array(column.astype(object).map(str).to_numpy(object))
    return (np.stack([hashes, hashes >> BITS], 1) % 2**BITS).astype(np.float32)


def _finite(values: np.ndarray) -> np.ndarray:
    """A missing value is one more value, which many learners take."""
    most = float(np.finfo(np.float32).max)
    values = values.astype(np.result_type(values, np.float32))
    return np.nan_to_num(values, copy=False, nan=-(2.0**-BITS), posinf=most, neginf=-most)
