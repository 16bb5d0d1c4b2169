"""A file identifies its model by its predictions, and its data column by column."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import BaseEstimator
from torch import nn

from genbounds import InputError, certificates
from genbounds.certificates import verify
from genbounds.families.certificates import certificate_file

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "row_id": np.arange(2000),
        "age": RNG.integers(18, 90, 2000),
        "weight": RNG.lognormal(14, 1, 2000),
        "share": RNG.random(2000) / 1000,
        "seen": 1_700_000_000 + RNG.permutation(2000),
        "job": RNG.choice(["clerk", "nurse"], 2000),
    }
)
LABELS = RNG.integers(2, size=2000)


class Rule(BaseEstimator):
    """Says 1 for the rows that it lists, and 0 for all others."""

    def __init__(self, rows):
        self.rows = rows

    def predict(self, x):
        return x.row_id.isin(self.rows).astype(int)


def on_another_machine(path):
    saved = certificate_file.read(path)
    evidence = saved.claim.evidence
    other = evidence.arithmetic.model_copy(update={"hardware": "an abacus"})
    changes = {"evidence": evidence.model_copy(update={"arithmetic": other})}
    certificate_file.write(
        path, certificate_file.Saved(saved.claim.model_copy(update=changes), saved.arrays)
    )


@pytest.fixture(params=["here", "elsewhere"])
def path(request, tmp_path):
    model = Rule(np.flatnonzero(LABELS)[:5])
    certificates.hold_out(model, (FRAME, LABELS), delta=0.05).save(tmp_path / "rule.cert")
    if request.param == "elsewhere":
        on_another_machine(tmp_path / "rule.cert")
    return tmp_path / "rule.cert"


def test_another_model_with_as_many_errors_is_refused(path):
    with pytest.raises(InputError, match="gives other predictions"):
        verify(path, Rule(np.flatnonzero(LABELS)[1:6]), (FRAME, LABELS))


def test_each_column_has_its_own_tolerance(path):
    model = Rule(np.flatnonzero(LABELS)[:5])
    rounded = FRAME.assign(weight=FRAME.weight.astype("float32"))
    assert "up to rounding" in str(verify(path, model, (rounded[::-1], LABELS[::-1])))
    edits = {
        "age": FRAME.age + 5,
        "share": 0.0,
        "seen": FRAME.seen + (FRAME.index == 3),
        "job": FRAME.job.where(FRAME.index > 9, "poet"),
        "row_id": FRAME.row_id + 1,
    }
    for name, values in edits.items():
        with pytest.raises(InputError, match=f"the values in column '{name}' differ"):
            verify(path, model, (FRAME.assign(**{name: values}), LABELS))
    for name in ("age", "share", "job"):
        with pytest.raises(InputError, match="not the data"):
            verify(path, model, (FRAME.assign(**{name: np.roll(FRAME[name], 1)}), LABELS))


def test_a_network_with_the_same_weights_and_another_activation_is_refused(tmp_path):
    model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 2, bias=False))
    data = torch.randn(1000, 4), torch.randint(2, (1000,))
    certificates.hold_out(model, data, delta=0.05, by=data[1]).save(tmp_path / "net.cert")
    on_another_machine(tmp_path / "net.cert")
    with pytest.raises(InputError, match="not the subgroups"):
        verify(tmp_path / "net.cert", model, data, by=data[1].flip(0))
    model[1] = nn.Tanh()
    with pytest.raises(InputError, match="gives other predictions"):
        verify(tmp_path / "net.cert", model, data, by=data[1])


@pytest.fixture(scope="module")
def honest(tmp_path_factory):
    """Each kind of file, with the arguments that verify it."""
    torch.manual_seed(0)
    folder, start = tmp_path_factory.mktemp("honest"), nn.Linear(3, 2)
    data = x, y = torch.randn(80, 3), torch.randint(2, (80,))
    short = {"delta": 0.05, "tried": 2, "pretrained": True}
    found = [
        (certificates.hold_out(start, data, delta=0.05, by=y), (start, data), {"by": y}),
        (certificates.by_compression(start, data, epochs=1, **short), (start, data), {}),
        (
            certificates.pick_to_learn(start, data, rounds=2, final_steps=2, **short),
            (start, data),
            {},
        ),
        (certificates.from_predictions(y, x[:, 0] > 0, delta=0.05), (None, (y, x[:, 0] > 0)), {}),
    ]
    return folder / "damaged.cert", found


def places(tree, path=()):
    keys = (
        tree
        if isinstance(tree, dict)
        else range(min(len(tree), 2))
        if isinstance(tree, list)
        else ()
    )
    return [place for key in keys for place in [(*path, key), *places(tree[key], (*path, key))]]


VALUES = st.sampled_from(
    [None, 0, -1, 3, 0.001, 0.9, 1e300, "NaN", "", "hold_out", [], {}, True, ...]
)


@settings(max_examples=400)
@given(st.integers(0, 3), st.data())
def test_a_damaged_file_is_refused_clearly_or_verifies_to_its_true_value(honest, number, draws):
    """The checksum is made to fit, as a forger would."""
    path, (found, arguments, options) = honest[0], honest[1][number]
    saved = found.saved()
    claim = json.loads(saved.claim.model_dump_json())
    *parents, key = draws.draw(st.sampled_from(places(claim)))
    holder = claim
    for parent in parents:
        holder = holder[parent]
    holder[key] = draws.draw(VALUES)
    if holder[key] is ...:
        del holder[key]
    text = type("Claim", (), {"model_dump_json": lambda: json.dumps(claim)})
    certificate_file.write(path, certificate_file.Saved(text, saved.arrays))
    try:
        again = verify(path, *arguments, **options)
    except InputError as refusal:
        assert len(str(refusal)) > 15
    else:
        assert (again.value, again.delta) == (found.value, found.delta)
