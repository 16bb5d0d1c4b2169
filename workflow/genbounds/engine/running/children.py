"""Sets up the child processes that run stages or the user's code."""

import multiprocessing
import os
import signal
import sys
import threading

from genbounds.core.errors import InputError
from genbounds.core.system import refuse_windows

MALLOC_TUNABLES = (
    "glibc.malloc.hugetlb=1",
    f"glibc.malloc.mmap_threshold={2**25}",
    f"glibc.malloc.trim_threshold={2**30}",
)
"""Makes malloc use and keep huge pages. Otherwise each step faults its activations in again."""


def set_up_imports(source: str) -> None:
    """Refuses Windows and puts `source` on PYTHONPATH. Call it before importing the engine."""
    try:
        refuse_windows()
    except InputError as error:
        sys.exit(f"genbounds: {error}")
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [source, os.getenv("PYTHONPATH")]))


def set_environment() -> None:
    """Sets default environment variables for the processes that start from now on."""
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("GLIBC_TUNABLES", ":".join(MALLOC_TUNABLES))
    os.environ.setdefault("OBJC_DISABLE_INITIALIZE_FORK_SAFETY", "YES")  # macOS: for the checks
    os.environ.setdefault("PYTHONHASHSEED", "0")  # or a set of strings has a new order in each run


def end_with_parent() -> None:
    """Makes this process exit when its parent does.

    An orphan would wait for its job for ever, or run beside the one that a restart begins.
    """
    signal.signal(signal.SIGTERM, signal.SIG_DFL)  # the fork server ignores it

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
