import itertools
import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.distributions import Normal, kl_divergence
from torch.testing import assert_close

from genbounds.core.data.examples import Examples
from genbounds.core.models.build import build_model
from genbounds.core.models.weights import FlatWeights, flatten
from genbounds.core.settings.base import check
from genbounds.core.training.loop import run
from genbounds.core.training.per_example import ExampleGradients, gradient_layers
from genbounds.families.sgld import dynamics as langevin
from genbounds.families.sgld.formulas import Runs, expected_incoherence, one_step_kl
from genbounds.families.sgld.settings import Dynamics
from oracle import Residual, example_gradients, examples, toy


def strided():
    convolution = nn.Conv2d(
        2, 3, (3, 2), stride=(2, 1), padding=(1, 0), dilation=(1, 2), bias=False
    )
    return nn.Sequential(convolution, nn.Tanh(), nn.Flatten(), nn.Linear(3 * 7 * 12, 3))


def built_in(name):
    return lambda: build_model(Dynamics(model=name, width=5, beta=1), (2, 14, 14), 3)


@pytest.mark.parametrize("clip_norm", [None, 2.0])
@pytest.mark.parametrize("build", [strided, *map(built_in, ["mlp", "cnn", "cifar_cnn"])])
def test_example_gradients_equal_autograd(build, clip_norm):
    model, (x, y) = build().double(), examples(9, (2, 14, 14))
    flat, g = FlatWeights(model), example_gradients(model, x, y)
    if clip_norm:
        g = g / (g.norm(dim=1, keepdim=True) / clip_norm).clamp(min=1)
    each = ExampleGradients(model, gradient_layers(model), x, y, clip_norm)
    total, weights = flat.views(torch.zeros_like(flat.vector)), torch.rand(9).double()
    each.add_to(total, weights)
    assert_close(each.squared_norms, g.square().sum(1))
    assert_close(flatten(total), weights @ g)
    assert_close(each.dot(total, 4), g[:4] @ flatten(total))


def test_one_step_kl_equals_torch_distributions():
    eta, beta, xi = 0.3, 7.0, torch.randn(5).double()
    std = torch.tensor(2 * eta / beta, dtype=torch.float64).sqrt()
    right = kl_divergence(Normal(-eta * xi, std), Normal(0 * xi, std)).sum()
    assert_close(one_step_kl(eta, beta, xi.square().sum()), right)


@pytest.mark.parametrize(("b", "h"), [(1, 1), (3, 1), (2, 3), (4, 5), (6, 2)])
def test_expected_incoherence_by_enumeration(b, h):
    g, squares = torch.randn(6, 2).double(), []
    for held in itertools.combinations(range(6), h):
        prior = g[[i for i in range(6) if i not in held]].mean(0)
        for batch in itertools.combinations(range(6), b):
            xi = (g[[i for i in batch if i in held]] - prior).sum(0) / b
            squares.append(xi.square().sum())
    V = g.var(0, correction=0).sum()
    assert_close(expected_incoherence(V, 6, b, h), torch.stack(squares).mean())


@pytest.mark.parametrize("b", [3, 5, 7])
def test_batch_estimates_are_unbiased_by_enumeration(b):
    g, variances, incoherences = torch.randn(7, 2).double(), [], []
    for batch in itertools.combinations(range(7), b):
        distances = (g[[*batch]] - g[[*batch]].mean(0)).square().sum(1)
        variances.append(langevin.gradient_variance(distances.sum(), b, 7))
        if batch[0] == 0:
            incoherences.append(langevin.pointwise_incoherence(distances, distances.sum(), b, 7)[0])
    assert_close(torch.stack(variances).mean(), g.var(0, correction=0).sum())
    assert_close(torch.stack(incoherences).mean(), (g[0] - g[1:].mean(0)).square().sum() / b**2)


def finished(trajectory):
    curves, d = run(trajectory), len(trajectory.weights.vector)
    return {
        "curves": curves,
        "pointwise": trajectory.pointwise.numpy(),
        "dimension": d,
        "test_size": 23,
    }


def test_full_batch_bounds_from_their_definitions(monkeypatch):
    monkeypatch.setattr(langevin, "TRACKED", 10)  # so that the batch takes three chunks
    settings = Dynamics(n=23, steps=4, records=4, lr=0.5, lr_decay=0.5, period=2, noise=1e-3)
    model, data = toy(), Examples(*examples())
    trajectory, sums, largest = langevin.Trajectory(model, data, data, settings), 0, 0
    gradients, step = [], trajectory.step
    trajectory.step = lambda *args: gradients.append(example_gradients(model, *data)) or step(*args)
    runs = Runs.of(settings, [[finished(trajectory)]])
    products = [2 * eta**2 / 1e-3 for eta in (0.5, 0.5, 0.25, 0.25)]
    for product, g in zip(products, gradients, strict=True):
        xi = (g - (g.sum(0) - g) / 22) / 23
        sums += product * torch.cat([xi.square().sum(1), g.mean(0).square().sum()[None]])
        largest = max(largest, g.norm(dim=1).max().item())
    information = sum(43 / 2 * math.log(1 + p * largest**2 / 86) for p in products)
    right = {
        "negrea": (sums[:23].mean() / 8).sqrt().item(),
        "negrea_pointwise": (sums[:10] / 8).mean().sqrt().item(),
        "negrea_pointwise_one_path": (sums[:10] / 8).sqrt().mean().item(),
        "mou": (sums[23] / 23).sqrt().item(),
        "mou_matched": (sums[23] / 23 / 8).sqrt().item(),
        "pensia": math.sqrt(information / 46),
    }
    assert {name: runs.bounds()[name][0][-1] for name in right} == pytest.approx(right)
    assert all(np.isnan(bound.low).all() for bound in runs.bounds().values())  # from one run


def test_step_has_the_stated_drift_and_noise():
    model, data = nn.Sequential(nn.Linear(4, 3000)).double(), Examples(*examples())
    before, drift = flatten(model.parameters()).detach(), example_gradients(model, *data).mean(0)
    run(langevin.Trajectory(model, data, data, Dynamics(n=23, steps=1, lr=2, beta=4e8)))
    noise = (flatten(model.parameters()).detach() - before + 2 * drift) / 1e-4
    assert (noise.mean().item(), noise.std().item()) == pytest.approx((0, 1), abs=0.03)


def test_inner_runs_share_batches_and_differ_in_noise():
    data, settings = Examples(*examples()), Dynamics(n=23, batch_size=4, steps=2, beta=100)
    sums = [
        finished(langevin.Trajectory(toy(), data, data, settings, *run))["pointwise"][-1]
        for run in [(0, 0), (0, 1), (1, 0)]
    ]
    assert np.array_equal(sums[0] != 0, sums[1] != 0)
    assert not np.array_equal(sums[0] != 0, sums[2] != 0)


@pytest.mark.parametrize("steps", [1, 5, 50])
def test_summed_kl_bounds_the_final_iterates_in_mean_estimation(steps):
    """With ℓ = (w − z)²/2 and full batches, both processes stay Gaussian, with one variance."""
    z, eta, beta = torch.randn(9).double(), 0.3, 20.0
    summed = steps * one_step_kl(eta, beta, expected_incoherence(z.var(correction=0), 9, 9, 1))
    shifts = (z.mean() - (z.sum() - z) / 8) * (1 - (1 - eta) ** steps)
    variance = 2 * eta / beta * sum((1 - eta) ** (2 * t) for t in range(steps))
    final = (shifts.square() / (2 * variance)).mean()
    assert summed == pytest.approx(final) if steps == 1 else summed > final


def test_schedules():
    rising = Dynamics(lr=1, lr_decay=0.5, period=10, beta=2, beta_max=100, beta_time=5)
    assert [rising.eta(t) for t in (0, 9, 10, 25)] == [1, 1, 0.5, 0.25]
    assert [rising.inverse_temperature(t) for t in (0, 5, 10**6)] == pytest.approx(
        [2, 2 * math.e, 100]
    )
    cooling = Dynamics(lr=1, period=10, noise=3, noise_final=1, noise_decay=math.log(2))
    assert [cooling.inverse_temperature(t) for t in (0, 10)] == pytest.approx([2 / 3, 1])


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"beta": 1, "momentum": 0.9}, "momentum voids"),
        ({"beta": 1, "model": "resnet"}, "batch norm voids"),
        ({"noise": 0}, "zero noise voids"),
        ({"noise": 1, "noise_final": 0}, "zero noise voids"),
        ({"beta": "inf"}, "finite"),
        ({}, "either beta or noise"),
    ],
)
def test_settings_that_void_the_bounds_are_refused(settings, reason):
    with pytest.raises(ValueError, match=reason):
        check(Dynamics, settings)


def test_own_model_with_batch_norm_is_refused():
    with pytest.raises(ValueError, match=r"batch norm \(stem.1\) voids"):
        gradient_layers(Residual())
