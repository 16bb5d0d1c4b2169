"""Figures tell their series apart, and show the user's text as it is."""

import pandas as pd
import pytest
import torch
from markdown_it import MarkdownIt
from matplotlib.text import Text

import genbounds
from genbounds.families.compare import targets as compare
from genbounds.families.sgd import catalogue
from genbounds.families.sgd.figures import sweeps
from genbounds.families.sgd.figures.redrawing import read_bounds
from genbounds.report import style
from lab import ROOT

PUBLISHED = ROOT / "results" / "published" / "workstation"


def rendered(figure):
    figure.draw_without_rendering()
    return [one._preprocess_math(one.get_text())[0] for one in figure.findobj(Text)]


@pytest.fixture
def drawn(monkeypatch):
    """The figures of a study, as they are about to be saved."""
    figures = []
    original = style._legend_and_footer

    def noted(figure, *arguments):
        figures.append(figure)
        return original(figure, *arguments)

    monkeypatch.setattr(style, "_legend_and_footer", noted)
    return figures


@pytest.mark.parametrize("sheet", [None, "ggplot"])
def test_a_proposition_and_its_population_variant_differ_in_colour(sheet):
    table = pd.read_csv(PUBLISHED / "bounds.csv").query("sweeps.str.contains('mnist/width')")
    names = ["wang_mao", "wang_mao_pop", "neu_isotropic", "neu_isotropic_pop"]
    (ax,) = genbounds.plot(table, "width", bounds=names, style=sheet).axes
    assert len({line.lines[0].get_color() for line in ax.containers}) == 1 + len(names)


def test_plot_takes_a_studys_certificates():
    table = pd.read_csv(PUBLISHED / "certificates" / "certificates.csv")
    (ax,) = genbounds.plot(table).axes
    *bounds, measured = (list(one.lines[0].get_xdata()) for one in ax.containers)
    assert [value for (value,) in bounds] == list(table.certificate)
    assert measured == list(table.test_error)


@pytest.mark.parametrize("x", [None, "price"])
def test_dollars_in_plot_stay_dollars(x):
    rows = {"quantity": "mine", "label": "$1 or $2", "variant": "$3 or $4", "value": [1, 2]}
    table = pd.DataFrame(rows | {"price": ["$5 or $6", "$7"], "loss": "$8 or $9"})
    texts = rendered(genbounds.plot(table if x else table[:1], x))
    assert "$1 or $2, $3 or $4" in texts and not any("\\$" in text for text in texts)


def test_dollars_and_long_values_in_a_studys_figure(drawn):
    table = read_bounds(PUBLISHED / "bounds.csv").query("sweeps.str.contains('mnist/width')")
    long = "$" + "a" * 28 + table.width.astype(str) + "z" * 28 + "$"
    table = table.assign(width=1, model=long, sweeps="mine/model", dataset="$5 or $6.csv")
    is_own = table.bound == "wang_mao_pop"
    table = table.assign(bound=table.bound.mask(is_own, "mine"), bound_label="$1 or $2")
    sweeps.draw(catalogue.Figure("figure_x", "other", "", ("mine/model",), ("mine",)), table, [])
    (figure,) = drawn
    texts = rendered(figure)
    assert "$1 or $2" in texts and not any("\\$" in text for text in texts)
    ticks = {tick.get_text() for tick in figure.axes[0].get_xticklabels()}
    assert len(ticks) == 5 and figure.axes[0].get_position().height > 0.2


def test_dollars_in_the_comparison(drawn):
    ranking = pd.read_csv(PUBLISHED / "compare" / "ranking.csv").fillna({"variant": ""})
    page = compare.ranking_page(ranking.assign(label="$1"), "")
    assert "| $1" in MarkdownIt().render(page) and "\\$" not in MarkdownIt().render(page)
    bounds = pd.read_csv(PUBLISHED / "compare" / "bounds.csv").fillna({"variant": ""})
    compare.draw_bounds(bounds[:2].assign(label="$1", converged=False), [], "")
    texts = rendered(drawn[0])
    assert any("converged" in text for text in texts) and not any("\\$" in text for text in texts)


def test_load_model_does_not_call_another_kind_of_file_damaged(tmp_path):
    torch.save(torch.nn.Linear(2, 2).state_dict(), tmp_path / "model.pt")
    with pytest.raises(genbounds.InputError, match=r"torch\.load") as refusal:
        genbounds.certificates.load_model(tmp_path / "model.pt")
    assert "damaged" not in str(refusal.value) and "delete" not in str(refusal.value)
