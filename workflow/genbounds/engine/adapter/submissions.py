"""What one submission asks of Slurm, given the resources that Snakemake has added up for it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

ON_GPU = "on_gpu"
"""The resource that is 1 for a job that is to get a GPU."""
FOR_GPU_JOBS = {
    "gpu_partition": "slurm_partition",
    "gpu_account": "slurm_account",
    "gpu_qos": "qos",
    "gpu_constraint": "constraint",
}
"""Our entries of a profile, with the plugin's resources that they replace in GPU jobs."""
NICE = 1000
"""How far a submission without a priority goes back in Slurm's queue."""
GPU_WORDS = ("gpu", "gpu_model", "gpu_manufacturer", "cpus_per_gpu", "tasks_per_gpu")


@dataclass(frozen=True)
class Policy:
    max_minutes: int
    for_gpu_jobs: Mapping[str, Any] = field(default_factory=dict)
    """By the plugin's names."""
    has_priorities: bool = False
    """Some of the study's jobs, such as those of the paper's figures, are to run before others."""

    def request(self, resources: Mapping[str, Any], priority: int = 1) -> dict[str, Any]:
        """Returns the resources to ask for. A submission gets at most one GPU.

        Snakemake adds up the resources of jobs that run side by side, but takes the longest of
        their times. Jobs that share a GPU slow each other, so their time is multiplied here.
        """
        asked = dict(resources)
        sharing = asked.get(ON_GPU) or 0
        minutes = int(asked.get("runtime") or self.max_minutes) * max(sharing, 1)
        asked["runtime"] = min(minutes, self.max_minutes)
        if self.has_priorities and not priority:
            asked["slurm_extra"] = f"--nice={NICE} {asked.get('slurm_extra') or ''}".strip()
        has_gres = names_a_gpu(asked.get("gres"))
        if not sharing:
            unwanted = [*GPU_WORDS, "gres"] if has_gres else GPU_WORDS
            return {name: value for name, value in asked.items() if name not in unwanted}
        if has_gres:  # Slurm refuses a GPU that is asked for in two ways
            asked = {k: v for k, v in asked.items() if k not in ("gpu", "gpu_model")}
        elif sharing > 1:
            asked["gpu"] = 1
        if cpus := asked.pop("cpus_per_gpu", None):
            asked["cpus_per_task"] = cpus if cpus < 0 else max(cpus, asked.get("cpus_per_task", 1))
        return asked | dict(self.for_gpu_jobs)


def names_a_gpu(gres: Any) -> bool:
    return "gpu" in str(gres or "")
