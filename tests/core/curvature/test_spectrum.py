"""Eigenvalues and their density, against a dense float64 Hessian."""

import math

import numpy as np
import pytest
import torch
from scipy.stats import wasserstein_distance
from torch import nn

import genbounds
from genbounds import InputError, hessian_spectrum
from genbounds.core.curvature.lanczos import EigenvalueSearch
from oracle import Dense, Residual, examples, toy


def matrix_with(eigenvalues, dtype=torch.float64):
    rotation, _ = torch.linalg.qr(torch.randn(len(eigenvalues), len(eigenvalues)).double())
    return (rotation * torch.as_tensor(eigenvalues).double() @ rotation.T).to(dtype)


def search_of(matrix, seed=0):
    return EigenvalueSearch(lambda v: matrix @ v, torch.zeros_like(matrix[0]), seed)


BULK = np.random.default_rng(0).normal(0, 0.3, 300)
SPECTRA = {
    "indefinite": [9, 5, 4, 3, 2, -40, -12, *BULK],
    "repeated": [7, 7, 7, 3, 3, 2, *BULK],
    "six times": [4] * 6 + [*BULK],
    "nearly repeated": [7, 6.98, 6.97, 3, 2.999, *BULK],
    "of low rank": [5, 1, *[0] * 50],
    "negative": [-1, -1, -2, *(-3 - abs(BULK))],
    "identity": [1] * 20,
    "zero": [0] * 20,
    "tiny": [2, -1, 2],
}


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("name", SPECTRA)
def test_the_largest_eigenvalues_come_as_often_as_they_are_repeated(name, dtype):
    true = np.sort(SPECTRA[name])[::-1][:5]
    for seed in range(5):
        pairs, converged = search_of(matrix_with(SPECTRA[name], dtype), seed).largest(5, 0.01, 300)
        assert converged
        assert [pair.value for pair in pairs] == pytest.approx(true, rel=0.01, abs=1e-4)


@pytest.mark.parametrize("seed", range(30))
def test_each_error_covers_an_eigenvalue_of_a_random_spectrum(seed):
    rng = np.random.default_rng(seed)
    true = np.r_[rng.lognormal(1, 1, 6).repeat(rng.integers(1, 3, 6)), rng.normal(0, 0.2, 100)]
    pairs, _ = search_of(matrix_with(true), seed).largest(5, 0.01, 300)
    assert all(np.abs(true - pair.value).min() <= pair.error + 1e-9 for pair in pairs)
    assert [pair.value for pair in pairs] == pytest.approx(np.sort(true)[::-1][:5], rel=0.02)


def test_too_few_products_are_reported():
    pairs, converged = search_of(matrix_with(BULK)).largest(5, 1e-6, 8)
    assert not converged and len(pairs) == 5


@pytest.mark.parametrize(("model", "shape"), [(toy, (4,)), (Residual, (1, 4, 4))])
def test_a_networks_spectrum_is_that_of_its_dense_hessian(model, shape):
    model, data = model(), examples(40, shape)
    true = torch.linalg.eigvalsh(Dense(model, data).hessian()).numpy()
    found = hessian_spectrum(model, data, density=True, probes=40, tolerance=1e-5)
    assert true[0] < -0.01 and found.converged and found.size == len(true)
    assert found.top == pytest.approx(true[::-1][:5], rel=1e-5)
    points = found.density
    assert points.weight.sum() == pytest.approx(1)
    assert wasserstein_distance(points.eigenvalue, true, points.weight) < 0.06 * true.std()
    share = found.share_above(true[-1] / 20)
    assert abs(share.value - (true > true[-1] / 20).mean()) < 2 * (share.high - share.value) + 0.01


def test_a_linear_regression_repeats_each_eigenvalue_for_each_target():
    x = torch.randn(50, 6).double()
    data = x, torch.randn(50, 3).double()
    model = nn.Linear(6, 3, bias=False).double()
    found = hessian_spectrum(model, data, top=6, criterion="squared")
    true = torch.linalg.eigvalsh(2 * x.T @ x / 50).flip(0).repeat_interleave(3)
    assert found.top == pytest.approx(true[:6].numpy(), rel=0.01)


@pytest.mark.parametrize("density", [False, True])
def test_a_spectrum_is_a_table_and_a_figure(density):
    found = hessian_spectrum(toy(), examples(), top=3, density=density)
    assert found.to_frame().value.tolist() == found.top.tolist()
    (ax,) = genbounds.plot(found).axes
    assert found.top == pytest.approx(ax.lines[0].get_data()[0 if density else 1].astype(float))


@pytest.mark.parametrize("options", [{"top": 0}, {"top": 10**6}, {"tolerance": math.nan}])
def test_bad_options_are_refused(options):
    with pytest.raises(InputError, match=next(iter(options))):
        hessian_spectrum(toy(), examples(), **options)
