"""Well-known networks in float32: none is refused, and their products are the true Hessian's."""

import math

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torchvision import models

from genbounds import hessian_trace
from genbounds.core.curvature.checks.validate_model import validate_model
from genbounds.core.curvature.hessian import Hessian
from genbounds.core.curvature.risk import Loss, Risk
from genbounds.core.data.examples import Examples

pytestmark = pytest.mark.filterwarnings("error::UserWarning:genbounds")


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(20, 8, padding_idx=0)
        self.lstm = nn.LSTM(8, 16, 2, batch_first=True, dropout=0.1, bidirectional=True)
        self.head = nn.Linear(32, 10)

    def forward(self, tokens):
        return self.head(self.lstm(self.embedding(tokens))[0][:, -1])


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(20, 16)
        self.encoder = nn.TransformerEncoder(
            nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), 2
        )
        self.head = nn.Linear(16, 10)

    def forward(self, tokens):
        encoded = self.encoder(self.embedding(tokens), src_key_padding_mask=tokens == 0)
        return self.head(encoded.mean(1))


def small_vit():
    model = models.VisionTransformer(32, 8, 2, 2, 32, 64, num_classes=10)
    nn.init.normal_(model.heads.head.weight, std=0.1)  # it starts at zero, and hides the rest
    return model


def with_statistics(name):
    """As after training, since a fresh net's activations all but vanish in evaluation mode."""
    model = models.get_model(name, num_classes=10)
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1
    with torch.no_grad():
        model(torch.randn(32, 3, 32, 32))
    return model


def slow(name):
    return pytest.param(name, marks=pytest.mark.slow)


BUILDERS = {"vit": small_vit, "lstm": Recurrent, "encoder": Encoder}


def gradient_at(model, weights, x, y):
    nn.utils.vector_to_parameters(weights, model.parameters())
    with sdpa_kernel(SDPBackend.MATH):
        loss = F.cross_entropy(model(x), y)
    return torch.cat([g.flatten() for g in torch.autograd.grad(loss, [*model.parameters()])])


@pytest.mark.parametrize(
    "name",
    [*BUILDERS, "mobilenet_v3_small", *map(slow, ["resnet18", "efficientnet_b0", "convnext_tiny"])],
)
def test_it_is_admitted_and_agrees_with_differences(name):
    model = BUILDERS[name]() if name in BUILDERS else with_statistics(name)
    x = torch.randn(6, 3, 32, 32)
    if name in ("lstm", "encoder"):
        x = torch.randint(1, 20, (6, 7))
        x[::2, 4:] = 0
    y = torch.randint(10, (6,))
    network, _ = validate_model(model, [Examples(x, y)], name)
    v = torch.randn(network.size)
    with network.full_precision():
        product = Hessian(Risk(network, Examples(x, y), Loss(math.inf)))(v)

    if name == "resnet18":  # the only one that takes a fast method
        options = {"loss_cap": 100, "trace_tolerance": 0.05, "max_probes": 40}
        fast = hessian_trace(model, (x, y), **options)
        general = hessian_trace(model, (x, y), trace="hutchinson", **options)
        assert fast.method == "output_probes"
        assert fast.value == pytest.approx(general.value, abs=4 * (fast.stderr + general.stderr))

    model = model.double().eval()
    x = x.double() if x.is_floating_point() else x
    weights = network.weights().double()
    v = v.double()
    if name == "lstm":
        v[:8] = 0  # the padding's row is frozen
    step = 1e-11
    after, before = (gradient_at(model, weights + s * v, x, y) for s in (step, -step))
    truth = (after - before) / (2 * step)
    assert (product - truth).norm() < 1e-2 * truth.norm()
