"""Proposition 2 with noise of any covariance: the built-in shape, and `cell.noise_bound`."""

import copy
import math
import re

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils import parameters_to_vector

import genbounds
from ensembles import HELD_OUT, mlp, noise, trained, wide_signal
from genbounds import estimate_bounds
from genbounds.core.criteria.user_criterion import criterion_of
from genbounds.core.curvature.gauss_newton import Block, add_curvature
from genbounds.core.curvature.network import Network
from genbounds.core.curvature.risk import Loss, Risk
from genbounds.core.data.examples import Examples
from genbounds.core.errors import InputError
from genbounds.families.sgd import api
from genbounds.families.sgd.figures.tables import bounds_table
from genbounds.families.sgd.formulas import noise as noise_formulas
from genbounds.families.sgd.formulas.covariance import fit_covariance
from genbounds.families.sgd.targets import results_of
from lab import ROOT, Lab, cells_of, compute, study
from oracle import Residual, examples, jittered

SHAPED = ["neu_shaped_exact", "neu_shaped_exact_error"]


def spy(monkeypatch, module, name):
    """The list of what the function returns from now on."""
    results = []
    function = getattr(module, name)

    def recorded(*arguments):
        results.append(function(*arguments))
        return results[-1]

    monkeypatch.setattr(module, name, recorded)
    return results


def dense(covariance, size):
    root = torch.stack([covariance.times_root(unit) for unit in torch.eye(size).double()]).double()
    return root @ root.T


def weights_of(models):
    return torch.stack([parameters_to_vector(model.parameters()).detach() for model in models])


def test_a_quadratic_loss_gives_the_closed_form(monkeypatch):
    """With ℓ = (⟨w, x⟩ − y)², noise raises a set's loss by s² tr(Σ E[xxᵀ]). The least of
    price / s + rise · s² is 3 (price² · rise / 4)^(1/3)."""
    d, n, k, R = 30, 120, 8, 5e3
    mixing = torch.logspace(-0.5, 0.5, d).double()[:, None] * torch.linalg.qr(torch.randn(d, d))[0]

    def draw(count):
        x = torch.randn(count, d).double() @ mixing
        return x, x.sum(1) + torch.randn(count)

    sets = [draw(n) for _ in range(k)]
    models = [nn.Linear(d, 1, bias=False).double() for _ in sets]
    for model, (x, y) in zip(models, sets, strict=True):
        model.weight.data = torch.linalg.lstsq(x, y[:, None]).solution.T
    fitted = spy(monkeypatch, noise_formulas, "fit_covariance")
    options = {"criterion": "squared", "loss_cap": 2 * R, "lambdas": 1e3, "noise_draws": 12}
    held_out = {name: draw(500) for name in HELD_OUT}
    table = estimate_bounds(models, sets, **held_out, steps=7, shaped_noise=True, **options)
    row = table.set_index("bound").loc["neu_shaped_exact"]

    def least(variance, rise):
        return 3 * (R**2 * variance / n * rise / 4) ** (1 / 3)

    sigmas = [dense(one, d) for one in fitted]
    apart = weights_of(models) - weights_of(models).roll(-1, 0)
    variance = np.mean([v @ S.inverse() @ v / 2 for v, S in zip(apart, sigmas, strict=True)])
    rise = np.mean([(S @ x.T @ x).trace() / n for S, (x, _) in zip(sigmas, sets, strict=True)])
    assert row.form == "label_free"
    assert row.trajectory**2 * 7 == pytest.approx(R**2 * variance / n, rel=1e-9)
    assert row.value == pytest.approx(least(variance, rise), rel=0.03)

    # Least squares has the covariance E[xxᵀ]⁻¹ / (n − d − 1), which is also the best Σ.
    assert row.value == pytest.approx(least(d / (n - d - 1), d), rel=0.1)
    assert row.value < 0.75 * table.set_index("bound").value["neu_isotropic_exact"]


def with_dead_units(*between):
    model = mlp(*between)
    model[0].bias.data[::2] = -100
    return model


def with_blank_inputs(count):
    x, y = noise(count)
    return x * (torch.arange(50) % 3 > 0), y


def convolutional():
    layers = nn.Unflatten(1, (2, 5, 5)), nn.Conv2d(2, 8, 3, bias=False), nn.BatchNorm2d(8)
    return nn.Sequential(*layers, nn.ReLU(inplace=True), nn.Flatten(), nn.Linear(72, 2))


HARD_CASES = {
    "random labels": (mlp, noise),
    "dead units and inputs": (with_dead_units, with_blank_inputs),
    "batch norm": (lambda: mlp(nn.BatchNorm1d(32)), noise),
    "all three, with a convolution": (convolutional, with_blank_inputs),
    "a signal": (mlp, wide_signal),
}


@pytest.mark.parametrize("k", [3, 5])
@pytest.mark.parametrize("name", HARD_CASES)
def test_it_is_never_far_below_the_gap(name, k, monkeypatch):
    """The curves are checked too, since a row below the gap would have changed its form."""
    build, draw = HARD_CASES[name]
    bounds = spy(monkeypatch, api, "cross_fitted")
    arguments = trained(build(), draw, k=k)
    table = estimate_bounds(**arguments, shaped_noise=True, lambdas=1e9, max_probes=8)
    rows = table.set_index("bound").loc[SHAPED]
    assert np.isfinite(rows[["value", "low", "high"]]).all(axis=None)
    assert (rows.cross_gap > 0.05).all() and (rows.excess > -3 * rows.excess_stderr).all()
    for row, curve in zip(rows.itertuples(), map(pd.DataFrame, bounds[0].curves()), strict=True):
        assert (curve.full > row.cross_gap - 3 * curve.full_stderr).all()
        valid = curve[curve.probe_rise >= 0]
        errors = np.hypot(valid.label_free_stderr, row.cross_gap_stderr)
        assert (valid.label_free > row.cross_gap - 3 * errors).all()


@pytest.mark.parametrize("k", [3, 6])
@pytest.mark.long
def test_the_information_term_is_that_of_many_fresh_models(k, monkeypatch):
    start = with_dead_units()
    fresh = weights_of(trained(start, with_blank_inputs, k=60, n=30, steps=30)["models"])
    fresh = fresh - fresh.mean(0)
    fitted = spy(monkeypatch, noise_formulas, "fit_covariance")
    ratios = []
    overfitted = []
    for _ in range(4):
        arguments = trained(start, with_blank_inputs, k=k, n=30, steps=30)
        table = estimate_bounds(**arguments, shaped_noise=True, lambdas=1e9, loss_cap=10)
        found = table.set_index("bound").trajectory["neu_shaped_exact"]
        variance = np.mean([sum(map(one.squared_norm, fresh)) / 59 for one in fitted[-k:]])
        ratios.append(found / math.sqrt(5**2 * variance / 30 / arguments["recorders"][0].steps))
        own = weights_of(arguments["models"][:-2])  # those that the last but one Σ was fitted to
        spread = sum(map(fitted[-2].squared_norm, own - own.mean(0))) / max(1, k - 3)
        overfitted.append(math.sqrt(spread / variance))
    assert np.mean(ratios) == pytest.approx(1, abs=0.04)
    assert np.mean(overfitted) < 1 - 0.04  # so without cross-fitting, this test would fail


@given(
    dimensions=st.sampled_from([1, 2]),
    size=st.integers(1, 3),
    stride=st.integers(1, 2),
    dilation=st.integers(1, 2),
    padding=st.integers(0, 2),
)
def test_a_convolutions_factors_are_those_of_its_patches(
    dimensions, size, stride, dilation, padding
):
    kind = {1: nn.Conv1d, 2: nn.Conv2d}[dimensions]
    layer = kind(2, 3, size, stride, padding, dilation).double()
    x = torch.randn(5, 2, *[7] * dimensions).double()
    network = Network(nn.Sequential(layer, nn.Flatten()))
    labels = torch.zeros(5, layer(x)[0].numel()).double()
    blocks = [Block(), Block()]
    risk = Risk(network, Examples(x, labels), Loss(1e9, criterion=criterion_of("squared")))
    add_curvature(blocks, risk, torch.Generator().manual_seed(0))

    # A filter v has the squared outputs vᵀAv.
    filters = layer.weight.detach().flatten(1)
    outputs = (layer(x) - layer.bias.view(-1, *[1] * dimensions)).detach().movedim(1, -1)
    outputs = outputs.reshape(-1, 3)
    torch.testing.assert_close(filters @ blocks[0].inputs @ filters.T, outputs.T @ outputs)
    assert blocks[0].outputs.shape == (3, 3) and blocks[1].inputs is None


def test_a_linear_layers_factors_make_up_its_dense_hessian():
    """Where every example has the same curvature in the outputs, G ⊗ A is the Hessian."""
    layer = nn.Linear(4, 3, bias=False).double()
    head = nn.Linear(3, 2).double().requires_grad_(False)
    x = torch.randn(20_000, 4).double() @ torch.randn(4, 4).double()
    y = torch.zeros(len(x), 2).double()
    network = Network(nn.Sequential(layer, head))
    (block,) = blocks = [Block()]
    risk = Risk(network, Examples(x, y), Loss(1e9, criterion=criterion_of("squared")))
    add_curvature(blocks, risk, torch.Generator().manual_seed(0))
    hessian = torch.autograd.functional.hessian(
        lambda w: F.mse_loss(head(x @ w.view(3, 4).T), y), layer.weight.detach().flatten()
    )
    product = torch.kron(block.outputs, block.inputs)
    assert (product / product.trace() - hessian / hessian.trace()).norm() < 0.02


class Mixed(nn.Module):
    """Has an embedding, attention, a grouped convolution, a lone number and an unused layer."""

    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(5, 4)
        self.attention = nn.MultiheadAttention(4, 2, batch_first=True)
        self.convolution = nn.Conv1d(4, 4, 3, groups=2, padding="same")
        self.unused = nn.Linear(2, 2)
        self.head = nn.Linear(4, 3)
        self.temperature = nn.Parameter(torch.tensor(1.0))

    def forward(self, tokens):
        x = self.embedding(tokens)
        x = self.convolution(self.attention(x, x, x)[0].mT).mean(2)
        return self.head(input=x) * self.temperature


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("name", ["residual", "mixed"])
def test_the_noise_and_the_norm_have_one_covariance(name, count):
    model, (x, y) = Residual(), examples(20, (1, 4, 4))
    if name == "mixed":
        model, x = Mixed().double(), torch.randint(5, (20, 6))
    networks = [Network(one) for one in jittered(model, count)]
    covariance = fit_covariance((Risk(one, Examples(x, y), Loss(50)) for one in networks), 0)
    sigma = dense(covariance, networks[0].size)
    v = torch.randn(len(sigma)).double()
    assert covariance.squared_norm(v) == pytest.approx((v @ sigma.inverse() @ v).item(), rel=1e-8)
    assert 2 < torch.linalg.cond(sigma) < 1e5


def test_two_models_are_refused(lab):
    with pytest.raises(InputError, match="at least 3 of them, and there are 2"):
        estimate_bounds(**trained(mlp(), noise, k=2, steps=1), shaped_noise=True)
    with pytest.raises(
        InputError, match=r"at least 3 splits, and a cell of experiments\.toy has 2"
    ):
        lab.write(study(top={"shaped_noise": True})).plan()


def table_of(plan):
    compute(*plan.targets["tables"].reads)
    return bounds_table(results_of(plan.reports["tables"].settings.report))


def test_a_study_adds_only_the_shaped_rows_and_keeps_them_when_it_diverges(lab):
    lab.write(study({"lr": {"lr": [100]}}, {"lambdas": [1e3]}, splits=3))
    plain = table_of(lab.plan())
    plan = lab.plan(shaped_noise=True)
    missing = {job.rule for job in plan.jobs_behind(["tables"]) if not job.path.exists()}
    assert missing - {"preflight", "tables"} == {"shaped_noise", "summary"}
    table = table_of(plan)
    is_new = table.bound.isin(SHAPED)
    pd.testing.assert_frame_equal(table[~is_new].reset_index(drop=True), plain)
    assert table[is_new].value.isna().tolist() == [False, False, True, True]
    assert table[is_new].units.notna().tolist() == [False, True] * 2


def test_a_summary_stands_for_a_cell_only_with_the_shaped_rows_that_it_needs(lab, tmp_path):
    settings = study(top={"lambdas": [1e3]}, splits=3)
    for has in (False, True):
        table_of(lab.write(settings).plan(shaped_noise=has))
        other = Lab(tmp_path / str(has), settings)
        plan = other.plan(shaped_noise=True, summaries=[lab.results])
        assert bool(cells_of(plan)[0].given_summary) == has


@pytest.fixture(scope="module")
def cell_and_row(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("study"), study(top={"lambdas": [1e3]}, splits=4))
    table = table_of(lab.plan())
    row = table.set_index("bound").loc["neu_isotropic_exact"]
    return genbounds.load_cell(lab.folder / "results", row.cell_id), row


def test_a_constant_scale_in_any_form_is_the_isotropic_bound(cell_and_row):
    cell, row = cell_and_row
    named = {name: 7 * torch.ones_like(w) for name, w in cell.initial_model.named_parameters()}
    vector = parameters_to_vector(named.values())
    for scale in (3, named, [*named.values()], [1e-30] * 4, vector, vector.numpy()):
        found = cell.noise_bound(scale)
        assert found == pytest.approx(row[[*found]].to_dict(), rel=1e-4) and len(found) == 4


def test_a_scale_of_the_users_gives_what_a_plain_loop_does(cell_and_row):
    cell, _ = cell_and_row
    scale = [1, 0.3, 3, 2]
    found = cell.noise_bound(scale, noise_draws=20)
    weights = weights_of(cell.models)
    parameters = zip(scale, cell.initial_model.parameters(), strict=True)
    deviation = parameters_to_vector(s * torch.ones_like(w) for s, w in parameters)
    deviation *= ((weights / deviation).var(0).sum() / weights.var(0).sum()).sqrt()
    deviation *= math.sqrt(found["sigma2"] * cell.steps)
    right = math.sqrt((cell.loss_cap / 2) ** 2 * (weights / deviation).var(0).sum() / cell.n)
    for model, w, train in zip(cell.models, weights, cell.train_sets, strict=True):
        noisy = copy.deepcopy(model)
        for _ in range(100):
            nn.utils.vector_to_parameters(w + deviation * torch.randn_like(w), noisy.parameters())
            right += (cell.loss(noisy, train) - cell.loss(model, train)) / 400
    assert found["value"] == pytest.approx(right, rel=0.05)


def test_a_function_never_sees_the_two_models_that_it_is_measured_on(cell_and_row):
    cell, row = cell_and_row
    weights = weights_of(cell.models)
    seen = []

    def spread(models, train_sets):
        seen.append([int((weights - w).norm(dim=1).argmin()) for w in weights_of(models)])
        assert all(a is cell.train_sets[i] for a, i in zip(train_sets, seen[-1], strict=True))
        return weights_of(models).std(0) + 1e-6

    found = cell.noise_bound(spread)
    assert seen == [[2, 3], [3, 0], [0, 1], [1, 2]]
    assert found["trajectory"] > 3 * row.trajectory  # a spread of two models does not carry over


@pytest.mark.parametrize(
    ("scale", "message"),
    [
        (0, "above 0"),
        ([1, 1, math.nan, 1], "above 0"),
        ([1, 1], "2 entries, and the model has 4"),
        ({"weight": 1}, "lacks the parameter 1.weight"),
        (torch.ones(5), r"fits the shape \(411,\)"),
        ([torch.ones(5), 1, 1, 1], r"scale for 1\.weight"),
        ("flat", "must be a number"),
    ],
    ids=str,
)
def test_a_bad_scale_is_refused(cell_and_row, scale, message):
    with pytest.raises(InputError, match=message):
        cell_and_row[0].noise_bound(scale)


def test_a_users_bound_may_return_it(lab):
    (lab.folder / "mine.py").write_text("def bound(cell): return cell.noise_bound(1)")
    plan = lab.write(study(top={"lambdas": [1e3], "bounds": {"mine": "mine.py:bound"}})).plan()
    values = table_of(plan).set_index("bound").value
    assert values["mine"] == pytest.approx(values["neu_isotropic_exact"], rel=1e-4)
    assert cells_of(plan)[0].user_bounds["mine"].read("held_out")["held_out"] == ["probe"]


def test_the_manuals_two_shapes_give_bounds(cell_and_row):
    cell, row = cell_and_row
    page = (ROOT / "docs" / "how-to" / "models.md").read_text(encoding="utf-8")
    fixed, fitted = re.findall(r"```python\n(.*?)```", page, re.S)
    for block in (fixed, fitted):
        exec(block, names := {})
        assert row.cross_gap < names["bound"](cell)["value"] != row.value
