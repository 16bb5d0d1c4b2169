import copy
import math

import pytest
import torch
from scipy import stats
from torch import nn
from torch.nn.utils import parametrizations

from genbounds import complexity_measures
from genbounds.core.errors import InputError
from genbounds.families.measures import formulas
from oracle import Residual, examples, toy
from references import reference


def tensor(values):
    return torch.tensor(values, dtype=torch.float64)


def network(layers, ends_in_relu):
    modules = []
    for layer in layers:
        weight = tensor(layer["weight"])
        shape = (weight.shape[1], len(weight), weight.shape[2], layer["stride"], layer["padding"])
        modules.append(nn.Conv2d(*shape).double())
        modules[-1].load_state_dict({"weight": weight, "bias": tensor(layer["bias"])})
        if norm := layer.get("batch_norm"):
            modules.append(nn.BatchNorm2d(len(weight)).double())
            modules[-1].load_state_dict({k: tensor(v) for k, v in norm.items()}, strict=False)
        modules.append(nn.ReLU())
    return nn.Sequential(
        *modules[: None if ends_in_relu else -1], nn.AdaptiveAvgPool2d(1), nn.Flatten()
    )


@pytest.mark.parametrize("case", reference("measures")["cases"], ids=lambda case: case["name"])
def test_the_reference_values(case, monkeypatch):
    monkeypatch.setattr(formulas, "_tolerated_noise", lambda *_: case["sigma"])
    model, start = (
        network(case[k], case["relu_after_last_layer"]) for k in ("layers", "initial_layers")
    )
    table = complexity_measures(model, (tensor(case["x"]), case["y"]), initial_model=start)
    assert len(table) == 21
    for row in table.itertuples():
        assert row.value == pytest.approx(case["spec"][row.quantity], abs=1e-8), row.quantity


def fitted(model, shape=(4,), n=40):
    """Measures on data that the model labels itself."""
    x, _ = examples(n, shape)
    start = copy.deepcopy(model)
    for weight in start.parameters():
        weight.data.mul_(0.5)
    data = x, model.eval()(x).argmax(1)
    return complexity_measures(model, data, initial_model=start).set_index("quantity")


def test_the_noise_is_where_a_tenth_of_the_accuracy_goes(monkeypatch):
    """Logits (w₁x, w₂x) with w = (1, 0) change order with chance Φ(−1/(√2 σ))."""
    monkeypatch.setattr(formulas, "DRAWS", 400)
    model = nn.Linear(1, 2, bias=False).double()
    model.weight.data = tensor([[1], [0]])
    sigma = 1 / (fitted(model, (1,), n=9).value["pacbayes_flatness"] * 3)
    assert sigma == pytest.approx(-1 / (math.sqrt(2) * stats.norm.ppf(0.1)), rel=0.15)


class Skipping(nn.Linear):
    def forward(self, x):
        return super().forward(x).relu() + x


def attention():
    encoder = nn.TransformerEncoderLayer(4, 1, 4, batch_first=True)
    return nn.Sequential(encoder, nn.Flatten(), nn.Linear(8, 3, bias=False)).double()


@pytest.mark.parametrize(
    ("build", "shape", "has_paths", "has_products"),
    [
        (lambda: toy(nn.ReLU), (4,), True, True),
        (toy, (4,), False, True),
        (Residual, (1, 4, 4), True, False),
        (lambda: Skipping(4, 4).double(), (4,), True, False),
        (attention, (2, 4), False, False),
    ],
)
def test_what_does_not_apply_is_blank_with_its_reason(build, shape, has_paths, has_products):
    table = fitted(model := build(), shape)
    assert (table.value.isna() == (table.reason != "")).all()
    assert table.value.filter(regex="^log_").notna().tolist() == [has_products] * 10
    assert table.value.filter(regex="^path").notna().tolist() == [has_paths] * 2
    assert has_products or "without skips or attention" in table.reason["log_prod_of_spec"]
    weights = sum(weight.numel() for weight in model.parameters() if weight.ndim > 1)
    assert table.value["params"] == pytest.approx(math.sqrt(weights / 40))
    assert table.value["pacbayes_flatness"] > 0


def test_the_same_function_written_otherwise_has_the_same_measures():
    plain = toy(nn.ReLU)
    other = copy.deepcopy(plain)
    parametrizations.weight_norm(other[0])
    other[2].requires_grad_(False)
    other[1].inplace = True
    data = examples(40)
    tables = [
        complexity_measures(model, data, initial_model=toy().apply(zeroed))
        for model in (plain, other)
    ]
    assert tables[1].value.tolist() == pytest.approx(tables[0].value.tolist(), nan_ok=True)


def zeroed(layer):
    for weight in layer.parameters(recurse=False):
        weight.data.zero_()


def test_regression_has_no_margin_and_another_start_is_refused():
    x, _ = examples()
    table = complexity_measures(toy(), (x, x[:, :3]), initial_model=toy(), criterion="squared")
    reasons = table.set_index("quantity").reason
    assert (reasons["inverse_margin"], reasons["param_norm"]) == ("the labels are no classes", "")
    with pytest.raises(InputError, match="in the same shapes"):
        complexity_measures(toy(), examples(), initial_model=nn.Linear(4, 3))
