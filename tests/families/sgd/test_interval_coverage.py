"""The intervals of bounds.csv, over fresh data for a linear model on 60 examples.

Run with -s to see the table of docs/theory/intervals.md.
"""

import copy

import numpy as np
import pandas as pd
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import genbounds
from coverage_table import printed, scores
from genbounds.core.intervals import Estimate
from genbounds.families.sgd.figures.tables import bounds_table
from genbounds.families.sgd.targets import results_of
from lab import Lab, compute, study

TRIALS, N, FEATURES, HELD_OUT = 200, 60, 10, 200
LAMBDAS = [1, 1e9]
TAYLOR_ROW = ["value", "trajectory", "flatness", "excess"]
EXACT_ROW = ["value", "excess"]


def draw(count):
    x = torch.randn(count, FEATURES)
    return x, (x[:, 0] + torch.randn(count) > 0).long()


def through_the_api(k, folder):
    start = nn.Linear(FEATURES, 2)
    for _ in range(TRIALS):
        sets = [draw(N) for _ in range(k)]
        models = [copy.deepcopy(start) for _ in sets]
        recorders = [genbounds.UpdateRecorder(model) for model in models]
        for model, (x, y), recorder in zip(models, sets, recorders, strict=True):
            optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
            for rows in torch.randint(N, (30, 20)):
                optimizer.zero_grad()
                F.cross_entropy(model(x[rows]), y[rows]).backward()
                optimizer.step()
                recorder.step()
        held_out = {name: draw(HELD_OUT) for name in ("validation", "probe", "test")}
        yield genbounds.estimate_bounds(
            models, sets, **held_out, recorders=recorders, lambdas=LAMBDAS
        )


def through_the_workflow(k, folder):
    """The workflow's model has a hidden layer of six units."""
    settings = study(top={"lambdas": LAMBDAS}, dataset="drawn.npz", splits=k, epochs=10, lr=0.02)
    lab = Lab(folder, settings)
    for _ in range(TRIALS):
        (x_train, y_train), (x_test, y_test) = draw(k * N), draw(3 * HELD_OUT)
        np.savez(folder / "drawn", x_train=x_train, y_train=y_train, x_test=x_test, y_test=y_test)
        plan = lab.plan(results_dir=folder / str(hash(x_train.sum().item())))
        compute(*plan.targets["tables"].reads)
        yield bounds_table(results_of(plan.reports["tables"].settings.report))


@pytest.mark.slow
@pytest.mark.parametrize("k", [2, 3, 4, 6])
@pytest.mark.parametrize("path", [through_the_api, through_the_workflow])
def test_the_intervals_cover_and_are_not_too_wide(path, k, tmp_path):
    trials = pd.concat(path(k, tmp_path))
    found = {}
    for (bound, lam), rows in trials.groupby(["bound", "lam"], dropna=False, sort=False):
        for name in EXACT_ROW if "exact" in bound else TAYLOR_ROW + ["penalty"] * (lam > 0):
            found[f"{bound} {lam:g} {name}"] = scores(Estimate.in_columns(rows, name))
        for name in ("gap", "cross_gap") if bound in ("wang_mao", "wang_mao_exact_error") else ():
            found[f"{bound} {name}"] = scores(Estimate.in_columns(rows, name))
    table = printed(found)
    assert len(table) == len(found) or k == 2
    print(table.agg(["count", "min", "median"]).round(3))
    assert table.coverage.min() >= 0.9
    assert table.width.median() <= 2
