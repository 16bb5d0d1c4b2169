"""An executor plugin that extends Snakemake's for Slurm, so that the end of every job is noticed.

The original waits for ever on a job that has left the queue, or that ended in PREEMPTED, in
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
    """The name that all the run's submissions share."""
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
        self._reported: set[str] = set()

    def run_jobs(self, jobs: Sequence[Any]) -> None:
        """Applies the policy and submits. Only now are group times and `set-resources` known."""
        for job in jobs:
            asked = self.policy.request(dict(job.resources.items()), job.priority)
            session.require(job, "_resources")
            job._resources = asked if job.is_group() else type(job.resources)(fromdict=asked)
        super().run_jobs(jobs)

    def report_job_success(self, job_info: Any) -> None:
        self._reported.add(job_info.external_jobid)
        super().report_job_success(job_info)

    def report_job_error(self, job_info: Any, msg: str | None = None, **options: Any) -> None:
        self._reported.add(job_info.external_jobid)
        super().report_job_error(job_info, msg, **options)

    async def check_active_jobs(self, active_jobs: Sequence[Any]) -> AsyncIterator[Any]:
        async for _ in super().check_active_jobs(active_jobs):
            pass
        waiting = [info for info in active_jobs if info.external_jobid not in self._reported]
        ended = self._queue.ended([info.external_jobid for info in waiting]) if waiting else {}
        for info in waiting:
            state = ended.get(info.external_jobid)
            if state is None or any(map(info.job.resources.get, slurm.CLUSTER_RESOURCES)):
                yield info
            elif all(Path(output).exists() for output in info.job.output):
                self.report_job_success(info)
            else:
                self.report_job_error(info, f"Slurm's job {info.external_jobid} is {state}.")
