"""Table 1: the mean of σ*² over each sweep's cells, beside the printed values."""

import math
from pathlib import Path

import pandas as pd

from genbounds.core.files import write_text
from genbounds.families.sgd.study.catalogue import BUILT_IN, table_1_sweeps
from genbounds.families.sgd.study.figures import looks, selection
from genbounds.report import appearance, markup, style
from genbounds.report.settings import Appearance

UNIT = 1e-9
_ORDER = ("wang_mao", "neu_isotropic", "wang_mao_pop", "neu_isotropic_pop", "omniscient")
_PRINTED_SWEEPS = ("grid", "label_noise", "width", "weight_decay")
_PRINTED = {
    "Prop. 1": (15381.627, 15372.131, 19904.060, 17674.105),
    "Prop. 2": (1434.559, 1278.293, 1660.805, 1341.889),
    "Prop. 1, population Hessian": (6659.479, 6572.998, 9175.748, 9149.648),
    "Prop. 2, population Hessian": (676.226, 545.839, 767.169, 643.772),
    "Thm. 2, λ = 1": (291.674, 595.630, 303.843, 307.434),
    "Thm. 2, λ = 10³": (4.354, 6.269, 3.866, 3.167),
    "Thm. 2, λ = 10⁹": (0.193, 0.204, 0.244, 0.167),
}
"""Peng et al. 2025, for CIFAR-10, in units of UNIT."""


def mean_noise(table: pd.DataFrame) -> pd.DataFrame:
    """One row per (bound, λ, sweep)."""
    further = table[table.sigma2.notna() & ~table.bound.isin(BUILT_IN)].bound.unique()
    rows = []
    for sweep in table_1_sweeps(selection.sweeps_of(table)):
        cells = selection.sweep_rows(table, sweep)
        for bound, lam, group in selection.series(cells, [*_ORDER, *further]):
            kept = selection.usable(group, sweep)
            row = {
                "bound": bound,
                "lam": lam,
                "sweep": sweep,
                "dataset": group.dataset.iloc[0],
                "cells": len(kept),
                "sigma2": kept.sigma2.mean(),
                "printed_sigma2_cifar10": _printed(bound, lam, sweep),
            }
            rows.append(row)
    return pd.DataFrame(rows)


def _printed(bound: str, lam: float, sweep: str) -> float:
    """The paper's value, if it has one."""
    experiment, _, name = sweep.partition("/")
    with appearance.using(Appearance()):  # the paper's names, whatever the user calls them
        values = _PRINTED.get(looks.short_name(bound, lam))
    if not values or experiment not in ("cifar10", "mnist") or name not in _PRINTED_SWEEPS:
        return math.nan
    return round(values[_PRINTED_SWEEPS.index(name)] * UNIT, 12)


def write_table_1(table: pd.DataFrame, folder: Path) -> None:
    means = mean_noise(table)
    sweeps = list(means.sweep.unique())
    several = len({sweep.partition("/")[0] for sweep in sweeps}) > 1
    shown: dict[str, dict[str, str]] = {}
    for row in means.itertuples():
        text = markup.figure_text(row.sigma2 / UNIT, digits=4) or "none"
        if not math.isnan(row.printed_sigma2_cifar10):
            text += f" ({row.printed_sigma2_cifar10 / UNIT:.3f})"
        heading = row.sweep if several else style.setting_name(row.sweep.partition("/")[2])
        shown.setdefault(looks.short_name(row.bound, row.lam), {})[heading] = text
    wide = (
        pd.DataFrame.from_dict(shown, orient="index").fillna("").rename_axis("bound").reset_index()
    )

    data = selection.data_names(table, sweeps)
    counts = ", ".join(map(str, means.groupby("sweep", sort=False).cells.max()))
    sentences = [
        f"The mean over each sweep on {data} of the σ² that is optimal in the paper's "
        "approximation, in units of 10⁻⁹.",
        f"Cells in each column: {counts}.",
    ]
    if means.printed_sigma2_cifar10.notna().any():
        other = "" if data == "CIFAR-10" else f", which are for CIFAR-10 and not {data}"
        sentences.append(f"In brackets are the values that Peng et al. print{other}.")
    sentences.append(selection.table_origin(table))
    averaged = pd.concat([selection.sweep_rows(table, sweep) for sweep in sweeps])
    sentences += selection.missed_tolerances(averaged)
    caption = " ".join([*sentences, *selection.left_out(table, sweeps)])
    write_text(folder / "table_1.csv", markup.csv_text(means))
    write_text(folder / "table_1.tex", markup.latex_table(wide, caption, "noise"))
    page = f"# Table 1\n\n{markup.markdown_text(caption)}\n\n{markup.markdown_table(wide)}\n"
    write_text(folder / "table_1.md", page)
