"""The workflow's cost per job, and how time and memory grow with a study."""

import re
import tempfile
from pathlib import Path
from typing import Any

from benchmarks.harness import Bench, Rows, run_workflow

TINY = {
    "source": "mlxtend",
    "train_size": 50,
    "heldout_size": 30,
    "width": 4,
    "epochs": 1,
    "splits": 5,
}


def _run(
    bench: Bench, base: dict[str, Any], cells: int = 1
) -> tuple[float, float, list[tuple[float, float]]]:
    """Runs from an empty cache, one job at a time. Adds each estimating or training job's cost."""
    with tempfile.TemporaryDirectory() as folder:
        experiment = {"base": base, "sweeps": {"seed": list(range(cells))}}
        study = {
            "preset": "custom",
            "experiments": {"a": experiment},
            **vars(bench),
            "results_dir": folder,
        }
        seconds, peak = run_workflow(study, "tables", "--cores", "1")
        logs = "".join(log.read_text() for log in Path(folder).glob("cache/*_mlp_*/*/*.log"))
    costs = re.findall(r"done in ([\d.]+) s.* (\d+) MB", logs)
    return seconds, peak, [(float(time), float(memory)) for time, memory in costs]


def job_overhead(bench: Bench) -> Rows:
    """The jobs are so small that their whole time counts as overhead."""
    few, more, many = (_run(bench, TINY, cells) for cells in (1, 6, 10))
    each = (more[0] - few[0]) / (len(more[2]) - len(few[2]))
    yield (
        "100 more jobs",
        f"{more[0]:.1f} s for 120",
        f"{few[0]:.1f} s for 20",
        f"{each:.2f} s each",
    )
    yield _growth("cells (Snakemake's memory)", few[:2], many[:2])


def scaling(bench: Bench) -> Rows:
    def cost(**changes: int) -> tuple[float, float]:
        jobs = _run(
            bench, {"train_size": 2000, "splits": 2, "heldout_size": 1000, "epochs": 10} | changes
        )[2]
        return sum(time for time, _ in jobs), max(memory for _, memory in jobs)

    small = cost()
    yield _growth("examples", small, cost(train_size=20_000, heldout_size=10_000))
    yield _growth("steps", small, cost(epochs=100))


def _growth(
    what: str, small: tuple[float, float], large: tuple[float, float]
) -> tuple[str, str, str, str]:
    result = f"{large[0] / small[0]:.1f}× the time, {large[1] / small[1]:.2f}× the memory"
    before, after = (f"{seconds:.1f} s, {memory:.0f} MB" for seconds, memory in (small, large))
    return f"ten times the {what}", after, before, result
