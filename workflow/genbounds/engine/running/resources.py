"""Decides each job's resources, and which jobs share one submission to a cluster."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from genbounds.core.errors import InputError
from genbounds.core.settings.base import Count, check
from genbounds.engine.adapter import slurm
from genbounds.engine.adapter.session import Session
from genbounds.engine.adapter.slurm import FOR_GPU_JOBS, ON_GPU, Policy, names_a_gpu
from genbounds.engine.cache.job import Job
from genbounds.engine.planning import costs
from genbounds.engine.planning.family import Stage
from genbounds.engine.planning.graph import Graph
from genbounds.engine.planning.plan import Plan
from genbounds.engine.running.processes import Processes

BATCH_SECONDS = 3600
"""Jobs are batched until they are expected to take this long."""
MAX_BATCH_JOBS = 60
START_MINUTES = 10
"""The time for a submission to start. Its jobs share it, but any one may be submitted alone."""
MIN_START_MINUTES = 2
TIME_MARGIN = 3
DEFAULT_MAX_MINUTES = 24 * 60
HAS_GPUS = "GENBOUNDS_CLUSTER_HAS_GPUS"
"""The environment variable that tells a cluster's jobs whether the login node found GPUs."""
TURN = "turn"
"""A submission has `jobs_per_gpu` turns. A GPU job takes one, and any other job takes them all."""

Chain = list[Job]
"""A job, and those that follow it."""
Amount = Callable[[Job, int], Any]
"""Gives the amount of a resource, from a job and the number of its attempt."""


@dataclass(frozen=True)
class Batch:
    """Jobs that run one after another, on one device."""

    name: str
    seconds: Mapping[Job, float]
    """The longest that each of its unfinished jobs should take."""

    def minutes(self, job: Job, attempt: int, limit: int) -> int:
        """Returns a job's share of the time: at least a minute, and all fit in the limit."""
        start = max(START_MINUTES / len(self.seconds), MIN_START_MINUTES)
        wanted = {
            one: attempt * (start + TIME_MARGIN * s / 60) - 1 for one, s in self.seconds.items()
        }
        scale = min(1, (limit - len(wanted)) / sum(wanted.values()))
        return 1 + int(wanted[job] * scale)


class Resources:
    def __init__(self, plan: Plan, session: Session, processes: Processes) -> None:
        self._plan = plan
        self._session = session
        self._processes = processes

    @property
    def on_cluster(self) -> bool:
        return not (self._session.is_main and self._session.is_local)

    @cached_property
    def has_gpus(self) -> bool:
        """Whether a GPU is usable. A cluster is taken to have one, unless Slurm lists none."""
        if not self.on_cluster:
            return not all(self._processes.gpu_errors)
        if self._session.is_main:
            found = self._partitions is None or self._partitions.with_gpus
            os.environ[HAS_GPUS] = "yes" if found else ""
        return bool(os.environ.get(HAS_GPUS))

    def gets_gpu(self, job: Job) -> bool:
        return job.device != "cpu" and self.has_gpus

    def amounts(self) -> dict[str, Amount]:
        has_gres = names_a_gpu(self._session.default_resource("gres"))
        is_main = self._session.is_main  # within a submission, the jobs share its one GPU
        amounts: dict[str, Amount] = {
            "mem_mb": lambda job, attempt: attempt * job.cost.megabytes,
            "runtime": self._minutes,
            "gpu": lambda job, attempt: int(is_main and self.gets_gpu(job) and not has_gres),
            ON_GPU: lambda job, attempt: int(is_main and self.gets_gpu(job)),
            TURN: self._turns,
        }
        # `Policy.request` only reaches sbatch. Without this, srun would give a GPU job one core.
        if cpus := self._session.default_resource("cpus_per_gpu"):
            wanted = check(int, cpus, "cpus_per_gpu in the profile")
            amounts["cpus_per_task"] = lambda job, attempt: (
                max(job.threads, wanted) if self.gets_gpu(job) else job.threads
            )
        if self._processes.slots:
            amounts["gpu_slots"] = lambda job, attempt: int(
                self.gets_gpu(job) and not self.on_cluster
            )
        return amounts

    def group(self, job: Job) -> str | None:
        """Returns the name of the job's batch, if it shares one."""
        batch = self._batches.get(job.path) if self.on_cluster else None
        is_shared = batch is not None and (len(batch.seconds) > 1 or not self._session.is_main)
        return batch.name if batch and is_shared else None

    def declare(self) -> None:
        """Gives Snakemake the cluster's limits and batches. Must come before it forms groups."""
        if self.on_cluster:
            self._session.limit(TURN, self._plan.graph.runtime.jobs_per_gpu)
            self._session.set_slurm_policy(self._policy)
            self._session.join_groups({batch.name for batch in self._batches.values()})

    def check_gpus(self, pending: Iterable[Job]) -> list[str]:
        """Refuses a named device of this machine that does not work. Returns notices."""
        if self.on_cluster or all(job.device == "cpu" for job in pending):
            return []
        device = self._plan.graph.runtime.device
        reasons = list(dict.fromkeys(filter(None, self._processes.gpu_errors)))
        if reasons and not self.has_gpus and device != "auto":
            raise InputError(f"device: {device} is not available; {reasons[0]}")
        outcome = "a GPU is left out" if self.has_gpus else "every job runs on the CPU"
        return [f"{outcome}, because {reason}" for reason in reasons]

    def check_cluster(self) -> list[str]:
        """Refuses requests that Slurm would reject. Returns notices."""
        partitions = self._partitions
        if partitions is None:
            return []
        device = self._plan.graph.runtime.device
        if not partitions.with_gpus and device.startswith("cuda"):
            raise InputError(f"device: {device}, but this cluster lists no GPU; set device to auto")
        if not partitions.with_gpus and device == "auto":
            return ["this cluster lists no GPU, so every job runs on CPUs"]
        for named in self._session.partitions_of_gpu_jobs(self._policy):
            if not partitions.with_gpus.intersection((named or partitions.default).split(",")):
                raise InputError(
                    f"the partition {named or partitions.default} has no GPUs. Under "
                    "default-resources in the profile, set gpu_partition to one of "
                    f"{', '.join(sorted(partitions.with_gpus))}; or add --config device=cpu"
                )
        return []

    @cached_property
    def _partitions(self) -> slurm.Partitions | None:
        return slurm.partitions() if self._session.submits_to_slurm else None

    @cached_property
    def _max_minutes(self) -> int:
        given = self._session.default_resource("max_minutes") or DEFAULT_MAX_MINUTES
        return check(Count, given, "max_minutes in the profile")

    @cached_property
    def _policy(self) -> Policy:
        given = {
            theirs: self._session.default_resource(ours) for ours, theirs in FOR_GPU_JOBS.items()
        }
        for_gpu_jobs = {name: str(one) for name, one in given.items() if one}
        return Policy(self._max_minutes, for_gpu_jobs, bool(self._plan.graph.priorities))

    @cached_property
    def _batches(self) -> dict[Path, Batch]:
        plan = self._plan
        return batches_of(plan.graph, plan.stages, self.has_gpus, self._max_minutes)

    def _turns(self, job: Job, attempt: int) -> int:
        if not self.on_cluster:
            return 0
        return 1 if self.gets_gpu(job) else self._plan.graph.runtime.jobs_per_gpu

    def _minutes(self, job: Job, attempt: int) -> int:
        batch = self._batches.get(job.path) if self.on_cluster else None
        if batch is None or job not in batch.seconds:
            batch = _batch_of_one(job, self.has_gpus)
        return batch.minutes(job, attempt, self._max_minutes)


def batches_of(
    graph: Graph, stages: Mapping[str, Stage], has_gpus: bool, limit: int
) -> dict[Path, Batch]:
    """Groups the jobs into batches of at most `limit` minutes, and returns them by job output.

    A batch has the parts of one stage, so no two batches wait for each other.
    """
    chains = _chains(graph, stages)
    seconds = {job: costs.seconds(job, has_gpus) * job.cost.stretch for job in graph.jobs.values()}
    max_seconds = min(BATCH_SECONDS, 60 * limit / TIME_MARGIN)
    by_output: dict[Path, Batch] = {}
    gathering: dict[str, list[Job]] = {}
    for job in graph.jobs.values():
        if name := stages[job.rule].gathers:
            gathering.setdefault(job.inputs[name][0].key, []).append(job)
    for siblings in graph.siblings:
        heads = [job for job in siblings if job in chains and job.path not in by_output]
        batches = list(_pack([chains[job] for job in heads], seconds, max_seconds, limit))
        if len(batches) == 1:
            keys = dict.fromkeys(job.key for job in batches[0])
            whole = batches[0] + [job for key in keys for job in gathering.get(key, ())]
            if (
                len(whole) <= min(MAX_BATCH_JOBS, limit)
                and sum(seconds[job] for job in whole) <= max_seconds
            ):
                batches = [whole]
        for jobs in batches:
            unfinished = {job: seconds[job] for job in jobs if not job.path.exists()}
            batch = Batch(f"{jobs[0].rule}_{jobs[0].key}_{jobs[0].part}", unfinished)
            by_output |= dict.fromkeys((job.path for job in jobs), batch)
    return by_output


def _batch_of_one(job: Job, has_gpus: bool) -> Batch:
    return Batch("", {job: costs.seconds(job, has_gpus) * job.cost.stretch})


def _chains(graph: Graph, stages: Mapping[str, Stage]) -> dict[Job, Chain]:
    """Returns the chains of jobs that follow one another, by their first jobs."""
    head_of: dict[Job, Job] = {}
    chains: dict[Job, Chain] = {}
    for job in graph.jobs.values():
        follows = stages[job.rule].follows
        head_of[job] = head_of[job.input(follows)] if follows else job
        chains.setdefault(head_of[job], []).append(job)
    return chains


def _pack(
    chains: Sequence[Chain], seconds: Mapping[Job, float], max_seconds: float, limit: int
) -> Iterator[list[Job]]:
    """Packs chains into batches. Each job needs a minute of the limit, so a long chain is cut."""
    max_jobs = min(MAX_BATCH_JOBS, limit)
    jobs: list[Job] = []
    for chain in chains:
        together = jobs + chain
        is_too_long = sum(seconds[job] for job in together) > max_seconds
        if jobs and (is_too_long or len(together) > max_jobs):
            yield jobs
            together = chain
        if len(together) > max_jobs:
            yield from ([job] for job in together)
            together = []
        jobs = together
    if jobs:
        yield jobs
