"""Plans the target `compare`, which reads the numbers of every other family."""

from collections.abc import Iterator

from genbounds.core.settings.base import Settings
from genbounds.engine.planning.family import Family, Target, images
from genbounds.engine.planning.planner import Planner
from genbounds.families.sgd.experiment_link import LinkedCells, experiment_cells
from genbounds.families.sgd.jobs import CellJobs

PACKAGE = "genbounds.families.compare"


def plan(planner: Planner, settings: Settings) -> Iterator[Target]:
    cells = experiment_cells(planner)
    measures = planner.target("measures")
    compared = measures.contents if measures else LinkedCells(cells, {})
    bases = [cell for cell in cells if any(name.endswith("/base") for name in cell.sweeps)]
    if trained_bases := [cell for cell in bases if not cell.given_summary]:
        yield _hold_out_target(trained_bases, compared)
    tables = [f"compare/{name}" for name in ("bounds.csv", "ranking.csv", "ranking.md")]
    yield Target(
        "comparison",
        contents=compared,
        caption="All the bounds side by side",
        outputs=[*tables, *images("compare", "bounds", "ranking")],
        draw=f"{PACKAGE}.targets:draw",
        reads_numbers=True,
    )
    yield Target("compare", includes=["comparison", "quantities"], reads_numbers=True)


def _hold_out_target(bases: list[CellJobs], compared: LinkedCells) -> Target:
    """Plans the base cells' hold-out estimates, against which bounds are judged."""
    measured = {cell.cell_id: compared.measured[cell.cell_id] for cell in bases}
    return Target(
        "yardsticks",
        reads=[job for cell in bases for job in (*cell.artifacts(), *measured[cell.cell_id].jobs)],
        contents=LinkedCells(bases, measured),
        numbers=f"{PACKAGE}.ranks:numbers",
    )


FAMILY = Family(
    Settings,
    plan,
    usual_targets=["compare"],
    needs_no_key=True,
    title="All the families side by side",
)
