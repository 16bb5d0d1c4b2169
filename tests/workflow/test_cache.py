"""What reruns after an edit, a copy or a clean-up."""

import base64
import math
import os
import shutil

import numpy as np
import pytest

from genbounds import load_cell
from genbounds.core.errors import InputError
from genbounds.engine.cache import artifacts
from genbounds.engine.running.results_folder import repair
from lab import ROOT, Lab, cells_of, study

STUDY = study({"lr": [0.05, 0.1]})
REPORTS = {"figure_toy_lr": 1, "finding": 1, "table_1": 1, "tables": 1}
SUMMARIES = {"summary": 2}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("finished"), STUDY)
    lab.run()
    return lab


@pytest.fixture
def copy(finished, lab):
    """Only results/ is copied, and later stages get the older times."""
    shutil.copytree(finished.folder / "results", lab.folder / "results")
    for age, rule in enumerate(
        ["prepare", "train", "hessian_trace", "cross_losses", "ihvp", "bound"]
    ):
        for path in lab.artifacts(rule):
            os.utime(path, (1e9 - 100 * age,) * 2)
    return lab.write(STUDY)


def edit_package(lab, file, old, new):
    shutil.copytree(ROOT / "workflow" / "genbounds", lab.folder / "workflow" / "genbounds")
    for name in ("Snakefile", "profiles", "workflow/rules", "workflow/captions"):
        (lab.folder / name).symlink_to(ROOT / name)
    path = lab.folder / "workflow" / "genbounds" / file
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))
    lab.environment["PYTHONPATH"] = str(lab.folder / "workflow")


def stages(count, *rules):
    return dict.fromkeys(rules, count)


def test_a_copy_of_the_results_is_complete(copy):
    assert copy.pending() == {}


def test_an_artifact_is_good_though_a_kill_left_snakemakes_mark_on_it(copy):
    path = copy.artifacts("train")[0].relative_to(copy.folder)
    marks = copy.folder / ".snakemake" / "incomplete"
    marks.mkdir(parents=True)
    name = base64.urlsafe_b64encode(bytes(path)).decode()
    (marks / name).write_text('{"external_jobid": null}')
    assert copy.pending() == {}


def test_a_plot_label_reruns_only_the_plots(copy):
    edit_package(copy, "report/style.py", "Measured gap", "Gap")
    assert copy.pending() == REPORTS


def test_lambdas_rerun_no_training_and_no_trace(copy):
    solves = stages(4, "ihvp", "bound", "real_noise")
    assert copy.pending("--config", "lambdas=[2]") == REPORTS | SUMMARIES | solves


def test_the_trace_stages_version_reruns_no_training(copy):
    edit_package(
        copy,
        "families/sgd/jobs.py",
        'hessian_trace",\n    cost',
        'hessian_trace", version=9, cost',
    )
    estimates = stages(4, "hessian_trace", "cross_losses", "ihvp", "bound", "real_noise")
    assert copy.pending() == REPORTS | SUMMARIES | estimates


def test_a_sweep_value_trains_only_its_cell(copy):
    new = stages(2, "train", "hessian_trace", "cross_losses", "ihvp", "bound", "real_noise")
    new |= stages(1, "preflight", "summary")
    assert copy.write(study({"lr": [0.05, 0.2]})).pending() == REPORTS | new


@pytest.mark.slow
def test_one_seed_gives_one_table_even_if_solutions_are_dropped(finished, lab):
    lab.write(STUDY | {"keep_solutions": False}).run("tables")
    assert (lab.results / "bounds.csv").read_bytes() == (
        finished.results / "bounds.csv"
    ).read_bytes()
    assert not lab.artifacts("ihvp")
    assert lab.pending() == {"figure_toy_lr": 1, "finding": 1, "table_1": 1}


@pytest.mark.slow
def test_results_follow_a_switch_to_a_cached_seed_and_clean_takes_the_other(finished, copy):
    original = copy.artifacts()
    copy.run("tables", "--config", "seed=1")
    assert set(copy.table().seed) == {1}
    shutil.rmtree(copy.folder / ".snakemake")
    assert copy.pending() == REPORTS
    copy.run("tables")
    assert copy.table().equals(finished.table())

    copy.run("figure_2", "--config", "seed=1")
    assert not (copy.results / "bounds.csv").exists()
    assert copy.pending("tables") == {"tables": 1}
    copy.run("tables")
    everything = copy.artifacts()
    assert "Kept: 13 more" in copy.genbounds("clean", "--delete")
    assert "13 superseded items" in copy.genbounds("clean", "--all")
    assert copy.artifacts() == everything
    copy.genbounds("clean", "--all", "--delete")
    assert copy.artifacts() == original


def test_damaged_files_are_set_aside_and_computed_again(finished, copy):
    truncated, flipped = copy.artifacts("bound")[0], copy.artifacts("train")[0]
    truncated.write_bytes(truncated.read_bytes()[:200])
    flip_a_bit(flipped)
    summary = next(copy.results.glob("summaries/tiny*.json"))
    summary.write_text("")
    (copy.results / "bounds.csv").write_text("cell_id,val")
    output = copy.genbounds("run", "tables")
    for path in (truncated, flipped, summary, copy.results / "bounds.csv"):
        assert f"{path.relative_to(copy.folder)} was damaged. It is set aside" in output
        assert path.exists() and path.with_name(f"{path.name}.damaged").exists()
    assert "of which 1 train" in output
    assert copy.table().equals(finished.table())


def flip_a_bit(path):
    contents = bytearray(path.read_bytes())
    contents[-1] ^= 1
    path.write_bytes(contents)


def test_damage_that_left_no_trace_is_found_once_the_file_is_needed(copy):
    plan = copy.plan()
    cell = cells_of(plan)[0]
    flip_a_bit(cell.trainings[0].path)
    assert repair(plan, plan.jobs_behind([]), intact_at=math.inf) == []
    cell.traces[0].path.unlink()
    (notice,) = repair(plan, plan.jobs_behind([]), intact_at=math.inf)
    assert str(cell.trainings[0].path) in notice


@pytest.mark.slow
def test_two_study_files_and_a_narrower_run_lose_nothing_to_clean(finished, copy):
    (copy.folder / "second.yaml").write_text("experiments: {toy: {base: {epochs: 2}}}")
    assert "results/custom-second" in copy.genbounds("run", "--configfile", "second.yaml")
    assert "results/custom-second" in copy.genbounds("status")
    assert set(copy.table("../custom-second/bounds.csv").steps) == {6}
    assert copy.table().equals(finished.table())
    copy.run("--config", "experiments={toy: {sweeps: null}}")
    everything = copy.artifacts()
    copy.genbounds("clean", "--delete")
    assert copy.artifacts() == everything


@pytest.mark.parametrize("targets", [(), ("tables",)])
def test_deleted_weights_are_rebuilt_with_what_was_made_from_them(finished, copy, targets):
    path = copy.artifacts("train")[0]
    weights = artifacts.read(path, "state")
    path.unlink()
    with pytest.raises(InputError, match=r"is missing; .*`genbounds run"):
        for cell_id in set(copy.table().cell_id):
            assert load_cell(copy.folder / "results", cell_id).models
    pending = copy.pending(*targets)
    assert (pending["train"], pending["summary"]) == (1, 1) and "hessian_trace" in pending
    if targets:
        copy.run(*targets)
        np.testing.assert_equal(artifacts.read(path, "state"), weights)


def test_a_refused_run_changes_nothing_that_clean_keeps(copy):
    copy.run("figure_c4", "--config", "seed=1", ok=False)
    assert copy.genbounds("clean").startswith("0 superseded items")


def test_a_studys_own_profile_reruns_nothing(finished):
    profile = finished.folder / "profiles" / "default" / "config.yaml"
    profile.parent.mkdir(parents=True)
    profile.write_text("keep-going: true")
    try:
        assert finished.pending() == {}
    finally:
        shutil.rmtree(finished.folder / "profiles")


@pytest.mark.slow
def test_a_long_tmpdir(lab):
    lab.environment["TMPDIR"] = str(lab.folder / ("long" * 30))
    os.mkdir(lab.environment["TMPDIR"])  # noqa: PTH102
    lab.run(lab.plan(results_dir="results").targets["tables"].reads[0].input("data").path)
    assert lab.artifacts("prepare")
