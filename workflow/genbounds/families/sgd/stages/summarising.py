"""Reduces a cell's artifacts to its summary, from which all its tables are made."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from genbounds.core.intervals import Estimate
from genbounds.core.settings.training import TARGETS
from genbounds.engine.cache import record_files
from genbounds.engine.cache.artifacts import package_versions
from genbounds.engine.cache.job import Job, warnings_of
from genbounds.families.sgd.formulas.exact import Exact, cross_fitted
from genbounds.families.sgd.formulas.optimum import STORED_DIGITS, variance_terms
from genbounds.families.sgd.formulas.rows import BASELINES, Bound, Ensemble, Row
from genbounds.families.sgd.jobs import CellJobs
from genbounds.families.sgd.quantities import (
    APPROXIMATED,
    DESCRIPTION,
    EXACT,
    IN_ERROR,
    SHAPED,
    is_of_the_gap,
)
from genbounds.families.sgd.records import (
    AtWeights,
    CrossLosses,
    Perturbed,
    Point,
    ShapedNoise,
    UnderNoise,
)
from genbounds.families.sgd.settings import SELF_CERTIFIED
from genbounds.families.sgd.summaries.released import read_summary
from genbounds.families.sgd.summaries.summary import (
    BoundRow,
    Keys,
    NoiseCurve,
    SplitRow,
    Summary,
)

_summaries: dict[str, Summary] = {}
"""The summaries that this process has computed, since each figure and table needs them all."""


def summary(job: Job, device: object) -> None:
    """Writes a finished cell's summary. The job's `settings` are the `CellJobs`."""
    record_files.write(job.path, summarise(job.settings))


def summarise(jobs: CellJobs) -> Summary:
    """Computes a cell's summary from its artifacts, or reads the given one if it is skipped."""
    if jobs.given_summary:
        return read_summary(jobs.given_summary).with_only([*jobs.further_bounds()])
    paths = [path for job in jobs.artifacts() for path in (job.path, *job.checks)]
    written = [(path.absolute(), path.stat().st_mtime_ns) for path in paths if path.exists()]
    identity = repr([jobs.cell_id, jobs.cell, jobs.own_bounds, Keys.of(jobs), written])
    if identity not in _summaries:
        _summaries[identity] = _compute_summary(jobs)
    return _summaries[identity]


class Measured:
    """The measurements that the stages stored for one cell, and the bounds that follow from them.

    A diverged cell has only `traces`, `n` and `steps`.
    """

    def __init__(
        self,
        traces: Sequence[Job],
        bounds: Sequence[Job],
        absolute: bool,
        cross_losses: Sequence[Job] = (),
        self_certified: Sequence[Job] = (),
    ) -> None:
        self.traces = [AtWeights(**job.read()) for job in traces]
        self.n = self.traces[0].n
        self.steps = self.traces[0].steps
        self.diverged = any(trace.diverged for trace in self.traces)
        if self.diverged:
            return
        self.trained = [trace.trained for trace in self.traces if trace.trained]
        self.perturbed = _read_perturbed(bounds)
        self._self_certified = _read_perturbed(self_certified)
        cross = [CrossLosses(**job.read("losses")["losses"]) for job in cross_losses]
        factor = self.traces[0].factor
        self.ensemble = Ensemble(self.trained, factor, self.steps, absolute, cross)

    @classmethod
    def of(cls, jobs: CellJobs) -> "Measured":
        absolute = jobs.cell.absolute
        return cls(jobs.traces, jobs.bounds, absolute, jobs.cross_losses, jobs.self_certified)

    def baselines(self) -> list[Bound]:
        deviations = np.array([trace.update_deviation for trace in self.traces])
        return self.ensemble.baselines(variance_terms(deviations))

    def omniscient(self) -> list[Bound]:
        """Returns Theorem 2 at each λ."""
        return [self.ensemble.omniscient(one) for one in zip(*self.perturbed, strict=True)]

    def approximated(self) -> list[Bound]:
        """Returns the approximations that also have exact rows."""
        return [
            bound for bound in self.baselines() + self.omniscient() if bound.name in APPROXIMATED
        ]

    def exact(self, real_noise: Sequence[Job]) -> Exact:
        noisy = [UnderNoise(**job.read("noisy")["noisy"]) for job in real_noise]
        return Exact(self.ensemble, self.approximated(), noisy, self.n)

    def shaped(self, shaped_noise: Sequence[Job]) -> Exact:
        measured = [ShapedNoise(**job.read("noisy")["noisy"]) for job in shaped_noise]
        return cross_fitted(self.ensemble, measured, self.n)

    def self_certified(self) -> list[Bound]:
        """Returns the heuristic at each λ, if the study asks for it."""
        at_each_lambda = zip(*self._self_certified, strict=True)
        return [self.ensemble.self_certified(one) for one in at_each_lambda]


def user_bound_rows(jobs: CellJobs, ensemble: Ensemble) -> Iterator[tuple[Row, Row]]:
    """Yields each row of the user's bounds with its description, which the study file overrides."""
    for name, job in jobs.user_bounds.items():
        stored = job.read("row", "rows")
        declared = jobs.own_bounds[name].non_defaults()
        variant = name[len(name.partition("(")[0]) :]
        for part, given in (stored.get("rows") or {"": stored["row"]}).items():
            if "label" in declared:
                given["label"] = f"{declared['label']}, {part}".removesuffix(", ")
            given |= {word: declared[word] for word in ("units", "kind") if word in declared}
            if "label" in given:
                given["bound_label"] = f"{given.pop('label')} {variant}".strip()
            details = {word: given.pop(word) for word in DESCRIPTION if word in given}
            details |= {f"bound_args.{k}": value for k, value in job.settings.bound_args.items()}
            row = ensemble.user_bound_row(f"{name}.{part}".removesuffix("."), given)
            if not is_of_the_gap(details):
                row |= Estimate(math.nan).columns("excess")
            yield row, details


def _read_perturbed(bounds: Sequence[Job]) -> list[list[Perturbed]]:
    """Reads the measurements at W + ΔG, by split and then by λ."""
    return [[Perturbed(**one) for one in job.read()["perturbed"]] for job in bounds]


def _compute_summary(jobs: CellJobs) -> Summary:
    measured = Measured.of(jobs)
    outcome = _diverged_fields(jobs) if measured.diverged else _finished_fields(jobs, measured)
    return Summary(
        cell_id=jobs.cell_id,
        keys=Keys.of(jobs),
        packages=package_versions(),
        settings=jobs.cell.coordinates(),
        n=measured.n,
        steps=measured.steps,
        diverged=measured.diverged,
        warnings=warnings_of(jobs.artifacts()),
        has_intervals=True,
        **outcome,
    )


def _diverged_fields(jobs: CellJobs) -> Row:
    """Returns the rows of a diverged cell, which keep their names but have no values."""
    lambdas = jobs.cell.lambdas
    names: list[tuple[str, float | None]] = [(name, None) for name in BASELINES]
    names += [("omniscient", lam) for lam in lambdas if jobs.bounds]
    for name, bound in EXACT.items():
        is_asked_for = jobs.shaped_noise if bound == SHAPED else jobs.real_noise
        if is_asked_for and (name not in IN_ERROR or TARGETS.get(jobs.cell.criterion) == "classes"):
            names += [(name, lam) for lam in (lambdas if bound == "omniscient" else [None])]
    names += [(name, None) for name in jobs.user_bounds]
    names += [(SELF_CERTIFIED, lam) for lam in lambdas if jobs.self_certified]
    return {
        "bounds": [
            BoundRow(bound=name, lam=lam, converged=False, numbers={}) for name, lam in names
        ],
        "splits": [SplitRow(split=split, status="diverged") for split in range(jobs.cell.splits)],
    }


def _finished_fields(jobs: CellJobs, measured: Measured) -> Row:
    exact = [measured.exact(jobs.real_noise)] if jobs.real_noise else []
    if jobs.shaped_noise:
        exact.append(measured.shaped(jobs.shaped_noise))
    exact_rows = [BoundRow.of(row) for one in exact for row in one.rows()]
    curves = [curve for one in exact for curve in one.curves()]
    return {
        "noise": list(map(_noise_curve, exact_rows, curves)),
        "train_accuracy": _mean([model.point.train_accuracy for model in measured.trained]),
        "test_accuracy": _mean([model.test_accuracy for model in measured.trained]),
        "bounds": _bound_rows(jobs, measured, exact_rows),
        "splits": _split_rows(measured),
    }


def _mean(accuracies: list[Any]) -> float | None:
    return None if None in accuracies else float(np.mean(accuracies))


def _noise_curve(row: BoundRow, points: list[Row]) -> NoiseCurve:
    def rounded(value: float) -> float | None:
        return None if math.isnan(value) else float(f"{value:.{STORED_DIGITS}g}")

    columns = {name: [rounded(point[name]) for point in points] for name in points[0]}
    return NoiseCurve(bound=row.bound, lam=row.lam, columns=columns)


def _bound_rows(jobs: CellJobs, measured: Measured, exact: list[BoundRow]) -> list[BoundRow]:
    ensemble = measured.ensemble
    rows = [
        BoundRow.of(ensemble.row(bound), ensemble.terms(bound))
        for bound in measured.baselines() + measured.omniscient()
    ]
    rows += exact
    for row, details in user_bound_rows(jobs, ensemble):
        rows.append(BoundRow.of(row).model_copy(update={"details": details}))
    rows += [BoundRow.of(ensemble.row(bound)) for bound in measured.self_certified()]
    return rows


def _split_rows(measured: Measured) -> list[SplitRow]:
    rows = []
    for split, trained in enumerate(measured.trained):
        at_weights = SplitRow(
            split=split,
            status="ok",
            test_loss=trained.test_losses.mean(),
            test_accuracy=trained.test_accuracy,
            squared_norm=trained.deviation,
            update_deviation=measured.traces[split].update_deviation,
            **_point_columns(trained.point),
        )
        rows.append(at_weights)
        for moved in measured.perturbed[split] if measured.perturbed else []:
            columns = _point_columns(moved.point) | dict(moved.solve)
            rows.append(SplitRow(split=split, status="ok", **columns))
    return rows


def _point_columns(point: Point) -> Row:
    columns: Row = {
        "train_loss": point.train_loss,
        "train_accuracy": point.train_accuracy,
        "probe_loss": point.probe_losses.mean(),
        "trace_method": point.train_trace.method,
    }
    for name, trace in {"train_trace": point.train_trace, "probe_trace": point.probe_trace}.items():
        columns[name] = trace.value
        columns[f"{name}_stderr"] = trace.stderr
        columns[f"{name}_probes"] = trace.probes
    return columns
