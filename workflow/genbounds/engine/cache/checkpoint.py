"""Saves and restores an unfinished training, beside the artifact that it will become."""

import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from genbounds.core.errors import Stopped
from genbounds.core.training.loop import Contents
from genbounds.engine.cache import artifacts, record_files
from genbounds.engine.cache.job import Job
from genbounds.engine.cache.lookup import entry_in
from genbounds.engine.cache.reads import RECORDER

SHARE_OF_TIME = 0.02
"""The largest fraction of a training's time that is spent on writing checkpoints."""


class Checkpoint:
    """A job's checkpoint. Its folder is named by the job's key, so no other job resumes from it."""

    def __init__(self, job: Job) -> None:
        self.path = job.checkpoint
        self.user_code = [file.value() for file in job.files.values() if file.function]
        self._job = job
        self._due = time.monotonic() + job.runtime.checkpoint_seconds
        self._reported = 0.0
        self._unsaved: Contents | None = None

    def load(self) -> dict[str, Any] | None:
        if entry := entry_in(self.path):  # the earlier rounds may have read more than later ones
            RECORDER.add(*entry.reads)
        return artifacts.read(self.path) if self.path.exists() else None

    def offer(self, contents: Contents, share_done: float) -> None:
        """Saves the contents if that is due. They must stay as they are until the next offer."""
        self._unsaved = contents
        if time.monotonic() - self._reported > 1:
            self._reported = time.monotonic()
            record_files.write_timing(self._job.path, record_files.Timing(share=share_done))
        if time.monotonic() >= self._due:
            self._save()

    @contextmanager
    def saved_on_sigterm(self) -> Iterator[None]:
        """Saves and stops on SIGTERM, Slurm's signal of a time limit, pre-emption or cancelling."""

        def stop(*_: object) -> None:
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            self._save()
            raise Stopped(f"the job for {self._job.path} was told to stop, and will resume")

        previous_handler = signal.signal(signal.SIGTERM, stop)
        try:
            yield
        finally:
            signal.signal(signal.SIGTERM, previous_handler)

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)

    def _save(self) -> None:
        if self._unsaved is None:
            return
        started = time.monotonic()
        entry = {"entry": self._job.entry()} if self._job.base else {}
        artifacts.write(self.path, self._unsaved() | entry)
        self._unsaved = None
        ended = time.monotonic()
        rest = (ended - started) / SHARE_OF_TIME
        self._due = ended + max(self._job.runtime.checkpoint_seconds, rest)
