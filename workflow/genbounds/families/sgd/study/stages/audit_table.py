"""Combines the audits of a cell's splits into one table."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from genbounds.core.intervals import column_names
from genbounds.families.sgd.formulas import audit, gaps
from genbounds.families.sgd.formulas.optimum import Sampled
from genbounds.families.sgd.formulas.rows import Row
from genbounds.families.sgd.quantities import OTHER_SPLITS
from genbounds.families.sgd.records import Perturbed
from genbounds.families.sgd.study.catalogue import owner
from genbounds.families.sgd.study.cells import CellJobs
from genbounds.families.sgd.study.settings import Cell
from genbounds.families.sgd.study.stages.measured import Measured, own_rows

ESTIMATES = ("value", "gap", "measured", "cross_gap", "excess")
COLUMNS = (
    *("experiment", "bound", "lam", "value", "stderr", "converged", "penalty", "gap", "gap_stderr"),
    *("held_out", "second_order", "measured", "measured_stderr", "unbiased", "equation_2"),
    *("cross_gap", "cross_gap_stderr", "excess", "excess_stderr"),
    *("trajectory", "trajectory_float32"),
    *(end for name in ESTIMATES for end in column_names(name)[2:]),
)


def audit_table(bases: Mapping[str, CellJobs]) -> pd.DataFrame:
    """Each experiment's base cell: its bounds, Theorem 2 at more λ, and the hold-out estimate."""
    rows = []
    for experiment, base in bases.items():
        measured = Measured.of(base)
        if measured.diverged:
            continue
        splits = [job.read() for job in base.audits]
        built_in = _baseline_rows(measured) + _omniscient_rows(measured, splits, base)
        _add_noise_rises(built_in, splits, base.cell)
        for row in (*built_in, _hold_out_row(measured), *_further_rows(measured, base)):
            rows.append({"experiment": experiment, **row})
    return pd.DataFrame(rows, columns=COLUMNS)


def _baseline_rows(measured: Measured) -> list[Row]:
    return [
        measured.ensemble.row(bound) | {"held_out": "probe" if bound.name.endswith("_pop") else ""}
        for bound in measured.baselines()
    ]


def _omniscient_rows(measured: Measured, splits: Sequence[Row], base: CellJobs) -> list[Row]:
    ensemble = measured.ensemble
    norms = [audit.Equation2(**split["norms"]) for split in splits]
    rounded = _rounded_trajectories(measured, base)
    rows = []
    for index in range(len(splits[0]["perturbed"])):
        models = [Perturbed(**split["perturbed"][index]) for split in splits]
        row = ensemble.row(ensemble.omniscient(models))
        row["held_out"] = f"{base.cell.held_out_sets()} {OTHER_SPLITS}"
        row["trajectory_float32"] = rounded.get(row["lam"], math.nan)
        shifts = [model.solve.shift for model in models]
        traces = [m.point.train_trace.value - m.point.probe_trace.value for m in models]
        row["equation_2"] = audit.equation_2(norms, shifts, traces, ensemble.factor)
        squared_norm = np.mean([split["unbiased"][index] for split in splits]).clip(min=0)
        tau = 2 * row["flatness"] / ensemble.steps
        row["unbiased"] = row["penalty"] + 1.5 * np.cbrt(ensemble.factor * squared_norm * tau)
        rows.append(row)
    return rows


def _rounded_trajectories(measured: Measured, base: CellJobs) -> dict[float, float]:
    """A = sqrt(R² v / n) by λ, with v = mean_i ‖ν_i + ΔG_i‖² / T as float32 gives it."""
    splits = [job.read() for job in base.roundings]
    variances = np.mean([split["squared_norms"] for split in splits], 0) / measured.steps
    trajectories = np.sqrt(measured.ensemble.factor * variances)
    return dict(zip(splits[0]["lambdas"], trajectories, strict=True))


def _add_noise_rises(rows: Sequence[Row], splits: Sequence[Row], cell: Cell) -> None:
    """The flatness term to second order and as measured, on the rows that bounds.csv has too."""
    configured = [row for row in rows if row["bound"] != "omniscient" or row["lam"] in cell.lambdas]
    rises_by_row = np.transpose([split["rises"] for split in splits])
    for row, rises in zip(configured, rises_by_row, strict=True):
        rise = Sampled(rises)
        row["second_order"] = row["sigma2"] * row["flatness"]
        row |= rise.estimate(abs(rise.mean)).nonnegative().columns("measured")


def _hold_out_row(measured: Measured) -> Row:
    gap = gaps.on_probe_set(measured.trained)
    row = {"bound": "hold_out", **gap.estimate().columns(), "held_out": "probe"}
    return row | measured.ensemble.gaps()


def _further_rows(measured: Measured, base: CellJobs) -> list[Row]:
    """The user's bounds, and the self-certified heuristic."""
    ensemble = measured.ensemble
    rows = []
    for row, _ in own_rows(base, ensemble):
        held_out = base.user_bounds[owner(row["bound"])].read("held_out")["held_out"]
        rows.append(row | {"held_out": " ".join(held_out), "converged": math.nan})
    heuristic = map(ensemble.row, measured.self_certified())
    return rows + [row | {"held_out": OTHER_SPLITS} for row in heuristic]
