"""Makes figures and tables without a cache: from a bounds.csv, or from summaries."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from genbounds.core.data.tables.sheets import read_sheet
from genbounds.core.errors import InputError
from genbounds.core.intervals import column_names
from genbounds.core.system import write_text
from genbounds.families.sgd import catalogue
from genbounds.families.sgd.catalogue import BUILT_IN
from genbounds.families.sgd.figures import selection, tables
from genbounds.families.sgd.figures.claims_page import claims_page
from genbounds.families.sgd.figures.finding import write_finding
from genbounds.families.sgd.figures.sweeps import draw, draw_snapshots
from genbounds.families.sgd.figures.tables import mean_noise, write_table_1
from genbounds.families.sgd.formulas.rows import ESTIMATES
from genbounds.families.sgd.quantities import DESCRIPTION, common_columns, loss_name, quantity_of
from genbounds.families.sgd.summaries.released import with_intervals
from genbounds.families.sgd.summaries.summary import Results
from genbounds.report import style
from genbounds.report.tables import csv_text, result_row

MAX_BYTES = 100_000_000
REQUIRED = ("cell_id", "dataset", "lr", "batch_size", "status", "bound", "lam", "value", "gap")
TERMS = ("trajectory", "flatness", "penalty", "gap", "cross_gap", "excess")
ERRORS = ("stderr", *(f"{name}_stderr" for name in (*TERMS, "split", "gap_split")))
ENDS = tuple(end for name in ESTIMATES for end in column_names(name)[2:])
RESULTS = ("lam", "value", "sigma2", *TERMS, *ERRORS, *ENDS)
SWEPT_ALONE = ("label_noise", "width", "depth", "weight_decay", "data_usage")
NUMERIC = (*RESULTS, "lr", "batch_size", "weight_scale", *SWEPT_ALONE)
ALLOWED_VALUES = {
    "status": ("ok", "low_accuracy", "diverged"),
    "converged": ("true", "false", "1", "0"),
}
NOT_SETTINGS = {
    *RESULTS,
    *ALLOWED_VALUES,
    *DESCRIPTION,
    "bound",
    "train_accuracy",
    "test_accuracy",
    "steps",
    "sweeps",
    "preset",
    "note",
    "warnings",
    "form",
    "vacuous",
}


def redraw(path: Path, folder: Path) -> Iterator[Path]:
    """Redraws the figures and Table 1 from a results table, and yields each file that it writes."""
    table = read_bounds(path)
    sweeps = selection.sweeps_of(table)
    if not sweeps or not all(re.fullmatch(r"\w+/\w+", sweep) for sweep in sweeps):
        raise InputError(f"{path}: the sweeps column should list names such as mnist/grid")
    if "epoch" in table:
        paths = style.images(folder / "figures" / "figure_snapshots")
        draw_snapshots(table, paths)
        yield from paths
    else:
        yield from _figures_and_table_1(table, folder)


def write_results(results: Results, folder: Path) -> Iterator[Path]:
    """Writes what the targets `figures` and `claims` do, and yields each file."""
    paths = [folder / name for name in catalogue.TABLES]
    tables.write_tables(results, *paths)
    yield from paths
    write_text(folder / catalogue.NOISE, csv_text(tables.noise_table(results)))
    yield folder / catalogue.NOISE
    claims = folder / catalogue.CLAIMS
    write_text(claims, claims_page(tables.with_terms(results)))
    yield claims
    write_finding(results, paths := [folder / name for name in catalogue.FINDING])
    yield from paths
    yield from _figures_and_table_1(tables.bounds_table(results), folder)


def _figures_and_table_1(table: pd.DataFrame, folder: Path) -> Iterator[Path]:
    sweeps = selection.sweeps_of(table)
    further = [
        bound
        for bound in dict.fromkeys(map(catalogue.owner, table.bound))
        if bound not in catalogue.BUILT_IN
    ]
    figures = catalogue.figures(sweeps, further)
    is_the_papers = catalogue.is_paper_study(table.preset.iloc[0], figures)
    for figure in figures:
        present = {
            catalogue.owner(bound)
            for sweep in figure.sweeps
            for bound in selection.sweep_rows(table, sweep).bound
        }
        figure = figure._replace(bounds=tuple(bound for bound in figure.bounds if bound in present))
        if figure.bounds or (figure.kind == "schematic" and is_the_papers):
            paths = [folder / name for name in figure.outputs]
            draw(figure, table, paths)
            yield from paths
    if not mean_noise(table).empty:
        write_table_1(table, folder)
        yield from (folder / name for name in catalogue.TABLE_1)


def read_bounds(path: Path) -> pd.DataFrame:
    """Reads and validates a bounds.csv, which a spreadsheet may have saved."""
    table = _read_text(path)
    if missing := [name for name in REQUIRED if name not in table]:
        raise InputError(f"{path} lacks the columns {', '.join(missing)}")
    has_intervals = "low" in table
    defaults = {"loss": "capped", "converged": "true", "preset": "unknown", "note": ""}
    defaults |= dict.fromkeys(RESULTS, "")
    table = table.assign(**{name: value for name, value in defaults.items() if name not in table})
    for name in ("status", "converged", "bound", "loss", "bias", "sweeps"):
        if name in table:
            table[name] = table[name].str.lower()
    for name, allowed in ALLOWED_VALUES.items():
        _validate_column(
            path, table[name], ~table[name].isin(allowed), f"one of {', '.join(allowed)}"
        )
    table["converged"] = table.converged.isin(["true", "1"])
    if "vacuous" in table:
        table["vacuous"] = table.vacuous.str.lower().isin(["true", "1"])
    for name in table.columns.intersection(NUMERIC):
        numbers = pd.to_numeric(table[name].str.replace("−", "-"), errors="coerce")
        blank = table[name].str.lower().isin(["", "nan", "na"]) & (name in RESULTS)
        _validate_column(
            path, table[name], numbers.isna() & ~blank, "a number with a decimal point"
        )
        table[name] = numbers
    measured = (table.status != "diverged") & table.bound.isin(BUILT_IN)
    _validate_column(path, table.value, measured & table.value.isna(), "a number")
    table = table.drop_duplicates()
    if not has_intervals and "splits" in table:
        splits = pd.to_numeric(table.splits, errors="coerce")
        table = pd.DataFrame(map(with_intervals, table.to_dict("records"), splits), table.index)
    _validate_column(
        path, table.cell_id, table.duplicated(["cell_id", "bound", "lam"]), "once per bound and λ"
    )
    settings = [
        name for name in table if name not in NOT_SETTINGS and not name.startswith("bound_args.")
    ]
    table = table[[*settings, "status", *table.columns.drop([*settings, "status"])]]
    return table if "sweeps" in table else table.assign(sweeps=_infer_sweeps(table))


def _read_text(path: Path) -> pd.DataFrame:
    """Reads a table with every entry as text, indexed by line number."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: a results table may have up to {MAX_BYTES:,} bytes")
    cells = read_sheet(path, ["cell_id"], lambda remark: None, as_text=["*"]).cells
    table = cells.rename(columns=str.lower).drop(columns="unnamed: 0", errors="ignore")
    table = table.fillna("").astype(str).map(str.strip)
    return table.replace(r"^'(?=[=+@-])", "", regex=True)


def _validate_column(path: Path, column: pd.Series, wrong: pd.Series, expected: str) -> None:
    if wrong.any():
        line = wrong.idxmax()
        raise InputError(
            f"{path}, line {line}: {column.name} is {column[line]!r}; it should be {expected}"
        )


def _infer_sweeps(table: pd.DataFrame) -> pd.Series:
    """Infers the paper's sweeps, around the commonest value of each setting on each data set."""
    names = pd.Series("", table.index)
    moves = {"grid": ["lr", "batch_size"], **{name: [name] for name in SWEPT_ALONE}}
    for dataset, rows in table.groupby("dataset"):
        settings = rows.columns[: rows.columns.get_loc("status")].drop(["cell_id", "n"], "ignore")
        differs = rows[settings] != rows.drop_duplicates("cell_id")[settings].mode().iloc[0]
        experiment = "".join(c if c.isalnum() else "_" for c in dataset.lower())
        for sweep, free in (moves | {"weight_scale": ["weight_scale", "loss", "bias"]}).items():
            in_sweep = ~differs.drop(columns=free, errors="ignore").any(axis=1)
            if sweep == "weight_scale" and "bias" in rows and rows.bias.nunique() > 1:
                in_sweep &= rows.bias == "false"
            if (
                rows[in_sweep].filter(free[:1] if sweep == "weight_scale" else free).nunique().max()
                > 1
            ):
                names[rows.index[in_sweep]] += f" {experiment}/{sweep}"
        base = rows.index[~differs.any(axis=1)]
        names[base] += f" {experiment}/base"
    return names.str.strip()


def as_results(table: pd.DataFrame) -> list[dict[str, Any]]:
    """Converts the rows of a bounds.csv to rows of the common table. Their other columns stay."""
    rows = table.to_dict("records")
    if "low" not in table and "splits" in table:
        rows = [with_intervals(row, row["splits"]) for row in rows]
    has_finer_gap = "cross_gap" in table and table.cross_gap[table.value.notna()].notna().all()
    gap = "cross_gap" if has_finer_gap else "gap"
    found = []
    for row in rows:
        words = {name: text for name, text in row.items() if isinstance(text, str) and text}
        loss = loss_name(words.get("loss", "capped"), words.get("criterion", "cross_entropy"))
        found.append(result_row("sgd", quantity_of(words, loss), row | common_columns(row, gap)))
    return found
