"""Draws the paper's figures of bounds against hyperparameters."""

import math
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes

from genbounds.core.intervals import Estimate, column_names
from genbounds.core.system import write_text
from genbounds.families.sgd.catalogue import BUILT_IN, WITH_EXACT, Figure
from genbounds.families.sgd.figures import looks, selection
from genbounds.families.sgd.figures.schematic import draw_schematic
from genbounds.families.sgd.formulas.rows import BASELINES
from genbounds.families.sgd.quantities import EXACT, IN_ERROR
from genbounds.report import style
from genbounds.report.tables import csv_text

TERMS = {"trajectory": "Trajectory term A", "flatness": "Flatness term B", "penalty": "Penalty P"}
MAX_SNAPSHOT_CELLS = 12
TERMS_NOTE = (
    "A is how much the weights depend on the training set, and B how much noise raises the loss."
)
PENALTY_NOTE = "P is the price of moving them."
LOSSES_NOTE = "The filtered loss counts only the examples that are classified correctly."
GRID_CAPTION = (
    "The first panel has the bound as solid lines, and the measured gap as dashed lines of the "
    "same colours. If the bound explains generalization, it rises and falls with the gap, on a "
    "similar scale. The second panel is a close-up of the gap, and the others show the terms."
)
COMPARISON_CAPTION = (
    "The first panel is the measured gap, and each other one a bound. If a bound explains "
    "generalization, it puts the lines in the same order as the gap does."
)
MAIN_BOUNDS = ("omniscient_exact", "neu_isotropic_exact", "wang_mao_exact")
SWEEP_CAPTION = (
    "The dashed black line is the measured gap. A good bound stays just above it, and bends where "
    "it bends. A line that falls clearly below it is not a valid bound there."
)


class Panel(NamedTuple):
    sweep: str
    rows: pd.DataFrame
    heading: str
    axis: str = ""
    """The label of its vertical axis, if that is not the gap's."""


def draw(figure: Figure, table: pd.DataFrame, paths: Sequence[Path]) -> None:
    """Draws one figure of the catalogue from a results table."""
    number = figure.name.removeprefix("figure_").upper().replace("C", "C.")
    title = figure.caption if figure.kind == "other" else f"Figure {number}. {figure.caption}"
    if figure.kind == "schematic":
        draw_schematic(title, paths)
        return
    title += f": {selection.data_names(table, figure.sweeps)}"
    table = table[[not set(names.split()).isdisjoint(figure.sweeps) for names in table.sweeps]]
    bounds = [bound for bound in figure.bounds if bound not in EXACT.keys() - set(table.bound)]
    figure = figure._replace(bounds=selection.expand_bounds(table, bounds))
    panels = _panels(figure, _with_finest_gap(table))
    has_seeds = any(selection.has_several_seeds(panel.rows) for panel in panels)
    panels = [panel._replace(rows=selection.averaged(panel.rows, panel.sweep)) for panel in panels]
    images = [path for path in paths if path.suffix != ".csv"]
    for path in set(paths) - set(images):
        write_text(path, csv_text(_points(panels[0])))
    draw_panels = _draw_grid if figure.kind == "grid" else _draw_sweeps
    if figure.kind == "other" and len(selection.swept(panels[0].rows)) > 1:
        main = [bound for bound in MAIN_BOUNDS if bound in figure.bounds]
        further = [bound for bound in figure.bounds if bound not in BUILT_IN]
        figure = figure._replace(bounds=(*further, *main) if main else figure.bounds)
        draw_panels = _draw_comparison
    remarks = [selection.footer(table, figure.sweeps, figure.bounds), looks.key(figure.bounds)]
    if figure.kind == "scaling":
        remarks.append(LOSSES_NOTE)
    if has_seeds:
        remarks.append(selection.SEEDS_NOTE)
    draw_panels(figure, panels, images, title, " ".join(remarks))


def draw_snapshots(table: pd.DataFrame, paths: Sequence[Path]) -> None:
    """Draws the bounds against the epoch, with a panel for each training."""
    further = [bound for bound in table.bound.unique() if bound not in BUILT_IN]
    figure = Figure("figure_snapshots", "other", "", bounds=(*WITH_EXACT, *further))
    footer = selection.footer(table, [], figure.bounds)
    if (table.status == "diverged").any():
        footer += " Snapshots after a divergence are left out."
    footer += f" {looks.key(figure.bounds)}"
    table = selection.typed(_with_finest_gap(table))
    if selection.has_several_seeds(table):
        footer += f"\n{selection.SEEDS_NOTE}"
        table = selection.averaged(table, "/epoch")
    settings = [name for name in selection.swept(table) if name != "epoch"]
    lines = _lines(table, settings)
    if len(lines) > MAX_SNAPSHOT_CELLS:
        footer += f"\nThese are {MAX_SNAPSHOT_CELLS} of the {len(lines)} cells in snapshots.csv."
    panels = []
    for rows in lines[:MAX_SNAPSHOT_CELLS]:
        heading = selection.coordinates(rows.iloc[0], settings, table)
        panels.append(Panel("/epoch", rows, textwrap.fill(heading, 34)))
    data = selection.data_names(table, selection.sweeps_of(table))
    title = f"The gap and the bounds along training: {data}"
    _draw_sweeps(figure, panels, paths, title, footer)


def _points(panel: Panel) -> pd.DataFrame:
    """Returns the values that a figure is drawn from."""
    rows = selection.usable(panel.rows, panel.sweep)
    names = [*selection.swept(panel.rows), "bound", "lam"]
    return rows[
        [*names, *rows.columns.intersection([*column_names("value"), *column_names("gap")])]
    ]


def _with_finest_gap(table: pd.DataFrame) -> pd.DataFrame:
    return selection.with_gap(table, selection.finest_gap(table))


def _draw_grid(
    figure: Figure, panels: list[Panel], paths: Sequence[Path], title: str, footer: str
) -> None:
    """Draws one bound over the gap, then the gap and the bound's terms, with a line per rate."""
    (bound,), (panel,) = figure.bounds, panels
    rows = selection.bound_rows(panel.rows, bound)
    titles = {"value": _name(rows, bound), "gap": looks.bound_name("gap"), **TERMS}
    if bound in BASELINES:
        del titles["penalty"]
    footer += f" {TERMS_NOTE}" + (f" {PENALTY_NOTE}" if "penalty" in titles else "")
    with style.canvas(paths, 1, len(titles), title, footer, caption=GRID_CAPTION) as (axes,):
        for ax, (column, heading) in zip(axes, titles.items(), strict=True):
            _lines_of_column(ax, rows, panel.sweep, column, with_gap=column == "value")
            ax.set_title(heading + ("\nand the gap (dashed)" if column == "value" else ""))
        axes[0].set_ylabel(looks.loss_axis(rows))


def _draw_comparison(
    figure: Figure, panels: list[Panel], paths: Sequence[Path], title: str, footer: str
) -> None:
    """Draws the gap and each bound in a panel, with a line for each value of the other settings."""
    (panel,) = panels
    parts = [(selection.bound_rows(panel.rows, bound), bound) for bound in figure.bounds]
    drawn = [(rows, "value", _name(rows, bound)) for rows, bound in parts if len(rows)]
    of_the_gap = panel.rows[~panel.rows.bound.isin(IN_ERROR)].drop_duplicates("cell_id")
    drawn.insert(0, (of_the_gap, "gap", looks.bound_name("gap")))
    bands = math.ceil(len(drawn) / 3) if len(drawn) != 4 else 2
    columns = math.ceil(len(drawn) / bands)
    with style.canvas(paths, bands, columns, title, footer, caption=COMPARISON_CAPTION) as axes:
        for ax, (rows, column, heading) in zip(axes.flat, drawn, strict=False):
            _lines_of_column(ax, rows, panel.sweep, column)
            ax.set_title(heading)
            ax.set_ylabel(
                looks.axis_labels(rows).iloc[0] if column == "value" else looks.loss_axis(rows)
            )
        for ax in axes.flat[len(drawn) :]:
            ax.remove()


def _name(rows: pd.DataFrame, bound: str) -> str:
    """Names a bound from a row with a value, as a diverged cell's lacks the user's own label."""
    named = rows.sort_values("value")
    return looks.row_name(named.iloc[0]) if len(named) else looks.bound_name(bound)


def _draw_sweeps(
    figure: Figure, panels: list[Panel], paths: Sequence[Path], title: str, footer: str
) -> None:
    """Draws up to five panels side by side. A single row of the paper's gets close-ups below it."""
    bands = math.ceil(len(panels) / 5)
    columns = math.ceil(len(panels) / bands)
    blocks = _by_axis(panels, figure.bounds)
    if figure.kind == "sweeps" and bands == 1 and "omniscient" in figure.bounds:
        blocks.insert(1, [_close_up(panel) for panel in panels])
    if figure.kind == "scaling" and any(bound in EXACT for bound in figure.bounds):
        blocks[:1] = [
            [_one_form(panel, is_exact) for panel in panels] for is_exact in (False, True)
        ]
    is_large = figure.kind == "scaling" or "arm" in selection.swept(panels[0].rows)
    size = (4.2, 3.3) if is_large else style.PANEL
    with style.canvas(
        paths, bands * len(blocks), columns, title, footer, size, SWEEP_CAPTION
    ) as axes:
        for block, block_axes in zip(blocks, np.split(axes, len(blocks)), strict=True):
            for ax, panel in zip(block_axes.flat, block, strict=False):
                _sweep(ax, panel, figure.bounds)
                ax.set_title(style.plain(panel.heading))
            for ax in block_axes.flat[len(block) :]:
                ax.remove()
            for ax in block_axes[:, 0]:
                ax.set_ylabel(block[0].axis or looks.loss_axis(pd.concat([p.rows for p in block])))


def _by_axis(panels: list[Panel], bounds: Sequence[str]) -> list[list[Panel]]:
    """Returns the panels, and a copy of them for each other axis that the user's bounds need."""
    rows = pd.concat([selection.usable(panel.rows, panel.sweep) for panel in panels])
    rows = rows.drop_duplicates("bound")
    others = looks.axis_labels(rows[rows.bound.isin(bounds) & ~looks.shares_the_gaps_axis(rows)])
    return [[panel._replace(axis=axis) for panel in panels] for axis in ("", *others.unique())]


def _panels(figure: Figure, table: pd.DataFrame) -> list[Panel]:
    experiments = {sweep.partition("/")[0] for sweep in figure.sweeps}
    panels = []
    for sweep in figure.sweeps:
        rows = selection.typed(selection.sweep_rows(table, sweep))
        if figure.kind == "scaling":
            for letter, (loss, part) in zip("ab", rows.groupby("loss"), strict=False):
                panels.append(Panel(sweep, part, f"({letter}) {loss} loss"))
            continue
        if figure.name == "figure_c8" and sweep.endswith("/weight_scale"):
            rows = rows[rows.loss == rows.loss.min()]  # the filtered loss is left to Figure C.9
        heading = selection.data_names(table, [sweep]) if len(experiments) > 1 else ""
        panels.append(Panel(sweep, rows, heading))
    return panels


def _close_up(panel: Panel) -> Panel:
    """Keeps only Theorem 2, since the gap's trend is too small to see beside the baselines."""
    return Panel(panel.sweep, selection.bound_rows(panel.rows, "omniscient"), "close-up of Thm. 2")


def _one_form(panel: Panel, is_exact: bool) -> Panel:
    rows = panel.rows[panel.rows.bound.isin(EXACT) == is_exact]
    form = "exact bounds" if is_exact else "the paper's approximations"
    return Panel(panel.sweep, rows, f"{panel.heading}: {form}")


def _axes_of(rows: pd.DataFrame, sweep: str) -> tuple[list[str], str]:
    """Returns the settings that tell lines apart, and the one along the horizontal axis."""
    name = sweep.partition("/")[2]
    *others, x = selection.swept(rows) or [name if name in rows else "batch_size"]
    return others, x


def _lines(rows: pd.DataFrame, settings: list[str]) -> list[pd.DataFrame]:
    keys = [
        rows[name] if rows[name].dtype.kind in "if" else rows[name].astype(str) for name in settings
    ]
    return [group for _, group in rows.groupby(keys)] if settings else [rows]


def _plot(ax: Axes, rows: pd.DataFrame, x: pd.Series, column: str, **look: Any) -> None:
    order = x[rows.index].sort_values().index
    style.curve(ax, x[order], Estimate.in_columns(rows.loc[order], column), **look)
    if column == "value" and "vacuous" in rows and len(ringed := rows[rows.vacuous.astype(bool)]):
        ring: dict[str, Any] = {
            "facecolors": "none",
            "edgecolors": "0.35",
            "linewidths": 0.6,
            "s": 75,
        }
        ax.scatter(x[ringed.index], ringed.value, **ring)


def _say_empty(ax: Axes) -> None:
    ax.text(0.5, 0.5, "every cell\nwas left out", ha="center", va="center", transform=ax.transAxes)
    ax.set_yticks([])


def _lines_of_column(
    ax: Axes, rows: pd.DataFrame, sweep: str, column: str, with_gap: bool = False
) -> None:
    """Plots one column against the last swept setting, with a line for each value of the others."""
    settings, x = _axes_of(rows, sweep)
    kept = selection.usable(rows, sweep)
    positions = rows[x].map(style.place_x(ax, rows[x], style.setting_name(x)))
    if kept.empty:
        return _say_empty(ax)
    lines = _lines(rows, settings)
    are_ordered = all(rows[name].dtype.kind in "if" for name in settings)
    colours = sns.color_palette("viridis" if are_ordered else "colorblind", len(lines))
    for index, (line, colour) in enumerate(zip(lines, colours, strict=True)):
        look = {"color": colour, "marker": style.MARKERS[index % len(style.MARKERS)]}
        shifted = style.dodged(ax, positions, index - (len(lines) - 1) / 2, len(lines))
        label = style.plain(selection.coordinates(line.iloc[0], settings, rows))
        if len(shown := line.loc[line.index.intersection(kept.index)]):
            _plot(ax, shown, shifted, column, label=label or None, **look)
            if with_gap:
                _plot(ax, shown, shifted, "gap", **look | {"linestyle": "--", "marker": "x"})
    values = kept[[column, "gap"] if with_gap else [column]]
    if not with_gap and (values[column].abs() < Estimate.in_columns(kept, column).stderr).any():
        return style.linear_y(ax)  # keeps 0 in view
    return style.scale_y(ax, values)


def _sweep(ax: Axes, panel: Panel, bounds: Sequence[str]) -> None:
    """Plots the gap and every bound on the panel's axis, against one setting."""
    rows = panel.rows
    settings, x = _axes_of(rows, panel.sweep)
    kept = selection.usable(rows, panel.sweep)
    positions = rows[x].map(style.place_x(ax, rows[x], style.setting_name(x)))
    if kept.empty:
        return _say_empty(ax)
    colours = looks.colours(bounds)
    lambdas = sorted(kept.lam.dropna().unique(), reverse=True)
    kept = kept[
        looks.axis_labels(kept) == panel.axis if panel.axis else looks.shares_the_gaps_axis(kept)
    ]
    for line in _lines(kept, settings):
        if not panel.axis:
            _plot(ax, line.drop_duplicates(x), positions, "gap", **style.gap_look())
        for bound, lam, group in selection.series(line, bounds):
            if bound in EXACT and lam in lambdas[1:]:
                continue  # the exact Theorem 2 is drawn at its largest λ alone
            look = {"color": colours[bound], "label": looks.row_name(group.iloc[0])}
            _plot(ax, group, positions, "value", **look, **looks.marks(bound, lam, lambdas))
    values = [*kept[kept.bound.isin(bounds)].value, *(() if panel.axis else kept.gap)]
    return style.scale_y(ax, values, symmetric=bool((kept.loss == "filtered").all()))
