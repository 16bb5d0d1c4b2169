"""A process that imports torch once, and runs the checks before a run in forks of itself.

It imports less than the jobs' fork server does, since a run with nothing to do waits for it.
"""

import atexit
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any, Self

from genbounds.core.errors import InputError
from genbounds.engine.cache.job import resolve
from genbounds.engine.config.user_files import pickled
from genbounds.engine.running.children import end_with_parent, set_environment


class CheckProcess:
    """It starts at the first call, so a study that needs no check never waits."""

    def __enter__(self) -> Self:
        self._pool: ProcessPoolExecutor | None = None
        return self

    def __exit__(self, *_: object) -> None:
        if self._pool:
            self._pool.shutdown(wait=False, cancel_futures=True)

    def call(self, function: str, argument: object) -> Any:
        """Calls the function, named as `module:function`, with the argument pickled."""
        if not self._pool:
            set_environment()
            self._pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _prepare)
        try:
            return self._pool.submit(_in_a_fork, function, pickled(argument)).result()
        except BrokenProcessPool:
            raise InputError(
                "the process that checks your data and models before a run was killed, perhaps "
                "for its memory; it holds one data set and one model at a time"
            ) from None


def _prepare() -> None:
    """What the user's functions print, they print again in the jobs."""
    end_with_parent()
    atexit.register(os._exit, 0)  # torch takes a second to unload
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)


def _in_a_fork(function: str, pickled_argument: bytes) -> Any:
    """Nothing that the user's code leaves behind reaches the next check."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork"), end_with_parent) as pool:
        return pool.submit(resolve(function), pickled_argument).result()
