"""An executor plugin that takes the place of Snakemake's for Slurm, and ends every job.

That plugin waits for ever on a job that has left the queue, or that ended in PREEMPTED, in
NODE_FAIL or in sacct's `CANCELLED by`. After a query that fails, it forgets its jobs.
"""

from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import Any

import snakemake_executor_plugin_slurm as plugin

from genbounds.engine.adapter import session, slurm
from genbounds.engine.adapter.slurm import Policy

ExecutorSettings = plugin.ExecutorSettings
common_settings = plugin.common_settings


class Executor(plugin.Executor):
    job_name = ""
    """That of all the run's submissions."""
    policy: Policy

    def __post_init__(self) -> None:
        settings = self.workflow.executor_settings
        session.require(settings, "pass_command_as_script", "status_command", "array_jobs")
        session.require(
            plugin.Executor,
            "run_jobs",
            "check_active_jobs",
            "report_job_success",
            "report_job_error",
        )
        if settings.array_jobs:
            session.refuse(
                "--slurm-array-jobs", "It bundles short jobs into one submission itself."
            )
        settings.pass_command_as_script = True  # or a shell would expand the user's text in it
        if not slurm.has_accounting():
            settings.status_command = "squeue"
        super().__post_init__()
        Executor.job_name = self.run_uuid
        self._queue = slurm.Queue(self.run_uuid)
        self._settled: set[str] = set()

    def run_jobs(self, jobs: Sequence[Any]) -> None:
        """Only now are a group's times added up, and the user's `set-resources` applied."""
        for job in jobs:
            asked = self.policy.request(dict(job.resources.items()), job.priority)
            session.require(job, "_resources")
            job._resources = asked if job.is_group() else type(job.resources)(fromdict=asked)
        super().run_jobs(jobs)

    def report_job_success(self, job_info: Any) -> None:
        self._settled.add(job_info.external_jobid)
        super().report_job_success(job_info)

    def report_job_error(self, job_info: Any, msg: str | None = None, **options: Any) -> None:
        self._settled.add(job_info.external_jobid)
        super().report_job_error(job_info, msg, **options)

    async def check_active_jobs(self, active_jobs: Sequence[Any]) -> AsyncIterator[Any]:
        async for _ in super().check_active_jobs(active_jobs):
            pass
        waiting = [one for one in active_jobs if one.external_jobid not in self._settled]
        ended = self._queue.ended([one.external_jobid for one in waiting]) if waiting else {}
        for one in waiting:
            state = ended.get(one.external_jobid)
            if state is None or any(map(one.job.resources.get, slurm.CLUSTER_RESOURCES)):
                yield one
            elif all(Path(output).exists() for output in one.job.output):
                self.report_job_success(one)
            else:
                self.report_job_error(one, f"Slurm's job {one.external_jobid} is {state}.")
