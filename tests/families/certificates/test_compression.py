"""The code, the subspace, and the certificate of the model that they describe."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from torch import nn

from genbounds import InputError, certificates
from genbounds.families.certificates.compression import (
    SPACINGS,
    Quantised,
    Subspace,
    decode,
    encode,
)

OCCAM = json.loads((Path(__file__).parents[2] / "reference" / "occam.json").read_text())


def halves(n, features=10, noise=0.0):
    x = torch.randn(n, features)
    return x, ((x[:, 0] > 0) ^ (torch.rand(n) < noise)).long()


def test_the_bound_is_at_or_just_under_every_published_value():
    for case in OCCAM["cases"]:
        found = certificates.occam_bound(*(case[k] for k in ("error", "bits", "n", "delta")))
        assert case["stored"] - 0.0015 < found <= case["stored"]
        assert found == pytest.approx(case["kl_form"], abs=1e-8)


@given(
    st.integers(1, 3000),
    st.integers(0, 15),
    st.floats(0, 1),
    st.sampled_from(SPACINGS),
    st.integers(0, 99),
)
def test_a_message_decodes_to_what_was_encoded_in_about_its_entropy(
    dimension, reach, density, exponent, seed
):
    rng = np.random.default_rng(seed)
    levels = rng.integers(-reach, reach + 1, dimension) * (rng.random(dimension) < density)
    message = encode(Quantised(levels, exponent))
    back = decode(message)
    assert back.levels.tolist() == levels.tolist() and back.exponent == exponent
    entropy = dimension * stats.entropy(np.unique(levels, return_counts=True)[1], base=2)
    assert entropy <= 8 * len(message) <= entropy + 2 * reach * math.log2(dimension + 1) + 112
    for other in (message[:-1], message[:-4], message + b"\0\0\0\0"):
        with pytest.raises(InputError, match="length"):
            decode(other)


@given(st.binary(min_size=8, max_size=8))
def test_any_bytes_decode_or_are_refused(body):
    try:
        levels = decode(b"\0\2" + body).levels
    except InputError as error:
        assert "cannot be decoded" in str(error)
    else:
        assert 1 <= len(levels) <= 2**18 and np.abs(levels).max() <= 15


@pytest.mark.parametrize("dimension", [1, 7, 16, 40])
def test_every_weight_moves_and_no_direction_is_lost(dimension):
    shapes = [torch.Size([30, 9]), torch.Size([30]), torch.Size([4, 3, 2, 2])]
    subspace = Subspace(shapes, dimension, 0, torch.device("cpu"))
    dense = torch.stack([subspace(row) for row in torch.eye(dimension).double()], 1)
    scales = torch.tensor([1 / 3] * 270 + [0.25] * 30 + [12**-0.5] * 48).double()
    assert torch.allclose(dense.abs(), scales[:, None].expand_as(dense) / dimension**0.5)
    assert torch.linalg.matrix_rank(dense) == dimension
    w = torch.randn(dimension).double()
    assert torch.allclose(subspace(w), dense @ w)


@pytest.mark.parametrize("dimension", [None, 30])
def test_the_certified_model_is_the_decoded_one_and_pays_for_its_real_message(dimension):
    x, y = halves(2000)
    start = nn.Sequential(nn.Linear(10, 8), nn.BatchNorm1d(8), nn.ReLU(), nn.Linear(8, 2))
    start[0].bias.requires_grad_(False)
    found = certificates.by_compression(start, (x, y), delta=0.05, epochs=8, dimension=dimension)
    vector = decode(found.message)
    trained = [name for name, weight in start.named_parameters() if weight.requires_grad]
    shapes = [start.get_parameter(name).shape for name in trained]
    shift = Subspace(shapes, len(vector.levels), 0, "cpu")(torch.tensor(vector.levels).double())
    expected = dict(start.state_dict())
    for name, part in zip(trained, shift.split([s.numel() for s in shapes]), strict=True):
        expected[name] = expected[name] + (vector.spacing * part).float().view_as(expected[name])
    torch.testing.assert_close(dict(found.model.state_dict()), expected, rtol=0, atol=0)

    errors = int((found.model(x).argmax(1) != y).sum())
    assert found.counts == {"bits": 8 * len(found.message), "errors": errors, "certified_on": 2000}
    kl = stats.entropy([errors, 2000 - errors], [found.value, 1 - found.value])
    assert 2000 * kl == pytest.approx(8 * len(found.message) * math.log(2) + math.log(20))
    assert found.value < 0.4


@pytest.mark.parametrize("bit_price", [0, 1])
def test_memorised_random_labels_are_certified_no_better_than_chance(bit_price):
    x, y = torch.randn(100, 200), torch.randint(2, (100,))
    options = {"dimension": 402, "epochs": 60, "bit_price": bit_price}
    found = certificates.by_compression(nn.Linear(200, 2), (x, y), delta=0.05, **options)
    assert found.value >= 0.5
    assert bit_price or found.counts["errors"] < 5


def test_it_covers_the_true_error():
    """A linear rule at an angle to the true one errs by that angle over π, apart from the noise."""
    values, truths = [], []
    for seed in range(40):
        torch.manual_seed(seed)
        start = nn.Linear(5, 2, bias=False)
        found = certificates.by_compression(
            start, halves(1000, 5, noise=0.1), delta=0.05, epochs=3, pretrained=True
        )
        normal = found.model.weight.diff(dim=0)[0]
        truths.append(0.1 + 0.8 * torch.acos(normal[0] / normal.norm()).item() / math.pi)
        values.append(found.value)
    assert (np.array(values) >= truths).all() and np.median(values) < 0.4


@pytest.mark.parametrize("criterion", ["error", "squared"])
def test_a_start_that_has_learnt_the_data_is_refused(criterion):
    x = torch.randn(300, 20)
    y = (x[:, 0] > 0).long() if criterion == "error" else x[:, :1]
    options = {"delta": 0.05, "epochs": 1, "criterion": criterion, "loss_range": (0, 1)}
    start = nn.Linear(20, 2 if criterion == "error" else 1)
    certificates.by_compression(start, (x, y), **options)
    start.weight.data[-1] = torch.eye(20)[0]
    with pytest.raises(InputError, match="already fits the data"):
        certificates.by_compression(start, (x, y), **options)
    found = certificates.by_compression(start, (x, y), pretrained=True, **options)
    with pytest.raises(InputError, match="genbounds trained"):
        certificates.by_compression(found.model, (x, y), pretrained=True, **options)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"levels": 4}, "odd number"),
        ({"dimension": 10**6}, "dimension: "),
        ({"criterion": "squared"}, "loss_range: is needed"),
        ({"criterion": "cross_entropy", "loss_range": (2, 1)}, "low below high"),
        ({"loss_range": (0, 5)}, "goes with a criterion"),
    ],
)
def test_mistakes_are_named(change, message):
    with pytest.raises(InputError, match=message):
        certificates.by_compression(nn.Linear(10, 2), halves(50), delta=0.05, **change)
