"""Keeps anything old from standing beside something new, in the cache and in a study's folder."""

from collections.abc import Collection
from contextlib import suppress
from functools import cache
from pathlib import Path

from genbounds.core.errors import DamagedError
from genbounds.engine.cache import artifacts, stamps
from genbounds.engine.cache.job import Job
from genbounds.engine.planning.plan import PAGE, Drawing, Plan

OUTDATED = "outdated"


def outdated(plan: Plan, wanted: Collection[Job], forced: Collection[Job]) -> list[Job]:
    """The finished jobs that must run again, if the run makes those that are `wanted`.

    Prepared data and scratch results come out the same each time, so making them renews nothing.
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
        needs = job.settings.report.reads if isinstance(job.settings, Drawing) else job.earlier()
        exists = job.path.exists()
        if not is_new.isdisjoint(needs) or (exists and has_other_inputs(job)):
            is_new.add(job)
            if exists and job not in forced:
                found.append(job)
        elif job.is_lasting and job in wanted and (job in forced or not exists):
            is_new.add(job)
    return found


def release_held(plan: Plan) -> None:
    """Puts back each held result that was not made again, unless one of its inputs was."""
    replaced: set[Job] = set()
    for job in plan.every_job():  # each comes after its inputs
        held = job.path.with_name(job.path.name + artifacts.HELD)
        is_held = held.exists()
        is_remade = is_held and job.path.exists()
        has_new_input = not replaced.isdisjoint(job.earlier())
        if has_new_input or (is_remade and job.is_lasting):
            replaced.add(job)
        if is_remade:
            held.unlink()
        elif is_held:
            held.replace(held.with_suffix(artifacts.SUPERSEDED) if has_new_input else job.path)


def move_old_outputs(plan: Plan) -> list[str]:
    """Moves the figures and tables that do not show the present study into the folder `outdated`.

    Returns what to tell the user.
    """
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
                old.update(plan.folder / name for name in stamps.read(stamp).outputs)
            stamp.unlink()
    moved = sorted(filter(Path.exists, old - kept))
    if not moved:
        return []
    for path in filter(Path.exists, [*moved, plan.page_path]):
        target = plan.folder / OUTDATED / path.relative_to(plan.folder)
        target.parent.mkdir(parents=True, exist_ok=True)
        path.replace(target)
    return [f"the figures and tables that are out of date are now in {plan.folder / OUTDATED}"]
