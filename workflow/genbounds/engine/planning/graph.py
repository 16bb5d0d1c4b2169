"""The graph of a study's jobs. Whatever has the same key is one job, whoever asks for it.

The keys under which a job's results are cached.

The jobs that try the device, the data and the user's code before anything trains.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from genbounds.core.digest import key
from genbounds.core.settings.base import Settings
from genbounds.core.settings.problem import TITLES, Architecture, Problem, Source
from genbounds.engine.cache.job import Cost, Function, Job, with_ancestors
from genbounds.engine.cache.lookup import Lookup
from genbounds.engine.config.study import Runtime
from genbounds.engine.config.user_files import UserFile
from genbounds.engine.planning.equivalents import Equivalents
from genbounds.engine.planning.family import Stage, Target
from genbounds.engine.planning.shared_stages import DATA_RULES, FEATURES, PREFLIGHT, PREPARE

Inputs = Mapping[str, Sequence[Job]]

BACKBONE_SETTINGS = ("backbone", "backbone_pixels")

Files = Mapping[str, UserFile]

FOLDER = "checks"
CHECKS_VERSION = 3
"""Raise it when a check of the user's files is added, so that stored results meet it too."""


@dataclass
class Check:
    """A stage's check, with one job for each of the keys that it is to try."""

    function: Function
    jobs: dict[str, Job] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class NamedCell:
    """A cell as a run's messages and `genbounds status` know it."""

    family: str
    experiment: str
    apart: Mapping[str, object]
    """The settings that set it apart from the experiment's other cells."""
    results: Sequence[Job]
    afterwards: Sequence[Job] = ()
    """The jobs that leave its summary."""

    @property
    def name(self) -> str:
        settings = ", ".join(f"{name}={value}" for name, value in self.apart.items())
        return f"{self.experiment} ({settings})" if settings else self.experiment

    @property
    def jobs(self) -> list[Job]:
        return [*self.results, *self.afterwards]

    def is_done(self) -> bool:
        return all(job.path.exists() for job in self.results)


class Graph:
    def __init__(self, runtime: Runtime, study: Path, folder: Path, lookup: Lookup) -> None:
        self.runtime = runtime
        self.lookup = lookup
        self.study = study
        """The folder of the study file."""
        self.folder = folder
        """The study's own, for its figures and tables."""
        self.jobs: dict[tuple[str, int], Job] = {}
        """The cached jobs, by key and part."""
        self.uncached: dict[tuple[str, int], Job] = {}
        """Those that write into the study's folder."""
        self.targets: dict[str, Target] = {}
        self.outside_quantities: list[str] = []
        self.sweeps: dict[str, list[NamedCell]] = {}
        self.trainings = 0
        self.equivalents = Equivalents(runtime.results_dir, lookup)
        self.siblings: list[list[Job]] = []
        """The jobs that were first asked for together, as the parts of one stage."""
        self.checks: dict[tuple[str, ...], Check] = {}
        self.preflights: dict[str, list[Job]] = {}
        """By a job's key, the checks that it waits for."""
        self.vouching: dict[str, Job] = {}
        """By a job's key, the check of the user's files that must pass before it is shown."""
        self.priorities: dict[str, int] = {}
        """By key. The highest goes first."""
        self.data_files: dict[str, str] = {}
        """The digest of each, by its name in the study file."""
        self.uncounted: set[str] = set()
        """The bases of the data sets whose size the plan needs, and has had to guess."""
        self.forced: set[Job] = set()
        self.outdated: set[Job] = set()
        """These two are finished, but this run makes them again."""
        self.given_keys: set[str] = set()
        """Of the jobs that summaries from elsewhere stand for."""
        self.notices: list[str] = []
        """For the user, when a run begins."""
        self.on_start: list[Callable[[], None]] = []
        """Called when a real run begins, even if it has nothing to do."""

    def runs_again(self, job: Job) -> bool:
        return job in self.forced or job in self.outdated

    def priority(self, job: Job) -> int:
        own = self.priorities.get(job.key)
        return own or max((self.priorities.get(one.key, 0) for one in job.earlier()), default=0)

    def needs(self, job: Job) -> Inputs:
        """The job's inputs, and what else it waits for."""
        needed = dict(job.inputs)
        if job.key in self.preflights:
            needed["checks"] = self.preflights[job.key]
        return needed


def job_key_of(
    stage: Stage, folder: str, settings: Settings, files: Files, inputs: Inputs, identity: object
) -> str:
    """Data and the user's files count by their contents, never by their names."""
    declared = settings.declarations()
    keyed = {name: value for name, value in settings.non_defaults().items() if name not in declared}
    if isinstance(settings, Source) and (stage is PREPARE or "data" in inputs):
        keyed = {name: keyed[name] for name in keyed.keys() - {"dataset", "source", *files}}
        if stage is not FEATURES:  # the key of its data covers them
            keyed = {name: keyed[name] for name in keyed.keys() - {*BACKBONE_SETTINGS}}
    digests = {name: file.identity for name, file in files.items()}
    earlier: dict[str, Any]
    if stage.parts_follow_settings:
        earlier = {name: sorted({job.key for job in jobs}) for name, jobs in inputs.items()}
    else:
        earlier = {name: [[job.key, job.part] for job in jobs] for name, jobs in inputs.items()}
    return key(stage.name, stage.version, folder, keyed, digests, earlier, identity)


def value_key_of(
    stage: Stage, folder: str, settings: Settings, files: Files, inputs: Inputs, identity: object
) -> str:
    """Names the real values that are checked for a job: its examples, or its model's start."""
    if stage is PREPARE:
        plain = {name: replace(file, released_digest="") for name, file in files.items()}
        return job_key_of(stage, folder, settings, plain, inputs, identity)
    if "model" not in files or "data" not in inputs or not isinstance(settings, Problem):
        return ""
    has_one_logit = getattr(settings, "criterion", "") == "logistic"
    architecture = settings.project_to(Architecture).non_defaults()
    return key(
        files["model"].digest, inputs["data"][0].value, architecture, settings.seed, has_one_logit
    )


@dataclass(frozen=True)
class Trial:
    """A preflight's settings: a stage's check, and the jobs that it is to try."""

    check: Function
    jobs: Sequence[Job]


def add_preflights(graph: Graph) -> None:
    """A job waits for its group's check, and a training also for any check of the user's files."""
    own_checks: dict[str, Job] = {}
    of_user_files = []
    for check in graph.checks.values():
        unchecked = [job for job in check.jobs.values() if job.key not in own_checks]
        if not unchecked:
            continue
        preflight = _preflight(graph, Trial(check.function, unchecked))
        own_checks |= dict.fromkeys((job.key for job in unchecked), preflight)
        if any(map(_is_the_users, unchecked)):
            of_user_files.append(preflight)
    trainings = {job.key for job in graph.jobs.values() if job.trains}
    for job_key, preflight in own_checks.items():
        others = of_user_files if job_key in trainings else []
        graph.preflights[job_key] = list(dict.fromkeys([preflight, *others]))
    for job in graph.jobs.values():
        if own := own_checks.get(job.key):
            job.checks.append(own.path)
            if own in of_user_files:
                graph.vouching[job.key] = own


def _is_the_users(job: Job) -> bool:
    return bool(job.files) or getattr(job.settings, "dataset", "mnist") not in TITLES


def _declared(job: Job) -> set[str]:
    return job.settings.declarations() & job.settings.non_defaults().keys()


def _preflight(graph: Graph, trial: Trial) -> Job:
    data = [job for job in with_ancestors(trial.jobs) if job.rule in DATA_RULES]
    inputs = {"data": data}
    identity: list[object] = [graph.runtime.device, [job.key for job in trial.jobs]]
    if any(map(_is_the_users, trial.jobs)):
        identity += [CHECKS_VERSION, [sorted(_declared(job)) for job in trial.jobs]]
    job_key = job_key_of(PREFLIGHT, FOLDER, Settings(), {}, inputs, identity)
    directory = graph.runtime.results_dir / "cache" / FOLDER / f"{PREFLIGHT.name}-{job_key}"
    needs_gpu = any(job.device != "cpu" for job in trial.jobs)
    job = Job(
        rule=PREFLIGHT.name,
        key=job_key,
        path=directory / "0.safetensors",
        settings=trial,
        runtime=graph.runtime,
        function=PREFLIGHT.run,
        inputs=inputs,
        folder=FOLDER,
        cost=Cost(gpu_seconds=Cost.seconds if needs_gpu else None, needs_float64=False),
    )
    graph.jobs[job_key, 0] = job
    return job
