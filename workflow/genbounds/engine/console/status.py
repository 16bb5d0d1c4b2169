"""`genbounds status`, and the records of the last run and of failed jobs that it reports from.

It reads only files, so a run may be going on.
"""

import contextlib
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import Field
from tabulate import tabulate

from genbounds.core.errors import InputError
from genbounds.core.records import Record
from genbounds.core.system import write_text
from genbounds.engine.cache.job import Job
from genbounds.engine.config.study_files import study_files
from genbounds.engine.console.cell_index import CellIndex
from genbounds.engine.console.progress import duration
from genbounds.engine.planning.family import Family
from genbounds.engine.planning.graph import NamedCell
from genbounds.engine.planning.plan import load_study
from genbounds.engine.running.locks import Lock

LAST_RUN_PATH = Path(".snakemake", "genbounds.json")
END_STATES = ("finished", "interrupted", "failed")
CELL_STATES = ("done", "waiting", "failed")


def status_lines(
    config_files: Sequence[Path], overrides: Sequence[str], built_in: Mapping[str, Family]
) -> Iterator[str]:
    """Yields the status of the study that the arguments name or, without any, of the last run."""
    run = None if config_files or overrides else LastRun.at(LAST_RUN_PATH)
    files = study_files(run.config_files if run else config_files)
    changes = run.overrides if run else {}
    if overrides:  # only then is Snakemake needed, and it takes longer to load than all the rest
        from genbounds.engine.adapter.command_line import parsed_overrides

        changes = parsed_overrides(overrides)
    plan, _ = load_study(files, changes, built_in)
    cell_index = CellIndex(plan)
    failures = _recorded_failures(plan.every_job())
    failed = {
        cell
        for job, failure in failures
        for cell in cell_index.cells_of(failure.job_key or job.key)
    }
    yield f"Preset {plan.study.preset}, in {plan.folder}"
    if run:
        age = duration(time.time() - LAST_RUN_PATH.stat().st_mtime)
        was_killed = run.state not in END_STATES and not Lock(plan.folder).may_be_running()
        state = "killed. The same command goes on from there" if was_killed else run.state
        yield f"The last run, as of {age} ago: {state}"
    targets = plan.wanted(run.targets if run else ())
    wanted = {job for name in targets for job in plan.targets[name].reads}
    rows = []
    for sweep, cells in cell_index.sweeps.items():
        counts = Counter(_state(cell, cell in failed) for cell in cells)
        is_wanted = sweep in plan.graph.sweeps or wanted.intersection(cells[0].results)
        if is_wanted or counts["waiting"] < len(cells):
            rows.append([sweep, *(counts[state] for state in CELL_STATES)])
    yield ""
    yield tabulate(rows, ["sweep", *CELL_STATES], tablefmt="plain")
    for line in cell_index.divergences():
        yield f"\n{line[0].upper()}{line[1:]}"

    reported = set()
    for job, failure in failures:
        place = cell_index.place(job, failure.job_key)
        if (place, failure) not in reported:
            reported.add((place, failure))
            yield ""
            yield describe_failure(job, place, failure)


class LastRun(Record):
    """The arguments and the latest state of the last run in the current folder."""

    config_files: Sequence[Path] = ()
    overrides: Mapping[str, Any] = Field(default={})
    targets: Sequence[str] = ()
    state: str = ""

    def save(self, state: str) -> None:
        with contextlib.suppress(InputError):  # a job will report a full disk
            write_text(LAST_RUN_PATH, self.model_copy(update={"state": state}).model_dump_json())


class Failure(Record):
    cause: str
    job_key: str = ""
    """If a check failed, the key of the job that it was trying."""


class Failures:
    """The causes of failed jobs, each kept beside its job's log, where any machine can read it."""

    def __init__(self) -> None:
        self._seen_here: dict[Path, Failure] = {}

    def record(self, job: Job, failure: Failure) -> None:
        self._seen_here[job.path] = failure
        with contextlib.suppress(InputError):  # the cause may be a full disk
            write_text(_failure_path(job), failure.model_dump_json())

    def forget(self, job: Job) -> None:
        self._seen_here.pop(job.path, None)
        _failure_path(job).unlink(missing_ok=True)

    def of(self, job: Job) -> Failure | None:
        return self._seen_here.get(job.path) or Failure.at(_failure_path(job))


def describe_failure(job: Job, place: str, failure: Failure) -> str:
    lines = [f"{job.rule} failed for {place}", *failure.cause.splitlines(), f"log: {job.log}"]
    return "\n  ".join(lines)


def _failure_path(job: Job) -> Path:
    return job.log.with_suffix(".failed")


def _recorded_failures(jobs: Sequence[Job]) -> list[tuple[Job, Failure]]:
    recorded = Failures()
    unfinished = [job for job in jobs if not job.path.exists()]
    return [(job, failure) for job in unfinished if (failure := recorded.of(job))]


def _state(cell: NamedCell, has_failed: bool) -> str:
    if has_failed:
        return "failed"
    return "done" if cell.is_done() else "waiting"
