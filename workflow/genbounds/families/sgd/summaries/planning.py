"""Plans the summaries that a study leaves, and finds the cells that it can skip."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from genbounds.cache.job import Cost, Job
from genbounds.config.study import Runtime
from genbounds.digest import key
from genbounds.families.sgd.cells import CellJobs
from genbounds.families.sgd.settings import Cell, Experiments
from genbounds.families.sgd.summaries.collection import (
    Collection,
    Stored,
    disagreements,
    lacking_exact_bounds,
)
from genbounds.families.sgd.summaries.outline import FOLDER, Outline, PlannedCell, Sweep
from genbounds.families.sgd.summaries.summary import Keys
from genbounds.scheduling.family import Stage

SUMMARY = Stage("summary", Cell, "genbounds.families.sgd.stages.summarising:summary")
"""Its jobs write into the preset's folder, where summaries outlive the cache."""


class Summaries:
    def __init__(self, given: Sequence[Path], results: Path, runtime: Runtime) -> None:
        """`given` are the folders whose cells need not run, and `results` is the study's own."""
        self._given = Collection(given)
        self._folders = given
        self._results = results
        self._runtime = runtime
        self.jobs: dict[str, Job] = {}
        self._disagreements: list[str] = []
        self._lacking: dict[str, None] = {}

    def plan(self, cell: CellJobs) -> None:
        """Gives the cell the job that leaves its summary, and any summary that stands for it."""
        keys = Keys.of(cell)
        if given := self._stand_in(cell, keys):
            cell.given_summary = given.path
            if not given.summary.keys.has_exact_bounds():
                keys = keys.without_exact_bounds()
                self._lacking[cell.cell_id] = None
        summary_key, path = self._place(cell, keys)
        job = Job(
            rule=SUMMARY.name,
            key=summary_key,
            path=path,
            settings=replace(cell),
            runtime=self._runtime,
            function=SUMMARY.run,
            inputs=_inputs(cell),
            cost=Cost(seconds=0.3),
            log_folder=self._results / "logs" / FOLDER,
        )
        cell.summary = self.jobs.setdefault(summary_key, job)

    def notices(self) -> list[str]:
        """What to tell someone who has named folders of summaries."""
        if not self._folders:
            return []
        skipped = sum(1 for job in self.jobs.values() if job.settings.given_summary)
        folders = " and ".join(map(str, self._folders))
        count = f"{skipped} of {len(self.jobs)} cells are skipped for their summaries in {folders}"
        return [*dict.fromkeys(self._disagreements), count, *lacking_exact_bounds(self._lacking)]

    def _place(self, cell: CellJobs, keys: Keys) -> tuple[str, Path]:
        """The key and the path of the study's own summary."""
        described = [
            bound.changed() for bound in cell.own_bounds.values() if len(bound.changed()) > 1
        ]
        summary_key = key(
            SUMMARY.name, SUMMARY.version, cell.cell_id, keys.model_dump(), *described
        )
        return summary_key, self._results / FOLDER / f"{cell.cell_id}-{summary_key}.json"

    def _stand_in(self, cell: CellJobs, keys: Keys) -> Stored | None:
        """What the study has itself goes first: its cached artifacts, then its own summary.

        With its weights in the cache, a cell does not settle for a summary without exact bounds.
        """
        found = self._given.find(cell.cell_id, keys)
        if not found:
            return None
        if (own := self._place(cell, keys)[1]).exists():
            found.insert(0, Stored.at(own))
        self._disagreements += disagreements(found)
        needed = cell.artifacts() if found[0].summary.keys.has_exact_bounds() else cell.trainings
        return None if all(job.path.exists() for job in needed) else found[0]


def _inputs(cell: CellJobs) -> dict[str, list[Job]]:
    if cell.given_summary:
        return {}
    return {
        "traces": cell.traces,
        "crosses": cell.cross_losses,
        "bounds": cell.bounds + cell.self_certified,
        "noise": cell.real_noise,
        "user_bounds": list(cell.user_bounds.values()),
    }


def outline_of(
    study: Experiments, cells: Sequence[CellJobs], members: dict[str, list[str]]
) -> Outline:
    """`members` has the ids of each sweep's cells, in order."""
    sweeps = []
    for name, cell_ids in members.items():
        experiment_name, _, sweep_name = name.partition("/")
        experiment = study.experiments[experiment_name]
        sweep = Sweep(
            name=name,
            varies=list(experiment.sweeps.get(sweep_name, [])),
            min_accuracy=experiment.min_accuracy if sweep_name == "grid" else 0,
            cell_ids=cell_ids,
        )
        sweeps.append(sweep)
    return Outline(
        preset=study.preset,
        note=study.note,
        lambdas=list(study.lambdas),
        further_bounds={
            name: job.files["bound"].digest if "bound" in job.files else "built in"
            for name, job in cells[0].further_bounds().items()
        },
        sweeps=sweeps,
        cells=[PlannedCell(cell_id=cell.cell_id, keys=Keys.of(cell)) for cell in cells],
    )
