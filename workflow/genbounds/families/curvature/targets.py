"""Writes the tables and figures of the Hessian's spectrum, and of the alignment against the gap.

A report's contents are a list of `CurvedCell`.
"""

import math
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes

from genbounds.core.intervals import Estimate, column_names
from genbounds.core.system import write_text
from genbounds.engine.planning.family import Report
from genbounds.families.curvature.plan import CurvedCell
from genbounds.families.curvature.quantities import QUANTITIES
from genbounds.families.sgd.figures import selection
from genbounds.families.sgd.figures.tables import bounds_table
from genbounds.families.sgd.targets import results_of
from genbounds.report import style
from genbounds.report.quantities import Number
from genbounds.report.tables import csv_text

COLUMNS = 4
MOST_PANELS = 12
DECADES = 4
"""How far below the largest eigenvalue a figure goes. The quadrature resolves no smaller ones."""
CURVES = {
    "all": ("all directions", style.GREY),
    "difference": ("the difference between the models", style.BLUE),
}
SPECTRUM_CAPTION = (
    "The grey line is the share of all directions in weight space that are sharper than a given "
    "curvature, and it ends at the top eigenvalue. The blue line is the share of the models' "
    "difference that lies in those directions. Where it is lower, the models avoid them."
)
ALIGNMENT_CAPTION = (
    "The alignment is the curvature along a model's distance from the mean of the other models, "
    "over the mean curvature of all directions. Below 1, the models differ mostly in flat "
    "directions. If that is why they generalize, the points rise from left to right."
)


def alignment(report: Report) -> None:
    table = _cells_table(report)
    write_text(report.paths[0], csv_text(table))
    draw_alignment(table, report.paths[1:])


def curvature(report: Report) -> None:
    cells = _cells_table(report)
    models = pd.concat(map(_models_table, report.contents))
    points = [
        (one.cell.cell_id, job.part, name, *point)
        for one in report.contents
        for job in one.spectra
        for name, density in job.read("densities")["densities"].items()
        for point in zip(*density, strict=True)
    ]
    density = pd.DataFrame(points, columns=["cell_id", "split", "of", "eigenvalue", "weight"])
    for path, table in zip(report.paths, (cells, models, density), strict=False):
        write_text(path, csv_text(table))
    draw_spectrum(cells, density, report.paths[3:])


def numbers(report: Report) -> Iterator[Number]:
    """Yields each quantity's mean over a cell's models."""
    for one in report.contents:
        models = _models_table(one)
        for quantity in QUANTITIES:
            if quantity.name in models:
                yield Number(
                    quantity,
                    **Estimate.of_mean(models[quantity.name]).columns(),
                    dataset=one.cell.cell.data_name(),
                    n=one.cell.traces[0].read("n")["n"],
                    cell=one.cell.cell_id,
                    learner=one.cell.cell.learner(),
                    per_model=tuple(models[quantity.name]),
                    converged=bool(all(models.get("converged", ()))),
                    jobs=one.spectra if quantity.name == "top_eigenvalue" else one.directional,
                )


def _cells_table(report: Report) -> pd.DataFrame:
    """Builds a row for each cell, with its settings, its gap and the family's numbers."""
    table = bounds_table(results_of(report, [one.cell for one in report.contents]))
    kept = [*table.loc[:, :"status"], *column_names("cross_gap"), "sweeps", "preset", "note"]
    table = table.drop_duplicates("cell_id")[kept].set_index("cell_id")
    table = table.assign(**Estimate(math.nan).columns("alignment"))
    for number in numbers(report):
        found = Estimate.in_columns(vars(number)).columns(getattr(number.quantity, "name", ""))
        table.loc[number.cell, list(found)] = list(found.values())
    return table.reset_index()


def _models_table(one: CurvedCell) -> pd.DataFrame:
    """Builds a row for each model. One that diverged has no numbers."""
    rows: list[dict[str, Any]] = [
        {"cell_id": one.cell.cell_id, "split": job.part} for job in one.directional
    ]
    for job in (*one.directional, *one.spectra):
        rows[job.part] |= job.read("row")["row"]
    for row in rows:
        if trace := row.get("hessian_trace"):
            mean = trace / row["weights"]
            row["alignment"] = row["directional_curvature"] / mean if mean > 0 else math.nan
    return pd.DataFrame(rows)


def draw_alignment(cells: pd.DataFrame, paths: Sequence[Path]) -> None:
    """Draws the alignment against the gap: a panel for each sweep, and a point for each cell."""
    sweeps = selection.sweeps_of(cells)
    sweeps = [sweep for sweep in sweeps if not sweep.endswith("/base")] or sweeps
    footer = (
        f"{selection.table_origin(cells)} A point is the mean over a cell's models. {style.BARS} "
        "Below an alignment of 1, the models differ mostly in flat directions."
    )
    title = "The alignment against the gap"
    with style.canvas(paths, *_grid(len(sweeps)), title, footer, caption=ALIGNMENT_CAPTION) as axes:
        for ax, sweep in zip(axes.flat, sweeps, strict=False):
            rows = selection.sweep_rows(cells, sweep)
            _alignment_panel(ax, rows[rows.loss == rows.loss.min()].dropna(subset="alignment"))
            experiment, _, name = sweep.partition("/")
            ax.set_title(style.plain(f"{experiment}: {style.setting_name(name)}"))
        for ax in axes.flat[len(sweeps) :]:
            ax.remove()


def _alignment_panel(ax: Axes, rows: pd.DataFrame) -> None:
    """Draws the cells of one sweep, with a colour and a marker for each arm."""
    arms = rows.groupby("arm") if "arm" in selection.swept(rows) else [("", rows)]
    colours = sns.color_palette("colorblind", len(arms))
    for index, (name, points) in enumerate(arms):
        look = {"color": colours[index], "marker": style.MARKERS[index % len(style.MARKERS)]}
        look["xerr"] = style.bar_lengths(Estimate.in_columns(points, "cross_gap"))
        found = Estimate.in_columns(points, "alignment")
        style.curve(ax, points.cross_gap, found, label=style.plain(name), linestyle="", **look)
    ax.axhline(1, color="black", linestyle=":", linewidth=1, label="a random direction")
    ax.set(xlabel="gap in the loss", ylabel="alignment")
    ax.locator_params(axis="x", nbins=4)


def draw_spectrum(cells: pd.DataFrame, density: pd.DataFrame, paths: Sequence[Path]) -> None:
    """Draws the spectrum of each arm or, without arms, of each base cell. Seeds are pooled."""
    panels: dict[str, list[str]] = {}
    left_out = selection.left_out(cells, selection.sweeps_of(cells))
    for sweep in selection.sweeps_of(cells):
        rows = selection.typed(selection.sweep_rows(cells, sweep))
        settings = [name for name in selection.swept(rows) if name != "seed"]
        if "arm" in settings:
            for _, row in rows[rows.status != "diverged"].iterrows():
                name = selection.coordinates(row, settings, rows)
                panels[name] = [*panels.get(name, []), row.cell_id]
    panels = panels or {
        f"{name}, base cell": selection.sweep_rows(cells, f"{name}/base").cell_id
        for name in selection.experiments_of(cells)
    }
    footer = f"{selection.table_origin(cells)} Each line is the mean over the panel's models. "
    footer += "density.csv has every cell, and the negative eigenvalues too."
    footer = " ".join([footer, *(text for text in left_out if "(diverged)" in text)])
    shown = list(panels.items())[:MOST_PANELS]
    title = "The Hessian's spectrum, and where along it the models differ"
    with style.canvas(paths, *_grid(len(shown)), title, footer, caption=SPECTRUM_CAPTION) as axes:
        for ax, (name, ids) in zip(axes.flat, shown, strict=False):
            ax.sharex(axes[0, 0])
            ax.sharey(axes[0, 0])
            _spectrum_panel(ax, density[density.cell_id.isin(ids)])
            ax.set_title(style.plain(textwrap.fill(name, 34)))
        for ax in axes.flat[len(shown) :]:
            ax.remove()


def _spectrum_panel(ax: Axes, points: pd.DataFrame) -> None:
    ax.set(xlabel="curvature (eigenvalue)", ylabel="share above that curvature")
    if not (largest := points.eigenvalue.max()) > 0:
        return
    grid = largest * np.logspace(-DECADES, 0, 200)
    for name, rows in points.groupby("of"):
        above = (rows.eigenvalue.to_numpy() >= grid[:, None]) @ rows.weight.to_numpy()
        label, colour = CURVES[name]
        ax.loglog(grid, above / rows.weight.sum(), label=label, color=colour)


def _grid(panels: int) -> tuple[int, int]:
    rows = math.ceil(panels / COLUMNS)
    return rows, math.ceil(panels / rows)
