"""Everyday slips in dividing data are caught, and honest calls that look like them go through."""

import contextlib

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from sklearn.base import BaseEstimator, clone
from sklearn.ensemble import (
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
    RandomForestRegressor,
)
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from torch import nn

from genbounds import InputError, assess, certificates, supersample
from genbounds.core.data.splitting import check_independence
from genbounds.core.data.user_data import load_own
from genbounds.core.intervals import mean_of_losses
from genbounds.core.settings.problem import Source
from genbounds.engine.config.user_files import UserFile
from lab import cells_of, compute, study


def noisy(n, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(n, 5))
    return x, (x[:, 0] + rng.normal(size=n) > 0).astype(int)


def divided(x, y, share=0.25, seed=0):
    x_train, x_test, y_train, y_test = train_test_split(x, y, test_size=share, random_state=seed)
    return (x_train, y_train), (x_test, y_test)


def forest():
    return RandomForestClassifier(20, random_state=0)


@pytest.mark.parametrize(("copied", "share"), [(0.1, 0.25), (1, 0.01), (1, 0.25)])
@pytest.mark.parametrize("decimals", [9, 1, "whole"])
def test_rows_that_were_copied_before_the_split_are_never_taken_for_chance(copied, share, decimals):
    x, y = noisy(3000)
    x = (10 * x).round() if decimals == "whole" else x.round(decimals)
    rows = np.r_[:3000, : int(3000 * copied)]
    train, test = divided(x[rows], y[rows], share)
    model = forest().fit(*train)
    with pytest.raises(InputError, match=r"shares|exact repeats"):
        assess(model, train, test)
    with contextlib.suppress(InputError):  # if nothing is left
        table = assess(model, train, test, repeats="drop").set_index("quantity")
        assert (
            table.value["hold_out"] > 0.25 and "dropped are copies" in table.assumptions["hold_out"]
        )


def test_draws_of_one_noisy_row_are_not_dropped_as_copies():
    x, y = noisy(1000)
    x[:500] = x[0]
    with pytest.raises(InputError, match="independent draws and not copies"):
        certificates.hold_out(forest().fit(*noisy(99, 1)), (x, y), delta=0.05, repeats="drop")


LEARNERS = [
    forest(),
    DecisionTreeClassifier(),
    KNeighborsClassifier(1),
    make_pipeline(StandardScaler(), SVC(C=100, gamma=5)),
    HistGradientBoostingClassifier(max_iter=40, min_samples_leaf=3),
    GradientBoostingClassifier(n_estimators=30, max_depth=8),
    RandomForestRegressor(10),
]


class Wrapped(BaseEstimator):
    """Hides the number of rows that scikit-learn keeps."""

    def __init__(self, learner):
        self.learner = learner

    def fit(self, x, y):
        self.predict = clone(self.learner).fit(x, y).predict
        return self

    def predict(self, x):
        raise ValueError("not fitted")


@pytest.mark.parametrize("wrap", [clone, Wrapped])
@pytest.mark.parametrize("learner", LEARNERS, ids=lambda one: type(one).__name__)
def test_a_learner_that_was_fitted_on_all_the_rows_is_caught(learner, wrap):
    data = noisy(1200)
    sets = divided(*data)
    options = {"criterion": "absolute"} if isinstance(learner, RandomForestRegressor) else {}
    assert len(assess(wrap(learner).fit(*sets[0]), *sets, **options)) >= 3
    with pytest.raises(InputError, match=r"fitted on .* refit=False"):
        assess(model := wrap(learner).fit(*data), *sets, **options)
    assert len(assess(model, *sets, refit=False, **options)) >= 3


def honest_table(seed):
    """Small, with one or two duplicates, a Unix time and rare positives."""
    rng = np.random.default_rng(seed)
    n = rng.choice([100, 150, 303, 600])
    frame = pd.DataFrame(
        {
            "size": rng.normal(size=n).round(1),
            "kind": rng.integers(2, size=n),
            "time": 1_700_000_000 + rng.choice(20 * n, n, replace=False),
        }
    )
    frame["y"] = (frame["size"] + rng.normal(size=n) > rng.choice([0, 1, 1.5])).astype(int)
    return frame.iloc[np.r_[:n, rng.integers(n, size=rng.integers(1, 3))]], rng


@pytest.mark.parametrize("count", [40, pytest.param(300, marks=pytest.mark.slow)])
def test_at_most_one_honest_table_in_a_hundred_is_refused(count, tmp_path):
    refusals = []
    for seed in range(count):
        frame, rng = honest_table(seed)
        x, y = frame.drop(columns="y").to_numpy(float), frame.y.to_numpy()
        (x_train, y_train), test = divided(x, y, seed=seed)
        kept = (y_train == 1) | (rng.random(len(y_train)) < (y_train.mean() if seed % 2 else 1))
        train = x_train[kept], y_train[kept]
        learner = [DecisionTreeClassifier(max_depth=2), RandomForestClassifier(5), SVC()][seed % 3]
        np.savez(tmp_path / "table.npz", x=x, y=y)
        try:
            assess(learner.fit(*train), train, test)
            check_independence(load_own(UserFile.at(tmp_path / "table.npz"), Source()), None, "it")
        except InputError as refusal:
            refusals.append(refusal)
    print(len(refusals), refusals)
    assert len(refusals) <= 0.01 * count


def test_rows_are_compared_at_their_own_precision():
    x = np.c_[1_700_000_000 + np.arange(2000), np.arange(2000) % 2]
    y = np.arange(2000) % 2
    for given in (x, x.astype(float), pd.DataFrame(x)):
        model = DecisionTreeClassifier().fit(given, y)
        assert certificates.hold_out(model, (given, y), delta=0.05).counts["certified_on"] == 2000
    train = noisy(200)
    with pytest.raises(InputError, match="shares 200"):
        assess(forest().fit(*train), train, (train[0].astype("float32"), train[1]))


class GoesOn(BaseEstimator):
    def __init__(self, module):
        self.module = module

    def fit(self, x, y):
        optimizer = torch.optim.Adam(self.module.parameters(), 0.02)
        for _ in range(100):
            optimizer.zero_grad()
            F.cross_entropy(self.module(torch.tensor(x)), torch.tensor(y)).backward()
            optimizer.step()
        return self

    def predict(self, x):
        return self.module(torch.tensor(x)).argmax(1).numpy()


def test_a_wrapper_that_goes_on_from_its_fit_is_refused_only_once_it_is_fitted():
    data = np.random.default_rng(0).normal(size=(200, 30)), noisy(200)[1]
    learner = GoesOn(nn.Sequential(nn.Linear(30, 32), nn.ReLU(), nn.Linear(32, 2)).double())
    assert supersample(learner, data, n=100, masks=16, cores=1).value.notna().all()
    with pytest.raises(InputError, match="already fits the data"):
        supersample(learner.fit(*data), data, n=100, masks=16, cores=1)


class Strict(LogisticRegression):
    """Like XGBoost, it takes only the classes 0, 1, 2 and so on."""

    def fit(self, x, y):
        if len(set(y)) != max(y) + 1:
            raise ValueError("the classes have a hole")
        return super().fit(x, y)


@pytest.mark.parametrize("edges", [[2.2], [0, 0.01]])
def test_a_fit_may_lack_a_rare_class(edges):
    x = noisy(300)[0]
    data = x, np.digitize(x[:, 0], edges)
    assert 0 < np.bincount(data[1]).min() < 8
    assert certificates.pick_to_learn(Strict(), data, delta=0.05, rounds=2, picks=3).value < 0.7
    assert supersample(Strict(), data, n=100, cores=1).value.min() < 0.3


SKEWED = {
    "rare confident mistakes": (
        lambda r, n: np.where(r.random(n) < 0.005, 20, r.random(n) / 50),
        27.6,
    ),
    "a classifier's": (lambda r, n: r.lognormal(-5, 3, n).clip(max=27.6), 27.6),
    "squared, without a cap": (lambda r, n: r.standard_t(5, n) ** 2, None),
    "log-normal, without a cap": (lambda r, n: r.lognormal(0, 1.5, n), None),
}


@pytest.mark.parametrize("name", SKEWED)
def test_the_interval_of_a_skewed_loss_covers_at_n_100(name):
    (draw, cap), rng = SKEWED[name], np.random.default_rng(0)
    truth = draw(rng, 2_000_000).mean()
    intervals = [mean_of_losses(draw(rng, 100), cap) for _ in range(2000)]
    covered = np.mean([one.low <= truth <= one.high for one in intervals])
    print(name, covered)
    assert covered >= 0.93


def test_a_long_last_round_draws_its_batches_as_it_goes(monkeypatch):
    sizes = []

    def first_step_only(self, data, batches, steps, generator):
        sizes.append(next(iter(batches)).untyped_storage().nbytes())
        return 0.0

    monkeypatch.setattr(
        "genbounds.families.certificates.learner.AdamTrainer.train", first_step_only
    )
    data = torch.randn(50, 2), torch.randint(2, (50,))
    certificates.pick_to_learn(nn.Linear(2, 2), data, delta=0.05, rounds=1, final_steps=300_000)
    assert max(sizes) < 4e6


@pytest.mark.parametrize(
    ("use", "read"),
    [
        ("cell.models[0](cell.validation.x).abs().mean()", []),
        ("(lambda x, y: x.abs().mean() / len(y) / y.shape[0])(*cell.validation)", []),
        ("cell.loss(cell.models[0], cell.probe)", ["probe"]),
        ("cell.test.y.numpy().mean()", ["test"]),
    ],
)
def test_a_bound_reads_held_out_labels_only_if_it_uses_them(lab, use, read):
    (lab.folder / "mine.py").write_text(f"def bound(cell):\n    return {use}\n")
    (cell,) = cells_of(lab.write(study(top={"bounds": {"mine": "mine.py:bound"}})).plan())
    compute(job := cell.user_bounds["mine"])
    assert job.read("held_out")["held_out"] == read


def test_shared_rows_are_not_dropped_where_one_class_was_oversampled():
    x, y = noisy(1500)
    rare = np.flatnonzero(y == 1)[:200]
    rows = np.r_[np.flatnonzero(y == 0), rare, rare, rare]
    train, test = divided(x[rows], y[rows])
    with pytest.raises(InputError, match="oversample only the training part"):
        assess(forest().fit(*train), train, test, repeats="drop")


def test_a_scaler_shows_that_its_pipeline_was_fitted_on_all_the_rows():
    data = noisy(400)
    with pytest.raises(InputError, match="fitted on 400 rows"):
        assess(make_pipeline(StandardScaler(), LogisticRegression()).fit(*data), *divided(*data))


def test_without_the_training_set_only_the_test_set_is_assessed(capsys):
    x, y = noisy(400)
    train, test = divided(x, y)
    learner = forest().fit(*train)
    whole, alone = (assess(learner, one, test).set_index("quantity") for one in (train, None))
    assert alone.value.to_dict() == whole.value[["test_error", "hold_out"]].to_dict()
    assert "no check for a leak" in capsys.readouterr().out


def test_a_large_model_leaves_out_its_curvature_unless_it_is_asked_for(monkeypatch, capsys):
    monkeypatch.setattr("genbounds.assessing.LARGE_MODEL", 5)
    model = nn.Linear(4, 2)
    train, test = [(x, model(x).argmax(1)) for x in torch.randn(2, 50, 4)]
    assert "hessian_trace" not in set(assess(model, train, test).quantity)
    assert "curvature=True adds them" in capsys.readouterr().out
    assert "hessian_trace" in set(assess(model, train, test, curvature=True).quantity)
    assert set(assess(model, None, test).quantity) == {"test_error", "test_loss", "hold_out"}
