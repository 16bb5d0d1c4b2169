"""Writes the table of supersample bounds, and their figures against n and against the epoch.

A report's contents are the `Runs` of each experiment and n.
"""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from genbounds.core.digest import key
from genbounds.core.intervals import Estimate
from genbounds.core.system import write_text
from genbounds.engine.planning.family import Report
from genbounds.families.cmi.formulas import Outcomes, supersample_table
from genbounds.families.cmi.plan import SUPERSAMPLE_STRIDE, Runs
from genbounds.families.cmi.quantities import QUANTITIES
from genbounds.report import appearance, style, tables
from genbounds.report.quantities import Number
from genbounds.report.style import origin
from genbounds.report.tables import estimate_text

COLOURS = (
    style.BLUE,
    style.SKY,
    style.GREEN,
    style.PURPLE,
    style.RED,
    style.GREY,
    style.ORANGE,
    style.PINK,
)
MARKERS = "os^"
"""One marker for each bound of a panel, since their lines may coincide."""
PANELS = {
    "Square-root bounds on the gap": ("f_cmi", "e_cmi", "ld_cmi"),
    "Fast-rate bounds on the gap": ("ld_variance", "single_weighted", "single_fast"),
    "Bounds on the test error": ("binary_kl_risk", "binary_js_risk"),
}
CAPTION = (
    "Compare each solid line with the black one, which is the measured gap or error. Where a "
    "dotted line is close to its solid one, the bound is mostly estimation noise, and needs more "
    "models."
)


def draw(report: Report) -> str:
    table = pd.concat([_table(runs) for runs in report.contents], ignore_index=True)
    table["series"] = table.experiment.map(_series_names(report.contents))
    write_cmi(table, report.folder / "cmi", origin(report.preset))
    return "\n".join(
        f"cmi, {row.experiment}, n = {row.n}: gap in error "
        f"{estimate_text(Estimate.in_columns(row, 'measured'))}; "
        f"f-CMI: {estimate_text(Estimate.in_columns(row))}"
        for _, row in at_last_epoch(table).query("quantity == 'f_cmi'").iterrows()
    )


def numbers(report: Report) -> Iterator[Number]:
    """Yields each bound after the last epoch."""
    for runs in report.contents:
        settings = runs.jobs[0].settings
        table = _table(runs)
        for _, row in table[table.epoch == settings.epochs].iterrows():
            yield Number(
                row.quantity,
                **Estimate.in_columns(row).columns(),
                **Estimate.in_columns(row, "measured").columns("measured"),
                dataset=row.dataset,
                n=settings.n,
                cell=runs.experiment,
                learner=settings.learner(),
                converged=not row.diverged_runs,
                jobs=runs.jobs,
            )


def write_cmi(table: pd.DataFrame, folder: Path, origin: str) -> None:
    write_text(folder / "cmi.csv", tables.csv_text(table))
    last = at_last_epoch(table)
    _draw_against(
        last.assign(experiment=last.series), "n", style.images(folder / "against_n"), origin
    )
    largest = table[table.n == table.groupby("experiment").n.transform("max")]
    _draw_against(largest, "epoch", style.images(folder / "against_epoch"), origin)


def at_last_epoch(table: pd.DataFrame) -> pd.DataFrame:
    return table[table.epoch == table.groupby("experiment").epoch.transform("max")]


def _table(runs: Runs) -> pd.DataFrame:
    """Computes the bounds at each recorded epoch, from the stored predictions."""
    settings = runs.jobs[0].settings
    by_supersample = itertools.groupby(runs.jobs, lambda job: job.part // SUPERSAMPLE_STRIDE)
    stored = [[job.read() for job in jobs] for _, jobs in by_supersample]

    def joined(blocks: list[dict], field: str, axis: int = 0) -> np.ndarray:
        whole = np.concatenate([block[field] for block in blocks], axis)
        return whole.take(range(runs.masks), axis).astype(np.int64)

    tables = []
    for index, epoch in enumerate(stored[0][0]["epochs"]):
        supersamples = [
            (
                joined(blocks, "masks"),
                Outcomes(joined(blocks, "predictions", 1)[index], blocks[0]["labels"]),
            )
            for blocks in stored
        ]
        place = {"experiment": runs.experiment, "dataset": settings.data_name(), "n": settings.n}
        table = supersample_table(supersamples)
        tables.append(pd.DataFrame(place | {"epoch": epoch}, table.index).join(table))
    diverged = sum(joined(blocks, "diverged").sum() for blocks in stored)
    return pd.concat(tables).assign(
        supersamples=len(stored), masks=runs.masks, diverged_runs=diverged
    )


def _series_names(all_runs: Sequence[Runs]) -> dict[str, str]:
    """Names each experiment's row in the figure against n. Those differing only in n share one."""
    alike: dict[str, list[Runs]] = {}
    for runs in all_runs:
        apart_from_n = runs.jobs[0].settings.non_defaults() | {"n": None}
        alike.setdefault(key(apart_from_n, runs.masks), []).append(runs)
    rows: dict[str, str] = {}
    for group in alike.values():
        names = list(dict.fromkeys(runs.experiment for runs in group))
        repeats_an_n = len({runs.jobs[0].settings.n for runs in group}) < len(group)
        rows |= {name: name if repeats_an_n else ", ".join(names) for name in names}
    return rows


def _draw_against(table: pd.DataFrame, x: str, paths: Sequence[Path], origin: str) -> None:
    """Draws the bounds and their floors against `x`, with a row of panels for each experiment."""
    experiments = list(table.groupby("experiment", sort=False))
    footer = (
        f"{origin} {style.BARS} Each model trains on one example of each of n pairs, and the gap "
        "is measured on the others. The bounds estimate how much its predictions reveal about "
        "that choice: the conditional mutual information (CMI). A dotted line is a bound's noise "
        "floor, which is its value after the choices are shuffled among the models."
    )
    if table.diverged_runs.any():
        footer += " Some runs diverged; cmi.csv counts them."
    is_ambiguous = any(table.groupby(["dataset", "n", "epoch"]).experiment.nunique() > 1)
    title = f"Supersample bounds against {'n' if x == 'n' else 'the epoch'}"
    with style.canvas(paths, len(experiments), len(PANELS), title, footer, caption=CAPTION) as axes:
        for row_of_axes, (name, rows) in zip(axes, experiments, strict=True):
            for ax, (heading, names) in zip(row_of_axes, PANELS.items(), strict=True):
                _panel(ax, rows[rows.quantity.isin(names)], x)
                ax.set_title(heading)
            first = rows.iloc[0]
            fixed = f"epoch {first.epoch}" if x == "n" else f"n = {first.n:,}"
            where = f"{style.data_name(first.dataset)}\n{fixed}, {first.masks} models"
            if is_ambiguous:
                where = f"{name}\n{where}"
            row_of_axes[0].set_ylabel(style.plain(f"{where}\n0-1 error"))


def _panel(ax: Axes, rows: pd.DataFrame, x: str) -> None:
    positions = style.place_x(ax, rows[x], style.setting_name(x))
    names = [quantity.name for quantity in QUANTITIES]
    lines = rows.sort_values(x, kind="stable").groupby("quantity", sort=False)
    for order, (name, line) in enumerate(lines):
        places = line[x].map(positions)
        colour = appearance.colour(name, COLOURS[names.index(name)], names.index(name))
        marks = {"marker": MARKERS[order], "markersize": 7 - 1.5 * order, "markerfacecolor": "none"}
        label = appearance.label(name, line.bound_label.iloc[0])
        style.curve(ax, places, Estimate.in_columns(line), color=colour, label=label, **marks)
        ax.plot(places, line.floor, ":", marker="_", color=colour, linewidth=1)
    look = style.gap_look()
    if rows.about.iloc[0] != "gap":
        look |= {"label": "Measured test error", "marker": "+", "linestyle": "-."}
    style.curve(ax, places, Estimate.in_columns(line, "measured"), **look)
    ax.set_ylim(bottom=min(0, rows.measured.min()))
