"""The state of an unfinished training, kept beside the artifact that it will become."""

import time
from collections.abc import Callable
from typing import Any

from genbounds.cache import artifacts
from genbounds.cache.job import Job


class Checkpoint:
    """Lives in the folder named by the job's key, so other settings never resume from it."""

    def __init__(self, job: Job) -> None:
        self.path = job.path.with_suffix(".checkpoint")
        self._interval = job.runtime.checkpoint_seconds
        self._saved = time.monotonic()

    def load(self) -> dict[str, Any] | None:
        return artifacts.read(self.path) if self.path.exists() else None

    def offer(self, contents: Callable[[], dict[str, Any]]) -> None:
        """Saves the contents if the last save is long enough ago."""
        if time.monotonic() - self._saved >= self._interval:
            artifacts.write(self.path, contents())
            self._saved = time.monotonic()

    def discard(self) -> None:
        self.path.unlink(missing_ok=True)
