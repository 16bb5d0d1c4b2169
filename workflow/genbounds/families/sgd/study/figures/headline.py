"""The few numbers that a run ends with."""

from collections.abc import Iterator

import pandas as pd

from genbounds.core.intervals import Estimate
from genbounds.families.sgd.quantities import (
    APPROXIMATED,
    EXACT,
    IN_ERROR,
    WITH_REAL_NOISE,
    exact_name,
)
from genbounds.families.sgd.study.catalogue import BUILT_IN
from genbounds.families.sgd.study.figures import looks, selection
from genbounds.report.markup import estimate_text

MOST_FURTHER_BOUNDS = 2


def headline(table: pd.DataFrame) -> str:
    """Lines for each base cell or, if the table has no sweeps, for its one cell.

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
    return "\n".join(line for name, rows in cells.items() for line in _lines(name, rows))


def _lines(name: str, rows: pd.DataFrame) -> Iterator[str]:
    """The exact bounds, in the loss and in 0-1 error; then the paper's approximations of them."""
    if rows.status.iloc[0] == "diverged":
        yield f"{name}: its training diverged"
        return
    names = list(rows.bound.unique())
    further = [bound for bound in names if bound not in BUILT_IN]
    exact = [bound for bound in map(exact_name, WITH_REAL_NOISE) if bound in names]
    texts = [_gap(rows), *(_bound(rows, one) for one in exact + further[:MOST_FURTHER_BOUNDS])]
    if left_out := further[MOST_FURTHER_BOUNDS:]:
        texts.append(f"{len(left_out)} more in bounds.csv")
    yield f"{name}: {'; '.join(texts)}"
    if in_error := [bound for bound in names if bound in IN_ERROR]:
        texts = [_gap(rows[rows.bound.isin(in_error)]), *(_bound(rows, one) for one in in_error)]
        yield f"{name}, in 0-1 error: {'; '.join(texts)}"
    approximations = "; ".join(_bound(rows, bound) for bound in APPROXIMATED)
    yield f"{name}, the paper's approximations, which need not be bounds: {approximations}"
    if rows.splits.iloc[0] == 2:
        yield f"{name}: estimates from two models can be far off; three splits give intervals"


def _gap(rows: pd.DataFrame) -> str:
    return f"gap {estimate_text(Estimate.in_columns(rows.iloc[0], 'cross_gap'))}"


def _bound(rows: pd.DataFrame, bound: str) -> str:
    row = selection.bound_rows(rows, bound).iloc[0]
    remarks = "" if row.converged else ", not converged"
    if row.form == "full":
        remarks += ", with the held-out term"
    name = looks.short_name(EXACT.get(bound, bound), row.lam)
    return f"{name}: {estimate_text(Estimate.in_columns(row))}{remarks}"
