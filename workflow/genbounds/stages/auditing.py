"""The job that audits one split, and the table that combines those jobs."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch

from genbounds.bounds import audit
from genbounds.bounds.formulas import Sampled
from genbounds.bounds.rows import Row
from genbounds.cache.job import Job
from genbounds.cache.results import Report
from genbounds.config.cell import Cell
from genbounds.records import Perturbed
from genbounds.stages.opening import open_split
from genbounds.stages.rows import Measured

DENSE_LAMBDAS = (0.1, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 1e3, 1e4, 1e6, 1e9)


def _measured(job: Job) -> Measured:
    return Measured(job.inputs["traces"], job.inputs["bounds"], job.settings.absolute)


def audit_split(job: Job, device: torch.device) -> None:
    measured, cell = _measured(job), job.settings
    if measured.diverged:
        return job.write()
    split, trained = open_split(job, device), measured.trained[job.part]
    lambdas = sorted({*DENSE_LAMBDAS, *cell.lambdas})
    solved = dict(zip(lambdas, split.solve(trained, lambdas), strict=True))
    known = dict(zip(cell.lambdas, measured.perturbed[job.part], strict=True))

    rises = []
    for row in measured.baselines() + measured.omniscient():
        moved, variance = row["bound"] == "omniscient", row["sigma2"] * measured.steps
        network = split.perturbed_network(solved[row["lam"]][1]) if moved else split.network
        population = moved or row["bound"].endswith("_pop")
        finite = math.isfinite(variance)
        rises.append(audit.noise_rise(split, network, variance, population) if finite else math.nan)

    unbiased = [math.nan] * len(lambdas)
    if cell.splits > 2:
        centres = [open_split(job, device, slice(half, None, 2)).centre for half in (0, 1)]
        unbiased = audit.unbiased_squared_norms(split, centres, trained, lambdas)
    job.write(
        perturbed=[known.get(lam) or split.perturb(*solved[lam]) for lam in lambdas],
        rises=rises,
        unbiased=unbiased,
        norms=audit.Equation2.of(split),
    )


def audit_table(report: Report) -> pd.DataFrame:
    """Each experiment's base cell: its bounds, Theorem 2 at more λ, and the hold-out estimate."""
    rows = []
    for experiment, jobs in report.groups.items():
        base = next(cell for cell in report.cells if f"{experiment}/base" in cell.sweeps)
        measured = _measured(jobs[0])
        if measured.diverged:
            continue
        own = _rows(measured, [job.read() for job in jobs], base.cell)
        for name, job in base.user_bounds.items():
            result = job.read()
            own.append({"bound": name, **result["row"], "held_out": " ".join(result["held_out"])})
        rows += [{"experiment": experiment, **row, **measured.ensemble.gap()} for row in own]
    columns = [
        "experiment",
        "bound",
        "lam",
        "value",
        "stderr",
        "converged",
        "penalty",
        "gap",
        "gap_stderr",
    ]
    columns += ["held_out", "second_order", "measured", "measured_stderr", "unbiased", "equation_2"]
    return pd.DataFrame(rows, columns=columns)


def _rows(measured: Measured, splits: Sequence[Row], cell: Cell) -> list[Row]:
    ensemble, norms = measured.ensemble, [audit.Equation2(**split["norms"]) for split in splits]
    rows = [
        row | {"held_out": "probe" * row["bound"].endswith("_pop")} for row in measured.baselines()
    ]
    validated = "difference" in (cell.gradient, cell.flatness_hessian, cell.penalty_hessian)
    for index in range(len(splits[0]["perturbed"])):
        models = [Perturbed(**split["perturbed"][index]) for split in splits]
        row: Row = ensemble.omniscient(models) | {
            "held_out": "validation probe" if validated else "probe"
        }
        traces = [m.point.train_trace.value - m.point.probe_trace.value for m in models]
        row["equation_2"] = audit.equation_2(
            norms, [m.solve.shift for m in models], traces, ensemble.factor
        )
        squared_norm = np.mean([split["unbiased"][index] for split in splits]).clip(min=0)
        tau = 2 * row["flatness"] / ensemble.steps
        row["unbiased"] = row["penalty"] + 1.5 * np.cbrt(ensemble.factor * squared_norm * tau)
        rows.append(row)
    configured = [row for row in rows if row["bound"] != "omniscient" or row["lam"] in cell.lambdas]
    for row, rises in zip(
        configured, np.transpose([split["rises"] for split in splits]), strict=True
    ):
        rise = Sampled(rises)
        row["second_order"] = row["sigma2"] * row["flatness"]
        row["measured"], row["measured_stderr"] = abs(rise.mean), rise.stderr
    excess = Sampled.difference(
        np.array([model.point.train_loss for model in measured.trained]),
        np.array([model.point.probe_losses for model in measured.trained]),
    )
    return [
        *rows,
        {"bound": "hold_out", "value": -excess.mean, "stderr": excess.stderr, "held_out": "probe"},
    ]
