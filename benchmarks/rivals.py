"""The supersample bounds and Langevin CMI."""

import copy
import math
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from benchmarks.harness import Bench, Rows, faster
from genbounds import families, supersample_bounds
from genbounds.core.data.examples import Examples
from genbounds.core.models.build import build_model
from genbounds.engine.config.study_files import merged_settings
from genbounds.engine.planning.plan import Plan
from genbounds.engine.stages import worker
from genbounds.families.cmi.formulas import Outcomes, PerPair, bounds
from genbounds.families.cmi.stages import MaskedRuns
from genbounds.families.sgld.dynamics import Trajectory, slot_count
from genbounds.families.sgld.settings import Dynamics

MASKS = 30


def supersample_formulas(bench: Bench) -> Rows:
    def ours(arrays: tuple[np.ndarray, ...]) -> dict[str, float]:
        masks, predictions, labels = arrays
        return bounds(Outcomes(predictions, labels).against(masks))

    usual, longer, wider = (_runs(*shape) for shape in ((4000, 10), (40_000, 10), (4000, 1000)))
    assert all(map(math.isclose, ours(usual).values(), _pair_by_pair(*usual).values()))
    works = [lambda arrays=arrays: ours(arrays) for arrays in (usual, longer, wider)]
    works += [lambda: _pair_by_pair(*usual), lambda: supersample_bounds(*usual)]
    fast, long, wide, plain, whole = (1000 * seconds for seconds in bench.medians(*works))
    work = f"eight supersample bounds, n = 4,000, {MASKS} masks"
    yield work, f"{fast:.1f} ms", f"a loop over pairs: {plain:.0f} ms", faster(fast, plain)
    variants = {"at ten times the n": long, "with 1,000 classes for 10": wide}
    variants["with their floors and errors, as a data frame"] = whole
    for name, time in variants.items():
        yield f"the same {name}", f"{time:.1f} ms", "", f"{time / fast:.2g}× the time"


def _runs(n: int, classes: int) -> tuple[np.ndarray, ...]:
    """Right on what it trained on, and on 80% of the rest."""
    rng = np.random.default_rng(0)
    labels = rng.integers(classes, size=(n, 2))
    masks = rng.integers(2, size=(MASKS, n))
    guesses = (masks[..., None] != np.arange(2)) & (rng.random((MASKS, n, 2)) < 0.2)
    return masks, np.where(guesses, rng.integers(classes, size=guesses.shape), labels), labels


def _pair_by_pair(
    masks: np.ndarray, predictions: np.ndarray, labels: np.ndarray
) -> dict[str, float]:
    rows = []
    for pair in range(len(labels)):
        bits = masks[:, pair]
        losses = (predictions[:, pair] != labels[pair]).astype(int)
        difference = losses[:, 1] - losses[:, 0]
        statistics = (predictions[:, pair], losses, difference, losses[:, 0], losses[:, 1])
        *informations, first, second = (_information(values, bits) for values in statistics)
        errors = (losses[np.arange(len(bits)), member].mean() for member in (bits, 1 - bits))
        rows.append([*informations, (first + second) / 2, np.square(difference).mean(), *errors])
    return bounds(PerPair(*np.transpose(rows)))


def _information(values: np.ndarray, bits: np.ndarray) -> float:
    kinds = list(map(tuple, values.reshape(len(bits), -1).tolist()))
    of_bits = Counter(bits.tolist())
    of_kinds = Counter(kinds)
    joint = Counter(zip(kinds, bits.tolist(), strict=True))
    runs = len(bits)
    return sum(
        count / runs * math.log(count * runs / (of_kinds[kind] * of_bits[bit]))
        for (kind, bit), count in joint.items()
    )


def supersample_trainings(bench: Bench) -> Rows:
    """One job's five masks of 4 against 9, for a tenth of their epochs."""
    changes = {"cmi": {"four_nine": {"n": 75, "base": {"epochs": 20, "snapshots": None}}}}
    with tempfile.TemporaryDirectory() as folder:
        given = {"preset": "laptop", "data_dir": bench.data_dir, "results_dir": folder, **changes}
        plan = Plan(merged_settings([], given), families.built_in(), [Path(folder)])
        job = plan.targets["cmi"].reads[0]
        worker.run(job.input("data"), torch.device("cpu"))
        runs = MaskedRuns(job, bench.device)
        ours, plain = bench.medians(
            lambda: worker.run(job, bench.device), lambda: _plain_runs(runs, job.settings), rounds=3
        )
    baseline = f"a loop with `torch.optim.Adam`: {plain:.2f} s"
    yield "five trainings of 4 against 9, n = 75", f"{ours:.2f} s", baseline, faster(ours, plain)


def _published_network() -> nn.Module:
    layers: list[nn.Module] = []
    for shape in ((1, 32, 4, 2, 1), (32, 32, 4, 2, 1), (32, 64, 3, 2, 0), (64, 256, 3, 1, 0)):
        layers += [nn.Conv2d(*shape, bias=False), nn.BatchNorm2d(shape[1]), nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 2))


def _plain_runs(runs: MaskedRuns, settings) -> None:
    x, y = runs.data
    for mask in runs.masks:
        model = _published_network().to(x.device)
        optimizer = torch.optim.Adam(model.parameters(), settings.lr)
        selected = 2 * torch.arange(len(mask)) + mask
        for _ in range(settings.epochs):
            for rows in selected[torch.randperm(len(mask))].split(settings.batch_size):
                optimizer.zero_grad()
                F.cross_entropy(model(x[rows]), y[rows]).backward()
                optimizer.step()
        with torch.no_grad():
            model.eval()(x).argmax(1)


def langevin_cmi(bench: Bench) -> Rows:
    """The time of a step does not depend on the pixels."""
    for name, shape in {
        "MLP": {"width": 500, "depth": 2, "n": 10_000},
        "CNN": {"model": "cnn", "n": 1000},
    }.items():
        settings = Dynamics(**shape, init="he", noise=1e-6)
        with_slots, without = _step_times(bench, settings)
        work = f"full-batch step with Langevin CMI, {name}, n = {settings.n:,}"
        result = f"{with_slots / without - 1:.1%} more"
        yield work, f"{with_slots:.2f} s", f"without it: {without:.2f} s", result


def _step_times(bench: Bench, settings: Dynamics) -> list[float]:
    n = settings.n
    data = Examples(
        torch.rand(n, 1, 28, 28).to(bench.device), torch.randint(10, (n,)).to(bench.device)
    )
    model = build_model(settings, (1, 28, 28), 10).to(bench.device)
    generator = torch.Generator(bench.device)

    def step(candidates: Examples | None):
        run = Trajectory(copy.deepcopy(model), data, data, settings, candidates=candidates)
        return lambda: run.step(0, torch.arange(n), generator, run.pointwise[0])

    return bench.medians(step(data.rows(slice(-slot_count(n), None))), step(None), rounds=7)
