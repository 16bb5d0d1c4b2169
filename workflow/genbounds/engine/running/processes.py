"""Runs the jobs in processes forked from one server, which has imported torch once."""

import multiprocessing
import multiprocessing.util
import os
import queue
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from genbounds.core.errors import InputError
from genbounds.engine.adapter.session import MAIN_MODULE
from genbounds.engine.cache.job import Job, resolve
from genbounds.engine.config.study import Runtime
from genbounds.engine.config.user_files import pickled
from genbounds.engine.planning.plan import Drawing
from genbounds.engine.running import gpus
from genbounds.engine.running.children import end_with_parent, set_environment

EXECUTE = "genbounds.engine.stages.process:execute"
WORKER = "genbounds.engine.stages.worker"
TORCH_COMPILER = "torch._dynamo"
"""Torch imports it only when an optimiser first needs it, which takes seconds."""
FIRST_IMPORT = "genbounds.engine.running.quick_start"
LAST_IMPORT = "genbounds.engine.running.fork_server"
MAX_TMPDIR_LENGTH = 70
"""The server's socket lies 32 characters below it, and on macOS a socket's path may have 103."""
SHORT_SECONDS = 5
"""A fork, and torch's first calls in it, cost too much beside a job that takes less than this."""


class Processes:
    """Gives each job a process and, if it needs one, a GPU. On a cluster, Slurm assigns the GPUs.

    Short CPU jobs reuse a process, unless the study runs the user's code, which might leave state
    behind in it. Every other job has a process of its own.
    """

    def __init__(
        self,
        runtime: Runtime,
        on_cluster: bool,
        jobs: Iterable[Job] = (),
        runs_user_code: bool = True,
    ) -> None:
        set_environment()
        self._runs_user_code = runs_user_code
        self._idle: queue.SimpleQueue[ProcessPoolExecutor] = queue.SimpleQueue()
        _make_socket_folder()
        # On macOS, a fork may crash in the system's own libraries.
        method = "spawn" if sys.platform == "darwin" else "forkserver"
        self._context: Any = multiprocessing.get_context(method)
        self.expect(jobs)
        self._runtime = runtime
        self._probe_lock = threading.Lock()
        self._gpus = [] if on_cluster else _gpus_for(runtime.device)
        self.slots = len(self._gpus) * runtime.jobs_per_gpu
        """How many GPU jobs can run at once, if every GPU works."""

    def expect(self, jobs: Iterable[Job]) -> None:
        """Has the server preload the modules that these jobs need, unless it has started already.

        CUDA and the user's files stay out of it.
        """
        names = {EXECUTE}
        for job in jobs:
            is_drawing = isinstance(job.settings, Drawing)
            functions = [job.function, job.settings.draw if is_drawing else WORKER]
            names.update(f for f in functions if isinstance(f, str) and f.startswith("genbounds."))
        modules = {name.partition(":")[0] for name in names}
        if self._runs_user_code:  # or each job's process would import them again
            modules |= {WORKER, TORCH_COMPILER}
        if Path(sys.argv[0]).name == "snakemake":  # each child imports the main module
            modules.add(MAIN_MODULE)
        self._context.set_forkserver_preload([FIRST_IMPORT, *sorted(modules), LAST_IMPORT])

    @cached_property
    def gpu_errors(self) -> list[str]:
        """For each GPU, why torch cannot use it; empty if it can. Finding out takes seconds."""
        device = "cuda" if self._runtime.device == "auto" else self._runtime.device
        with ThreadPoolExecutor() as threads:
            return list(threads.map(partial(gpus.why_unusable, device), self._gpus))

    @cached_property
    def _free(self) -> queue.SimpleQueue[str | None]:
        free: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        working = [gpu for gpu, why in zip(self._gpus, self.gpu_errors, strict=True) if not why]
        for gpu in working * self._runtime.jobs_per_gpu:
            free.put(gpu)
        return free

    def takes_slot(self, job: Job) -> bool:
        return job.device != "cpu" and not all(self.gpu_errors)

    def run(self, job: Job, is_given_gpu: bool = False) -> None:
        """Runs a job and waits for it. `is_given_gpu` says that a cluster allocated it a GPU."""
        with self._probe_lock:
            free = self._free if self.takes_slot(job) else None
        gpu = free.get() if free else None
        jobs_on_gpu = self._runtime.jobs_per_gpu if free or is_given_gpu else 0
        try:
            with self._process_for(job) as pool:
                pool.submit(resolve(EXECUTE), pickled(job), gpu, jobs_on_gpu).result()
        except (BrokenProcessPool, EOFError, ConnectionError):  # or the server itself has ended
            raise InputError(
                f"the job for {job.path} was killed, perhaps for lack of memory"
            ) from None
        finally:
            if free:
                free.put(gpu)

    @contextmanager
    def _process_for(self, job: Job) -> Iterator[ProcessPoolExecutor]:
        """Yields a pool of one process. One in which a job has failed is not reused."""
        is_short = job.cost.seconds < SHORT_SECONDS
        is_plain = job.device == "cpu" and job.threads == 1
        if self._runs_user_code or not (is_short and is_plain):
            with self._new_process() as pool:
                yield pool
            return
        try:
            pool = self._idle.get_nowait()
        except queue.Empty:
            pool = self._new_process()
        try:
            yield pool
        except BaseException:
            pool.shutdown()
            raise
        self._idle.put(pool)

    def _new_process(self) -> ProcessPoolExecutor:
        return ProcessPoolExecutor(1, self._context, end_with_parent)


def _gpus_for(device: str) -> list[str | None]:
    """Lists the GPUs to assign. With None, a job sees them all and takes the named one."""
    if device in ("auto", "cuda") and gpus.listed():
        return [*gpus.listed()]
    return [] if device in ("auto", "cpu") else [None]


def _make_socket_folder() -> None:
    """Makes the folder for the fork server's socket, in /tmp if TMPDIR is too long for one."""
    usual = tempfile.gettempdir()
    if len(os.fsencode(usual)) > MAX_TMPDIR_LENGTH:
        tempfile.tempdir = "/tmp"
        multiprocessing.util.get_temp_dir()
        tempfile.tempdir = usual
