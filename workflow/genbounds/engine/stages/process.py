"""Runs a job in its process, with a log file and with errors reduced to one line.

It does not import torch, for which a figure would wait longer than it takes to draw.
"""

import logging
import os
import pickle
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from genbounds.core.errors import DamagedError, InputError
from genbounds.engine.cache import artifacts
from genbounds.engine.cache.job import Job, resolve, with_ancestors
from genbounds.engine.cache.reads import RECORDER
from genbounds.engine.config.user_files import place_in
from genbounds.engine.planning.plan import Drawing

log = logging.getLogger("genbounds")


def execute(pickled_job: bytes, gpu: str | None, jobs_on_gpu: int) -> None:
    """Runs a job in a forked process. `gpu` is the one GPU that it may see.

    `jobs_on_gpu` is how many jobs may share the GPU that this one was given, and 0 without one.
    """
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        if gpu is not None:
            os.environ["CUDA_VISIBLE_DEVICES"] = gpu
        RECORDER.start()
        job: Job = pickle.loads(pickled_job)  # may run the user's file, so the GPU is set first
        with _logged(job), _errors_in_one_line(job):
            if _needs_torch(job):
                resolve("genbounds.engine.stages.worker:set_up_and_run")(job, jobs_on_gpu)
            else:
                RECORDER.stop()
                resolve(job.function)(job, None)
    finally:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # between jobs, it would print a traceback


def _needs_torch(job: Job) -> bool:
    """Whether a job needs torch. All do, except a built-in drawing that does not import it."""
    if not isinstance(job.settings, Drawing) or not isinstance(job.settings.draw, str):
        return True
    resolve(job.settings.draw)
    return "torch" in sys.modules


@contextmanager
def _errors_in_one_line(job: Job) -> Iterator[None]:
    """Turns an error into one line that points into the user's code. The log has the traceback."""
    try:
        yield
    except Exception as error:
        log.exception("failed")
        if isinstance(error, DamagedError) and error.path.suffix == ".safetensors":
            raise _set_aside(error.path) from error
        if isinstance(error, InputError):
            raise
        files = [f for one in with_ancestors([job]) for f in one.files.values() if f.function]
        parts = [place_in(files, error), type(error).__name__, str(error)]
        raise InputError(": ".join(filter(None, parts))) from error


def _set_aside(path: Path) -> InputError:
    with suppress(FileNotFoundError):  # another job found it first
        artifacts.set_aside(path, artifacts.DAMAGED)
    return InputError(f"{path} was damaged, and is set aside. The same command computes it again")


@contextmanager
def _logged(job: Job) -> Iterator[None]:
    """Sends the log to the job's file."""
    logging.raiseExceptions = False  # a full disk is reported once, by the artifact
    job.log.parent.mkdir(parents=True, exist_ok=True)
    handler = logging.FileHandler(job.log, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        log.info("started")
        yield
        log.info("finished")
    finally:
        log.removeHandler(handler)
        with suppress(OSError):  # a full disk again
            handler.close()
