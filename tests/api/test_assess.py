import copy

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from scipy import stats
from sklearn.linear_model import LinearRegression, LogisticRegression
from torch import nn

import genbounds
import oracle
from genbounds import InputError, assess


def data(n=300):
    x = torch.randn(n, 4)
    return x, (x[:, 0] + torch.randn(n) > 0).long()


def network(outputs=2):
    return nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, outputs))


def rows(*arguments, **options):
    return assess(*arguments, **options).set_index("quantity")


def test_every_number_agrees_with_one_computed_another_way(capsys):
    model, start, train, test = network(), network(), data(), data(500)
    table = rows(model, train, test, initial_model=start, delta=0.01)
    assert "genbounds.supersample" in capsys.readouterr().out
    wrong = [(model(x).argmax(1) != y).double() for x, y in (train, test)]
    errors = int(wrong[1].sum())
    interval = stats.binomtest(errors, 500).proportion_ci()
    assert table.loc["test_error", ["value", "low", "high"]].tolist() == pytest.approx(
        [errors / 500, *interval]
    )
    assert table.high["error_gap"] == pytest.approx(interval.high - wrong[0].mean().item())
    assert stats.binom.cdf(errors, 500, table.value["hold_out"]) == pytest.approx(0.01)
    losses = [oracle.Dense(model, one) for one in (train, test)]
    on_train, on_test = (dense.losses(dense.w).numpy() for dense in losses)
    weights = np.random.default_rng(0).dirichlet(np.ones(501), 20_000)
    ends = [(0, 0.025), (12 * np.log(2), 0.975)]
    interval = [np.quantile(weights @ [*on_test, extreme], level) for extreme, level in ends]
    found = table.loc["loss_gap", ["low", "high"]] + on_train.mean()
    assert found.tolist() == pytest.approx(interval, abs=0.02)
    assert table.value["hessian_trace"] == pytest.approx(losses[0].trace(), rel=1e-5)
    measures = genbounds.complexity_measures(model, train, initial_model=start).dropna(
        subset="value"
    )
    assert table.value[measures.quantity].tolist() == measures.value.tolist()
    assert set(table.kind) == {"measured", "high_probability", "measure"}
    assert len(genbounds.plot(table.reset_index()).axes) == 6


def test_without_a_start_only_the_distances_are_missing():
    model, train, test = network(), data(), data()
    whole, less = rows(model, train, test, initial_model=network()), rows(model, train, test)
    missing = {"fro_dist", "dist_spec_init", "log_spec_init_main", "pacbayes_init"}
    assert set(whole.index) - set(less.index) == missing & set(whole.index) >= {"fro_dist"}
    assert less.value.equals(whole.value[less.index])


def test_the_gaps_interval_covers_the_true_gap():
    """The labels are flipped with the chance 0.2, and the model knows the rule."""
    rng = np.random.default_rng(0)

    def noisy(n):
        x = rng.normal(size=(n, 1))
        return x, (x[:, 0] > 0) ^ (rng.random(n) < 0.2)

    model = LogisticRegression().fit([[-1], [1]], [False, True])
    tables = [rows(model, noisy(30), noisy(100)) for _ in range(60)]
    covered = [
        t.low["error_gap"] <= 0.2 - t.value["train_error"] <= t.high["error_gap"] for t in tables
    ]
    assert np.mean(covered) >= 0.9
    assert np.mean([t.value["hold_out"] >= 0.2 for t in tables]) >= 0.9


@pytest.mark.parametrize(
    ("model", "lacking"),
    [
        (lambda: network().requires_grad_(False), ["the Hessian trace", "the complexity measures"]),
        (
            lambda: network().append(nn.Softmax(1)),
            ["the losses", "the Hessian trace", "the complexity measures"],
        ),
        (lambda: network(1), []),
    ],
)
def test_it_says_what_a_model_does_not_allow(capsys, model, lacking):
    table = rows(model(), data(), data())
    lines = capsys.readouterr().out.splitlines()[:-2]
    assert [line.removeprefix("The table lacks ").partition(",")[0] for line in lines] == lacking
    assert "hold_out" in table.index and ("hessian_trace" in table.index) == (not lacking)


def test_a_regressor_gets_its_losses_and_no_certificate():
    train, test = ((x, x[:, 0] + torch.randn(300)) for x, _ in (data(), data()))
    linear = LinearRegression().fit(*train)
    model = nn.Linear(4, 1)
    model.weight.data, model.bias.data = (
        torch.tensor(linear.coef_)[None],
        torch.tensor([linear.intercept_]),
    )
    gap = F.mse_loss(model(test[0])[:, 0], test[1]) - F.mse_loss(model(train[0])[:, 0], train[1])
    for one in (linear, model):
        table = rows(one, train, test, criterion="squared")
        assert table.value["loss_gap"] == pytest.approx(gap.item(), abs=1e-5)
        assert "hold_out" not in table.index
    with pytest.raises(InputError, match="which is not a class"):
        assess(linear, train, test)


def test_groups_count_once_and_stay_on_one_side():
    model, train, test = network(), data(), data()
    groups = np.arange(300) // 3
    table = rows(model, train, test, groups=(groups, groups + 100))
    assert table.stderr["test_error"] == pytest.approx(0.05, rel=0.1)
    with pytest.raises(InputError, match="1 groups, such as '99', have examples in both"):
        assess(model, train, test, groups=(groups, groups + 99))


def test_a_leak_is_found_whatever_the_frames_types():
    frame = pd.DataFrame({"a": np.arange(90), "b": [*"xyz"] * 30, "c": [np.nan, 0.5, 1] * 30})
    y = np.array(["no", "yes"] * 45)
    model = type("Constant", (), {"predict": lambda self, x: ["no"] * len(x)})()
    retyped = frame.astype({"a": float, "b": "category"}).set_axis(range(500, 590))
    with pytest.raises(InputError, match="test shares 30 examples with train"):
        assess(model, (frame[:60], y[:60]), (retyped[30:], list(y[30:])))
    assert rows(model, (frame[:60], y[:60]), (retyped[60:], y[60:])).value["test_error"] == 0.5


def test_one_model_in_estimate_bounds_is_pointed_here():
    case = oracle.case(oracle.toy())
    for models in (case["models"][0], case["models"][:1]):
        with pytest.raises(InputError, match=r"genbounds\.assess"):
            genbounds.estimate_bounds(**case | {"models": models})


def test_the_model_comes_back_untouched():
    model = network().insert(1, nn.BatchNorm1d(8))
    before = copy.deepcopy(model.state_dict())
    assess(model, data(), data())
    assert model.training and all(map(torch.equal, before.values(), model.state_dict().values()))
