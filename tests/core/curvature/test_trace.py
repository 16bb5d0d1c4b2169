import copy
import itertools

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st
from torch import nn
from torch.utils.data import DataLoader, Subset, TensorDataset

from genbounds import hessian_trace
from genbounds.core.curvature.network import Network
from genbounds.core.curvature.probes import Term, average, random_signs
from genbounds.core.curvature.risk import Loss, Risk
from genbounds.core.curvature.trace import trace
from genbounds.core.data.examples import Examples
from genbounds.core.settings.training import TraceSettings
from oracle import Dense, Residual, examples, toy


class Wired(nn.Module):
    """Three linear layers, wired together by a function."""

    def __init__(self, wiring):
        super().__init__()
        self.a, self.b, self.out, self.wiring = (
            nn.Linear(4, 4),
            nn.Linear(4, 4),
            nn.Linear(4, 3),
            wiring,
        )

    def forward(self, x):
        return self.out(self.wiring(self, x))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn = nn.LSTM(2, 3, batch_first=True)

    def forward(self, x):
        return self.rnn(x.view(-1, 2, 2))[0][:, -1]


def attention(m, x):
    q, k = m.a(x).view(-1, 1, 2, 2), m.b(x).view(-1, 1, 2, 2)
    return F.scaled_dot_product_attention(q, k, k).flatten(1)


def normed(norm):
    return nn.Sequential(nn.Linear(4, 5), norm, nn.ReLU(), nn.Dropout(), nn.Linear(5, 3))


MODELS = {
    "relu": ("exact", lambda: toy(nn.ReLU)),
    "in-place relu": ("exact", lambda: toy(lambda: nn.ReLU(inplace=True))),
    "unused layer": ("exact", lambda: Wired(lambda m, x: m.a(x).relu() / 2)),
    "skip": ("exact", lambda: Wired(lambda m, x: (h := m.a(x).relu()) + m.b(h))),
    "gate": ("exact", lambda: Wired(lambda m, x: m.a(x) * m.b(x))),
    "siamese": ("output_probes", lambda: Wired(lambda m, x: m.a(x).relu() + m.a(-x).relu())),
    "tokens": ("output_probes", lambda: Wired(lambda m, x: m.a(torch.stack([x, -x], 1)).amax(1))),
    "batch norm": ("output_probes", lambda: normed(nn.BatchNorm1d(5))),
    "layer norm": ("hutchinson", lambda: normed(nn.LayerNorm(5))),
    "tanh": ("hutchinson", toy),
    "gelu": ("hutchinson", lambda: toy(nn.GELU)),
    "layer twice": ("hutchinson", lambda: Wired(lambda m, x: m.a(m.a(x).relu()))),
    "square": ("hutchinson", lambda: Wired(lambda m, x: (h := m.a(x)) * h)),
    "ratio": ("hutchinson", lambda: Wired(lambda m, x: x / (2 + m.a(x).abs()))),
    "attention": ("hutchinson", lambda: Wired(attention)),
    "lstm": ("hutchinson", Recurrent),
}


@pytest.mark.parametrize("name", MODELS)
def test_method_follows_the_operations_and_matches_the_dense_trace(name):
    method, build = MODELS[name]
    model, data = build().double(), examples()
    result = hessian_trace(model, data, loss_cap=1.3)
    assert result.method == method
    assert (result.stderr == 0) == (method == "exact")
    assert result.value == pytest.approx(
        Dense(model, data, 1.3).trace(), abs=4 * result.stderr + 1e-12
    )
    assert result.per_example.mean() == pytest.approx(result.value)


@given(st.integers(0, 999), st.lists(st.integers(1, 4), max_size=3), st.booleans(), st.booleans())
def test_exact_trace_of_any_mlp(seed, hidden, bias, filtered):
    torch.manual_seed(seed)
    sizes, data = [4, *hidden, 3], examples(11)
    layers = [nn.Linear(a, b, bias) for a, b in itertools.pairwise(sizes)]
    model = nn.Sequential(*[m for layer in layers for m in (nn.LeakyReLU(), layer)]).double()
    layers[0].weight.requires_grad_(not (bias and seed % 2))
    result = trace(
        Risk(Network(model), Examples(*data), Loss(1.3, filtered), 4), TraceSettings(), 0
    )
    assert result.value == pytest.approx(Dense(model, data, 1.3, filtered).trace(), abs=1e-12)


@pytest.mark.parametrize(("build", "shape"), [(toy, (4,)), (Residual, (1, 4, 4))])
@pytest.mark.long
def test_standard_errors_cover_the_truth(build, shape):
    model, data = build(), examples(shape=shape)
    truth = Dense(model, data).trace()
    results = [hessian_trace(model, data, seed=s, trace_tolerance=0.06) for s in range(100)]
    assert 88 <= sum(abs(r.value - truth) <= 2 * r.stderr for r in results) <= 99
    assert hessian_trace(model, data, seed=7, trace_tolerance=0.06).value == results[7].value


@pytest.mark.parametrize("activation", [nn.Softplus, nn.ReLU])
@pytest.mark.long
def test_intervals_cover_when_a_few_examples_carry_the_trace(activation):
    """Three of 3,000 have large inputs in a feature that the model ignores, so that nothing in
    their outputs gives them away."""
    model = nn.Sequential(nn.Linear(4, 5), activation(), nn.Linear(5, 3)).double()
    model[0].weight.data[:, 0] = 0
    x, y = examples(3000)
    ordinary = Dense(model, (x, y)).trace()
    x[:3, 0] = 300
    truth = Dense(model, (x, y)).trace()
    assert truth > 3 * ordinary
    method = "hutchinson" if activation is nn.Softplus else "output_probes"
    results = [
        hessian_trace(model, (x, y), trace=method, seed=s, trace_tolerance=0.07) for s in range(60)
    ]
    assert sum(r.low <= truth <= r.high for r in results) >= 54
    assert sum(r.value for r in results) / 60 == pytest.approx(truth, rel=0.03)


def test_the_remainder_counts_where_it_outweighs_the_gauss_newton_part():
    """The model is sure of every wrong label, so only the bend of its outputs is left."""
    model = Wired(lambda m, x: m.a(x).square()).double()
    model.out.weight.data.zero_()[0] = 1
    model.out.bias.data[0] = 8
    data = examples()[0], torch.ones(len(examples()[1]), dtype=torch.long)
    result = hessian_trace(model, data, loss_cap=100)
    truth = Dense(model, data, 100).trace()
    assert truth > 10 and result.converged
    assert result.value == pytest.approx(truth, abs=4 * result.stderr)


def test_output_probes_are_unbiased_for_a_confident_net():
    model, data = Residual(), examples(40, (1, 4, 4))
    model.head[2].weight.data *= 20
    result = hessian_trace(model, data, loss_cap=10, trace_tolerance=0.01, max_probes=10_000)
    assert result.converged
    assert result.value == pytest.approx(Dense(model, data, 10).trace(), abs=4 * result.stderr)


def test_negative_mean_does_not_stop_hutchinson_early():
    H = torch.tensor([[-1.0, 3.0], [3.0, -1.0]])
    generator = torch.Generator().manual_seed(0)

    def draw():
        signs = random_signs(H[0], generator)
        return (signs @ H @ signs).item()

    result = average([Term(draw)], tolerance=0.02, limit=1000)
    assert result.draws == 1000
    assert not result.within(0.02)
    assert abs(result.value + 2) < 4 * result.stderr


@pytest.mark.parametrize("method", ["auto", "hutchinson", "pyhessian"])
def test_model_in_train_mode_is_measured_in_eval_mode_and_left_untouched(method):
    model, data = normed(nn.BatchNorm1d(5)).double(), examples()
    model.unused = nn.Parameter(torch.ones(2).double())
    model[0].weight.grad = torch.ones_like(model[0].weight)
    state, rng = copy.deepcopy(model.state_dict()), torch.get_rng_state()
    with torch.no_grad():
        result = hessian_trace(model, data, trace=method)
    assert result.value == pytest.approx(Dense(model, data).trace(), abs=4 * result.stderr)
    assert all(module.training for module in model.modules())
    assert all(torch.equal(value, state[name]) for name, value in model.state_dict().items())
    assert (model[0].weight.grad == 1).all()
    assert model[0].bias.grad is None
    assert torch.equal(torch.get_rng_state(), rng)


def test_pyhessian_goes_on_when_the_mean_is_negative():
    model = Wired(lambda m, x: torch.cos(5 * m.a(x))).double()
    model.out.requires_grad_(False)
    model.a.weight.data *= 0.01
    model.a.bias.data.zero_()
    x, _ = examples()
    data = x, model(x).argmin(1)
    result = hessian_trace(model, data, trace="pyhessian")
    truth = Dense(model, data).trace()
    assert truth < 0
    assert result.probes > 2
    assert result.value == pytest.approx(truth, abs=4 * result.stderr)


@pytest.mark.parametrize("activation", [nn.ReLU, nn.Tanh])
def test_capped_examples_have_no_curvature(activation):
    result = hessian_trace(toy(activation), examples(), loss_cap=1e-3)
    assert (result.value, result.stderr, result.converged) == (0, 0, True)


def test_pairs_data_sets_and_loaders_agree():
    model, (x, y) = toy(nn.ReLU), examples()
    dataset = TensorDataset(x, y)
    forms = [
        (x.numpy(), y.numpy().astype("uint8")),
        [x, y[:, None].double()],
        (list(x.numpy()), y),
        dataset,
        Subset(dataset, range(23)),
        DataLoader(dataset, batch_size=5, shuffle=True),
    ]
    for data in forms:
        assert hessian_trace(model, data).value == pytest.approx(Dense(model, (x, y)).trace())
