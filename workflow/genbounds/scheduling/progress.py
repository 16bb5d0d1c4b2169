"""The share of the work that is done, and the time left. Counting jobs would mislead."""

import threading
import time
from collections.abc import Callable, Mapping
from pathlib import Path

INTERVAL_SECONDS = 30


def describe(done: float, total: float, elapsed: float) -> str:
    line = f"{done / total:.0%} of the work is done after {_duration(elapsed)}"
    return f"{line}; about {_duration(elapsed * (total - done) / done)} left" if done else line


def _duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def watch(costs: Mapping[Path, float], say: Callable[[str], None]) -> None:
    """Watches for the outputs, so that it also follows jobs on other machines."""

    def follow() -> None:
        pending, total, started = dict(costs), sum(costs.values()), time.monotonic()
        while pending:
            time.sleep(INTERVAL_SECONDS)
            pending = {path: cost for path, cost in pending.items() if not path.exists()}
            say(describe(total - sum(pending.values()), total, time.monotonic() - started))

    threading.Thread(target=follow, daemon=True).start()
