"""Computes the rows of bounds.csv and splits.csv from a cell's artifacts."""

import itertools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from genbounds.bounds.formulas import variance_terms
from genbounds.bounds.rows import BASELINES, COLUMNS, Ensemble, Row
from genbounds.cache.job import Job
from genbounds.cache.results import CellJobs, Report
from genbounds.records import Perturbed, Point, Trained

COORDINATES = (
    *("dataset", "model", "lr", "batch_size", "label_noise", "width", "depth", "weight_decay"),
    *("data_usage", "weight_scale", "bias", "loss", "n", "epochs", "seed", "splits"),
)
"""Other settings get a column when some cell has changed them."""


class Measured:
    """What the stages found for one cell."""

    def __init__(self, traces: Sequence[Job], bounds: Sequence[Job], absolute: bool) -> None:
        self.traces = [job.read() for job in traces]
        self.n, self.steps = self.traces[0]["n"], self.traces[0]["steps"]
        self.diverged = any(trace["diverged"] for trace in self.traces)
        if not self.diverged:
            self.trained = [Trained(**trace["trained"]) for trace in self.traces]
            self.ensemble = Ensemble(self.trained, self.traces[0]["factor"], self.steps, absolute)
            self.perturbed = [[Perturbed(**p) for p in job.read()["perturbed"]] for job in bounds]

    @classmethod
    def of(cls, jobs: CellJobs) -> "Measured":
        return cls(jobs.traces, jobs.bounds, jobs.cell.absolute)

    def baselines(self) -> list[Row]:
        deviations = np.array([trace["update_deviation"] for trace in self.traces])
        return self.ensemble.baselines(variance_terms(deviations))

    def omniscient(self) -> list[Row]:
        return [self.ensemble.omniscient(one) for one in zip(*self.perturbed, strict=True)]


def bounds_table(report: Report) -> pd.DataFrame:
    """One row per (cell, bound, λ). A diverged cell has its rows, with no values."""
    settings = [name for jobs in report.cells for name in _changed(jobs)]
    coordinates = list(dict.fromkeys([*COORDINATES, *settings]))
    rows = []
    for jobs in report.cells:
        measured = Measured.of(jobs)
        values = jobs.cell.coordinates() | {"n": measured.n}
        head = {name: _plain(values.get(name)) for name in coordinates}
        tail = {"steps": measured.steps, "sweeps": " ".join(jobs.sweeps)}
        shared = {"cell_id": jobs.cell_id, **head, **_outcome(jobs, measured), **tail}
        rows += [shared | row for row in _rows(jobs, measured)]
    outcome = ["status", "train_accuracy", "test_accuracy"]
    columns = ["cell_id", *coordinates, *outcome, *COLUMNS, "steps", "sweeps"]
    return pd.DataFrame(rows, columns=columns).assign(preset=report.preset, note=report.note)


def splits_table(cells: Iterable[CellJobs]) -> pd.DataFrame:
    """One row per split at the trained weights (`lam` is empty), and one at each W + ΔG."""
    rows: list[Row] = []
    for jobs in cells:
        measured = Measured.of(jobs)
        for split, trace in enumerate(measured.traces):
            row = {"cell_id": jobs.cell_id, "split": split, "lam": math.nan}
            if measured.diverged:
                rows.append(row | {"status": "diverged"})
                continue
            row["status"], trained = "ok", measured.trained[split]
            at_weights = {
                "test_loss": trained.test_losses.mean(),
                "test_accuracy": trained.test_accuracy,
                "squared_norm": trained.deviation,
                "update_deviation": trace["update_deviation"],
            }
            rows.append(row | _point(trained.point) | at_weights)
            rows += [row | _point(p.point) | dict(p.solve) for p in measured.perturbed[split]]
    return pd.DataFrame(rows)


def corollaries_table(cells: Iterable[CellJobs]) -> pd.DataFrame:
    """One row per (result, λ) and one for ΔG = 0. Corollary D.1 is a mean over its cells."""
    frames = []
    for (result,), group in itertools.groupby(cells, lambda jobs: jobs.sweeps):
        members = list(group)
        measured = list(map(Measured.of, members))
        head = {"result": result, "dataset": members[0].cell.dataset, "n": measured[0].n}
        if any(one.diverged for one in measured):
            frames.append(pd.DataFrame([head | {"status": "diverged"}]))
            continue
        rows = [row for one in measured for row in (one.ensemble.unperturbed(), *one.omniscient())]
        same = pd.DataFrame(rows).groupby(["bound", "lam"], dropna=False, sort=False)
        means = same.mean().assign(converged=same.converged.all())
        if len(members) > 1:  # the gap keeps its error: the cells share one test set
            means = means.assign(stderr=same.value.sem())
        frames.append(means.reset_index().assign(**head, status="ok"))
    columns = ["result", "dataset", "n", "status", *COLUMNS[: COLUMNS.index("converged") + 1]]
    return pd.concat(frames, ignore_index=True).reindex(columns=columns)


def _changed(jobs: CellJobs) -> list[str]:
    changed = jobs.cell.changed().keys() - {"lambdas"}
    return [name for name in jobs.cell.coordinates() if name.partition(".")[0] in changed]


def _plain(value: Any) -> Any:
    return "unset" if value is None else str(value) if isinstance(value, list) else value


def _outcome(jobs: CellJobs, measured: Measured) -> Row:
    if measured.diverged:
        return {"status": "diverged"}
    accuracy = np.mean([model.point.train_accuracy for model in measured.trained])
    return {
        "status": "ok" if accuracy >= jobs.min_accuracy else "low_accuracy",
        "train_accuracy": accuracy,
        "test_accuracy": np.mean([model.test_accuracy for model in measured.trained]),
    }


def _rows(jobs: CellJobs, measured: Measured) -> list[Row]:
    if measured.diverged:
        lambdas = jobs.cell.lambdas if jobs.bounds else ()
        names = [(n, math.nan) for n in BASELINES] + [("omniscient", lam) for lam in lambdas]
        names += [(name, math.nan) for name in jobs.user_bounds]
        return [{"bound": name, "lam": lam, "converged": False} for name, lam in names]
    own = [
        {"bound": name, **job.read("row")["row"], **measured.ensemble.gap(), "converged": True}
        for name, job in jobs.user_bounds.items()
    ]
    return measured.baselines() + measured.omniscient() + own


def _point(point: Point) -> Row:
    row = {"train_loss": point.train_loss, "train_accuracy": point.train_accuracy}
    row["probe_loss"] = point.probe_losses.mean()
    for name, trace in {"train_trace": point.train_trace, "probe_trace": point.probe_trace}.items():
        row |= {name: trace.value, f"{name}_stderr": trace.stderr, f"{name}_probes": trace.probes}
    return row | {"trace_method": point.train_trace.method}
