"""bounds.csv, splits.csv and noise.csv, from the summaries of a study's cells."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from genbounds.core.files import write_text
from genbounds.core.intervals import column_names
from genbounds.families.sgd.formulas.rows import COLUMNS, DETAILS, Row
from genbounds.families.sgd.quantities import IN_ERROR, description, is_of_the_gap
from genbounds.families.sgd.study.settings import DEFAULTS
from genbounds.families.sgd.study.summaries.outline import PlacedCell, Results
from genbounds.families.sgd.study.summaries.summary import LACKS_EXACT_BOUNDS
from genbounds.report.markup import csv_text
from genbounds.report.quantities import ERROR

COORDINATES = (
    *("dataset", "model", "lr", "batch_size", "label_noise", "width", "depth", "weight_decay"),
    *("data_usage", "weight_scale", "bias", "loss", "n", "epochs", "seed", "splits"),
)
"""Other settings get a column when some cell has changed them."""


def bounds_table(results: Results) -> pd.DataFrame:
    """One row per (cell, bound, λ). A diverged cell has its rows, with no values."""
    changed = [name for cell in results.cells for name in _changed(cell.summary.settings)]
    arm = ["arm"] if any(cell.arm for cell in results.cells) else []
    coordinates = list(dict.fromkeys([*arm, *COORDINATES, *changed]))
    rows = []
    for cell in results.cells:
        shared = _cell_columns(cell, coordinates)
        for row in cell.summary.bounds:
            lam = math.nan if row.lam is None else row.lam
            names = {"bound": row.bound, "lam": lam, "converged": row.converged}
            found: Row = shared | names | description(row.bound) | row.numbers | row.details
            rows.append(found | {"vacuous": found.get("value", math.nan) >= _limit(cell, found)})
    outcome = ["status", "train_accuracy", "test_accuracy"]
    own = (name for cell in results.cells for row in cell.summary.bounds for name in row.details)
    details = dict.fromkeys([*DETAILS, *own])
    columns = ["cell_id", *coordinates, *outcome, *COLUMNS, *details, "vacuous", "steps", "sweeps"]
    table = pd.DataFrame(rows, columns=[*columns, "warnings"])
    return table.assign(preset=results.preset, note=results.note)


def snapshots_table(results: Results) -> pd.DataFrame:
    """The cells are snapshots. That of the last epoch is the trained cell itself."""
    table = bounds_table(results)
    epochs = {
        cell.summary.cell_id: cell.summary.settings.get("epoch") or cell.summary.settings["epochs"]
        for cell in results.cells
    }
    table = table.drop(columns="epoch", errors="ignore")
    table.insert(table.columns.get_loc("status"), "epoch", table.cell_id.map(epochs))
    return table


def with_terms(results: Results) -> pd.DataFrame:
    """`bounds_table` with what the claims need of each row: its `terms` and its noise `curve`."""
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
    """One row per split at the trained weights (`lam` is empty), and one at each W + ΔG."""
    rows = [
        {"cell_id": cell.summary.cell_id, "split": row.split, "lam": math.nan}
        | row.model_dump(exclude_none=True)
        for cell in results.cells
        for row in cell.summary.splits
    ]
    return pd.DataFrame(rows)


def noise_table(results: Results) -> pd.DataFrame:
    """One row per cell, exact bound and scale of the noise."""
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


def _limit(cell: PlacedCell, row: Row) -> float:
    """The largest value that the row's gap can have. A bound at or above it says nothing."""
    if row["bound"] in IN_ERROR:
        return 1
    terms = cell.summary.bounds[0].terms
    if not is_of_the_gap(row) or terms is None:
        return math.inf
    return 2 * math.sqrt(terms.factor * cell.summary.n)  # the factor is (cap / 2)² / n


def _changed(settings: dict[str, Any]) -> list[str]:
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
