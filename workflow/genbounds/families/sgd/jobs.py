"""Declares the family's stages, and plans their jobs for one cell."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from genbounds.core.digest import key
from genbounds.core.errors import InputError
from genbounds.core.settings.base import Settings
from genbounds.engine.cache.job import Cost, Job
from genbounds.engine.config.user_files import UserFile
from genbounds.engine.planning.costs import PASSES_PER_PRODUCT, model_cost, passes_cost, storing
from genbounds.engine.planning.family import Stage
from genbounds.engine.planning.graph import Inputs
from genbounds.engine.planning.planner import Planner
from genbounds.families.sgd.cell_settings import (
    BoundSettings,
    Cell,
    HessianTraceSettings,
    IhvpSettings,
    OwnBound,
    RealNoiseSettings,
    ShapedNoiseSettings,
    UserBoundSettings,
)
from genbounds.families.sgd.quantities import EXACT, SHAPED
from genbounds.families.sgd.settings import (
    MIN_SHAPED_MODELS,
    SELF_CERTIFIED,
    SELF_CERTIFIED_SOLVE,
)

PACKAGE = "genbounds.families.sgd.stages"
EXAMPLES_PER_DRAW = 20_000
"""Roughly how many examples are scored for each draw of real noise, over all its scales."""


@dataclass
class CellJobs:
    """A cell's settings, its jobs by stage, and its place in the study's sweeps."""

    cell_id: str
    cell: Cell
    trainings: list[Job]
    traces: list[Job]
    bounds: list[Job]
    cross_losses: list[Job] = field(default_factory=list)
    real_noise: list[Job] = field(default_factory=list)
    shaped_noise: list[Job] = field(default_factory=list)
    user_bounds: dict[str, Job] = field(default_factory=dict)
    own_bounds: dict[str, OwnBound] = field(default_factory=dict)
    """What the study file says of each of the user's bounds."""
    self_certified: list[Job] = field(default_factory=list)
    audits: list[Job] = field(default_factory=list)
    roundings: list[Job] = field(default_factory=list)
    """`audits` and `roundings` are planned only for the audit, and only for a base cell."""
    sweeps: list[str] = field(default_factory=list)
    """The sweeps that hold the cell, each as `experiment/sweep`."""
    places: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The cell's arm and its values of the swept settings, by sweep."""
    min_accuracy: float = 0.0
    summary: Job | None = None
    """The job that writes the cell's summary."""
    given_summary: Path | None = None
    """A summary that replaces the artifacts, so that the cell is skipped."""

    @property
    def arm(self) -> str:
        return next((place["arm"] for place in self.places.values() if "arm" in place), "")

    def artifacts(self) -> list[Job]:
        """Returns the jobs whose artifacts the cell's rows are computed from."""
        if self.given_summary:
            return []
        estimates = [*self.traces, *self.cross_losses, *self.bounds, *self.real_noise]
        estimates += self.shaped_noise + self.self_certified
        return [*estimates, *self.user_bounds.values(), *self.audits, *self.roundings]

    def further_bounds(self) -> dict[str, Job]:
        """Returns a job of each user's bound and of the heuristic, by the name of its rows."""
        heuristic = {SELF_CERTIFIED: self.self_certified[0]} if self.self_certified else {}
        return self.user_bounds | heuristic


def _solve_cost(settings: IhvpSettings, usual_passes: int = 55) -> Cost:
    """Estimates the cost of a solve.

    Most solves end after a few iterations, but time and memory must allow for all of them.
    """
    iterations = settings.most_iterations()
    hessians = 2 if settings.penalty_hessian == "difference" else 1
    most_passes = PASSES_PER_PRODUCT * hessians * (iterations + 1)
    cost = passes_cost(settings, usual_passes, copies=20 + iterations)
    return replace(cost, stretch=max(1, most_passes / usual_passes))


HESSIAN_TRACE = Stage(
    "hessian_trace",
    HessianTraceSettings,
    f"{PACKAGE}.estimation:hessian_trace",
    cost=partial(passes_cost, passes=10, traces=2),
    parts_follow_settings=True,
)
CROSS_LOSSES = Stage(
    "cross_losses",
    HessianTraceSettings,
    f"{PACKAGE}.estimation:cross_losses",
    cost=partial(passes_cost, passes=8),
    follows="trace",
    parts_follow_settings=True,
)
IHVP = Stage(
    "ihvp",
    IhvpSettings,
    f"{PACKAGE}.estimation:ihvp",
    cost=lambda settings: storing(_solve_cost(settings), settings, len(settings.lambdas)),
    follows="trace",
    is_scratch=True,
    parts_follow_settings=True,
)
BOUND = Stage(
    "bound",
    BoundSettings,
    f"{PACKAGE}.estimation:bound",
    cost=partial(passes_cost, passes=30, traces=15),
    follows="solve",
    parts_follow_settings=True,
)
REAL_NOISE = Stage(
    "real_noise",
    RealNoiseSettings,
    f"{PACKAGE}.estimation:real_noise",
    cost=lambda settings: model_cost(settings, EXAMPLES_PER_DRAW * settings.noise_draws),
    gathers="bounds",
    parts_follow_settings=True,
)
SHAPED_NOISE = Stage(
    "shaped_noise",
    ShapedNoiseSettings,
    f"{PACKAGE}.estimation:shaped_noise",
    cost=lambda settings: model_cost(
        settings, EXAMPLES_PER_DRAW * (1 + settings.noise_draws), copies=30 + 3 * settings.splits
    ),
    gathers="traces",
    parts_follow_settings=True,
)
USER_BOUND = Stage(
    "user_bound",
    UserBoundSettings,
    f"{PACKAGE}.user_bound:user_bound",
    cost=partial(passes_cost, passes=60),
    check=f"{PACKAGE}.user_bound:check_bounds",
    parts_follow_settings=True,
)
AUDIT_SPLIT = Stage(
    "audit_split",
    Cell,
    f"{PACKAGE}.audit:audit_split",
    cost=partial(passes_cost, passes=500, copies=80, traces=22),
    parts_follow_settings=True,
)
AUDIT_ROUNDING = Stage(
    "audit_rounding",
    IhvpSettings,
    f"{PACKAGE}.audit:audit_rounding",
    cost=partial(_solve_cost, usual_passes=110),
    parts_follow_settings=True,
)
STAGES = (
    HESSIAN_TRACE,
    CROSS_LOSSES,
    IHVP,
    BOUND,
    REAL_NOISE,
    SHAPED_NOISE,
    USER_BOUND,
    AUDIT_SPLIT,
    AUDIT_ROUNDING,
)


def cell_jobs(planner: Planner, cell: Cell, where: str) -> CellJobs:
    """Plans a cell's trainings, traces, solves and measurements at the perturbed weights."""
    cell = planner.settled(cell)
    trainings = planner.trainings(cell, where)
    twins = []
    if cell.design == "prior":
        twins = planner.trainings(cell.model_copy(update={"design": "twin"}), where)

    def models(split: int) -> Inputs:
        others = [twins[split]] if twins else trainings[:split] + trainings[split + 1 :]
        return {**trainings[split].inputs, "model": [trainings[split]], "others": others}

    each_split = partial(_each_split, planner, cell, trainings[0])
    traces = each_split(HESSIAN_TRACE, models)
    solves = each_split(IHVP, lambda split: {**models(split), "trace": [traces[split]]})
    bounds = each_split(BOUND, lambda split: {**models(split), "solve": [solves[split]]})
    return CellJobs(_cell_id(cell, traces[0]), cell, trainings + twins, traces, bounds)


def cross_losses(planner: Planner, jobs: CellJobs) -> list[Job]:
    return after_traces(planner, CROSS_LOSSES, jobs)


def real_noise(planner: Planner, jobs: CellJobs) -> list[Job]:
    """Plans the jobs of the exact bounds. The noise scales depend on all the splits."""

    def inputs(split: int) -> Inputs:
        return {**jobs.bounds[split].inputs, "traces": jobs.traces, "bounds": jobs.bounds}

    return _each_split(planner, jobs.cell, jobs.trainings[0], REAL_NOISE, inputs)


def shaped_noise(planner: Planner, jobs: CellJobs, where: str) -> list[Job]:
    """Plans the jobs of Proposition 2 with shaped noise, whose scales depend on all the traces."""
    if jobs.cell.splits < MIN_SHAPED_MODELS:
        raise InputError(
            f"shaped_noise: needs at least {MIN_SHAPED_MODELS} splits, and a cell of {where} "
            f"has {jobs.cell.splits}: two measure the bound, and the others shape the noise"
        )

    def inputs(split: int) -> Inputs:
        return {**jobs.traces[split].inputs, "traces": jobs.traces}

    return _each_split(planner, jobs.cell, jobs.trainings[0], SHAPED_NOISE, inputs)


def self_certified(planner: Planner, jobs: CellJobs, where: str) -> list[Job]:
    """Plans the heuristic's jobs, which are Theorem 2's stages with other solver settings."""
    return cell_jobs(planner, jobs.cell.model_copy(update=SELF_CERTIFIED_SOLVE), where).bounds


def user_bound(planner: Planner, jobs: CellJobs, file: UserFile, arguments: dict[str, Any]) -> Job:
    first = jobs.traces[0]
    inputs = {"traces": jobs.traces, "data": first.inputs["data"], "models": jobs.trainings}
    file = planner.released.in_use(file, key(file.digest, arguments, first.key))
    files = {**first.files, "bound": file}
    settings = UserBoundSettings.model_construct(**dict(first.settings), bound_args=arguments)
    (job,) = planner.jobs(USER_BOUND, settings, inputs, files=files, folder=first.folder)
    return job


def audits(planner: Planner, jobs: CellJobs) -> list[Job]:
    def inputs(split: int) -> Inputs:
        return {**jobs.traces[split].inputs, "traces": jobs.traces, "bounds": jobs.bounds}

    return _each_split(planner, jobs.cell, jobs.trainings[0], AUDIT_SPLIT, inputs)


def roundings(planner: Planner, jobs: CellJobs) -> list[Job]:
    return after_traces(planner, AUDIT_ROUNDING, jobs)


def only_for(cell: CellJobs, bounds: Collection[str]) -> CellJobs:
    """Keeps only the jobs that these bounds need. Only a whole cell writes a summary."""
    exact = {EXACT[name] for name in bounds if name in EXACT}
    own = [name for name in cell.user_bounds if name.partition("(")[0] in bounds]
    return replace(
        cell,
        bounds=cell.bounds if exact - {SHAPED} or "omniscient" in bounds else [],
        real_noise=cell.real_noise if exact - {SHAPED} else [],
        shaped_noise=cell.shaped_noise if SHAPED in exact else [],
        self_certified=cell.self_certified if SELF_CERTIFIED in bounds else [],
        user_bounds={name: cell.user_bounds[name] for name in own},
        own_bounds={name: cell.own_bounds[name] for name in own},
        summary=None,
    )


def after_traces(planner: Planner, stage: Stage, jobs: CellJobs) -> list[Job]:
    """Plans a stage's job for each split, which reads the split's models and its trace."""

    def inputs(split: int) -> Inputs:
        return {**jobs.traces[split].inputs, "trace": [jobs.traces[split]]}

    return _each_split(planner, jobs.cell, jobs.trainings[0], stage, inputs)


def _each_split(
    planner: Planner, cell: Cell, training: Job, stage: Stage, inputs: Callable[[int], Inputs]
) -> list[Job]:
    """Plans one job per split, in the training's folder and with the training's user files."""
    return planner.jobs(stage, cell, inputs, range(cell.splits), training.files, training.folder)


def _cell_id(cell: Cell, trace: Job) -> str:
    """Builds the id from the traces' key and any later settings that can tell two cells apart."""
    measured: Settings = trace.settings
    earlier = {*measured.non_defaults(), "lambdas"}
    later = {name: value for name, value in cell.non_defaults().items() if name not in earlier}
    return f"{trace.folder}_{trace.key}" + (f"+{key(later)[:6]}" if later else "")
