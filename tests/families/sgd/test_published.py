"""The committed run's figures, table and verdicts all follow from its bounds.csv."""

from genbounds.families.sgd.figures.claims import claims_page
from genbounds.families.sgd.figures.reading import read_bounds
from lab import ROOT

PUBLISHED = ROOT / "results" / "published"


def text(path):
    return path.read_text(encoding="utf-8")


def test_plot_redraws_every_figure_and_table_1(lab):
    lab.genbounds("plot", PUBLISHED / "bounds.csv", "--output", "redrawn")
    drawn = {path.name for path in lab.folder.glob("redrawn/figures/*.png")}
    assert len(drawn) == 13
    assert drawn == {path.name for path in PUBLISHED.glob("figures/figure_*.png")}
    assert text(lab.folder / "redrawn" / "table_1.md") == text(PUBLISHED / "table_1.md")


def test_the_verdicts_are_those_of_the_table():
    assert claims_page(read_bounds(PUBLISHED / "bounds.csv")) == text(PUBLISHED / "claims.md")
