"""Estimates the eight supersample bounds, with their errors and their noise floors.

They are from Harutyunyan et al. 2021, Hellström and Durisi 2022, and Wang and Mao 2023 and 2024.
Each rests on the plug-in mutual information between a pair's mask bit U and what the model did on
that pair: its two predictions, or their 0-1 losses L₀ and L₁.

Arrays have a row for each run and a column for each pair. Nothing loops over pairs or classes.
"""

import copy
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.optimize import brentq, minimize_scalar
from scipy.special import xlogy

from genbounds.core.intervals import UNKNOWN, Error, Estimate
from genbounds.families.cmi.quantities import QUANTITIES
from genbounds.report.tables import result_row, results_table

SHUFFLES = 8
PAIR_BLOCKS = 20
RUN_BLOCKS = 15
PARTS = 4
"""The last three divide the pairs and runs for the jackknives of a single supersample."""


class PerPair(NamedTuple):
    """The statistics of each pair. Every bound is a function of their means, or of mean roots."""

    predictions: np.ndarray
    """I(the two predictions; U)."""
    losses: np.ndarray
    """I(L₀, L₁; U)."""
    difference: np.ndarray
    """I(L₁ − L₀; U)."""
    single: np.ndarray
    """The mean of I(L₀; U) and I(L₁; U)."""
    squared_difference: np.ndarray
    train_error: np.ndarray
    test_error: np.ndarray

    def of_pairs(self, pairs: np.ndarray | slice) -> "PerPair":
        return PerPair(*(array[pairs] for array in self))


class Outcomes:
    """The runs' predictions and losses, coded so that they can be counted against any masks."""

    def __init__(self, predictions: np.ndarray, labels: np.ndarray) -> None:
        wrong = (predictions != labels).view(np.uint8)
        self._losses = 2 * wrong[..., 0] + wrong[..., 1]
        self._runs, self._pairs = self._losses.shape
        self._prediction_ids = _ranks(
            predictions[..., 0] * (predictions.max() + 1) + predictions[..., 1]
        )
        counts = np.arange(self._runs + 1)
        self._c_log_c = xlogy(counts, counts)

    def of_runs(self, runs: np.ndarray) -> "Outcomes":
        fewer = copy.copy(self)
        fewer._losses = self._losses[runs]
        fewer._prediction_ids = self._prediction_ids[runs]
        fewer._runs = len(fewer._losses)
        return fewer

    def against(self, masks: np.ndarray) -> PerPair:
        """Computes each pair's statistics, given the masks of the runs."""
        by_losses = self._counts(self._losses, masks, 4)
        neither, second, first, both = by_losses
        first_loss = self._information(np.stack([neither + second, first + both]))
        second_loss = self._information(np.stack([neither + first, second + both]))
        return PerPair(
            predictions=self._information(
                self._counts(self._prediction_ids, masks, self._prediction_ids.max() + 1)
            ),
            losses=self._information(by_losses),
            difference=self._information(np.stack([neither + both, second, first])),
            single=(first_loss + second_loss) / 2,
            squared_difference=(first + second).sum(0) / self._runs,
            train_error=(first[0] + second[1] + both.sum(0)) / self._runs,
            test_error=(first[1] + second[0] + both.sum(0)) / self._runs,
        )

    def _counts(self, values: np.ndarray, masks: np.ndarray, size: int) -> np.ndarray:
        """Counts the runs by value, mask bit and pair."""
        cells = (2 * values.astype(np.intp) + masks) * self._pairs + np.arange(self._pairs)
        counts = np.bincount(cells.ravel(), minlength=2 * int(size) * self._pairs)
        return counts.reshape(-1, 2, self._pairs)

    def _information(self, table: np.ndarray) -> np.ndarray:
        """Computes I(value; U) = H(value) + H(U) − H(value, U) from a table of counts."""
        c_log_c = self._c_log_c
        joint = c_log_c[table].sum((0, 1))
        margins = c_log_c[table[:, 0] + table[:, 1]].sum(0) + c_log_c[table.sum(0)].sum(0)
        information = (joint - margins + c_log_c[self._runs]) / self._runs
        return np.where(information > 1e-13, information, 0)  # a root would magnify rounding


def supersample_table(supersamples: Sequence[tuple[np.ndarray, Outcomes]]) -> pd.DataFrame:
    """Builds a table with a row for each bound, from each supersample's masks and outcomes.

    Errors are from the spread across supersamples or, if there is one, from its pairs and runs.
    """
    measured = [outcomes.against(masks) for masks, outcomes in supersamples]
    values = pd.DataFrame(map(bounds, measured))
    if len(values) > 1:
        found = Estimate.of_mean(values)
    else:
        errors = _error_of_pairs(measured[0]), _error_of_runs(*supersamples[0])
        found = Estimate.of(values.to_numpy()[0], *errors)
    estimates = {name: found.at(index) for index, name in enumerate(values)}
    floors = pd.DataFrame([row for one in supersamples for row in _shuffled_bounds(*one)]).mean()
    rows = []
    for quantity in QUANTITIES:
        columns = estimates[quantity.name].nonnegative().columns()
        columns |= estimates[quantity.about].columns("measured")
        columns |= {
            "floor": floors[quantity.name],
            "bound_label": quantity.label,
            "units": quantity.loss,
        }
        rows.append(result_row("cmi", quantity, columns))
    return results_table(rows, ["floor", "bound_label", "units"])


def bounds(pairs: PerPair) -> dict[str, float]:
    """Computes each bound, and the measured `gap` and `test error`.

    No bound is below what it bounds. An estimate can be, where the bound is tight and the masks
    happen to be uneven, and it is then raised to the measurement.
    """
    train_error = float(pairs.train_error.mean())
    single = float(pairs.single.mean())
    difference = pairs.difference
    with_variance = difference + np.sqrt((difference + 2 * pairs.squared_difference) * difference)
    plug_in = {
        "f_cmi": np.sqrt(2 * pairs.predictions).mean(),
        "e_cmi": np.sqrt(2 * pairs.losses).mean(),
        "ld_cmi": np.sqrt(2 * difference).mean(),
        "ld_variance": with_variance.mean(),
        "single_weighted": 4 * single + 4 * math.sqrt(train_error * single),
        "single_fast": fast_rate(train_error, single),
        "binary_kl_risk": _largest_risk(_kl_to_midpoint, train_error, pairs.losses.mean()),
        "binary_js_risk": _largest_risk(_jensen_shannon, train_error, single),
    }
    test_error = pairs.test_error.mean()
    measured = {"gap": test_error - train_error, "test error": test_error}
    return {one.name: max(plug_in[one.name], measured[one.about]) for one in QUANTITIES} | measured


def fast_rate(train_error: float, information: float) -> float:
    """Minimises C₁ L̂ + Ī/C₂ with e^(2C₂) + e^(−2C₂(C₁ + 1)) = 2, over u = 2C₂(C₁ + 1)."""
    if not (train_error and information):
        return information / (math.log(2) / 2)

    def value(log_u: float) -> float:
        u = math.exp(log_u)
        c2 = math.log1p(-math.expm1(-u)) / 2
        return (u / (2 * c2) - 1) * train_error + information / c2

    return float(minimize_scalar(value, bounds=(-20, 5), options={"xatol": 1e-7}).fun)


def _largest_risk(
    divergence: Callable[[float, float], float], train_error: float, information: float
) -> float:
    """Finds the largest risk whose divergence from the training error is within `information`."""
    if divergence(train_error, 1) <= information:
        return 1.0
    return brentq(lambda risk: divergence(train_error, risk) - information, train_error, 1)


def _jensen_shannon(train_error: float, risk: float) -> float:
    return (_kl_to_midpoint(train_error, risk) + _kl_to_midpoint(risk, train_error)) / 2


def _kl_to_midpoint(train_error: float, risk: float) -> float:
    return _kl(train_error, (train_error + risk) / 2)


def _kl(q: float, p: float) -> float:
    return sum(a * math.log(a / b) for a, b in ((q, p), (1 - q, 1 - p)) if a > 0 and b > 0)


def _shuffled_bounds(masks: np.ndarray, outcomes: Outcomes) -> list[dict[str, float]]:
    """Computes the bounds with the masks shuffled among runs, which leaves the plug-in bias."""
    rng = np.random.default_rng(0)
    return [bounds(outcomes.against(rng.permutation(masks))) for _ in range(SHUFFLES)]


def _error_of_pairs(pairs: PerPair) -> Error:
    """Estimates the error from the choice of pairs, by a block jackknife with doubled variance.

    A pair acts twice: it is scored, and it trains the models that the others are scored with. The
    jackknife sees only the first, and the second is taken to be as large.
    """
    count = len(pairs.losses)
    blocks = min(PAIR_BLOCKS, count)
    if blocks < 2:
        return UNKNOWN
    kept = (np.arange(count) % blocks != block for block in range(blocks))
    without = np.array([_values(pairs.of_pairs(rows)) for rows in kept])
    return Error(without.std(0) * math.sqrt(2 * (blocks - 1)), blocks - 1)


def _error_of_runs(masks: np.ndarray, outcomes: Outcomes) -> Error:
    """Estimates the error from the choice of masks, which all pairs share and their spread hides.

    It is a jackknife over blocks of runs, taken on several parts of the pairs. What the parts do
    not have in common is each pair's own noise, which `_error_of_pairs` has counted.
    """
    runs, count = masks.shape
    blocks = min(RUN_BLOCKS, runs)
    parts = min(PARTS, count)
    if parts < 2:
        return UNKNOWN
    table = []
    for block in range(blocks):
        kept = np.arange(runs) % blocks != block
        pairs = outcomes.of_runs(kept).against(masks[kept])
        table.append([_values(pairs.of_pairs(slice(part, None, parts))) for part in range(parts)])
    moves = np.array(table) - np.mean(table, 0)
    in_common = np.square(moves.mean(1)) - moves.var(1, ddof=1) / parts
    return Error(np.sqrt((blocks - 1) * in_common.mean(0).clip(min=0)), blocks - 1)


def _values(pairs: PerPair) -> list[float]:
    return list(bounds(pairs).values())


def _ranks(values: np.ndarray) -> np.ndarray:
    """Numbers each column's distinct values from 0, so that there are no more than its rows."""
    by_pair = np.ascontiguousarray(values.T)
    order = by_pair.argsort(1)
    in_order = np.take_along_axis(by_pair, order, 1)
    is_new = np.diff(in_order, axis=1, prepend=in_order[:, :1]) != 0
    ranks = np.empty_like(order)
    np.put_along_axis(ranks, order, is_new.cumsum(1), 1)
    return np.ascontiguousarray(ranks.T)
