"""Drives one run of Snakemake, from loading the study to reporting its results."""

import contextlib
import gc
import json
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from genbounds.core.errors import InputError
from genbounds.engine.adapter.command_line import JOB_FAILED
from genbounds.engine.adapter.session import Session, WorkflowError
from genbounds.engine.cache.job import Job, with_ancestors
from genbounds.engine.cache.reads import ENVIRONMENT, variable_digests
from genbounds.engine.config.study_files import study_files
from genbounds.engine.console import progress
from genbounds.engine.console.reporter import RULES_WITH_NOTES, ConsoleReporter
from genbounds.engine.console.status import Failure
from genbounds.engine.migrations import upgrade
from genbounds.engine.planning.family import Family
from genbounds.engine.planning.plan import Plan, load_study
from genbounds.engine.running.checking import CheckProcess, checked, download_backbones
from genbounds.engine.running.locks import Lock
from genbounds.engine.running.processes import Processes
from genbounds.engine.running.resources import Resources
from genbounds.engine.running.results_folder import ResultsFolder

STUDY_VARIABLE = "GENBOUNDS_STUDY"
"""Carries the settings to cluster jobs, so that editing the study file cannot affect them."""


class Runner:
    def __init__(self, workflow: Any, built_in: Mapping[str, Family]) -> None:
        with _exit_on_input_error():
            self.session = Session(workflow)
            self.plan = self._plan(built_in)
            self.default_targets = self.plan.default_targets()
        graph = self.plan.graph
        self.jobs = _by_wildcards(graph.jobs.values()) | graph.uncached
        scratch = [name for name, stage in self.plan.stages.items() if stage.is_scratch]
        self.scratch_rules = [] if graph.runtime.keep_solutions else scratch
        self._processes = Processes(
            graph.runtime, not self.session.is_main, self.jobs.values(), self.plan.runs_user_code
        )
        self.resources = Resources(self.plan, self.session, self._processes)
        self._has_begun = False
        self._reporter = ConsoleReporter(self.plan, self.session)
        if self._processes.slots:
            self.session.limit("gpu_slots", self._processes.slots)
        gc.freeze()  # the modules and the plan last as long as the run
        gc.enable()

    def begin(self) -> None:
        """Sets up the run once its executor is known: unlike `start`, even with nothing to do."""
        session = self.session
        if self._has_begun or not session.has_executor:
            return
        self._has_begun = True
        session.protect_the_cache()
        session.drop_default_rate_limit()
        with _exit_on_input_error():
            self.resources.declare()
            if session.is_main:
                self._begin_study()

    def run(self, job: Job) -> None:
        if not self.session.is_main and job.path.exists():
            return  # an earlier attempt finished it
        is_given_gpu = not self.session.is_main and self.resources.gets_gpu(job)
        self._reporter.failures.forget(job)
        try:
            self._run(job, is_given_gpu)
        except InputError as error:
            if self._reporter.was_stopped():
                raise WorkflowError(f"{JOB_FAILED}a signal to stop") from None
            failure = Failure(cause=str(error), job_key=error.job_key)
            raise WorkflowError(self._reporter.job_failed(job, failure)) from None
        if job.rule in RULES_WITH_NOTES:
            self._reporter.say_notes()

    def start(self) -> None:
        session = self.session
        pending = self._pending()
        self._processes.expect(pending)
        with _exit_on_input_error():
            for notice in self.resources.check_gpus(pending):
                session.warn(notice)
        if not session.is_local:
            self._start_on_cluster(pending)
        self._results.hold(pending)
        has_gpus = any(map(self.resources.gets_gpu, pending))
        work = progress.work(pending, self.scratch_rules, has_gpus)
        self._reporter.start(pending, work)

    def finish(self) -> None:
        self._reporter.say_notes()  # those of jobs that ran on other nodes
        self._results.finish()
        self._reporter.finish()

    def fail(self) -> None:
        if not self._reporter.listener.is_interrupted:
            self._summarise_finished_cells()
        self._reporter.fail()

    def _run(self, job: Job, is_given_gpu: bool = False) -> None:
        if (job.key, job.part) in self.plan.graph.uncached:  # a summary
            self._results.copy_entries(with_ancestors([job]))
        self._processes.run(job, is_given_gpu)

    def _pending(self) -> list[Job]:
        jobs = {str(job.path): job for job in (*self.jobs.values(), *self.plan.reports.values())}
        return [jobs[path] for path in self.session.pending_outputs() if path in jobs]

    def _explain_dry_run(self) -> None:
        self._reporter.listener.when_jobs_are_known = lambda: None
        pending = self._pending()
        with _exit_on_input_error():
            for notice in self.resources.check_cluster():
                self.session.warn(notice)
        self._reporter.explain(pending, any(map(self.resources.gets_gpu, pending)))

    def _finish_without_work(self) -> None:
        self._results.finish()
        self._reporter.finish(has_worked=False)

    def _summarise_finished_cells(self) -> None:
        """Runs the summaries that partial results need. Snakemake starts none after a failure."""
        for job in self.plan.graph.uncached.values():
            if not job.path.exists() and all(need.path.exists() for need in job.input_jobs()):
                with contextlib.suppress(InputError):  # the next run will report it
                    self._run(job)

    def _start_on_cluster(self, pending: Sequence[Job]) -> None:
        with _exit_on_input_error():
            for notice in self.resources.check_cluster():
                self.session.warn(notice)
            download_backbones(pending)
        self._results.lock.record_cluster(self.session.executor, self.session.slurm_job_name)
        for job in pending:
            job.log.unlink(missing_ok=True)

    def _plan(self, built_in: Mapping[str, Family]) -> Plan:
        session = self.session
        if not session.is_main and STUDY_VARIABLE in os.environ:
            settings, folders, folder = json.loads(os.environ[STUDY_VARIABLE])
            return Plan(settings, built_in, [*map(Path, folders)], Path(folder), is_settled=True)
        os.environ.pop(ENVIRONMENT, None)
        os.environ[ENVIRONMENT] = json.dumps(variable_digests())
        plan, study_folder = load_study(
            study_files(session.config_files), session.overrides, built_in
        )
        os.environ[STUDY_VARIABLE] = json.dumps(
            [plan.settings, plan.folders, plan.folder], default=str
        )
        if session.unlocks:
            Lock(plan.folder).force_unlock()
        else:
            with CheckProcess() as process:
                plan = checked(plan, process, upgrade.unrecorded_data(plan))
                plan = upgrade.record_reads(plan, process)
        self._results = ResultsFolder(plan, study_folder, session.overrides)
        return plan

    def _begin_study(self) -> None:
        session = self.session
        graph = self.plan.graph
        self._results.select_targets(session.requested_targets, session.is_forced)
        if session.is_dry_run:
            session.force_files(job.path for job in self._results.find_outdated())
            self._reporter.listener.when_jobs_are_known = self._explain_dry_run
            self._reporter.listener.when_nothing_is_to_be_done = self._explain_dry_run
        else:
            self._results.claim()
            self._reporter.begin()
            self._results.repair()
            upgrade.set_aside_wrong_results(graph, self._processes.run)
            self._results.prepare()
            self._reporter.listener.when_nothing_is_to_be_done = self._finish_without_work
        for notice in graph.notices:
            session.warn(notice)
        if self.plan.study.preset == "paper" and session.is_local and not self._processes.slots:
            session.warn(
                "the paper preset needs GPUs, and this run has none. For a smaller "
                "study, add --config preset=demo or --config preset=laptop. The preset "
                "workstation has the paper's MNIST cells, and runs on CPUs."
            )


@contextlib.contextmanager
def _exit_on_input_error() -> Iterator[None]:
    """Exits with the error's message, where Snakemake would show a traceback."""
    try:
        yield
    except InputError as error:
        sys.exit(f"genbounds: {error}")


def _by_wildcards(jobs: Iterable[Job]) -> dict[tuple[str, int], Job]:
    """Indexes jobs by the key in their path and their part. Of equivalent ones, the first wins."""
    found: dict[tuple[str, int], Job] = {}
    for job in jobs:
        found.setdefault((job.path.parent.name.rpartition("-")[2], job.part), job)
    return found
