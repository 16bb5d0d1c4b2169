"""The errors that are shown to users without a traceback, and helpers for their messages."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path

Say = Callable[[str], None]
"""A callback that tells the user of a choice that was made."""


class InputError(ValueError):
    """A fault that the user can put right. The message names the cause and the remedy."""

    job_key = ""
    """The key of the job that was being checked, if a check raised the error."""


class DamagedError(InputError):
    """A file of genbounds' own is not as it was written."""

    def __init__(self, path: Path, fault: str) -> None:
        super().__init__(path, fault)
        self.path = path

    def __str__(self) -> str:
        return " ".join(map(str, self.args))


class Stopped(InputError):
    """The work was told to stop, and can resume."""


@contextmanager
def tagged_with_job(job_key: str) -> Iterator[None]:
    """Tag any `InputError` with the job's key, so that a failed check can name its cell."""
    try:
        yield
    except InputError as error:
        error.job_key = job_key
        raise


def suggest(word: str, choices: Iterable[str]) -> str:
    """Suggest the nearest of the choices or, when none is near, list all of them."""
    choices = list(choices)
    near = get_close_matches(word.lower(), choices, n=1)
    return f"did you mean '{near[0]}'?" if near else f"choose from {', '.join(choices)}"


def some(names: Sequence[str], most: int = 5) -> str:
    """List the first few names, and say how many more there are."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
