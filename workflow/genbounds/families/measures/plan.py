"""Declares the `measures` family: a job for each model of each cell, and their target.

A cell's measures are also saved in a small summary file, which can replace its cached artifacts.
"""

from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from genbounds.core.records import Record
from genbounds.core.settings.base import Settings
from genbounds.engine.cache import record_files
from genbounds.engine.cache.job import Job
from genbounds.engine.cache.summaries import Collection, SummaryKind, are_close
from genbounds.engine.planning.costs import passes_cost
from genbounds.engine.planning.family import Family, Stage, Target, images
from genbounds.engine.planning.planner import Planner
from genbounds.families.measures.quantities import QUANTITIES
from genbounds.families.sgd.cell_settings import ScoreSettings
from genbounds.families.sgd.experiment_link import LinkedCells, experiment_cells
from genbounds.families.sgd.jobs import CellJobs

PACKAGE = "genbounds.families.measures"

COMPLEXITY = Stage(
    "complexity",
    ScoreSettings,
    f"{PACKAGE}.stages:complexity",
    cost=partial(passes_cost, passes=30),
    parts_follow_settings=True,
)
SUMMARY = Stage("measures_summary", ScoreSettings, f"{PACKAGE}.stages:summary")


class Errors(Record):
    """One model's 0-1 errors."""

    train: float
    probe: float
    test: float
    test_size: int


class ModelMeasures(Record):
    n: int
    errors: Errors | None = None
    """The model's 0-1 errors. None without classes, or after a divergence."""
    measures: dict[str, tuple[float, str]]
    """Each measure's value, or NaN with the reason."""


class MeasuresSummary(Record):
    """The contents of a cell's summary file."""

    cell_id: str
    key: str
    """The cache key of the jobs that took the measures."""
    packages: dict[str, str]
    models: list[ModelMeasures]


def _first_difference(first: MeasuresSummary, second: MeasuresSummary) -> str:
    for one, other in zip(first.models, second.models, strict=True):
        for name, (value, _) in one.measures.items():
            if not are_close(value, other.measures[name][0]):
                return f"{name} is {value:.6g} and {other.measures[name][0]:.6g}"
    return ""


KIND = SummaryKind(
    "measures", lambda path: record_files.read(path, MeasuresSummary), _first_difference
)


@dataclass(frozen=True)
class MeasuredCell:
    """A cell with the source of its measures: jobs, or a summary file."""

    cell: CellJobs
    key: str
    jobs: list[Job]
    """A job for each model, or none if the measures come from a summary."""
    given_summary: Path | None = None

    def models(self) -> list[ModelMeasures]:
        if self.given_summary:
            return KIND.read(self.given_summary).models
        return [ModelMeasures(**job.read(*ModelMeasures.model_fields)) for job in self.jobs]

    def errors(self) -> list[dict[str, float]]:
        """Returns each model's errors, or an empty list if any model lacks them."""
        models = self.models()
        errors = [model.errors.model_dump() for model in models if model.errors]
        return errors if len(errors) == len(models) else []


def plan(planner: Planner, settings: Settings) -> Iterator[Target]:
    cells = experiment_cells(planner)
    given = planner.given_summaries(KIND)
    measured = {
        cell.cell_id: one for cell in cells if (one := _measured_cell(planner, cell, given))
    }
    if not measured:
        return
    summaries = []
    for cell_id, one in measured.items():
        path = planner.summary_path(SUMMARY, KIND, cell_id, one.key)
        summaries.append(planner.summary(SUMMARY, path, one, {"measures": one.jobs}))
    yield Target(
        "measures",
        reads=[*(job for one in measured.values() for job in one.jobs), *summaries],
        contents=LinkedCells(cells, measured),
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
    """Builds a target that reads only the measures of those cells."""
    kept = {cell_id: one for cell_id, one in measured.items() if cell_id in cell_ids}
    reads = [job for one in kept.values() for job in one.jobs]
    return Target("measures", reads, LinkedCells([], kept), numbers=f"{PACKAGE}.targets:numbers")


def _measured_cell(planner: Planner, cell: CellJobs, given: Collection) -> MeasuredCell | None:
    """Plans a cell's measures, or finds their summary if the cell itself is read from one.

    Returns None if that summary came without measures, since such a cell has no weights.
    """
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
