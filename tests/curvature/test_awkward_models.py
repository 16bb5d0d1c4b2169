"""Models as people write them: each gives the trace of its own differences, or is refused."""

import copy
import re
import threading
import warnings
from types import MethodType, SimpleNamespace

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn
from torch.nn.utils import parametrizations, prune
from torch.utils.checkpoint import checkpoint

from genbounds import estimate_bounds, hessian_trace
from genbounds.curvature import gauss_newton, structure
from genbounds.errors import InputError
from oracle import case, examples, toy, trace_by_differences

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
QUICK = {"evaluation_batch": 11, "max_probes": 200}
"""The last batch is of one example."""


class Net(nn.Module):
    """Two linear layers, and a function of the model and the hidden units between them."""

    def __init__(self, middle, **parts):
        super().__init__()
        self.first = nn.Linear(4, 5)
        self.parts = nn.ModuleDict(parts)
        self.last = nn.Linear(5, 3)
        self.middle = middle

    def forward(self, x):
        return self.last(self.middle(self, self.first(x)))


class Around(nn.Module):
    """The toy, called through a function of the toy and the inputs."""

    def __init__(self, call):
        super().__init__()
        self.toy = toy(nn.ReLU)
        self.call = call

    def forward(self, x):
        return self.call(self.toy, x)


def on_layers(wrap):
    model = toy(nn.ReLU)
    for index in (0, 2):
        wrap(model[index])
    return model


def with_forward(make):
    model = toy(nn.ReLU)
    model.forward = make(model)
    return model


def over_layers(model):
    first, _, last = model
    return lambda x: F.linear(first(x).relu(), last.weight, last.bias)


def keeping(model, h):
    model.kept = {"activations": [h]}
    return h.relu()


def after_a_call(model):
    model.double()(examples()[0])
    return model


class Silent(nn.Sequential):
    def train(self, mode=True):
        super().train(mode)


def fixed_rows(count):
    rows = torch.randn(count, 4, dtype=torch.float64)
    return Net(lambda m, h: h.relu() * m.parts["extra"](rows).mean(0), extra=nn.Linear(4, 5))


def in_inference_mode(build):
    with torch.inference_mode():
        return build()


class Square(torch.autograd.Function):
    @staticmethod
    def forward(context, h):
        context.save_for_backward(h)
        return h * h

    @staticmethod
    def backward(context, gradient):
        return 2 * context.saved_tensors[0] * gradient


class SquareOnce(Square):
    @staticmethod
    def backward(context, gradient):
        return 2 * context.saved_tensors[0].detach() * gradient


WORKING = {
    "closure": lambda: with_forward(over_layers),
    "closure over forward": lambda: with_forward(lambda m: (lambda f: lambda x: f(x))(m.forward)),
    "closure as a method": lambda: with_forward(
        lambda m: MethodType(lambda _, x: m[2](m[0](x).relu()), m)
    ),
    "weight norm": lambda: on_layers(parametrizations.weight_norm),
    "older weight norm": lambda: on_layers(nn.utils.weight_norm),
    "spectral norm": lambda: on_layers(parametrizations.spectral_norm),
    "older spectral norm": lambda: after_a_call(on_layers(nn.utils.spectral_norm)),
    "pruned": lambda: on_layers(lambda layer: prune.l1_unstructured(layer, "weight", 0.4)),
    "kept activation": lambda: after_a_call(Net(keeping)),
    "changes its input": lambda: Around(lambda toy, x: toy(x.div_(4))),
    "log-softmax": lambda: Around(lambda toy, x: toy(x).log_softmax(1)),
    "hardsigmoid": lambda: toy(nn.Hardsigmoid),
    "hardsigmoid in place": lambda: toy(lambda: nn.Hardsigmoid(inplace=True)),
    "silent train": lambda: Silent(*toy(nn.ReLU)),
    "3 fixed rows": lambda: fixed_rows(3),
    "4 fixed rows": lambda: fixed_rows(4),
    "7 fixed rows": lambda: fixed_rows(7),
    "reordered rows": lambda: Around(lambda toy, x: toy(x.flip(0)).flip(0)),
    "squeeze": lambda: Around(lambda toy, x: toy(x).squeeze().log_softmax(1)),
    "custom function": lambda: Net(lambda m, h: Square.apply(h)),
    "checkpoint": lambda: Net(lambda m, h: checkpoint(torch.tanh, h, use_reentrant=False)),
    "detached layer": lambda: Net(lambda m, h: h.detach().relu()),
    "unused random number": lambda: Net(lambda m, h: h.relu() if torch.rand(()) < 2 else h),
    "scripted": lambda: torch.jit.script(toy(nn.ReLU)),
}


def assert_is_the_trace(result, truth):
    assert result.value == pytest.approx(truth, rel=1e-6, abs=4.5 * result.stderr + 1e-6)


@pytest.mark.parametrize("name", WORKING)
def test_it_gives_the_trace_and_leaves_model_and_data_alone(name):
    model = WORKING[name]().double()
    x, y = examples()
    state = {key: value.clone() for key, value in model.state_dict().items()}
    given_x = x.clone()
    result = hessian_trace(model, (given_x, y), **QUICK)
    assert torch.equal(given_x, x)
    assert all(module.training for module in model.modules())
    assert all(torch.equal(value, state[key]) for key, value in model.state_dict().items())
    assert_is_the_trace(result, trace_by_differences(model, (x, y)))


def compiled_in_place(model):
    model.compile(backend="eager")
    return model


def compiled_forward(model):
    model.forward = torch.compile(model.forward, backend="eager")
    return model


def as_output(kind):
    def wrap(model):
        wrapped = Around(lambda toy, x: kind(logits=toy(x), loss=None))
        wrapped.toy = model
        return wrapped

    return wrap


@pytest.mark.parametrize(
    "wrap",
    [
        torch.compile,
        compiled_in_place,
        compiled_forward,
        lambda model: nn.Sequential(torch.compile(model)),
        nn.DataParallel,
        lambda model: in_inference_mode(lambda: copy.deepcopy(model)),
        as_output(dict),
        as_output(SimpleNamespace),
    ],
    ids=range(8),
)
def test_a_wrapped_model_has_the_bounds_of_the_plain_one(wrap):
    arguments = case(toy(nn.ReLU))
    plain = estimate_bounds(**arguments)
    wrapped = estimate_bounds(**arguments | {"models": list(map(wrap, arguments["models"]))})
    assert wrapped.value.tolist() == pytest.approx(plain.value.tolist(), rel=1e-9)


def test_a_closure_over_a_global_is_followed():
    names = {"model": toy(nn.ReLU)}
    expected = hessian_trace(names["model"], data := examples()).value
    exec("model.forward = lambda x: model[2](model[0](x).relu())", names)
    assert hessian_trace(names["model"], data).value == pytest.approx(expected)


def test_inference_mode_changes_nothing():
    arguments = case(toy(nn.ReLU))
    expected = estimate_bounds(**arguments)
    with torch.inference_mode():
        arguments["train_sets"] = [(x.clone(), y.clone()) for x, y in arguments["train_sets"]]
        assert estimate_bounds(**arguments).equals(expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_has_the_bounds_of_the_same_weights_in_float32(dtype):
    arguments = case(toy(nn.ReLU))
    arguments["train_sets"] = [((255 * x).round(), y) for x, y in arguments["train_sets"]]
    halves = [model.to(dtype) for model in arguments["models"]]
    singles = [copy.deepcopy(model).float() for model in halves]
    table = estimate_bounds(**arguments | {"models": halves})
    assert table.equals(estimate_bounds(**arguments | {"models": singles}))
    assert table.sigma2.between(1e-30, 1e30).all()
    assert halves[0][0].weight.dtype == dtype


def test_a_model_that_casts_and_makes_float32_itself_is_checked_without_a_warning():
    def call(toy, x):
        out = torch.zeros(len(x), 3)
        out += toy(x.float()).to(torch.float32)
        return out

    model = Around(call).float()
    with warnings.catch_warnings(action="error"):
        result = hessian_trace(model, data := examples())
    assert result.value == pytest.approx(trace_by_differences(model.toy.double(), data), rel=1e-5)


@pytest.mark.parametrize(
    "embedding",
    [
        lambda: nn.EmbeddingBag(6, 4),
        lambda: nn.EmbeddingBag(6, 4, mode="sum", padding_idx=0, sparse=True),
        lambda: nn.EmbeddingBag(6, 4, mode="max"),
        lambda: nn.Sequential(nn.Embedding(6, 2, padding_idx=0), nn.Flatten()),
        lambda: nn.Sequential(nn.Embedding(6, 2, sparse=True), nn.Flatten()),
    ],
    ids=range(5),
)
@pytest.mark.parametrize("dtype", [torch.long, torch.uint8])
def test_embeddings(embedding, dtype):
    model = nn.Sequential(embedding(), toy()).double()
    x = torch.randint(6, (23, 2))
    y = examples()[1]
    assert_is_the_trace(
        hessian_trace(model, (x.to(dtype), y), **QUICK), trace_by_differences(model, (x, y))
    )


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
        "the first derivative that torch gives for the model disagrees with differences, "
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


def test_weights_without_a_gradient_are_warned_of():
    with pytest.warns(UserWarning, match="2 of the parameters of the model, first first.weight"):
        hessian_trace(WORKING["detached layer"]().double(), examples())


def test_a_fast_method_that_is_chosen_wrongly_is_not_used(monkeypatch):
    monkeypatch.setattr(structure, "_keeps_linearity", lambda node, operands: True)
    assert hessian_trace(toy(nn.Tanh), examples()).method == "hutchinson"
    monkeypatch.setattr(gauss_newton, "has_only_linear_layers", lambda network, x: True)
    assert hessian_trace(part(nn.BatchNorm1d(5)).double(), examples()).method == "output_probes"


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, h):
        return self.function(h)


class Skip(nn.Sequential):
    def forward(self, h):
        return h + super().forward(h)


def as_sequence(layer):
    return nn.Sequential(nn.Unflatten(1, (2, 2)), layer, nn.Flatten())


SOUND = [
    *(nn.ReLU, nn.ReLU6, nn.LeakyReLU, nn.PReLU, nn.ELU, nn.SELU, nn.GELU, nn.SiLU, nn.Mish),
    *(nn.Tanh, nn.Hardtanh, nn.Hardswish, nn.Hardsigmoid, nn.Softplus, nn.Softsign, nn.Dropout),
    lambda: nn.LayerNorm(4),
    lambda: nn.RMSNorm(4),
    lambda: nn.GroupNorm(1, 4),
    lambda: nn.BatchNorm1d(4),
    lambda: nn.Softmax(1),
    lambda: Skip(nn.Linear(4, 4), nn.ReLU()),
    lambda: parametrizations.weight_norm(nn.Linear(4, 4)),
    lambda: parametrizations.orthogonal(nn.Linear(4, 4), orthogonal_map="cayley"),
    lambda: prune.random_unstructured(nn.Linear(4, 4), "weight", 0.5),
    lambda: nn.Linear(4, 4).requires_grad_(False),
    lambda: as_sequence(nn.Linear(2, 2)),
    lambda: as_sequence(nn.Conv1d(2, 2, 3, padding=1)),
    lambda: as_sequence(nn.MaxPool1d(3, 1, 1)),
    lambda: as_sequence(nn.TransformerEncoderLayer(2, 1, 2, batch_first=True, norm_first=True)),
    lambda: Function(lambda h: F.normalize(h + 1)),
    lambda: Function(lambda h: h * h.flip(1)),
    lambda: Function(Square.apply),
]
UNSOUND = [
    lambda: nn.BatchNorm1d(4, track_running_stats=False),
    lambda: as_sequence(nn.TransformerEncoderLayer(2, 1, 2, norm_first=True)),
    lambda: Function(F.dropout),
    lambda: Function(SquareOnce.apply),
    lambda: Function(lambda h: h - h.mean(0)),
    lambda: Function(lambda h: h * h.detach()),
]
WRAPPERS = [
    lambda model: model,
    compiled_forward,
    lambda model: Silent(model),
    lambda model: nn.Sequential(Function(lambda x: x.mul_(0.5)), model, nn.LogSoftmax(1)),
]


@settings(max_examples=60)
@given(
    st.integers(0, 999),
    st.lists(st.sampled_from(SOUND), max_size=3),
    st.none() | st.sampled_from(UNSOUND),
    st.sampled_from(WRAPPERS),
)
def test_any_network_gives_its_trace_or_a_refusal(seed, sound, unsound, wrap):
    torch.manual_seed(seed)
    layers = [build() for build in (*filter(None, [unsound]), *sound)]
    model = nn.Sequential(nn.Linear(4, 4), *layers, nn.Linear(4, 3)).double()
    for weight in model.parameters():  # off the kinks that zero biases would lie on
        weight.data += 0.1 * torch.randn_like(weight)
    model = wrap(model)
    data = examples(9)
    try:
        result = hessian_trace(model, data, trace_tolerance=0.05, max_probes=100)
    except InputError:
        assert unsound, "a false refusal"
        return
    with torch.compiler.set_stance("force_eager"):
        assert_is_the_trace(result, trace_by_differences(model, data))


@pytest.mark.parametrize("activation", [nn.ReLU, nn.Softplus])
def test_an_overflow_on_one_example_is_refused(activation):
    x, y = examples()
    x[1] = 3e38
    model = toy(activation).float()
    model[0].weight.data.fill_(1)
    with pytest.raises(InputError, match="NaN or infinite on some example"):
        hessian_trace(model, (x, y))
