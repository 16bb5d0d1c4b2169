"""Models that lack a property: each is refused, warned of, or given a slower method."""

import re
import threading
from types import SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from torch import nn

from genbounds import hessian_trace
from genbounds.core.curvature import gauss_newton, structure
from genbounds.core.errors import InputError
from odd_models import Around, Net, SquareOnce
from oracle import examples, toy

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")


def counting(model, h):
    model.calls = getattr(model, "calls", 0) + 1
    return h / model.calls


def shrinking(model, h):
    model.last.bias.data.clamp_(max=-1)
    return h


def caching(model, h):
    if not hasattr(model, "scale"):
        model.scale = model.last.bias.sum()
    return h * model.scale


def with_attribute(model, **attributes):
    vars(model).update(attributes)
    return model


class Forgetful(nn.Sequential):
    scale = 1

    def __getstate__(self):
        return {name: value for name, value in vars(self).items() if name != "scale"}

    def forward(self, x):
        return self.scale * super().forward(x)


class Merging(nn.Linear):
    """Adds its adapter to its frozen weight in evaluation mode."""

    def __init__(self):
        super().__init__(5, 5)
        self.weight.requires_grad_(False)
        self.adapter = nn.Parameter(torch.randn(5, 5))

    def train(self, mode=True):
        if mode != self.training:
            self.weight.data += self.adapter.data * (-1 if mode else 1)
        return super().train(mode)

    def forward(self, x):
        return super().forward(x) + (x @ self.adapter.T if self.training else 0)


def in_float32_only(model, h):
    if h.float().dtype != torch.float32:
        raise RuntimeError("this kernel takes only float32")
    return h


def reaching_into_the_original():
    model = toy(nn.ReLU)
    hidden = SimpleNamespace(layer=model[0])
    model.forward = lambda x: model[2](hidden.layer(x).relu())
    return model


def part(layer):
    return Net(lambda m, h: m.parts["odd"](h), odd=layer)


REFUSED = {
    "dropout": (
        lambda: Net(lambda m, h: F.dropout(h, 0.5)),
        "another output each time, even in evaluation mode, from just before the layer last",
    ),
    "rare dropout": (lambda: Net(lambda m, h: F.dropout(h, 0.02)), "another output each time"),
    "state": (lambda: Net(counting), "another output each time"),
    "batch statistics": (
        lambda: part(nn.BatchNorm1d(5, track_running_stats=False)),
        "rest of its batch, in the layer parts.odd (BatchNorm1d)",
    ),
    "time first": (
        lambda: Net(lambda m, h: m.parts["rnn"](h[:, None])[0][:, 0], rnn=nn.GRU(5, 5)),
        "depends on the rest of its batch",
    ),
    "batch size": (lambda: Net(lambda m, h: h / len(h)), "depends on the rest of its batch"),
    "softmax": (lambda: Around(lambda toy, x: toy(x).softmax(1)), "returns probabilities"),
    "straight through": (
        lambda: Net(lambda m, h: h + (h.sign() - h).detach()),
        "the first derivative that torch gives for the model disagrees with finite differences, "
        "from the weights first.bias on",
    ),
    "half detached": (lambda: Net(lambda m, h: h * h.detach()), "the first derivative"),
    "wrong second derivative": (
        lambda: Net(lambda m, h: SquareOnce.apply(h)),
        "the second derivative that torch gives",
    ),
    "no second derivative": (
        lambda: Net(
            lambda m, h: h * F.multi_margin_loss(h, h.argmin(1), reduction="none")[:, None]
        ),
        "torch has no second derivative",
    ),
    "root of zero": (lambda: Net(lambda m, h: (h * 0).sqrt() + h), "is not finite"),
    "no gradient": (lambda: Around(lambda toy, x: toy(x).detach()), "has no gradient"),
    "detached layer": (
        lambda: Net(lambda m, h: h.detach().relu()),
        "the parameter 'first.weight' of the model changes its output but gets no gradient",
    ),
    "detached units": (
        lambda: Net(lambda m, h: torch.cat([h[:, :2], h[:, 2:].detach()], 1)),
        "the first derivative",
    ),
    "merged adapter": (lambda: part(Merging()), "'parts.odd.adapter' of the model changes its"),
    "float32 only": (lambda: Net(in_float32_only), "does not run in float64"),
    "changes its weights": (lambda: Net(shrinking), "changes its own weights"),
    "cache": (lambda: Net(caching), "keeps a value that it computed from its weights"),
    "hidden original": (reaching_into_the_original, "not among its parameters"),
    "unregistered layer": (
        lambda: with_attribute(Net(lambda m, h: m.list[0](h)), list=[nn.Linear(5, 5).double()]),
        "nn.ModuleList",
    ),
    "lost in copying": (
        lambda: with_attribute(Forgetful(*toy()), scale=2),
        "does not give its outputs",
    ),
    "lock": (lambda: with_attribute(toy(), lock=threading.Lock()), "cannot be copied"),
    "tuple": (lambda: Around(lambda toy, x: (toy(x), x)), "must return logits of shape"),
    "crash": (lambda: Around(lambda toy, x: toy(x.view(23, 4))), "fails on a batch"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_refusal_names_the_property(name):
    build, message = REFUSED[name]
    with pytest.raises(InputError, match=re.escape(message)):
        hessian_trace(build().double(), examples())


def test_a_final_sigmoid_is_warned_of():
    with pytest.warns(UserWarning, match="ends in a sigmoid"):
        hessian_trace(nn.Sequential(toy(), nn.Sigmoid()), examples())


def test_a_final_sigmoid_is_refused_where_a_logit_is_needed():
    x, y = examples()
    with pytest.raises(InputError, match="ends in a sigmoid"):
        model = nn.Sequential(nn.Linear(4, 1), nn.Sigmoid()).double()
        hessian_trace(model, (x, y % 2), criterion="logistic")


def test_a_fast_method_that_is_chosen_wrongly_is_not_used(monkeypatch):
    monkeypatch.setattr(structure, "_keeps_linearity", lambda node, operands: True)
    assert hessian_trace(toy(nn.Tanh), examples()).method == "hutchinson"
    monkeypatch.setattr(gauss_newton, "has_only_linear_layers", lambda *arguments: True)
    assert hessian_trace(part(nn.BatchNorm1d(5)).double(), examples()).method == "output_probes"


@pytest.mark.parametrize("activation", [nn.ReLU, nn.Softplus])
def test_an_overflow_on_one_example_is_refused(activation):
    x, y = examples()
    x[1] = 3e38
    model = toy(activation).float()
    model[0].weight.data.fill_(1)
    with pytest.raises(InputError, match="NaN or infinite on some example"):
        hessian_trace(model, (x, y))
