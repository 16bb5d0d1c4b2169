"""Timing, and the trained cells that the benchmarks measure."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import torch

from genbounds import families, load_cell
from genbounds.engine.cache.job import Job
from genbounds.engine.config.study_files import merged_settings
from genbounds.engine.planning.plan import Plan
from genbounds.engine.stages import worker
from genbounds.families.sgd.jobs import CellJobs
from genbounds.families.sgd.stages.cached_cell import CachedCell

Rows = Iterator[tuple[str, str, str, str]]


def run_workflow(study: dict[str, Any], *arguments: str) -> tuple[float, float]:
    """Runs a study. Returns the seconds taken, and the peak megabytes of Snakemake itself."""
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile("w+") as output:
        Path(folder, "config.yaml").write_text(json.dumps(study, default=str))
        command = [sys.executable, "-m", "genbounds", "run", *arguments]
        started = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=output)
        peak = 0.0
        while process.poll() is None:
            peak = max(peak, _peak_megabytes(process.pid))
            time.sleep(0.05)
        if process.returncode:
            output.seek(0)
            sys.exit(output.read())
        return time.perf_counter() - started, peak


def _peak_megabytes(pid: int) -> float:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return sum(int(line.split()[1]) / 1024 for line in lines if line.startswith("VmHWM"))


@dataclass(frozen=True)
class Bench:
    data_dir: Path
    results_dir: Path
    device: torch.device

    def seconds(self, work: Callable[[], Any]) -> tuple[float, Any]:
        started = time.perf_counter()
        result = work()
        if self.device.type == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter() - started, result

    def medians(self, *works: Callable[[], Any], rounds: int = 5) -> list[float]:
        """Takes turns, after a round of warm-up, so that a drifting machine slows all alike."""
        taken = [[self.seconds(work)[0] for work in works] for _ in range(rounds + 1)]
        return [statistics.median(column) for column in zip(*taken[1:], strict=True)]

    def cell(self, experiment: str) -> CachedCell:
        return _base_cell(self, experiment)

    def jobs(self, experiment: str) -> CellJobs:
        """Of the laptop preset's base cell, but on a GPU of the paper's ResNet."""
        study = {"preset": "laptop", "cell": {"experiment": experiment}}
        if self.device.type == "cuda" and experiment == "cifar10":
            study = {"preset": "paper", "cell": {"experiment": experiment, "source": "subset"}}
        study |= {name: str(value) for name, value in vars(self).items()}
        plan = Plan(merged_settings([], study), families.built_in(), [])
        (cell,) = plan.targets["cell"].contents.cells
        return cell

    def compute(self, jobs: Iterable[Job]) -> None:
        """With all that they need, unless the cache has them."""
        for job in jobs:
            worker.complete(job, self.device)


@cache
def _base_cell(bench: Bench, experiment: str) -> CachedCell:
    cell = bench.jobs(experiment)
    bench.compute(cell.traces)
    return load_cell(bench.results_dir, cell.cell_id, device=bench.device)


def faster(ours: float, baseline: float) -> str:
    return f"{baseline / ours:.3g}× faster"


def times(ours: float, baseline: float) -> str:
    return f"{ours / baseline:.3g}× the time"
