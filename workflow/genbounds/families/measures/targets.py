"""Writes the table of measures, and the figure of each against the gap.

A report's contents are `LinkedCells`.
"""

import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.ticker import FormatStrFormatter, LogLocator, NullFormatter

from genbounds.core.intervals import Estimate, error_of_proportion
from genbounds.core.system import write_text
from genbounds.engine.planning.family import Report
from genbounds.families.measures.plan import MeasuredCell
from genbounds.families.measures.quantities import LABELS
from genbounds.report import appearance, style
from genbounds.report.quantities import Number
from genbounds.report.style import origin
from genbounds.report.tables import csv_text

COLUMNS = 4
MARKERS = "osD^vPX*"
CAPTION = (
    "Each panel is one complexity measure, and each point one choice of settings. A measure "
    "predicts generalization if its points rise from left to right."
)
NO_ERRORS = dict.fromkeys(["train", "probe", "test", "test_size"], math.nan)


def draw(report: Report) -> None:
    table = pd.concat(map(_rows, report.contents.measured.values()), ignore_index=True)
    write_text(report.paths[0], csv_text(table))
    draw_measures(
        table, report.paths[1:], origin(report.preset, report.note) + report.contents.left_out()
    )


def numbers(report: Report) -> Iterator[Number]:
    """Yields each measure's mean over a cell's models, which is blank if any of them is."""
    for measured in report.contents.measured.values():
        settings = measured.cell.cell
        for name, rows in _rows(measured).groupby("quantity", sort=False):
            shared = error_of_proportion(rows.test_error.mean(), rows.test_size.iloc[0])
            yield Number(
                name,
                **Estimate.of_mean(rows.value).columns(),
                **Estimate.of_mean(rows.gap, shared).columns("measured"),
                dataset=settings.data_name(),
                n=int(rows.n.iloc[0]),
                cell=measured.cell.cell_id,
                learner=settings.learner(),
                per_model=tuple(rows.value),
                jobs=measured.jobs,
            )


def _rows(measured: MeasuredCell) -> pd.DataFrame:
    """Builds a row for each model and measure."""
    rows = []
    for split, model in enumerate(measured.models()):
        errors = model.errors.model_dump() if model.errors else NO_ERRORS
        place = {"cell_id": measured.cell.cell_id, "split": split, "n": model.n}
        outcome = {f"{name}_error": errors[name] for name in ("train", "probe", "test")}
        outcome |= {"gap": errors["test"] - errors["train"], "test_size": errors["test_size"]}
        for name, (value, reason) in model.measures.items():
            rows.append(place | {"quantity": name, "value": value, "reason": reason} | outcome)
    return pd.DataFrame(rows).assign(sweeps=" ".join(measured.cell.sweeps))


def draw_measures(table: pd.DataFrame, paths: Sequence[Path], origin: str) -> None:
    """Draws a panel for each experiment and measure. A cell's first sweep sets its marker."""
    first_sweep = table.sweeps.str.split().str[0].str.partition("/")
    table = table.assign(experiment=first_sweep[0], sweep=first_sweep[2])
    footer = (
        f"{origin} A point is the mean over the models that share all settings. Its marker says "
        "which setting was varied. No measure is a bound."
    )
    if blank := table[table.value.isna()].reason.unique().tolist():
        footer += f" Some are blank where {'; or where '.join(blank)}."
    looks = _looks(list(table.sweep.unique()))
    panels = _placed_panels(table)
    rows = max(panels, default=0) // COLUMNS + 1
    title = "Complexity measures against the gap in 0-1 error"
    with style.canvas(paths, rows, COLUMNS, title, footer, (2.7, 1.9), CAPTION) as axes:
        for place, ax in enumerate(axes.flat):
            if place in panels:
                _panel(ax, panels[place], looks)
            elif place == 0:
                ax.set_title("no cell has a gap in 0-1 error")
            else:
                ax.remove()


def _placed_panels(table: pd.DataFrame) -> dict[int, pd.DataFrame]:
    """Maps each panel's place, in reading order, to its points. Each experiment starts a row."""
    cells = table.groupby(["experiment", "quantity", "sweep", "cell_id"], sort=False)
    means = cells[["value", "gap"]].agg(pd.Series.mean, skipna=False).dropna().reset_index()
    panels = {}
    start = 0
    for _, points in means.groupby("experiment", sort=False):
        shown = [name for name in LABELS if name in set(points.quantity)]
        for place, name in enumerate(shown, start):
            panels[place] = points[points.quantity == name]
        start += COLUMNS * math.ceil(len(shown) / COLUMNS)
    return panels


def _looks(sweeps: Sequence[str]) -> dict[str, dict[str, Any]]:
    """Gives each sweep a marker as well as a colour, since some of the colours are alike."""
    colours = sns.color_palette("colorblind", len(sweeps))
    return {
        sweep: {"color": colour, "marker": marker, "markersize": 4, "linestyle": "none"}
        for sweep, colour, marker in zip(sweeps, colours, itertools.cycle(MARKERS))
    }


def _panel(ax: Axes, cells: pd.DataFrame, looks: dict[str, dict[str, Any]]) -> None:
    name = cells.quantity.iloc[0]
    for sweep, points in cells.groupby("sweep", sort=False):
        label = style.plain(style.setting_name(sweep))
        ax.plot(points.gap, points.value, label=label, **looks[sweep])
    ax.set_title(appearance.label(name, LABELS[name]), fontsize="small")
    ax.set_xlabel(style.plain(f"gap in error, {cells.experiment.iloc[0]}"))
    if 0 < 10 * cells.gap.min() < cells.gap.max():
        ax.set_xscale("log")
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        ax.xaxis.set_major_formatter(FormatStrFormatter("%g"))
        ax.xaxis.set_minor_formatter(NullFormatter())
    if name.startswith("log_"):
        ax.set_ylabel("logarithm")
    else:
        style.scale_y(ax, cells.value)
