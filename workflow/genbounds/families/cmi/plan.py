"""Declares the `cmi` family: its settings, the jobs of each entry, and its target."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from genbounds.core.errors import InputError
from genbounds.core.settings.base import Count, Name, ValueSet
from genbounds.core.settings.training import Training
from genbounds.engine.cache.job import Cost, Job
from genbounds.engine.planning.costs import PASSES_PER_STEP, passes_cost
from genbounds.engine.planning.family import Family, Stage, Target, images
from genbounds.engine.planning.planner import Planner
from genbounds.families.cmi.quantities import FEWEST_MASKS, QUANTITIES, TOO_FEW_MASKS
from genbounds.families.sgd.experiment_link import ExperimentLink

PACKAGE = "genbounds.families.cmi"
MASKS_PER_JOB = 5
SUPERSAMPLE_STRIDE = 1000
"""The factor in a job's number, block + supersample × stride. Adding either renumbers no job."""
RESET_SETTINGS: dict[str, Any] = {
    "train_size": None,
    "data_usage": 1.0,
    "heldout_size": None,
    "trackers": {},
}
"""Overrides of the base, since a supersample is 2n examples from the whole training set."""


def _check_enough_masks(masks: int) -> int:
    if masks < FEWEST_MASKS:
        raise ValueError(f"{masks} are too few: {TOO_FEW_MASKS}. Runs that are cached stay in use")
    return masks


class Supersamples(ExperimentLink):
    """One entry under `cmi`."""

    n: ValueSet[Annotated[Count, Field(ge=2)]] | None = None
    """The number of training examples for each model, or a list of such numbers. By default, that
    of the base."""
    supersamples: Annotated[Count, Field(le=100)] = 5
    """How many independent sets of n pairs are drawn."""
    masks: Annotated[Count, Field(le=1000), AfterValidator(_check_enough_masks)] = 30
    """How many models are trained on each of those sets; at least 16."""


@dataclass(frozen=True)
class Runs:
    """The jobs of one experiment at one n."""

    experiment: str
    masks: int
    jobs: list[Job]


def _cost(settings: Training) -> Cost:
    return passes_cost(settings, MASKS_PER_JOB * PASSES_PER_STEP * settings.epochs, copies=8)


SUPERSAMPLE = Stage(
    "supersample",
    Training,
    f"{PACKAGE}.stages:supersample",
    cost=_cost,
    check=f"{PACKAGE}.stages:check_runs",
    trains=True,
    ignores=[],
    parts_follow_settings=True,
)


def plan(planner: Planner, experiments: dict[str, Supersamples]) -> Iterator[Target]:
    if not experiments:
        return
    runs = [
        one
        for name, settings in experiments.items()
        for one in _runs(planner.in_group(name), name, settings)
    ]
    yield Target(
        "cmi",
        reads=[job for one in runs for job in one.jobs],
        contents=runs,
        caption="Supersample bounds, which hold for any learner",
        outputs=["cmi/cmi.csv", *images("cmi", "against_n", "against_epoch")],
        draw=f"{PACKAGE}.targets:draw",
        numbers=f"{PACKAGE}.targets:numbers",
    )


def _runs(planner: Planner, name: str, settings: Supersamples) -> Iterator[Runs]:
    where = f"cmi.{name}"
    base = settings.training(planner, where)
    sizes = settings.n or [planner.examples(base)]
    planner.reserve(len(sizes) * settings.supersamples * settings.masks)
    parts = [
        block + supersample * SUPERSAMPLE_STRIDE
        for supersample in range(settings.supersamples)
        for block in range(math.ceil(settings.masks / MASKS_PER_JOB))
    ]
    for n in sizes:
        try:
            training = base.with_changes(**RESET_SETTINGS, n=n, splits=2)
        except InputError as error:
            raise InputError(f"{where}.{error}") from None
        jobs = planner.learners(SUPERSAMPLE, training, parts, f"n{n}", where)
        yield Runs(name, settings.masks, jobs)


FAMILY = Family(
    dict[Name, Supersamples],
    plan,
    stages=[SUPERSAMPLE],
    quantities=QUANTITIES,
    usual_targets=["cmi"],
    title="Supersample bounds",
)
