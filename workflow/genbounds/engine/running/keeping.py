"""What a run does to its results folder when it begins and when it has succeeded."""

import atexit
import json
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from genbounds.core.errors import InputError
from genbounds.engine.cache import artifacts
from genbounds.engine.cache.job import Job
from genbounds.engine.cache.manifests import Home
from genbounds.engine.config.reading import tidy_overrides
from genbounds.engine.config.study import Runtime
from genbounds.engine.planning.plan import Drawing, Plan
from genbounds.engine.running.locks import Lock
from genbounds.engine.running.renewal import move_old_outputs, outdated, release_held
from genbounds.engine.running.repairing import repair
from genbounds.migrations.reviews import set_aside_wrong_results
from genbounds.migrations.traces import set_aside_unresolved_traces

SAME_STUDY = {"preset", *Runtime.model_fields} - {"data_dir"}
"""Overriding one of these does not change which artifacts the study in a folder uses."""


class Keeper:
    def __init__(self, plan: Plan, home: Home, overrides: Mapping[str, Any]) -> None:
        self.lock = Lock(plan.folder)
        self._plan = plan
        self._home = home
        changes = {k: v for k, v in tidy_overrides(overrides).items() if k not in SAME_STUDY}
        self._overrides = json.dumps(changes, sort_keys=True) if changes else ""
        self._wanted: set[Job] = set()
        self._has_held = False

    def want(self, requested: Iterable[str], is_forced: Callable[[str, Path], bool]) -> None:
        """Notes the jobs that the run's targets rest on, and which of them are forced."""
        self._wanted = self._plan.jobs_behind(requested)
        self._plan.graph.forced = {job for job in self._wanted if is_forced(job.rule, job.path)}

    def find_outdated(self) -> set[Job]:
        graph = self._plan.graph
        graph.outdated = set(outdated(self._plan, self._wanted, graph.forced))
        return graph.outdated

    def claim(self) -> None:
        """Comes before anything is written. The lock is held until the process ends."""
        cached = self._wanted.intersection(self._plan.graph.jobs.values())
        work = {job.key for job in cached if not job.path.exists()}
        self._plan.graph.notices += self.lock.acquire(work)
        atexit.register(self._release)

    def prepare(self, run: Callable[[Job], None]) -> None:
        """Sets aside what is damaged or wrong, and records what the run is about to use."""
        graph = self._plan.graph
        release_held(self._plan)  # by a run that was killed
        graph.notices += repair(self._plan, self._wanted, self._home.intact_at)
        graph.notices += set_aside_wrong_results(graph, run)
        set_aside_unresolved_traces(graph)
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
            release_held(self._plan)
        self.lock.release()

    def copy_entries(self, jobs: Iterable[Job]) -> None:
        """Puts what these jobs have read among the summaries, for another machine to check."""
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
            self._home.record(self._overrides, used, is_complete)
