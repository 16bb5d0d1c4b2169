import copy

import pytest
import torch
import torch.nn.functional as F
from scipy import stats
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from genbounds import certificates
from genbounds.core.errors import InputError
from genbounds.families.certificates.pac_bayes import StochasticModel
from lab import tiny_data

QUICK_PICKS = {"rounds": 12, "picks": 2, "steps": 3, "final_steps": 10, "batch_size": 8, "lr": 0.02}


def images(count=300):
    data = tiny_data(train=count, test=0)
    y = torch.tensor(data["y_train"])
    y[::11] = 0
    return torch.tensor(data["x_train"])[:, None] / 255, y


def convolutional():
    features = nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout(0.1), nn.Flatten()
    return nn.Sequential(*features, nn.Linear(144, 3))


def same_weights(first, second):
    pairs = zip(first.state_dict().values(), second.state_dict().values(), strict=True)
    return all(torch.equal(a, b) for a, b in pairs)


@pytest.mark.parametrize("with_doubles", [False, True])
def test_the_compression_set_and_its_shuffled_supersets_give_the_same_weights(with_doubles):
    x, y = images()
    if with_doubles:
        x, y = torch.cat([x, x[:100]]), torch.cat([y, y[:100]])
    start = convolutional()
    options = QUICK_PICKS | {"delta": 0.05, "distortion": 0.3, "repeats": "keep"}
    whole = certificates.pick_to_learn(start, (x, y), **options)
    kept = whole.compression_set
    assert 0 < whole.counts["picks"] < len(kept) == len(set(kept.tolist())) < 0.8 * len(y)
    others = torch.tensor(sorted(set(range(len(y))) - set(kept.tolist())))
    for extra in (0, 1, 50, len(others)):
        rows = torch.cat([kept, others[torch.randperm(len(others))[:extra]]])
        rows = rows[torch.randperm(len(rows))]
        again = certificates.pick_to_learn(start, (x[rows], y[rows]), **options)
        assert same_weights(again.model, whole.model)
        assert len(again.compression_set) == len(kept)
    lacking = certificates.pick_to_learn(start, (x[kept[1:]], y[kept[1:]]), **options)
    assert with_doubles or not same_weights(lacking.model, whole.model)
    assert (whole.model(x[others]).argmax(1) == y[others]).all()


class Shifty(nn.Linear):
    """Its rounding depends on the size of the batch, and decides a tie."""

    def forward(self, x):
        return 1 + 0 * super().forward(x) + 1e-9 * torch.tensor([0.0, len(x) % 2])


def test_rounding_cannot_make_a_prediction_depend_on_the_batch():
    for count in (10, 11):
        data = torch.randn(count, 2), torch.zeros(count, dtype=torch.long)
        assert certificates.hold_out(Shifty(2, 2).double(), data, delta=0.1).counts["errors"] == 0


class Shared(nn.Module):
    """One layer runs twice and one at several positions, so only the last has Gaussian outputs."""

    def __init__(self):
        super().__init__()
        self.each = nn.Linear(1, 1)
        self.twice = nn.Linear(2, 2)
        self.last = nn.Linear(2, 2)

    def forward(self, x):
        return self.last(self.twice(self.twice(self.each(x[..., None])[..., 0]).relu()))


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(1, 2, batch_first=True)

    def forward(self, x):
        return self.lstm(x[..., None])[0][:, -1]


STOCHASTIC = {
    "dense": lambda: nn.Sequential(nn.Linear(2, 3), nn.ReLU(inplace=True), nn.Linear(3, 2, False)),
    "convolution": lambda: nn.Sequential(nn.Unflatten(1, (1, 2)), nn.Conv1d(1, 1, 1), nn.Flatten()),
    "shared": Shared,
    "recurrent": Recurrent,
}


@pytest.mark.parametrize("name", STOCHASTIC)
@torch.no_grad()
def test_each_example_gets_an_independent_draw_of_the_real_weights(name):
    mean = STOCHASTIC[name]()
    scales = {k: 0.3 + torch.rand_like(weight) for k, weight in mean.named_parameters()}
    x = torch.tensor([[2.0, 1.5]])
    drawn = StochasticModel(mean, scales)(x.expand(1000, 2))
    plain = []
    for _ in range(1000):
        weights = {k: w + scales[k] * torch.randn_like(w) for k, w in mean.named_parameters()}
        plain.append(torch.func.functional_call(mean, weights, x)[0])
    for direction in torch.tensor([[1.0, 0], [1, -1], [1, 1]]):
        assert stats.ks_2samp(drawn @ direction, torch.stack(plain) @ direction).pvalue > 1e-3


def points(count, noise):
    x = torch.randn(count, 2)
    return x, ((x[:, 0] > 0) ^ (torch.rand(count) < noise)).long()


def risk(model, noise):
    """On 200,000 points, with the label noise worked in exactly."""
    x, clean = points(200_000, 0)
    with torch.no_grad():
        wrong = (model(x).argmax(1) != clean).double().mean().item()
    return noise + (1 - 2 * noise) * wrong


def failures(repeats, noise, delta):
    failed = dict.fromkeys(["pick", "data-free", "learned", "hold-out", "disagreement"], 0)
    values = []
    for seed in range(repeats):
        torch.manual_seed(seed)
        start = nn.Linear(2, 2)
        data = points(200, noise)
        posterior = {"delta": delta, "prior_epochs": 3, "lr": 0.3, "passes": 2, "prior_scale": 0.3}
        picked = certificates.pick_to_learn(
            start, data, delta=delta / 2, **QUICK_PICKS | {"lr": 0.3, "final_steps": 40}
        )
        learned = certificates.pac_bayes(start, data, **posterior)
        ordinary = learned.model.mean
        found = {
            "pick": picked,
            "data-free": certificates.pac_bayes(start, data, prior_share=0, **posterior),
            "learned": learned,
            "hold-out": certificates.hold_out(ordinary, points(200, noise), delta=delta),
            "disagreement": certificates.by_disagreement(
                ordinary, picked, points(200, noise)[0], delta=delta / 2
            ),
        }
        for name, certificate in found.items():
            failed[name] += risk(certificate.model, noise) > certificate.value
        values.append(picked.value)
    assert min(values) < 0.2 + 2 * noise  # a vacuous certificate would never fail
    return failed


@pytest.mark.parametrize("noise", [0, 0.15])
@pytest.mark.parametrize("repeats", [12, pytest.param(150, marks=pytest.mark.slow)])
def test_no_method_fails_more_often_than_delta_allows(repeats, noise):
    delta = 0.2
    failed = failures(repeats, noise, delta)
    print(failed)
    assert max(failed.values()) <= stats.binom.ppf(0.99, repeats, delta)


@pytest.mark.parametrize("method", [certificates.pick_to_learn, certificates.pac_bayes])
def test_the_defaults_work_and_leave_the_caller_alone(method):
    model = nn.Sequential(nn.Linear(2, 16), nn.ReLU(), nn.Linear(16, 2))
    before = copy.deepcopy(model)
    loader = DataLoader(TensorDataset(*points(2000, 0)), batch_size=300, shuffle=True)
    random_state = torch.get_rng_state()
    with torch.no_grad():
        certificate = method(model, loader, delta=0.05)
    assert torch.equal(random_state, torch.get_rng_state())
    assert same_weights(model, before) and model.training
    assert risk(certificate.model, 0) < certificate.value < 0.2
    assert certificate.delta == 0.05


class Pair(nn.Linear):
    def forward(self, left, right):
        return {"logits": super().forward(torch.cat([left, right], 1))}


def test_dictionaries_go_through_every_method():
    def batch():
        x, y = points(100, 0)
        return {"left": x[:, :1], "right": x[:, 1:], "labels": y}

    picked = certificates.pick_to_learn(Pair(2, 2), batch(), delta=0.1, **QUICK_PICKS)
    drawn = certificates.pac_bayes(Pair(2, 2), batch(), delta=0.1, passes=1)
    assert certificates.hold_out(drawn.model, batch(), delta=0.1).counts["certified_on"] == 100
    inputs = {name: part for name, part in batch().items() if name != "labels"}
    itself = certificates.by_disagreement(picked.model, picked, inputs, delta=0.05)
    assert itself.value == picked.value + certificates.binomial_bound(0, 100, 0.05)
    assert itself.delta == pytest.approx(0.15)


class Centred(nn.Linear):
    def forward(self, x):
        return super().forward(x - x.mean(0))


class Random(nn.Linear):
    def forward(self, x):
        return super().forward(F.dropout(x))


@pytest.mark.parametrize(
    ("kind", "message"), [(Centred, "rest of its batch"), (Random, "another output each time")]
)
def test_a_model_that_breaks_the_argument_is_refused(kind, message):
    data = points(40, 0)
    sound = certificates.hold_out(nn.Linear(2, 2), data, delta=0.1)
    for method in (certificates.pick_to_learn, certificates.pac_bayes, certificates.hold_out):
        with pytest.raises(InputError, match=message):
            method(kind(2, 2), data, delta=0.1)
    with pytest.raises(InputError, match=message):
        certificates.by_disagreement(kind(2, 2), sound, data[0], delta=0.1)


def test_inputs_that_the_certified_model_has_seen_are_refused():
    data = points(60, 0)
    picked = certificates.pick_to_learn(nn.Linear(2, 2), data, delta=0.1, **QUICK_PICKS)
    with pytest.raises(InputError, match="60 of the inputs are among those"):
        certificates.by_disagreement(picked.model, picked, TensorDataset(data[0]), delta=0.1)


def test_a_training_that_diverges_certifies_nothing():
    data = points(60, 0)
    model = nn.Sequential(nn.Linear(2, 4), nn.ReLU(), nn.Linear(4, 2))
    for method in (certificates.pick_to_learn, certificates.pac_bayes):
        assert method(model, data, delta=0.1, lr=1e30).value == 1
