"""What a job's own process does around its stage."""

import logging
import os
import pickle
import resource
import time

import torch

from genbounds.cache.job import Job, resolve
from genbounds.digest import subseed
from genbounds.errors import InputError

log = logging.getLogger("genbounds")


def execute(pickled_job: bytes, gpu: str | None = None) -> None:
    """Runs a job in a fresh process. `gpu` is the one card that it may see."""
    if gpu is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpu
    job: Job = pickle.loads(pickled_job)  # may run the user's file, so it follows the card's choice
    torch.set_num_threads(job.threads)
    torch.set_flush_denormal(True)  # decaying momenta reach them, and slow a CPU many times over
    _log_to(job)
    started = time.monotonic()
    try:
        run(job, resolve_device(job.device))
    except Exception:
        log.exception("failed")
        raise
    usage = resource.getrusage(resource.RUSAGE_SELF)
    log.info(
        "done in %.2f s, with %.2f s of CPU time and a peak of %d MB",
        time.monotonic() - started,
        usage.ru_utime + usage.ru_stime,
        usage.ru_maxrss // 1024,
    )


def run(job: Job, device: torch.device) -> None:
    """Calls the job's function. Unless it seeds them, torch's random numbers follow its key."""
    for file in job.files.values():
        file.check_unchanged()
    torch.default_generator.manual_seed(subseed(0, job.key, job.part))
    resolve(job.function)(job, device)
    if "family" in job.files and not job.path.exists():
        family = job.files["family"].path
        raise InputError(f"{family}: the stage {job.rule} must end with job.write(...)")


def resolve_device(name: str) -> torch.device:
    if name == "cpu":
        return torch.device("cpu")
    count = torch.cuda.device_count()
    if name == "auto":
        return torch.device("cuda" if count else "cpu")
    if int(name.partition(":")[2] or 0) >= count:
        raise InputError(f"device: {name} is not available; this machine has {count} CUDA devices")
    return torch.device(name)


def _log_to(job: Job) -> None:
    logging.raiseExceptions = False  # a full disk is reported once, by the artifact
    handler = logging.FileHandler(job.log, encoding="utf-8")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s"))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
