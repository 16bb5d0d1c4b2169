"""The cells of the corollaries, the simulations of the convex problems, and their target."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from genbounds.core.settings.checking import check
from genbounds.engine.cache.job import Cost, Job
from genbounds.engine.planning.family import Family, Stage, Target, images
from genbounds.engine.planning.planner import Planner
from genbounds.families.extensions.quantities import CONVEX_BOUNDS, COROLLARIES
from genbounds.families.extensions.study.settings import RATE_PROBLEMS, Extensions, Rates
from genbounds.families.sgd.study.cells import CellJobs
from genbounds.families.sgd.study.jobs import cell_jobs

BASE = "extensions.base"
OTHER_TRAININGS = 6
"""For each split, besides those of Corollary D.1: four cells, two of which have twins."""

RATES = Stage(
    "rates", Rates, "genbounds.families.extensions.study.stages:rates", cost=Cost(seconds=30)
)


@dataclass(frozen=True)
class Shown:
    cells: Sequence[CellJobs]
    """Each has the name of its result for its one sweep."""
    rates: Sequence[Job]


def plan(planner: Planner, settings: Extensions) -> Iterator[Target]:
    study = planner.study
    splits = study.cell_with(settings.base, BASE).splits
    planner.reserve((settings.indices + OTHER_TRAININGS) * splits)
    cells = []
    for result, variants in settings.variants().items():
        for changes in variants:
            cell = study.cell_with(settings.base | changes, BASE)
            cells.append(replace(cell_jobs(planner, cell, BASE), sweeps=[result]))

    simulation = check(Rates, {"seed": study.seed, **settings.rates}, "extensions.rates")
    rates = planner.jobs(RATES, simulation, parts=range(len(RATE_PROBLEMS)), folder="convex")
    figures = images("extensions", "corollaries", "theorem_3", "theorem_4", "theorem_5")
    tables = [f"extensions/{name}.csv" for name in ("corollaries", "rates", "slopes")]
    yield Target(
        "extensions",
        reads=[*(job for cell in cells for job in cell.artifacts()), *rates],
        contents=Shown(cells, rates),
        caption="The paper's corollaries and convex problems",
        outputs=[*figures, *tables],
        draw="genbounds.families.extensions.study.targets:draw",
        numbers="genbounds.families.extensions.study.targets:numbers",
    )


FAMILY = Family(
    Extensions,
    plan,
    stages=[RATES],
    quantities=[*COROLLARIES, *CONVEX_BOUNDS],
    usual_targets=["extensions"],
    title="The paper's corollaries",
)
