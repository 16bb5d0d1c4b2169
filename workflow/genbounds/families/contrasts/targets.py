"""Writes a contrast's tables and figure: means over seeds, and differences paired by seed."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes

from genbounds.core.errors import InputError
from genbounds.core.intervals import Estimate, mean_over_seeds
from genbounds.core.system import write_text
from genbounds.engine.planning.family import Report
from genbounds.engine.planning.plan import Numbers
from genbounds.engine.stages.reports import quantities_table
from genbounds.families.contrasts.plan import Compared
from genbounds.report import appearance, style, tables

SERIES = ["quantity", "variant", "label"]
COLUMN_WIDTH = 3.0
"""The width of one column of a two-column paper, in inches."""
FONT_SIZE = 8
CAPTION = (
    "On the left is each quantity, and on the right its difference from the baseline, paired by "
    "seed. With several seeds a difference has a bar, and is significant at 5% if that does not "
    "cross the vertical line, even where the bars on the left overlap."
)


def draw(report: Report) -> str:
    """Writes the files of the contrast in `report.contents`, and returns a line that says where."""
    compared: Compared = report.contents
    settings = pd.DataFrame.from_dict(dict(compared.cells), orient="index", dtype=object)
    others = [name for name in settings if name not in ("seed", compared.across)]
    others = [name for name in others if settings[name].astype(str).nunique() > 1]
    numbers = _numbers(report, settings if "seed" in settings else settings.assign(seed=0))
    table = contrast_table(numbers, compared.across, compared.baseline, others)
    csv, markdown, latex, *images = report.paths
    write_text(csv, tables.csv_text(table))

    table["label"] = list(map(_label, table.quantity, table.label, table.variant))
    for name in (compared.across, *others):
        table[name] = [style.number(value, beside=table[name]) for value in table[name]]
    baseline = style.number(compared.baseline, beside=settings[compared.across])
    if compared.across != "arm":
        baseline = f"{style.setting_name(compared.across)} {baseline}"
    shown = table[["label", *others, compared.across]].rename(columns=style.setting_name)
    shown = shown.rename(columns={"label": "quantity"})
    shown["quantity"] = shown.quantity.mask(shown.quantity.duplicated(), "")
    for heading, column in {"mean": "value", f"minus {baseline}": "difference"}.items():
        shown[heading] = [
            tables.margin_text(Estimate.in_columns(r, column)) for _, r in table.iterrows()
        ]
    caption = _caption(table, numbers.seed.nunique(), compared.across, baseline)
    write_text(latex, tables.latex_table(shown, caption, compared.name, names=shown.shape[1] - 2))
    title = tables.markdown_text(compared.name.replace("_", " "))
    write_text(
        markdown,
        f"# {title}\n\n{tables.markdown_text(caption)}\n\n{tables.markdown_table(shown)}\n",
    )
    _figure(table, compared.across, others, baseline, images)
    return f"the contrast {compared.name} is in contrasts/{markdown.name}"


def contrast_table(
    numbers: pd.DataFrame, across: str, baseline: Any, others: list[str]
) -> pd.DataFrame:
    """Averages over seeds, with a row for each quantity, value of `across` and choice of `others`.

    `numbers` has those columns, a `seed` and an estimate for each cell. Two cells with one seed
    share their examples and their order, and their initial weights if their models are the same.
    Student's t on their differences is free of all that they share.
    """
    rows = []
    for _, group in numbers.groupby([*SERIES, *others], sort=False, dropna=False):
        reference = group[group[across] == baseline].set_index("seed").value
        for value, cells in group.groupby(across, sort=False, dropna=False):
            done = cells.dropna(subset="value")
            found = Estimate.in_columns(
                done if len(done) > 1 else cells.iloc[cells.value.notna().argmax()]
            )
            row = cells.iloc[0][[*SERIES, across, *others]].to_dict() | {"seeds": len(done)}
            row |= (mean_over_seeds(found) if len(done) > 1 else found).columns()
            differences = (done.set_index("seed").value - reference).dropna()
            is_paired = value != baseline and len(differences) > 0
            difference = Estimate.of_mean(differences) if is_paired else Estimate(math.nan)
            row |= difference.columns("difference")
            rows.append(row | {"pairs": len(differences) if is_paired else 0})
    return pd.DataFrame(rows)


def _numbers(report: Report, settings: pd.DataFrame) -> pd.DataFrame:
    """Returns a row for each quantity and cell, with its settings. A diverged cell's is blank."""
    sources = [
        Numbers("", one.quantities, one.function, replace(report, contents=one.contents), "")
        for one in report.contents.sources
    ]
    found = quantities_table([*sources, *report.numbers])
    found = found[found.cell.isin(settings.index)].drop_duplicates(["quantity", "variant", "cell"])
    series = []
    for name in report.contents.quantities:
        rows = found[found.quantity.str.match(rf"{re.escape(name)}($|[.(])", case=False)]
        if rows.value.isna().all():
            raise InputError(
                f"contrasts.{report.contents.name}: no cell of the sweep has a value of {name}"
            )
        for (quantity, variant), cells in rows.dropna(subset="value").groupby(
            SERIES[:2], sort=False
        ):
            estimates = Estimate.in_columns(cells.set_index("cell")).columns()
            names = {"quantity": quantity, "variant": variant, "label": cells.label.iloc[0]}
            series.append(settings.assign(**names, **estimates))
    return pd.concat(series, ignore_index=True)


def _label(quantity: str, label: str, variant: str) -> str:
    setting, _, value = variant.partition("=")
    variant = f"λ = {style.number(float(value))}" if setting == "lam" else variant
    return ", ".join(filter(None, [appearance.label(quantity, label), variant]))


def _caption(table: pd.DataFrame, seeds: int, across: str, baseline: str) -> str:
    text = f"Means over {seeds} seeds, and differences from {baseline} that are paired by seed."
    if seeds == 1:
        text = f"Means over the models of one seed. The differences from {baseline} need more "
        text += "seeds to have intervals."
    if table.low.notna().any():
        text += " A ± gives the 95% confidence interval."
    if len(lacking := table[table.seeds < seeds][across].unique()):
        text += f" Seeds that diverged or have no value are left out of {', '.join(lacking)}."
    return text


def _figure(
    table: pd.DataFrame, across: str, others: list[str], baseline: str, paths: Sequence[Path]
) -> None:
    """Draws a row of two panels for each quantity, without title or footer, as in a paper."""
    names = [
        ", ".join(f"{style.setting_name(name)} {row[name]}" for name in others)
        for _, row in table.iterrows()
    ]
    table = table.assign(line=names, place=pd.factorize(table[across])[0])
    quantities = table.groupby("label", sort=False)
    height = 0.42 + table[across].nunique() * (0.08 + 0.06 * table.line.nunique())
    usual = {"width": COLUMN_WIDTH, "font_size": FONT_SIZE, "title": False, "footer": False}
    with (
        appearance.using(
            appearance.current().with_changes(**usual | appearance.current().non_defaults())
        ),
        style.canvas(paths, quantities.ngroups, 2, "", "", (0, height), CAPTION) as axes,
    ):
        for (label, rows), (left, right) in zip(quantities, axes, strict=True):
            _dots(left, rows, "value")
            _dots(right, rows, "difference")
            ticks = style.shortened(list(rows[across].unique()))
            left.set_yticks(range(len(ticks)), map(style.plain, ticks))
            left.set_title(label, loc="left")
            right.set_yticks(range(len(ticks)), [""] * len(ticks))
            right.axvline(0, color="black", linewidth=0.7)
        axes[-1, 0].set_xlabel("mean")
        axes[-1, 1].set_xlabel(style.plain(f"minus {baseline}"))
        if across != "arm":
            axes[0, 0].figure.supylabel(style.setting_name(across), fontsize="medium")


def _dots(ax: Axes, rows: pd.DataFrame, column: str) -> None:
    lines = rows.groupby("line", sort=False)
    colours = sns.color_palette("colorblind", lines.ngroups)
    for index, (name, line) in enumerate(lines):
        found = Estimate.in_columns(line, column)
        ax.errorbar(
            found.value.replace(math.inf, math.nan),
            line.place + 0.7 * (index - (lines.ngroups - 1) / 2) / lines.ngroups,
            xerr=style.bar_lengths(found),
            fmt=style.MARKERS[index % len(style.MARKERS)],
            markersize=3,
            elinewidth=0.9,
            color=colours[index],
            label=style.plain(name),
        )
    ax.set_ylim(rows.place.max() + 0.5, -0.5)
    ax.locator_params(axis="x", nbins=2)
