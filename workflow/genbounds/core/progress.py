"""A progress bar for the long calls of the Python API."""

import sys
from collections.abc import Iterable
from typing import Any

from tqdm import tqdm


def in_notebook() -> bool:
    return "ipykernel" in sys.modules


def is_interactive() -> bool:
    return in_notebook() or sys.stderr.isatty()


def progress(description: str, steps: Iterable[Any] | None = None, **options: Any) -> Any:
    """Make a bar that appears only if the work takes a while. A log gets an update now and then."""
    return tqdm(
        steps,
        description,
        file=sys.stdout if in_notebook() else sys.stderr,  # a notebook shows stderr as an alarm
        leave=in_notebook() or not is_interactive(),
        delay=0.5 if is_interactive() else 10,
        mininterval=0.2 if is_interactive() else 10,
        miniters=0,
        **options,
    )
