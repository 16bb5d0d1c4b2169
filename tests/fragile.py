"""A study whose model breaks or stalls on demand, and a reader of its status."""

import re

from lab import study

FRAGILE = """\
import os, time
from pathlib import Path
from torch import nn
HERE = Path(__file__).parent
class Net(nn.Linear):
    calls = 0
    def forward(self, x):
        self.calls += self.training
        if self.calls > 12 and self.size == 2 and os.access(HERE / "broken", os.F_OK):
            return x.flatten(1) @ self.weight
        if self.calls > 12 and os.access(HERE / "slow", os.F_OK):
            time.sleep(1)
        return super().forward(x.flatten(1))
def build(shape, classes, size):
    net = Net(64, classes)
    net.size = size
    return net
"""


def fragile(lab, flag):
    """The model's trouble starts in the middle of a training, for as long as the flag exists.

    The flag stands for a fault of the machine, so the model looks for it in an unrecorded way.
    """
    (lab.folder / "net.py").write_text(FRAGILE)
    (lab.folder / flag).touch()
    base = {"model": "net.py:build", "model_args": {"size": 1}, "width": None, "epochs": 20}
    return lab.write(study({"model_args.size": [1, 2]}, **base))


def counts(status, sweep):
    """Done, waiting and failed."""
    (row,) = re.findall(rf"^{sweep} +(\d+) +(\d+) +(\d+)$", status, re.M)
    return tuple(map(int, row))
