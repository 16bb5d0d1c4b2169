"""Compares the base cells' exact bounds with the gap: in each form, and at each size of noise."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter

from genbounds.core.intervals import Estimate
from genbounds.families.sgd.figures import looks, selection
from genbounds.families.sgd.quantities import APPROXIMATED, SHAPED, exact_name
from genbounds.report import style
from genbounds.report.tables import number_text

NAMES = {
    "omniscient": "Theorem 2",
    SHAPED: "Proposition 2, shaped noise",
    "neu_isotropic": "Proposition 2, isotropic noise",
    "wang_mao": "Proposition 1",
}
COLUMNS = [
    *("experiment", "data", "bound", "lam", "form", "value", "stderr", "low", "high"),
    *("gap", "gap_stderr", "gap_low", "gap_high", "ratio", "noise", "information", "is_vacuous"),
]
VACUOUS = 0.9
"""The share of a random network's loss from which a bound counts as vacuous."""
LABEL_FREE: dict[str, Any] = {
    "label": "Without the held-out term",
    "color": style.RED,
    "marker": "s",
}
FULL: dict[str, Any] = {"label": "With the held-out term", "color": style.BLUE, "marker": "o"}
LIMIT = FULL | {"label": "With it, at the largest noise tried", "markerfacecolor": "white"}
TITLE = "How far each bound is from the gap"
CAPTION = (
    "A bound is tight if its marker is on the dashed line, which is the measured gap. Compare "
    "markers of one colour. The open ones reach that line for any algorithm as the noise grows."
)
FOOTER = (
    "The gap is the loss on new examples minus the training loss. Theorem 2 is the bound of Peng "
    "et al. 2025, and the propositions are earlier bounds. Bars and bands are 95% confidence "
    "intervals."
)

NOISE_TITLE = "Each SGD bound and its two parts, against the noise on the weights"
NOISE_EXPLANATION = (
    "Each bound imagines Gaussian noise on the trained weights, and holds at any size of it. More "
    "noise hides more of the training set, so part 1 falls. Part 2 estimates how much more the "
    "noise raises the loss on the training set than on new examples; for small noise it can be "
    "negative, and off the axis. Once part 1 has vanished, the full bound only measures the gap.\n"
    "Without the held-out term, the whole rise on the training set is counted, which gives the "
    "orange curve. The tables give the propositions in that form, at a noise that is chosen on "
    "other models, so a star can lie beside the curve's lowest point. Theorem 2 is shown at the "
    "smallest and the largest λ. Bands are 95% intervals."
)
NOISE_CAPTION = (
    "Follow the blue curve to the right. As the noise grows, it settles on the measured gap, as it "
    "must for any algorithm. The orange curve is the same bound without its held-out term."
)
AXIS_FLOOR = 1 / 30
"""The bottom of the noise figure's vertical axis, as a share of the gap."""


def distances(table: pd.DataFrame, noise: pd.DataFrame) -> pd.DataFrame:
    """Tabulates each exact bound of each base cell beside the gap, in both forms.

    `ratio` is the bound over the gap. It is blank unless the gap is significantly above 0.
    """
    rows = []
    for experiment in selection.experiments_of(table):
        cell = selection.sweep_rows(table, f"{experiment}/base").dropna(subset="value")
        if exact_name("omniscient") not in set(cell.bound):
            continue
        first = cell.iloc[0]
        gap = Estimate.in_columns(first, "cross_gap")
        shared = {"experiment": experiment, "data": style.data_name(first.dataset)}
        for row in _bounds(cell, noise[noise.cell_id == first.cell_id]):
            ratio = row["value"] / gap.value if gap.low > 0 else math.nan
            rows.append(shared | row | gap.columns("gap") | {"ratio": ratio})
    return pd.DataFrame(rows, columns=COLUMNS)


def _bounds(cell: pd.DataFrame, curves: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """Yields each bound in each form that it has. Theorem 2 is at its largest λ."""
    for bound in NAMES:
        for _, row in selection.bound_rows(cell, exact_name(bound)).iterrows():
            is_own = (curves.bound == row.bound) & (curves.lam.isna() | (curves.lam == row.lam))
            curve = curves[is_own].sort_values("noise")
            random_loss = curve.train_rise.iloc[-1]
            for found in _forms(row, curve):
                is_vacuous = (
                    found["form"] == "label_free" and found["value"] >= VACUOUS * random_loss > 0
                )
                yield {"bound": bound, "lam": row.lam, **found, "is_vacuous": is_vacuous}


def _forms(row: pd.Series, curve: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """Yields a bound's forms: one from its row of bounds.csv, the other from its noise.csv curve.

    `label_free` is at the best noise at which it is a bound, if there is one. A proposition's
    `full` is at the largest noise, so that nothing is selected.
    """
    from_table = Estimate.in_columns(row).columns() | {
        "form": row.form,
        "noise": math.sqrt(row.sigma2 * row.steps),
        "information": row.trajectory / math.sqrt(row.sigma2) if row.sigma2 else 0.0,
    }
    valid = curve[(curve.probe_rise >= 0) & (curve.label_free >= row.cross_gap)]
    if row.form == "label_free":
        yield from_table
    elif len(valid):
        yield _at(valid.loc[valid.label_free.idxmin()], "label_free")
    yield _at(curve.iloc[-1], "full") if math.isnan(row.lam) else from_table


def _at(point: pd.Series, form: str) -> dict[str, Any]:
    terms = {"form": form, "noise": point.noise, "information": point.information}
    return Estimate.in_columns(point, form).columns() | terms


def ratio_text(ratio: float) -> str:
    return f"{ratio:.2f}" if ratio < 2 else number_text(ratio, 2)


def distance_text(row: pd.Series) -> str:
    """Formats a bound as a multiple of the gap or, if the gap may be 0, as its own value."""
    if row.is_vacuous:
        return "vacuous"
    return number_text(row.value) if math.isnan(row.ratio) else f"{ratio_text(row.ratio)} × gap"


def is_limit(row: pd.Series) -> bool:
    """Whether this is a proposition's full form, which tends to the gap as its noise grows."""
    return row.form == "full" and math.isnan(row.lam)


def draw_distances(found: pd.DataFrame, table: pd.DataFrame, paths: Sequence[Path]) -> None:
    experiments = list(found.groupby("experiment", sort=False))
    columns = 2 if len(experiments) > 1 else 1
    rows = max(1, math.ceil(len(experiments) / columns))
    with style.canvas(paths, rows, columns, TITLE, FOOTER, (4.8, 2.2), CAPTION) as axes:
        if not experiments:
            axes[0, 0].set(title="no base cell has the exact bounds", xticks=[], yticks=[])
        for ax, (name, bounds) in zip(axes.flat, experiments, strict=False):
            _distance_panel(ax, bounds)
            cell = selection.sweep_rows(table, f"{name}/base")
            title = f"{experiment_label(bounds, found)}, {cell.n.iloc[0]:,} examples per model"
            ax.set(title=style.plain(title), xlabel=looks.loss_axis(cell))
        for ax in axes.flat[max(1, len(experiments)) :]:
            ax.remove()


def experiment_label(bounds: pd.DataFrame, found: pd.DataFrame) -> str:
    """Names an experiment by its data, and by its own name too if another has the same data."""
    first = bounds.iloc[0]
    is_alone = found[found.data == first.data].experiment.nunique() == 1
    return first.data if is_alone else f"{first.data} ({first.experiment})"


def _distance_panel(ax: Axes, bounds: pd.DataFrame) -> None:
    gap = Estimate.in_columns(bounds.iloc[0], "gap")
    ax.axvline(gap.value, color="black", linestyle="--", linewidth=1, label=style.GAP["label"])
    ax.axvspan(gap.low, gap.high, color="black", alpha=0.08, linewidth=0)
    names = list(bounds.bound.unique())
    for _, row in bounds.iterrows():
        look = LABEL_FREE if row.form == "label_free" else LIMIT if is_limit(row) else FULL
        place = names.index(row.bound) + (0.2 if look is LABEL_FREE else -0.2)
        lengths = style.bar_lengths(Estimate.in_columns(row))
        ax.errorbar(row.value, place, xerr=lengths, linestyle="", **look)
        if look is LIMIT:
            continue
        is_on_the_right = row.value**2 > bounds.value.max() * abs(gap.value)
        end = row.low if is_on_the_right else row.high
        ax.annotate(
            distance_text(row),
            (row.value if math.isnan(end) else end, place),
            (-6 if is_on_the_right else 6, 0),
            textcoords="offset points",
            ha="right" if is_on_the_right else "left",
            va="center",
            size=8,
        )
    ax.set_yticks(range(len(names)), [NAMES[name].replace(", ", ",\n") for name in names])
    ax.grid(False, axis="y")
    for between in range(1, len(names)):
        ax.axhline(between - 0.5, color="0.85", linewidth=0.8)
    ax.set_ylim(len(names) - 0.45, -0.55)
    if bounds.ratio.max() > 5 and bounds.low.min() > 0:
        ax.set_xscale("log")
        ax.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        ax.xaxis.set_major_formatter("{x:g}")
        ax.xaxis.set_minor_formatter(NullFormatter())


def draw_noise(noise: pd.DataFrame, table: pd.DataFrame, paths: Sequence[Path]) -> None:
    """Draws each bound against the noise, with a row of panels for each base cell and loss.

    Theorem 2 is shown at its smallest and largest λ.
    """
    lambdas = sorted({table.lam.min(), table.lam.max()})
    columns = [(name, np.nan) for name in APPROXIMATED[:2]]
    if exact_name(SHAPED) in set(table.bound):
        columns.append((SHAPED, np.nan))
    columns += [("omniscient", lam) for lam in lambdas]
    bases = [sweep for sweep in selection.sweeps_of(table) if sweep.endswith("/base")]
    bands = [
        (cell, in_error)
        for cell in (selection.sweep_rows(table, base) for base in bases)
        for in_error in (False, True)
        if _rows(cell, exact_name("omniscient", in_error), lambdas[0]).value.notna().any()
    ]
    footer = f"{selection.table_origin(table)}\n{looks.key(['omniscient'])}\n{NOISE_EXPLANATION}"
    shape = max(1, len(bands)), len(columns)
    with style.canvas(paths, *shape, NOISE_TITLE, footer, (3.1, 2.6), NOISE_CAPTION) as axes:
        if not bands:
            axes[0, 0].set_title("no base cell has the exact bounds")
        for panels, (cell, in_error) in zip(axes, bands, strict=False):
            curves = noise[noise.cell_id == cell.cell_id.iloc[0]]
            for ax, (bound, lam) in zip(panels, columns, strict=True):
                name = exact_name(bound, in_error)
                for _, row in _rows(cell, name, lam).iterrows():
                    _noise_panel(ax, _rows(curves, name, lam), row)
                for _, row in () if in_error else _rows(cell, bound, lam).iterrows():
                    _mark(ax, row, "The paper's approximation", "D")
                ax.set_title(looks.short_name(bound, lam))
            for ax in panels[1:]:
                ax.sharey(panels[0])
            _set_y_axis(panels[0], cell, in_error)


def _rows(table: pd.DataFrame, bound: str, lam: float) -> pd.DataFrame:
    return table[(table.bound == bound) & (table.lam.isna() | (table.lam == lam))]


def _noise_panel(ax: Axes, curve: pd.DataFrame, row: pd.Series) -> None:
    curve = curve[curve.noise > 0]
    s = curve.noise
    totals = {
        "full": ("Full bound: the sum of its two parts", style.BLUE),
        "label_free": ("Bound without the held-out term", style.RED),
    }
    for column, (label, colour) in totals.items():
        value, _, low, high = Estimate.in_columns(curve, column)
        ax.plot(s, value, marker=".", color=colour, label=label)
        ax.fill_between(s, low, high, color=colour, alpha=0.1, linewidth=0)
    ax.plot(s, curve.information, "-.", color=style.PURPLE, label="Part 1: the information term")
    rest = curve.full - curve.information
    label = "Part 2: read from held-out labels"
    ax.plot(s, rest, ":", linewidth=2, color=style.GREEN, label=label, zorder=4)
    look = style.gap_look()
    ax.axhline(row.cross_gap, color=look["color"], linestyle="--", linewidth=1, label=look["label"])
    _mark(ax, row, "The exact bound, as in the tables", "*")
    ax.set(xscale="log", xlabel="standard deviation of the noise")


def _mark(ax: Axes, row: pd.Series, label: str, marker: str) -> None:
    s = np.sqrt(row.sigma2 * row.steps)
    if 0 < s < np.inf:
        look = {"markersize": 10} if marker == "*" else {"markersize": 9, "markerfacecolor": "none"}
        ax.plot(s, row.value, marker, color="black", label=label, zorder=6, **look)


def _set_y_axis(ax: Axes, cell: pd.DataFrame, in_error: bool) -> None:
    """Sets the vertical axis, from well below the gap to above the bounds of the tables."""
    names = [exact_name(bound, in_error) for bound in APPROXIMATED]
    rows = cell[cell.bound.isin(names if in_error else [*names, *APPROXIMATED])]
    top = 4 * rows.value.max()
    gap = rows.cross_gap.iloc[0]
    ax.set(yscale="log", ylim=(AXIS_FLOOR * gap if gap > 0 else 1e-4 * top, top))
    data = style.plain(style.data_name(cell.dataset.iloc[0]))
    ax.set_ylabel(f"{data}\n{'0-1 error' if in_error else looks.loss_axis(cell)}")
