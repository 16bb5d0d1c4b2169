"""Holds the graph of a study's jobs, and makes their keys and their preflight checks.

Whatever has the same key is one job, whoever asks for it. A preflight is a job that tries the
device, the data and the user's code before anything trains.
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
Files = Mapping[str, UserFile]

BACKBONE_SETTINGS = ("backbone", "backbone_pixels")
CHECKS_FOLDER = "checks"
CHECKS_VERSION = 3
"""A number to raise when a check of the user's files is added, so stored results get it too."""


@dataclass
class Check:
    """A stage's check, with one job for each of the keys that it is to try."""

    function: Function
    jobs: dict[str, Job] = field(default_factory=dict)


@dataclass(frozen=True)
class Trial:
    """A preflight's settings: a stage's check, and the jobs that it is to try."""

    check: Function
    jobs: Sequence[Job]


@dataclass(frozen=True, eq=False)
class NamedCell:
    """A cell as a run's messages and `genbounds status` know it."""

    family: str
    experiment: str
    apart: Mapping[str, object]
    """The settings that set it apart from the experiment's other cells."""
    results: Sequence[Job]
    afterwards: Sequence[Job] = ()
    """The jobs that write its summary."""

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
    """The jobs and targets that the families have planned, and what a run knows about them."""

    def __init__(self, runtime: Runtime, study: Path, folder: Path, lookup: Lookup) -> None:
        self.runtime = runtime
        self.lookup = lookup
        self.study = study
        """The folder of the study file."""
        self.folder = folder
        """The study's folder of results, for its figures and tables."""
        self.jobs: dict[tuple[str, int], Job] = {}
        """The cached jobs, by key and part."""
        self.uncached: dict[tuple[str, int], Job] = {}
        """The jobs that write into the study's folder."""
        self.targets: dict[str, Target] = {}
        self.plugin_quantities: list[str] = []
        self.sweeps: dict[str, list[NamedCell]] = {}
        self.trainings = 0
        self.equivalents = Equivalents(runtime.results_dir, lookup)
        self.siblings: list[list[Job]] = []
        """The jobs that were first asked for together, as the parts of one stage."""
        self.checks: dict[tuple[str, ...], Check] = {}
        self.preflights: dict[str, list[Job]] = {}
        """By a job's key, the checks that it waits for."""
        self.user_file_checks: dict[str, Job] = {}
        """By a job's key, the check of the user's files that must pass before it is shown."""
        self.priorities: dict[str, int] = {}
        """Each job's priority, by key. The highest goes first."""
        self.data_files: dict[str, str] = {}
        """The digest of each data file, by its name in the study file."""
        self.uncounted: set[str] = set()
        """The bases of the data sets whose size the plan needs, and has had to guess."""
        self.forced: set[Job] = set()
        """Finished jobs that the user has asked to run again."""
        self.outdated: set[Job] = set()
        """Finished jobs that this run computes again, because their inputs are new."""
        self.given_keys: set[str] = set()
        """The keys of the jobs that summaries from elsewhere stand for."""
        self.notices: list[str] = []
        """Messages to print when a run begins."""
        self.on_start: list[Callable[[], None]] = []
        """Functions to call when a real run begins, even if it has nothing to do."""

    def runs_again(self, job: Job) -> bool:
        return job in self.forced or job in self.outdated

    def priority(self, job: Job) -> int:
        own = self.priorities.get(job.key)
        return own or max((self.priorities.get(one.key, 0) for one in job.input_jobs()), default=0)

    def needs(self, job: Job) -> Inputs:
        """Returns the job's inputs, and the checks that it waits for."""
        needed = dict(job.inputs)
        if job.key in self.preflights:
            needed["checks"] = self.preflights[job.key]
        return needed


def job_key_of(
    stage: Stage, folder: str, settings: Settings, files: Files, inputs: Inputs, identity: object
) -> str:
    """Computes a job's key. Data and the user's files count by contents, never by name."""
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
    """Computes `Job.value`, which names a job's examples or its model's initial weights."""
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


def add_preflights(graph: Graph) -> None:
    """Adds the checks. A job waits for its group's, and a training for all those of user files."""
    own_checks: dict[str, Job] = {}
    of_user_files = []
    for check in graph.checks.values():
        unchecked = [job for job in check.jobs.values() if job.key not in own_checks]
        if not unchecked:
            continue
        preflight = _preflight(graph, Trial(check.function, unchecked))
        own_checks |= dict.fromkeys((job.key for job in unchecked), preflight)
        if any(map(_uses_user_files, unchecked)):
            of_user_files.append(preflight)
    trainings = {job.key for job in graph.jobs.values() if job.trains}
    for job_key, preflight in own_checks.items():
        others = of_user_files if job_key in trainings else []
        graph.preflights[job_key] = list(dict.fromkeys([preflight, *others]))
    for job in graph.jobs.values():
        if own := own_checks.get(job.key):
            job.checks.append(own.path)
            if own in of_user_files:
                graph.user_file_checks[job.key] = own


def _uses_user_files(job: Job) -> bool:
    return bool(job.files) or getattr(job.settings, "dataset", "mnist") not in TITLES


def _declared(job: Job) -> set[str]:
    return job.settings.declarations() & job.settings.non_defaults().keys()


def _preflight(graph: Graph, trial: Trial) -> Job:
    data = [job for job in with_ancestors(trial.jobs) if job.rule in DATA_RULES]
    inputs = {"data": data}
    identity: list[object] = [graph.runtime.device, [job.key for job in trial.jobs]]
    if any(map(_uses_user_files, trial.jobs)):
        identity += [CHECKS_VERSION, [sorted(_declared(job)) for job in trial.jobs]]
    job_key = job_key_of(PREFLIGHT, CHECKS_FOLDER, Settings(), {}, inputs, identity)
    directory = graph.runtime.results_dir / "cache" / CHECKS_FOLDER / f"{PREFLIGHT.name}-{job_key}"
    needs_gpu = any(job.device != "cpu" for job in trial.jobs)
    job = Job(
        rule=PREFLIGHT.name,
        key=job_key,
        path=directory / "0.safetensors",
        settings=trial,
        runtime=graph.runtime,
        function=PREFLIGHT.run,
        inputs=inputs,
        folder=CHECKS_FOLDER,
        cost=Cost(gpu_seconds=Cost.seconds if needs_gpu else None, needs_float64=False),
    )
    graph.jobs[job_key, 0] = job
    return job
