"""Sets damaged files aside before a run, which then computes them again like any missing file.

Reading a whole cache would take too long. So a file is checked only if it has changed since the
study last ran, or if this run is about to read it.
"""

from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from genbounds.core.digest import contents_key
from genbounds.core.errors import DamagedError
from genbounds.core.records import Record
from genbounds.engine.cache import artifacts, record_files, stamps
from genbounds.engine.cache.job import Job
from genbounds.engine.planning.plan import PAGE, Plan


def repair(plan: Plan, wanted: Collection[Job], intact_at: float) -> list[str]:
    """Returns what to tell the user. `wanted` has the jobs that the run's targets rest on."""
    damaged: list[Path] = []
    to_be_read: set[Job] = set()
    for stamp in plan.folder.glob(f"logs/{PAGE}/*.done"):
        damaged += map(_set_aside, _damaged_outputs(stamp, [plan.page_path], intact_at))
    for job in plan.reports.values():
        damaged += map(_set_aside, _damaged_outputs(job.path, job.settings.report.paths, intact_at))
        if job in wanted and not all(map(Path.exists, [job.path, *job.settings.report.paths])):
            to_be_read.update(job.settings.report.reads)

    graph = plan.graph
    for job in reversed([*graph.jobs.values(), *graph.uncached.values()]):  # readers come first
        changed = _changed_at(job.path)
        if changed and (job in to_be_read or changed >= intact_at) and _is_damaged(job.path):
            damaged.append(_set_aside(job.path))
            changed = None
        is_needed = job in (to_be_read if plan.stages[job.rule].is_scratch else wanted)
        if is_needed and not changed:
            to_be_read.update(job.earlier())
            if job.trains and job.checkpoint.exists() and _is_damaged(job.checkpoint):
                damaged.append(_set_aside(job.checkpoint))
    return [
        f"{path} was damaged. It is set aside as {path.name}{artifacts.DAMAGED}, and is computed "
        "again when it is needed"
        for path in damaged
    ]


def _damaged_outputs(stamp: Path, outputs: Sequence[Path], intact_at: float) -> Iterator[Path]:
    """Of a target, the stamp or the files that are no longer as they were written."""
    if not stamp.exists():
        return
    if _is_damaged(stamp):
        yield stamp
        return
    for path, contents in zip(outputs, stamps.read(stamp).contents, strict=True):
        if (_changed_at(path) or -1) >= intact_at and contents_key(path) != contents:
            yield path


def _changed_at(path: Path) -> float | None:
    """Unlike the time of modification, no copy or edit can keep this one as it was."""
    try:
        return path.stat().st_ctime
    except (FileNotFoundError, NotADirectoryError):
        return None


def _is_damaged(path: Path) -> bool:
    try:
        if path.suffix in (".safetensors", ".checkpoint"):
            artifacts.read(path)
        else:
            record_files.read(path, Record)
    except DamagedError:
        return True
    return False


def _set_aside(path: Path) -> Path:
    artifacts.set_aside(path, artifacts.DAMAGED)
    return path
