"""The bounds with real noise."""

import copy
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils import parameters_to_vector, vector_to_parameters

import genbounds
from ensembles import HELD_OUT, mlp, noise, signal, trained, wide_signal
from genbounds import estimate_bounds
from genbounds.families.sgd.formulas.noise import share_of
from oracle import Dense, jittered, root, toy


def by_name(table):
    return table.set_index("bound")


def information(row):
    return row.trajectory / math.sqrt(row.sigma2)


def test_a_quadratic_loss_gives_the_closed_form():
    """With ℓ = (⟨w, x⟩ − y)², noise raises a set's loss by exactly s² times its mean ‖x‖². The best
    `label_free` is then the paper's own value, and `full` is its value at σ* with the sign of τ."""
    truth = torch.randn(40).double()

    def draw(count):
        x = torch.randn(count, 40).double()
        return x, x @ truth + torch.randn(count)

    sets = [draw(100) for _ in range(6)]
    models = [nn.Linear(40, 1, bias=False).double() for _ in sets]
    for model, (x, y) in zip(models, sets, strict=True):
        model.weight.data = torch.linalg.lstsq(x, y[:, None]).solution.T
    held_out = {name: draw(2000) for name in HELD_OUT}
    options = {"criterion": "squared", "loss_cap": 1e4, "lambdas": 1e3, "noise_draws": 40}
    table = estimate_bounds(models, sets, **held_out, steps=7, update_variance=2.0, **options)
    assert not table.bound.str.endswith("_error").any()
    table = by_name(table)

    squared_input = np.mean([x.square().sum(1).mean() for x, _ in sets])
    weights = torch.cat([model.weight.data for model in models])
    for name, variance in {"neu_isotropic": weights.var(0).sum().item(), "wang_mao": 14}.items():
        price = math.sqrt(5e3**2 * variance / 100)
        best = (price / (2 * squared_input)) ** (1 / 3)
        row = table.loc[f"{name}_exact"]
        assert (row.form, row.kind) == ("label_free", "expected")
        assert row.value == pytest.approx(price / best + squared_input * best**2, rel=0.02)
    row = table.loc["neu_isotropic_exact"]
    assert row.low < table.value["neu_isotropic"] < row.high

    # The other models' mean is nearly W + ΔG here, so the penalty is the true gap.
    gap = (weights - truth).square().sum(1).mean() + 1
    gap -= np.mean(
        [F.mse_loss(m(x)[:, 0], y).item() for m, (x, y) in zip(models, sets, strict=True)]
    )
    row = table.loc["omniscient_exact"]
    assert row.sigma2 == pytest.approx(table.sigma2["omniscient"])
    assert row.value == pytest.approx(information(row) + gap, abs=3 * row.stderr)
    assert row.stderr < 0.15 * row.value


@torch.no_grad()
def plain_losses(model, weights, s, data, cap, draws=150):
    """The mean capped loss and the error, with noise on those weights."""
    noisy = copy.deepcopy(model)
    found = []
    for _ in range(draws if s else 1):
        vector_to_parameters(weights + s * torch.randn_like(weights), noisy.parameters())
        logits = noisy(data[0])
        losses = F.cross_entropy(logits, data[1], reduction="none").clamp(max=cap)
        found.append([losses.mean(), (logits.argmax(1) != data[1]).double().mean()])
    return np.mean(found, 0)


def moved_weights(model, centre, train, validation, cap, lam):
    """W + ΔG, from a dense solve."""
    S, V = Dense(model, train, cap), Dense(model, validation, cap)
    H = S.hessian()
    alpha = 2 * lam * root((cap / 2) ** 2 / len(train[1]), 1, H.trace())
    pull = alpha * (S.w - centre) + S.gradient() - V.gradient()
    return S.w - torch.linalg.solve(alpha * torch.eye(len(H)) + H, pull)


def test_an_mlp_gives_what_a_plain_loop_does():
    cap, n = 5, 100
    arguments = trained(toy(nn.ReLU), signal)
    table = by_name(estimate_bounds(**arguments, loss_cap=cap, lambdas=30, noise_draws=30))
    models, sets = arguments["models"], arguments["train_sets"]
    weights = torch.stack([parameters_to_vector(model.parameters()).detach() for model in models])
    steps = arguments["recorders"][0].steps
    population = signal(5000)

    def rise(i, moved, s, data):
        before = plain_losses(models[i], weights[i], 0, data, cap)
        return plain_losses(models[i], moved, s, data, cap) - before

    for loss, (ending, R) in enumerate({"": cap / 2, "_error": 0.5}.items()):
        row = table.loc[f"neu_isotropic_exact{ending}"]
        s = math.sqrt(row.sigma2 * steps)
        right = math.sqrt(R**2 * weights.var(0).sum() / n) / s
        right += np.mean([rise(i, weights[i], s, sets[i])[loss] for i in range(5)])
        assert row.value == pytest.approx(right, abs=3 * row.stderr) and row.stderr < 0.15 * right

        row = table.loc[f"omniscient_exact{ending}"]
        s = math.sqrt(row.sigma2 * steps)
        squared_norms, rises = [], []
        for i, train in enumerate(sets):
            centre = (weights.sum(0) - weights[i]) / 4
            moved = moved_weights(models[i], centre, train, arguments["validation"], cap, 30)
            squared_norms.append((moved - centre).square().sum())
            rises.append((rise(i, moved, s, train) - rise(i, moved, s, population))[loss])
        right = math.sqrt(R**2 * np.mean(squared_norms) / n) / s + np.mean(rises)
        assert row.value == pytest.approx(right, abs=3 * row.stderr + 2 * np.std(rises) / 5**0.5)


HARD_CASES = {
    "random labels": (mlp, noise, {}),
    "scaled weights": (mlp, wide_signal, {"scale": 4}),
    "scaled, on random labels": (mlp, noise, {"scale": 10}),
    "Adam": (mlp, noise, {"optimizer": torch.optim.Adam, "lr": 0.05}),
    "batch norm": (lambda: mlp(nn.BatchNorm1d(32)), noise, {}),
    "batch norm, scaled": (lambda: mlp(nn.BatchNorm1d(32)), wide_signal, {"scale": 3}),
}


@pytest.mark.parametrize("name", HARD_CASES)
def test_no_exact_row_is_below_the_gap(name):
    build, draw, options = HARD_CASES[name]
    table = estimate_bounds(**trained(build(), draw, **options), max_probes=30)
    exact = table[table.kind == "expected"]
    assert len(exact) == 10 and (exact.cross_gap > 0.05).all()
    assert (exact.excess > -3 * exact.excess_stderr).all()
    for gap in ("gap", "cross_gap"):
        assert (exact.value > exact[gap] - 3 * np.hypot(exact.stderr, exact[f"{gap}_stderr"])).all()
    if name == "scaled, on random labels":
        assert by_name(table).value["neu_isotropic"] < exact.cross_gap.iloc[0] / 2


class Remembering(nn.Linear):
    """Knows its training set through something that is no weight, and so gets no noise."""

    def __init__(self, x, y, as_buffer):
        super().__init__(50, 2)
        fit = torch.linalg.lstsq(x, 4.0 * F.one_hot(y) - 2).solution
        if as_buffer:
            self.register_buffer("fit", fit)
        else:
            self.fit = nn.Parameter(fit, requires_grad=False)
        self.weight.data *= 1e-4
        self.bias.data *= 1e-4

    def forward(self, x):
        return super().forward(x) + x @ self.fit


@pytest.mark.parametrize("as_buffer", [True, False])
def test_what_gets_no_noise_is_paid_for(as_buffer):
    sets = [noise(60) for _ in range(5)]
    models = [Remembering(*data, as_buffer) for data in sets]
    held_out = {name: noise(300) for name in HELD_OUT}
    table = by_name(estimate_bounds(models, sets, **held_out, steps=9, lambdas=1e9))
    assert table.value["neu_isotropic"] < table.cross_gap.iloc[0] / 5
    exact = table[table.kind == "expected"]
    assert (exact.value > exact.cross_gap - 3 * exact.stderr).all()
    # The other models' mean is less overconfident, so the noise lowers the held-out loss.
    assert table.form["neu_isotropic_exact"] == "full"


class Overflowing(nn.Linear):
    def forward(self, x):
        return super().forward(x).exp().exp()


def test_outputs_that_overflow_under_noise_count_as_the_cap():
    held_out = {name: noise(50) for name in HELD_OUT}
    models = jittered(Overflowing(50, 2), 3, 0.01)
    table = estimate_bounds(models, [noise(50) for _ in models], **held_out, steps=9, max_probes=5)
    assert np.isfinite(table[table.kind == "expected"][["value", "low", "high"]]).all(axis=None)


@pytest.mark.parametrize(("n", "k"), [(12, 4), (12, 2), (7, 6), (2, 5)])
def test_the_other_models_share_out_a_training_set(n, k):
    for owner in range(k):
        rows = torch.cat([share_of(n, model, owner, k) for model in range(k) if model != owner])
        assert set(rows.tolist()) == set(range(n)) and len(rows) < n + k


def test_plot_puts_each_bound_above_its_approximation_and_the_error_apart():
    table = estimate_bounds(**trained(toy(nn.ReLU), signal, k=3, steps=5), lambdas=1)
    in_loss, in_error = genbounds.plot(table).axes
    names = [label.get_text() for label in in_loss.get_yticklabels()]
    assert names[:2] == ["Prop. 1 (exact)", "Prop. 1 (approximation)"]
    assert names[-2:] == ["Thm. 2 (exact), λ = 1", "Thm. 2 (approximation), λ = 1"]
    (gap,) = (line for line in in_error.lines if line.get_label() == "Measured gap")
    assert gap.get_xdata()[0] == table.cross_gap.iloc[-1] != table.cross_gap.iloc[0]
    assert in_error.get_xlabel() == "0-1 error"


def test_training_sets_in_another_order_are_refused():
    arguments = trained(mlp(), noise, k=4)
    with pytest.raises(ValueError, match=r"models\[0\] fits train_sets\[3\] far better"):
        estimate_bounds(**arguments | {"train_sets": arguments["train_sets"][::-1]})


def test_a_bound_without_labels_is_never_given_below_the_gap():
    """Noise improves a model that is worse than guessing, which few examples cannot show."""
    forms = set()
    for _ in range(8):
        arguments = trained(mlp(), wide_signal, k=3, n=40, lr=0.003, steps=9)
        table = estimate_bounds(**arguments, lambdas=1e9).dropna(subset="form")
        assert (table[table.form == "label_free"].excess >= 0).all()
        forms |= set(table[table.lam.isna()].form)
    assert forms == {"label_free", "full"}
