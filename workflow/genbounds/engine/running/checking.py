"""Checks the user's data and models before a run, and plans again with what they are now."""

from collections.abc import Iterable

from genbounds.core.errors import InputError
from genbounds.engine.cache.job import Job
from genbounds.engine.planning.plan import Plan
from genbounds.engine.planning.shared_stages import FEATURES, PREPARE
from genbounds.engine.running.check_process import CheckProcess
from genbounds.migrations.unrecorded import add_entries, is_unrecorded_data

CHECK_VALUES = "genbounds.engine.stages.values:check_values"
DOWNLOAD_BACKBONE = "genbounds.engine.stages.preparation:download_backbone"


def checked(plan: Plan) -> Plan:
    """The given plan takes the examples and the initial weights to be as they last were."""
    lookup = plan.lookup
    with CheckProcess() as process:
        requests = _requests(plan)
        for data, trainings in requests.items():
            is_doubtful = is_unrecorded_data(plan, data)
            found = process.call(CHECK_VALUES, (data, trainings, lookup.facts.sizes, is_doubtful))
            if found.error and (is_doubtful or (data.base or data.key) in plan.graph.uncounted):
                raise InputError(found.error)
            lookup.values |= found.values
            lookup.facts.sizes.update(found.sizes)
            if found.examples:
                lookup.facts.examples[data.base or data.key] = found.examples
            for entry in found.entries:
                lookup.add(entry)
        plan = plan.again() if requests else plan
        return plan.again() if add_entries(plan, process) else plan


def download_backbones(pending: Iterable[Job]) -> None:
    """Downloads the jobs' backbones on this machine, since compute nodes may have no network."""
    with CheckProcess() as process:
        for job in pending:
            if job.rule == FEATURES.name and "backbone" not in job.files:
                process.call(DOWNLOAD_BACKBONE, job.settings)


def _requests(plan: Plan) -> dict[Job, list[Job]]:
    """Each data set that is to be read, with a training for each of the user's models on it."""
    models: dict[Job, dict[str, Job]] = {}
    for job in plan.graph.jobs.values():
        is_uncounted = (job.base or job.key) in plan.graph.uncounted
        if job.rule == PREPARE.name and (
            is_uncounted or _may_be_cached(job) or is_unrecorded_data(plan, job)
        ):
            models.setdefault(job, {})
        elif job.value and job.trains:
            models.setdefault(job.input("data"), {})[job.value] = job
    return {data: [*trainings.values()] for data, trainings in models.items()}


def _may_be_cached(data: Job) -> bool:
    """Whether only its examples can show which prepared copy stands for it."""
    if any(file.function for file in data.files.values()):
        return True
    others = data.path.parents[1].glob(f"{PREPARE.name}-*/{data.path.name}")
    return bool(data.files) and not data.path.exists() and any(others)
