"""The target `compare`, which reads the numbers of every other family."""

from collections.abc import Iterator

from genbounds.config.types import Settings
from genbounds.families.sgd.rivals import RivalCells, experiment_cells
from genbounds.scheduling.family import Family, Target, images
from genbounds.scheduling.planner import Planner

PACKAGE = "genbounds.families.compare"


def plan(planner: Planner, settings: Settings) -> Iterator[Target]:
    cells = experiment_cells(planner)
    measures = planner.graph.targets.get("measures")
    measured = measures.contents.measured if measures else {}
    bases = [cell for cell in cells if any(name.endswith("/base") for name in cell.sweeps)]
    if trained_bases := [cell for cell in bases if not cell.given_summary]:
        of_bases = {cell.cell_id: measured[cell.cell_id] for cell in trained_bases}
        yield Target(
            "yardsticks",
            reads=[job for one in of_bases.values() for job in (*one.cell.artifacts(), *one.jobs)],
            contents=RivalCells(trained_bases, of_bases),
            numbers=f"{PACKAGE}.yardsticks:numbers",
        )
    tables = [f"compare/{name}" for name in ("bounds.csv", "ranking.csv", "ranking.md")]
    yield Target(
        "comparison",
        contents=RivalCells(cells, measured),
        caption="The families side by side",
        outputs=[*tables, *images("compare", "bounds", "ranking")],
        draw=f"{PACKAGE}.targets:draw",
        reads_numbers=True,
    )
    yield Target("compare", includes=["comparison", "quantities"], reads_numbers=True)


FAMILY = Family(Settings, plan, usual_targets=["compare"], needs_no_key=True)
