"""Writes the comparison of all families: each bound beside what it bounds, and the ranking."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes

from genbounds.core.intervals import Estimate
from genbounds.core.system import write_text
from genbounds.engine.planning.family import Report
from genbounds.engine.stages.reports import COLUMNS, quantities_table
from genbounds.families.compare.ranks import ranking_table
from genbounds.families.sgd.experiment_link import LinkedCells
from genbounds.families.sgd.figures.looks import key
from genbounds.families.sgd.quantities import CHECK
from genbounds.report import appearance, style, tables
from genbounds.report.quantities import ERROR
from genbounds.report.style import data_name, origin
from genbounds.report.tables import csv_text

SCOPES = {"expected": "on average", "high_probability": "of one model, with probability 1 − δ"}
FAMILIES = {"sgd": "SGD", "sgld": "Langevin", "cmi": "supersample", "compare": "SGD"}
ROW_INCHES = 0.2
SPARE_ROWS = 4.5
"""The height of a panel's title and axis, in rows."""
SCORES = {
    "tau": "τ, gap in error",
    "psi": "Ψ, gap in error",
    "loss_tau": "τ, gap in loss",
    "loss_psi": "Ψ, gap in loss",
    "sign_error_mean": "sign error, mean",
    "sign_error_p90": "sign error, 90th pct.",
    "sign_error_max": "sign error, worst",
}
EXPLANATION = (
    "A cell is one choice of settings. τ is Kendall's rank correlation between a number and the "
    "gap, over all cells, and Ψ is the same among cells that differ in only one setting; 1 is "
    "best. The sign error is how often the number moves against the gap in error, between two "
    "cells that differ in one setting and significantly in their gaps; 0 is best. It is blank if "
    "there are no such cells. A star marks a number that reads held-out labels."
)
BOUNDS_CAPTION = (
    "Each grey line runs from what was measured (cross) to its bound (dot), so a shorter line "
    "means a tighter bound. Check on the right whether the bound needed held-out labels to get "
    "there."
)
RANKING_CAPTION = (
    "Blue means that a bound or measure ranks the models as their gaps do, and red that it ranks "
    "them the wrong way round."
)


def draw(report: Report) -> None:
    numbers = quantities_table(report.numbers)
    bounds = side_by_side(report.contents, numbers)
    ranking = ranking_table(report.contents, numbers)
    source = origin(report.preset, report.note)
    ranking_source = source + report.contents.left_out()
    bounds_csv, ranking_csv, ranking_md, *images = report.paths
    write_text(bounds_csv, csv_text(bounds[["group", "same_learner", *COLUMNS]]))
    write_text(ranking_csv, csv_text(ranking))
    write_text(ranking_md, ranking_page(ranking, ranking_source))
    draw_bounds(bounds, images[:2], source)
    draw_ranking(ranking, images[2:], ranking_source)


def side_by_side(compared: LinkedCells, numbers: pd.DataFrame) -> pd.DataFrame:
    """Groups the bounds by each base cell's data and n or, without any, by data set and n."""
    bounds = numbers[numbers.kind != "measure"]
    is_of_a_cell = bounds.cell.isin([cell.cell_id for cell in compared.cells])
    groups = []
    for cell in compared.cells:
        own = bounds[bounds.cell == cell.cell_id]
        experiments = [name.removesuffix("/base") for name in cell.sweeps if name.endswith("/base")]
        if experiments and len(own):
            first = own.iloc[0]
            is_alike = (bounds.dataset == first.dataset) & (bounds.n == first.n) & ~is_of_a_cell
            rows = pd.concat([own, bounds[is_alike]])
            group = f"{experiments[0]}: {_data_label(first)}"
            groups.append(rows.assign(group=group, same_learner=rows.learner == first.learner))
    if not groups:
        return bounds.assign(
            group=[_data_label(row) for _, row in bounds.iterrows()], same_learner=None
        )
    return pd.concat(groups, ignore_index=True)


def _data_label(row: pd.Series) -> str:
    return data_name(row.dataset) + ("" if pd.isna(row.n) else f", n = {row.n:,}")


def draw_bounds(table: pd.DataFrame, paths: Sequence[Path], origin: str) -> None:
    """Draws the bounds, with a panel for each group, kind of bound, loss and subject."""
    footer = (
        f"{origin} {style.BARS} Times are for one core, training included, and are left out where "
        "they were not recorded. † marks a bound that trains models in its own way, on the same "
        f"data. {key(set(table.quantity))}"
    )
    if table.value.isna().any():
        footer += " Bounds that are blank, as after a divergence, are left out."
    table = table.dropna(subset="value")
    missed = table[table.converged.eq(False)]
    footer += style.not_converged(
        f"{_name(row, str)} on {row.group}" for row in missed.itertuples()
    )
    table = table.assign(is_approximate=table.kind == "approximation")
    table = table.assign(kind=table.kind.mask(table.is_approximate, "expected"))
    panels = [rows for _, rows in table.groupby(["group", "kind", "loss", "about"], sort=False)]
    heights = [len(rows) + SPARE_ROWS for rows in panels] or [SPARE_ROWS]
    size = (9.0, ROW_INCHES * float(np.mean(heights)))
    families = list(dict.fromkeys(FAMILIES.get(name, name) for name in table.family))
    colours = dict(zip(families, sns.color_palette("colorblind", len(families)), strict=True))
    with style.canvas(
        paths, len(heights), 1, "The bounds side by side", footer, size, BOUNDS_CAPTION
    ) as axes:
        axes[0, 0].get_gridspec().set_height_ratios([len(rows) + 1 for rows in panels] or [1])
        for ax, rows in zip(axes[:, 0], panels, strict=False):
            _bounds_panel(ax, rows.sort_values("value"), colours)


def _bounds_panel(ax: Axes, rows: pd.DataFrame, colours: dict) -> None:
    first = rows.iloc[0]
    places = np.arange(len(rows))
    for place, row in zip(places, rows.itertuples(), strict=True):
        family = FAMILIES.get(row.family, row.family)
        look: dict[str, Any] = {
            "color": colours[family],
            "marker": style.MARKERS[list(colours).index(family) % len(style.MARKERS)],
            "label": f"{family[0].upper()}{family[1:]}",
        }
        if row.quantity == "hold_out_estimate":
            look = {"color": style.GREY, "marker": "*", "label": "Plain estimate of the gap"}
        if row.is_approximate:
            look |= {"markerfacecolor": "white", "label": "The paper's approximation, not a bound"}
        lengths = style.bar_lengths(Estimate.in_columns(row._asdict()))
        ax.errorbar(row.value, place, xerr=lengths, linestyle="", markersize=4, **look)
    errors = style.bar_lengths(Estimate.in_columns(rows, "measured"))
    ax.errorbar(rows.measured, places, xerr=errors, fmt="kx", label="What it bounds, as measured")
    ax.hlines(places, rows.measured, rows.value, color="0.8", linewidth=0.8, zorder=1)
    names = [_name(row) + (" †" if row.same_learner is False else "") for row in rows.itertuples()]
    ax.set_yticks(places, names, fontsize=7)
    notes = [_cost_note(row) for row in rows.itertuples()]
    ax.secondary_yaxis("right").set_ticks(places, notes, fontsize=6.5, color="0.3")
    ax.set(ylim=(len(rows) - 0.4, -0.6), xlabel=style.plain(f"{first.about}, in {first.loss}"))
    ax.set_title(style.plain(f"{first.group}. The {first.about} {SCOPES[first.kind]}"), fontsize=8)
    shown = rows[["value", "measured"]].to_numpy(float)
    if 0 < 10 * np.nanmin(shown) < np.nanmax(shown):
        ax.set_xscale("log")
    if first.loss == ERROR and rows.value.max() > 1:
        ax.axvline(1, color="0.5", linewidth=0.8, linestyle=":", label="A bound above 1 is vacuous")


def _name(row: pd.Series, escape: Callable[[str], str] = style.plain) -> str:
    """Labels a row, for an axis by default. A footer or a page escapes later, and passes `str`."""
    label = appearance.label(row.quantity, escape(row.label))
    if not row.variant.startswith("lam="):
        return label if row.variant in ("", "0-1") else f"{label}, {escape(row.variant)}"
    return f"{label}, λ = {style.number(float(row.variant.removeprefix('lam=')))}"


def _cost_note(row: pd.Series) -> str:
    texts = {"none": "no held-out labels", "unknown": "may read held-out labels"}
    texts[CHECK] = "held-out labels as a check"
    labels = texts.get(row.held_out, "reads held-out labels")
    seconds = row.seconds + row.training_seconds
    if math.isnan(seconds):
        return labels
    return f"{labels}, {seconds:.0f} s" if seconds < 120 else f"{labels}, {seconds / 60:,.0f} min"


def draw_ranking(ranking: pd.DataFrame, paths: Sequence[Path], origin: str) -> None:
    experiments = list(ranking.groupby("experiment"))
    longest = max((len(rows) for _, rows in experiments), default=0)
    size = (7.5, ROW_INCHES * (longest + 2 * SPARE_ROWS))
    title = "How well each number ranks the cells"
    footer = f"{origin} {EXPLANATION}"
    with style.canvas(
        paths, max(1, len(experiments)), 1, title, footer, size, RANKING_CAPTION
    ) as axes:
        if not experiments:
            axes[0, 0].set(title="a ranking needs a sweep", xticks=[], yticks=[])
        for ax, (name, rows) in zip(axes[:, 0], experiments, strict=False):
            scores = rows[list(SCORES)].astype(float).rename(columns=SCORES).set_axis(_names(rows))
            goodness = scores.apply(lambda c: 1 - 2 * c if c.name.startswith("sign") else c)
            look = {"vmin": -1, "vmax": 1, "cmap": "vlag_r", "cbar": False, "yticklabels": True}
            sns.heatmap(goodness, ax=ax, annot=scores, fmt=".2f", annot_kws={"size": 7}, **look)
            ax.grid(False)
            ax.set_xticklabels([name.replace(", ", ",\n") for name in scores], rotation=0)
            ax.tick_params(labelsize=7)
            ax.set_title(
                f"{name}: {rows.cells.max()} cells, {_environments(rows)} for the sign error"
            )


def ranking_page(ranking: pd.DataFrame, origin: str) -> str:
    brackets = "Brackets hold 95% intervals, which allow for the error of each cell's numbers."
    page = ["# Ranking", tables.markdown_text(f"{origin} {EXPLANATION} {brackets}")]
    for name, rows in ranking.groupby("experiment"):
        scores = rows[list(SCORES)].astype(float).map(lambda x: "" if math.isnan(x) else f"{x:.2f}")
        for score in ("tau", "loss_tau"):
            ends = zip(rows[f"{score}_low"], rows[f"{score}_high"], strict=True)
            scores[score] += ["" if math.isnan(a) else f" ({a:.2f} to {b:.2f})" for a, b in ends]
        naming = pd.DataFrame({"number": _names(rows, str), "kind": rows.kind, "cells": rows.cells})
        page += [
            f"## {tables.markdown_text(name)}",
            f"The sign error is over {_environments(rows)}.",
        ]
        page.append(tables.markdown_table(naming.join(scores.rename(columns=SCORES))))
    return "\n\n".join(page if len(ranking) else [*page, "A ranking needs a sweep."]) + "\n"


def _names(rows: pd.DataFrame, escape: Callable[[str], str] = style.plain) -> list[str]:
    return [
        _name(row, escape) + ("" if row.held_out == "none" else " *") for row in rows.itertuples()
    ]


def _environments(rows: pd.DataFrame) -> str:
    count = int(rows.environments.fillna(0).max())
    return f"{count} {'pair' if count == 1 else 'pairs'} of cells"
