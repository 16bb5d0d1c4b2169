"""Declares the `curvature` family: two jobs for each model of each cell, and their targets."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from genbounds.core.settings.base import Settings
from genbounds.engine.cache.job import Job
from genbounds.engine.planning.costs import PASSES_PER_PRODUCT, passes_cost
from genbounds.engine.planning.family import Family, Stage, Target, images
from genbounds.engine.planning.planner import Planner
from genbounds.families.curvature.quantities import QUANTITIES, TOP_EIGENVALUE
from genbounds.families.sgd.cell_settings import HessianTraceSettings
from genbounds.families.sgd.experiment_link import experiment_cells
from genbounds.families.sgd.jobs import CellJobs, after_traces, only_for

PACKAGE = "genbounds.families.curvature"
NUMBERS = f"{PACKAGE}.targets:numbers"

DIRECTIONAL = Stage(
    "directional_curvature",
    HessianTraceSettings,
    f"{PACKAGE}.stages:directional_curvature",
    cost=partial(passes_cost, passes=2 * PASSES_PER_PRODUCT),
    parts_follow_settings=True,
)
SPECTRUM = Stage(
    "spectrum",
    HessianTraceSettings,
    f"{PACKAGE}.stages:spectrum",
    cost=partial(passes_cost, passes=100 * PASSES_PER_PRODUCT, copies=120),
    parts_follow_settings=True,
)


@dataclass(frozen=True)
class CurvedCell:
    """A cell with its curvature jobs, one of each stage for each model."""

    cell: CellJobs
    directional: Sequence[Job]
    spectra: Sequence[Job]

    def jobs(self) -> list[Job]:
        return [*self.cell.artifacts(), *self.directional, *self.spectra]


def plan(planner: Planner, settings: Settings) -> Iterator[Target]:
    """Yields the two targets. A cell read from a summary has no weights, and is left out."""
    cells = [
        CurvedCell(
            only_for(cell, ()),
            *(after_traces(planner, one, cell) for one in (DIRECTIONAL, SPECTRUM)),
        )
        for cell in experiment_cells(planner)
        if not cell.given_summary
    ]
    if not cells:
        return
    yield replace(
        _narrowed(cells, (), [one.cell.cell_id for one in cells]),
        name="alignment",
        caption="Whether the models differ in flat directions",
        outputs=["curvature/alignment.csv", *images("curvature", "alignment")],
        draw=f"{PACKAGE}.targets:alignment",
        numbers=None,
    )
    yield Target(
        "curvature",
        reads=[job for one in cells for job in one.jobs()],
        contents=cells,
        caption="The spectrum of the Hessian",
        outputs=[
            *(f"curvature/{name}.csv" for name in ("curvature", "models", "density")),
            *images("curvature", "spectrum"),
        ],
        draw=f"{PACKAGE}.targets:curvature",
        # They cost more than all the bounds, so `quantities` has them only where they are wanted.
        numbers=NUMBERS if "curvature" in (planner.study.default_targets or ()) else None,
        includes=["alignment"],
        offers=QUANTITIES,
        narrowed=partial(_narrowed, cells),
    )


def _narrowed(cells: list[CurvedCell], names: Collection[str], ids: Collection[str]) -> Target:
    """Builds a target that reads only what the named quantities of those cells need."""
    cells = [one for one in cells if one.cell.cell_id in ids]
    if TOP_EIGENVALUE.name not in names:
        cells = [replace(one, spectra=[]) for one in cells]
    return Target("curvature", [job for one in cells for job in one.jobs()], cells, numbers=NUMBERS)


FAMILY = Family(
    Settings,
    plan,
    stages=[DIRECTIONAL, SPECTRUM],
    quantities=QUANTITIES,
    usual_targets=["alignment", "curvature"],
    needs_no_key=True,
    title="Curvature",
)
