"""The jobs that try the device, the data and the user's code before anything trains."""

from collections.abc import Sequence
from dataclasses import dataclass

from genbounds.core.settings.sources import TITLES
from genbounds.core.settings.types import Settings
from genbounds.engine.cache.job import Cost, Function, Job, with_ancestors
from genbounds.engine.planning.graph import Graph
from genbounds.engine.planning.job_keys import job_key_of
from genbounds.engine.planning.shared_stages import DATA_RULES, PREFLIGHT

FOLDER = "checks"
CHECKS_VERSION = 3
"""Raise it when a check of the user's files is added, so that stored results meet it too."""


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
    return job.settings.declarations() & job.settings.changed().keys()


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
