"""The share of the work that is done, and the time left. Counting jobs would mislead.

Where a run's words go: a bar on a terminal, and plain lines elsewhere.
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

PLAIN_SECONDS = 30
FOR_PYTHON = "GENBOUNDS_FOR_PYTHON"
"""Is set in the environment of a run that `genbounds.run` follows."""
EVENT = "\x02"
"""Begins a line of JSON in such a run's output."""


class Progress(NamedTuple):
    share: float
    elapsed: float

    def __str__(self) -> str:
        return describe(self.share, 1, self.elapsed)


def work(pending: Sequence[Job], scratch: Collection[str], has_gpus: bool) -> dict[Path, float]:
    """The seconds that each output stands for.

    An artifact of a `scratch` rule may go before it is seen, so it counts with a job that reads it.
    """
    readers = {need: job for job in pending for need in job.earlier() if need.rule in scratch}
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


class Watch:
    """Looks at the outputs and the jobs' records, so it follows jobs on other machines too."""

    def __init__(self, work: Mapping[Path, float]) -> None:
        self._pending = dict(work)
        self._total = sum(work.values())
        self._started = time.monotonic()
        self.least_pause = 0.0
        """Keeps the looking to a hundredth of the time, on a slow file system too."""

    def look(self) -> Progress:
        before = time.monotonic()
        self._pending = {path: cost for path, cost in self._pending.items() if not path.exists()}
        left = sum(cost * (1 - share_done(path)) for path, cost in self._pending.items())
        now = time.monotonic()
        self.least_pause = min(100 * (now - before), 30)
        return Progress(1 - left / self._total if self._total else 1, now - self._started)


class Lines:
    """Says how far the run is at every look, as Snakemake's own output has room for that."""

    seconds_between_looks: float = PLAIN_SECONDS

    def say(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)

    def show(self, standing: Progress) -> None:
        self.say(f"genbounds: {standing}")

    def close(self) -> None:
        pass

    def deliver(self, folder: Path, files: Sequence[str]) -> None:
        """Is told what a successful run's targets have written."""


class FewLines(Lines):
    """Says how far the run is once in each fifth of the work, and at least once an hour."""

    def __init__(self) -> None:
        self._said = (0, 0)

    def show(self, standing: Progress) -> None:
        fifth_and_hour = (int(5 * standing.share), int(standing.elapsed / 3600))
        if fifth_and_hour != self._said and standing.share < 1:
            self._said = fifth_and_hour
            super().show(standing)


class Events(Lines):
    seconds_between_looks = 1

    def show(self, standing: Progress) -> None:
        self._send(share=standing.share)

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

    def show(self, standing: Progress) -> None:
        self._bar.n = standing.share
        self._bar.set_description_str(str(standing))

    def close(self) -> None:
        self._bar.close()


def brief_display() -> Lines:
    if os.environ.pop(FOR_PYTHON, None):
        return Events()
    return Bar() if sys.stderr.isatty() and os.getenv("TERM") != "dumb" else FewLines()
