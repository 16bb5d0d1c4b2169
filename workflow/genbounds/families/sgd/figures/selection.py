"""Selects and averages a results table's rows for a figure, and describes what was left out."""

import math
from collections.abc import Iterable

import numpy as np
import pandas as pd

from genbounds.core.intervals import Estimate, mean_over_seeds
from genbounds.families.sgd.catalogue import owner
from genbounds.report.style import BARS, data_name, number, origin, setting_name, shortened

SIZES = {"data_usage", "train_size", "splits", "dataset", "source", "classes"}
"""The settings that determine n, so that n is not swept where one of them varies."""
GAP_SOURCES = {
    "cross_gap": "The gap is a model's loss on other models' training sets minus that on its own.",
    "gap": "The gap is a model's loss on the test set, minus that on its training set.",
}
SEEDS_NOTE = "Points are means over seeds, whose error includes what the seeds share."
AVERAGED = ("value", "gap", "trajectory", "flatness", "penalty")


def sweeps_of(table: pd.DataFrame) -> list[str]:
    return list(dict.fromkeys(" ".join(table.sweeps).split()))


def sweep_rows(table: pd.DataFrame, sweep: str) -> pd.DataFrame:
    return table[[sweep in names.split() for names in table.sweeps]]


def experiments_of(table: pd.DataFrame) -> list[str]:
    return list(dict.fromkeys(sweep.partition("/")[0] for sweep in sweeps_of(table)))


def experiment_rows(table: pd.DataFrame, experiment: str) -> pd.DataFrame:
    return table[[f" {experiment}/" in f" {names}" for names in table.sweeps]]


def finest_gap(rows: pd.DataFrame) -> str:
    """Names the column of the best gap that every cell has. An older table has only `gap`."""
    measured = rows[rows.status != "diverged"]
    return "cross_gap" if measured.cross_gap.notna().all() else "gap"


def with_gap(rows: pd.DataFrame, column: str) -> pd.DataFrame:
    """Puts the estimate in `column`, with its errors, in the place of `gap`."""
    return rows.assign(**Estimate.in_columns(rows, column).columns("gap"))


def usable(rows: pd.DataFrame, sweep: str) -> pd.DataFrame:
    """Drops the cells that diverged and, in a grid, those of low training accuracy.

    Other sweeps keep the latter, because noisy labels are meant to be hard to fit.
    """
    return rows[rows.status.isin(["ok"] if sweep.endswith("/grid") else ["ok", "low_accuracy"])]


def swept(rows: pd.DataFrame) -> list[str]:
    """Lists the settings that vary among the rows. The last is the one for a horizontal axis."""
    coordinates = rows.columns[: rows.columns.get_loc("status")]
    varying = [name for name in coordinates if name != "cell_id" and rows[name].nunique() > 1]
    if "arm" in varying and rows.arm.fillna("").eq("").any():  # of another sweep
        varying.remove("arm")
    if "arm" in varying:  # its name stands for its settings
        within = rows.groupby("arm")[[name for name in varying if name != "arm"]].nunique().max()
        varying = ["arm", *within.index[within > 1]]
    if SIZES.intersection(varying):
        varying = [name for name in varying if name != "n"]
    if "model" in varying:  # each model has its own default width
        varying = [
            n for n in varying if n != "width" or rows.groupby("model").width.nunique().max() > 1
        ]
    return sorted(varying, key=lambda name: (name == "batch_size", rows[name].dtype.kind in "if"))


def alike(rows: pd.DataFrame, setting: str) -> np.ndarray:
    """Labels the rows so that those which differ in nothing but this setting share a label."""
    others = [name for name in swept(rows) if name != setting]
    return np.array([repr(list(values)) for values in rows[others].astype(str).to_numpy()], str)


def typed(rows: pd.DataFrame) -> pd.DataFrame:
    """Restores the columns that are numeric here, though text in other rows of the table."""

    def convert(column: pd.Series) -> pd.Series:
        numbers = pd.to_numeric(column, errors="coerce")
        return numbers if numbers.notna().all() and column.dtype.kind == "O" else column

    coordinates = rows.columns[1 : rows.columns.get_loc("status")]
    return rows.assign(**{name: convert(rows[name]) for name in coordinates})


def bound_rows(rows: pd.DataFrame, bound: str) -> pd.DataFrame:
    """Selects a bound's row for each cell: for Theorem 2, that of the largest λ."""
    rows = rows[rows.bound == bound]
    return rows if rows.lam.isna().all() else rows[rows.lam == rows.lam.max()]


def expand_bounds(table: pd.DataFrame, bounds: Iterable[str]) -> tuple[str, ...]:
    """Replaces each of the user's bounds that has several named values by their names."""
    names = table[table.status != "diverged"].bound.unique()
    parts = {bound: [name for name in names if bound in (name, owner(name))] for bound in bounds}
    return tuple(name for bound, found in parts.items() for name in found or [bound])


def series(rows: pd.DataFrame, bounds: Iterable[str]) -> list[tuple[str, float, pd.DataFrame]]:
    """Groups the rows by bound, and for Theorem 2 by λ."""
    return [
        (bound, float(lam) if pd.notna(lam) else math.nan, group)
        for bound in bounds
        for lam, group in rows[rows.bound == bound].groupby("lam", dropna=False)
    ]


def coordinates(row: pd.Series, settings: Iterable[str], rows: pd.DataFrame) -> str:
    """Names one of the rows by these settings."""
    named = ((setting_name(name), _value(row[name], rows[name])) for name in settings)
    return ", ".join(value if name == "arm" else f"{name} {value}" for name, value in named)


def _value(value: object, column: pd.Series) -> str:
    texts = list(dict.fromkeys(number(one, beside=column) for one in (value, *column.unique())))
    return shortened(texts)[0]


def left_out(table: pd.DataFrame, sweeps: Iterable[str]) -> list[str]:
    """Names the cells that are left out, in one sentence for each reason."""
    cells: dict[str, list[str]] = {}
    for sweep in sweeps:
        rows = typed(sweep_rows(table, sweep))
        settings = swept(rows) or ["lr"]
        for _, row in rows.drop(usable(rows, sweep).index).drop_duplicates("cell_id").iterrows():
            reason = "diverged" if row.status == "diverged" else "low training accuracy"
            cells.setdefault(reason, []).append(coordinates(row, settings, rows))
    return [f"Left out ({reason}): {'; '.join(names)}." for reason, names in cells.items()]


def missed_tolerances(rows: pd.DataFrame) -> list[str]:
    """Returns a sentence that counts the cells which have not converged, if there are any."""
    missed = rows[(rows.status != "diverged") & ~rows.converged.astype(bool)]
    if missed.empty:
        return []
    return [
        f"In {missed.cell_id.nunique()} of the cells an estimator stopped before it reached its "
        "tolerance."
    ]


def vacuous(rows: pd.DataFrame) -> list[str]:
    """Returns a sentence about the vacuous values, if there are any."""
    if "vacuous" not in rows or not rows.vacuous.any():
        return []
    infinite = np.isinf(rows.value).sum()
    return [
        "A ringed point is vacuous: it is above the largest gap that there can be."
        + (f" {infinite} of the values are infinite, and are not drawn." if infinite else "")
    ]


def table_origin(table: pd.DataFrame) -> str:
    return origin(table.preset.iloc[0], table.note.iloc[0])


def footer(rows: pd.DataFrame, sweeps: Iterable[str], bounds: Iterable[str]) -> str:
    """Returns the footer for a figure of these rows."""
    sources = f"{table_origin(rows)} {GAP_SOURCES[finest_gap(rows)]} {BARS}"
    drawn = rows[rows.bound.isin([*bounds])]
    first_line = " ".join([sources, *missed_tolerances(drawn), *vacuous(drawn)])
    return "\n".join([first_line, *left_out(rows, sweeps)])


def data_names(table: pd.DataFrame, sweeps: Iterable[str]) -> str:
    names = (name for sweep in sweeps for name in sweep_rows(table, sweep).dataset)
    return " and ".join(map(data_name, dict.fromkeys(names)))


def has_several_seeds(rows: pd.DataFrame) -> bool:
    """Whether there are seeds to average. A sweep of the seed alone has it for its axis instead."""
    settings = swept(rows)
    return "seed" in settings and len(settings) > 1


def averaged(rows: pd.DataFrame, sweep: str) -> pd.DataFrame:
    """Averages the usable cells that differ only in their seed, for each bound and λ."""
    if not has_several_seeds(rows):
        return rows
    settings = [name for name in swept(rows) if name != "seed"]
    keys = [rows[name].astype(str).fillna("") for name in (*settings, "bound", "lam")]
    means = []
    for _, group in rows.groupby(keys, sort=False):
        kept = usable(group, sweep)
        mean = (kept if len(kept) else group).iloc[:1].copy()
        for name in AVERAGED if len(kept) > 1 else ():
            mean = mean.assign(**mean_over_seeds(Estimate.in_columns(kept, name)).columns(name))
        if "vacuous" in kept and len(kept):
            mean["vacuous"] = kept.vacuous.all() or np.isinf(kept.value).any()
        means.append(mean)
    return pd.concat(means).assign(seed=rows.seed.iloc[0])
