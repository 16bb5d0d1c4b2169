"""Plans the summaries that a study writes, and finds the existing ones that let it skip cells."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from genbounds.engine.cache import artifacts
from genbounds.engine.cache.job import Job
from genbounds.engine.cache.summaries import Collection, Stored, SummaryKind, are_close
from genbounds.engine.planning.family import Stage
from genbounds.engine.planning.planner import Planner
from genbounds.families.sgd.cell_settings import Cell, Experiments
from genbounds.families.sgd.jobs import CellJobs
from genbounds.families.sgd.summaries.released import read_summary
from genbounds.families.sgd.summaries.summary import Keys, Outline, PlannedCell, Summary, Sweep

COMPARED = ("value", "gap", "cross_gap", "penalty", "trajectory", "flatness")
MOST_NAMED = 10

SUMMARY = Stage("summary", Cell, "genbounds.families.sgd.stages.summarising:summary")
"""The stage that writes a summary into the study's folder, where it outlives the cache."""


def first_difference(first: Summary, second: Summary) -> str:
    """Describes the first way in which two summaries disagree. Empty if they agree."""
    if first.diverged != second.diverged:
        return "only one diverged"
    second_rows = {(row.bound, row.lam): row for row in second.bounds}
    for row in first.bounds:
        other = second_rows.get((row.bound, row.lam), row)
        for column in COMPARED:
            one, two = (each.numbers.get(column, 0) for each in (row, other))
            if not are_close(one, two):
                return f"{row.bound} has the {column} {one:.6g} and {two:.6g}"
    return ""


KIND = SummaryKind("", read_summary, first_difference)


class Summaries:
    """Plans each cell's summary, and skips the cells that a given summary covers."""

    def __init__(self, planner: Planner) -> None:
        self._planner = planner
        self._given = planner.given_summaries(KIND)
        self._is_skipped: dict[str, bool] = {}
        self._lacking: dict[str, None] = {}

    def plan(self, cell: CellJobs) -> None:
        """Gives the cell its summary job, and any given summary that replaces its other jobs."""
        keys = Keys.of(cell)
        if given := self._replacement(cell, keys):
            self._planner.skip(cell.trainings)
            cell.given_summary = given.path
            if not given.summary.keys.has_exact_bounds():
                keys = keys.without_exact_bounds()
                self._lacking[cell.cell_id] = None
        self._is_skipped[cell.cell_id] = bool(given)
        path = self._path(cell, keys)
        cell.summary = self._planner.summary(SUMMARY, path, replace(cell), _inputs(cell))

    def notices(self) -> list[str]:
        """Says how many cells are skipped, if the study names folders of summaries."""
        if not (folders := " and ".join(map(str, self._planner.study.summaries))):
            return []
        count = f"{sum(self._is_skipped.values())} of {len(self._is_skipped)} cells are skipped"
        return [f"{count} for their summaries in {folders}", *lacking_exact_bounds(self._lacking)]

    def _path(self, cell: CellJobs, keys: Keys) -> Path:
        texts = [
            bound.non_defaults()
            for bound in cell.own_bounds.values()
            if len(bound.non_defaults()) > 1
        ]
        return self._planner.summary_path(SUMMARY, KIND, cell.cell_id, keys.model_dump(), *texts)

    def _replacement(self, cell: CellJobs, keys: Keys) -> Stored | None:
        """Chooses the given summary that replaces the cell's jobs, if there is one.

        A cell whose artifacts are cached needs none. One whose weights are cached does not take a
        summary without exact bounds.
        """
        found = find(self._given, cell.cell_id, keys)
        if not found:
            return None
        needed = cell.artifacts() if found[0].summary.keys.has_exact_bounds() else cell.trainings
        if all(job.path.exists() for job in needed):
            return None
        own = self._path(cell, keys)
        found = [Stored(own, KIND.read(own)), *found] if own.exists() else found
        found = with_only(found, [*cell.further_bounds()])
        choice = self._given.chosen(found)
        if own.exists() and KIND.difference(found[0].summary, choice.summary):
            self._planner.at_start(partial(artifacts.set_aside, own, artifacts.SUPERSEDED))
        return choice


def outline_of(
    study: Experiments, cells: Sequence[CellJobs], ids_by_sweep: dict[str, list[str]]
) -> Outline:
    """Builds the study's outline. `ids_by_sweep` has the ids of each sweep's cells, in order."""
    sweeps = []
    for name, cell_ids in ids_by_sweep.items():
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
        cells=[
            PlannedCell(cell_id=cell.cell_id, keys=Keys.of(cell), arm=cell.arm or None)
            for cell in cells
        ],
    )


def find(collection: Collection, cell_id: str, keys: Keys) -> list[Stored]:
    """Finds the summaries that hold exactly these results, in the order of their folders.

    Those with the results of more stages, such as the exact bounds, go first. Within a folder they
    replace the others, whose random traces may have been estimated again since.
    """
    found = [one for one in collection.by_cell.get(cell_id, []) if one.summary.keys.cover(keys)]
    exact = {one.path.parent for one in found if one.summary.keys.has_exact_bounds()}
    found = [
        one for one in found if one.summary.keys.has_exact_bounds() or one.path.parent not in exact
    ]
    return sorted(found, key=lambda one: -len(one.summary.keys.stages))


def with_only(found: Iterable[Stored], further_bounds: list[str]) -> list[Stored]:
    return [Stored(path, summary.with_only(further_bounds)) for path, summary in found]


def lacking_exact_bounds(cell_ids: Iterable[str]) -> list[str]:
    """Returns a warning that names the cells without exact bounds, if there are any."""
    if not (names := list(cell_ids)):
        return []
    more = f", and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
    return [
        f"{len(names)} of the cells have only the paper's approximations, since their summaries "
        f"are from before there were exact bounds: {', '.join(names[:MOST_NAMED])}{more}. The "
        "column warnings of bounds.csv marks them. To add the exact bounds, run the study again "
        "where its cache is; nothing is trained again"
    ]


def _inputs(cell: CellJobs) -> dict[str, list[Job]]:
    if cell.given_summary:
        return {}
    return {
        "traces": cell.traces,
        "crosses": cell.cross_losses,
        "bounds": cell.bounds + cell.self_certified,
        "noise": cell.real_noise,
        "shaped": cell.shaped_noise,
        "user_bounds": list(cell.user_bounds.values()),
    }
