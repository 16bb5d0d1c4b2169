"""bounds.csv and splits.csv, from the summaries of a study's cells."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from genbounds.cache.artifacts import write_text
from genbounds.families.sgd.formulas.rows import COLUMNS, Row
from genbounds.families.sgd.settings import DEFAULTS
from genbounds.families.sgd.summaries.outline import PlacedCell, Results
from genbounds.report.markup import csv_text

COORDINATES = (
    *("dataset", "model", "lr", "batch_size", "label_noise", "width", "depth", "weight_decay"),
    *("data_usage", "weight_scale", "bias", "loss", "n", "epochs", "seed", "splits"),
)
"""Other settings get a column when some cell has changed them."""


def bounds_table(results: Results) -> pd.DataFrame:
    """One row per (cell, bound, λ). A diverged cell has its rows, with no values."""
    changed = [name for cell in results.cells for name in _changed(cell.summary.settings)]
    coordinates = list(dict.fromkeys([*COORDINATES, *changed]))
    rows = []
    for cell in results.cells:
        shared = _cell_columns(cell, coordinates)
        for row in cell.summary.bounds:
            lam = math.nan if row.lam is None else row.lam
            names = {"bound": row.bound, "lam": lam, "converged": row.converged}
            rows.append(shared | names | row.numbers | row.details)
    outcome = ["status", "train_accuracy", "test_accuracy"]
    details = dict.fromkeys(
        k for c in results.cells for row in c.summary.bounds for k in row.details
    )
    columns = ["cell_id", *coordinates, *outcome, *COLUMNS, *details, "steps", "sweeps"]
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
    """`bounds_table` with one more column, which holds what resampling needs of each row."""
    terms = [row.terms for cell in results.cells for row in cell.summary.bounds]
    return bounds_table(results).assign(terms=pd.Series(terms, dtype=object))


def splits_table(results: Results) -> pd.DataFrame:
    """One row per split at the trained weights (`lam` is empty), and one at each W + ΔG."""
    rows = [
        {"cell_id": cell.summary.cell_id, "split": row.split, "lam": math.nan}
        | row.model_dump(exclude_none=True)
        for cell in results.cells
        for row in cell.summary.splits
    ]
    return pd.DataFrame(rows)


def write_tables(results: Results, bounds_path: Path, splits_path: Path) -> None:
    write_text(bounds_path, csv_text(bounds_table(results)))
    write_text(splits_path, csv_text(splits_table(results)))


def _changed(settings: dict[str, Any]) -> list[str]:
    return [
        name
        for name, value in settings.items()
        if name != "lambdas" and (name not in DEFAULTS or value != DEFAULTS[name])
    ]


def _cell_columns(cell: PlacedCell, coordinates: Sequence[str]) -> Row:
    summary = cell.summary
    settings = DEFAULTS | summary.settings | {"n": summary.n}
    columns: Row = {name: _plain(settings.get(name)) for name in coordinates}
    columns["cell_id"] = summary.cell_id
    columns["steps"] = summary.steps
    columns["sweeps"] = " ".join(cell.sweeps)
    columns["warnings"] = "; ".join(summary.warnings)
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
