"""Reads and sets Snakemake's state, and patches it where it offers no setting or plugin."""

import contextlib
import inspect
import shlex
import sys
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from importlib import import_module
from importlib.metadata import version
from operator import attrgetter
from pathlib import Path
from typing import Any, NoReturn

from snakemake.api import DAGApi
from snakemake.exceptions import WorkflowError
from snakemake.io import ancient, report, temp, unpack
from snakemake.jobs import Job
from snakemake.logging import logger
from snakemake.persistence import PersistenceBase
from snakemake.settings.enums import RerunTrigger
from snakemake_interface_executor_plugins import utils as command_lines
from snakemake_interface_executor_plugins.registry import ExecutorPluginRegistry

from genbounds.core.errors import InputError
from genbounds.engine.adapter import slurm
from genbounds.engine.adapter.slurm import ON_GPU, Policy

__all__ = [
    "MAIN_MODULE",
    "Session",
    "WorkflowError",
    "ancient",
    "report",
    "temp",
    "unpack",
    "with_signature",
]

MAIN_MODULE = "snakemake.cli"
SLURM_EXECUTOR = "genbounds.engine.adapter.slurm_executor"
WORKFLOW_ATTRIBUTES = (
    *("dag", "executor_plugin", "get_rule", "is_main_process", "local_exec", "register_resource"),
    *("deployment_settings.deployment_method", "storage_settings.default_storage_provider"),
    "resource_settings._parsed_default_resources",
)
DAG_ATTRIBUTES = ("forcefiles", "forcerules", "ignore_incomplete", "jobs", "needrun_jobs")
"""All that is used besides Snakemake's documented settings. Each run checks that they exist."""
DEFAULT_RATE_LIMIT = (100, 1)
"""In jobs and seconds."""
STATUS_HINT = "`genbounds status` shows what is done, and --dry-run what would run and why."
REFUSED_COMMANDS = {
    "delete_output": (
        "--delete-all-output or --delete-temp-output",
        "Other studies may share the cache; `genbounds clean` deletes only what none uses.",
    ),
    "summary": ("--summary or --detailed-summary", STATUS_HINT),
    "list_changes": ("--list-changes or its like", STATUS_HINT),
}
"""The options and a remedy, by `DAGApi` method. These ignore the cache's keys and locks."""


class Session:
    """One Snakemake process: the one that the user started, or one job on a cluster."""

    def __init__(self, workflow: Any) -> None:
        self._workflow = workflow
        require(workflow, *WORKFLOW_ATTRIBUTES)
        _patch_snakemake(self.is_main)
        self.executor = "local"
        """The name of the requested executor, in a dry run too."""
        _on_execution(self._set_executor)
        self._refuse_unusable_options()
        registry = ExecutorPluginRegistry()
        if registry.is_installed("slurm") and self.is_main:
            registry.register_plugin(
                f"{registry.module_prefix}slurm", import_module(SLURM_EXECUTOR)
            )

    @property
    def is_main(self) -> bool:
        return self._workflow.is_main_process

    @property
    def has_executor(self) -> bool:
        """False while the Snakefile is read, and for flags such as --unlock that run no jobs."""
        return self._workflow.executor_plugin is not None

    @property
    def is_local(self) -> bool:
        if self.is_dry_run:
            return ExecutorPluginRegistry().get_plugin(self.executor).common_settings.local_exec
        return self._workflow.local_exec

    @property
    def submits_to_slurm(self) -> bool:
        """Whether this process submits jobs from a login node to that node's own cluster."""
        return self.executor == "slurm" and self._is_on_own_cluster()

    @property
    def is_dry_run(self) -> bool:
        return self._workflow.output_settings.dryrun

    @property
    def unlocks(self) -> bool:
        """Whether --unlock was given, which none of Snakemake's settings shows."""
        return "--unlock" in sys.argv

    @property
    def slurm_job_name(self) -> str:
        """The name of all the run's submissions. Empty if Slurm's commands cannot see them."""
        return import_module(SLURM_EXECUTOR).Executor.job_name if self.submits_to_slurm else ""

    @property
    def keeps_going(self) -> bool:
        return self._workflow.execution_settings.keep_going

    @property
    def requested_targets(self) -> Collection[str]:
        return self._workflow.dag_settings.targets

    @property
    def config_files(self) -> Sequence[Path]:
        return self._workflow.config_settings.configfiles

    @property
    def overrides(self) -> Mapping[str, Any]:
        """The settings given after --config."""
        return self._workflow.config_settings.config or {}

    def warn(self, text: str) -> None:
        logger.warning(f"genbounds: {text}")

    def limit(self, resource: str, amount: int) -> None:
        self._workflow.register_resource(resource, amount)

    def pending_outputs(self) -> list[str]:
        return [str(path) for job in self._workflow.dag.needrun_jobs() for path in job.output]

    def planned_outputs(self) -> list[str]:
        """Returns the outputs of all planned jobs, pending or finished."""
        return [str(path) for job in self._workflow.dag.jobs for path in job.output]

    def default_resource(self, name: str) -> Any:
        """Returns a constant given under `default-resources`, or None."""
        resource = self._workflow.resource_settings._parsed_default_resources.get(name)
        if not resource.is_evaluable():
            return resource.value
        return str(resource.raw).strip("'\"")  # Snakemake takes any word for an expression

    def partitions_of_gpu_jobs(self, policy: Policy) -> set[str]:
        """Returns the partitions that the pending GPU jobs name, with "" for the default one.

        Returns none if the plugin is to choose them.
        """
        if getattr(self._workflow.executor_settings, "partition_config", None):
            return set()
        jobs = [job for job in self._workflow.dag.needrun_jobs() if job.resources.get(ON_GPU)]
        requests = [policy.request(dict(job.resources.items())) for job in jobs]
        return {str(asked.get("slurm_partition") or "") for asked in requests}

    def set_slurm_policy(self, policy: Policy) -> None:
        if self.is_main and self.executor == "slurm":
            import_module(SLURM_EXECUTOR).Executor.policy = policy

    def force(self, rule: str) -> None:
        self._workflow.dag.forcerules.add(self._workflow.get_rule(rule))

    def force_files(self, paths: Iterable[Path]) -> None:
        self._workflow.dag.forcefiles.update(map(str, paths))

    def is_forced(self, rule: str, path: Path) -> bool:
        """Whether the command line asks for this job to run again."""
        settings = self._workflow.dag_settings
        named = {*settings.forcerun, *(settings.targets if settings.forcetargets else ())}
        return settings.forceall or rule in named or str(path) in named

    @property
    def cores(self) -> int:
        return self._workflow.resource_settings.cores or 1

    def join_groups(self, names: Collection[str]) -> None:
        """Makes one submission of each group, even where no edge connects its jobs."""
        settings = self._workflow.group_settings
        settings.group_components = dict.fromkeys(names, 10**6) | dict(settings.group_components)

    def protect_the_cache(self) -> None:
        """Enforces the settings that the cache relies on, whatever the user's profile says.

        Paths carry keys, so only a figure's params need rerun anything. Every output appears whole
        or not at all, so one that a failed or killed job left is good. Jobs are threads that hand
        their work to one fork server, so torch is imported once.
        """
        workflow = self._workflow
        require(workflow.dag, *DAG_ATTRIBUTES)
        require(workflow.execution_settings, "keep_incomplete", "use_threads")
        allowed = frozenset([RerunTrigger.MTIME, RerunTrigger.PARAMS])
        workflow.dag_settings.rerun_triggers = allowed & set(workflow.dag_settings.rerun_triggers)
        workflow.dag.ignore_incomplete = True
        workflow.execution_settings.keep_incomplete = True
        workflow.execution_settings.use_threads = True

    def drop_default_rate_limit(self) -> None:
        """Lifts the limit on jobs per second, unless the user has set it. No flag does that.

        Under a limit, each finished job leaves a timer that wakes the scheduler once a period. At
        the default period of a second, a few hundred of them keep a core busy.
        """
        settings = self._workflow.scheduling_settings
        limit = settings.max_jobs_per_timespan
        if limit and (limit.max_jobs, limit.timespan) == DEFAULT_RATE_LIMIT:
            settings.max_jobs_per_timespan = None

    def _set_executor(self, name: str) -> None:
        self.executor = name

    def _refuse_unusable_options(self) -> None:
        if self._workflow.deployment_settings.deployment_method:
            refuse(
                "--software-deployment-method (--sdm) or --use-conda",
                "Jobs run in the environment in which Snakemake runs; install genbounds there.",
            )
        if self._workflow.storage_settings.default_storage_provider:
            refuse(
                "--default-storage-provider",
                "Set results_dir to a folder that all machines share.",
            )

    def _is_on_own_cluster(self) -> bool:
        return self.is_main and not any(map(self.default_resource, slurm.CLUSTER_RESOURCES))


def with_signature(function: Any) -> Any:
    """Caches a function's signature, which Snakemake would compute again for every job."""
    if callable(function):
        function.__signature__ = inspect.signature(function)
    return function


def require(owner: Any, *names: str) -> None:
    """Refuses a version of Snakemake or its plugin that lacks one of these attributes.

    If a patch missed its target, a retry on a cluster could delete finished weights.
    """
    for name in names:
        try:
            attrgetter(name)(owner)
        except AttributeError:
            raise InputError(
                f"Snakemake {version('snakemake')} or its plugin has no {name}, which genbounds "
                "relies on. Install the versions in envs/tested.txt, or upgrade genbounds"
            ) from None


def refuse(options: str, remedy: str, *arguments: Any, **keywords: Any) -> NoReturn:
    sys.exit(f"genbounds: this workflow does not work with {options}. {remedy}")


def _patch_snakemake(is_main: bool) -> None:
    """Applies the patches. The main process also checks what only its cluster jobs will replace."""
    require(Job, "remove_existing_output")
    require(PersistenceBase, "lock")
    require(command_lines, "format_cli_value", "is_quoted")
    if not is_main:  # a second attempt would begin by deleting what the first finished
        Job.remove_existing_output = _do_nothing
    # Snakemake's lock does not say who holds it, so `running.locks` takes its place.
    PersistenceBase.lock = lambda self: contextlib.nullcontext()
    _patch_quoting()
    require(DAGApi, *REFUSED_COMMANDS)
    for method, (options, remedy) in REFUSED_COMMANDS.items():
        setattr(DAGApi, method, partial(refuse, options, remedy))


def _on_execution(callback: Callable[[str], None]) -> None:
    """Registers a callback for the name of the requested executor, which a dry run hides."""
    require(DAGApi, "execute_workflow")
    original = DAGApi.execute_workflow

    def execute(self: Any, executor: str = "local", **settings: Any) -> Any:
        callback(executor)
        return original(self, executor, **settings)

    DAGApi.execute_workflow = execute


def _patch_quoting() -> None:
    """Quotes a job's arguments for the shell. Snakemake's Python-style quotes let it expand `$`."""
    original = command_lines.format_cli_value

    def quoted(value: Any, quote: bool = False, base64_encode: bool = False) -> str:
        is_text = isinstance(value, str) and not command_lines.is_quoted(value)
        if is_text and quote and not base64_encode:
            return shlex.quote(value)
        return original(value, quote, base64_encode)

    command_lines.format_cli_value = quoted


async def _do_nothing(job: Any) -> None:
    pass
