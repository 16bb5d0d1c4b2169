"""Joins the plan to Snakemake: everything that the rules call."""

import contextlib
import json
import os
import sys
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

from snakemake.exceptions import WorkflowError
from snakemake.io import ancient, temp
from snakemake.logging import logger

from genbounds.cache.cleaning import write_manifest
from genbounds.cache.job import Job
from genbounds.config.checking import check
from genbounds.config.reading import merged_settings, study_files
from genbounds.config.study import Study
from genbounds.errors import InputError, suggest
from genbounds.report.catalogue import PAPER, TARGETS
from genbounds.scheduling import order, progress, resources
from genbounds.scheduling.plan import Plan
from genbounds.scheduling.processes import Processes
from genbounds.summaries import files
from genbounds.summaries.outline import FOLDER, OUTLINE

HANDED_DOWN = "GENBOUNDS_STUDY"
"""Carries the settings to cluster jobs, so that editing the study file cannot reach them."""
OPTIONAL_TARGETS = (*(figure.name for figure in PAPER), *TARGETS)
CHAINED_RULES = ("hessian_trace", "cross_losses", "ihvp")
DEFAULT_RATE_LIMIT = (100, 1)
"""Snakemake's, in jobs and seconds."""


class Binding:
    def __init__(self, workflow: Any) -> None:
        self._workflow = workflow
        try:
            self.plan = self._plan()
        except InputError as error:
            sys.exit(f"genbounds: {error}")
        self._processes = Processes(self.plan.study, on_cluster=not workflow.is_main_process)
        self._begun = False
        summaries = {(key, 0): job for key, job in self.plan.summaries.jobs.items()}
        self._jobs = self.plan.graph.jobs | summaries
        if self._processes.slots:
            workflow.register_resource("gpu_slots", self._processes.slots)

    @property
    def default_targets(self) -> list[str]:
        return [name for name in self.plan.study.default_targets if name not in self.absent_targets]

    @property
    def absent_targets(self) -> list[str]:
        return [name for name in OPTIONAL_TARGETS if name not in self.plan.reports]

    def refusal(self, target: str) -> Callable[[Any], None]:
        """The input of a target that this study cannot make."""
        return lambda wildcards: sys.exit(
            f"genbounds: this study (preset {self.plan.study.preset}) has nothing for {target}; "
            f"its targets are {', '.join(self.plan.reports)}"
        )

    def artifact(self, rule: str) -> Any:
        """The pattern of a cached rule's outputs."""
        pattern = self._pattern(rule, "safetensors")
        return temp(pattern) if rule == "ihvp" and not self.plan.study.keep_solutions else pattern

    def log(self, rule: str) -> str:
        return self._pattern(rule, "log")

    @property
    def summary(self) -> str:
        """The pattern of a cell's summary."""
        return str(self.plan.folder / FOLDER / "{cell}-{key}.json")

    @property
    def summary_log(self) -> str:
        return str(self.plan.folder / "logs" / FOLDER / "{cell}-{key}.log")

    def summaries(self, *targets: str) -> Callable[[Any], list[str]]:
        """The summaries of all cells, if they or the tables are among the targets."""

        def inputs(wildcards: Any) -> list[str]:
            self._begin()
            if {"summaries", "figures", "tables"}.isdisjoint(targets):
                return []
            return [str(cell.summary.path) for cell in self.plan.cells if cell.summary]

        return inputs

    def job(self, wildcards: Any) -> Job:
        part = int(wildcards.get("part", 0))
        if job := self._jobs.get((wildcards.key, part)):
            return job
        raise WorkflowError(
            "no such job in the plan: your files or genbounds changed during the run"
        )

    def inputs(self, wildcards: Any) -> list[Any]:
        """A finished job asks for nothing that may have been deleted or may be new."""
        job = self.job(wildcards)
        needed = job.earlier() + self.plan.checks.get(job.key, [])
        if job in self.plan.graph.waits_for:
            needed.append(self.plan.graph.waits_for[job])
        # What a pending input needs is implied. Leaving it out shortens the planning.
        pending = (e for e in needed if e.rule in CHAINED_RULES and not e.path.exists())
        implied = {second for first in pending for second in first.earlier()}
        needed = [earlier for earlier in needed if earlier not in implied]
        if job.path.exists():
            needed = [e for e in needed if e.rule != "preflight" and e.path.exists()]
        return [ancient(str(earlier.path)) for earlier in needed]

    def results(self, name: str) -> Callable[[Any], list[Any]]:
        """The inputs of a figure or table. Times are ignored, as a copy reorders them."""

        def inputs(wildcards: Any) -> list[Any]:
            self._begin()
            return [ancient(str(job.path)) for job in self.plan.reports[name].inputs["results"]]

        return inputs

    def outputs(self, *targets: str) -> list[str]:
        names = [n for t in targets for n in (self.plan.figures if t == "figures" else [t])]
        jobs = [self.plan.reports[name] for name in names if name != "summaries"]
        return [str(path) for job in jobs for path in (*job.settings.outputs, job.path)]

    @cached_property
    def threads(self) -> int | Callable[[Any], int]:
        """A constant where it can be: Snakemake pays dearly for each function."""
        if all(job.threads == 1 for job in self.plan.graph.jobs.values()):
            return 1
        return lambda wildcards: self.job(wildcards).threads

    @cached_property
    def priority(self) -> Callable[[Any], int]:
        by_key = order.priorities(self.plan.cells)
        return lambda wildcards: by_key.get(wildcards.key, 0)

    @property
    def resources(self) -> dict[str, Any]:
        """A cluster heeds the first four, and a local run with GPUs the last."""
        job, processes = self.job, self._processes
        needs = {
            "mem_mb": lambda wildcards, attempt: resources.megabytes(job(wildcards), attempt),
            "runtime": lambda wildcards, attempt: resources.minutes(job(wildcards), attempt),
            "cpus_per_task": self.threads,
            "gpu": lambda wildcards: int(resources.device(job(wildcards)) != "cpu"),
        }
        if processes.slots:
            needs["gpu_slots"] = lambda wildcards: int(
                self._workflow.local_exec and processes.takes_slot(job(wildcards))
            )
        return needs

    def run(self, job: Job) -> None:
        try:
            self._processes.run(job)
        except InputError as error:
            raise WorkflowError(str(error)) from None

    def start(self) -> None:
        self._drop_default_rate_limit()
        jobs = {str(job.path): job for job in (*self._jobs.values(), *self.plan.reports.values())}
        outputs = (str(path) for job in self._workflow.dag.needrun_jobs() for path in job.output)
        gpus = not self._workflow.local_exec or self._processes.slots > 0
        pending = [jobs[path] for path in outputs if path in jobs]
        # A solution that is not kept may go before it is seen, so its cost is its bound's.
        bounds = [] if self.plan.study.keep_solutions else [j for j in pending if j.rule == "bound"]
        solves = {job.input("solve"): job.path for job in bounds}
        costs = dict.fromkeys((solves.get(job, job.path) for job in pending), 0.0)
        for job in pending:
            costs[solves.get(job, job.path)] += resources.seconds(job, gpus)
        progress.watch(costs, lambda line: print(f"genbounds: {line}", file=sys.stderr, flush=True))

    def finish(self) -> None:
        print(f"genbounds: the results are in {self.plan.folder}", file=sys.stderr)

    def _plan(self) -> Plan:
        if not self._workflow.is_main_process and HANDED_DOWN in os.environ:
            settings, folders = json.loads(os.environ[HANDED_DOWN])
        else:
            given = self._workflow.config_settings
            files = study_files(given.configfiles)
            settings = merged_settings(files, given.config or {})
            folders = [*(str(file.absolute().parent) for file in reversed(files)), str(Path.cwd())]
            os.environ[HANDED_DOWN] = json.dumps([settings, folders], default=str)
        plan = Plan(check(Study, settings), [Path(folder) for folder in folders])
        known = dict.fromkeys(["figures", "summaries", *plan.reports, *OPTIONAL_TARGETS])
        for target in plan.study.default_targets:
            if target not in known:
                raise InputError(f"default_targets: unknown {target!r}; {suggest(target, known)}")
        return plan

    def _begin(self) -> None:
        """Runs once the executor is known, and unlike `start`, even if there is nothing to do."""
        workflow = self._workflow
        if self._begun or not workflow.is_main_process or workflow.executor_plugin is None:
            return
        self._begun = True
        if not workflow.dryrun:
            with contextlib.suppress(InputError):  # a job will report a full disk
                write_manifest(self.plan.folder, self.plan.graph.jobs.values())
                if self.plan.outline:
                    files.write(self.plan.folder / FOLDER / OUTLINE, self.plan.outline)
        for warning in self.plan.summaries.notices():
            logger.warning(f"genbounds: {warning}")
        if self.plan.study.preset == "paper" and workflow.local_exec and not self._processes.slots:
            logger.warning(
                "genbounds: the paper preset needs GPUs, and this run has none. For a smaller "
                "study, add --config preset=demo or --config preset=laptop. The preset "
                "workstation has the paper's MNIST cells, and runs on CPUs."
            )

    def _drop_default_rate_limit(self) -> None:
        """Under a limit, each finished job leaves a timer that wakes the scheduler once a period.

        At the default period of a second, a few hundred of them keep a core busy. No flag turns
        the limit off.
        """
        scheduler = self._workflow.scheduler
        limit = scheduler.job_rate_limiter
        if limit and (limit.max_jobs, limit.timespan) == DEFAULT_RATE_LIMIT:
            scheduler.job_rate_limiter = None

    def _pattern(self, rule: str, suffix: str) -> str:
        return str(
            self.plan.study.results_dir / f"cache/{{folder}}/{rule}-{{key}}/{{part}}.{suffix}"
        )
