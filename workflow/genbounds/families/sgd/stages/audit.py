"""The audit of a cell's bounds: the jobs for each split, and the table that combines them."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import torch

from genbounds.core.intervals import column_names
from genbounds.engine.cache.job import Job
from genbounds.families.sgd.catalogue import owner
from genbounds.families.sgd.cell_settings import Cell
from genbounds.families.sgd.formulas import audit, rows
from genbounds.families.sgd.formulas.optimum import Sampled
from genbounds.families.sgd.formulas.rows import Row
from genbounds.families.sgd.jobs import CellJobs
from genbounds.families.sgd.quantities import OTHER_SPLITS
from genbounds.families.sgd.records import Perturbed
from genbounds.families.sgd.stages.estimation import read_trained
from genbounds.families.sgd.stages.load_split import load_split
from genbounds.families.sgd.stages.summarising import Measured, user_bound_rows

DENSE_LAMBDAS = (0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 1e3, 1e4, 1e6, 1e9)
ROUNDING_FROM = 1e3
"""The smallest λ whose rounding is audited. Below it, a solve to float32's precision is slow, and
r is far above its rounding error."""

ESTIMATES = ("value", "gap", "measured", "cross_gap", "excess")
COLUMNS = (
    *("experiment", "bound", "lam", "value", "stderr", "converged", "penalty", "gap", "gap_stderr"),
    *("held_out", "second_order", "measured", "measured_stderr", "unbiased", "equation_2"),
    *("cross_gap", "cross_gap_stderr", "excess", "excess_stderr"),
    *("trajectory", "trajectory_float32"),
    *(end for name in ESTIMATES for end in column_names(name)[2:]),
)


def audit_split(job: Job, device: torch.device) -> None:
    """Measures one split's Theorem 2 at more λ, its loss under real noise, and Eq. (2)'s norms."""
    cell = job.settings
    measured = Measured(job.inputs["traces"], job.inputs["bounds"], cell.absolute)
    if measured.diverged:
        return job.write()
    split = load_split(job, device)
    trained = measured.trained[job.part]
    lambdas = _lambdas(cell)
    solved = dict(zip(lambdas, split.solve(trained, lambdas), strict=True))
    known = dict(zip(cell.lambdas, measured.perturbed[job.part], strict=True))

    rises = []
    for row in map(measured.ensemble.row, measured.baselines() + measured.omniscient()):
        moved = row["bound"] == "omniscient"
        variance = row["sigma2"] * measured.steps
        network = split.perturbed_network(solved[row["lam"]][1]) if moved else split.network
        population = moved or row["bound"].endswith("_pop")
        finite = math.isfinite(variance)
        rises.append(audit.noise_rise(split, network, variance, population) if finite else math.nan)

    unbiased = [math.nan] * len(lambdas)
    if cell.splits > 2:
        centres = [load_split(job, device, slice(half, None, 2)).centre for half in (0, 1)]
        unbiased = audit.unbiased_squared_norms(split, centres, trained, lambdas)
    job.write(
        perturbed=[known.get(lam) or split.perturb(*solved[lam]) for lam in lambdas],
        rises=rises,
        unbiased=unbiased,
        norms=audit.Equation2.of(split),
    )


def audit_rounding(job: Job, device: torch.device) -> None:
    """Measures ‖ν + ΔG‖² as float32 addition gives it, at each large λ."""
    trained = read_trained(job)
    if trained is None:
        return job.write()
    lambdas = [lam for lam in _lambdas(job.settings) if lam >= ROUNDING_FROM]
    squared_norms = audit.rounded_squared_norms(load_split(job, device), trained, lambdas)
    job.write(lambdas=lambdas, squared_norms=squared_norms)


def audit_table(bases: Mapping[str, CellJobs]) -> pd.DataFrame:
    """Tabulates each base cell's bounds, Theorem 2 at more λ, and the hold-out estimate."""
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


def _lambdas(cell: Cell) -> list[float]:
    return sorted({*DENSE_LAMBDAS, *cell.lambdas})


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
    """Computes A = sqrt(R² v / n) by λ, with v = mean_i ‖ν_i + ΔG_i‖² / T as float32 gives it."""
    splits = [job.read() for job in base.roundings]
    variances = np.mean([split["squared_norms"] for split in splits], 0) / measured.steps
    trajectories = np.sqrt(measured.ensemble.factor * variances)
    return dict(zip(splits[0]["lambdas"], trajectories, strict=True))


def _add_noise_rises(rows: Sequence[Row], splits: Sequence[Row], cell: Cell) -> None:
    """Adds the flatness term, to second order and as measured, to the rows of bounds.csv."""
    configured = [row for row in rows if row["bound"] != "omniscient" or row["lam"] in cell.lambdas]
    rises_by_row = np.transpose([split["rises"] for split in splits])
    for row, rises in zip(configured, rises_by_row, strict=True):
        rise = Sampled(rises)
        row["second_order"] = row["sigma2"] * row["flatness"]
        row |= rise.estimate(abs(rise.mean)).nonnegative().columns("measured")


def _hold_out_row(measured: Measured) -> Row:
    gap = rows.gap_on_probe_set(measured.trained)
    row = {"bound": "hold_out", **gap.estimate().columns(), "held_out": "probe"}
    return row | measured.ensemble.gaps()


def _further_rows(measured: Measured, base: CellJobs) -> list[Row]:
    """Returns the rows of the user's bounds and of the self-certified heuristic."""
    ensemble = measured.ensemble
    rows = []
    for row, _ in user_bound_rows(base, ensemble):
        held_out = base.user_bounds[owner(row["bound"])].read("held_out")["held_out"]
        rows.append(row | {"held_out": " ".join(held_out), "converged": math.nan})
    heuristic = map(ensemble.row, measured.self_certified())
    return rows + [row | {"held_out": OTHER_SPLITS} for row in heuristic]
