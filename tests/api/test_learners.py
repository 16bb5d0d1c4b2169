"""Learners with `fit` and `predict`, and functions that train a network, in every call."""

import copy

import numpy as np
import pandas as pd
import pyarrow
import pytest
import sklearn
import torch
import torch.nn.functional as F
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from torch import nn

from genbounds import InputError, assess, certificates, supersample, supersample_bounds


def people(n, seed):
    """With a job that is rare."""
    rng = np.random.default_rng(seed)
    jobs = rng.choice(["clerk", "nurse", "pilot", "poet"], n, p=[0.4, 0.4, 0.19, 0.01])
    frame = pd.DataFrame({"age": rng.uniform(18, 90, n), "job": jobs}, rng.permutation(n))
    return frame, pd.Series(
        np.where((frame.age > 50) & (jobs != "clerk"), "rich", "poor"), frame.index
    )


def pipeline(unknown="ignore"):
    steps = (StandardScaler(), ["age"]), (OneHotEncoder(handle_unknown=unknown), ["job"])
    return make_pipeline(make_column_transformer(*steps), LogisticRegression(C=100))


def error_of(model, data):
    return (model.predict(data[0]) != data[1]).mean()


def test_a_pipeline_with_word_columns_in_every_call():
    train, test, fresh = people(600, 0), people(500, 1), people(20_000, 2)
    picked = certificates.pick_to_learn(pipeline(), train, delta=0.02, rounds=10)
    assert error_of(picked.model, fresh) < picked.value < 0.2
    model = pipeline().fit(*train)
    held = certificates.hold_out(model, test, delta=0.05)
    assert held.counts["errors"] == round(500 * error_of(model, test))
    through = certificates.by_disagreement(model, picked, test[0], delta=0.02)
    assert (
        through.counts["disagreements"]
        == (model.predict(test[0]) != picked.model.predict(test[0])).sum()
    )
    table = assess(model, train, test).set_index("quantity").value
    assert table["hold_out"] == held.value and table["train_error"] == error_of(model, train)
    model.fit(*people(30, 3))
    assert error_of(held.model, test) == table["test_error"]


def test_the_compression_set_alone_gives_the_same_model_even_if_new_words_make_it_fail():
    frame, y = people(400, 0)
    whole = certificates.pick_to_learn(pipeline("error"), (frame, y), delta=0.05, rounds=10)
    rows = np.random.default_rng(0).permutation(whole.compression_set.numpy())
    less = certificates.pick_to_learn(
        pipeline("error"), (frame.iloc[rows], y.iloc[rows]), delta=0.05, rounds=10
    )
    assert len(rows) == less.counts["k"] < 100
    assert (less.model[-1].coef_ == whole.model[-1].coef_).all()


def test_a_learner_that_does_not_repeat_itself_is_refused():
    x = np.random.default_rng(0).normal(size=(300, 3))
    data, options = (x, x.sum(1) > 0), {"delta": 0.05, "rounds": 10}
    with pytest.raises(InputError, match="random_state=0"):
        certificates.pick_to_learn(ExtraTreesClassifier(3), data, **options)
    assert (
        certificates.pick_to_learn(ExtraTreesClassifier(3, random_state=0), data, **options).value
        < 0.6
    )


def test_texts_and_sparse_matrices():
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=200)
    texts = [f"{['bad', 'good'][label]} film number{i}" for i, label in enumerate(y)]
    counts = sparse.coo_matrix(CountVectorizer().fit_transform(texts))
    for learner, x in [
        (make_pipeline(CountVectorizer(), LogisticRegression()), texts),
        (LogisticRegression(), counts),
    ]:
        assert certificates.pick_to_learn(learner, (x, list(y)), delta=0.05, rounds=5).value < 0.2


X = np.random.default_rng(0).normal(size=(200, 3))
Y = np.random.default_rng(1).integers(2, size=200)


class Median:
    def predict(self, x):
        return (x[:, 0] > np.median(x[:, 0])).astype(int)


@pytest.mark.parametrize(
    ("model", "data", "message"),
    [
        (LogisticRegression(), (X, Y), "fails to predict: NotFittedError"),
        (LogisticRegression, (X, Y), "is a class; pass an instance"),
        (Median(), (X, Y), "depends on chance, or on the other rows"),
        (DummyClassifier(strategy="uniform").fit(X, Y), (X, Y), "depends on chance"),
        (
            DummyClassifier().fit(X, Y),
            (X, Y.astype(str)),
            "cannot be compared with a label such as '",
        ),
        (DummyClassifier().fit(X, Y), (pd.DataFrame(X)[::-1], pd.Series(Y)), "different orders"),
        (DummyClassifier().fit(X, Y), (X, Y[1:]), "one label for each of its 200 rows"),
        (DummyClassifier().fit(X, Y), pd.DataFrame(X), r"a pair \(X, y\)"),
        (DummyClassifier().fit(X, Y), (X, [None, *Y[1:]]), "no label in row 0"),
    ],
)
def test_mistakes_are_named(model, data, message):
    with pytest.raises(InputError, match=message):
        certificates.hold_out(model, data, delta=0.05)


def test_what_is_only_for_networks_is_refused():
    with pytest.raises(InputError, match="lr: is for a torch model"):
        certificates.pick_to_learn(LogisticRegression(), (X, Y), delta=0.05, lr=1)
    with pytest.raises(InputError, match="use pick_to_learn"):
        certificates.pac_bayes(LogisticRegression(), (X, Y), delta=0.05)


def test_supersample_equals_a_loop_by_hand_on_any_number_of_cores():
    generator = np.random.default_rng(3)
    chosen = generator.permutation(200)[:120]
    masks = generator.integers(2, size=(16, 60))
    x, y = X[chosen], Y[chosen]
    models = [KNeighborsClassifier(1).fit(x[rows], y[rows]) for rows in 2 * np.arange(60) + masks]
    guesses = np.reshape([model.predict(x) for model in models], (16, 60, 2))
    by_hand = supersample_bounds(masks, guesses, y.reshape(60, 2))
    words = np.array(["no", "yes"])[Y]
    for cores in (1, 2):
        table = supersample(
            KNeighborsClassifier(1), (X, words), n=60, masks=16, seed=3, cores=cores
        )
        pd.testing.assert_frame_equal(table, by_hand)
    assert table.measured[0] == pytest.approx(0.5, abs=0.1)


def fit(model, x, y, steps=40):
    optimizer = torch.optim.Adam(model.parameters(), 0.05)
    for _ in range(steps):
        optimizer.zero_grad()
        F.cross_entropy(model(x), y).backward()
        optimizer.step()
    return model


def noise():
    return torch.randn(400, 200), torch.randint(2, (400,))


def test_supersample_of_a_function_that_trains_a_network():
    data = noise()
    state = torch.get_rng_state()
    table = supersample(lambda x, y: fit(nn.Linear(200, 2), x, y), data, n=50, masks=16, cores=1)
    assert torch.equal(state, torch.get_rng_state())
    assert (
        table.measured[0] == pytest.approx(0.5, abs=0.1) and (table.value >= table.measured).all()
    )
    same = supersample(lambda pair: fit(nn.Linear(200, 2), *pair), data, n=50, masks=16, cores=1)
    pd.testing.assert_frame_equal(same, table)


@pytest.mark.parametrize(
    ("returned", "message"), [(lambda m: m, "the same weights"), (copy.deepcopy, "remembers")]
)
def test_a_function_that_goes_on_training_one_model_is_refused(returned, message):
    model = nn.Linear(2000, 2)
    data = torch.randn(400, 2000), torch.randint(2, (400,))
    with pytest.raises(InputError, match=message):
        supersample(
            lambda x, y: returned(fit(model, x, y, 3)),
            data,
            n=200,
            masks=16,
            cores=1,
            pretrained=True,
        )


@pytest.mark.parametrize(
    ("learner", "options", "message"),
    [
        (LogisticRegression(), {"n": 101}, "n may be at most 100"),
        (LogisticRegression(), {"n": 50, "masks": 8}, "8 are too few"),
        (nn.Linear(3, 2), {"n": 50}, r"a function train\(x, y\)"),
        (lambda x, y: None, {"n": 50}, "must return the trained torch model"),
    ],
)
def test_supersample_refuses(learner, options, message):
    with pytest.raises(InputError, match=message):
        supersample(learner, (X, Y), **options)


def test_a_function_that_knows_the_data_is_refused():
    x, y = noise()
    trained = fit(nn.Linear(200, 2), x, y)
    for function in (
        lambda _, __: fit(nn.Linear(200, 2), x, y, 10),
        lambda x, y: fit(copy.deepcopy(trained), x, y, 1),
    ):
        with pytest.raises(InputError, match="already fits the data"):
            supersample(function, (x, y), n=100, masks=16, cores=1)


def test_neither_the_order_of_columns_nor_an_id_hides_seen_rows():
    frame, y = people(300, 0)
    picked = certificates.pick_to_learn(pipeline(), (frame, y), delta=0.05, rounds=5)
    for same in (frame[["job", "age"]], frame.assign(more=1.5)):
        with pytest.raises(InputError, match="300 of the examples are among those"):
            certificates.hold_out(picked.model, (same, y), delta=0.05)
        with pytest.raises(InputError, match="shares 300 examples"):
            assess(pipeline().fit(frame, y), (frame, y), (same, y))
    copies = pd.concat([frame] * 3, ignore_index=True).reset_index(), np.tile(y, 3)
    with pytest.raises(InputError, match="600 of the 900 examples in data are exact repeats"):
        certificates.pick_to_learn(pipeline(), copies, delta=0.05)
    with pytest.raises(InputError, match="without its labels"):
        certificates.by_disagreement(picked.model, picked, people(50, 1), delta=0.05)


def test_a_learner_gets_a_data_frame_of_any_library():
    train, test = people(300, 0), people(300, 1)
    expected = assess(pipeline().fit(*train), train, test).value
    train, test = (
        (pyarrow.Table.from_pandas(x, preserve_index=False), pyarrow.array(y))
        for x, y in (train, test)
    )
    assert assess(pipeline().fit(*train), train, test).value.equals(expected)
    assert certificates.pick_to_learn(pipeline(), train, delta=0.05, rounds=5).value < 0.5


def test_labels_may_have_several_outputs():
    y = (X[:, :2] > 0).astype(int)
    train, test = (X[:100], y[:100]), (X[100:], y[100:])
    model = KNeighborsClassifier().fit(*train)
    table = assess(model, train, test).set_index("quantity").value
    assert table["test_error"] == pytest.approx(1 - model.score(*test))
    assert supersample(model, (X, y), n=100, cores=1).value.notna().all()
    train, test = (X[:100], X[:100, :2] ** 2), (X[100:], X[100:, :2] ** 2)
    model = LinearRegression().fit(*train)
    with pytest.raises(InputError, match='criterion, such as "squared"'):
        assess(model, train, test)
    for criterion in ("squared", lambda guesses, y: np.square(guesses - y).sum(1)):
        table = assess(model, train, test, criterion=criterion).set_index("quantity").value
        assert table["test_loss"] == pytest.approx(
            2 * np.mean((model.predict(test[0]) - test[1]) ** 2)
        )


def test_every_worker_has_the_callers_scikit_learn_settings():
    picker = make_column_transformer((StandardScaler(), ["age"]))
    learner = make_pipeline(StandardScaler(), picker, LogisticRegression())
    frame, y = people(200, 0)
    with sklearn.config_context(transform_output="pandas"):
        one, two = (supersample(learner, (frame[["age"]], y), n=100, cores=c) for c in (1, 2))
    pd.testing.assert_frame_equal(one, two)
