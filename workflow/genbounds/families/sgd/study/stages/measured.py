"""Reads what the stages found for one cell."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from genbounds.core.intervals import Estimate
from genbounds.engine.cache.job import Job
from genbounds.families.sgd.formulas.exact import Exact, cross_fitted
from genbounds.families.sgd.formulas.optimum import variance_terms
from genbounds.families.sgd.formulas.rows import Bound, Ensemble, Row
from genbounds.families.sgd.quantities import APPROXIMATED, DESCRIPTION, is_of_the_gap
from genbounds.families.sgd.records import (
    AtWeights,
    CrossLosses,
    Perturbed,
    ShapedNoise,
    UnderNoise,
)
from genbounds.families.sgd.study.cells import CellJobs


class Measured:
    """A diverged cell has only `traces`, `n` and `steps`."""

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
        self.perturbed = _perturbed(bounds)
        self._self_certified = _perturbed(self_certified)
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
        """One for each λ."""
        return [self.ensemble.omniscient(one) for one in zip(*self.perturbed, strict=True)]

    def approximated(self) -> list[Bound]:
        """Those that have exact rows."""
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
        """One for each λ, if the study asks for them."""
        at_each_lambda = zip(*self._self_certified, strict=True)
        return [self.ensemble.self_certified(one) for one in at_each_lambda]


def own_rows(jobs: CellJobs, ensemble: Ensemble) -> Iterator[tuple[Row, Row]]:
    """Each value of the user's bounds, and what describes it. The study file has the last word."""
    for name, job in jobs.user_bounds.items():
        stored = job.read("row", "rows")
        said = jobs.own_bounds[name].changed()
        variant = name[len(name.partition("(")[0]) :]
        for part, given in (stored.get("rows") or {"": stored["row"]}).items():
            if "label" in said:
                given["label"] = f"{said['label']}, {part}".removesuffix(", ")
            given |= {word: said[word] for word in ("units", "kind") if word in said}
            if "label" in given:
                given["bound_label"] = f"{given.pop('label')} {variant}".strip()
            details = {word: given.pop(word) for word in DESCRIPTION if word in given}
            details |= {f"bound_args.{k}": value for k, value in job.settings.bound_args.items()}
            row = ensemble.outside_row(f"{name}.{part}".removesuffix("."), given)
            if not is_of_the_gap(details):
                row |= Estimate(math.nan).columns("excess")
            yield row, details


def _perturbed(bounds: Sequence[Job]) -> list[list[Perturbed]]:
    """By split, then by λ."""
    return [[Perturbed(**one) for one in job.read()["perturbed"]] for job in bounds]
