"""The report's opening sentences follow from the numbers, whichever way those come out."""

import numpy as np
import pandas as pd
import pytest

from genbounds.families.sgd.figures import finding, tables
from genbounds.families.sgd.figures.claims_page import claims_page
from genbounds.families.sgd.figures.exact_bounds import distances, draw_distances
from genbounds.families.sgd.figures.finding import headline
from genbounds.families.sgd.summaries.merging import merge
from lab import ROOT

PUBLISHED = ROOT / "results" / "published" / "workstation"


@pytest.fixture(scope="module")
def published():
    results = merge([PUBLISHED]).results
    return tables.with_terms(results), tables.noise_table(results)


@pytest.fixture
def mnist(published):
    table, noise = published
    return table[table.sweeps.str.contains("mnist/base")].copy(), noise.copy()


def page(table, noise):
    return finding.finding_page(distances(table, noise), table)


def test_the_published_finding_is_that_of_the_summaries(published):
    said = page(*published)
    assert said == (PUBLISHED / "finding.md").read_text(encoding="utf-8")
    assert finding.MEASURES in said and "Theorem 2 is far tighter, as reported" in said
    assert "lowers Proposition 2 by 15%" in said and "divides that bound by 34" in said
    assert "4 hold, 3 fail and 5 need" in said and "Yes for the MLP" in said
    assert "Not for the ResNet-18" in said and "480, not 8,333" in said


def test_the_information_term_is_that_of_the_curve(mnist):
    table, noise = mnist
    table = table[~(table.lam > 1)]
    row = table[table.bound == "omniscient_exact"].iloc[0]
    curve = noise[(noise.cell_id == row.cell_id) & (noise.bound == row.bound) & (noise.lam == 1)]
    right = (curve.information * curve.noise).mean() / np.sqrt(row.sigma2 * row.steps)
    found = distances(table, noise).query("bound == 'omniscient' and form == 'full'")
    assert found.information.item() == pytest.approx(right, rel=1e-3)
    said = page(table, noise)
    forms = distances(table, noise).query("bound == 'omniscient'")
    share = (forms.information / forms.value).max()
    assert share > right / row.value
    assert finding.NEUTRAL in said and f"up to {share:.0%} of it" in said


def test_each_bound_has_both_forms(mnist):
    found = distances(*mnist).set_index(["form", "bound"])
    assert found.ratio["label_free"].round(2).tolist() == [1.65, 48.05, 56.53, 119.64]
    assert found.is_vacuous["label_free"].tolist() == [False, False, False, True]
    assert found.ratio["full"].between(1, 1.3).all() and len(found) == 8


def of_theorem_2(noise, **columns):
    is_its = noise.bound == "omniscient_exact"
    return noise.assign(**{name: noise[name].mask(is_its, x) for name, x in columns.items()})


def test_theorem_2_is_called_far_tighter_only_if_it_is_so_in_the_same_form(mnist):
    table, noise = mnist
    said = page(table, of_theorem_2(noise, label_free=9.0))
    assert "is not far tighter" in said and "divides" not in said


def test_a_form_that_lowers_the_held_out_loss_at_every_noise_is_no_bound(mnist):
    table, noise = mnist
    said = page(table, of_theorem_2(noise, probe_rise=-0.1))
    assert "not a bound here" in said and "as reported" not in said


@pytest.mark.parametrize(
    ("factor", "words"),
    [(0.1, "lowers Proposition 2 by 91%, while"), (1.5, "raises"), (1.17, "may be sampling error")],
)
def test_the_gain_from_flatness_follows_the_numbers(mnist, factor, words):
    table, noise = mnist
    table.loc[table.bound == "neu_shaped_exact", ["value", "low", "high"]] *= factor
    assert words in page(table, noise)
    assert "flatness buy" not in page(table[table.bound != "neu_shaped_exact"], noise)


def test_a_gap_that_may_be_zero_is_not_divided_by(mnist, tmp_path):
    table, noise = mnist
    table = table.assign(cross_gap=-0.01, cross_gap_low=-0.02, preset="custom")
    said = page(table, noise)
    assert "cannot tell the gap from 0" in said and "| 11.8 " in said
    assert "× gap" not in said and "Is the paper right" not in said
    draw_distances(distances(table, noise), table, [tmp_path / "finding.png"])


@pytest.mark.parametrize("change", [{"value": np.nan, "status": "diverged"}, {"sweeps": "a/grid"}])
def test_a_study_without_a_usable_base_cell_says_so(mnist, change, tmp_path):
    table, noise = mnist
    table = table.assign(**change, preset="custom")
    assert "No numbers" in page(table, noise)
    draw_distances(distances(table, noise), table, [tmp_path / "finding.png"])


def test_untested_claims_take_one_line(mnist):
    table, noise = mnist
    assert "tests none of the paper's 12 claims" in page(table, noise)
    lines = pd.Series(claims_page(table).partition("## Beyond")[0].splitlines())
    assert lines.str.contains("not tested", case=False).sum() == 1


def test_a_headline_says_why_two_models_give_no_intervals():
    table = pd.read_csv(PUBLISHED / "bounds.csv")
    assert "two models" not in headline(table)
    assert headline(table.assign(splits=2)).count("two models can be far off") == 2
