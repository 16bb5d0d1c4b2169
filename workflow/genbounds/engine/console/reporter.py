"""Tells the user about a run as it goes: notes, progress, failures, and at last the results."""

import atexit
import contextlib
import shlex
import threading
import time
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath

from genbounds.core.errors import InputError, suggest
from genbounds.engine.adapter.command_line import JOB_FAILED, Listener, LogHandler
from genbounds.engine.adapter.session import Session
from genbounds.engine.cache.job import Job
from genbounds.engine.console import progress
from genbounds.engine.console.cell_index import CellIndex
from genbounds.engine.console.progress import Lines, brief_display
from genbounds.engine.console.reasons import Reasons
from genbounds.engine.console.status import Failure, Failures, LastRun, describe_failure
from genbounds.engine.planning.plan import PAGE, Plan, headlines_of
from genbounds.engine.planning.shared_stages import PREFLIGHT, PREPARE

RULES_WITH_NOTES = (PREPARE.name, PREFLIGHT.name)
"""The rules whose artifacts have `notes`, which every run shows."""
MAX_FAILURES = 5
MAX_HEADLINES = 14
SECONDS_BETWEEN_SAVES = 10
SIGNAL_DELAY_SECONDS = 0.2


class ConsoleReporter:
    """Replaces Snakemake's output in brief mode, and otherwise adds to it."""

    def __init__(self, plan: Plan, session: Session) -> None:
        self.failures = Failures()
        self._plan = plan
        self._session = session
        self._cell_index = CellIndex(plan)
        self._jobs = {str(job.path): job for job in plan.every_job()}
        self._unread_notes = {
            job: True for job in self._jobs.values() if job.rule in RULES_WITH_NOTES
        }
        self._last_run = LastRun()
        self._reported: set[tuple[str, Failure]] = set()
        self._started = time.monotonic()
        self._has_ended = threading.Event()
        self._end_lock = threading.Lock()
        self._display = Lines()
        self._is_brief = LogHandler.is_in_use
        self.listener = Listener(self._jobs_failed, self._unknown_target)
        LogHandler.say = self._say

    def begin(self) -> None:
        """Records that a real run is being planned, and chooses its display."""
        self._last_run = LastRun(
            config_files=list(self._session.config_files),
            overrides=dict(self._session.overrides),
            targets=sorted(map(str, self._session.requested_targets)),
        )
        self._last_run.save("planning")
        atexit.register(self._end, "failed")  # unless it has ended otherwise by then
        if self._is_brief:
            self._display = brief_display()

    def start(self, pending: Sequence[Job], work: Mapping[Path, float]) -> None:
        self._started = time.monotonic()
        self.listener.catch_signals()
        for job in pending:
            self.failures.forget(job)
        self._last_run.save("started")
        self.say_notes()
        if self._is_brief:
            self._say(self._count_line(pending))
            for line in Reasons(self._plan, pending).changes():
                self._say(f"  {line}")
        threading.Thread(target=self._show_progress, args=[work], daemon=True).start()

    def explain(self, pending: Sequence[Job], has_gpus: bool) -> None:
        """Says what a dry run would do."""
        if pending and self._is_brief:
            self._say(self._count_line(pending))
            cores = self._session.cores if self._session.is_local else 1
            self._say(Reasons(self._plan, pending).table(has_gpus, cores))
            if not self._session.is_local:
                self._say(f"The jobs would go to {self._session.executor}, and run side by side.")
        elif not self._session.pending_outputs():
            self._say_if_brief("genbounds: Nothing to be done")
        else:
            self._say_if_brief("genbounds: only the report would be written")

    def was_stopped(self) -> bool:
        """Whether a signal ended the run. It may reach a job's process a moment before this one."""
        time.sleep(SIGNAL_DELAY_SECONDS)
        return self.listener.is_interrupted

    def _count_line(self, pending: Sequence[Job]) -> str:
        trainings = sum(job.trains for job in pending)
        preset = self._plan.study.preset
        jobs = "1 job" if len(pending) == 1 else f"{len(pending)} jobs"
        return f"genbounds: preset {preset}: {jobs}, of which {trainings} train"

    def say_notes(self) -> None:
        """Logs the notes of the finished preparations and checks, each once."""
        for job in list(self._unread_notes):
            if job.path.exists() and self._unread_notes.pop(job, False):
                with contextlib.suppress(InputError):  # a job that needs it will report the damage
                    for note in job.read("notes").get("notes", []):
                        self._session.warn(note)

    def finish(self, has_worked: bool = True) -> None:
        self._end("finished")
        for line in self._cell_index.divergences():
            self._say(f"genbounds: {line}")
        if not self._is_brief:
            if has_worked:
                self._say(f"genbounds: the results are in {self._plan.folder}")
            return
        took = progress.duration(time.monotonic() - self._started)
        self._say(f"genbounds: done in {took}" if has_worked else "genbounds: Nothing to be done")
        planned = set(self._session.planned_outputs())
        reports = [job for job in self._plan.reports.values() if str(job.path) in planned]
        for line in _headlines(reports):
            self._say(f"  {line}")
        self._say(f"genbounds: the results are in {self._plan.folder}")
        outputs = [path for job in reports for path in self._plan.targets[job.rule].outputs]
        self._display.deliver(self._plan.folder, outputs)
        if files := _top_files(outputs):
            self._say(f"  {', '.join(files)}")
        if str(self._plan.page_path) in planned:
            self._say(f"genbounds: to see them all, open {self._plan.page_path}")

    def fail(self) -> None:
        if self.listener.is_interrupted and not self._reported:
            self._end("interrupted")
            self._say_if_brief("genbounds: stopped. The same command goes on from here")
            return
        self._end("failed")
        if len(self._reported) > MAX_FAILURES:
            more = len(self._reported) - MAX_FAILURES
            self._say_if_brief(f"genbounds: {more} more failed; `genbounds status` lists them all")
        self._say_if_brief("genbounds: the run failed. All that it finished is kept")
        self._offer_partial_results()

    def _offer_partial_results(self) -> None:
        cells = [cell for cell in self._cell_index.cells if cell.afterwards]
        done = sum(all(job.path.exists() for job in cell.afterwards) for cell in cells)
        if len(cells) - done > len(self._reported) > 0 and not self._session.keeps_going:
            self._say_if_brief("  With --keep-going, the other cells run despite a failure")
        if 0 < done < len(cells):
            folder = self._plan.folder
            command = ["genbounds", "merge", str(folder), "--output", str(folder / "partial")]
            self._say_if_brief(f"  {done} of {len(cells)} cells are done. To table and draw them:")
            self._say_if_brief(f"  {shlex.join(command)}")

    def job_failed(self, job: Job, failure: Failure) -> str:
        """Records and reports a job's failure, and returns a message for Snakemake."""
        self.failures.record(job, failure)
        self._report_failure(job, failure)
        return f"{JOB_FAILED}{self._cell_index.place(job, failure.job_key)}: {failure.cause}"

    def _jobs_failed(self, outputs: Sequence[str], message: str) -> bool:
        """Handles a failed job or cluster submission. Returns whether a cause was reported."""
        if self.listener.is_interrupted:
            return True
        jobs = [self._jobs[path] for path in outputs if path in self._jobs]
        unfinished = [job for job in jobs if not job.path.exists()]
        if unfinished and not any(map(self.failures.of, unfinished)):
            running = max(unfinished, key=lambda job: job.log.exists())
            self.failures.record(running, Failure(cause=message))
        for job in unfinished:
            if failure := self.failures.of(job):
                self._report_failure(job, failure)
        return bool(unfinished or self._reported)

    def _unknown_target(self) -> str:
        """Returns a message about the first requested target that no rule makes, if any."""
        names = [*self._plan.targets, PAGE, "all"]
        for target in map(str, self._session.requested_targets):
            if target not in (*names, *self._plan.absent_targets, *self._jobs):
                return f"genbounds: unknown target {target!r}; {suggest(target, names)}"
        return ""

    def _report_failure(self, job: Job, failure: Failure) -> None:
        """Prints a failure once for its cell, since a cell's splits mostly fail alike."""
        place = self._cell_index.place(job, failure.job_key)
        if (place, failure) not in self._reported:
            self._reported.add((place, failure))
            if len(self._reported) <= MAX_FAILURES:
                self._say_if_brief(f"genbounds: {describe_failure(job, place, failure)}")

    def _show_progress(self, work: Mapping[Path, float]) -> None:
        watch = progress.ProgressMonitor(work)
        saved = time.monotonic()
        while not self._has_ended.wait(max(self._display.seconds_between_looks, watch.least_pause)):
            current = watch.look()
            with self._end_lock:
                if self._has_ended.is_set():
                    return
                self._display.show(current)
                if time.monotonic() - saved > SECONDS_BETWEEN_SAVES:
                    saved = time.monotonic()
                    self._last_run.save(str(current))

    def _end(self, state: str) -> None:
        with self._end_lock:
            if self._has_ended.is_set():
                return
            self._has_ended.set()
        self._display.close()
        self._last_run.save(state)

    def _say(self, text: str) -> None:
        self._display.say(text)

    def _say_if_brief(self, text: str) -> None:
        """Prints only in brief mode, since Snakemake's own output says the same."""
        if self._is_brief:
            self._say(text)


def _headlines(reports: Sequence[Job]) -> list[str]:
    lines = headlines_of(reports)
    if len(lines) > MAX_HEADLINES:
        lines[MAX_HEADLINES - 1 :] = [f"and {len(lines) - MAX_HEADLINES + 1} more lines"]
    return lines


def _top_files(outputs: Iterable[str]) -> list[str]:
    splits = (PurePosixPath(output).parts for output in outputs)
    names = [f"{top}/" if rest else top for top, *rest in splits]
    return list(dict.fromkeys(names))
