"""Draws a table of results, whichever families its rows come from."""

import io
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from genbounds.core.errors import InputError, suggest
from genbounds.core.intervals import PARTS, Estimate, column_names, mean_over_seeds
from genbounds.report import appearance, style
from genbounds.report.quantities import ERROR
from genbounds.report.tables import COLUMNS

SERIES = ["family", "quantity", "variant", "loss"]
NOT_AXES = {*COLUMNS, "seed", "converged", "seconds", "training_seconds", "learner", "warnings"}
ERROR_ENDINGS = tuple(f"_{part}" for part in PARTS)
PANEL = (8.5, 3.2)
SMOOTHING = 200
"""The range of a spectrum, over the width of the Gaussian that smooths its density."""

Colours = Mapping[str, Any]


class _NotebookFigure(Figure):
    """A figure that a notebook displays, although pyplot does not know of it."""

    def _repr_png_(self) -> bytes:
        picture = io.BytesIO()
        self.savefig(picture, format="png", dpi=100)
        return picture.getvalue()


def draw(
    rows: pd.DataFrame,
    x: str | None,
    lines: str | None,
    ax: Axes | None,
    colours: Colours,
    not_axes: Collection[str],
) -> Figure:
    """Draws a panel for each kind of number. `not_axes` are the families' own result columns."""
    not_axes = {*NOT_AXES, *not_axes}
    if lines is None and x != "arm" and "arm" in rows and rows.arm.nunique() > 1:
        rows = rows[rows.arm.notna() & (rows.arm != "")]  # the others are of another sweep
        lines = "arm"
    if lines is not None and lines not in rows:
        raise InputError(
            f"lines: the table has no column {lines!r}; {suggest(lines, map(str, rows))}"
        )
    x = x or _varying(rows, not_axes, lines)
    if x is None:
        x, lines = lines, None
    if x == "cell":
        rows = rows.assign(cell=rows.cell.fillna(rows.family).astype(str))
    if x is not None and x not in rows:
        raise InputError(f"x: the table has no column {x!r}; {suggest(x, map(str, rows))}")
    points = _points(rows.assign(axis=rows.apply(_axis_label, axis=1)), x, lines)
    panels = [panel for _, panel in points.groupby(SERIES if lines else "axis", sort=False)]
    if lines and not ax and len(measured := _measured(panels[0])[0]):
        gap = Estimate.in_columns(measured, "measured").columns()
        names = {"quantity": "gap", "label": _measured(panels[0])[1]["label"], "variant": ""}
        panels.insert(0, measured.assign(**gap, **names))
    if ax and len(panels) > 1:
        groups = "; or ".join(", ".join(panel.quantity.unique()) for panel in panels)
        raise InputError(f"these need several axes. Leave ax out, or choose bounds among {groups}")
    figure: Any = ax.get_figure(root=True) if ax else _figure(panels, x)
    for axes, panel in zip([ax] if ax else figure.axes, panels, strict=True):
        if x is None:
            _side_by_side(axes, panel, colours)
        elif lines:
            _line_for_each(axes, panel, x, lines)
        else:
            _curves(axes, panel, x, colours)
        if not ax and (legend := axes.get_legend()):
            legend.set_loc("center left")
            legend.set_bbox_to_anchor((1, 0.5))
    if x and not ax:  # which ticks fit depends on the space that the legends leave
        figure.draw_without_rendering()
        for axes, panel in zip(figure.axes, panels, strict=True):
            style.place_x(axes, panel[x], style.setting_name(x))
    return figure


def _figure(panels: list[pd.DataFrame], x: str | None) -> Figure:
    """Creates the figure. A panel's height grows with the number of names that it lists."""
    counts = [panel.groupby(SERIES).ngroups for panel in panels]
    heights = [
        max(0.3 if x is None else 1.3 if x == "cell" else 0.8, (count + 3) / 14) for count in counts
    ]
    width, height = appearance.figure_size(1, 1, PANEL)
    figure = _NotebookFigure((width, height * sum(heights)), layout="constrained")
    figure.subplots(len(panels), height_ratios=heights)
    return figure


def _axis_label(row: pd.Series) -> str:
    if row.kind == "measure":
        units = "logarithm" if row.quantity.startswith("log_") else row.get("units")
        return style.plain(f"{units}, measure") if isinstance(units, str) and units else "measure"
    loss = style.plain(row.loss)
    if row.kind == "measured":
        return f"{loss}, measured"
    if row.about != "gap":
        return f"{loss}, bound on the {row.about.replace('_', ' ')}"
    return loss if row.loss == ERROR else appearance.label("loss_axis", loss)


def _varying(rows: pd.DataFrame, not_axes: Collection[str], lines: str | None) -> str | None:
    """Finds the one setting that varies, if any does, to serve as the horizontal axis."""
    series = rows.groupby([*SERIES, *([lines] if lines else [])])
    if (rows.kind == "high_probability").any():  # a mean of certificates is none
        not_axes = {*not_axes} - {"seed"}
    names = [name for name in rows if name not in not_axes and not name.endswith(ERROR_ENDINGS)]
    varying = [name for name in names if series[name].nunique().max() > 1]
    if "cell" in varying:  # quantities.csv knows a cell only by its name
        return "cell"
    if len(varying) > 1 and "n" in varying:  # which follows from the other
        varying.remove("n")
    if len(varying) > 1:
        raise InputError(f"{', '.join(varying)} all vary; pass one of them as x")
    return next(iter(varying), None)


def _points(rows: pd.DataFrame, x: str | None, lines: str | None) -> pd.DataFrame:
    """Reduces the rows to one for each plotted point, by averaging over seeds."""
    if x and rows[x].isna().any():
        raise InputError(f"x: {rows.quantity[rows[x].isna()].iloc[0]} has no {x}; give it one")
    points = []
    for _, group in rows.groupby([*SERIES, *filter(None, [x, lines])], sort=False):
        point = group.iloc[0].copy()
        is_over_seeds = (
            "seed" in group and group.seed.is_unique and point.kind != "high_probability"
        )
        if len(group) > 1 and not is_over_seeds:
            raise InputError(
                f"{point.quantity} has several rows for one point. Pass the column that tells them "
                "apart as x, or keep the rows of one sweep. Estimates that differ only in a column "
                "seed are averaged"
            )
        for column in ("value", "measured") if len(group) > 1 else ():
            point[list(column_names(column))] = mean_over_seeds(Estimate.in_columns(group, column))
        points.append(point)
    return pd.DataFrame(points)


def _look(point: pd.Series, colours: Colours) -> dict[str, Any]:
    """Returns a point's colour and label. An approximation gets an open marker."""
    name = appearance.label(point.quantity, style.plain(point.label))
    setting, _, value = point.variant.partition("=")
    variant = (
        f"λ = {style.number(float(value))}" if setting == "lam" else style.plain(point.variant)
    )
    look = {"color": colours[point.quantity], "label": f"{name}, {variant}" if variant else name}
    return look | ({"markerfacecolor": "white"} if point.kind == "approximation" else {})


def _measured(points: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Returns the points that have a measurement in their axis's units, and how to draw it."""
    about = points.about.iloc[0].replace("_", " ")
    look = style.gap_look() | ({} if about == "gap" else {"label": f"Measured {about}"})
    return points[points.measured.notna() & (points.kind != "measure")], look


def _legend(ax: Axes, points: pd.DataFrame, **options: Any) -> None:
    has_bars = points[["low", "measured_low"]].notna().any(axis=None)
    title = "bars: 95% intervals" if has_bars else None
    ax.legend(title=title, frameon=False, **options)


def _side_by_side(ax: Axes, points: pd.DataFrame, colours: Colours) -> None:
    """Lists the bounds one below another. A measurement that they all share is drawn as a line."""
    names = [label.get_text() for label in ax.get_yticklabels()] if ax.containers else []
    points = points.set_axis(range(len(names), len(names) + len(points)))
    for place, point in points.iterrows():
        error = style.bar_lengths(Estimate.in_columns(point))
        bars = ax.errorbar(point.value, place, xerr=error, fmt="o", **_look(point, colours))
        names.append(str(bars.get_label()))
    measured, look = _measured(points)
    found = Estimate.in_columns(measured, "measured")
    if len(measured) == len(points) and measured.measured.nunique() == 1:
        ax.axvspan(
            found.low.iloc[0], found.high.iloc[0], color=look["color"], alpha=0.08, linewidth=0
        )
        look["marker"] = ""
        _legend(ax, points, handles=[ax.axvline(found.value.iloc[0], **look)])
    elif len(measured):
        look |= {"xerr": style.bar_lengths(found), "linestyle": "", "elinewidth": 0.7}
        _legend(ax, points, handles=[ax.errorbar(found.value, measured.index + 0.3, **look)])
    ax.set_yticks(range(len(names)), names)
    ax.set(ylim=(len(names) - 0.5, -0.5), xlabel=points.axis.iloc[0])
    shown = np.concatenate([points.value, measured.measured])
    if 0 < 10 * shown.min() < shown.max():
        ax.set_xscale("log")
        ax.xaxis.set_minor_formatter(NullFormatter())
    elif ax.get_xscale() == "linear":
        ax.locator_params(axis="x", nbins=5)


def _curves(ax: Axes, points: pd.DataFrame, x: str, colours: Colours) -> None:
    positions = style.place_x(ax, points[x], style.setting_name(x))
    points = points.assign(position=points[x].map(positions)).sort_values("position", kind="stable")
    measured, look = _measured(points)
    for index, (family, rows) in enumerate(
        measured.drop_duplicates(["family", x]).groupby("family")
    ):
        named = {"label": f"{look['label']} ({family})"} if measured.family.nunique() > 1 else {}
        found = Estimate.in_columns(rows, "measured")
        style.curve(ax, rows.position, found, **look | named | {"marker": "x+12"[index % 4]})
    for index, (_, line) in enumerate(points.groupby(SERIES, sort=False)):
        look = _look(line.iloc[0], colours) | {"marker": style.MARKERS[index % len(style.MARKERS)]}
        look["linestyle"] = ":" if line.kind.iloc[0] == "approximation" else "-"
        style.curve(ax, line.position, Estimate.in_columns(line), **look)
    if ax.get_yscale() == "linear":
        style.scale_y(ax, [*points.value, *measured.measured])
    ax.set_ylabel(points.axis.iloc[0].replace(", ", ",\n"))
    _legend(ax, points)


def _line_for_each(ax: Axes, points: pd.DataFrame, x: str, lines: str) -> None:
    """Draws one quantity against `x`, with a line for each value of the column `lines`."""
    positions = style.place_x(ax, points[x], style.setting_name(x))
    points = points.assign(position=points[x].map(positions)).sort_values("position", kind="stable")
    groups = points.groupby(lines)
    palette = sns.color_palette("colorblind", groups.ngroups)
    for index, (value, line) in enumerate(groups):
        look = {"color": palette[index], "marker": style.MARKERS[index % len(style.MARKERS)]}
        name = value if lines == "arm" else f"{style.setting_name(lines)} {style.number(value)}"
        style.curve(
            ax, line.position, Estimate.in_columns(line), label=style.plain(str(name)), **look
        )
    style.scale_y(ax, points.value)
    first = points.iloc[0]
    ax.set(
        title=_look(first, {first.quantity: ""})["label"], ylabel=first.axis.replace(", ", ",\n")
    )
    _legend(ax, points)


def draw_spectrum(spectrum: Any, ax: Axes | None) -> Figure:
    """Plots the largest eigenvalues by their rank or, if there is a density, as marks below it."""
    ax = (
        ax
        or _NotebookFigure(appearance.figure_size(1, 1, (6, 3.2)), layout="constrained").subplots()
    )
    if (points := spectrum.density) is None:
        ranks = np.arange(1, len(spectrum.top) + 1)
        ax.errorbar(ranks, spectrum.top, spectrum.errors, fmt="o", color=style.BLUE)
        ax.set(xlabel="rank", ylabel="eigenvalue of the Hessian")
        ax.locator_params(axis="x", integer=True)
    else:
        values = points.eigenvalue.to_numpy()
        width = (np.ptp(values) or 1) / SMOOTHING
        grid = np.linspace(values.min() - 4 * width, values.max() + 4 * width, 10 * SMOOTHING)
        kernels = (
            np.exp(-(((grid[:, None] - values) / width) ** 2) / 2) / np.sqrt(2 * np.pi) / width
        )
        floor = 0.01 / spectrum.size / width
        density = np.maximum(kernels @ points.weight.to_numpy(), floor)
        ax.fill_between(grid, floor, density, color=style.BLUE, label="all eigenvalues, smoothed")
        ax.plot(
            spectrum.top, [2 * floor] * len(spectrum.top), "^", color="black", label="the largest"
        )
        ax.set(xlabel="eigenvalue of the Hessian", ylabel="density", yscale="log")
        ax.set_ylim(bottom=floor)
        ax.legend(frameon=False, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    figure: Any = ax.get_figure(root=True)
    return figure
