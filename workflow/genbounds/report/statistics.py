"""Scores how well a number ranks configurations by their gaps, with 95% intervals.

The scores are those of Jiang et al. 2019 and Dziugaite et al. 2020. The intervals come from paired
draws, which run along an array's first axis and start with the values as they were measured.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from genbounds.core.intervals import LEVEL

MIN_EFFECTIVE_SIZE = 12


class Interval(NamedTuple):
    estimate: float
    low: float
    high: float


UNDEFINED = Interval(math.nan, math.nan, math.nan)


class Configuration(NamedTuple):
    """A number and the gap, for each run of one choice of settings."""

    values: np.ndarray
    gaps: np.ndarray
    test_size: float


def correlations(settings: pd.DataFrame, values: np.ndarray, gaps: np.ndarray) -> dict[str, float]:
    """Computes Kendall's τ, a mean τ for each setting, and the mean Ψ of those.

    A setting's τ is taken within each group of rows that differ only in that setting.
    """
    granulated = {}
    for name in settings:
        taus = [kendall(values[rows], gaps[rows]) for rows in _groups(settings, name)]
        granulated[f"tau_{name}"] = pd.Series(taus, dtype=float).mean()
    psi = pd.Series(granulated, dtype=float).mean()
    return {"tau": kendall(values, gaps), "psi": psi, **granulated}


def sign_errors(
    settings: pd.DataFrame, configurations: Sequence[Configuration]
) -> dict[str, float]:
    """Summarises the sign errors of the pairs that differ in one setting, and clearly in gap.

    Each such pair is an environment. It counts twice in the percentile, once from either side, as
    in the authors' code.
    """
    errors = [
        _sign_error(configurations[first], configurations[second])
        for name in settings
        for rows in _groups(settings, name)
        for first, second in itertools.combinations(rows, 2)
    ]
    kept = pd.Series(errors * 2, dtype=float).dropna()
    return {
        "environments": len(kept) // 2,
        "sign_error_max": kept.max(),
        "sign_error_mean": kept.mean(),
        "sign_error_p90": kept.quantile(0.9),
    }


def kendall(a: np.ndarray, b: np.ndarray, groups: np.ndarray | None = None) -> float:
    """Computes Kendall's τ_b. With `groups`, only pairs within one group count."""
    signs, scale = _agreements(a, b, _pairs(len(a), groups))
    return float(signs.sum() / scale)


def kendall_interval(a: np.ndarray, b: np.ndarray, groups: np.ndarray | None = None) -> Interval:
    """Computes Kendall's τ_b, give or take the pairs of cells whose order is in doubt.

    Noise pulls τ towards 0, once in the estimate and again in each draw, so percentiles of the
    draws would miss the truth. But about as many pairs differ between the estimate and the truth as
    between a draw and the estimate, and each can move τ by only so much.
    """
    a, b = np.broadcast_arrays(a, b)
    pairs = _pairs(a.shape[1], groups)
    measured, scale = _agreements(a[0], b[0], pairs)
    if math.isnan(scale):
        return UNDEFINED
    changes = [
        np.abs(_agreements(drawn_a, drawn_b, pairs)[0] - measured).sum()
        for drawn_a, drawn_b in zip(a[1:], b[1:], strict=True)
    ]
    agreeing = measured.sum()
    doubt = np.quantile(changes, LEVEL, method="higher")
    low = max((agreeing - doubt) / scale, -1)
    high = min((agreeing + doubt) / scale, 1)
    return Interval(float(agreeing / scale), float(low), float(high))


def percentile_interval(draws: np.ndarray) -> Interval:
    """Returns the central 95% of the draws, widened if need be to contain the estimate."""
    estimate = float(draws[0])
    low, high = np.quantile(draws[1:], [(1 - LEVEL) / 2, (1 + LEVEL) / 2])
    return Interval(estimate, min(float(low), estimate), max(float(high), estimate))


def _pairs(count: int, groups: np.ndarray | None) -> np.ndarray:
    """Lists the pairs to compare, as two rows of indices with a column for each pair."""
    pairs = np.array(np.triu_indices(count, 1))
    return pairs if groups is None else pairs[:, groups[pairs[0]] == groups[pairs[1]]]


def _agreements(a: np.ndarray, b: np.ndarray, pairs: np.ndarray) -> tuple[np.ndarray, float]:
    """Returns 1 per pair that a and b order alike, −1 if not and 0 if tied; and τ_b's divisor."""
    i, j = pairs
    order_a = np.sign(a[i] - a[j])
    order_b = np.sign(b[i] - b[j])
    scale = math.sqrt(np.abs(order_a).sum() * np.abs(order_b).sum())
    return order_a * order_b, scale or math.nan


def _groups(settings: pd.DataFrame, name: str) -> Iterator[list[int]]:
    """Groups the positions of the rows that differ only in this setting."""
    groups: dict[tuple[str, ...], list[int]] = {}
    for position, others in enumerate(settings.drop(columns=name).to_numpy().tolist()):
        groups.setdefault(tuple(map(str, others)), []).append(position)
    return (rows for rows in groups.values() if len(rows) > 1)


def _sign_error(first: Configuration, second: Configuration) -> float:
    """Computes how often the number moves against the gap, over all pairs of runs.

    Each pair is weighted by the chance that its gaps are in the order that was measured.
    """
    gap_changes = first.gaps[:, None] - second.gaps
    value_changes = first.values[:, None] - second.values
    test_size = min(first.test_size, second.test_size)
    chance = np.maximum(0, 1 - 2 * np.exp(-test_size * gap_changes**2 / 2)) ** 2
    weights = np.maximum(0, chance - 0.5)
    if not weights.any() or weights.sum() ** 2 < MIN_EFFECTIVE_SIZE * np.square(weights).sum():
        return math.nan
    errors = (1 - np.sign(value_changes) * np.sign(gap_changes)) / 2
    return float(np.average(errors, weights=weights))
