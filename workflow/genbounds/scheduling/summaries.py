"""Plans the summaries that a study leaves, and finds the cells that it can skip."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from genbounds.cache.job import VERSIONS, Job
from genbounds.cache.results import CellJobs
from genbounds.config.study import Runtime, Study
from genbounds.digest import contents_key, key
from genbounds.summaries.collection import Collection, Stored, disagreements
from genbounds.summaries.outline import FOLDER, Outline, PlannedCell, Sweep
from genbounds.summaries.summary import Keys


class Summaries:
    def __init__(self, given: Sequence[Path], results: Path, runtime: Runtime) -> None:
        """`given` are the folders whose cells need not run, and `results` is the study's own."""
        self._given = Collection(given)
        self._folders = given
        self._results = results
        self._runtime = runtime
        self.jobs: dict[str, Job] = {}
        self._disagreements: list[str] = []
        self.digest = cache(contents_key)

    def plan(self, cell: CellJobs) -> None:
        """Gives the cell the job that leaves its summary, and any summary that stands for it."""
        keys = Keys.of(cell)
        summary_key = key("summary", VERSIONS["summary"], cell.cell_id, keys.model_dump())
        path = self._results / FOLDER / f"{cell.cell_id}-{summary_key}.json"
        cell.given_summary = self._stand_in(cell, keys, path)
        job = Job(
            "summary",
            summary_key,
            path,
            replace(cell),
            self._runtime,
            {"results": cell.artifacts()},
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
        return [*dict.fromkeys(self._disagreements), count]

    def _stand_in(self, cell: CellJobs, keys: Keys, own_path: Path) -> Path | None:
        """What the study has itself goes first: its cached artifacts, then its own summary."""
        found = self._given.find(cell.cell_id, keys)
        if not found:
            return None
        if own_path.exists():
            found.insert(0, Stored.at(own_path))
        self._disagreements += disagreements(found)
        is_cached = all(job.path.exists() for job in cell.artifacts())
        return None if is_cached else found[0].path


def outline_of(study: Study, cells: Sequence[CellJobs], members: dict[str, list[str]]) -> Outline:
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
