"""Reads what the stages found for one cell."""

from collections.abc import Sequence

import numpy as np

from genbounds.cache.job import Job
from genbounds.families.sgd.cells import CellJobs
from genbounds.families.sgd.formulas.optimum import variance_terms
from genbounds.families.sgd.formulas.rows import Bound, Ensemble
from genbounds.families.sgd.records import AtWeights, CrossLosses, Perturbed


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

    def self_certified(self) -> list[Bound]:
        """One for each λ, if the study asks for them."""
        at_each_lambda = zip(*self._self_certified, strict=True)
        return [self.ensemble.self_certified(one) for one in at_each_lambda]


def _perturbed(bounds: Sequence[Job]) -> list[list[Perturbed]]:
    """By split, then by λ."""
    return [[Perturbed(**one) for one in job.read()["perturbed"]] for job in bounds]
