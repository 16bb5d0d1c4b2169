"""The largest eigenvalues and the spectral density, against PyHessian and SciPy on curvlinops."""

import copy
from unittest import mock

import curvlinops
import numpy as np
import torch
from scipy.sparse.linalg import eigsh
from scipy.stats import wasserstein_distance
from torch import nn

from benchmarks.estimation import _batches, _pyhessian
from benchmarks.harness import Bench, Rows, faster
from genbounds import hessian_spectrum
from genbounds.core.data.examples import Examples

TOP = 5
NODES = 30
SEEDS = (1, 2, 3)


def spectrum(bench: Bench) -> Rows:
    for experiment, name, batch in [("mnist", "MLP", 1000), ("cifar10", "narrow ResNet", 64)]:
        cell = bench.cell(experiment)
        model, data = copy.deepcopy(cell.models[0]), cell.train_sets[0]
        name += f", {len(data.y):,} examples"
        yield from _top(bench, name, model, data, cell.loss_cap, batch)
        yield _density(bench, name, model, data, cell.loss_cap)


def _top(bench: Bench, name: str, model: nn.Module, data: Examples, cap: float, batch: int) -> Rows:
    """Each is asked for 1%. The errors are from our own values at a tolerance of 0.01%."""
    true = hessian_spectrum(model, data, top=TOP, tolerance=1e-4).top

    def by_scipy() -> np.ndarray:
        weights = list(model.parameters())
        loss = nn.CrossEntropyLoss()
        operator = curvlinops.HessianLinearOperator(
            model, loss, weights, _batches(data, batch), check_deterministic=False
        ).to_scipy()
        return eigsh(operator, TOP, which="LA", tol=0.01, return_eigenvectors=False)

    def by_pyhessian() -> np.ndarray:
        torch.manual_seed(0)
        values, _ = _pyhessian(model, data, cap).eigenvalues(top_n=TOP)
        model.zero_grad()
        return np.array(values)

    def timed(work: object) -> tuple[float, str]:
        seconds, values = bench.seconds(work)
        error = np.abs(np.sort(values)[::-1] / true - 1).max()
        return seconds, f"{seconds:.1f} s, off by up to {error:.2%}"

    ours, text = timed(lambda: hessian_spectrum(model, data, top=TOP, seed=1).top)
    for peer, work in {"PyHessian": by_pyhessian, "eigsh on curvlinops": by_scipy}.items():
        theirs, of_peer = timed(work)
        yield f"{TOP} eigenvalues, {name}", text, f"{peer}: {of_peer}", faster(ours, theirs)


def _density(
    bench: Bench, name: str, model: nn.Module, data: Examples, cap: float
) -> tuple[str, str, str, str]:
    """One probe each, and PyHessian with its 100 steps.

    The error is the earth mover's distance of the eigenvalues, each weighted by its size, from
    those of a longer run. Without that weight, it would see only the great mass at zero.
    """
    points = hessian_spectrum(model, data, top=15, density=True, probes=3, nodes=100).density
    assert points is not None

    def distance(values: np.ndarray, weights: np.ndarray) -> float:
        sizes = np.abs(values) * weights, points.eigenvalue.abs() * points.weight
        return wasserstein_distance(values, points.eigenvalue, *sizes) / points.eigenvalue.max()

    def by_us(seed: int) -> tuple[np.ndarray, np.ndarray]:
        found = hessian_spectrum(model, data, density=True, probes=1, nodes=NODES, seed=seed)
        return tuple(found.density[["eigenvalue", "weight"]].to_numpy().T)

    def by_pyhessian(seed: int) -> tuple[np.ndarray, np.ndarray]:
        torch.manual_seed(seed)
        with mock.patch.object(torch, "eig", _eig):
            values, weights = _pyhessian(model, data, cap).density()
        model.zero_grad()
        return np.real(values[0]), np.real(weights[0])

    results = []
    for work in (by_us, by_pyhessian):
        runs = [bench.seconds(lambda: work(seed)) for seed in SEEDS]  # noqa: B023
        results.append(np.mean([(seconds, distance(*found)) for seconds, found in runs], 0))
    ours, theirs = (f"{seconds:.1f} s, error {error:.3f}" for seconds, error in results)
    return f"density, {name}", ours, f"PyHessian: {theirs}", faster(results[0][0], results[1][0])


def _eig(matrix: torch.Tensor, eigenvectors: bool) -> tuple[torch.Tensor, torch.Tensor]:
    """PyHessian's density calls `torch.eig`, which torch no longer has."""
    values, vectors = torch.linalg.eigh(matrix)
    return values[:, None], vectors
