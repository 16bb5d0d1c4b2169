"""The few numbers that a run ends with."""

import pandas as pd

from genbounds.families.sgd.figures import looks, selection
from genbounds.intervals import Estimate
from genbounds.report.markup import estimate_text

LEFT_OUT = ("wang_mao_pop", "neu_isotropic_pop")
MOST_BOUNDS = 5


def headline(table: pd.DataFrame) -> str:
    """A line for each base cell or, if the table has no sweeps, for its one cell.

    A table without Theorem 2 has none, so that every target of a study gives the same lines.
    """
    if table.empty or "omniscient" not in set(table.bound):
        return ""
    sweeps = selection.sweeps_of(table)
    bases = [sweep for sweep in sweeps if sweep.endswith("/base")]
    cells = {
        base.replace("/base", ", base cell"): selection.sweep_rows(table, base) for base in bases
    }
    if not sweeps:
        cells = {"the cell": table}
    return "\n".join(f"{name}: {_numbers(rows)}" for name, rows in cells.items())


def _numbers(rows: pd.DataFrame) -> str:
    first = rows.iloc[0]
    if first.status == "diverged":
        return "its training diverged"
    texts = [f"gap {estimate_text(Estimate.in_columns(first, 'cross_gap'))}"]
    bounds = [bound for bound in rows.bound.unique() if bound not in LEFT_OUT]
    for bound in bounds[:MOST_BOUNDS]:
        row = selection.bound_rows(rows, bound).iloc[0]
        doubt = "" if row.converged else ", not converged"
        name = looks.bound_name(bound, row.lam)
        texts.append(f"{name}: {estimate_text(Estimate.in_columns(row))}{doubt}")
    return "; ".join(texts)
