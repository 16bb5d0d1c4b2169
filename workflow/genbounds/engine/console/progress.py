"""Measures a run's progress, and shows it as a bar, as plain lines or as events for Python.

Progress is the share of the estimated time that is done, since counting jobs would mislead.
"""

import atexit
import json
import os
import sys
import time
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tqdm import tqdm

from genbounds.engine.cache import record_files
from genbounds.engine.cache.job import Job
from genbounds.engine.planning.costs import seconds

SECONDS_BETWEEN_LINES = 30
FOR_PYTHON = "GENBOUNDS_FOR_PYTHON"
"""The environment variable that is set in a run started by `genbounds.run`."""
EVENT = "\x02"
"""The character that begins a line of JSON in such a run's output."""


class Progress(NamedTuple):
    share: float
    elapsed: float

    def __str__(self) -> str:
        return describe(self.share, 1, self.elapsed)


def work(pending: Sequence[Job], scratch: Collection[str], has_gpus: bool) -> dict[Path, float]:
    """Returns the estimated seconds of work behind each output.

    An artifact of a `scratch` rule may go before it is seen, so it counts with a job that reads it.
    """
    readers = {need: job for job in pending for need in job.input_jobs() if need.rule in scratch}
    by_output: dict[Path, float] = {}
    for job in pending:
        output = readers.get(job, job).path
        by_output[output] = by_output.get(output, 0) + seconds(job, has_gpus)
    return by_output


def describe(done: float, total: float, elapsed: float) -> str:
    line = f"{done / total:.0%} of the work is done after {duration(elapsed)}"
    if done < 0.002 * total:
        return line
    return f"{line}; about {duration(elapsed * (total - done) / done)} left"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def share_done(output: Path) -> float:
    timing = record_files.read_timing(output)
    return timing.share if timing else 0


class ProgressMonitor:
    """Polls the outputs and the jobs' timing records, so it follows jobs on other machines too."""

    def __init__(self, work: Mapping[Path, float]) -> None:
        self._pending = dict(work)
        self._total = sum(work.values())
        self._started = time.monotonic()
        self.least_pause = 0.0
        """The wait that keeps polling to a hundredth of the time, on a slow file system too."""

    def look(self) -> Progress:
        before = time.monotonic()
        self._pending = {path: cost for path, cost in self._pending.items() if not path.exists()}
        left = sum(cost * (1 - share_done(path)) for path, cost in self._pending.items())
        now = time.monotonic()
        self.least_pause = min(100 * (now - before), 30)
        return Progress(1 - left / self._total if self._total else 1, now - self._started)


class Lines:
    """A display that prints the progress at every poll, to go with Snakemake's own output."""

    seconds_between_looks: float = SECONDS_BETWEEN_LINES

    def say(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)

    def show(self, progress: Progress) -> None:
        self.say(f"genbounds: {progress}")

    def close(self) -> None:
        pass

    def deliver(self, folder: Path, files: Sequence[str]) -> None:
        """Receives the files that a successful run's targets have written."""


class FewLines(Lines):
    """A display that prints the progress once per fifth of the work, and at least once an hour."""

    def __init__(self) -> None:
        self._last_shown = (0, 0)

    def show(self, progress: Progress) -> None:
        fifth_and_hour = (int(5 * progress.share), int(progress.elapsed / 3600))
        if fifth_and_hour != self._last_shown and progress.share < 1:
            self._last_shown = fifth_and_hour
            super().show(progress)


class Events(Lines):
    """A display that prints JSON events, for `genbounds.run` to read."""

    seconds_between_looks = 1

    def show(self, progress: Progress) -> None:
        self._send(share=progress.share)

    def deliver(self, folder: Path, files: Sequence[str]) -> None:
        self._send(share=1, folder=str(folder), files=files)

    def _send(self, **event: object) -> None:
        self.say(EVENT + json.dumps(event))


class Bar(Lines):
    seconds_between_looks = 1

    def __init__(self) -> None:
        layout = "|{bar:20}| {desc}"
        self._bar = tqdm(
            desc="planning", total=1, bar_format=layout, leave=False, dynamic_ncols=True
        )
        atexit.register(self.close)

    def say(self, text: str) -> None:
        self._bar.write(text, file=sys.stderr)

    def show(self, progress: Progress) -> None:
        self._bar.n = progress.share
        self._bar.set_description_str(str(progress))

    def close(self) -> None:
        self._bar.close()


def brief_display() -> Lines:
    if os.environ.pop(FOR_PYTHON, None):
        return Events()
    return Bar() if sys.stderr.isatty() and os.getenv("TERM") != "dumb" else FewLines()
