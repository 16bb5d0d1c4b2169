"""The plug-in mutual information between each pair's mask bit and what the model did on the pair.

Arrays have a row for each run and a column for each pair. Nothing loops over pairs or classes.
"""

import copy
from typing import NamedTuple

import numpy as np
from scipy.special import xlogy


class PerPair(NamedTuple):
    """Every bound is a function of the means of these, or of their roots."""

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
    """What the runs predicted, reduced so that any masks can be set against it."""

    def __init__(self, predictions: np.ndarray, labels: np.ndarray) -> None:
        wrong = (predictions != labels).view(np.uint8)
        self._losses = 2 * wrong[..., 0] + wrong[..., 1]
        self._runs, self._pairs = self._losses.shape
        self._kinds = _ranks(predictions[..., 0] * (predictions.max() + 1) + predictions[..., 1])
        counts = np.arange(self._runs + 1)
        self._c_log_c = xlogy(counts, counts)

    def of_runs(self, runs: np.ndarray) -> "Outcomes":
        """Only those runs."""
        fewer = copy.copy(self)
        fewer._losses = self._losses[runs]
        fewer._kinds = self._kinds[runs]
        fewer._runs = len(fewer._losses)
        return fewer

    def against(self, masks: np.ndarray) -> PerPair:
        by_losses = self._table(self._losses, masks, 4)
        neither, second, first, both = by_losses
        first_loss = self._information(np.stack([neither + second, first + both]))
        second_loss = self._information(np.stack([neither + first, second + both]))
        return PerPair(
            predictions=self._information(self._table(self._kinds, masks, self._kinds.max() + 1)),
            losses=self._information(by_losses),
            difference=self._information(np.stack([neither + both, second, first])),
            single=(first_loss + second_loss) / 2,
            squared_difference=(first + second).sum(0) / self._runs,
            train_error=(first[0] + second[1] + both.sum(0)) / self._runs,
            test_error=(first[1] + second[0] + both.sum(0)) / self._runs,
        )

    def _table(self, values: np.ndarray, masks: np.ndarray, size: int) -> np.ndarray:
        """Counts of runs, by value, mask bit and pair."""
        cells = (2 * values.astype(np.intp) + masks) * self._pairs + np.arange(self._pairs)
        counts = np.bincount(cells.ravel(), minlength=2 * int(size) * self._pairs)
        return counts.reshape(-1, 2, self._pairs)

    def _information(self, table: np.ndarray) -> np.ndarray:
        """H(value) + H(U) − H(value, U)."""
        c_log_c = self._c_log_c
        joint = c_log_c[table].sum((0, 1))
        margins = c_log_c[table[:, 0] + table[:, 1]].sum(0) + c_log_c[table.sum(0)].sum(0)
        information = (joint - margins + c_log_c[self._runs]) / self._runs
        return np.where(information > 1e-13, information, 0)  # a root would magnify rounding


def _ranks(values: np.ndarray) -> np.ndarray:
    """Numbers each column's distinct values from 0, so that there are no more than its rows."""
    by_pair = np.ascontiguousarray(values.T)
    order = by_pair.argsort(1)
    in_order = np.take_along_axis(by_pair, order, 1)
    is_new = np.diff(in_order, axis=1, prepend=in_order[:, :1]) != 0
    ranks = np.empty_like(order)
    np.put_along_axis(ranks, order, is_new.cumsum(1), 1)
    return np.ascontiguousarray(ranks.T)
