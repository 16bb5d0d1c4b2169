"""An upgrade computes again what the first release got wrong, and nothing else.

Commit 16702ae wrote `unchecked.tar.gz`, less its logs. It has a data set whose labels start at 1,
and four models of the user's: a plain one, and one each with weight norm, frozen batch norm and a
final softmax. Never write it again.
"""

import tarfile
from pathlib import Path

import pytest

from lab import Lab, cells_of


@pytest.fixture
def old(lab):
    with tarfile.open(Path(__file__).with_name("unchecked.tar.gz")) as archive:
        archive.extractall(lab.folder, filter="data")
    config = lab.folder / "config.yaml"
    lab.refused = config.read_text()
    return lab.write(lab.refused.replace(", softmax]", "]"))


def times(lab):
    return {path: path.stat().st_mtime for path in lab.artifacts()}


def test_only_the_wrong_results_are_computed_again(old, tmp_path):
    before = times(old)
    wrong = old.table()
    old.pending()
    assert times(old) == before

    output = old.run()
    assert "misread from_1.npz" in output and "uses weight norm" in output
    after = times(old)
    redone = [
        {
            job.rule
            for job in cell.trainings + cell.traces + cell.bounds
            if after[job.path] != before[job.path]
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


def test_the_results_of_a_model_that_is_now_refused_are_neither_served_nor_lost(old):
    weights = {path: path.read_bytes() for path in old.artifacts("train")}
    output = old.write(old.refused).run(ok=False)
    assert "nets.py:build returns probabilities" in output and "Traceback" not in output
    for path, contents in weights.items():
        assert contents in [kept.read_bytes() for kept in path.parent.glob(f"{path.name}*")]
