"""A study of the user's functions, which take each of their choices from a file of its own.

No import statement leads to those files, so only a recording can show them.
"""

import json

from lab import study

KNOBS = {
    "seed": 0,
    "first_value": 1.0,
    "data_scale": 1.0,
    "activation": "ReLU",
    "dropout": 0.1,
    "start": 1.0,
    "frozen": False,
    "momentum": 0.9,
    "decays_at": 5000,
    "clip": 100.0,
    "smoothing": 0.0,
    "last_weight": 1.0,
    "floor": 0.0,
    "power": 1,
    "factor": 1.0,
    "late_factor": 1.0,
}
PACKAGE = """\
import json
from pathlib import Path

def knob(name):
    return json.loads(Path(__file__).with_name(f"{name}.json").read_text())
"""
FUNCTIONS = """\
import os
import runpy
from pathlib import Path
import numpy as np
import torch
from torch import nn

knob = runpy.run_path(str(Path(__file__).parent / "site" / "package.py"))["knob"]
CLIP = knob("clip")

def load():
    x = np.random.default_rng(knob("seed")).normal(size=(180, 5)).astype("float32")
    y = (x[:, 0] > 0) + 1 * (x[:, 1] > 1)
    x[0, 4] = knob("first_value")
    x *= knob("data_scale")
    return (x[:120], y[:120]), (x[120:], y[120:])

def build(shape, classes):
    first, last = nn.Linear(shape[0], 6), nn.Linear(6, classes)
    first.weight.data *= knob("start")
    first.bias.requires_grad_(not knob("frozen"))
    last.weight.data.zero_()
    activation = getattr(nn, knob("activation"))()
    return nn.Sequential(first, activation, nn.Dropout(knob("dropout")), last)

class Optimiser:
    def __init__(self, parameters, settings):
        self.param_groups = [{"params": parameters, "lr": settings.lr}]
        self.velocities = [torch.zeros_like(parameter) for parameter in parameters]
        self.steps, self.decays_at = 0, knob("decays_at")
        self.keeps = torch.tensor(knob("momentum"))

    def step(self):
        self.steps += 1
        (group,) = self.param_groups
        if self.steps == 11:
            self.keeps = self.keeps / knob("late_factor") / float(os.getenv("LATE_FACTOR", 1))
        nn.utils.clip_grad_norm_(group["params"], CLIP)
        for parameter, velocity in zip(group["params"], self.velocities):
            velocity.mul_(self.keeps).add_(parameter.grad)
            parameter.data -= group["lr"] / (1 + (self.steps > self.decays_at)) * velocity

def loss(outputs, labels):
    weights = torch.tensor([1, 1, knob("last_weight")], dtype=outputs.dtype)
    options = {"reduction": "none", "label_smoothing": knob("smoothing")}
    return nn.functional.cross_entropy(outputs, labels, weights, **options)

def rate(step, steps):
    return max(1 - step / steps, knob("floor"))

class Length:
    def __init__(self, settings):
        self.total, self.power = 0.0, knob("power")

    def step(self, weights, gradient, lr):
        self.total += float(gradient.norm()) ** self.power

    def result(self):
        return self.total

def bound(cell):
    return knob("factor") * cell.loss(cell.models[0], cell.probe)
"""
BASE = {
    "dataset": "mine.py:load",
    "model": "mine.py:build",
    "optimizer": "mine.py:Optimiser",
    "criterion": "mine.py:loss",
    "schedule": "mine.py:rate",
    "trackers": {"length": "mine.py:Length"},
    "width": None,
    "loss_cap": 5,
}
TOP = {"bounds": {"mine": "mine.py:bound"}, "default_targets": ["tables"], "lambdas": [1]}


def with_knobs(lab, **base):
    (lab.folder / "site").mkdir(exist_ok=True)
    (lab.folder / "site" / "package.py").write_text(PACKAGE)
    (lab.folder / "mine.py").write_text(FUNCTIONS)
    turn(lab)
    return lab.write(study(top=TOP, **BASE | base))


def turn(lab, **changes):
    """Sets those knobs, and puts back the others."""
    for name, value in (KNOBS | changes).items():
        (lab.folder / "site" / f"{name}.json").write_text(json.dumps(value))
    return lab
