"""Langevin CMI."""

import copy
import math

import numpy as np
import pytest
import torch
from torch import nn

from genbounds.core.data.examples import Examples
from genbounds.core.models.weights import flatten
from genbounds.families.sgld import dynamics
from genbounds.families.sgld.dynamics import Trajectory
from genbounds.families.sgld.formulas import Runs
from genbounds.families.sgld.settings import Dynamics
from oracle import example_gradients, examples
from references import reference

CASES = [case for case in reference("langevin_cmi")["cases"] if case["theta"] == "erf"]


@pytest.mark.parametrize("case", CASES, ids=range(len(CASES)))
def test_the_reference_values(case):
    names = ("grad_used", "grad_unused", "noise")
    used, unused, noise = (torch.tensor(case[name], dtype=torch.float64) for name in names)
    log_ratio, total = torch.zeros(2, dtype=torch.float64)
    for t, zeta in enumerate(unused - used):
        rate = case["beta"][t] * case["lr"][t]
        dynamics.add_step(log_ratio, total, zeta @ zeta, zeta @ noise[t], rate, case["n"])
        assert log_ratio.item() == pytest.approx(case["spec"]["log_ratio"][t], abs=1e-9)
    assert math.sqrt(total / 2) / case["n"] == pytest.approx(case["spec"]["bound"], abs=1e-9)


@pytest.mark.parametrize("clip_norm", [None, 1.0])
def test_the_log_ratio_is_that_of_the_two_gaussian_steps(clip_norm):
    model = nn.Sequential(nn.Conv2d(1, 2, 2), nn.Tanh(), nn.Flatten(), nn.Linear(8, 3)).double()
    train, candidates = (Examples(*examples(count, (1, 3, 3))) for count in (7, 2))
    settings = Dynamics(n=7, steps=3, records=3, lr=0.1, beta=50, clip_norm=clip_norm)
    run = Trajectory(model, train, train, settings, candidates=candidates)
    expected = torch.zeros(2, dtype=torch.float64)
    for t in range(3):
        before = copy.deepcopy(model)
        used, unused = (example_gradients(before, *data) for data in (train, candidates))
        if clip_norm:
            used, unused = (g / g.norm(dim=1, keepdim=True).clamp(min=1) for g in (used, unused))
        run.advance(t)
        noise = flatten(model.parameters()) - flatten(before.parameters()) + 0.1 * used.mean(0)
        other_noise = noise + 0.1 * (unused - used[:2]) / 7
        expected += (noise.square().sum() - other_noise.square().sum(1)).detach() / (4 * 0.1 / 50)
        torch.testing.assert_close(run.slots[0], expected)


def test_the_pooled_estimate_is_above_a_gap_of_one_and_the_authors_is_below():
    """Every slot's candidates are always equally far apart, so in the end the weights give each
    choice away. A loss can then be 0 on the used candidate and 1 on the other."""
    runs, count, n, rate = 4, 2000, 10, 0.5
    log_ratios, sums = torch.zeros(2, runs * count, dtype=torch.float64)
    for _ in range(3000):
        dynamics.add_step(log_ratios, sums, torch.tensor(16.0), 4 * torch.randn_like(sums), rate, n)
    assert (log_ratios < -5).all()
    by_slot = sums.view(runs, 1, 1, count).numpy()
    curves = dict.fromkeys(
        ["variance", "squared_gradient", "largest_norm", "step"], by_slot[..., 0]
    )
    curves["step"] = np.ones((runs, 1, 1), int)
    bounds = Runs(Dynamics(n=n, steps=1, beta=1), curves, by_slot, 1, 1, by_slot).bounds()
    assert bounds["langevin_cmi_one_path"].value < 1 < bounds["langevin_cmi"].low
    assert bounds["langevin_cmi"].value == pytest.approx(math.sqrt(sums.mean() / 2) / n, rel=1e-12)
