"""Builds the SGD tables from the summaries of a study's cells.

They are bounds.csv, snapshots.csv, splits.csv, noise.csv and Table 1, which has the mean of σ*²
over each sweep's cells beside the values that the paper prints.
"""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from genbounds.core.intervals import column_names
from genbounds.core.system import write_text
from genbounds.families.sgd.catalogue import BUILT_IN, table_1_sweeps
from genbounds.families.sgd.cell_settings import DEFAULTS
from genbounds.families.sgd.figures import looks, selection
from genbounds.families.sgd.formulas.rows import COLUMNS, DETAILS, Row
from genbounds.families.sgd.quantities import IN_ERROR, description, is_of_the_gap
from genbounds.families.sgd.summaries.summary import LACKS_EXACT_BOUNDS, PlacedCell, Results
from genbounds.report import appearance, style, tables
from genbounds.report.quantities import ERROR
from genbounds.report.settings import Appearance
from genbounds.report.tables import csv_text

COORDINATES = (
    *("dataset", "model", "lr", "batch_size", "label_noise", "width", "depth", "weight_decay"),
    *("data_usage", "weight_scale", "bias", "loss", "n", "epochs", "seed", "splits"),
)
"""The settings that always have a column. Others get one when some cell has changed them."""

UNIT = 1e-9
_ORDER = ("wang_mao", "neu_isotropic", "wang_mao_pop", "neu_isotropic_pop", "omniscient")
_PRINTED_SWEEPS = ("grid", "label_noise", "width", "weight_decay")
_PRINTED = {
    "Prop. 1": (15381.627, 15372.131, 19904.060, 17674.105),
    "Prop. 2": (1434.559, 1278.293, 1660.805, 1341.889),
    "Prop. 1, population Hessian": (6659.479, 6572.998, 9175.748, 9149.648),
    "Prop. 2, population Hessian": (676.226, 545.839, 767.169, 643.772),
    "Thm. 2, λ = 1": (291.674, 595.630, 303.843, 307.434),
    "Thm. 2, λ = 10³": (4.354, 6.269, 3.866, 3.167),
    "Thm. 2, λ = 10⁹": (0.193, 0.204, 0.244, 0.167),
}
"""Table 1 of Peng et al. 2025, for CIFAR-10, in units of UNIT."""


def bounds_table(results: Results) -> pd.DataFrame:
    """Builds bounds.csv, with a row per (cell, bound, λ). A diverged cell's rows have no values."""
    changed = [name for cell in results.cells for name in _changed_settings(cell.summary.settings)]
    arm = ["arm"] if any(cell.arm for cell in results.cells) else []
    coordinates = list(dict.fromkeys([*arm, *COORDINATES, *changed]))
    rows = []
    for cell in results.cells:
        shared = _cell_columns(cell, coordinates)
        for row in cell.summary.bounds:
            lam = math.nan if row.lam is None else row.lam
            names = {"bound": row.bound, "lam": lam, "converged": row.converged}
            found: Row = shared | names | description(row.bound) | row.numbers | row.details
            rows.append(
                found | {"vacuous": found.get("value", math.nan) >= _largest_gap(cell, found)}
            )
    outcome = ["status", "train_accuracy", "test_accuracy"]
    own = (name for cell in results.cells for row in cell.summary.bounds for name in row.details)
    details = dict.fromkeys([*DETAILS, *own])
    columns = ["cell_id", *coordinates, *outcome, *COLUMNS, *details, "vacuous", "steps", "sweeps"]
    table = pd.DataFrame(rows, columns=[*columns, "warnings"])
    return table.assign(preset=results.preset, note=results.note)


def snapshots_table(results: Results) -> pd.DataFrame:
    """Builds snapshots.csv, whose cells are snapshots. The last epoch's is the trained cell."""
    table = bounds_table(results)
    epochs = {
        cell.summary.cell_id: cell.summary.settings.get("epoch") or cell.summary.settings["epochs"]
        for cell in results.cells
    }
    table = table.drop(columns="epoch", errors="ignore")
    table.insert(table.columns.get_loc("status"), "epoch", table.cell_id.map(epochs))
    return table


def with_terms(results: Results) -> pd.DataFrame:
    """Returns `bounds_table` with what the claims need of each row: `terms` and a noise `curve`."""
    terms = []
    curves = []
    for cell in results.cells:
        by_name = {(curve.bound, curve.lam): curve.columns for curve in cell.summary.noise}
        terms += [row.terms for row in cell.summary.bounds]
        curves += [by_name.get((row.bound, row.lam)) for row in cell.summary.bounds]
    return bounds_table(results).assign(
        terms=pd.Series(terms, dtype=object), curve=pd.Series(curves, dtype=object)
    )


def splits_table(results: Results) -> pd.DataFrame:
    """Builds splits.csv: a row per split at the trained weights (no `lam`), and at each W + ΔG."""
    rows = [
        {"cell_id": cell.summary.cell_id, "split": row.split, "lam": math.nan}
        | row.model_dump(exclude_none=True)
        for cell in results.cells
        for row in cell.summary.splits
    ]
    return pd.DataFrame(rows)


def noise_table(results: Results) -> pd.DataFrame:
    """Builds noise.csv, with a row per cell, exact bound and scale of the noise."""
    rows = []
    for cell in results.cells:
        by_name = {(row.bound, row.lam): row for row in cell.summary.bounds}
        for curve in cell.summary.noise:
            names = {"cell_id": cell.summary.cell_id, "bound": curve.bound, "lam": curve.lam}
            names["loss"] = ERROR if curve.bound in IN_ERROR else cell.summary.settings["loss"]
            gap = {"cross_gap": by_name[curve.bound, curve.lam].numbers["cross_gap"]}
            points = zip(*curve.columns.values(), strict=True)
            rows += [names | dict(zip(curve.columns, one, strict=True)) | gap for one in points]
    numbers = ["lam", "noise", "information", "train_rise", "probe_rise"]
    numbers += [*column_names("label_free"), *column_names("full"), "cross_gap"]
    table = pd.DataFrame(rows, columns=["cell_id", "bound", "loss", *numbers])
    return table.astype(dict.fromkeys(numbers, float))


def write_tables(results: Results, bounds_path: Path, splits_path: Path) -> None:
    write_text(bounds_path, csv_text(bounds_table(results)))
    write_text(splits_path, csv_text(splits_table(results)))


def _largest_gap(cell: PlacedCell, row: Row) -> float:
    """Returns the largest value that the row's gap can have. A bound at or above it is vacuous."""
    if row["bound"] in IN_ERROR:
        return 1
    terms = cell.summary.bounds[0].terms
    if not is_of_the_gap(row) or terms is None:
        return math.inf
    return 2 * math.sqrt(terms.factor * cell.summary.n)  # the factor is (cap / 2)² / n


def _changed_settings(settings: dict[str, Any]) -> list[str]:
    return [
        name
        for name, value in settings.items()
        if name != "lambdas" and (name not in DEFAULTS or value != DEFAULTS[name])
    ]


def _cell_columns(cell: PlacedCell, coordinates: Sequence[str]) -> Row:
    summary = cell.summary
    settings = DEFAULTS | summary.settings | {"n": summary.n, "arm": cell.arm}
    columns: Row = {name: _plain(settings.get(name)) for name in coordinates}
    columns["cell_id"] = summary.cell_id
    columns["steps"] = summary.steps
    columns["sweeps"] = " ".join(cell.sweeps)
    lacking = [] if summary.keys.has_exact_bounds() else [LACKS_EXACT_BOUNDS]
    columns["warnings"] = "; ".join(summary.warnings + lacking)
    if summary.diverged:
        return columns | {"status": "diverged"}
    if summary.train_accuracy is None:
        return columns | {"status": "ok"}
    columns["status"] = "ok" if summary.train_accuracy >= cell.min_accuracy else "low_accuracy"
    columns["train_accuracy"] = summary.train_accuracy
    columns["test_accuracy"] = summary.test_accuracy
    return columns


def _plain(value: Any) -> Any:
    return "unset" if value is None else str(value) if isinstance(value, list | dict) else value


def mean_noise(table: pd.DataFrame) -> pd.DataFrame:
    """Averages σ*² over each sweep's cells, with a row per (bound, λ, sweep)."""
    further = table[table.sigma2.notna() & ~table.bound.isin(BUILT_IN)].bound.unique()
    rows = []
    for sweep in table_1_sweeps(selection.sweeps_of(table)):
        cells = selection.sweep_rows(table, sweep)
        for bound, lam, group in selection.series(cells, [*_ORDER, *further]):
            kept = selection.usable(group, sweep)
            row = {
                "bound": bound,
                "lam": lam,
                "sweep": sweep,
                "dataset": group.dataset.iloc[0],
                "cells": len(kept),
                "sigma2": kept.sigma2.mean(),
                "printed_sigma2_cifar10": _printed(bound, lam, sweep),
            }
            rows.append(row)
    return pd.DataFrame(rows)


def _printed(bound: str, lam: float, sweep: str) -> float:
    """Looks up the paper's value, if it has one."""
    experiment, _, name = sweep.partition("/")
    with appearance.using(Appearance()):  # the paper's names, whatever the user calls them
        values = _PRINTED.get(looks.short_name(bound, lam))
    if not values or experiment not in ("cifar10", "mnist") or name not in _PRINTED_SWEEPS:
        return math.nan
    return round(values[_PRINTED_SWEEPS.index(name)] * UNIT, 12)


def write_table_1(table: pd.DataFrame, folder: Path) -> None:
    means = mean_noise(table)
    sweeps = list(means.sweep.unique())
    several = len({sweep.partition("/")[0] for sweep in sweeps}) > 1
    shown: dict[str, dict[str, str]] = {}
    for row in means.itertuples():
        text = tables.number_text(row.sigma2 / UNIT, digits=4) or "none"
        if not math.isnan(row.printed_sigma2_cifar10):
            text += f" ({row.printed_sigma2_cifar10 / UNIT:.3f})"
        heading = row.sweep if several else style.setting_name(row.sweep.partition("/")[2])
        shown.setdefault(looks.short_name(row.bound, row.lam), {})[heading] = text
    wide = (
        pd.DataFrame.from_dict(shown, orient="index").fillna("").rename_axis("bound").reset_index()
    )

    data = selection.data_names(table, sweeps)
    counts = ", ".join(map(str, means.groupby("sweep", sort=False).cells.max()))
    sentences = [
        f"The mean over each sweep on {data} of the σ² that is optimal in the paper's "
        "approximation, in units of 10⁻⁹.",
        f"Cells in each column: {counts}.",
    ]
    if means.printed_sigma2_cifar10.notna().any():
        other = "" if data == "CIFAR-10" else f", which are for CIFAR-10 and not {data}"
        sentences.append(f"In brackets are the values that Peng et al. print{other}.")
    sentences.append(selection.table_origin(table))
    averaged = pd.concat([selection.sweep_rows(table, sweep) for sweep in sweeps])
    sentences += selection.missed_tolerances(averaged)
    caption = " ".join([*sentences, *selection.left_out(table, sweeps)])
    write_text(folder / "table_1.csv", tables.csv_text(means))
    write_text(folder / "table_1.tex", tables.latex_table(wide, caption, "noise"))
    page = f"# Table 1\n\n{tables.markdown_text(caption)}\n\n{tables.markdown_table(wide)}\n"
    write_text(folder / "table_1.md", page)
