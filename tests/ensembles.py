"""Small models that are trained on made-up data, as `estimate_bounds` takes them."""

import copy

import torch
import torch.nn.functional as F
from torch import nn

from genbounds import UpdateRecorder

HELD_OUT = ("validation", "probe", "test")


def trained(start, draw, k=5, n=100, optimizer=torch.optim.SGD, lr=0.2, scale=1, steps=120):
    """The arguments of `estimate_bounds`."""
    sets = [draw(n) for _ in range(k)]
    models = [copy.deepcopy(start) for _ in sets]
    recorders = [UpdateRecorder(model) for model in models]
    for model, (x, y), recorder in zip(models, sets, recorders, strict=True):
        descent = optimizer(model.parameters(), lr=lr)
        for rows in torch.randint(n, (steps, 30)):
            descent.zero_grad()
            F.cross_entropy(model(x[rows]), y[rows]).backward()
            descent.step()
            recorder.step()
        for weight in model.parameters():
            weight.data *= scale
        recorder.step()
    held_out = {name: draw(3 * n) for name in HELD_OUT}
    return {"models": models, "train_sets": sets, **held_out, "recorders": recorders}


def signal(count, features=4):
    x = torch.randn(count, features).double()
    return x, (x[:, :3] + torch.randn(count, 3)).argmax(1)


def noise(count):
    return torch.randn(count, 50), torch.randint(2, (count,))


def wide_signal(count):
    x, y = signal(count, 50)
    return x.float(), y % 2


def mlp(*between):
    return nn.Sequential(nn.Linear(50, 32), *between, nn.ReLU(), nn.Linear(32, 2))
