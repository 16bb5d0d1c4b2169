import pytest
import torch

from genbounds import hessian_trace
from genbounds.core.models.build import blocks_per_stage, build_model
from genbounds.core.settings.problem import Problem
from oracle import Dense, examples


def size(shape, **settings):
    return sum(p.numel() for p in build_model(Problem(**settings), shape, 10).parameters())


def test_sizes_of_the_papers_networks():
    assert size((3, 32, 32), model="resnet") == 11_173_962
    assert size((1, 28, 28)) == 785 * 512 + 513 * 10
    assert size((1, 28, 28), width=500, depth=2) == 785 * 500 + 501 * 500 + 501 * 10
    assert size((1, 28, 28), model="cnn") == 26 * 32 + 801 * 64 + 3137 * 128 + 129 * 10
    assert size((3, 32, 32), model="cifar_cnn") == 28 * 32 + 289 * 64 + 577 * 32 + 801 * 128 + 1290


def test_depth_factors():
    blocks = [blocks_per_stage(depth) for depth in (0.5, 0.75, 1, 1.5, 2, 3)]
    assert blocks == [[1] * 4, [2, 2, 1, 1], [2] * 4, [3] * 4, [4] * 4, [6] * 4]


def test_the_seed_alone_decides_the_start():
    a, b, c = (build_model(Problem(seed=seed), (4,), 3)[1].weight for seed in (0, 0, 1))
    assert torch.equal(a, b)
    assert not torch.equal(a, c)


def test_resnet_takes_output_probes_and_matches_the_dense_trace():
    model = build_model(Problem(model="resnet", width=0.005, depth=0.5), (1, 16, 16), 3)
    for name, parameter in model.named_parameters():
        if name.endswith("1.bias"):  # keeps the single channels alive
            parameter.data += 1
    data = examples(8, (1, 16, 16))
    result = hessian_trace(model, data, trace_tolerance=0.05)
    assert result.method == "output_probes"
    assert result.value == pytest.approx(Dense(model, data).trace(), abs=4 * result.stderr)


def test_resnet_with_fewer_than_8_channels_survives_backward_passes():
    model = build_model(Problem(model="resnet", width=0.1, depth=0.5), (3, 32, 32), 10)
    for _ in range(10):
        model(torch.randn(60, 3, 32, 32)).sum().backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


@pytest.mark.parametrize(
    ("init", "variance"), [("xavier", 2 / (784 + 512)), ("he", 2 / 784), ("torch", 1 / (3 * 784))]
)
def test_the_initial_weights_have_their_schemes_variance(init, variance):
    weights = next(build_model(Problem(init=init), (1, 28, 28), 10).parameters())
    assert weights.var().item() == pytest.approx(variance, rel=0.02)
