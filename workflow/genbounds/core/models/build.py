"""Builds the model that the settings describe, with the initial weights that all splits share."""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from genbounds.core.digest import subseed
from genbounds.core.errors import InputError
from genbounds.core.settings.problem import MAX_WEIGHTS, Architecture, Problem
from genbounds.core.user_code import UserCode

Activation = Callable[[], nn.Module]

ACTIVATIONS = {
    "relu": nn.ReLU,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "softplus": nn.Softplus,
    "tanh": nn.Tanh,
}
POOL = "pool"


class Convolution(NamedTuple):
    channels: int
    size: int
    padding: int = 0
    stride: int = 1
    is_normed: bool = False
    """Whether batch norm follows it."""


CONVOLUTIONS: dict[str, list[Convolution | str]] = {
    "mlp": [],
    "linear": [],
    "cnn": [Convolution(32, 5, 2), POOL, Convolution(64, 5, 2), POOL],
    "cifar_cnn": [Convolution(32, 3), POOL, Convolution(64, 3), Convolution(32, 3), POOL],
    "bn_cnn": [
        Convolution(24, 5, 2, 2, is_normed=True),
        Convolution(32, 3, 1, is_normed=True),
        POOL,
        Convolution(64, 3, 1, is_normed=True),
        Convolution(64, 3, 1, is_normed=True),
        POOL,
    ],
    "strided_cnn": [  # of Harutyunyan et al. 2021
        Convolution(32, 4, 1, 2, is_normed=True),
        Convolution(32, 4, 1, 2, is_normed=True),
        Convolution(64, 3, 0, 2, is_normed=True),
        Convolution(256, 3, is_normed=True),
    ],
}
"""Each built-in model's layers before its dense ones."""


def build_model(
    problem: Problem, shape: Any, classes: int, factory: UserCode | None = None
) -> nn.Module:
    """Build the model for one example's `shape`. A factory takes (shape, classes, **model_args)."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(subseed(problem.seed, "initial weights"))
        if factory:
            model = factory(shape, classes, **problem.model_args)
            if not isinstance(model, nn.Module):
                raise InputError(f"{factory} must return a torch.nn.Module, not {model!r:.60}")
            return model.float()
        model = _built_in(problem, shape, classes)
        for module in model.modules():
            _initialise(module, problem.init)
        return model.to(memory_format=torch.channels_last)


def dense_weights(settings: Architecture, shape: tuple[int, ...], classes: int) -> int:
    """Count the weights of a built-in model's dense layers, which grow with the data's shape."""
    if settings.model == "resnet":
        return 0
    _, sizes = _layout(settings, shape, classes)
    return sum(inputs * outputs for inputs, outputs in pairwise(sizes))


def _built_in(settings: Architecture, shape: tuple[int, ...], classes: int) -> nn.Module:
    activation = ACTIVATIONS[settings.activation]
    if settings.model == "resnet":
        _require_images(settings, shape)
        return resnet(shape[0], classes, settings.width, settings.depth, activation, settings.bias)
    if (weights := dense_weights(settings, shape, classes)) > MAX_WEIGHTS:
        raise InputError(
            f"on examples of shape {shape}, the {settings.model} of width {settings.width:g} has "
            f"{weights:,} weights, and the limit is {MAX_WEIGHTS:,.0f}; lower its width"
        )
    input_shapes, sizes = _layout(settings, shape, classes)
    layers: list[nn.Module] = []
    for layer, input_shape in zip(CONVOLUTIONS[settings.model], input_shapes, strict=True):
        if isinstance(layer, str):
            layers.append(nn.MaxPool2d(2))
        else:
            layers += _convolution(layer, input_shape, settings)
    layers.append(nn.Flatten())
    for inputs, outputs in pairwise(sizes):
        layers += [nn.Linear(inputs, outputs, settings.bias), activation()]
    return nn.Sequential(*layers[:-1])


def _layout(
    settings: Architecture, shape: tuple[int, ...], classes: int
) -> tuple[list[tuple[int, ...]], list[int]]:
    """Return the input shape of each convolution or pooling, and the dense layers' widths."""
    input_shapes = []
    for layer in CONVOLUTIONS[settings.model]:
        _require_images(settings, shape)
        input_shapes.append(shape)
        if isinstance(layer, str):
            shape = (shape[0], *(side // 2 for side in shape[1:]))
        else:
            sides = [(s + 2 * layer.padding - layer.size) // layer.stride + 1 for s in shape[1:]]
            shape = (layer.channels, *sides)
        if min(shape) < 1:
            raise InputError(f"model: the images are too small for the {settings.model}")
    hidden = [] if settings.model == "linear" else [int(settings.width)] * int(settings.depth)
    return input_shapes, [math.prod(shape), *hidden, classes]


def _require_images(settings: Architecture, shape: tuple[int, ...]) -> None:
    if len(shape) != 3:
        raise InputError(f"model: {settings.model} takes images, not examples of shape {shape}")


def _convolution(
    layer: Convolution, shape: tuple[int, ...], settings: Architecture
) -> list[nn.Module]:
    """Build a convolution, with any batch norm and its activation.

    One with batch norm that covers its whole input becomes a dense layer, which is faster.
    """
    channels, size, padding, stride, is_normed = layer
    activation = ACTIVATIONS[settings.activation]()
    if not is_normed:
        return [
            nn.Conv2d(shape[0], channels, size, stride, padding, bias=settings.bias),
            activation,
        ]
    if isinstance(activation, nn.ReLU):
        activation.inplace = True
    if not padding and shape[1:] == (size, size):
        dense = nn.Linear(math.prod(shape), channels, bias=False)
        return [nn.Flatten(), dense, nn.BatchNorm1d(channels), activation]
    convolution = nn.Conv2d(shape[0], channels, size, stride, padding, bias=False)
    return [convolution, nn.BatchNorm2d(channels), activation]


def _initialise(module: nn.Module, scheme: str) -> None:
    """Initialise a layer: `xavier` as in Peng et al.'s code, or `he` as in Haghifam et al.'s."""
    if scheme == "torch":
        return
    if isinstance(module, nn.BatchNorm2d):
        nn.init.normal_(module.weight, 1, 0.02)
    elif isinstance(module, nn.Linear | nn.Conv2d):
        (nn.init.xavier_normal_ if scheme == "xavier" else nn.init.kaiming_normal_)(module.weight)
        if module.bias is not None:
            random = scheme == "xavier" and isinstance(module, nn.Linear)
            (nn.init.normal_ if random else nn.init.zeros_)(module.bias)


def resnet(
    channels: int, classes: int, width: float, depth: float, activation: Activation, bias: bool
) -> nn.Sequential:
    """Build a ResNet-18 for small images, with factors on its width and depth.

    It has a 3×3 stem without max-pooling, then 64, 128, 256 and 512 channels times the width.
    """
    widths = [max(1, round(64 * 2**stage * width)) for stage in range(4)]
    layers = [_normed_convolution(channels, widths[0], 3), activation()]
    inputs = widths[0]
    for stage, (outputs, count) in enumerate(zip(widths, blocks_per_stage(depth), strict=True)):
        for block in range(count):
            layers.append(Block(inputs, outputs, 2 if stage and not block else 1, activation))
            inputs = outputs
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(inputs, classes, bias)
    return nn.Sequential(*layers, *head)


def blocks_per_stage(depth: float) -> list[int]:
    """Spread 8 × depth blocks over four stages, with the remainder in the early ones."""
    each, remainder = divmod(round(8 * depth), 4)
    return [each + 1 if stage < remainder else each for stage in range(4)]


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, activation: Activation) -> None:
        super().__init__()
        self.first = _normed_convolution(inputs, outputs, 3, stride)
        self.second = _normed_convolution(outputs, outputs, 3)
        same = stride == 1 and inputs == outputs
        # This is a strided 1×1 convolution, in two steps: in one, torch 2.14 corrupts the heap on
        # CPUs when the layout is channels-last and there are fewer than 8 channels.
        projection = nn.Sequential(nn.AvgPool2d(1, stride), _normed_convolution(inputs, outputs, 1))
        self.shortcut = nn.Identity() if same else projection
        self.activation = activation()

    def forward(self, x: Tensor) -> Tensor:
        return self.activation(self.second(self.activation(self.first(x))) + self.shortcut(x))


def _normed_convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Sequential:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs))
