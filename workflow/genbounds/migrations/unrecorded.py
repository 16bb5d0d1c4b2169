"""Finds the results of the user's code that earlier releases stored without what they had read."""

from pathlib import Path

from genbounds.engine.cache.job import Job
from genbounds.engine.cache.lookup import Entry
from genbounds.engine.planning.plan import Plan
from genbounds.engine.planning.shared_stages import FEATURES
from genbounds.engine.running.check_process import CheckProcess

REPLAY = "genbounds.migrations.replaying:reads_of"


def is_unrecorded_data(plan: Plan, data: Job) -> bool:
    """Whether an earlier release prepared this file, which it may have read in another way."""
    file = data.files.get("data")
    if not (file and not file.function and file.path.exists() and data.path.exists()):
        return False
    return not plan.lookup.entries(data.path.parents[1], data.rule, data.key)


def add_entries(plan: Plan, process: CheckProcess) -> bool:
    """Records what each of them reads now, so that a later change shows. True if there were any.

    Estimates need no entry, since their keys follow those of their trainings.
    """
    unrecorded: dict[Path, Job] = {}
    for job in plan.graph.jobs.values():
        has_own_code = job.trains or job.files.keys() & {"bound", "family"}
        if job.base and (has_own_code or job.rule == FEATURES.name) and job.path.exists():
            folder = job.path.parent
            if not plan.lookup.entries(folder.parent, job.rule, folder.name[-12:]):
                unrecorded.setdefault(folder, job)
    traces = {
        job.input("model").key: job
        for job in plan.graph.jobs.values()
        if unrecorded and job.rule == "hessian_trace" and job.path.exists()
    }
    for folder, job in unrecorded.items():
        reads = process.call(REPLAY, (job, traces.get(job.key)))
        if reads is not None:
            job_key = folder.name[-12:]
            base = job.base if job_key == job.key else job_key  # an equivalent training's folder
            plan.lookup.add(Entry(base=base, key=job_key, reads=reads))
    return bool(unrecorded)
