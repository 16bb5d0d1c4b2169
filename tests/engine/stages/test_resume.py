import math
import signal

import numpy as np
import pytest

from genbounds.core.errors import InputError
from genbounds.core.training.trainer import Trainer
from genbounds.engine.cache import artifacts, checkpoint
from genbounds.families.sgld.dynamics import Trajectory
from lab import compute, study

EVERY_EPOCH = {"checkpoint_seconds": 0}
DROPOUT = """
from torch import nn
def build(shape, classes):
    return nn.Sequential(nn.Flatten(), nn.Dropout(), nn.Linear(64, classes))
"""
SGLD = {
    "dataset": "tiny.npz",
    "width": 6,
    "n": 30,
    "batch_size": 5,
    "steps": 8,
    "records": 4,
    "beta": 99,
}
STUDIES = {
    "mlp": study(top=EVERY_EPOCH),
    "adamw": study(top=EVERY_EPOCH, optimizer="adamw", schedule="cosine"),
    "resnet": study(top=EVERY_EPOCH, model="resnet", width=0.05, depth=0.5, augment=True),
    "dropout": study(top=EVERY_EPOCH, model="mine.py:build", width=None),
    "sgld": {"preset": "custom", "sgld": {"toy": SGLD}, **EVERY_EPOCH},
}


@pytest.fixture
def rounds(monkeypatch):
    """Notes each round that is run, and kills the job at the round in `kill_at`."""

    class Rounds(list):
        kill_at = None

    seen = Rounds()
    monkeypatch.setattr(checkpoint, "SHARE_OF_TIME", math.inf)
    for kind in (Trainer, Trajectory):

        def advance(self, index, original=kind.advance):
            if index == seen.kill_at:
                seen.kill_at = None
                raise KeyboardInterrupt
            seen.append(index)
            return original(self, index)

        monkeypatch.setattr(kind, "advance", advance)
    return seen


def training(lab):
    return next(job for job in lab.plan().graph.jobs.values() if job.rule in ("train", "langevin"))


def kill_after_two(job, rounds):
    rounds.clear()
    rounds.kill_at = 2
    with pytest.raises(KeyboardInterrupt):
        compute(job)


@pytest.mark.parametrize("name", STUDIES)
def test_killed_job_resumes_and_equals_the_uninterrupted_one(lab, rounds, name):
    (lab.folder / "mine.py").write_text(DROPOUT)
    job = training(lab.write(STUDIES[name]))
    compute(job)
    whole = job.read()
    job.path.unlink()
    kill_after_two(job, rounds)
    compute(job)
    assert rounds == [0, 1, 2, 3]
    np.testing.assert_equal(job.read(), whole)
    assert {path.suffix for path in job.path.parent.iterdir()} == {".safetensors", ".time"}


STATEFUL = """
import numpy as np, torch
from torch import nn
CALLS = [0]
class Net(nn.Linear):
    def __init__(self, *sizes):
        super().__init__(*sizes)
        self.calls, self.rng = 0, np.random.default_rng(0)
        self.ticks = iter(range(1, 9999))
        self.register_buffer("total", torch.zeros(()), persistent=False)
    def forward(self, x):
        factor = 1
        if self.training:
            {}
        return super().forward(x.flatten(1)) * factor
def build(shape, classes):
    return Net(64, classes)
"""


@pytest.mark.parametrize(
    ("line", "is_saved"),
    [
        ("self.calls += 1; factor = 1 + self.calls / 10", True),
        ("self.total += 1; factor = 1 + self.total.item() / 10", True),
        ("factor = self.rng.random()", True),
        ("factor = next(self.ticks)", False),
        ("CALLS[0] += 1; factor = 1 + CALLS[0] / 10", False),
    ],
)
def test_a_model_with_a_state_of_its_own_resumes_or_starts_again(lab, rounds, line, is_saved):
    (lab.folder / "mine.py").write_text(STATEFUL.format(line))
    job = training(lab.write(STUDIES["dropout"]))
    compute(job.reloaded())
    whole = job.read("state")
    job.path.unlink()
    kill_after_two(job.reloaded(), rounds)
    compute(job.reloaded())
    assert rounds == ([0, 1, 2, 3] if is_saved else [0, 1, 0, 1, 2, 3])
    np.testing.assert_equal(job.read("state"), whole)


def test_checkpoint_of_another_learning_rate_is_not_used(lab, rounds):
    kill_after_two(training(lab.write(STUDIES["mlp"])), rounds)
    compute(training(lab.write(study(top=EVERY_EPOCH, lr=0.06))))
    assert rounds == [0, 1, 0, 1, 2, 3]


def test_sigterm_in_the_middle_of_a_round_saves_the_last_whole_one(lab, rounds, monkeypatch):
    job = training(lab.write(study(top={"checkpoint_seconds": 1e6})))
    compute(job)
    whole = job.read()
    job.path.unlink()
    with monkeypatch.context() as patch:
        rate = Trainer.learning_rate
        patch.setattr(
            Trainer,
            "learning_rate",
            lambda self, t: signal.raise_signal(signal.SIGTERM) if t == 7 else rate(self, t),
        )
        with pytest.raises(InputError, match="told to stop"):
            compute(job)
    rounds.clear()
    compute(job)
    assert rounds == [2, 3]
    np.testing.assert_equal(job.read(), whole)


def test_slow_checkpoints_take_two_per_cent_of_the_time(lab, monkeypatch):
    clock = [0.0]
    monkeypatch.setattr(checkpoint.time, "monotonic", lambda: clock[0])
    monkeypatch.setattr(artifacts, "write", lambda *_: clock.__setitem__(0, clock[0] + 10))
    slow = checkpoint.Checkpoint(training(lab))
    for _ in range(10_000):
        clock[0] += 1
        slow.offer(dict, 0)
    assert (clock[0] - 10_000) / clock[0] == pytest.approx(0.02, rel=0.05)
