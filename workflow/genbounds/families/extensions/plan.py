"""Declares the `extensions` family: its quantities, settings, jobs and target.

Each corollary gets variants of one base cell, and each convex problem one simulation job.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any

from pydantic import Field

from genbounds.core.settings.base import Count, Positive, Seed, Settings, ValueSet, Whole, check
from genbounds.engine.cache.job import Cost, Job
from genbounds.engine.planning.family import Family, Stage, Target, images
from genbounds.engine.planning.planner import Planner
from genbounds.families.sgd.jobs import CellJobs, cell_jobs
from genbounds.families.sgd.quantities import CAPPED
from genbounds.report.quantities import Quantity

BASE = "extensions.base"
OTHER_TRAININGS = 6
"""The trainings of each split besides Corollary D.1's: four cells, two of which have twins."""
RATE_PROBLEMS = ("hinge", "linear", "erm", "smooth")
"""The convex problems, in the order of their jobs' parts."""

HELD_OUT = "validation probe"
CONVEX = "the problem's convex loss"
SIMULATED = "fresh examples, by simulation"

RESULTS = {
    "theorem_2": "Theorem 2",
    "corollary_d1": "Cor. D.1: individual sample",
    "corollary_d2": "Cor. D.2: CMI",
    "corollary_d3": "Cor. D.3: data-dependent prior",
    "corollary_d4": "Cor. D.4: with decay, schedule",
}
COROLLARIES = tuple(
    Quantity(
        name,
        f"{title} (approximation)",
        "approximation",
        CAPPED,
        "validation unselected" if name == "corollary_d2" else HELD_OUT,
    )
    for name, title in RESULTS.items()
)
CONVEX_BOUNDS = (
    Quantity("unperturbed", "Unperturbed, ΔG = 0", "expected", CONVEX),
    Quantity("worst_case", "16 LD/√n", "expected", CONVEX),
    Quantity("omniscient", "Omniscient bound", "expected", CONVEX, SIMULATED),
    Quantity("proposition_3", "Theorem 5, by Prop. 3", "expected", CONVEX, SIMULATED),
    Quantity("proposition_4", "Prop. 4", "expected", CONVEX, about="excess_risk"),
)

Sizes = Annotated[ValueSet[Annotated[Whole, Field(ge=2, le=512)]], Field(min_length=2)]


class Rates(Settings):
    sizes: Sizes = (4, 8, 16, 32, 64)
    """The sample sizes n of the convex problems."""
    repeats: Annotated[Count, Field(ge=2, le=10_000)] = 100
    """The number of simulations at each size."""
    seed: Seed = 0
    """Overrides the study's seed."""


class Extensions(Settings):
    base: dict[str, Any] = Field(default={})
    """The settings of the cell on which the corollaries are evaluated."""
    indices: Annotated[Count, Field(ge=2, le=1000)] = 8
    """For how many training examples Corollary D.1 is evaluated."""
    clip_norm: Positive = 5.0
    """The largest norm of each example's gradient, in Corollaries D.3 and D.4."""
    rates: dict[str, Any] = Field(default={})
    """The settings of the convex problems, as in the next table."""

    def variants(self) -> dict[str, list[dict[str, Any]]]:
        """Returns each result's changes to the base cell, with an entry for each of its cells."""
        prior = {"design": "prior", "momentum": 0, "clip_norm": self.clip_norm}
        return {
            "theorem_2": [{}],
            "corollary_d1": [{"design": "individual", "index": i} for i in range(self.indices)],
            "corollary_d2": [{"design": "supersample"}],
            "corollary_d3": [prior],
            # D.4 allows any update that is a mean over the batch of per-example terms.
            "corollary_d4": [prior | {"schedule": "cosine", "weight_decay": 1e-2}],
        }


@dataclass(frozen=True)
class Shown:
    """The jobs that the family's target shows."""

    cells: Sequence[CellJobs]
    """The corollaries' cells. The only sweep of each is the name of its result."""
    rates: Sequence[Job]


RATES = Stage("rates", Rates, "genbounds.families.extensions.stages:rates", cost=Cost(seconds=30))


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
        draw="genbounds.families.extensions.targets:draw",
        numbers="genbounds.families.extensions.targets:numbers",
    )


FAMILY = Family(
    Extensions,
    plan,
    stages=[RATES],
    quantities=[*COROLLARIES, *CONVEX_BOUNDS],
    usual_targets=["extensions"],
    title="The paper's corollaries",
)
