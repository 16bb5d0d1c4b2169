"""`genbounds status`: how far a study is. It reads only files, so a run may be going on."""

import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tabulate import tabulate

from genbounds.engine.adapter.command_line import parsed_overrides
from genbounds.engine.cache.job import Job
from genbounds.engine.config.reading import study_files
from genbounds.engine.console import last_run
from genbounds.engine.console.failures import Failure, Failures, described
from genbounds.engine.console.progress import duration
from genbounds.engine.console.roster import Roster
from genbounds.engine.planning.family import Family
from genbounds.engine.planning.graph import NamedCell
from genbounds.engine.planning.opening import open_study
from genbounds.engine.running.locks import Lock

STATES = ("done", "waiting", "failed")


def status_lines(
    config_files: Sequence[Path], overrides: Sequence[str], built_in: Mapping[str, Family]
) -> Iterator[str]:
    """The study is the one that these arguments name or, without any, that of the last run."""
    run = None if config_files or overrides else last_run.LastRun.at(last_run.PATH)
    files = study_files(run.config_files if run else config_files)
    plan, _ = open_study(files, run.overrides if run else parsed_overrides(overrides), built_in)
    roster = Roster(plan)
    failures = _failures(plan.every_job())
    failed = {
        cell for job, failure in failures for cell in roster.cells_of(failure.job_key or job.key)
    }
    yield f"Preset {plan.study.preset}, in {plan.folder}"
    if run:
        age = duration(time.time() - last_run.PATH.stat().st_mtime)
        was_killed = run.state not in last_run.ENDINGS and not Lock(plan.folder).may_be_running()
        state = "killed. The same command goes on from there" if was_killed else run.state
        yield f"The last run, as of {age} ago: {state}"
    targets = plan.wanted(run.targets if run else ())
    wanted = {job for name in targets for job in plan.targets[name].reads}
    rows = []
    for sweep, cells in roster.sweeps.items():
        counts = Counter(_state(cell, cell in failed) for cell in cells)
        is_wanted = sweep in plan.graph.sweeps or wanted.intersection(cells[0].results)
        if is_wanted or counts["waiting"] < len(cells):
            rows.append([sweep, *(counts[state] for state in STATES)])
    yield ""
    yield tabulate(rows, ["sweep", *STATES], tablefmt="plain")
    for line in roster.divergences():
        yield f"\n{line[0].upper()}{line[1:]}"

    told = set()
    for job, failure in failures:
        place = roster.place(job, failure.job_key)
        if (place, failure) not in told:
            told.add((place, failure))
            yield ""
            yield described(job, place, failure)


def _failures(jobs: Sequence[Job]) -> list[tuple[Job, Failure]]:
    recorded = Failures()
    unfinished = [job for job in jobs if not job.path.exists()]
    return [(job, failure) for job in unfinished if (failure := recorded.of(job))]


def _state(cell: NamedCell, has_failed: bool) -> str:
    if has_failed:
        return "failed"
    return "done" if cell.is_done() else "waiting"
