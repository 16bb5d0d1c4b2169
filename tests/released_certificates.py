"""The models and data behind the certificate files in `release/certificates.tar.gz`."""

import numpy as np
import pandas as pd
import torch
from sklearn.tree import DecisionTreeClassifier
from torch import nn

RANDOM = np.random.RandomState(0)
X = torch.tensor(RANDOM.randn(300, 4), dtype=torch.float32)
Y = (X[:, 0] + torch.tensor(RANDOM.randn(300)) > 0).long()
GROUPS = np.arange(300) // 3
FRAME = pd.DataFrame(
    {
        "age": RANDOM.randint(18, 90, 600),
        "pay": RANDOM.lognormal(13, 1, 600).round(2),
        "job": RANDOM.choice(["clerk", "nurse"], 600),
    }
)
OLD = np.where(FRAME.age + 15 * RANDOM.randn(600) > 50, "yes", "no")
PEOPLE = FRAME[300:][["age", "pay"]], OLD[300:]


def linear():
    model = nn.Linear(4, 2)
    model.load_state_dict({"weight": torch.eye(2, 4).flip(0) / 2, "bias": torch.zeros(2)})
    return model


def tree():
    return DecisionTreeClassifier(max_depth=2, random_state=0)


CAPPED = {"criterion": "cross_entropy", "loss_range": (0, 2), "groups": GROUPS}
CALLS = {
    "plain": ("hold_out", linear, (X, Y), {}),
    "groups": ("hold_out", linear, (X, Y), {"groups": GROUPS}),
    "capped": ("hold_out", linear, (X, Y), CAPPED),
    "compression": ("by_compression", linear, (X, Y), {"epochs": 2, "pretrained": True}),
    "fitted": ("hold_out", lambda: tree().fit(FRAME[:300][["age", "pay"]], OLD[:300]), PEOPLE, {}),
    "picked": ("pick_to_learn", tree, PEOPLE, {"rounds": 5}),
}
