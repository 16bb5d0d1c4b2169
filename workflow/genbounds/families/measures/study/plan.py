"""The measures of each model of the experiments' cells."""

from collections.abc import Container, Iterator, Mapping
from functools import partial

from genbounds.core.settings.types import Settings
from genbounds.engine.cache.job import Job
from genbounds.engine.cache.summaries import Collection
from genbounds.engine.planning.costs import passes_cost
from genbounds.engine.planning.family import Family, Stage, Target, images
from genbounds.engine.planning.planner import Planner
from genbounds.families.measures.quantities import QUANTITIES
from genbounds.families.measures.study.summaries import KIND, MeasuredCell
from genbounds.families.sgd.study.cells import CellJobs
from genbounds.families.sgd.study.rivals import RivalCells, experiment_cells
from genbounds.families.sgd.study.settings import Scoring

PACKAGE = "genbounds.families.measures.study"

COMPLEXITY = Stage(
    "complexity",
    Scoring,
    f"{PACKAGE}.stages:complexity",
    cost=partial(passes_cost, passes=30),
    parts_follow_settings=True,
)
SUMMARY = Stage("measures_summary", Scoring, f"{PACKAGE}.stages:summary")


def plan(planner: Planner, settings: Settings) -> Iterator[Target]:
    cells = experiment_cells(planner)
    given = planner.given_summaries(KIND)
    measured = {cell.cell_id: one for cell in cells if (one := _measured(planner, cell, given))}
    if not measured:
        return
    summaries = []
    for cell_id, one in measured.items():
        path = planner.summary_path(SUMMARY, KIND, cell_id, one.key)
        summaries.append(planner.summary(SUMMARY, path, one, {"measures": one.jobs}))
    yield Target(
        "measures",
        reads=[*(job for one in measured.values() for job in one.jobs), *summaries],
        contents=RivalCells(cells, measured),
        caption="Complexity measures against the gap",
        outputs=["measures/measures.csv", *images("measures", "measures")],
        draw=f"{PACKAGE}.targets:draw",
        numbers=f"{PACKAGE}.targets:numbers",
        offers=QUANTITIES,
        narrowed=partial(_narrowed, measured),
    )


def _narrowed(
    measured: Mapping[str, MeasuredCell], names: Container[str], cell_ids: Container[str]
) -> Target:
    kept = {cell_id: one for cell_id, one in measured.items() if cell_id in cell_ids}
    reads = [job for one in kept.values() for job in one.jobs]
    return Target("measures", reads, RivalCells([], kept), numbers=f"{PACKAGE}.targets:numbers")


def _measured(planner: Planner, cell: CellJobs, given: Collection) -> MeasuredCell | None:
    """None for a skipped cell whose summary came without measures, since it has no weights."""
    jobs = _complexity_jobs(planner, cell)
    key = jobs[0].key
    if not cell.given_summary:
        return MeasuredCell(cell, key, jobs)
    found = [one for one in given.by_cell.get(cell.cell_id, []) if one.summary.key == key]
    beside = [one for one in found if cell.given_summary.parent in one.path.parents]
    return MeasuredCell(cell, key, [], given.chosen(beside or found).path) if found else None


def _complexity_jobs(planner: Planner, cell: CellJobs) -> list[Job]:
    first = cell.trainings[0]

    def inputs(split: int) -> dict[str, list[Job]]:
        return {"data": [first.input("data")], "model": [cell.trainings[split]]}

    splits = range(cell.cell.splits)
    return planner.jobs(COMPLEXITY, cell.cell, inputs, splits, first.files, first.folder)


FAMILY = Family(
    Settings,
    plan,
    stages=[COMPLEXITY, SUMMARY],
    quantities=QUANTITIES,
    usual_targets=["measures"],
    needs_no_key=True,
    title="Complexity measures",
)
