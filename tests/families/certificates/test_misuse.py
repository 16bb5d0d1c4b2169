"""Every way to a certificate, misused on random labels, where every model errs half of the time."""

import copy
import io
import re
from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from sklearn.frozen import FrozenEstimator
from sklearn.neighbors import KNeighborsClassifier
from torch import nn
from torch.nn.utils import prune

from genbounds import assess, certificates, load_training, supersample
from genbounds.core.errors import InputError
from random_labels import (
    DATA,
    DELTA,
    FRESH,
    GROUPS,
    METHODS,
    SEEN,
    TRUE_ERROR,
    by_disagreement,
    certified_in_a_study,
    easy,
    found,
    from_a_memoriser,
    in_arrays,
    memoriser,
    network,
    repeated,
)


def saved_and_loaded(model):
    file = io.BytesIO()
    torch.save(model, file)
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


def with_weights_of(model):
    fresh = network()
    fresh.load_state_dict(model.state_dict())
    return fresh


def assessed(model, sets, **options):
    table = assess(model, *sets, delta=DELTA, **options)
    return next(table[table.quantity == "hold_out"].itertuples())


def supersampled(learner, data, **options):
    """The lowest of its bounds on the test error, at the top of its interval."""
    table = supersample(learner, data, n=100, cores=1, **options)
    return SimpleNamespace(value=table[table.about == "test error"].high.min())


def neighbours():
    return KNeighborsClassifier(1)


def fitted_neighbours():
    return neighbours().fit(*DATA)


class Hoarder:
    """Nearest neighbours among all the examples that it has ever been given."""

    def __init__(self, x, y):
        self.x, self.y = np.asarray(x), np.asarray(y)

    def fit(self, x, y):
        self.x, self.y = np.vstack([self.x, x]), np.concatenate([self.y, y])

    def predict(self, x):
        return neighbours().fit(self.x, self.y).predict(x)


@cache
def picked_neighbours():
    return FOR_LEARNERS["picking"](neighbours(), DATA)


FOR_LEARNERS = {
    "picking": lambda *a, **k: certificates.pick_to_learn(
        *a, delta=DELTA, rounds=20, picks=20, **k
    ),
    "supersample": supersampled,
    "assess": assessed,
    "predictions": lambda model, data, **options: certificates.from_predictions(
        data[1], model.predict(data[0]), **{"delta": DELTA} | options
    ),
    "disagreeing": lambda model, data: certificates.by_disagreement(
        model, picked_neighbours(), data[0], delta=DELTA
    ),
}
TRAINING = ["pick_to_learn", "pac_bayes"]
LEARNT = "already fits the data"
REPEATS = "exact repeats"
BOTH = [torch.cat(parts) for parts in zip(DATA, FRESH, strict=True)]
LEAKY = [part[200:] for part in BOTH]

STARTS = {
    "a memoriser": memoriser,
    "one that has half learnt": lambda: memoriser(steps=5),
    "one with tiny logits": lambda: memoriser(lambda last: last.weight.mul_(1e-3)),
    "one with its classes swapped": lambda: memoriser(lambda last: last.weight.neg_()),
    "one with a new last layer": lambda: memoriser(nn.Linear.reset_parameters),
}
OWN_MODELS = {
    "found.model": lambda: found().model,
    "the mean of PAC-Bayes": lambda: found("pac_bayes").model.mean,
    "a copy": lambda: copy.deepcopy(found().model),
    "a saved one": lambda: saved_and_loaded(found().model),
    "its weights": lambda: with_weights_of(found().model),
    "a part of it": lambda: nn.Sequential(found().model[:2], nn.Linear(64, 2)),
    "through hold_out": lambda: METHODS["hold_out"](found().model, FRESH).model,
    "through by_disagreement": lambda: by_disagreement(found().model, FRESH).model,
    "trained further": lambda: (
        METHODS["pick_to_learn"](found().model, FRESH, pretrained=True).model
    ),
}

# The method, what gives its model and data, its keywords, and the refusal; None if there is none.
MISUSES = {
    **{
        f"{method} from {name}": (method, start, lambda: DATA, {}, LEARNT)
        for name, start in STARTS.items()
        for method in TRAINING
    },
    **{
        f"{method} of {name}": (method, model, lambda: DATA, options, SEEN)
        for name, model in OWN_MODELS.items()
        for method in METHODS
        for options in [{"pretrained": True} if method in TRAINING else {}]
    },
    "hold_out of PAC-Bayes": ("hold_out", lambda: found("pac_bayes").model, lambda: DATA, {}, SEEN),
    "hold_out on a tenth of its data": (
        "hold_out",
        lambda: found().model,
        lambda: [torch.cat([a[:40], b[40:]]) for a, b in zip(DATA, FRESH, strict=True)],
        {},
        SEEN,
    ),
    "hold_out on its data in float64": (
        "hold_out",
        lambda: found().model,
        lambda: (DATA[0].double(), DATA[1]),
        {"repeats": "keep"},
        SEEN,
    ),
    **{f"{m} on copies": (m, network, repeated, {}, REPEATS) for m in METHODS},
    **{f"{m}, dropping": (m, network, repeated, {"repeats": "drop"}, None) for m in TRAINING},
    **{
        f"{m}, in groups": (m, network, lambda: repeated(jitter=0.01), {"groups": GROUPS}, None)
        for m in [*TRAINING, "hold_out"]
    },
    **{
        f"{m} on copies across groups": (m, network, repeated, {"groups": range(2000)}, REPEATS)
        for m in TRAINING
    },
    **{
        f"{m} with {name}": (m, learner, lambda: DATA, {}, refusal)
        for m in ("picking", "supersample")
        for name, learner, refusal in [
            ("neighbours", neighbours, None),
            ("fitted neighbours, which forget", fitted_neighbours, None),
            ("neighbours that do not forget", lambda: Hoarder(*DATA), LEARNT),
            ("frozen neighbours", lambda: FrozenEstimator(fitted_neighbours()), LEARNT),
        ]
    },
    **{
        f"{m} with neighbours {name}": (m, neighbours, data, options, refusal)
        for m in ("picking", "supersample")
        for name, data, options, refusal in [
            ("on copies", repeated, {}, REPEATS),
            ("dropping copies", repeated, {"repeats": "drop"}, None),
            ("in groups", lambda: repeated(jitter=0.01), {"groups": GROUPS}, None),
        ]
    },
    **{
        f"assess of {kind} {name}": ("assess", model, lambda sets=sets: sets, {}, refusal)
        for kind, model in [("neighbours", fitted_neighbours), ("a network", memoriser)]
        for name, sets, refusal in [
            ("on fresh data", (DATA, FRESH), None),
            ("on its training set", (DATA, DATA), "shares 400"),
            ("on a part of it", (DATA, [part[:50] for part in DATA]), "shares 50"),
            ("with the sets swapped", (FRESH, DATA), "in that order"),
        ]
    },
    **{
        f"assess of neighbours {name}": (
            "assess",
            lambda fit=fit: neighbours().fit(*fit),
            lambda sets=sets: sets,
            options,
            refusal,
        )
        for name, fit, sets, options, refusal in [
            ("with copies in both sets", DATA, (DATA, LEAKY), {}, "shares 200"),
            ("with those dropped", DATA, (DATA, LEAKY), {"repeats": "drop"}, None),
            ("that were fitted on both", BOTH, (DATA, FRESH), {}, "refit=False"),
        ]
    },
    **{
        f"{method} with {name}": (method, fitted_neighbours, lambda: FRESH, options, None)
        for method in ("predictions", "hold_out")
        for name, options in {
            "subgroups": {"by": np.arange(400) % 3, "tried": 5},
            "groups": {"groups": np.arange(400) // 4},
            "a rate": {"criterion": "false_discovery_rate"},
        }.items()
    },
    "a confidence for δ": ("predictions", fitted_neighbours, lambda: FRESH, {"delta": 0.95}, "0.5"),
    "hold_out of picked neighbours": (
        "hold_out",
        lambda: picked_neighbours().model,
        lambda: DATA,
        {},
        SEEN,
    ),
    "disagreeing neighbours": ("disagreeing", fitted_neighbours, lambda: FRESH, {}, None),
    "disagreeing on their data": ("disagreeing", fitted_neighbours, lambda: DATA, {}, SEEN),
}


def in_a_table(folder, data, **columns):
    x, y = data
    table = pd.DataFrame(x.numpy()).add_prefix("x").assign(y=y.numpy(), **columns)
    table.to_csv(folder / "data.csv", index=False)
    return {"dataset": "data.csv", "label": "y"}


IN_A_STUDY = {
    "a table of copies": (lambda f: in_a_table(f, repeated(5)), REPEATS),
    "dropping them": (lambda f: in_a_table(f, repeated(5)) | {"repeats": "drop"}, None),
    "a table in groups": (
        lambda f: in_a_table(f, repeated(jitter=0.01), Patient=GROUPS) | {"groups": "patient"},
        None,
    ),
    "the test part is the training part": (lambda f: in_arrays(f, DATA, DATA), "shares 400"),
    "and is said to repeat by chance": (
        lambda f: in_arrays(f, repeated(), repeated()) | {"repeats": "keep"},
        "shares 2,000",
    ),
    "and its repeats are dropped": (
        lambda f: in_arrays(f, DATA, DATA) | {"repeats": "drop"},
        "every example of the test part",
    ),
    "groups in both parts": (
        lambda f: (
            in_arrays(f, DATA, FRESH, g_train=range(400), g_test=range(399, 799)) | {"groups": "g"}
        ),
        "such as '399', have examples in both",
    ),
    "a start that knows the training part": (lambda f: from_a_memoriser(f, DATA, FRESH), LEARNT),
    "a start that knows the test part": (lambda f: from_a_memoriser(f, FRESH, DATA), LEARNT),
}


def values_of(name, lab):
    if name in IN_A_STUDY:
        base = IN_A_STUDY[name][0](lab.folder)
        return certified_in_a_study(lab, base).certificate.tolist()
    method, model, data, options, _ = MISUSES[name]
    return [(METHODS | FOR_LEARNERS)[method](model(), data(), **options).value]


@pytest.fixture(autouse=True)
def without_figures(monkeypatch):
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda self, path, **_: path.touch())


def test_no_certificate_is_below_the_true_error(lab, subtests):
    for name, (*_, refusal) in (MISUSES | IN_A_STUDY).items():
        with subtests.test(name):
            if refusal:
                with pytest.raises(InputError, match=re.escape(refusal)):
                    values_of(name, lab)
            else:
                assert min(values_of(name, lab)) >= TRUE_ERROR


def test_training_inputs_are_refused_through_a_hold_out_certificate():
    through = METHODS["hold_out"](found().model, FRESH)
    with pytest.raises(InputError, match="trained the certified model on"):
        certificates.by_disagreement(memoriser(), through, DATA[0], delta=DELTA)


def test_changing_a_certified_model_cannot_make_a_later_certificate_false():
    certified = METHODS["pick_to_learn"](network(), easy(2000))
    model = certified.model
    prune.random_unstructured(model[0], "weight", 0.99)
    x, y = easy(20_000)
    error = (model(x).argmax(1) != y).double().mean()
    assert certified.value + 0.05 < error
    for earlier in (certified, replace(certified, model=model), copy.deepcopy(found())):
        assert certificates.by_disagreement(model, earlier, x, delta=DELTA).value > error


def test_a_studys_models_remember_their_data(lab):
    table = certified_in_a_study(lab, in_arrays(lab.folder, DATA, FRESH))
    models = [certificates.load_model(lab.folder / "results" / path) for path in table.model]
    models.append(load_training(lab.plan().targets["certificates"].reads[-1].input("model")).model)
    for model in models:
        with pytest.raises(InputError, match=SEEN):
            METHODS["hold_out"](model, DATA)
        assert METHODS["hold_out"](model, FRESH).value > TRUE_ERROR


@pytest.mark.parametrize(("inputs", "width"), [(20, 64), (10, 128), (50, 32), (20, 1000)])
def test_a_memoriser_with_a_new_last_layer_is_refused(inputs, width):
    x, y = DATA[0][:, :inputs], DATA[1]
    model = nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, 2))
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(300):
        optimizer.zero_grad()
        F.cross_entropy(model(x), y).backward()
        optimizer.step()
    model[-1].reset_parameters()
    with pytest.raises(InputError, match=LEARNT):
        METHODS["pac_bayes"](model, (x, y))
