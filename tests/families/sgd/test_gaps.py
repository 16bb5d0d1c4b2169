"""The finer gap, the excess and the self-certified heuristic, against the dense oracle."""

import itertools

import numpy as np
import pytest
import torch
from torch import nn

from genbounds import estimate_bounds
from oracle import Dense, Residual, approximations, case, centre_of, root, toy

CAP = 3


def loss(model, data):
    dense = Dense(model, data, CAP)
    return dense.loss(dense.w).item()


def cross_gap(models, sets):
    pairs = list(itertools.permutations(range(len(sets)), 2))
    return np.mean([loss(models[i], sets[j]) - loss(models[i], sets[i]) for i, j in pairs])


@pytest.mark.parametrize("k", [2, 4])
@pytest.mark.parametrize("buffers", ["keep", "average"])
def test_cross_gap_and_excess_with_batch_norm(k, buffers):
    arguments = case(Residual(), (1, 4, 4), k)
    models, sets, probe = (arguments[name] for name in ("models", "train_sets", "probe"))
    options = {"lambdas": [1, 1e9], "loss_cap": CAP, "buffers": buffers, "max_probes": 2}
    table = approximations(estimate_bounds(**arguments, **options))
    assert table.cross_gap.tolist() == pytest.approx([cross_gap(models, sets)] * 4, rel=1e-10)

    matched_gaps = []
    for model, train in zip(models, sets, strict=True):
        centre = centre_of([other for other in models if other is not model])
        on_probe = loss(model, probe) - loss(model, train)
        matched_gaps.append(on_probe + loss(centre, train) - loss(centre, probe))
    gaps = [cross_gap(models, sets)] * 2 + [np.mean(matched_gaps)] * 2
    assert table.excess.tolist() == pytest.approx((table.value - gaps).tolist(), abs=1e-10)
    # At a large λ, only the statistics that W + ΔG keeps can leave an excess.
    assert (abs(table.excess.iloc[-1]) < 1e-4) == (buffers == "average")


def test_the_cross_gaps_error_is_the_jackknife_over_splits():
    arguments = case(toy(), k=5)
    models = arguments["models"]
    sets = arguments["train_sets"]
    left_out = [cross_gap(models[:i] + models[i + 1 :], sets[:i] + sets[i + 1 :]) for i in range(5)]
    row = estimate_bounds(**arguments, lambdas=1e9, loss_cap=CAP, max_probes=2).iloc[0]
    assert row.cross_gap_stderr == pytest.approx(np.std(left_out) * np.sqrt(5 - 1), rel=1e-9)


def test_training_sets_that_overlap_are_refused():
    arguments = case(toy(nn.ReLU))
    first, second, _ = arguments["train_sets"]
    for shared, replaced in zip(first, second, strict=True):
        replaced[:5] = shared[-5:]
    with pytest.raises(ValueError, match=r"train_sets\[1\] shares 5 examples with train_sets\[0\]"):
        estimate_bounds(**arguments)


def test_the_self_certified_heuristic_reads_no_held_out_data():
    arguments = case(toy(nn.ReLU))
    options = {"lambdas": 2, "loss_cap": CAP, "tolerance": 1e-11, "self_certified": True}
    row = estimate_bounds(**arguments, **options).iloc[-1]

    factor = (CAP / 2) ** 2 / 13
    terms = []
    for model, train in zip(arguments["models"], arguments["train_sets"], strict=True):
        dense = Dense(model, train, CAP)
        centre = centre_of([other for other in arguments["models"] if other is not model])
        nu = dense.w - Dense(centre, train).w
        alpha = 2 * 2 * root(factor, 1, dense.trace())
        shifted = dense.hessian() + alpha * torch.eye(len(nu), dtype=nu.dtype)
        step = -torch.linalg.solve(shifted, alpha * nu + dense.gradient())
        rise = dense.loss(dense.w + step) - dense.loss(dense.w)
        terms.append([abs(rise), (nu + step).square().sum(), dense.trace(dense.w + step)])
    penalty, squared_norm, trace = np.mean(terms, 0)
    assert row.bound == "self_certified_heuristic"
    assert row.value == pytest.approx(penalty + root(factor, squared_norm, trace), rel=1e-8)
