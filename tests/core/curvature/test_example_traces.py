"""Each example's own trace, which the error of a trace on the probe set rests on."""

import numpy as np
import pytest
import torch
from scipy.linalg import hadamard
from torch import nn

from genbounds import estimate_bounds
from genbounds.core.curvature import hessian
from genbounds.core.curvature.network import Network
from genbounds.core.curvature.risk import Loss, Risk
from genbounds.core.data.examples import Examples
from oracle import Dense, Residual, examples, jittered, toy


@pytest.mark.parametrize(("build", "shape"), [(lambda: toy(nn.Tanh), (4,)), (Residual, (1, 4, 4))])
def test_they_are_the_dense_hessians_traces(build, shape, monkeypatch):
    """The signs are the rows of a Hadamard matrix, over which the noise cancels exactly."""
    model = build().double()
    data = Examples(*examples(5, shape))
    right = [Dense(model, data.rows(slice(row, row + 1))).trace() for row in range(5)]
    network = Network(model)
    count = 2 ** network.size.bit_length()
    signs = iter(torch.tensor(hadamard(count)[:, : network.size]).double())
    monkeypatch.setattr(hessian, "random_signs", lambda like, generator: next(signs))
    found = hessian.example_traces(Risk(network, data, Loss(99)), torch.Generator(), count)
    assert found.tolist() == pytest.approx(right, rel=1e-9)


@pytest.mark.slow
def test_the_error_of_a_squared_loss_trace_has_the_probe_sets_share():
    """The trace is mostly 2‖x‖², which varies far more among 40 examples than among 1,000."""

    def draw(count):
        x = torch.randn(count, 2) * torch.rand(count, 1) * 3
        return x, x.sum(1)

    start = nn.Linear(2, 1)
    rows = []
    for seed in range(40):
        held_out = {name: draw(40) for name in ("validation", "probe", "test")}
        options = {"criterion": "squared", "loss_cap": 1e4, "trace": "hutchinson", "seed": seed}
        sets = [draw(1000) for _ in range(3)]
        table = estimate_bounds(jittered(start, 3), sets, **held_out, steps=2, lambdas=1, **options)
        rows.append(table.iloc[1])
    spread = np.sqrt(np.mean([row.flatness**2 for row in rows]))  # about a true difference of 0
    assert 0.7 < np.mean([row.flatness_stderr for row in rows]) / spread < 1.5
