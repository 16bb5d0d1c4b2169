"""Certificates of labels and predictions: rates, subgroups, the sentence and the command."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from sklearn.linear_model import LinearRegression, LogisticRegression
from torch import nn

from genbounds import InputError, certificates, cli
from genbounds.certificates import from_predictions, hold_out, verify

RATES = ["error", "false_negative_rate", "false_positive_rate", "false_discovery_rate"]


def people(n=600, seed=0):
    rng = np.random.default_rng(seed)
    is_rich = rng.random(n) < 0.3
    is_flagged = is_rich ^ (rng.random(n) < 0.15)
    words = {"Income": is_rich, "Guess": is_flagged}
    table = pd.DataFrame({k: np.where(v, ">50K", "<=50K") for k, v in words.items()})
    return table.assign(Sex=rng.choice(["Female", "Male"], n), Home=rng.integers(n // 2, size=n))


def exact_limit(is_wrong, delta):
    return stats.beta.isf(delta, is_wrong.sum() + 1, len(is_wrong) - is_wrong.sum())


@pytest.mark.parametrize("criterion", RATES)
def test_a_rate_is_the_exact_limit_of_its_own_rows_at_its_share_of_delta(criterion):
    table = people()
    options = {"criterion": criterion, "positive": None if criterion == "error" else ">50K"}
    found = from_predictions(
        table.Income, table.Guess, delta=0.05, by=table.Sex, tried=4, **options
    )
    among = ["Income == Income", "Income == '>50K'", "Income != '>50K'", "Guess == '>50K'"]
    rows = table.query(among[RATES.index(criterion)])
    parts = [rows, *(part for _, part in rows.groupby("Sex"))]
    expected = [exact_limit(part.Income != part.Guess, 0.05 / 4 / 3) for part in parts]
    frame = found.to_frame()
    assert frame.variant.tolist() == ["", "Female", "Male"] and set(frame.delta) == {0.05}
    assert frame.value.tolist() == pytest.approx(expected, rel=1e-8)
    assert "at least 95%" in str(found) and f" of {len(rows):,} examples" in str(found)


@pytest.mark.parametrize("has_groups", [False, True])
@pytest.mark.parametrize("criterion", RATES)
def test_hold_out_is_that_function_of_the_models_predictions(criterion, has_groups):
    x, y = torch.randn(400, 3), torch.randint(2, (400,))
    options = {"delta": 0.05, "criterion": criterion, "by": x[:, 1] > 0, "tried": 2}
    options["groups"] = np.arange(400) % 90 if has_groups else None
    network, learner = nn.Linear(3, 2), LogisticRegression().fit(x, y)
    for model, guesses in [(network, network(x).argmax(1)), (learner, learner.predict(x))]:
        ours, theirs = hold_out(model, (x, y), **options), from_predictions(y, guesses, **options)
        assert ours.to_frame().value.equals(theirs.to_frame().value)


@pytest.mark.parametrize("criterion", ["squared", "absolute", lambda p, y: (p - y > 1) * 3])
def test_a_loss_is_the_same_for_a_network_a_learner_and_predictions(criterion, tmp_path):
    x = torch.randn(500, 2).double()
    y = x.sum(1) + torch.randn(500)
    learner, network = LinearRegression().fit(x, y), nn.Sequential(nn.Linear(2, 1), nn.Flatten(0))
    state = {"weight": learner.coef_[None], "bias": [learner.intercept_]}
    network[0].double().load_state_dict({k: torch.tensor(v) for k, v in state.items()})
    options = {"delta": 0.05, "criterion": criterion, "loss_range": (0, 4)}
    expected = from_predictions(y, learner.predict(x), **options).value
    for model in (learner, network):
        found = hold_out(model, (x, y), **options)
        assert found.value == pytest.approx(expected, rel=1e-6)
        found.save(tmp_path / "loss.cert")
        again = verify(tmp_path / "loss.cert", model, (x.flip(0), y.flip(0)), criterion=criterion)
        assert again.value == pytest.approx(expected, rel=1e-6)


def test_the_statements_under_one_by_and_tried_hold_together():
    """Of five equal models, the one whose worst subgroup looks best is kept."""
    rng = np.random.default_rng(0)
    rates = np.array([0.1, 0.2, 0.3])
    failures = {1: 0, 5: 0}
    for _ in range(300):
        by = rng.integers(3, size=300)
        guesses = min((rng.random((5, 300)) < rates[by]), key=np.sum)
        for tried in failures:
            found = from_predictions(np.zeros(300, int), guesses, delta=0.2, by=by, tried=tried)
            failures[tried] += (found.to_frame().value < [rates.mean(), *rates]).any()
    print(failures)
    assert failures[5] <= 0.2 * 300 < failures[1]


def test_the_sentence_names_its_population_its_n_and_its_cap():
    """The large groups are the hard ones."""
    sizes = np.array([1] * 190 + [20] * 10)
    groups, is_wrong = np.arange(200).repeat(sizes), (sizes > 1).repeat(sizes)
    said = str(from_predictions(np.zeros(390, int), is_wrong, delta=0.05, groups=groups))
    assert "a random example from a new group" in said and "10 of 200" in said
    table = people()
    said = str(from_predictions(table.Income, table.Guess, delta=0.05, groups=table.Sex))
    assert " of 2 examples" in said and "pass them as `by`" in said
    errors = np.repeat([2, 20], [73, 27])
    found = from_predictions(
        errors, 0 * errors, delta=0.05, criterion="squared", loss_range=(1, 99)
    )
    assert "capped to [1, 99]" in str(found) and "lowered 27% of the losses" in str(found)
    assert found.counts["uncapped_mean_loss"] == pytest.approx(np.mean(errors**2))
    found = from_predictions([0, 1], [0, 1], delta=0.05, by=["<b>*", "x"])
    assert r"\<b\>\*" in found._repr_markdown_()


def test_a_count_of_errors_gets_the_exact_limit_from_mean_bound():
    losses = np.repeat([1.0, 0.0], [3, 97])
    assert certificates.mean_bound(losses, 0, 1, 0.05) == pytest.approx(exact_limit(losses, 0.05))


@pytest.mark.parametrize("middle", [0.1, 0.5, 0.95])
def test_mean_bound_holds_where_a_loss_is_nearly_always_at_its_limits(middle):
    n = 20
    counts = np.array([(a, b, n - a - b) for a in range(n + 1) for b in range(n + 1 - a)])
    limits = [certificates.mean_bound(np.repeat([0, middle, 1], c), 0, 1, 0.05) for c in counts]
    for rare in (0.001, 0.01, 0.05, 0.2):
        for ones in np.linspace(0, 1 - rare, 200)[:-1]:
            chances = stats.multinomial.pmf(counts, n, [1 - rare - ones, rare, ones])
            assert chances[np.array(limits) < rare * middle + ones].sum() <= 0.05


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: {"delta": 0.95}, "must be below 0.5; for a confidence of 95%"),
        (lambda t: {"labels": t.Income + "."}, "cannot be compared with a label such as"),
        (lambda t: {"labels": t.Income.replace(">50K", ">50k")}, "cannot be compared"),
        (lambda t: {"labels": t.Income == ">50K"}, "cannot be compared"),
        (lambda t: {"labels": t.Sex}, "cannot be compared"),
        (lambda t: {"predictions": t.Home / 7, "labels": t.Home}, "is not a class"),
        (lambda t: {"predictions": t.Guess[1:]}, "each of the 600 examples"),
        (lambda t: {"predictions": t.Guess[::-1]}, "different orders"),
        (lambda t: {"by": t.Sex.where(t.index != 4)}, "by: example 4 has no value"),
        (lambda t: {"by": "Sex"}, "not the name of a column"),
        (lambda t: {"criterion": "false_negative_rate"}, "positive: is needed"),
        (lambda t: {"criterion": RATES[1], "positive": "rich"}, "the classes are <=50K, >50K"),
        (lambda t: {"positive": ">50K"}, "goes with one of the criteria"),
        (lambda t: {"criterion": "cross_entropy", "loss_range": (0, 9)}, "needs a torch model"),
        (lambda t: {"tried": 0}, "tried: "),
    ],
)
def test_mistakes_are_named(change, message):
    table = people()
    arguments = {"labels": table.Income, "predictions": table.Guess, "delta": 0.05}
    with pytest.raises(InputError, match=message):
        from_predictions(**arguments | change(table))


COMMAND = ["--label", "income", "--prediction", "guess", "--by", "sex", "--groups", "home"]
COMMAND += ["--criterion", "false-negative-rate", "--positive", ">50k", "--tried", "3"]
WITHOUT_TORCH = """
import sys
from genbounds import certificates, cli
cli.main(["certify", "p.csv", *sys.argv[1:], "--output", "p.cert"])
cli.main(["verify", "p.cert", "--data", "p.csv"])
certificates.from_predictions([0, 1], [0, 1], delta=0.05).save("q.cert")
assert "torch" not in sys.modules
"""


def test_the_commands_need_no_torch_and_agree_with_python(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    table = people()
    table.to_csv("p.csv", index=False)
    said = subprocess.check_output([sys.executable, "-c", WITHOUT_TORCH, *COMMAND], text=True)
    given = {"by": table.Sex, "groups": table.Home}
    options = {"criterion": RATES[1], "positive": ">50K", "tried": 3, "delta": 0.05}
    found = from_predictions(table.Income, table.Guess, **given, **options)
    assert said.count(str(found).partition("\nThis assumes")[0]) == 2 and "Verified" in said
    assert verify("p.cert", None, (table.Income, table.Guess), **given).value == found.value
    found.save("python.cert")
    shuffled = table.sample(frac=1, random_state=0)
    shuffled.to_csv("other.csv", sep=";")
    shuffled.to_excel("other.xlsx", startrow=2)
    for data in ("other.csv", "other.xlsx"):
        cli.main(["verify", "p.cert", "python.cert", "--data", data])
    assert capsys.readouterr().out.count("Verified") == 4
    edits = {
        "the predictions differ": table.assign(Guess=table.Income),
        "the subgroups differ": table.assign(Sex="Male"),
        "paired in another way": table.assign(Guess=np.roll(table.Guess, 1)),
        "it has 599 rows": table[1:],
    }
    for message, edited in edits.items():
        edited.to_csv("edited.csv")
        with pytest.raises(SystemExit, match=message):
            cli.main(["verify", "p.cert", "--data", "edited.csv"])
    with pytest.raises(SystemExit, match="left as it is"):
        cli.main(["certify", "p.csv", *COMMAND, "--output", "p.csv"])


@pytest.mark.parametrize(("classes", "predicted"), [((1, 2), (0, 1)), (("No", "Yes"), ("No", "Y"))])
def test_a_class_that_the_predictions_code_in_another_way_is_refused(classes, predicted):
    with pytest.raises(InputError, match="is never predicted"):
        certificates.from_predictions(
            classes * 20,
            predicted * 20,
            delta=0.05,
            criterion="false_positive_rate",
            positive=classes[1],
        )


def test_a_rate_with_groups_says_among_which_members_it_draws(tmp_path):
    labels, predictions, groups = [1, 0, 1, 1] * 20, [1, 0, 0, 1] * 20, np.arange(80) // 2
    found = certificates.from_predictions(
        labels,
        predictions,
        delta=0.05,
        criterion="false_negative_rate",
        groups=[f"{g:03}" for g in groups],
    )
    assert "a random example of that class, from a new group that has one" in str(found)
    found.save(tmp_path / "a.cert")
    again = certificates.verify(tmp_path / "a.cert", None, (labels, predictions), groups=groups)
    assert again.value == found.value
    with pytest.raises(InputError, match="the groups differ"):
        certificates.verify(tmp_path / "a.cert", None, (labels, predictions), groups=groups % 20)


def test_a_range_that_raises_the_losses_says_so():
    found = certificates.from_predictions(
        [1.0] * 50, [2.0] * 50, delta=0.05, criterion="absolute", loss_range=(20, 80)
    )
    assert "low end raised 100% of the losses" in str(found)
