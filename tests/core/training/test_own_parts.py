"""The user's optimiser, schedule and trackers, and snapshots."""

import math
import re
import shutil

import numpy as np
import pytest
import torch

from genbounds import load_cell
from genbounds.core.errors import InputError
from genbounds.core.training.trainer import Trainer
from genbounds.engine.stages.load_artifacts import read_training
from lab import ROOT, cells_of, compute, study
from oracle import Dense
from plots import curves, saved_figures

OWN = """
import collections
import numpy as np
import torch
from torch import nn

def net(shape, classes):
    layers = nn.Flatten(), nn.Linear(64, 5), nn.BatchNorm1d(5), nn.ReLU(), nn.Dropout(0.2)
    return nn.Sequential(*layers, nn.Linear(5, classes))

def sgd(parameters, settings):
    return torch.optim.SGD(parameters, settings.lr, settings.momentum, weight_decay=1e-2)

def by_name(parameters, settings, name):
    return getattr(torch.optim, name)(parameters, lr=0.01)

class Wrapping(torch.optim.Optimizer):
    '''SAM as it is usually written: the gradient is there already, and state lies in two places.'''
    def __init__(self, parameters, settings, rho):
        super().__init__(parameters, {"lr": settings.lr})
        self.inner = torch.optim.SGD(self.param_groups, settings.lr, momentum=0.9)
        self.param_groups = self.inner.param_groups
        self.rho = rho
        self.calls = 0

    @torch.no_grad()
    def step(self, closure=None):
        self.calls += 1
        weights = self.param_groups[0]["params"]
        for weight in weights:
            self.state[weight]["old"] = weight.data.clone()
            weight.add_(self.rho / self.calls * weight.grad)
        self.zero_grad()
        closure()
        for weight in weights:
            weight.data = self.state[weight]["old"]
        self.inner.step()

def halving(step, steps, times=2):
    return 0.5 ** (times * step // steps)

class Log:
    def __init__(self, settings):
        self.rates = []
        self.recent = collections.deque(maxlen=2)
        self.noise = np.random.default_rng(0)
        self.total = np.float32(0)

    def step(self, weights, gradient, lr):
        self.rates.append(lr)
        self.recent.append((weights, gradient.bfloat16()))
        self.total += np.float32(self.noise.random())
        gradient.zero_()

    def result(self):
        first, gradient = self.recent[0]
        return {"rates": self.rates, "total": self.total, "first": first, "gradient": gradient}

class Forgetful:
    def __init__(self, settings):
        self.counter = iter(range(999))
    def step(self, weights, gradient, lr):
        self.last = next(self.counter)
    def result(self):
        return self.last

def described(cell, scale, unused=0):
    total = cell.tracked["log"][0]["total"]
    steps = {"value": cell.steps, "units": "$teps", "kind": "measure"}
    values = {"plain": scale * total, "steps": steps}
    return {"values": values, "label": "Mine"}

def nothing(*arguments):
    return None
"""
NET = {"model": "own.py:net", "width": None}
TRACKED = {"trackers": {"log": "own.py:Log"}}


@pytest.fixture
def own(lab):
    (lab.folder / "own.py").write_text(OWN)
    shutil.copy(ROOT / "examples" / "sam" / "sam.py", lab.folder)
    return lab


def training(lab, top=None, **base):
    return cells_of(lab.write(study(top=top, **base)).plan())[0].trainings[0]


def trained(lab, **base):
    compute(job := training(lab, **base))
    return job.read()


@pytest.mark.parametrize("model", [{}, NET], ids=["mlp", "dropout and batch norm"])
@pytest.mark.parametrize("rates", [{}, {"schedule": "cosine", "warmup": 1, "clip_norm": 0.5}])
def test_torchs_sgd_as_the_users_optimiser_agrees_with_the_built_in_one(own, model, rates):
    ours = trained(own, weight_decay=1e-2, **model, **rates)
    theirs = trained(own, optimizer="own.py:sgd", **model, **rates)
    for name, weights in ours["state"].items():
        np.testing.assert_allclose(theirs["state"][name], weights, atol=2e-6)
    np.testing.assert_allclose(theirs["sketch"], ours["sketch"], atol=2e-6)


def test_the_examples_sam_takes_the_step_of_its_definition(own):
    settings = {"epochs": 1, "batch_size": 60, "optimizer_args": {"rho": 0.5}}
    compute(*cells_of(own.write(study(optimizer="sam.py:make", **settings)).plan())[0].traces)
    cell = load_cell(own.folder / "results", cells_of(own.plan())[0].cell_id)
    start = Dense(cell.initial_model, cell.train_sets[0])
    uphill = start.w + 0.5 * start.gradient() / start.gradient().norm()
    expected = start.w - 0.05 * torch.autograd.functional.jacobian(start.loss, uphill)
    torch.testing.assert_close(Dense(cell.models[0], cell.probe).w, expected, atol=1e-6, rtol=0)


RESUMED = {
    "SAM": {"optimizer": "sam.py:make", "optimizer_args": {"rho": 0.1}},
    "wrapping SAM": {"optimizer": "own.py:Wrapping", "optimizer_args": {"rho": 1}, "warmup": 3},
    "Adam": {"optimizer": "own.py:by_name", "optimizer_args": {"name": "Adam"}},
    "L-BFGS": {"optimizer": "own.py:by_name", "optimizer_args": {"name": "LBFGS"}},
    "tracker": {**TRACKED, "snapshots": [1, 3], "schedule": "own.py:halving"},
}


def epochs_run_with_a_kill(own, monkeypatch, **base):
    """Asserts that the result is that of a run without the kill."""
    monkeypatch.setattr("genbounds.engine.cache.checkpoint.SHARE_OF_TIME", math.inf)
    job = training(own, {"checkpoint_seconds": 0}, **NET, **base)
    compute(job)
    whole = job.read()
    job.path.unlink()
    rounds = []

    def advance(self, index, original=Trainer.advance):
        if len(self.data.y) == len(whole["indices"]):  # and not a trial on a few examples
            rounds.append(index)
            if rounds == [0, 1, 2]:
                raise KeyboardInterrupt
        return original(self, index)

    monkeypatch.setattr(Trainer, "advance", advance)
    with pytest.raises(KeyboardInterrupt):
        compute(job)
    compute(job)
    np.testing.assert_equal(job.read(), whole)
    return rounds


@pytest.mark.parametrize("name", RESUMED)
def test_resuming_is_bit_identical(own, monkeypatch, name):
    assert epochs_run_with_a_kill(own, monkeypatch, **RESUMED[name]) == [0, 1, 2, 2, 3]


def test_a_training_that_cannot_resume_exactly_starts_again(own, monkeypatch):
    rounds = epochs_run_with_a_kill(own, monkeypatch, trackers={"log": "own.py:Forgetful"})
    assert rounds == [0, 1, 2, 0, 1, 2, 3]


def preflight_notes(lab, **base):
    plan = lab.write(study(**base)).plan()
    checks = plan.graph.preflights[cells_of(plan)[0].trainings[0].key]
    compute(*checks)
    return " ".join(note for job in checks for note in job.read()["notes"])


def test_functions_with_a_state_pass_the_checks_without_a_warning(own):
    assert not preflight_notes(own, **TRACKED, **RESUMED["wrapping SAM"])


@pytest.mark.parametrize(
    ("base", "message"),
    [
        ({"optimizer": "own.py:nothing"}, "must return a torch optimiser"),
        ({"optimizer": "own.py:sgd", "optimizer_args": {"rho": 1}}, "unexpected keyword"),
        ({"optimizer_args": {"rho": 1}}, "are for your own optimizer"),
        ({"optimizer": "adam"}, "or a class as in torch.optim.Adam"),
        ({"schedule": "own.py:nothing"}, "must return a factor on lr"),
        ({"schedule": "step", "schedule_args": {"evry": 1}}, "did you mean 'every'"),
        ({"trackers": {"log": "own.py:nothing"}}, "step(weights, gradient, lr) and result()"),
        ({"snapshots": [5]}, "cannot exceed 4"),
        ({"n": 61}, "2 splits of 61 need more than 120"),
    ],
)
def test_mistakes_are_named_before_training(own, base, message):
    with pytest.raises(InputError, match=re.escape(message)):
        preflight_notes(own, **base)


@pytest.mark.parametrize(
    ("base", "factors"),
    [
        ({"schedule": "step", "schedule_args": {"every": 2, "factor": 0.5}}, [1, 1, 0.5, 0.5]),
        ({"schedule": "own.py:halving", "schedule_args": {"times": 4}}, [1, 0.5, 0.25, 0.125]),
    ],
)
def test_schedules(own, base, factors):
    rates = trained(own, **TRACKED, **base)["tracked"]["log"]["rates"]
    assert rates.tolist() == pytest.approx(0.05 * np.repeat(factors, 3))


def test_a_tracker_sees_the_weights_and_their_gradient_and_changes_nothing(own):
    settings = {"epochs": 2, "batch_size": 60, "momentum": 0, "snapshots": [1]}
    plain = trained(own, **settings)
    tracked = trained(own, **settings, **TRACKED)
    np.testing.assert_equal(tracked["state"], plain["state"])
    seen = tracked["tracked"]["log"]
    names = ["1.weight", "1.bias", "3.weight", "3.bias"]
    after_one = np.concatenate([tracked["state@1"][name].ravel() for name in names])
    np.testing.assert_allclose(seen["first"] - 0.05 * seen["gradient"], after_one, atol=2e-4)
    assert tracked["curves"]["log.total"][-1] == seen["total"]


def test_a_snapshot_equals_a_run_of_that_many_epochs(own):
    base = {**NET, **TRACKED, "epochs": 5, "max_probes": 16}
    plan = own.write(study(top={"lambdas": [1e3]}, snapshots=[1, 2, 3, 4, 5], **base)).plan()
    needed = [job.rule for job in plan.graph.jobs.values() if "audit" not in job.rule]
    assert (needed.count("train"), needed.count("hessian_trace"), needed.count("bound")) == (
        2,
        10,
        10,
    )
    with saved_figures() as figures:
        for name in ("tables", "figure_snapshots"):
            compute(*plan.targets[name].reads, plan.reports[name])
    snapshots = own.table("snapshots.csv")
    assert set(snapshots.columns) == {*own.table().columns, "epoch"}
    drawn = curves(figures["figure_snapshots"].axes[0])
    assert drawn["Prop. 1 (approximation)"] == pytest.approx(
        snapshots.query("bound == 'wang_mao'").value.tolist()
    )

    plan = own.write(study(top={"lambdas": [1e3]}, **base | {"epochs": 2})).plan()
    compute(*plan.targets["tables"].reads, plan.reports["tables"])
    second = snapshots.query("epoch == 2").reset_index(drop=True)
    assert second.loc[:, "status":"steps"].equals(own.table().loc[:, "status":"steps"])
    cells = [load_cell(own.folder / "results", rows.cell_id[0]) for rows in (second, own.table())]
    np.testing.assert_equal(*([cell.tracked, cell.curves] for cell in cells))


def test_snapshots_before_a_divergence_are_kept(own):
    (own.folder / "late.py").write_text("def rate(t, steps): return 1 if t < 3 else 1e30")
    compute(job := training(own, schedule="late.py:rate", snapshots=[1, 3]))
    diverged = [read_training(job.path, epoch, "diverged")["diverged"] for epoch in (1, 3, None)]
    assert diverged == [False, True, True]


def test_fewer_snapshots_or_trackers_train_nothing(own):
    compute(*cells_of(own.write(study(snapshots=[1, 2], **TRACKED)).plan())[0].trainings)
    assert training(own, snapshots=[2]).path.exists() and training(own).path.exists()
    assert not training(own, snapshots=[3]).path.exists()


def test_a_bound_with_swept_arguments_and_named_values_in_their_own_units(own):
    mine = {"function": "own.py:described", "args": {"scale": [1, 2.5], "unused": "x"}}
    top = {"bounds": {"mine": mine}, "lambdas": [1e3]}
    plan = own.write(study({"n": [20, 40]}, top, n=40, **TRACKED)).plan()
    with saved_figures() as figures:
        for name in ("tables", "figure_toy_n", "quantities"):
            compute(*plan.targets[name].reads, plan.reports[name])
    table = own.table().sort_values("n").set_index("bound")
    once, more = (table.value[f"mine(scale={scale}).plain"].tolist() for scale in (1, 2.5))
    assert more == pytest.approx([2.5 * value for value in once])
    steps = table.loc["mine(scale=1).steps"]
    assert steps.excess.isna().all() and set(steps["bound_args.scale"]) == {1}

    with_the_gap, apart = figures["figure_toy_n"].axes
    assert with_the_gap.get_xlabel() == "examples per model"
    assert curves(with_the_gap)["Mine, plain (scale=2.5)"] == pytest.approx(more)
    assert curves(apart) == {f"Mine, steps (scale={scale})": [4, 8] for scale in (1, 2.5)}
    assert apart.get_ylabel() == r"\$teps, measure"
    row = own.table("quantities.csv").set_index("quantity").loc["mine(scale=1).steps"].iloc[0]
    assert (row.kind, row.loss) == ("measure", "$teps")
