"""Queries Slurm about its partitions and queue, and decides what a submission asks of it."""

import re
import subprocess
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

END_STATES = {
    *("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "OUT_OF_MEMORY"),
    *("PREEMPTED", "NODE_FAIL", "BOOT_FAIL", "DEADLINE"),
}
GONE = "no longer in the queue"
TIMEOUT_SECONDS = 60
CLUSTER_RESOURCES = ("cluster", "clusters", "slurm_cluster")
"""With one of these, a job goes to another cluster than the one that Slurm's commands describe."""
ON_GPU = "on_gpu"
"""The resource that is 1 for a job that is to get a GPU."""
FOR_GPU_JOBS = {
    "gpu_partition": "slurm_partition",
    "gpu_account": "slurm_account",
    "gpu_qos": "qos",
    "gpu_constraint": "constraint",
}
"""Our entries in a profile, each with the plugin's resource that it replaces in GPU jobs."""
GPU_RESOURCES = ("gpu", "gpu_model", "gpu_manufacturer", "cpus_per_gpu", "tasks_per_gpu")
NICE = 1000
"""How far a submission without a priority goes back in Slurm's queue."""


@dataclass(frozen=True)
class Policy:
    """Turns the resources that Snakemake has added up for a submission into a request to Slurm."""

    max_minutes: int
    for_gpu_jobs: Mapping[str, Any] = field(default_factory=dict)
    """The resources to override in GPU jobs, by the plugin's names."""
    has_priorities: bool = False
    """Whether some jobs, such as those of the paper's figures, are to run before others."""

    def request(self, resources: Mapping[str, Any], priority: int = 1) -> dict[str, Any]:
        """Returns the resources to ask for. A submission gets at most one GPU.

        Snakemake adds up the resources of jobs that run side by side, but takes the longest of
        their times. Jobs that share a GPU slow each other, so their time is multiplied here.
        """
        request = dict(resources)
        gpu_jobs = request.get(ON_GPU) or 0
        minutes = int(request.get("runtime") or self.max_minutes) * max(gpu_jobs, 1)
        request["runtime"] = min(minutes, self.max_minutes)
        if self.has_priorities and not priority:
            request["slurm_extra"] = f"--nice={NICE} {request.get('slurm_extra') or ''}".strip()
        has_gres = names_a_gpu(request.get("gres"))
        if not gpu_jobs:
            unwanted = [*GPU_RESOURCES, "gres"] if has_gres else GPU_RESOURCES
            return {name: value for name, value in request.items() if name not in unwanted}
        if has_gres:  # Slurm refuses a GPU that is asked for in two ways
            request = {k: v for k, v in request.items() if k not in ("gpu", "gpu_model")}
        elif gpu_jobs > 1:
            request["gpu"] = 1
        # `Resources.amounts` sees only the profile's default; this covers `set-resources` too.
        if cpus := request.pop("cpus_per_gpu", None):
            request["cpus_per_task"] = (
                cpus if cpus < 0 else max(cpus, request.get("cpus_per_task", 1))
            )
        return request | dict(self.for_gpu_jobs)


def names_a_gpu(gres: Any) -> bool:
    return "gpu" in str(gres or "")


class Partitions(NamedTuple):
    default: str
    with_gpus: set[str]


def partitions() -> Partitions | None:
    """Lists the cluster's partitions, or returns None if Slurm does not answer."""
    listing = _ask("sinfo", "--all", "--noheader", "--format=%P|%G")
    if not listing:
        return None
    rows = [line.strip().split("|") for line in listing.splitlines()]
    default = next((name.rstrip("*") for name, _ in rows if name.endswith("*")), "")
    return Partitions(default, {name.rstrip("*") for name, gres in rows if "gpu" in gres})


def has_accounting() -> bool:
    """Whether Slurm keeps accounting records. Without them, `sacct` runs but never sees a job."""
    settings = _ask("scontrol", "show", "config") or ""
    return bool(re.search(r"AccountingStorageType\s*=\s*\S*slurmdbd", settings))


def queued(job_name: str) -> list[str] | None:
    """Returns the ids of one run's jobs that have not ended, or None if Slurm does not answer."""
    states = _states(job_name)
    return (
        None
        if states is None
        else [job for job, state in states.items() if state not in END_STATES]
    )


class Queue:
    """Finds the jobs of one run that have ended, successfully or not."""

    def __init__(self, job_name: str) -> None:
        self._job_name = job_name
        self._seemed_over: set[str] = set()

    def ended(self, job_ids: Collection[str]) -> dict[str, str]:
        """Returns the states of the jobs that had ended at this poll and at the one before.

        One poll is not enough, since Slurm may be about to requeue a job.
        """
        listed = _states(self._job_name)
        if listed is None:
            return {}
        states = {job_id: listed.get(job_id, GONE) for job_id in job_ids}
        over = {job_id for job_id, state in states.items() if state in END_STATES or state == GONE}
        confirmed = over & self._seemed_over
        self._seemed_over = over
        return {job_id: states[job_id] for job_id in confirmed}


def _states(job_name: str) -> dict[str, str] | None:
    columns = ("--noheader", "--array", "--format=%i|%T")
    listing = _ask("squeue", "--all", "--states=all", f"--name={job_name}", *columns)
    if listing is None:
        return None
    return dict(line.strip().split("|") for line in listing.splitlines())


def _ask(*command: str) -> str | None:
    try:
        return subprocess.check_output(
            command, text=True, stderr=subprocess.DEVNULL, timeout=TIMEOUT_SECONDS
        )
    except (OSError, subprocess.SubprocessError):
        return None
