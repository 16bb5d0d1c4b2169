"""Proposition 1 from the recorders of the caller's own loop."""

import copy

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from genbounds import UpdateRecorder, estimate_bounds
from genbounds.core.errors import InputError
from oracle import case, toy

STEPS = 15


def trained(unrecorded_steps=0):
    """The arguments of `estimate_bounds`, and the recorders."""
    arguments = case(toy(nn.ReLU), k=4)
    del arguments["steps"]
    arguments["models"] = [copy.deepcopy(arguments["models"][0]) for _ in range(4)]
    recorders = []
    for model, (x, y) in zip(arguments["models"], arguments["train_sets"], strict=True):
        optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for step in range(-unrecorded_steps, STEPS):
            if step == 0:
                recorders.append(UpdateRecorder(model))
            optimizer.zero_grad()
            F.cross_entropy(model(x), y).backward()
            optimizer.step()
            if step >= 0:
                recorders[-1].step()
    return arguments | {"lambdas": 1e9}, recorders


def test_recorders_give_the_steps_the_variance_and_its_error():
    arguments, recorders = trained()
    table = estimate_bounds(**arguments, recorders=recorders)
    variance = UpdateRecorder.variance(recorders)
    assert (table.trajectory_stderr > 0).all()

    from_a_number = estimate_bounds(**arguments, steps=STEPS, update_variance=variance)
    assert from_a_number.value.tolist() == pytest.approx(table.value.tolist(), rel=1e-12)
    assert from_a_number.low.isna().tolist() == list(table.bound.str.startswith("wang_mao"))


@pytest.mark.parametrize(
    ("given", "message"),
    [
        (lambda r: {"recorders": r, "steps": 1}, "steps is 1, but the recorders saw 15"),
        (lambda r: {"recorders": r[::-1]}, r"not those of models\[0\]"),
        (lambda r: {"recorders": r[:1] * 4}, r"not those of models\[1\]"),
        (lambda r: {"recorders": r[:3]}, "3 recorders for 4 models"),
        (lambda r: {"recorders": r[0]}, "must be a list"),
        (lambda r: {"recorders": r, "update_variance": 1}, "give only recorders"),
        (lambda r: {}, "give recorders or"),
    ],
)
def test_what_disagrees_with_the_recorders_is_refused(given, message):
    arguments, recorders = trained()
    with pytest.raises(InputError, match=message):
        estimate_bounds(**arguments, **given(recorders))


def test_recorders_that_began_late_are_refused():
    arguments, recorders = trained(unrecorded_steps=2)
    with pytest.raises(InputError, match="began at different weights"):
        estimate_bounds(**arguments, recorders=recorders)


def test_the_models_may_have_changed_their_precision():
    arguments, recorders = trained()
    arguments["models"] = [model.float() for model in copy.deepcopy(arguments["models"])]
    assert estimate_bounds(**arguments, recorders=recorders).low.notna().all()
