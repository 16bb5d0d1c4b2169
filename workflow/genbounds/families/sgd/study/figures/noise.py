"""Each bound against the size of the noise on the weights."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from genbounds.core.intervals import Estimate
from genbounds.families.sgd.quantities import APPROXIMATED, SHAPED, exact_name
from genbounds.families.sgd.study.figures import looks, selection
from genbounds.report import style

TITLE = "Each SGD bound and its two parts, against the noise on the weights"
EXPLANATION = (
    "Each bound imagines Gaussian noise on the trained weights, and holds at any size of it. More "
    "noise hides more of the training set, so part 1 falls. Part 2 estimates how much more the "
    "noise raises the loss on the training set than on new examples; for small noise it can be "
    "negative, and off the axis. Once part 1 has vanished, the full bound only measures the gap.\n"
    "Without the held-out term, the whole rise on the training set is counted, which gives the "
    "orange curve. The tables give the propositions in that form, at a noise that is chosen on "
    "other models, so a star can lie beside the curve's lowest point. Theorem 2 is shown at the "
    "smallest and the largest λ. Bands are 95% intervals."
)
CAPTION = (
    "Follow the blue curve to the right. As the noise grows, it settles on the measured gap, as it "
    "must for any algorithm. The orange curve is the same bound without its held-out term."
)
LOWEST = 1 / 30
"""Of the vertical axis, as a share of the gap."""


def draw_noise(noise: pd.DataFrame, table: pd.DataFrame, paths: Sequence[Path]) -> None:
    """A row of panels for each base cell and loss. Theorem 2 is at its smallest and largest λ."""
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
    footer = f"{selection.table_origin(table)}\n{looks.key(['omniscient'])}\n{EXPLANATION}"
    shape = max(1, len(bands)), len(columns)
    with style.canvas(paths, *shape, TITLE, footer, (3.1, 2.6), CAPTION) as axes:
        if not bands:
            axes[0, 0].set_title("no base cell has the exact bounds")
        for panels, (cell, in_error) in zip(axes, bands, strict=False):
            curves = noise[noise.cell_id == cell.cell_id.iloc[0]]
            for ax, (bound, lam) in zip(panels, columns, strict=True):
                name = exact_name(bound, in_error)
                for _, row in _rows(cell, name, lam).iterrows():
                    _panel(ax, _rows(curves, name, lam), row)
                for _, row in () if in_error else _rows(cell, bound, lam).iterrows():
                    _mark(ax, row, "The paper's approximation", "D")
                ax.set_title(looks.short_name(bound, lam))
            for ax in panels[1:]:
                ax.sharey(panels[0])
            _scale(panels[0], cell, in_error)


def _rows(table: pd.DataFrame, bound: str, lam: float) -> pd.DataFrame:
    return table[(table.bound == bound) & (table.lam.isna() | (table.lam == lam))]


def _panel(ax: Axes, curve: pd.DataFrame, row: pd.Series) -> None:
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


def _scale(ax: Axes, cell: pd.DataFrame, in_error: bool) -> None:
    """From well below the gap to above the bounds of the tables."""
    names = [exact_name(bound, in_error) for bound in APPROXIMATED]
    rows = cell[cell.bound.isin(names if in_error else [*names, *APPROXIMATED])]
    top = 4 * rows.value.max()
    gap = rows.cross_gap.iloc[0]
    ax.set(yscale="log", ylim=(LOWEST * gap if gap > 0 else 1e-4 * top, top))
    data = style.plain(style.data_name(cell.dataset.iloc[0]))
    ax.set_ylabel(f"{data}\n{'0-1 error' if in_error else looks.loss_axis(cell)}")
