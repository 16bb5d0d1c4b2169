import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.testing import assert_close

from genbounds import UpdateRecorder
from genbounds.core.data.examples import Examples
from genbounds.core.models.build import build_model
from genbounds.core.models.weights import flatten
from genbounds.core.settings.training import Training
from genbounds.core.training import steps
from genbounds.core.training.loop import run
from genbounds.core.training.trainer import Trainer
from oracle import example_gradients, examples

SHAPE = (1, 8, 8)


def descent(n=23, split=0, **changes):
    settings = Training(**{"width": 7, "batch_size": 10, "epochs": 3, "lr": 0.05} | changes)
    model = build_model(settings, SHAPE, 3).double()
    return Trainer(model, Examples(*examples(n, SHAPE)), settings, split)


class Spy:
    """Stands in for a step, and notes each batch and the weights after it."""

    def __init__(self, process):
        self.step, self.batches, self.path = process.step, [], []
        process.step = self

    def __getattr__(self, name):
        return getattr(self.step, name)

    def __call__(self, x, y, t, lr):
        logits = self.step(x, y, t, lr)
        self.batches.append((x, y, lr))
        self.path.append(self.weights.vector.clone())
        return logits


@pytest.mark.parametrize(
    ("kind", "changes"),
    [
        (steps.DenseStep, {}),
        (steps.DenseStep, {"depth": 3, "bias": False, "weight_decay": 0.1}),
        (steps.DenseStep, {"momentum": 0, "batch_size": 100}),
        (steps.Step, {"activation": "gelu", "weight_decay": 0.1}),
        (steps.Step, {"clip_norm": 0.5}),
        (steps.Step, {"model": "resnet", "width": 0.05, "depth": 0.5, "augment": True}),
        (steps.AdamWStep, {"optimizer": "adamw", "weight_decay": 0.1, "schedule": "cosine"}),
    ],
)
def test_every_step_equals_torch_optim(kind, changes):
    process = descent(**changes)
    assert type(process.step) is kind
    s, model, spy = process.settings, copy.deepcopy(process.model), Spy(process)
    run(process)
    if s.optimizer == "adamw":
        optimizer = torch.optim.AdamW(model.parameters(), weight_decay=s.weight_decay)
    else:
        optimizer = torch.optim.SGD(model.parameters(), 1, s.momentum, weight_decay=s.weight_decay)
    for x, y, lr in spy.batches:
        optimizer.param_groups[0]["lr"] = lr
        optimizer.zero_grad()
        F.cross_entropy(model(x), y).backward()
        if s.clip_norm:
            nn.utils.clip_grad_norm_(model.parameters(), s.clip_norm)
        optimizer.step()
    assert len(spy.batches) == process.steps
    assert_close(process.model.state_dict(), model.state_dict(), atol=1e-8, rtol=1e-8)


def test_each_epoch_is_a_fresh_permutation_and_each_split_has_its_own():
    orders = []
    for split in (0, 1):
        torch.manual_seed(0)
        process = descent(split=split)
        spy = Spy(process)
        run(process)
        orders += torch.cat([x[:, 0, 0, 0] for x, _, _ in spy.batches]).view(3, 23).tolist()
    assert len(set(map(tuple, orders))) == 6
    assert all(sorted(order) == sorted(process.data.x[:, 0, 0, 0].tolist()) for order in orders)


def test_warm_up_then_cosine():
    process = descent(20, epochs=4, warmup=2, schedule="cosine", lr=1)
    rates = [process.learning_rate(t) for t in range(8)]
    assert rates == pytest.approx([0.25, 0.5, 0.75, 1, 1, 0.85355, 0.5, 0.14645], abs=1e-5)


def test_bfloat16_stays_near_float32():
    results = []
    for precision in ("float32", "bfloat16"):
        torch.manual_seed(0)
        settings, (x, y) = Training(width=7, epochs=2, precision=precision), examples(23, SHAPE)
        process = Trainer(build_model(settings, SHAPE, 3), Examples(x.float(), y), settings, 0)
        run(process)
        results.append(process.step.weights.vector)
    assert 0 < (results[0] - results[1]).abs().max() < 1e-2


@pytest.mark.parametrize("design", ["prior", "twin"])
def test_prior_and_its_twin_follow_their_definitions(design):
    process = descent(design=design, momentum=0, clip_norm=1.0)
    model, spy = copy.deepcopy(process.model), Spy(process)
    known = process.data.rows(slice(11))
    run(process)

    def clipped(x, y):
        g = example_gradients(model, x, y)
        return g / g.norm(dim=1, keepdim=True).clamp(min=1)

    for x, y, lr in spy.batches:
        g = clipped(x, y.clamp(min=0))
        g[y < 0] = clipped(*known).mean(0)
        weights = flatten(model.parameters()).detach() - lr * g.mean(0)
        nn.utils.vector_to_parameters(weights, model.parameters())
    assert sum((y < 0).sum() for _, y, _ in spy.batches) == (36 if design == "twin" else 0)
    assert_close(process.step.weights.vector, weights)


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_sketch_is_within_3_percent_of_lockstep_training(seed):
    processes = [descent(200, i, width=32, epochs=20, lr=0.01, seed=seed) for i in range(6)]
    start, spies = processes[0].step.weights.vector.clone(), [Spy(p) for p in processes]
    for process in processes:
        run(process)
    updates = torch.stack([torch.stack([start, *spy.path]).diff(dim=0) for spy in spies])
    sketched = torch.stack([process.sketch.table for process in processes]).var(0).sum()
    assert sketched.item() == pytest.approx(updates.var(0).sum().item(), rel=0.03)


def test_recorder_in_a_plain_loop():
    start, recorders, updates = (
        nn.Sequential(nn.Conv2d(1, 4, 3), nn.Flatten(), nn.Linear(144, 3)),
        [],
        [],
    )
    for _ in range(4):
        model = copy.deepcopy(start).double().to(memory_format=torch.channels_last)
        optimizer, path = (
            torch.optim.Adam(model.parameters()),
            [flatten(model.parameters()).detach()],
        )
        recorders.append(UpdateRecorder(model))
        for _ in range(150):
            x, y = examples(8, SHAPE)
            optimizer.zero_grad()
            F.cross_entropy(model(x), y).backward()
            optimizer.step()
            recorders[-1].step()
            path.append(flatten(model.parameters()).detach())
        updates.append(torch.stack(path).diff(dim=0).numpy())
    truth = np.var(updates, 0, ddof=1).sum()
    assert UpdateRecorder.variance(recorders) == pytest.approx(truth, rel=0.05)
    recorders[0].step()
    with pytest.raises(ValueError, match=r"same number of steps.*\[151, 150"):
        UpdateRecorder.variance(recorders)


@pytest.mark.parametrize(
    ("prepare", "is_kept"),
    [
        (lambda model: model[1].requires_grad_(False).eval(), True),
        (lambda model: model[1].eval(), True),
        (lambda model: model.eval()[1].requires_grad_(False), True),
        (lambda model: model[1].requires_grad_(False), False),
        (lambda model: model.eval(), False),
    ],
    ids=["frozen", "singled out", "frozen in a pretrained net", "weights alone", "pretrained net"],
)
def test_batch_norm_that_is_left_frozen_keeps_its_statistics(prepare, is_kept):
    model = nn.Sequential(nn.Linear(4, 5), nn.BatchNorm1d(5), nn.Dropout(), nn.Linear(5, 3))
    prepare(model)
    data = Examples(torch.randn(20, 4), torch.randint(3, (20,)))
    Trainer(model, data, Training(dataset="own", batch_size=10), 0).advance(0)
    assert bool((model[1].running_mean == 0).all()) == is_kept
    assert model[2].training


def test_the_built_in_mlp_takes_soft_labels_as_autograd_does():
    settings = Training(width=5, epochs=1, batch_size=10, lr=0.1, momentum=0)
    data = Examples(torch.randn(10, 4), torch.randn(10, 3).softmax(1))
    model = build_model(settings, (4,), 3)
    gradients = torch.autograd.grad(F.cross_entropy(model(data.x), data.y), [*model.parameters()])
    expected = [w.detach() - 0.1 * g for w, g in zip(model.parameters(), gradients, strict=True)]
    Trainer(model, data, settings, 0, {}).advance(0)
    torch.testing.assert_close([weight.detach() for weight in model.parameters()], expected)
