"""Writes the audit's table and figure, which say how far each bound's value can be trusted."""

import math
from pathlib import Path

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes

from genbounds.core.intervals import Estimate
from genbounds.core.system import write_text
from genbounds.families.sgd.figures import looks, selection
from genbounds.report import style, tables
from genbounds.report.statistics import kendall

EXPLANATION = (
    "The audit examines the paper's approximations of the bounds, on each experiment's base cell. "
    "Brackets hold 95% confidence intervals. The gap is a model's loss on the other models' "
    "training sets minus that on its own, and the excess is the bound minus the gap. "
    "The flatness term is how much Gaussian noise on the weights raises the loss. It is given "
    "twice: by the paper's second-order Taylor expansion, and as measured with real noise. For a "
    "bound that reads held-out data, it is the difference between the rises on that data and on "
    "the training set. The column 'unbiased' is Theorem 2 without the bias that the paper's "
    "Appendix C.2 describes, and the next is the simpler formula of its Eq. (2). "
    "τ is Kendall's rank correlation between the bound and the gap, over all cells or over the "
    "pairs of cells that differ in one setting."
)
KEY = (
    "The flatness term is how much noise on the weights raises the loss, and the trajectory term "
    "how much the weights depend on the training set. Kendall's τ is a rank correlation, from −1 "
    "to 1. Eq. (2) is the paper's simpler formula for Thm. 2."
)
CAPTION = (
    "Each data set has four panels. Top left: where the two markers of a row lie apart, the "
    "paper's approximation misses the real effect of the noise. Top right: whether Theorem 2 "
    "levels off at the hold-out estimate as λ grows. Bottom left: blue means that a bound ranks "
    "the cells as the gap does. Bottom right: where the lines part, float32 rounding has taken "
    "over."
)
APPROXIMATION = looks.NAMES["omniscient"]
ROUNDING = (
    "Theorem 2's trajectory term A is proportional to the length of r = ν + ΔG, and at a large λ, "
    "ΔG all but cancels ν. genbounds solves for r itself, and A falls as 1/λ. If ΔG is solved for "
    "in float32 and added to ν, A stops falling, because only rounding error is left. The paper "
    "reports A of order 10⁻⁸ at λ = 10⁹."
)


def write_audit(audit: pd.DataFrame, table: pd.DataFrame, folder: Path) -> None:
    experiments = list(audit.experiment.unique())
    if experiments:
        audit = audit.merge(pd.concat([rankings(table, name) for name in experiments]), how="left")
    write_text(folder / "audit.csv", tables.csv_text(audit))
    missed = audit[audit.converged.eq(False)]  # it is blank for a row that has no tolerance
    names = map(" on ".join, zip(_names(missed), missed.experiment, strict=True))
    source = selection.table_origin(table) + style.not_converged(names)
    notes = [source, *selection.left_out(table, selection.sweeps_of(table))]
    page = ["# Audit", tables.markdown_text(" ".join([EXPLANATION, *notes]))]
    if experiments:
        page.append(tables.markdown_table(_readable(audit)))
        page += ["## Rounding in the trajectory term", tables.markdown_text(ROUNDING)]
        page.append(tables.markdown_table(_readable_rounding(audit)))
    write_text(folder / "audit.md", "\n\n".join(page) + "\n")

    paths = style.images(folder / "figures" / "audit")
    sources = f"{notes[0]} {selection.GAP_SOURCES['cross_gap']} Bars are 95% intervals."
    footer = "\n".join([sources, f"{looks.key(['omniscient'])} {KEY}", *notes[1:]])
    bands = 2 * max(1, len(experiments))
    with style.canvas(paths, bands, 2, "Audit of the bounds", footer, (5.6, 3.2), CAPTION) as axes:
        for panels, name in zip(axes.reshape(-1, 4), experiments, strict=False):
            rows = audit[audit.experiment == name]
            data = style.plain(selection.data_names(table, [f"{name}/base"]))
            _flatness_panel(panels[0], rows.dropna(subset="measured"), data)
            _lambda_panel(panels[1], rows, data)
            _rank_panel(panels[2], rows.dropna(subset="rank").sort_values("rank"), data)
            _rounding_panel(panels[3], rows[rows.bound == "omniscient"], data)


def rankings(table: pd.DataFrame, experiment: str) -> pd.DataFrame:
    """Ranks the bounds by their τ with the gap, over the cells that have the base cell's loss."""
    sweeps = [name for name in selection.sweeps_of(table) if name.startswith(f"{experiment}/")]
    loss = selection.sweep_rows(table, f"{experiment}/base").loss.iloc[0]
    cells = pd.concat([selection.usable(selection.sweep_rows(table, s), s) for s in sweeps])
    cells = selection.typed(cells[(cells.loss == loss) & ~cells.index.duplicated()])
    gap_column = selection.finest_gap(cells)
    rows = []
    for bound, lam, group in selection.series(cells, cells.bound.unique()):
        value = group.value.to_numpy(float)
        gap = group[gap_column].to_numpy(float)
        row = {"experiment": experiment, "bound": bound, "lam": lam, "tau": kendall(value, gap)}
        for name in selection.swept(cells):
            row[f"tau_{name}"] = kendall(value, gap, selection.alike(group, name))
        rows.append(row)
    ranked = pd.DataFrame(rows)
    return ranked.assign(rank=ranked.tau.rank(ascending=False, method="min"))


def _names(rows: pd.DataFrame) -> list[str]:
    return [looks.bound_name(*pair) for pair in zip(rows.bound, rows.lam, strict=True)]


def _labels(rows: pd.DataFrame) -> list[str]:
    return [looks.row_name(row) for _, row in rows.iterrows()]


def _taus(rows: pd.DataFrame) -> pd.DataFrame:
    taus = rows.filter(regex="^tau").dropna(axis=1, how="all")
    return taus.rename(columns=lambda name: style.setting_name(name[4:]) or "all cells")


def _readable(audit: pd.DataFrame) -> pd.DataFrame:
    def text(column: str) -> list[str]:
        return [
            tables.estimate_text(Estimate.in_columns(row, column)) for _, row in audit.iterrows()
        ]

    shown = {
        "experiment": audit.experiment,
        "bound": _names(audit),
        "value": text("value"),
        "gap": text("cross_gap"),
        "excess": text("excess"),
        "held-out data": audit.held_out.str.replace(" ", ", ").replace("", "none"),
        "flatness, second order": text("second_order"),
        "flatness, measured": text("measured"),
        "unbiased": text("unbiased"),
        "Eq. (2)": text("equation_2"),
        "rank": text("rank"),
    }
    taus = _taus(audit).map(lambda tau: "" if math.isnan(tau) else f"{tau:.2f}")
    return pd.DataFrame(shown).join(taus.add_prefix("τ, "))


def _readable_rounding(audit: pd.DataFrame) -> pd.DataFrame:
    rows = audit.dropna(subset="trajectory_float32")
    shown = {
        "experiment": rows.experiment,
        "λ": rows.lam.map(style.number),
        "A, solving for r": rows.trajectory.map(tables.number_text),
        "A, adding ν + ΔG in float32": rows.trajectory_float32.map(tables.number_text),
    }
    return pd.DataFrame(shown)


def _flatness_panel(ax: Axes, rows: pd.DataFrame, data: str) -> None:
    y = np.arange(len(rows))
    ax.scatter(rows.second_order, y, facecolors="none", edgecolors="black", label="To second order")
    ax.errorbar(
        rows.measured,
        y,
        xerr=style.bar_lengths(Estimate.in_columns(rows, "measured")),
        fmt="o",
        markersize=3.5,
        color=style.GREEN,
        label="Measured with noise",
    )
    ax.set_yticks(y, _labels(rows))
    ax.invert_yaxis()
    ax.set(
        xscale="log",
        xlabel="rise in loss under the noise (nats)",
        title=f"{data}: the flatness term",
    )


def _lambda_panel(ax: Axes, rows: pd.DataFrame, data: str) -> None:
    dense = rows[rows.bound == "omniscient"]
    hold_out = rows[rows.bound == "hold_out"].iloc[0]
    style.curve(ax, dense.lam, Estimate.in_columns(dense), color=style.BLUE, label=APPROXIMATION)
    ax.plot(
        dense.lam,
        dense.unbiased,
        ":",
        color=style.SKY,
        marker="s",
        markerfacecolor="none",
        label="Thm. 2, unbiased trajectory",
    )
    ax.plot(dense.lam, dense.equation_2, "-.", color=style.PURPLE, label="Eq. (2)")
    ax.axhline(hold_out.value, color=style.BROWN, linewidth=1, label=looks.NAMES["hold_out"])
    gap = hold_out.cross_gap
    ax.axhline(gap, color="black", linestyle="--", linewidth=1, label=looks.NAMES["gap"])
    ax.set(xscale="log", xlabel="λ", ylabel="loss (nats)", title=f"{data}: Theorem 2 against λ")
    style.scale_y(ax, [*dense[["value", "unbiased", "equation_2"]].to_numpy(float).flat, gap])


def _rounding_panel(ax: Axes, rows: pd.DataFrame, data: str) -> None:
    style.curve(ax, rows.lam, Estimate(rows.trajectory), color=style.BLUE, label=APPROXIMATION)
    ax.plot(
        rows.lam,
        rows.trajectory_float32,
        ":",
        color=style.RED,
        marker="D",
        markerfacecolor="none",
        label="Thm. 2, with float32 rounding",
    )
    ax.set(xscale="log", xlabel="λ", ylabel="trajectory term A", title=f"{data}: rounding error")
    style.scale_y(ax, rows[["trajectory", "trajectory_float32"]])


def _rank_panel(ax: Axes, rows: pd.DataFrame, data: str) -> None:
    ax.set_title(f"{data}: Kendall's τ with the gap")
    if rows.empty:
        ax.text(0.5, 0.5, "needs a sweep", ha="center", transform=ax.transAxes)
        ax.set(xticks=[], yticks=[])
        return
    taus = _taus(rows).set_axis(_labels(rows))
    sns.heatmap(
        taus,
        ax=ax,
        vmin=-1,
        vmax=1,
        cmap="vlag_r",
        annot=True,
        fmt=".2f",
        cbar=False,
        annot_kws={"size": 7},
        xticklabels=True,
        yticklabels=True,
    )
    ax.grid(False)
