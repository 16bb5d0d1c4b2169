import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from genbounds.core.curvature.hessian import Hessian
from genbounds.core.curvature.network import Network
from genbounds.core.curvature.risk import Loss, Risk
from genbounds.core.data.examples import Examples
from oracle import Dense, examples

LAYERS = {1: (nn.Conv1d, nn.BatchNorm1d), 2: (nn.Conv2d, nn.BatchNorm2d)}
LAYERS[3] = nn.Conv3d, nn.BatchNorm3d


@given(
    axes=st.integers(1, 3),
    stride=st.integers(1, 2),
    padding=st.sampled_from([0, 1, "valid"]),
    dilation=st.integers(1, 2),
    groups=st.integers(1, 2),
    padding_mode=st.sampled_from(["zeros", "reflect"]),
    has_bias=st.booleans(),
    frozen=st.sampled_from([None, 0, 1, 3]),
)
def test_products_equal_those_of_the_dense_hessian(
    axes, stride, padding, dilation, groups, padding_mode, has_bias, frozen
):
    torch.manual_seed(0)
    convolution, norm = LAYERS[axes]
    x, y = examples(5, (2, *[4] * axes))
    model = nn.Sequential(
        convolution(2, 2, 1, bias=has_bias),
        norm(2, affine=has_bias),
        nn.Tanh(),
        convolution(2, 2, 2, stride, padding, dilation, groups, has_bias, padding_mode),
        nn.ReLU(inplace=True),
        nn.Flatten(),
        nn.LazyLinear(3),
    ).double()
    model(x)  # gives the norm its statistics
    model.eval()
    if frozen is not None:
        model[frozen].requires_grad_(False)
    network = Network(model)
    risk = Risk(network, Examples(x, y), Loss(10), batch_size=3)
    vector = torch.randn(network.size, dtype=torch.float64)
    dense = Dense(model, (x, y), 10)
    for hessian in (Hessian(risk), Hessian(risk, budget=0)):
        for _ in range(2):
            assert hessian(vector) == pytest.approx(dense.hessian() @ vector, abs=1e-10)
        assert hessian.gradient() == pytest.approx(dense.gradient(), abs=1e-10)
