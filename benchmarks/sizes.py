"""How traces grow with the outputs, and what reading a large table costs.

Each piece of work has a fresh process, so that its peak memory can be told.
"""

import multiprocessing
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import nn

from benchmarks.harness import Bench, Rows
from genbounds import hessian_trace
from genbounds.core.data.tables.sheets import read_sheet
from genbounds.core.data.user_data import load_own
from genbounds.core.settings.problem import Source
from genbounds.engine.config.user_files import UserFile

MEGABYTES = 43


def _megabytes(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) / 1024 for line in lines if line.startswith(field))


def _in_this_process(work: Callable[[], object], warm_up: Callable[[], object]) -> list[float]:
    torch.set_num_threads(1)
    warm_up()
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = _megabytes("VmRSS")
    started = time.perf_counter()
    work()
    return [time.perf_counter() - started, _megabytes("VmHWM") - before]


def _cost(work: Callable[[], object], warm_up: Callable[[], object]) -> np.ndarray:
    """Seconds and megabytes, each the median of three."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
        costs = [pool.submit(_in_this_process, work, warm_up).result() for _ in range(3)]
    return np.median(costs, 0)


def _row(
    name: str, ours: np.ndarray, baseline: str, theirs: np.ndarray
) -> tuple[str, str, str, str]:
    text = "{:.2g} s, {:.0f} MB".format
    ratios = "{:.1f}× the time, {:.1f}× the memory".format(*ours / theirs)
    return name, text(*ours), f"{baseline}: {text(*theirs)}", ratios


def _trace_of_classifier(classes: int, depth: int, examples: int = 2000) -> None:
    torch.manual_seed(0)
    hidden = [layer for _ in range(depth) for layer in (nn.Linear(256, 256), nn.ReLU())]
    data = torch.randn(examples, 256), torch.randint(classes, (examples,))
    hessian_trace(nn.Sequential(*hidden, nn.Linear(256, classes)), data)


def _trace_of_language_model(words: int, examples: int = 48) -> None:
    """With 16 probes at any size."""
    torch.manual_seed(0)
    block = nn.TransformerEncoderLayer(32, 2, 64, batch_first=True)
    model = nn.Sequential(nn.Embedding(words, 32), block, nn.Linear(32, words))
    tokens = torch.randint(words, (examples, 24))
    hessian_trace(model, (tokens, tokens), criterion="per_token", max_probes=16)


def outputs(bench: Bench) -> Rows:
    for depth, layers in {1: "one hidden layer", 2: "two hidden layers"}.items():
        warm_up = partial(_trace_of_classifier, 3, depth, 8)
        few, many = (_cost(partial(_trace_of_classifier, n, depth), warm_up) for n in (100, 1000))
        yield _row(f"a trace with 1,000 classes, {layers}", many, "100 classes", few)
    warm_up = partial(_trace_of_language_model, 9, 4)
    few, many = (_cost(partial(_trace_of_language_model, n), warm_up) for n in (1000, 10_000))
    yield _row("a transformer's trace with 10,000 words", many, "1,000 words", few)


def _read_cells(path: Path) -> None:
    read_sheet(path, ["y"], print)


def _read_examples(path: Path) -> None:
    load_own(UserFile(path, function="", digest=""), Source(label="y"))


def _table(rows: int, with_words: bool) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    columns = {f"x{i}": (10.0 ** (i % 5) * rng.normal(size=rows)).round(4) for i in range(20)}
    for i in range(4 * with_words):
        columns[f"w{i}"] = rng.choice(["clerk", "nurse", "driver", "teacher", "farmer"], rows)
    return pd.DataFrame(columns).assign(y=rng.integers(2, size=rows))


def table(bench: Bench) -> Rows:
    """The second row of each goes on to the standardised examples that a study trains on."""
    with tempfile.TemporaryDirectory() as folder:
        small, large = Path(folder, "small.csv"), Path(folder, "large.csv")
        for with_words, kind in enumerate(["numbers", "numbers and words"]):
            _table(1000, bool(with_words)).to_csv(small, index=False)
            rows = round(MEGABYTES * 1e9 / small.stat().st_size)
            _table(rows, bool(with_words)).to_csv(large, index=False)
            cells, examples, theirs = (
                _cost(partial(read, large), partial(read, small))
                for read in (_read_cells, _read_examples, pd.read_csv)
            )
            yield _row(f"reading a {MEGABYTES} MB CSV of {kind}", cells, "`read_csv`", theirs)
            yield _row("the same, made into examples", examples, "`read_csv`", theirs)
