"""An upgrade computes again what an earlier release got wrong, and nothing else.

Commit 16702ae wrote `unchecked.tar.gz`, less its logs. It has a data set whose labels start at 1,
and four models of the user's: a plain one, and one each with weight norm, frozen batch norm and a
final softmax. Never write it again.
"""

import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from genbounds.core.data.tables import examples as table_examples
from genbounds.engine.cache import artifacts
from genbounds.engine.migrations.upgrade import set_aside_wrong_results
from genbounds.engine.stages import worker
from lab import Lab, cells_of, compute

CPU = torch.device("cpu")


@pytest.fixture
def old(lab):
    with tarfile.open(Path(__file__).with_name("unchecked.tar.gz")) as archive:
        archive.extractall(lab.folder, filter="data")
    config = lab.folder / "config.yaml"
    lab.refused = config.read_text()
    return lab.write(lab.refused.replace(", softmax]", "]"))


def times(lab):
    return {path: path.stat().st_mtime for path in lab.artifacts()}


@pytest.mark.slow
def test_only_the_wrong_results_are_computed_again(old, tmp_path):
    before = times(old)
    wrong = old.table()
    old.pending()
    assert times(old) == before

    output = old.genbounds("run")
    assert "the way that from_1.npz is read has changed" in output and "uses weight norm" in output
    after = times(old)
    redone = [
        {
            job.rule
            for job in cell.trainings + cell.traces + cell.bounds
            if after[job.path] != before.get(job.path)
        }
        for cell in cells_of(old.plan())
    ]
    estimates = {"hessian_trace", "bound"}
    assert redone == [set(), estimates, {"train", *estimates}, {"train", *estimates}]

    fresh = Lab(tmp_path / "fresh", (old.folder / "config.yaml").read_text())
    for name in ("nets.py", "from_0.npz", "from_1.npz"):
        (fresh.folder / name).write_bytes((old.folder / name).read_bytes())
    fresh.run()
    values = old.table().value.tolist()
    assert values == pytest.approx(fresh.table().value.tolist(), rel=1e-3)
    assert values[:5] == pytest.approx(wrong.value[:5].tolist(), rel=1e-9)
    assert values[-5] != pytest.approx(wrong.value.iloc[-5], rel=0.1)
    assert "Nothing to be done" in old.run()
    assert times(old) == after


@pytest.mark.slow
def test_the_results_of_a_model_that_is_now_refused_are_neither_served_nor_lost(old):
    weights = {path: path.read_bytes() for path in old.artifacts("train")}
    output = old.write(old.refused).run(ok=False)
    assert "nets.py:build returns probabilities" in output and "Traceback" not in output
    for path, contents in weights.items():
        assert contents in [kept.read_bytes() for kept in path.parent.glob(f"{path.name}*")]


SECOND = """
import torch

def squared(outputs, labels):
    return ((outputs - labels) ** 2).mean(1)

class Modal(torch.optim.SGD):
    def __init__(self, parameters, settings):
        super().__init__(parameters, settings.lr)
    def train(self): pass
    def eval(self): pass

def plain(parameters, settings):
    return torch.optim.SGD(parameters, settings.lr)
"""


def test_of_the_second_release_only_what_it_misread_or_misused_is_set_aside(lab, monkeypatch):
    """Its artifacts are made by today's code, with its mark and without standardising."""
    (lab.folder / "own.py").write_text(SECOND)
    x = np.random.RandomState(0).randn(60)
    for name, scale in {"near.csv": 1, "far.csv": 1000}.items():
        pd.DataFrame({"x": scale * x, "y": x > 0}).to_csv(lab.folder / name, index=False)
    near = {"dataset": "near.csv", "label": "y", "splits": 2, "width": 4, "epochs": 1}
    bases = {
        "near": near,
        "plain": near | {"optimizer": "own.py:plain"},
        "far": near | {"dataset": "far.csv"},
        "modal": near | {"optimizer": "own.py:Modal"},
        "broadcast": near | {"criterion": "own.py:squared", "loss_cap": 9, "targets": "numbers"},
    }
    experiments = {name: {"base": base} for name, base in bases.items()}
    plan = lab.write({"preset": "custom", "experiments": experiments}).plan()
    trainings = [cell.trainings[0] for cell in cells_of(plan)]
    with monkeypatch.context() as patch:
        patch.setattr(artifacts, "MARK", "yes")
        patch.setattr(table_examples, "is_far_from_unit_scale", lambda feature: False)
        compute(*trainings)

    def upgrade():
        plan.graph.notices.clear()
        set_aside_wrong_results(plan.graph, lambda job: worker.run(job, CPU))
        return " ".join(plan.graph.notices)

    notices = upgrade()
    assert all(text in notices for text in ("misread far.csv", "eval()", "in the wrong shape"))
    assert [job.path.exists() for job in trainings] == [True, True, False, False, False]
    compute(*trainings)
    assert "computed again" not in upgrade() and all(job.path.exists() for job in trainings)
