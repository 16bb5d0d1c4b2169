"""Keeps the cache and a study's folder consistent, by setting outdated and damaged files aside."""

import atexit
import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from genbounds.core.digest import contents_key
from genbounds.core.errors import DamagedError, InputError
from genbounds.core.records import Record
from genbounds.engine.cache import artifacts, record_files
from genbounds.engine.cache.job import Job
from genbounds.engine.cache.study_folder import StudyFolder
from genbounds.engine.config.study import Runtime
from genbounds.engine.config.study_files import tidy_overrides
from genbounds.engine.planning.plan import PAGE, Drawing, Plan
from genbounds.engine.running.locks import Lock

OUTDATED = "outdated"
NEUTRAL_OVERRIDES = {"preset", *Runtime.model_fields} - {"data_dir"}
"""The settings whose override does not change which artifacts the study in a folder uses."""


class ResultsFolder:
    """What a run does to its results folder when it begins and when it has succeeded."""

    def __init__(self, plan: Plan, study_folder: StudyFolder, overrides: Mapping[str, Any]) -> None:
        self.lock = Lock(plan.folder)
        self._plan = plan
        self._study_folder = study_folder
        changes = {k: v for k, v in tidy_overrides(overrides).items() if k not in NEUTRAL_OVERRIDES}
        self._overrides = json.dumps(changes, sort_keys=True) if changes else ""
        self._wanted: set[Job] = set()
        self._has_held = False

    def select_targets(
        self, requested: Iterable[str], is_forced: Callable[[str, Path], bool]
    ) -> None:
        """Records the jobs that the run's targets depend on, and which of them are forced."""
        self._wanted = self._plan.jobs_behind(requested)
        self._plan.graph.forced = {job for job in self._wanted if is_forced(job.rule, job.path)}

    def find_outdated(self) -> set[Job]:
        graph = self._plan.graph
        graph.outdated = set(outdated(self._plan, self._wanted, graph.forced))
        return graph.outdated

    def claim(self) -> None:
        """Locks the study until the process ends. Must come before anything is written."""
        cached = self._wanted.intersection(self._plan.graph.jobs.values())
        work = {job.key for job in cached if not job.path.exists()}
        self._plan.graph.notices += self.lock.acquire(work)
        atexit.register(self._release)

    def repair(self) -> None:
        """Sets damaged files aside, and puts back the results that a killed run was replacing."""
        restore_held(self._plan)
        self._plan.graph.notices += repair(self._plan, self._wanted, self._study_folder.intact_at)

    def prepare(self) -> None:
        """Sets outdated results aside, and records what the run is about to use."""
        graph = self._plan.graph
        renewed = self.find_outdated()
        stale = outdated(self._plan, self._wanted, ()) if graph.forced else renewed
        for path in {job.path for job in stale}:
            artifacts.set_aside(path, artifacts.SUPERSEDED)
        self.hold(renewed)
        graph.notices += move_old_outputs(self._plan)
        self._record(is_complete=False)
        lookup = self._plan.lookup
        with suppress(InputError):  # a job will report a full disk
            keys = {
                job.base: job.key for job in graph.jobs.values() if job.base not in ("", job.key)
            }
            lookup.save(lookup.facts.model_copy(update={"keys": keys, "files": graph.data_files}))
            self.copy_entries(graph.jobs.values())
            for action in graph.on_start:
                action()

    def hold(self, jobs: Iterable[Job]) -> None:
        """Sets aside what the run is to make again, to be put back if it does not get that far.

        Snakemake would delete it first, and a cluster's job would take it for finished.
        """
        for job in jobs:
            if job.path.exists() and isinstance(job.settings, Drawing):
                job.path.unlink()  # only a stamp
            elif job.path.exists():
                artifacts.set_aside(job.path, artifacts.HELD)
                self._has_held = True

    def _release(self) -> None:
        if self._has_held:
            restore_held(self._plan)
        self.lock.release()

    def copy_entries(self, jobs: Iterable[Job]) -> None:
        """Copies what these jobs have read into the summaries, for another machine to check."""
        for job in jobs:
            if job.base:
                self._plan.lookup.copy_to_summaries(job.base, job.key, job.path)

    def finish(self) -> None:
        """Records this run's artifacts, so that `clean` can drop older ones."""
        self._record(is_complete=True)

    def _record(self, is_complete: bool) -> None:
        graph = self._plan.graph
        used = [*(job.path for job in graph.jobs.values()), *graph.equivalents.proofs]
        with suppress(InputError):  # a job will report a full disk
            self._study_folder.record(self._overrides, used, is_complete)


def outdated(plan: Plan, wanted: Collection[Job], forced: Collection[Job]) -> list[Job]:
    """Returns the finished jobs that must run again, if the run makes those that are `wanted`.

    Prepared data and scratch results come out the same each time, so making them outdates nothing.
    """
    header = cache(artifacts.header)
    is_new: set[Job] = set()
    found = []

    def has_other_inputs(job: Job) -> bool:
        own = header(job.path) if job.folder else None
        made_from = own.fields.get("made_from") if own else None
        now = (header(need.path) for need in job.lasting_inputs())
        pairs = zip(made_from or (), now, strict=False)
        return any(one and one.fingerprint != before for before, one in pairs)

    for job in plan.every_job():  # each comes after its inputs
        needs = job.settings.report.reads if isinstance(job.settings, Drawing) else job.input_jobs()
        exists = job.path.exists()
        if not is_new.isdisjoint(needs) or (exists and has_other_inputs(job)):
            is_new.add(job)
            if exists and job not in forced:
                found.append(job)
        elif job.is_lasting and job in wanted and (job in forced or not exists):
            is_new.add(job)
    return found


def restore_held(plan: Plan) -> None:
    """Restores each result that `hold` set aside, unless it or an input was made again."""
    replaced: set[Job] = set()
    for job in plan.every_job():  # each comes after its inputs
        held = job.path.with_name(job.path.name + artifacts.HELD)
        is_held = held.exists()
        is_remade = is_held and job.path.exists()
        has_new_input = not replaced.isdisjoint(job.input_jobs())
        if has_new_input or (is_remade and job.is_lasting):
            replaced.add(job)
        if is_remade:
            held.unlink()
        elif is_held:
            held.replace(held.with_suffix(artifacts.SUPERSEDED) if has_new_input else job.path)


def move_old_outputs(plan: Plan) -> list[str]:
    """Moves the study's outdated figures and tables into the folder `outdated`. Returns notices."""
    current = {job.path for job in plan.reports.values() if job.path.exists()}
    kept = {
        path
        for job in plan.reports.values()
        if job.path in current
        for path in job.settings.report.paths
    }
    old = {path for job in plan.reports.values() for path in job.settings.report.paths}
    for stamp in set(plan.folder.glob("logs/*/*.done")) - current:
        if stamp.parent.name != PAGE:
            with suppress(DamagedError):
                old.update(plan.folder / name for name in record_files.read_stamp(stamp).outputs)
            stamp.unlink()
    moved = sorted(filter(Path.exists, old - kept))
    if not moved:
        return []
    for path in filter(Path.exists, [*moved, plan.page_path]):
        target = plan.folder / OUTDATED / path.relative_to(plan.folder)
        target.parent.mkdir(parents=True, exist_ok=True)
        path.replace(target)
    return [f"the figures and tables that are out of date are now in {plan.folder / OUTDATED}"]


def repair(plan: Plan, wanted: Collection[Job], intact_at: float) -> list[str]:
    """Sets damaged files aside, so that the run computes them again. Returns notices.

    Reading a whole cache would take too long. So a file is checked only if it has changed since
    `intact_at`, when the study last ran, or if the `wanted` jobs are about to read it.
    """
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
            to_be_read.update(job.input_jobs())
            if job.trains and job.checkpoint.exists() and _is_damaged(job.checkpoint):
                damaged.append(_set_aside(job.checkpoint))
    return [
        f"{path} was damaged. It is set aside as {path.name}{artifacts.DAMAGED}, and is computed "
        "again when it is needed"
        for path in damaged
    ]


def _damaged_outputs(stamp: Path, outputs: Sequence[Path], intact_at: float) -> Iterator[Path]:
    """Yields a target's stamp if it is damaged, or else its files that have changed."""
    if not stamp.exists():
        return
    if _is_damaged(stamp):
        yield stamp
        return
    for path, contents in zip(outputs, record_files.read_stamp(stamp).contents, strict=True):
        if (_changed_at(path) or -1) >= intact_at and contents_key(path) != contents:
            yield path


def _changed_at(path: Path) -> float | None:
    """Returns a file's ctime, which unlike its mtime no copy or edit can preserve."""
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
