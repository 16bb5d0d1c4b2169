"""What users stored with a release stays valid. Commit 16702ae wrote the files in this folder.

`<preset>_keys.txt` lists every stage's folder, with its number of jobs. `format_1.tar.gz` is a tiny
study with its cache and tables, less the logs and images. Never write them again.
"""

import tarfile
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest

from genbounds import load_cell
from genbounds.families.sgd.cell_settings import Cell
from lab import Lab

pytestmark = pytest.mark.long

HERE = Path(__file__).parent
TABLES = ["bounds.csv", "splits.csv", "sgld/curves.csv"]


@pytest.mark.parametrize("preset", ["demo", "laptop", "paper"])
def test_every_key_of_the_released_presets(lab, preset):
    released = set((HERE / f"{preset}_keys.txt").read_text().splitlines())
    jobs = lab.write("").plan(preset=preset).graph.jobs.values()
    folders = Counter(f"{job.folder}/{job.path.parent.name}" for job in jobs)
    assert {f"{folder} x{count}" for folder, count in folders.items()} >= released


def unpacked(folder):
    lab = Lab(folder)
    with tarfile.open(HERE / "format_1.tar.gz") as archive:
        archive.extractall(folder, filter="data")
    return lab


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    return unpacked(tmp_path_factory.mktemp("released"))


@pytest.fixture(scope="module")
def upgraded(tmp_path_factory):
    lab = unpacked(tmp_path_factory.mktemp("upgraded"))
    lab.run("--forcerun", "tables")
    return lab


def test_an_upgrade_computes_no_released_artifact_again(released, upgraded):
    for path in released.artifacts():
        same = upgraded.folder / path.relative_to(released.folder)
        assert same.stat().st_mtime == path.stat().st_mtime
    for rule in ("train", "langevin", "hessian_trace", "ihvp", "bound", "audit_split"):
        assert len(upgraded.artifacts(rule)) == len(released.artifacts(rule)) > 0
    assert upgraded.pending() == {}


@pytest.mark.parametrize("name", TABLES)
def test_every_released_column_keeps_its_values(released, upgraded, name):
    before = released.table(name)
    after = upgraded.table(name)
    if name == "bounds.csv":  # this error was too small, by (k − 1)/(k − 2)
        after = after[~after.bound.str.contains("_exact")].reset_index(drop=True)
        before.loc[before.lam.notna(), "trajectory_stderr"] *= 2
    if name == "sgld/curves.csv":  # and this estimator, which is biased low, has another name
        after = after[after.bound != "negrea_pointwise"]
        after = after.replace({"negrea_pointwise_one_path": "negrea_pointwise"})
        before, after = (
            t.sort_values(["bound", "step"], ignore_index=True) for t in (before, after)
        )
    pd.testing.assert_frame_equal(after[before.columns], before, rtol=1e-12, atol=0)


def test_the_audit_keeps_its_measurements(released, upgraded):
    before = released.table("audit.csv").loc[:, :"equation_2"].drop(columns="held_out")
    after = upgraded.table("audit.csv")
    pd.testing.assert_frame_equal(after[before.columns], before, rtol=1e-12, atol=0)


def test_a_released_cell_loads(released):
    row = released.table().query("bound == 'mine'").iloc[0]
    cell = load_cell(released.folder / "results", row.cell_id)
    losses = [
        cell.loss(model, cell.test) - cell.loss(model, train)
        for model, train in zip(cell.models, cell.train_sets, strict=True)
    ]
    assert sum(losses) / 3 == pytest.approx(row.gap, rel=1e-4)


def test_a_released_table_plots(released, tmp_path):
    released.genbounds("plot", released.results / "bounds.csv", "--output", tmp_path)
    assert (tmp_path / "figures" / "figure_toy_lr.png").exists()


def test_changed_settings_keep_their_order_as_columns():
    names = list(Cell().coordinates())
    in_order = ["tolerance", "gradient", "trace", "buffers", "absolute", "activation", "momentum"]
    assert sorted(in_order, key=names.index) == in_order
