"""The one module that touches Snakemake's objects, most of which it does not document."""

import inspect
from collections.abc import Mapping, Sequence
from operator import attrgetter
from pathlib import Path
from typing import Any

from snakemake.exceptions import WorkflowError
from snakemake.io import ancient, temp, unpack
from snakemake.logging import logger

__all__ = ["MAIN_MODULE", "Session", "WorkflowError", "ancient", "temp", "unpack", "with_signature"]

MAIN_MODULE = "snakemake.cli"
ATTRIBUTES = (
    "config_settings.config",
    "config_settings.configfiles",
    "dag.needrun_jobs",
    "dryrun",
    "executor_plugin",
    "is_main_process",
    "local_exec",
    "register_resource",
    "scheduler.job_rate_limiter.max_jobs",
    "scheduler.job_rate_limiter.timespan",
)
"""All that is used of the workflow object. A test names any that a new Snakemake lacks."""
DEFAULT_RATE_LIMIT = (100, 1)
"""In jobs and seconds."""


def with_signature(function: Any) -> Any:
    """Stores a function's signature, which Snakemake would work out anew for every job."""
    if callable(function):
        function.__signature__ = inspect.signature(function)
    return function


class Session:
    """One Snakemake process: the one that the user started, or one job on a cluster."""

    def __init__(self, workflow: Any) -> None:
        self._workflow = workflow

    @property
    def is_main(self) -> bool:
        return self._get("is_main_process")

    @property
    def has_executor(self) -> bool:
        """False while the Snakefile is read, and for flags such as --unlock that run no jobs."""
        return self._get("executor_plugin") is not None

    @property
    def is_local(self) -> bool:
        return self._get("local_exec")

    @property
    def is_dry_run(self) -> bool:
        return self._get("dryrun")

    @property
    def config_files(self) -> Sequence[Path]:
        return self._get("config_settings.configfiles")

    @property
    def overrides(self) -> Mapping[str, Any]:
        """What follows --config."""
        return self._get("config_settings.config") or {}

    def warn(self, text: str) -> None:
        logger.warning(f"genbounds: {text}")

    def limit(self, resource: str, amount: int) -> None:
        self._get("register_resource")(resource, amount)

    def pending_outputs(self) -> list[str]:
        return [str(path) for job in self._get("dag.needrun_jobs")() for path in job.output]

    def drop_default_rate_limit(self) -> None:
        """Lifts the limit on jobs per second, unless the user has set it. No flag does that.

        Under a limit, each finished job leaves a timer that wakes the scheduler once a period. At
        the default period of a second, a few hundred of them keep a core busy.
        """
        scheduler = self._workflow.scheduler
        if scheduler.job_rate_limiter is None:
            return
        jobs = self._get("scheduler.job_rate_limiter.max_jobs")
        period = self._get("scheduler.job_rate_limiter.timespan")
        if (jobs, period) == DEFAULT_RATE_LIMIT:
            scheduler.job_rate_limiter = None

    def _get(self, name: str) -> Any:
        assert name in ATTRIBUTES, f"{name} must be listed, for the test to cover it"
        return attrgetter(name)(self._workflow)
