"""What commit 8029702 stored gains intervals and exact bounds, and meets the new checks.

That commit wrote `summaries_1.tar.gz`, less its logs. It has cells with four and with two splits,
one with a random trace of a squared loss, one on discrete data and one whose test part is its
training part. Never write it again.
"""

import shutil
import tarfile
from pathlib import Path

import pandas as pd
import pytest
import yaml

from genbounds.families.sgd.figures.redrawing import read_bounds
from genbounds.families.sgd.figures.tables import bounds_table
from genbounds.families.sgd.summaries.merging import merge
from lab import Lab, cells_of
from oracle import approximations

pytestmark = pytest.mark.long

ERRORS = "stderr|low$|high$"


@pytest.fixture(scope="module")
def upgraded(tmp_path_factory):
    """The study is run three times, each with the remedy that the run before asked for."""
    lab = Lab(tmp_path_factory.mktemp("upgraded"))
    with tarfile.open(Path(__file__).with_name("summaries_1.tar.gz")) as archive:
        archive.extractall(lab.folder, filter="data")
    lab.released = lab.table()
    lab.read_again = read_bounds(lab.results / "bounds.csv")
    lab.merged = merge([lab.results])
    lab.migrated = bounds_table(lab.merged.results)
    shutil.copytree(lab.results / "summaries", lab.folder / "released")
    lab.weights = {path: path.stat().st_mtime for path in lab.artifacts("train")}
    settings = yaml.safe_load((lab.folder / "config.yaml").read_text())
    lab.outputs = [lab.run(ok=False)]
    del settings["experiments"]["leaking"]
    lab.outputs.append(lab.write(settings).run(ok=False))
    settings["experiments"]["discrete"]["base"]["repeats"] = "keep"
    lab.outputs.append(lab.write(settings).run("report"))
    return lab


def test_stored_results_meet_the_new_checks_on_every_run(upgraded):
    first, second, _ = upgraded.outputs
    assert "are exact repeats" in second
    assert "the test part of leaking.npz shares 60 examples" in first
    assert upgraded.pending() == {}


def test_nothing_trains_again_and_only_random_traces_change(upgraded):
    assert {path: path.stat().st_mtime for path in upgraded.artifacts("train")} == upgraded.weights
    values = upgraded.released.drop(columns=upgraded.released.filter(regex=ERRORS))
    now = approximations(upgraded.table())
    kept = now.index[now.criterion != "squared"]
    pd.testing.assert_frame_equal(now.loc[kept, values.columns], values.loc[kept], rtol=1e-5)
    # The random traces of the squared loss are drawn again, for the sake of their errors.
    again = now.drop(kept)
    assert (abs(again.value - values.value[again.index]) < 2 * again.stderr).all() and len(again)
    assert upgraded.migrated.value.tolist() == pytest.approx(values.value.tolist(), rel=1e-12)


def test_a_released_summary_gets_the_intervals_that_its_cache_gives(upgraded):
    now = (
        approximations(upgraded.table())
        .query("dataset == 'clean.npz' and model == 'mlp'")
        .filter(regex=ERRORS)
    )
    assert now.low.isna().any() and now.low.notna().any()
    migrated = upgraded.migrated.loc[now.index, now.columns]
    pd.testing.assert_frame_equal(migrated.filter(like="stderr"), now.filter(like="stderr"))
    # The summary does not say how large its held-out sets were, and these have only 20 examples.
    for name in now.filter(like="high"):
        low = name.replace("high", "low")
        widths = [(table[name] - table[low]).tolist() for table in (migrated, now)]
        assert widths[0] == pytest.approx(widths[1], rel=0.07, nan_ok=True), name


def test_a_released_table_gets_its_intervals_when_it_is_read(upgraded):
    for name in ("low", "high", "cross_gap_low"):
        rows = upgraded.migrated.criterion != "squared"
        expected = upgraded.migrated[name][rows].tolist()
        assert upgraded.read_again[name][rows.values].tolist() == pytest.approx(
            expected, nan_ok=True
        )


def test_an_error_that_left_out_the_probe_set_is_estimated_again_or_blank(upgraded):
    assert "".join(upgraded.outputs).count("standard errors left out the probe set") == 1
    rows = "criterion == 'squared' and bound == 'neu_isotropic_pop'"
    before, now, migrated = (
        table.query(rows).flatness_stderr.item()
        for table in (upgraded.released, upgraded.table(), upgraded.migrated)
    )
    assert now > before and pd.isna(migrated)


def test_a_stored_study_gains_the_exact_bounds(upgraded):
    now = upgraded.table()
    assert (now[now.kind == "expected"].groupby("cell_id").value.count() >= 4).sum() == 4
    assert now.warnings.isna().all() and len(upgraded.table("noise.csv")) > 100
    merged = merge([upgraded.results])
    assert bounds_table(merged.results).value.tolist() == pytest.approx(now.value.tolist())
    assert not any("exact bounds" in warning for warning in merged.warnings)


def test_a_summary_without_them_merges_and_is_named(upgraded):
    (warning,) = (warning for warning in upgraded.merged.warnings if "exact bounds" in warning)
    assert all(cell_id in warning for cell_id in upgraded.released.cell_id)
    assert upgraded.migrated.warnings.str.contains("exact bounds are missing").all()


def test_such_a_summary_stands_for_its_cell_only_where_there_are_no_weights(upgraded, tmp_path):
    given = {"summaries": upgraded.folder / "released"}
    elsewhere = upgraded.plan(**given, results_dir=tmp_path)
    assert all(cell.given_summary for cell in cells_of(elsewhere))
    assert "4 of the cells have only the paper's approximations" in " ".join(
        elsewhere.graph.notices
    )
    shutil.copytree(upgraded.folder / "results" / "cache", tmp_path / "cache")
    for folder in tmp_path.glob("cache/*/real_noise-*"):
        shutil.rmtree(folder)
    with_weights = upgraded.plan(**given, results_dir=tmp_path)
    assert not any(cell.given_summary for cell in cells_of(with_weights))
