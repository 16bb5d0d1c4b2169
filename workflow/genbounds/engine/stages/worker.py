"""Runs a job's stage on a device, with its own random numbers."""

import logging
import math
import time

import torch

from genbounds.core.devices import (
    repeatable,
    resolve_device,
    retry_on_oom,
    seed_global_generators,
    share_gpu,
    why_unusable,
)
from genbounds.core.digest import subseed
from genbounds.core.errors import InputError
from genbounds.core.system import peak_megabytes
from genbounds.core.training.loop import NotResumed
from genbounds.engine.cache import record_files
from genbounds.engine.cache.job import Job, resolve
from genbounds.engine.cache.reads import RECORDER
from genbounds.engine.stages.load_artifacts import initial_model, load_pool, weights_read

log = logging.getLogger("genbounds")


def set_up_and_run(job: Job, jobs_on_gpu: int) -> None:
    """Sets up torch and the device in a process of the workflow, and runs the job."""
    share_gpu(jobs_on_gpu or 1)
    torch.set_num_threads(job.threads)
    torch.set_flush_denormal(True)  # decaying momenta reach them, and slow a CPU many times over
    run(job, _device_of(job, is_given_gpu=jobs_on_gpu > 0))


def run(job: Job, device: torch.device) -> None:
    """Calls the job's function, and records what it read and how long it took."""
    for file in job.files.values():
        file.check_unchanged()
    if not job.base:
        RECORDER.stop()
    elif job.trains and "model" in job.files:
        model = initial_model(job.settings, load_pool(job.input("data").path), job.reloaded().files)
        RECORDER.add(weights_read(model, job.files["model"]))
        del model
    started = math.nan if job.checkpoint.exists() else time.monotonic()
    try:
        call(job, device)
    except NotResumed:
        log.info("starting again, since the checkpoint could not hold all that your code remembers")
        job.checkpoint.unlink()
        call(job.reloaded(), device)
    finally:
        RECORDER.stop()
    if "family" in job.files and not job.path.exists():
        family = job.files["family"].path
        raise InputError(f"{family}: the stage {job.rule} must end with job.write(...)")
    if job.folder:  # it is cached
        seconds = time.monotonic() - started
        record_files.write_timing(
            job.path, record_files.Timing(seconds=seconds, megabytes=peak_megabytes())
        )


def complete(job: Job, device: torch.device) -> None:
    """Runs the job and its inputs in this process, unless they are finished."""
    if not job.path.exists():
        for earlier in job.input_jobs():
            complete(earlier, device)
        job.path.parent.mkdir(parents=True, exist_ok=True)
        RECORDER.start()
        run(job, torch.device("cpu") if job.device == "cpu" else device)


@retry_on_oom
def call(job: Job, device: torch.device) -> None:
    """Calls the job's function. Unless it seeds them, torch's random numbers follow its key."""
    seed_global_generators(subseed(0, job.key, job.part), device)
    with repeatable(device):
        resolve(job.function)(job, device)


def _device_of(job: Job, is_given_gpu: bool) -> torch.device:
    device = resolve_device(job.device)
    if is_given_gpu and device.type == "cpu":
        raise InputError(
            f"this job was given a GPU, but {why_unusable(torch.device('cuda'))}. If the GPU is "
            "full or takes one process at a time, lower jobs_per_gpu. To do without a GPU, "
            "add --config device=cpu"
        )
    return device
