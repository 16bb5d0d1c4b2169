"""What a job's own process does around its stage."""

import logging
import os
import resource
import time
from importlib import import_module

import torch

from genbounds.cache.job import Job
from genbounds.config.user_files import UserFile
from genbounds.errors import InputError

MODULES = {
    "prepare": "preparation",
    "preflight": "checks",
    "train": "trainings",
    "langevin": "trainings",
    "hessian_trace": "estimation",
    "cross_losses": "estimation",
    "ihvp": "estimation",
    "bound": "estimation",
    "user_bound": "cached_cell",
    "audit_split": "auditing",
    "audit_rounding": "auditing",
    "rates": "convex",
    "summary": "summarising",
    "report": "reports",
}
log = logging.getLogger("genbounds")


def execute(job: Job, device: str, gpu: str | None = None) -> None:
    """Runs in a fresh process. `gpu` is the one card that it may see."""
    if gpu is not None:
        os.environ["CUDA_VISIBLE_DEVICES"] = gpu
    torch.set_num_threads(job.threads)
    torch.set_flush_denormal(True)  # decaying momenta reach them, and slow a CPU many times over
    _log_to(job)
    started = time.monotonic()
    try:
        for file in job.files.values():
            if UserFile.at(file.path, file.function) != file:
                raise InputError(f"{file.path} changed after this run began; run it again")
        stage = getattr(import_module(f"genbounds.stages.{MODULES[job.rule]}"), job.rule)
        stage(job, resolve_device(device))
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
