"""Gives each job a process of its own, forked from one server that has imported torch once."""

import multiprocessing
import os
import queue
import shutil
import subprocess
import threading
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import cache

from genbounds.cache.job import Job
from genbounds.config.study import Runtime
from genbounds.errors import InputError
from genbounds.scheduling import resources

# Without snakemake.cli, each child would import it again as its main module. The first backward
# pass with given output gradients imports symbolic_shapes. CUDA and users' files stay out.
PRELOAD = ["snakemake.cli", "torch.fx.experimental.symbolic_shapes"] + [
    f"genbounds.stages.{name}"
    for name in ("worker", "checks", "trainings", "estimation", "cached_cell", "summarising")
]


@cache
def local_gpus() -> list[str]:
    """This machine's visible cards, found without importing torch."""
    if not shutil.which("nvidia-smi"):
        return []
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [name for name in visible.split(",") if name not in ("", "-1")]
    query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    listed = subprocess.run(query, capture_output=True, text=True, check=False)
    return [] if listed.returncode else listed.stdout.split()


def _end_with_parent() -> None:
    """An orphan would wait for its job for ever, or go on beside the one that a restart begins."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _execute(job: Job, device: str, gpu: str | None) -> None:
    from genbounds.stages.worker import execute

    execute(job, device, gpu)


class Processes:
    def __init__(self, runtime: Runtime, on_cluster: bool) -> None:
        """On a cluster the scheduler hands out the cards; otherwise this does."""
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        self._context = multiprocessing.get_context("forkserver")
        self._context.set_forkserver_preload(
            PRELOAD + ([] if on_cluster else ["genbounds.stages.reports"])
        )
        cards: list[str | None] = [] if on_cluster or runtime.device == "cpu" else [*local_gpus()]
        if cards and ":" in runtime.device:
            cards = [None]  # the job sees every card, and takes the one that is named
        self.slots = len(cards) * runtime.jobs_per_gpu
        self._free: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        for card in cards * runtime.jobs_per_gpu:
            self._free.put(card)

    def takes_slot(self, job: Job) -> bool:
        return self.slots > 0 and resources.device(job) != "cpu"

    def run(self, job: Job) -> None:
        gpu = self._free.get() if self.takes_slot(job) else None
        try:
            with ProcessPoolExecutor(1, self._context, _end_with_parent) as pool:
                pool.submit(_execute, job, resources.device(job), gpu).result()
        except BrokenProcessPool:
            raise InputError(f"the job for {job.path} was killed, perhaps for its memory") from None
        finally:
            if self.takes_slot(job):
                self._free.put(gpu)
