"""What a job's process does around its stage."""

import logging
import math
import os
import pickle
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch

from genbounds.core.devices import obstacle, repeatable, resolve_device, seed_global_generators
from genbounds.core.digest import subseed
from genbounds.core.errors import DamagedError, InputError
from genbounds.core.memory import halving, share_card
from genbounds.core.platforms import peak_megabytes
from genbounds.core.training.loop import NotResumed
from genbounds.engine.cache import artifacts, timings
from genbounds.engine.cache.job import Job, resolve, with_ancestors
from genbounds.engine.cache.recorder import RECORDER
from genbounds.engine.config.user_files import place_in
from genbounds.engine.stages.opening import initial_model, open_pool, weights_read

log = logging.getLogger("genbounds")


def execute(pickled_job: bytes, gpu: str | None = None, is_given_gpu: bool = False) -> None:
    """Runs a job in a forked process. `gpu` is the one card that it may see."""
    if gpu is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpu
    RECORDER.start()
    job: Job = pickle.loads(pickled_job)  # may run the user's file, so it follows the card's choice
    share_card(1 if is_given_gpu else job.runtime.jobs_per_gpu)
    torch.set_num_threads(job.threads)
    torch.set_flush_denormal(True)  # decaying momenta reach them, and slow a CPU many times over
    with _logged(job):
        try:
            run(job, _device_of(job, is_given_gpu))
        except Exception as error:
            log.exception("failed")
            if isinstance(error, DamagedError) and error.path.suffix == ".safetensors":
                raise _set_aside(error.path) from error
            if isinstance(error, InputError):
                raise
            raise InputError(_in_one_line(job, error)) from error


def run(job: Job, device: torch.device) -> None:
    """Calls the job's function. Unless it seeds them, torch's random numbers follow its key."""
    for file in job.files.values():
        file.check_unchanged()
    if not job.base:
        RECORDER.stop()
    elif job.trains and "model" in job.files:
        model = initial_model(job.settings, open_pool(job.input("data").path), job.afresh().files)
        RECORDER.add(weights_read(model, job.files["model"]))
        del model
    started = math.nan if job.checkpoint.exists() else time.monotonic()
    try:
        call(job, device)
    except NotResumed:
        log.info("starting again, since the checkpoint could not hold all that your code remembers")
        job.checkpoint.unlink()
        call(job.afresh(), device)
    finally:
        RECORDER.stop()
    if "family" in job.files and not job.path.exists():
        family = job.files["family"].path
        raise InputError(f"{family}: the stage {job.rule} must end with job.write(...)")
    if job.folder:  # it is cached
        seconds = time.monotonic() - started
        timings.write(job.path, timings.Timing(seconds=seconds, megabytes=peak_megabytes()))


def complete(job: Job, device: torch.device) -> None:
    """Runs the job and its inputs in this process, unless they are finished."""
    if not job.path.exists():
        for earlier in job.earlier():
            complete(earlier, device)
        job.path.parent.mkdir(parents=True, exist_ok=True)
        RECORDER.start()
        run(job, torch.device("cpu") if job.device == "cpu" else device)


@halving
def call(job: Job, device: torch.device) -> None:
    seed_global_generators(subseed(0, job.key, job.part), device)
    with repeatable(device):
        resolve(job.function)(job, device)


def _set_aside(path: Path) -> InputError:
    with suppress(FileNotFoundError):  # another job met it first
        artifacts.set_aside(path, artifacts.DAMAGED)
    return InputError(f"{path} was damaged, and is set aside. The same command computes it again")


def _in_one_line(job: Job, error: Exception) -> str:
    """With the user's line that led to it. The log has the traceback."""
    files = [file for one in with_ancestors([job]) for file in one.files.values() if file.function]
    parts = [place_in(files, error), type(error).__name__, str(error)]
    return ": ".join(filter(None, parts))


def _device_of(job: Job, is_given_gpu: bool) -> torch.device:
    device = resolve_device(job.device)
    if is_given_gpu and device.type == "cpu":
        raise InputError(
            f"this job was given a GPU, but {obstacle(torch.device('cuda'))}. To do without a "
            "GPU, add --config device=cpu"
        )
    return device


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
