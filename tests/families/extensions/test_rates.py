import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar

from genbounds.families.extensions import formulas
from genbounds.families.extensions.formulas import fitted_slope, mean


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("n", [2, 3, 5])
def test_hard_instance_equals_running_descent_for_every_z(rng, n):
    instance = formulas.HardInstance(n, rng, exact_minimiser=False)
    Z = np.eye(instance.d)
    means = (instance.counts + Z) / n
    W = formulas.descend(lambda w: -means, 0 * means, n, 1)
    m, results = W.mean(0), instance.theorem_3() | {"theorem_4": instance.theorem_4()["omniscient"]}
    assert results["gap"] == pytest.approx(W.diagonal() - W.mean(1))
    assert results["omniscient"] == pytest.approx(2 * np.linalg.norm(W - m, axis=1))
    assert results["theorem_4"] == pytest.approx(abs(m - W.diagonal()) + abs(m.mean() - W.mean(1)))
    assert len(np.unique(W.round(9), axis=0)) == instance.d  # so the information is ln d


def test_hard_instance_has_its_closed_forms_and_slopes(rng):
    sizes = np.array([16, 32, 64, 128])
    results = [formulas.linear(int(n), 20, rng) for n in sizes]
    value = {name: np.array([result[name][0] for result in results]) for name in results[0]}
    assert value["gap"] == pytest.approx((1 - 1 / (2 * sizes)) / (2 * np.sqrt(sizes)), rel=0.02)
    assert value["omniscient"] == pytest.approx(1 / np.sqrt(sizes), rel=0.02)
    assert fitted_slope(sizes, value["omniscient"], 0 * sizes)[0] == pytest.approx(-0.5, abs=0.02)
    assert (np.diff(value["unperturbed"]) > 0).all()


def test_hinge_curves_keep_their_order(rng):
    result = formulas.hinge(12, 200, rng)
    assert (
        4 * result["gap"][1] < result["gap"][0] < result["omniscient"][0] < result["worst_case"][0]
    )


def test_slope_of_a_power_law():
    n = np.array([1.0, math.e, math.e**2, 99])
    value = np.append(3 / n[:3], -1)
    assert fitted_slope(n, value, 0.1 * value) == pytest.approx((-1, 0.1 / math.sqrt(2)))


@given(st.floats(1e-3, 10), st.floats(0, 10), st.floats(0.1, 10))
def test_proposition_3_is_the_minimum_over_gamma(stability, loss, beta):
    def printed(log_excess):
        gamma = beta + math.exp(log_excess)
        return (2 * beta / gamma * loss + (beta + gamma) / 2 * stability) / (1 - beta / gamma)

    right = minimize_scalar(printed, bounds=(-10, 10)).fun
    assert formulas.proposition_3(stability, loss, beta) == pytest.approx(right, rel=1e-6)


def test_proposition_4_at_large_n():
    """At η = 1/2, β = 1 and T = n, the bound tends to min_k (4ek + 2)(k + 1)/(k − 1) / n."""
    k = np.linspace(1.01, 20, 10**5)
    right = ((4 * math.e * k + 2) * (k + 1) / (k - 1)).min()
    assert 1e6 * formulas.proposition_4(10**6, 10**6, 1) == pytest.approx(right, rel=1e-5)


def test_sgd_in_one_dimension_has_closed_forms(rng, monkeypatch):
    """With x = ±1 every step halves the error, whatever the data."""
    for name, value in {"DIMENSION": 1, "SCALES": np.ones(1), "TARGET": np.ones(1)}.items():
        monkeypatch.setattr(formulas, name, value)
    result = formulas.smooth(3, 2, rng)
    assert result["stability"][0] == result["gap"][0] == 0
    assert result["excess_risk"][0] == pytest.approx(((1 + 1 / 2 + 1 / 4 + 1 / 8) / 4) ** 2 / 2)


def test_smooth_gap_equals_the_closed_form_risk_less_the_training_loss(rng):
    result = formulas.smooth(6, 300, rng)
    x = formulas.SCALES * rng.choice([-1, 1], (8000, 6, formulas.DIMENSION))
    W, _ = formulas.sgd(x, rng.integers(6, size=(6, 8000)))
    gap, stderr = mean(
        np.square(W * formulas.SCALES).sum(1) / 2 - np.square(x @ W[:, :, None]).mean((1, 2)) / 2
    )
    assert result["gap"][0] == pytest.approx(gap, abs=4 * math.hypot(stderr, result["gap"][1]))
    assert result["gap"][0] < result["proposition_3"][0]
    assert result["excess_risk"][0] < result["proposition_4"][0]
