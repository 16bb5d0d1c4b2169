"""Says what a run is about to do: the jobs of each stage, why, and what they should cost."""

from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from tabulate import tabulate

from genbounds.core.settings.base import Settings
from genbounds.engine.cache import artifacts
from genbounds.engine.cache.job import Job
from genbounds.engine.console.progress import duration
from genbounds.engine.planning.costs import seconds
from genbounds.engine.planning.plan import Drawing, Plan
from genbounds.engine.planning.shared_stages import PREFLIGHT

NEW = "new"
MAX_REASONS = 2
MAX_DIFFERENCES = 3
"""A job with more differences than this from every stored one is reported as new."""
DRAWINGS = "figures and tables"


class Reasons:
    def __init__(self, plan: Plan, pending: Sequence[Job]) -> None:
        self._plan = plan
        self._pending = set(pending)
        self._stages: dict[str, list[Job]] = {}
        for job in filter(self._pending.__contains__, plan.every_job()):
            name = DRAWINGS if isinstance(job.settings, Drawing) else job.rule
            self._stages.setdefault(name, []).append(job)
        self._planned = {job.path.parent for job in plan.graph.jobs.values()}
        self._headers = cache(
            lambda rule: artifacts.headers(plan.study.results_dir / "cache", rule)
        )

    def changes(self) -> list[str]:
        """Returns a line for each stage that runs because something has changed."""
        reasons = {stage: self._stage_reasons(jobs) for stage, jobs in self._stages.items()}
        return [
            f"{stage}: {why}"
            for stage, why in reasons.items()
            if why not in ("", NEW) and not why.startswith("follows")
        ]

    def table(self, has_gpus: bool, cores: int) -> str:
        """Tabulates each stage's jobs, time, disk space and reasons, and adds the total."""
        keeps_scratch = self._plan.graph.runtime.keep_solutions
        rows = []
        total_seconds = total_bytes = 0.0
        for stage, jobs in self._stages.items():
            time = sum(seconds(job, has_gpus) for job in jobs)
            disk = sum(job.cost.disk_bytes for job in jobs if keeps_scratch or not job.is_scratch)
            rows.append(
                [stage, f"{len(jobs):,}", duration(time), _size(disk), self._stage_reasons(jobs)]
            )
            total_seconds += time
            total_bytes += disk
        columns = ["stage", "jobs", "time", "disk", "why"]
        aligned = ["left", "right", "right", "right", "left"]
        where = "one GPU or core" if has_gpus else f"{cores} {'core' if cores == 1 else 'cores'}"
        return (
            f"{tabulate(rows, columns, 'plain', disable_numparse=True, colalign=aligned)}\n"
            f"In all, very roughly: {duration(total_seconds / (1 if has_gpus else cores))} on "
            f"{where}, and {_size(total_bytes)} of disk."
        )

    def _stage_reasons(self, jobs: Sequence[Job]) -> str:
        counts = Counter(map(self._job_reason, {job.key: job for job in jobs}.values()))
        reasons = sorted(filter(None, counts), key=lambda reason: reason.startswith("follows"))
        more = [f"and {len(reasons) - MAX_REASONS} more"] if reasons[MAX_REASONS:] else []
        return "; ".join([*reasons[:MAX_REASONS], *more])

    def _job_reason(self, job: Job) -> str:
        """Says why a job runs. Empty for a check, summary or figure, which only follow others."""
        if not isinstance(job.settings, Settings) or job.rule == PREFLIGHT.name:
            return ""
        if job in self._plan.graph.forced:
            return "forced"
        if reads := self._plan.lookup.changes.get(job.key):
            causes = [read for read in reads if read.kind not in ("examples", "weights")] or reads
            return ", ".join(dict.fromkeys(f"{read} has changed" for read in causes))
        needs = [need for need in job.input_jobs() if need in self._pending]
        follows = f"follows {needs[-1].rule}" if needs else ""
        if job in self._plan.graph.outdated:
            return follows or "its inputs were made again"
        if job.log.exists() or job.checkpoint.exists():
            return "needed again" if job.is_scratch else follows or "unfinished or missing"
        explained = {name for need in needs for name in (*dict(need.settings), *need.files)}
        stored = self._headers(job.rule)
        if not stored:
            return NEW
        differences = {path: _differences(job, header.fields) for path, header in stored.items()}
        nearest = min(stored, key=lambda path: (len(differences[path]), self._rank(path)))
        own = [change for name, change in differences[nearest].items() if name not in explained]
        if not own or len(own) > MAX_DIFFERENCES:
            return follows or NEW
        changes = ", ".join(dict.fromkeys(own))
        return f"{changes} (added)" if nearest.parent in self._planned else changes

    def _rank(self, path: Path) -> tuple[bool, float]:
        """Sorts stored artifacts: first those that the study no longer uses, then the newest."""
        return path.parent in self._planned, -path.stat().st_mtime


def _differences(job: Job, stored: Mapping[str, Any]) -> dict[str, str]:
    """Describes how a job differs from a stored one, by the name of each setting and file."""
    before = stored["settings"] or {}
    found = {
        name: f"{name}: {_text(before[name])} → {_text(value)}"
        for name, value in job.settings.model_dump(mode="json").items()
        if before.get(name, value) != value
    }
    for name, file in job.files.items():
        if name not in found and stored["files"].get(name, {}).get("digest") != file.identity:
            others = " or a file that it uses" if file.function and file.sources[1:] else ""
            found[name] = f"{file.path.name}{others} has changed"
    return found


def _text(value: Any) -> str:
    if isinstance(value, list):
        return _text(value[0]) if len(value) == 1 else f"[{', '.join(map(_text, value))}]"
    if isinstance(value, float):
        return f"{value:g}".replace("e+0", "e").replace("e+", "e").replace("e-0", "e-")
    return "unset" if value is None else str(value)


def _size(count: float) -> str:
    if count < 1e6:
        return "< 1 MB"
    return f"{count / 1e6:.0f} MB" if count < 1e9 else f"{count / 1e9:,.1f} GB"
