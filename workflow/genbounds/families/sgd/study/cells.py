"""Which jobs make up a cell."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from genbounds.engine.cache.job import Job
from genbounds.families.sgd.settings import SELF_CERTIFIED
from genbounds.families.sgd.study.settings import Cell, OwnBound


@dataclass
class CellJobs:
    cell_id: str
    cell: Cell
    trainings: list[Job]
    traces: list[Job]
    bounds: list[Job]
    cross_losses: list[Job] = field(default_factory=list)
    real_noise: list[Job] = field(default_factory=list)
    shaped_noise: list[Job] = field(default_factory=list)
    user_bounds: dict[str, Job] = field(default_factory=dict)
    own_bounds: dict[str, OwnBound] = field(default_factory=dict)
    """What the study file says of each of the user's bounds."""
    self_certified: list[Job] = field(default_factory=list)
    audits: list[Job] = field(default_factory=list)
    roundings: list[Job] = field(default_factory=list)
    """These two only in the audit, and only of a base cell."""
    sweeps: list[str] = field(default_factory=list)
    """Each as `experiment/sweep`."""
    places: dict[str, dict[str, Any]] = field(default_factory=dict)
    """In each of those, its arm and its values of the swept settings."""
    min_accuracy: float = 0.0
    summary: Job | None = None
    """The job that leaves the cell's summary."""
    given_summary: Path | None = None
    """A summary that stands for the artifacts, so that the cell is skipped."""

    @property
    def arm(self) -> str:
        return next((place["arm"] for place in self.places.values() if "arm" in place), "")

    def artifacts(self) -> list[Job]:
        """The jobs whose artifacts the cell's rows are computed from."""
        if self.given_summary:
            return []
        estimates = [*self.traces, *self.cross_losses, *self.bounds, *self.real_noise]
        estimates += self.shaped_noise + self.self_certified
        return [*estimates, *self.user_bounds.values(), *self.audits, *self.roundings]

    def further_bounds(self) -> dict[str, Job]:
        """A job of each bound that not every study has, by the name of its rows."""
        heuristic = {SELF_CERTIFIED: self.self_certified[0]} if self.self_certified else {}
        return self.user_bounds | heuristic
