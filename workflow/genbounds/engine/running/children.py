"""What every process that runs stages or the user's code has in common."""

import multiprocessing
import os
import pkgutil
import signal
import sys
import threading

from genbounds.core.errors import InputError
from genbounds.core.system import refuse_windows

ALLOCATOR = (
    "glibc.malloc.hugetlb=1",
    f"glibc.malloc.mmap_threshold={2**25}",
    f"glibc.malloc.trim_threshold={2**30}",
)
"""Huge pages, which stay in the process. Otherwise each step faults its activations in again."""


def begin_with(source: str) -> None:
    """Comes before the rest of the engine is imported. Later processes import from that folder."""
    try:
        refuse_windows()
    except InputError as error:
        sys.exit(f"genbounds: {error}")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [source, os.getenv("PYTHONPATH")]))


def set_environment() -> None:
    """For the processes that start from now on."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("GLIBC_TUNABLES", ":".join(ALLOCATOR))
    os.environ.setdefault("OBJC_DISABLE_INITIALIZE_FORK_SAFETY", "YES")  # macOS: for the checks
    os.environ.setdefault("PYTHONHASHSEED", "0")  # or a set of words has a new order in each run


def call_by_name(function: str, *arguments: object) -> None:
    """Calls `module:function` in a child, so that the scheduler need not import that module."""
    pkgutil.resolve_name(function)(*arguments)


def end_with_parent() -> None:
    """An orphan would wait for its job for ever, or go on beside the one that a restart begins."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # the fork server ignores it

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
