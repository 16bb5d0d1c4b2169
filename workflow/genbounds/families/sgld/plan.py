"""Declares the `sgld` family: its quantities, the jobs of each experiment, and its target."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from genbounds.core.settings.base import Name, check
from genbounds.core.settings.problem import Architecture, Problem
from genbounds.engine.cache.job import Cost, Job
from genbounds.engine.planning.costs import model_cost
from genbounds.engine.planning.family import Family, Stage, Target, images
from genbounds.engine.planning.planner import Planner
from genbounds.families.sgd.experiment_link import ExperimentLink, written
from genbounds.families.sgld.settings import Dynamics, Langevin
from genbounds.report.quantities import ERROR, Quantity

LARGE_BATCH = 1000
"""The batch size above which even the MLP is faster on a GPU."""

FROM_THE_PRIOR = "one training example, from the prior"
QUANTITIES = (
    Quantity("negrea", "Negrea et al.", "expected", ERROR, FROM_THE_PRIOR),
    Quantity("negrea_pointwise", "Negrea et al., pointwise", "expected", ERROR, FROM_THE_PRIOR),
    Quantity("langevin_cmi", "Langevin CMI", "expected", ERROR, "one unused candidate"),
    Quantity("mou", "Mou et al.", "expected", ERROR),
    Quantity("mou_matched", "Mou et al., matched constant", "expected", ERROR),
    Quantity("pensia", "Pensia et al.", "expected", ERROR),
    # Without clipping, the largest gradient seen stands in for the Lipschitz constant.
    Quantity("pensia_proxy", "Pensia et al. (proxy for L)", "measure", ERROR),
    # The authors take a root of each example's own noise path, which is biased low.
    Quantity(
        "negrea_pointwise_one_path",
        "Pointwise, authors' estimator (biased low)",
        "measure",
        ERROR,
        FROM_THE_PRIOR,
    ),
    Quantity(
        "langevin_cmi_one_path",
        "Langevin CMI, authors' estimator (biased low)",
        "measure",
        ERROR,
        "one unused candidate",
    ),
)


def _cost(settings: Dynamics) -> Cost:
    """Estimates a run's cost: about four passes over each batch, and one over all n per record."""
    examples = 4 * settings.steps * settings.batch + settings.records * settings.n
    cost = model_cost(settings, examples, steps=settings.steps)
    return replace(cost, prefers_cpu=cost.prefers_cpu and settings.batch <= LARGE_BATCH)


LANGEVIN = Stage(
    "langevin",
    Dynamics,
    "genbounds.families.sgld.stages:langevin",
    cost=_cost,
    check="genbounds.families.sgld.stages:check_runs",
    trains=True,
    ignores=[],
    parts_follow_settings=True,
)


def plan(planner: Planner, given: dict[str, dict[str, Any]]) -> Iterator[Target]:
    experiments = {name: _settings(planner, one, f"sgld.{name}") for name, one in given.items()}
    if not experiments:
        return
    planner.reserve(sum(settings.runs * settings.inner_runs for settings in experiments.values()))
    runs = {
        name: _runs(planner.in_group(given[name].get("experiment", "")), one, f"sgld.{name}")
        for name, one in experiments.items()
    }
    tables = ("curves.csv", "held_out.csv", "slides_table.csv", "slides_table.md")
    yield Target(
        "sgld",
        reads=[job for jobs in runs.values() for job in jobs],
        contents=runs,
        caption="Bounds for gradient descent with noise (SGLD)",
        outputs=[*images("sgld", "curves", "held_out"), *(f"sgld/{name}" for name in tables)],
        draw="genbounds.families.sgld.targets:draw",
        numbers="genbounds.families.sgld.targets:numbers",
    )


def _settings(planner: Planner, given: dict[str, Any], where: str) -> Langevin:
    """Validates one entry. With an `experiment`, it inherits that base's data, model and n."""
    own = dict(given)
    inherited = {"seed": planner.study.seed}
    if name := own.pop("experiment", None):
        base = ExperimentLink(experiment=check(Name, name, f"{where}.experiment")).training(
            planner, where
        )
        inherited = written(base, Problem) | {"n": own.get("n") or planner.examples(base)}
        if "model" in own:
            inherited = {k: v for k, v in inherited.items() if k not in Architecture.model_fields}
    return check(Langevin, inherited | own, where)


def _runs(planner: Planner, settings: Langevin, where: str) -> list[Job]:
    parts = [
        outer + inner * settings.INNER_STRIDE
        for outer in range(settings.runs)
        for inner in range(settings.inner_runs)
    ]
    return planner.learners(LANGEVIN, settings, parts, "sgld", where)


FAMILY = Family(
    dict[Name, dict[str, Any]],
    plan,
    stages=[LANGEVIN],
    quantities=QUANTITIES,
    usual_targets=["sgld"],
    title="Langevin dynamics",
)
