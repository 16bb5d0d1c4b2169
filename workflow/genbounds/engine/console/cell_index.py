"""Lists a study's cells by sweep, and finds the cells that a job belongs to."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from genbounds.core.errors import some
from genbounds.core.settings.base import Settings
from genbounds.engine.cache import artifacts
from genbounds.engine.cache.job import Job, with_ancestors
from genbounds.engine.planning.graph import NamedCell
from genbounds.engine.planning.plan import Drawing, Plan
from genbounds.engine.planning.shared_stages import DATA_RULES

MAX_NAMES = 3


class CellIndex:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    @cached_property
    def sweeps(self) -> dict[str, list[NamedCell]]:
        """The cells by sweep. A family without sweeps gets one, from what its targets read."""
        sweeps = dict(self._plan.graph.sweeps)
        for family, targets in self._plan.targets_by_family.items():
            cells = _flat(sweeps.values())
            taken = set(with_ancestors([job for cell in cells for job in cell.jobs]))
            taken.update(self._plan.graph.uncached.values())  # a summary is no cell
            jobs = [job for target in targets for job in target.reads if job not in taken]
            if jobs and all(cell.family != family for cell in cells):
                sweeps[family] = _cells_by_key(family, jobs)
        return sweeps

    @cached_property
    def cells(self) -> list[NamedCell]:
        return list(dict.fromkeys(_flat(self.sweeps.values())))

    def place(self, job: Job, job_key: str = "") -> str:
        """Names a job's cells, data set or target. For a check, `job_key` is the job it tried."""
        if job.rule in DATA_RULES:
            return f"the data set {job.settings.dataset}"
        if isinstance(job.settings, Drawing):
            return f"the target {job.rule}"
        names = [cell.name for cell in self.cells_of(job_key or job.key)]
        if len(names) > MAX_NAMES:
            names[MAX_NAMES:] = [f"{len(names) - MAX_NAMES} more"]
        return " and ".join(names) or self._place_without_cell(job)

    def divergences(self) -> list[str]:
        """Returns a sentence that names the cells in which a training diverged, if any did."""
        diverged = [cell for cell in self.cells if any(map(_has_diverged, cell.results[:1]))]
        names, families = [cell.name for cell in diverged], {cell.family for cell in diverged}
        if not names:
            return []
        count = f"{len(names)} of {sum(cell.family in families for cell in self.cells)} cells"
        return [f"training diverged in {count}, whose bounds are blank: {some(names)}"]

    def cells_of(self, job_key: str) -> list[NamedCell]:
        """Returns a job's cells in the first family that needs it. Others merely read those."""
        cells = self._cells_by_job.get(job_key, [])
        return [cell for cell in cells if cell.family == cells[0].family]

    @cached_property
    def _cells_by_job(self) -> dict[str, list[NamedCell]]:
        found: dict[str, list[NamedCell]] = {}
        for cell in self.cells:
            for job_key in {job.key for job in with_ancestors(cell.jobs)}:
                found.setdefault(job_key, []).append(cell)
        return found

    def _place_without_cell(self, job: Job) -> str:
        """Names the target of a job in no cell, such as one of the audit or the target `cell`."""
        for name, target in self._plan.targets.items():
            if job in with_ancestors(target.reads):
                return f"the target {name}"
        return "the study"


def _has_diverged(job: Job) -> bool:
    header = artifacts.header(job.path)
    return header is not None and header.fields.get("diverged") is True


def _flat(sweeps: Iterable[list[NamedCell]]) -> list[NamedCell]:
    return [cell for cells in sweeps for cell in cells]


def _cells_by_key(family: str, jobs: Sequence[Job]) -> list[NamedCell]:
    """Makes a cell of each key, named by the settings that differ among the jobs of its stage."""
    by_stage: dict[str, dict[str, list[Job]]] = {}
    for job in dict.fromkeys(jobs):
        by_stage.setdefault(job.rule, {}).setdefault(job.key, []).append(job)
    cells = []
    for stage, by_key in by_stage.items():
        settings = {job_key: _all_settings(parts) for job_key, parts in by_key.items()}
        for job_key, parts in by_key.items():
            own = settings[job_key]
            differing = {
                name: value
                for name, value in own.items()
                if any(other.get(name, value) != value for other in settings.values())
            }
            title = family if len(by_stage) == 1 else f"{family}/{stage}"
            cells.append(NamedCell(family, title, differing, parts))
    return cells


def _all_settings(jobs: Sequence[Job]) -> dict[str, Any]:
    """Merges the settings of the first job and of all that it is computed from."""
    settings: dict[str, Any] = {}
    for job in reversed(with_ancestors(jobs[:1])):
        if isinstance(job.settings, Settings):
            settings |= job.settings.model_dump(mode="json")
    return settings
