"""The parts that the tests build unusual models from."""

import pytest
import torch
from torch import nn

from oracle import toy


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


class Silent(nn.Sequential):
    def train(self, mode=True):
        super().train(mode)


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


def assert_is_the_trace(result, truth):
    assert result.value == pytest.approx(truth, rel=1e-6, abs=4.5 * result.stderr + 1e-6)


def compiled_forward(model):
    model.forward = torch.compile(model.forward, backend="eager")
    return model
