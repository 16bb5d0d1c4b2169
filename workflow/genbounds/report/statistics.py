"""Rank correlations between results and settings, and their uncertainty."""

import math
from collections.abc import Iterator

import numpy as np
import pandas as pd

DRAWS = 400


def kendall(a: np.ndarray, b: np.ndarray, groups: np.ndarray | None = None) -> np.ndarray:
    """Kendall's τ_b along the last axis. With `groups`, only pairs within one group count."""
    i, j = np.triu_indices(a.shape[-1], 1)
    if groups is not None:
        i, j = i[groups[i] == groups[j]], j[groups[i] == groups[j]]
    first, second = np.sign(a[..., i] - a[..., j]), np.sign(b[..., i] - b[..., j])
    pairs = np.sqrt(np.abs(first).sum(-1) * np.abs(second).sum(-1))
    return (first * second).sum(-1) / np.where(pairs > 0, pairs, math.nan)


class Redraws:
    """A column's values, followed by DRAWS copies that are moved by their standard errors.

    Cells share their held-out examples, so that part of the error moves them together, and only
    the spread across splits moves each on its own. For a level, rather than a trend across cells,
    the cautious choice is that the whole error is `common`.
    """

    def __init__(self) -> None:
        self._rng = np.random.default_rng(0)

    def __call__(self, rows: pd.DataFrame, column: str, common: bool = False) -> np.ndarray:
        prefix = "" if column == "value" else f"{column}_"
        total = rows[f"{prefix}stderr"].fillna(0).to_numpy(float)
        own = (
            0
            if common
            else np.fmin(total, np.asarray(rows.get(f"{prefix}split_stderr", total), float))
        )
        noise = self._rng.normal(size=(DRAWS + 1, len(rows))) * own
        noise += self._rng.normal(size=(DRAWS + 1, 1)) * np.sqrt(total**2 - own**2)
        noise[0] = 0
        return rows[column].to_numpy(float) + noise


def interval(draws: np.ndarray) -> Iterator[float]:
    """The estimate and its 95% interval, which is widened if need be to contain the estimate."""
    low, high = np.quantile(draws[1:], [0.025, 0.975])
    yield from (float(draws[0]), float(min(low, draws[0])), float(max(high, draws[0])))
