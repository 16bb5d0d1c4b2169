"""Checks the user's data and models before a run, and plans again with what they are now."""

import atexit
import multiprocessing
import os
from collections.abc import Collection, Iterable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any, Self

from genbounds.core.errors import InputError
from genbounds.engine.cache.job import Job, resolve
from genbounds.engine.config.user_files import pickled
from genbounds.engine.planning.plan import Plan
from genbounds.engine.planning.shared_stages import FEATURES, PREPARE
from genbounds.engine.running.children import end_with_parent, set_environment

CHECK_VALUES = "genbounds.engine.stages.checks:check_values"
DOWNLOAD_BACKBONE = "genbounds.engine.stages.preparation:download_backbone"


class CheckProcess:
    """A process that imports torch once, and runs each check in a fork of itself.

    It starts at the first call, so a study that needs no check never waits. It imports less than
    the jobs' fork server does, since a run with nothing to do waits for it.
    """

    def __enter__(self) -> Self:
        self._pool: ProcessPoolExecutor | None = None
        return self

    def __exit__(self, *_: object) -> None:
        if self._pool:
            self._pool.shutdown(wait=False, cancel_futures=True)

    def call(self, function: str, argument: object) -> Any:
        """Calls the function, named as `module:function`, with the argument pickled."""
        if not self._pool:
            set_environment()
            self._pool = ProcessPoolExecutor(
                1, multiprocessing.get_context("spawn"), _set_up_process
            )
        try:
            return self._pool.submit(_call_in_fork, function, pickled(argument)).result()
        except BrokenProcessPool:
            raise InputError(
                "the process that checks your data and models before a run was killed, perhaps "
                "for its memory; it holds one data set and one model at a time"
            ) from None


def checked(plan: Plan, process: CheckProcess, doubtful: Collection[Job]) -> Plan:
    """Reads the user's data and builds their models, and returns the plan that follows from them.

    The given plan takes the examples and the initial weights to be as they last were. The
    `doubtful` data sets are compared with their prepared copies even if nothing seems to differ.
    """
    lookup = plan.lookup
    requests = _requests(plan, doubtful)
    for data, trainings in requests.items():
        is_doubtful = data in doubtful
        found = process.call(CHECK_VALUES, (data, trainings, lookup.facts.sizes, is_doubtful))
        if found.error and (is_doubtful or (data.base or data.key) in plan.graph.uncounted):
            raise InputError(found.error)
        lookup.values |= found.values
        lookup.facts.sizes.update(found.sizes)
        if found.examples:
            lookup.facts.examples[data.base or data.key] = found.examples
        for entry in found.entries:
            lookup.add(entry)
    return plan.replan() if requests else plan


def download_backbones(pending: Iterable[Job]) -> None:
    """Downloads the jobs' backbones on this machine, since compute nodes may have no network."""
    with CheckProcess() as process:
        for job in pending:
            if job.rule == FEATURES.name and "backbone" not in job.files:
                process.call(DOWNLOAD_BACKBONE, job.settings)


def _requests(plan: Plan, doubtful: Collection[Job]) -> dict[Job, list[Job]]:
    """Returns each data set to read, with a training for each of the user's models on it."""
    models: dict[Job, dict[str, Job]] = {}
    for job in plan.graph.jobs.values():
        is_uncounted = (job.base or job.key) in plan.graph.uncounted
        if job.rule == PREPARE.name and (is_uncounted or _may_be_cached(job) or job in doubtful):
            models.setdefault(job, {})
        elif job.value and job.trains:
            models.setdefault(job.input("data"), {})[job.value] = job
    return {data: [*trainings.values()] for data, trainings in models.items()}


def _may_be_cached(data: Job) -> bool:
    """Whether only reading the data can tell which prepared copy in the cache matches it."""
    if any(file.function for file in data.files.values()):
        return True
    others = data.path.parents[1].glob(f"{PREPARE.name}-*/{data.path.name}")
    return bool(data.files) and not data.path.exists() and any(others)


def _set_up_process() -> None:
    """Silences the process, since the user's functions print the same again in the jobs."""
    end_with_parent()
    atexit.register(os._exit, 0)  # torch takes a second to unload
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)


def _call_in_fork(function: str, pickled_argument: bytes) -> Any:
    """Calls the function in a fork, so that the user's code leaves nothing for the next check."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork"), end_with_parent) as pool:
        return pool.submit(resolve(function), pickled_argument).result()
