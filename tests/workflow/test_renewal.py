"""What a user sees after a change: the reasons, and nothing old beside what is new."""

import re
import shutil

import pytest

from lab import Lab, study

pytestmark = pytest.mark.long

TABLES = {"default_targets": ["tables"], "lambdas": [1e9]}


def test_a_dry_run_and_a_run_say_what_has_changed(lab):
    lab.write(study(top=TABLES)).genbounds("run")
    lab.write(study(top=TABLES | {"lambdas": [1e6]}))
    planned = lab.genbounds("run", "--dry-run")
    assert "lambdas: 1e9 → 1e6" in planned and "of disk" in planned
    assert "\ntrain " not in planned
    assert "lambdas: 1e9 → 1e6" in lab.genbounds("run")


def test_the_papers_dry_run_fits_on_a_screen(lab):
    lines = lab.write({"preset": "paper"}).genbounds("run", "--dry-run").splitlines()
    assert len(lines) < 40 and any(line.startswith("train ") for line in lines)


def test_a_forced_training_renews_all_that_was_made_from_it(lab):
    lab.write(study(top=TABLES)).genbounds("run")
    assert {"train", "hessian_trace", "bound", "summary"} <= {*lab.pending("--forcerun", "train")}
    before = {path: path.stat().st_mtime for path in lab.artifacts("bound")}
    lab.genbounds("run", "--forcerun", "train")
    assert all(path.stat().st_mtime > time for path, time in before.items())
    assert lab.pending() == {}


@pytest.mark.slow
def test_no_old_figure_stays_beside_new_tables_and_a_cut_report_is_mended(lab):
    lab.genbounds("run", "report")
    report = lab.results / "report.html"
    whole = report.stat().st_size
    report.write_bytes(report.read_bytes()[:1000])
    lab.genbounds("run", "report")
    assert report.stat().st_size > whole / 2
    assert "outdated" in lab.write(study(lr=0.01)).genbounds("run", "tables")
    assert not report.exists() and not (lab.results / "finding.md").exists()
    assert not [*lab.results.glob("figures/*")]
    assert (lab.results / "outdated" / "finding.md").exists()


def test_a_colleague_needs_no_data_to_draw_from_summaries(lab, tmp_path):
    lab.write(study(top=TABLES)).genbounds("run")
    colleague = Lab(tmp_path / "colleague", study(top=TABLES | {"summaries": "theirs"}))
    (colleague.folder / "tiny.npz").unlink()
    shutil.copytree(lab.results / "summaries", colleague.folder / "theirs")
    colleague.genbounds("run")
    assert colleague.table().value.tolist() == lab.table().value.tolist()
    assert re.search(r"toy/base +1 +0 +0", colleague.genbounds("status"))


def test_the_run_and_the_status_count_the_cells_that_diverged(lab):
    lab.write(study({"lr": {"lr": [1e30, 1e35]}}, TABLES))
    assert "diverged" in lab.genbounds("run")
    assert "diverged" in lab.genbounds("status")
