"""The committed figures, tables and verdicts follow from the committed results."""

from statistics import mean

import pytest

from genbounds.families.measures.summaries import MeasuresSummary
from genbounds.families.sgd.figures.claims_page import claims_page
from genbounds.families.sgd.figures.tables import bounds_table, with_terms
from genbounds.families.sgd.summaries import files
from genbounds.families.sgd.summaries.merging import merge
from genbounds.report.markup import csv_text
from lab import ROOT

PUBLISHED = ROOT / "results" / "published"
WORKSTATION = PUBLISHED / "workstation"
LAPTOP = PUBLISHED / "laptop"


def text(path):
    return path.read_text(encoding="utf-8")


@pytest.mark.slow
def test_plot_redraws_every_figure_and_table_1(lab):
    lab.genbounds("plot", LAPTOP / "bounds.csv", "--output", "redrawn")
    drawn = {path.name for path in lab.folder.glob("redrawn/figures/*.png")}
    assert len(drawn) == 13
    assert drawn < {path.name for path in PUBLISHED.glob("*/figures/figure_*.png")}


def test_the_table_and_the_verdicts_are_those_of_the_summaries():
    results = merge([WORKSTATION]).results
    assert csv_text(bounds_table(results)) == text(WORKSTATION / "bounds.csv")
    assert claims_page(with_terms(results)) == text(WORKSTATION / "claims.md")


def test_summaries_are_small():
    assert 0 < max(path.stat().st_size for path in WORKSTATION.rglob("*.json")) < 50_000


def test_each_summary_of_measures_opens_and_belongs_to_a_published_cell():
    cells = {cell.summary.cell_id: cell.summary for cell in merge([WORKSTATION]).results.cells}
    paths = list(WORKSTATION.glob("summaries/measures/*.json"))
    assert paths
    for path in paths:
        measures = files.read(path, MeasuresSummary)
        accuracy = 1 - mean(model.errors.test for model in measures.models)
        assert accuracy == pytest.approx(cells[measures.cell_id].test_accuracy, abs=1e-3)
