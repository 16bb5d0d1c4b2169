"""One experiment's cells, with the paired draws that the claims are tested on."""

import math

import numpy as np
import pandas as pd

from genbounds.core.intervals import Estimate
from genbounds.core.settings.sources import KNOWN
from genbounds.core.settings.training import MAX_SPLITS
from genbounds.engine.planning.planner import MAX_TRAININGS
from genbounds.families.sgd.formulas.resampling import AS_RUN, DRAWS, Growth, over_seeds, resample
from genbounds.families.sgd.study.figures import selection
from genbounds.report.statistics import Interval, kendall_interval

FITTED = 0.95
"""The training accuracy below which the paper leaves a cell out of its grid (Appendix C.3)."""


class Evidence:
    """`table` is a results table with the columns `terms` and `curve`."""

    def __init__(
        self,
        table: pd.DataFrame,
        experiment: str,
        only_fitted: bool = False,
        growth: Growth = AS_RUN,
    ) -> None:
        self._table = table
        self._experiment = experiment
        self._only_fitted = only_fitted
        self._growth = growth

    def grown(self, growth: Growth) -> "Evidence":
        """The same estimates, with the noise of a larger study."""
        return Evidence(self._table, self._experiment, self._only_fitted, growth)

    @property
    def lambdas(self) -> list[float]:
        return sorted(self._table.lam.dropna().unique())

    def rows(self, bound: str, sweep: str = "grid", lam: float | None = None) -> pd.DataFrame:
        """One row for each of the sweep's cells that counts, in an order that no study changes.

        Other sweeps than the grid include cells that are meant to be hard to fit, as with noisy
        labels. Such a sweep counts as a whole, if any of its cells is fitted. Theorem 2 is taken
        at `lam`, or else at the largest λ.
        """
        name = f"{self._experiment}/{sweep}"
        rows = selection.usable(selection.sweep_rows(self._table, name), name)
        if self._only_fitted:
            fitted = rows.train_accuracy >= FITTED
            rows = rows[fitted if sweep == "grid" else fitted | fitted.any()]
        rows = rows if lam is None else rows[rows.lam == lam]
        rows = selection.typed(selection.bound_rows(rows, bound)).sort_values("cell_id")
        return rows if rows.empty or rows.terms.isna().any() else self._over_seeds(rows)

    def grid_or_base(self, bound: str, lam: float | None = None) -> pd.DataFrame:
        """Returns the rows for a claim that needs no sweep: the grid's, or else the base cell's."""
        has_grid = f"{self._experiment}/grid" in selection.sweeps_of(self._table)
        return self.rows(bound, "grid" if has_grid else "base", lam)

    def scale(self) -> str:
        """Describes the size of the experiment's first cell, to say what a verdict rests on."""
        base = selection.sweep_rows(self._table, f"{self._experiment}/base")
        cells = base if len(base) else selection.experiment_rows(self._table, self._experiment)
        first = cells.iloc[0]
        return f"width {first.width:g}, n = {first.n:,g}"

    def _over_seeds(self, rows: pd.DataFrame) -> pd.DataFrame:
        """One row for all the cells that differ only in their seed."""
        groups = rows.groupby(selection.alike(rows, "seed"), sort=False)
        return groups.head(1).assign(
            terms=[over_seeds([*seeds.terms], self._growth.seeds) for _, seeds in groups],
            cross_gap=groups.cross_gap.mean().to_numpy(),
            seed=0,
        )

    def most_growth(self) -> Growth:
        """How far a study of the paper's data can grow in each way, and still be run."""
        cells = selection.experiment_rows(self._table, self._experiment).drop_duplicates("cell_id")
        data = KNOWN[cells.dataset.iloc[0], "official"]
        splits = min(MAX_SPLITS, data.train_size // cells.n.max()) // cells.splits.max()
        held_out = pd.to_numeric(pd.Series(cells.get("heldout_size")), errors="coerce").max()
        probes = data.heldout_size // held_out if held_out > 0 else 1
        return Growth(int(splits), int(probes), MAX_TRAININGS // int(cells.splits.sum()))

    def narrowed(self, estimate: Estimate) -> Interval:
        """The interval that an estimate would have with the splits of the grown study."""
        value, _, low, high = estimate
        return Interval(
            value, *(value + (end - value) / math.sqrt(self._growth.splits) for end in (low, high))
        )

    def draws(self, rows: pd.DataFrame, column: str) -> np.ndarray:
        """The column as measured and then in each draw, with the rows along the second axis."""
        by_row = [resample(terms, self._growth)[column] for terms in rows.terms]
        return np.reshape(by_row, (len(rows), 1 + DRAWS)).T

    def trend(self, rows: pd.DataFrame, column: str, along: str) -> Interval:
        """τ between a column and a setting, over the pairs of cells that differ only in it."""
        setting = rows[along].to_numpy(float)
        return kendall_interval(self.draws(rows, column), setting, selection.alike(rows, along))

    def agreement(self, rows: pd.DataFrame) -> Interval:
        """τ between a bound and the gap. The bound is taken as the gap plus its excess.

        For Theorem 2, that is `value` without the probe set's sampling error.
        For the others it is `value`.
        """
        gap = self.draws(rows, "cross_gap")
        return kendall_interval(gap + self.draws(rows, "excess"), gap)
