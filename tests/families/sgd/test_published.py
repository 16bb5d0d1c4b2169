"""The committed figures, tables and verdicts follow from the committed results."""

import io
import runpy
import subprocess
import sys
from statistics import mean

import pandas as pd
import pytest

from genbounds.engine.cache import record_files
from genbounds.families.measures.plan import MeasuresSummary
from genbounds.families.sgd.figures.claims_page import claims_page
from genbounds.families.sgd.figures.tables import bounds_table, with_terms
from genbounds.families.sgd.summaries.merging import merge
from genbounds.report.tables import csv_text
from lab import ROOT

PUBLISHED = ROOT / "results" / "published"
WORKSTATION = PUBLISHED / "workstation"
RELEASED_TABLE = ROOT / "tests" / "release" / "laptop_bounds.csv"
"""The laptop preset's bounds.csv, as commit 16702ae wrote it."""


def text(path):
    return path.read_text(encoding="utf-8")


def names(folder, pattern):
    return {path.relative_to(folder) for path in folder.rglob(pattern)}


@pytest.mark.slow
def test_one_command_redraws_every_figure_and_page(tmp_path):
    subprocess.run([sys.executable, PUBLISHED / "redraw.py"], cwd=tmp_path, check=True)
    redrawn = tmp_path / "results" / "redrawn"
    assert names(redrawn, "*.png") == names(WORKSTATION, "*.png")
    assert names(redrawn, "*.md") == names(WORKSTATION, "*.md")
    assert text(redrawn / "report.html").count("<img ") == len(names(WORKSTATION, "*.png"))
    for page in names(WORKSTATION, "*.md"):
        assert text(redrawn / page) == text(WORKSTATION / page), page


@pytest.mark.slow
def test_plot_redraws_the_papers_figures_from_a_table_of_the_first_release(lab):
    lab.genbounds("plot", RELEASED_TABLE, "--output", "redrawn")
    drawn = names(lab.folder / "redrawn", "*.png")
    assert len(drawn) == 13
    assert drawn == names(WORKSTATION, "figure_[1-4c]*.png")
    sigma2 = pd.read_csv(lab.folder / "redrawn" / "table_1.csv").sigma2
    as_released = [2.0482188693540164e-04, 7.505469835281422e-10]
    assert [sigma2.iloc[0], sigma2.iloc[-1]] == pytest.approx(as_released, rel=1e-9, abs=0)


def test_the_quantities_hold_every_published_bound():
    quantities = pd.read_csv(WORKSTATION / "quantities.csv")
    bounds = pd.read_csv(WORKSTATION / "bounds.csv")
    compared = pd.read_csv(WORKSTATION / "compare" / "bounds.csv")
    certificates = pd.read_csv(WORKSTATION / "certificates" / "certificates.csv")
    values = quantities.groupby("family").value.agg(sorted)
    assert values["sgd"] == sorted(bounds.value)
    assert values["certificates"] == sorted(certificates.certificate)
    assert set(compared.value) <= set(quantities.value)


@pytest.mark.long
def test_the_table_and_the_verdicts_are_those_of_the_summaries():
    results = merge([WORKSTATION]).results
    again = pd.read_csv(io.StringIO(csv_text(bounds_table(results))))
    # The quantiles of Student's t differ in their last digits between versions of scipy.
    pd.testing.assert_frame_equal(again, pd.read_csv(WORKSTATION / "bounds.csv"), rtol=1e-7, atol=0)
    assert claims_page(with_terms(results)) == text(WORKSTATION / "claims.md")


def test_summaries_are_small():
    assert 0 < max(path.stat().st_size for path in WORKSTATION.rglob("*.json")) < 60_000


def test_each_summary_of_measures_opens_and_belongs_to_a_published_cell():
    cells = {cell.summary.cell_id: cell.summary for cell in merge([WORKSTATION]).results.cells}
    paths = list(WORKSTATION.glob("summaries/measures/*.json"))
    assert paths
    for path in paths:
        measures = record_files.read(path, MeasuresSummary)
        accuracy = 1 - mean(model.errors.test for model in measures.models)
        assert accuracy == pytest.approx(cells[measures.cell_id].test_accuracy, abs=1e-3)


@pytest.mark.long
def test_the_full_width_cells_files_are_those_of_its_summary(tmp_path):
    folder = PUBLISHED / "full_width"
    draw_full_width = runpy.run_path(str(PUBLISHED / "redraw.py"))["draw_full_width"]
    draw_full_width(merge([WORKSTATION]).results, tmp_path)
    for name in ("finding.md", "claims.md"):
        assert text(tmp_path / name) == text(folder / name)
    for name in ("bounds.csv", "noise.csv", "finding.csv"):
        tables = (pd.read_csv(place / name) for place in (tmp_path, folder))
        pd.testing.assert_frame_equal(*tables, rtol=1e-7, atol=0)
