"""Draws the data frames that the Python API returns."""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from genbounds.config.appearance import Appearance
from genbounds.config.checking import check
from genbounds.errors import InputError, suggest
from genbounds.families.sgd.figures import looks, seeds, selection
from genbounds.families.sgd.figures.reading import NOT_SETTINGS, with_intervals_from_errors
from genbounds.families.sgd.quantities import EXACT, IN_ERROR, SHORT_NAMES
from genbounds.intervals import PARTS, Estimate, column_names
from genbounds.report import appearance
from genbounds.report import style as drawing

NOT_AXES = {*NOT_SETTINGS, "cell_id", "quantity", "seed", "floor", "about", "measured", "reason"}
ERROR_ENDINGS = tuple(f"_{part}" for part in PARTS)
BARS = "bars: 95% intervals"
PANEL = (5.0, 3.2)


def plot(
    table: pd.DataFrame,
    x: str | None = None,
    *,
    bounds: Sequence[str] | None = None,
    style: Mapping[str, Any] | str | None = None,
    ax: Axes | None = None,
) -> Figure:
    """Each bound beside the gap, with 95% intervals. Returns the figure, for you to change or save.

    Args:
        table: from `estimate_bounds`, `supersample_bounds` or `complexity_measures`; several of
            them joined, with a column of yours; or a bounds.csv or snapshots.csv.
        x: the column for the horizontal axis. By default, the one setting that varies, if any.
            Rows that differ only in `seed` are averaged.
        bounds: the names of those to show. By default, all.
        style: what a study file has under `style`, or a Matplotlib style.
        ax: draws there, and makes no figure. The SGD bounds in 0-1 error, which need a panel of
            their own, are then left out unless `bounds` names them.
    """
    given = {"matplotlib": style} if isinstance(style, str) else style or {}
    rows = _rows(table, bounds)
    if ax and bounds is None and not rows.bound.isin(IN_ERROR).all():
        rows = rows[~rows.bound.isin(IN_ERROR)]
    x = x or _varying(rows)
    if x is not None and x not in rows:
        raise InputError(f"x: the table has no column {x!r}; {suggest(x, map(str, rows))}")
    points = _points(rows, x)
    panels = [panel for _, panel in points.groupby("axis", sort=False)]
    if ax and len(panels) > 1:
        names = ", ".join(points.axis.unique())
        raise InputError(f"one axis cannot show {names}; choose bounds, or leave ax out")
    with appearance.using(check(Appearance, given, "style")), mpl.rc_context(appearance.theme()):
        figure: Any = ax.get_figure(root=True) if ax else _figure(len(panels))
        colours = looks.colours(points.bound.unique())
        for axes, panel in zip([ax] if ax else figure.axes, panels, strict=True):
            if x is None:
                _side_by_side(axes, panel, colours)
            else:
                _against(axes, panel, x, colours)
    return figure


def _figure(panels: int) -> Figure:
    figure = Figure(appearance.figure_size(panels, 1, PANEL), layout="constrained")
    figure.subplots(panels)
    return figure


def _rows(table: pd.DataFrame, bounds: Sequence[str] | None) -> pd.DataFrame:
    """With the columns of `estimate_bounds`, the finest gap, and what each row's axis shows."""
    is_table = isinstance(table, pd.DataFrame) and {"bound", "quantity"} & {*table}
    if not is_table or "value" not in table:
        raise InputError("plot needs a data frame with the columns value, and bound or quantity")
    rows = table.reset_index(drop=True).rename(columns={"quantity": "bound"})
    if "measured" in rows:
        rows = selection.with_gap(rows, "measured")
    if "low" not in rows and "stderr" in rows:
        rows = with_intervals_from_errors(rows)
    columns = ("lam", *column_names("value"), *column_names("gap"))
    blank = [name for name in columns if name not in rows]
    rows = rows.assign(**dict.fromkeys(blank, np.nan)).dropna(subset="value")
    if bounds is not None:
        bounds = [bounds] if isinstance(bounds, str) else bounds
        for name in set(bounds) - {*rows.bound}:
            raise InputError(f"bounds: the table has no {name!r}; {suggest(name, {*rows.bound})}")
        rows = rows[rows.bound.isin(bounds)]
    if rows.empty:
        raise InputError("the table has no value to draw")
    if "cross_gap" in rows and rows.cross_gap.notna().all():
        rows = selection.with_gap(rows, "cross_gap")
    return rows.assign(axis=looks.axes_of(rows))


def _varying(rows: pd.DataFrame) -> str | None:
    series = rows.groupby(["bound", "lam"], dropna=False)
    names = [name for name in rows if name not in NOT_AXES and not name.endswith(ERROR_ENDINGS)]
    varying = [name for name in names if series[name].nunique().max() > 1]
    if len(varying) > 1 and "n" in varying:  # which follows from the other
        varying.remove("n")
    if len(varying) > 1:
        raise InputError(f"{', '.join(varying)} all vary; keep the rows in which only one does")
    return next(iter(varying), None)


def _points(rows: pd.DataFrame, x: str | None) -> pd.DataFrame:
    points = []
    for _, group in rows.groupby(["bound", "lam", *([x] if x else [])], dropna=False, sort=False):
        point = group.iloc[0].copy()
        if len(group) > 1 and not ("seed" in group and group.seed.is_unique):
            raise InputError(
                f"{point.bound} has several rows for one point; keep the rows of one sweep, "
                "or tell repeats apart by a column seed"
            )
        for column in ("value", "gap") if len(group) > 1 else ():
            mean = seeds.mean_over_seeds(Estimate.in_columns(group, column))
            point[list(column_names(column))] = mean
        points.append(point)
    return pd.DataFrame(points)


def _has_gap(points: pd.DataFrame) -> bool:
    has_its_own = points.bound.isin(IN_ERROR)
    return points.gap.notna().all() and (has_its_own | looks.shares_the_gaps_axis(points)).all()


def _bars(points: pd.DataFrame) -> str | None:
    return BARS if points[["low", "gap_low"]].notna().any(axis=None) else None


def _exact_first(points: pd.DataFrame) -> pd.DataFrame:
    """Puts each exact bound just above its approximation."""
    pairs = points.assign(of=points.bound.replace(EXACT)).groupby(
        ["of", "lam"], dropna=False, sort=False
    )
    return points.iloc[np.lexsort([~points.bound.isin(EXACT), pairs.ngroup()])]


def _side_by_side(ax: Axes, points: pd.DataFrame, colours: Mapping[str, Any]) -> None:
    points = _exact_first(points)
    names = [looks.row_name(point) for _, point in points.iterrows()]
    for place, (name, (_, point)) in enumerate(zip(names, points.iterrows(), strict=True)):
        error = drawing.bar_lengths(Estimate.in_columns(point))
        look = {"color": colours[point.bound], "label": name}
        look |= {"markerfacecolor": "white"} if point.bound in SHORT_NAMES else {}
        ax.errorbar(point.value, place, xerr=error, fmt="o", **look)
    shown = list(points.value)
    if _has_gap(points):
        look = looks.measured(points) | {"marker": ""}
        shown.append(points.gap.iloc[0])
        ends = points.gap_low.iloc[0], points.gap_high.iloc[0]
        ax.axvspan(*ends, color=look["color"], alpha=0.08, linewidth=0)
        ax.legend(handles=[ax.axvline(shown[-1], **look)], title=_bars(points), frameon=False)
    ax.set_yticks(range(len(names)), names)
    ax.set(ylim=(len(names) - 0.5, -0.5), xlabel=points.axis.iloc[0])
    if 0 < 10 * min(shown) < max(shown):
        ax.set_xscale("log")
        ax.xaxis.set_minor_formatter(NullFormatter())
    else:
        ax.locator_params(axis="x", nbins=5)


def _against(ax: Axes, points: pd.DataFrame, x: str, colours: Mapping[str, Any]) -> None:
    positions = drawing.place_x(ax, points[x], drawing.setting_name(x))
    points = points.assign(position=points[x].map(positions)).sort_values("position", kind="stable")
    shown = list(points.value)
    if _has_gap(points):
        gaps = points.drop_duplicates(x)
        drawing.curve(ax, gaps.position, Estimate.in_columns(gaps, "gap"), **looks.measured(points))
        shown += list(gaps.gap)
    lambdas = sorted(points.lam.dropna().unique(), reverse=True)
    for (bound, lam), line in points.groupby(["bound", "lam"], dropna=False, sort=False):
        look = {"color": colours[bound], "label": looks.row_name(line.iloc[0])}
        look |= looks.marks(bound, lam, lambdas)
        drawing.curve(ax, line.position, Estimate.in_columns(line), **look)
    drawing.scale_y(ax, shown)
    ax.set_ylabel(points.axis.iloc[0])
    ax.legend(loc="center left", bbox_to_anchor=(1, 0.5), title=_bars(points), frameon=False)
