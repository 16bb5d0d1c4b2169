"""The graph of a study's jobs. Whatever has the same key is one job, whoever asks for it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from genbounds.engine.cache.job import Function, Job
from genbounds.engine.cache.lookup import Lookup
from genbounds.engine.config.study import Runtime
from genbounds.engine.planning.equivalents import Equivalents
from genbounds.engine.planning.family import Target

Inputs = Mapping[str, Sequence[Job]]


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
