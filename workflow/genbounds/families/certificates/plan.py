"""Plans the jobs and the target of each entry under `certificates` in a study file.

Jobs only count, so another δ runs none of them again.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, get_args

from pydantic import Field

from genbounds.core.errors import InputError
from genbounds.core.settings.base import Count, Name, Values, Word, check
from genbounds.core.settings.problem import TITLES, Architecture, Problem
from genbounds.core.settings.training import Training
from genbounds.engine.cache.job import Cost, Job
from genbounds.engine.planning.costs import PASSES_PER_STEP, model_cost
from genbounds.engine.planning.family import Family, Stage, Target, images
from genbounds.engine.planning.planner import Planner
from genbounds.families.certificates.quantities import QUANTITIES
from genbounds.families.certificates.settings import Chance, Compressing, Method, Picking, Posterior
from genbounds.families.sgd.experiment_link import ExperimentLink, written

METHODS = get_args(Method)
PACKAGE = "genbounds.families.certificates"
USUAL_SIZE = 60_000
"""The number of examples that a cost estimate assumes if the settings give none."""


class Start(Problem):
    """The data and the initial model."""

    pretrained: bool = False

    def declarations(self) -> set[str]:
        return {"pretrained", *super().declarations()}


class Sample(Start):
    """The settings of the model, and of the examples that a certificate rests on."""

    n: Annotated[Count, Field(ge=2)] | None = None

    def check_sizes(self, train: int, held_out: int) -> None:
        super().check_sizes(train, held_out)
        if (self.n or 0) > train:
            raise ValueError(f"n: {self.n} is more than the data's {train} examples")


class Prediction(Start, Training):
    """The settings that an ordinary (SGD-trained) model's predictions depend on."""


class PickToLearn(Sample, Picking):
    pass


class PacBayes(Sample, Posterior):
    pass


class Compression(Sample, Compressing):
    pass


class Experiment(ExperimentLink):
    """One entry under `certificates`."""

    n: Count | None = None
    """The number of examples to train and certify on. By default all, or the n of the
    `experiment`."""
    delta: Chance = 0.035
    """The probability that a certificate is false. Changing it trains nothing."""
    tried: Count = 1
    """The number of candidate settings among which you chose. δ is divided by it."""
    pretrained: bool = False
    """Declares that your own model's initial weights were trained, and only on other data."""
    methods: Values[Word[Method]] | None = None
    """Any of `pick_to_learn`, `pac_bayes`, `compression`, `hold_out` and `disagreement`. By default
    all, but `compression` only if it has an entry."""
    pick_to_learn: dict[str, Any] = Field(default={})
    """The options of Pick-to-Learn, and a model if it is not the base's."""
    pac_bayes: dict[str, Any] = Field(default={})
    """The same for PAC-Bayes."""
    compression: dict[str, Any] | None = None
    """The same for compression."""

    def chosen_methods(self) -> list[str]:
        """Lists the methods to run: by default all, but compression only if it has an entry."""
        unasked = {"compression"} if self.compression is None else set()
        return [name for name in METHODS if name in (self.methods or {*METHODS} - unasked)]


def _picking_cost(settings: PickToLearn) -> Cost:
    steps = settings.rounds * settings.steps + settings.final_steps
    scanned = 2 * (settings.n or USUAL_SIZE)
    return model_cost(settings, PASSES_PER_STEP * steps * settings.batch_size + scanned)


def _posterior_cost(settings: PacBayes) -> Cost:
    """Estimates the cost of PAC-Bayes, in which a pass that draws weights costs several others."""
    epochs = settings.prior_share * settings.prior_epochs + settings.epochs
    passes = PASSES_PER_STEP * epochs + 5 * settings.passes
    return model_cost(settings, passes * (settings.n or USUAL_SIZE))


def _compression_cost(settings: Compression) -> Cost:
    return model_cost(
        settings, (PASSES_PER_STEP * settings.epochs + 1) * (settings.n or USUAL_SIZE)
    )


def _certifying_stage(name: str, settings: type[Sample], cost: Any) -> Stage:
    run = f"{PACKAGE}.stages:{name}"
    return Stage(name, settings, run, cost, check=f"{PACKAGE}.stages:check_models", trains=True)


PICK_TO_LEARN = _certifying_stage("pick_to_learn", PickToLearn, _picking_cost)
PAC_BAYES = _certifying_stage("pac_bayes", PacBayes, _posterior_cost)
COMPRESSION = _certifying_stage("compression", Compression, _compression_cost)
PREDICT = Stage(
    "predict",
    Prediction,
    f"{PACKAGE}.stages:predict",
    check=f"{PACKAGE}.stages:check_ordinary_starts",
    cost=lambda settings: model_cost(settings, settings.heldout_size or USUAL_SIZE),
)


@dataclass(frozen=True)
class Planned:
    """One experiment and its jobs."""

    experiment: Experiment
    jobs: dict[str, Job]
    """The jobs that its methods need, by the names of their stages."""


def certificate_path(experiment: str, method: str) -> str:
    return f"certificates/{experiment}/{method}.cert"


def plan(planner: Planner, experiments: dict[str, Experiment]) -> Iterator[Target]:
    if not experiments:
        return
    planned = {
        name: _plan_experiment(planner.in_group(name), experiment, f"certificates.{name}")
        for name, experiment in experiments.items()
    }
    saved = [
        certificate_path(name, method)
        for name, experiment in experiments.items()
        for method in experiment.chosen_methods()
    ]
    yield Target(
        "certificates",
        reads=[job for one in planned.values() for job in one.jobs.values()],
        contents=planned,
        caption="Certificates: guarantees on one model's error",
        outputs=["certificates/certificates.csv", *images("certificates", "certificates"), *saved],
        draw=f"{PACKAGE}.targets:draw",
        numbers=f"{PACKAGE}.targets:numbers",
    )


def _plan_experiment(planner: Planner, experiment: Experiment, where: str) -> Planned:
    base = experiment.training(planner, where)
    if not (experiment.experiment or experiment.base.keys() & {"splits", "n", "data_usage"}):
        base = base.model_copy(update={"splits": 1})  # only the SGD bounds need several
    if experiment.experiment and not experiment.n:
        experiment = experiment.with_changes(n=planner.examples(base))
    planner.reserve(base.splits + 2)
    methods = set(experiment.chosen_methods())
    if "disagreement" in methods:
        methods |= {"pick_to_learn", "hold_out"}
    jobs = {
        stage.name: _certifying_job(planner, stage, experiment, base, where)
        for stage in (PICK_TO_LEARN, PAC_BAYES, COMPRESSION)
        if stage.name in methods
    }
    if "hold_out" in methods:
        training = planner.trainings(base, f"{where}.base")[0]
        inputs = {**training.inputs, "model": [training]}
        settings = Prediction.model_construct(**dict(base), pretrained=experiment.pretrained)
        files, folder = training.files, training.folder
        (jobs[PREDICT.name],) = planner.jobs(PREDICT, settings, inputs, [0], files, folder)
    return Planned(experiment, jobs)


def _certifying_job(
    planner: Planner, stage: Stage, experiment: Experiment, base: Training, where: str
) -> Job:
    """Plans a method's job, with the base's data, and its model unless the method names another."""
    where = f"{where}.{stage.name}"
    own = getattr(experiment, stage.name) or {}
    data_settings = Problem.model_fields.keys() - {
        *Architecture.model_fields,
        "threads",
        "normalise",
    }
    if shared := own.keys() & {*data_settings, "n"}:
        raise InputError(f"{where}.{min(shared)}: is the same for every method; set it once")
    inherited = written(base, Problem) | {"normalise": False, "n": experiment.n}
    inherited["pretrained"] = experiment.pretrained
    if "model" in own:
        inherited = {k: v for k, v in inherited.items() if k not in Architecture.model_fields}
    settings = check(stage.settings, inherited | own, where)
    if settings.normalise and settings.dataset in TITLES:
        raise InputError(f"{where}.normalise: its constants were fitted to the certified examples")
    (job,) = planner.learners(stage, settings, [0], "certified", where)
    return job


FAMILY = Family(
    dict[Name, Experiment],
    plan,
    stages=[PICK_TO_LEARN, PAC_BAYES, COMPRESSION, PREDICT],
    quantities=QUANTITIES,
    usual_targets=["certificates"],
    title="Certificates",
)
