"""The commands other than `run`, each as a whole process, on a small and a large input."""

import json
import subprocess
import sys
import tempfile
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.harness import Bench, Rows, times
from benchmarks.workflow import TINY

IMPORTS = {
    "Python": "pass",
    "pandas and scipy": "import pandas, scipy.stats",
    "seaborn": "import seaborn",
    "torch": "import torch",
}
"""What a script for the same purpose would have to start."""


def _python(folder: Path, *arguments: str) -> None:
    subprocess.run([sys.executable, *arguments], cwd=folder, check=True, capture_output=True)


def _timed(bench: Bench, folder: Path, command: str, size: str, baseline: str) -> Rows:
    numbers = count()

    def ours() -> None:
        _python(folder, "-m", "genbounds", *command.format(next(numbers)).split())

    start = partial(_python, folder, "-c", IMPORTS[baseline])
    seconds, bare = bench.medians(ours, start, rounds=1)
    name = f"`genbounds {command.split()[0]}`{size}"
    yield name, f"{seconds:.2f} s", f"starting {baseline}: {bare:.2f} s", times(seconds, bare)


def commands(bench: Bench) -> Rows:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        yield from _timed(bench, folder, "init study{}", "", "Python")
        yield from _timed(bench, folder, "doctor --device cpu", "", "torch")
        for cells in (2, 40):
            yield from _on_a_study(bench, folder / f"{cells}_cells", cells)
        for rows in (1000, 1_000_000):
            yield from _verify(bench, folder, rows)


def _on_a_study(bench: Bench, folder: Path, cells: int) -> Rows:
    sweeps = {"rate": {"lr": [0.01 + 0.001 * i for i in range(cells)]}}
    experiments = {"a": {"base": TINY | {"splits": 3}, "sweeps": sweeps}}
    folder.mkdir()
    (folder / "config.yaml").write_text(
        json.dumps({"preset": "custom", "experiments": experiments})
    )
    _python(folder, "-m", "genbounds", "run", "tables")
    for command, baseline in [
        ("status", "Python"),
        ("clean", "Python"),
        ("plot results/custom/bounds.csv -o plotted", "seaborn"),
        ("merge results/custom -o merged{}", "seaborn"),
    ]:
        yield from _timed(bench, folder, command, f", {cells} cells", baseline)


def _verify(bench: Bench, folder: Path, rows: int) -> Rows:
    words = np.random.default_rng(0).choice(["yes", "no"], (rows, 2))
    pd.DataFrame(words, columns=["label", "guess"]).to_csv(folder / f"{rows}.csv", index=False)
    certify = f"certify {rows}.csv --label label --prediction guess --output {rows}.cert"
    _python(folder, "-m", "genbounds", *certify.split())
    verify = f"verify {rows}.cert --data {rows}.csv"
    yield from _timed(bench, folder, verify, f", {rows:,} predictions", "pandas and scipy")
