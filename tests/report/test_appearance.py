"""Figures for a paper: seeds, the study's style, and `genbounds.plot`."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure
from torch import nn

import genbounds
import oracle
from genbounds.core.errors import InputError
from genbounds.core.intervals import Error, Estimate, mean_over_seeds
from genbounds.families.sgd.figures.redrawing import redraw
from lab import Lab, compute, study
from plots import curves, error_bars, saved_figures, text_of

SWEEPS = {"size": {"n": [20, 40], "seed": [0, 1, 2]}}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("made"), study(SWEEPS, {"lambdas": [1e3]}, n=20))
    plan = lab.plan()
    compute(*plan.targets["tables"].reads, plan.reports["tables"])
    return lab


def drawn(lab, **style):
    job = lab.plan(style=style).reports["figure_toy_size"]
    job.path.unlink(missing_ok=True)
    with saved_figures() as figures:
        compute(job)
    return figures["figure_toy_size"]


def test_seeds_are_averaged_against_n(made):
    figure = drawn(made)
    (ax,) = figure.axes
    by_size = made.table().query("bound == 'wang_mao'").groupby("n")
    assert curves(ax)["Prop. 1 (approximation)"] == pytest.approx(by_size.value.mean().tolist())
    assert curves(ax)["Measured gap"] == pytest.approx(by_size.cross_gap.mean().tolist())
    assert (
        np.array(error_bars(ax, "Prop. 1 (approximation)")) >= by_size.value.sem() * (1 - 1e-9)
    ).all()
    assert "means over seeds" in text_of(figure)
    again = genbounds.plot(made.table(), bounds=["wang_mao"]).axes[0]
    assert curves(again)["Prop. 1 (approximation)"] == pytest.approx(
        curves(ax)["Prop. 1 (approximation)"]
    )
    assert error_bars(again, "Prop. 1 (approximation)") == pytest.approx(
        error_bars(ax, "Prop. 1 (approximation)")
    )


@pytest.mark.parametrize("shared", [0, 0.5, 0.9])
def test_the_error_over_seeds_covers_what_they_share(shared):
    rng = np.random.default_rng(0)
    draws = shared**0.5 * rng.normal(size=(4000, 1)) + (1 - shared) ** 0.5 * rng.normal(
        size=(4000, 5)
    )
    means = [mean_over_seeds(Estimate.of(values, Error(np.ones(5), 1000))) for values in draws]
    assert 0.93 < np.mean([mean.low < 0 < mean.high for mean in means]) < 0.9995


def test_the_study_file_sets_size_fonts_colours_and_labels(made):
    style = {"width": 3, "panel_height": 2, "font": "serif", "font_size": 7, "title": False}
    style |= {"colours": {"wang_mao": "#112233"}, "labels": {"N": "$n$", "wang_mao": "Theirs"}}
    figure = drawn(made, **style, footer=False)
    (ax,) = figure.axes
    (line,) = (bars.lines[0] for bars in ax.containers if bars.get_label() == "Theirs")
    assert figure.get_size_inches().tolist() == [3, 2] and to_hex(line.get_color()) == "#112233"
    label = ax.xaxis.label
    assert (label.get_text(), label.get_fontsize(), label.get_fontfamily()[0]) == (
        "$n$",
        7,
        "serif",
    )
    assert "The gap and" not in text_of(figure) and "Preset" not in text_of(figure)


def test_a_style_sheet_is_used_and_followed(made):
    sheet = made.folder / "mine.mplstyle"
    sheet.write_text("figure.figsize: 4, 3\nfont.size: 13\naxes.prop_cycle: cycler(color=['red'])")
    figure = drawn(made, matplotlib=sheet.name)
    ax = figure.axes[0]
    assert figure.get_size_inches().tolist() == [4, 3] and ax.xaxis.label.get_fontsize() == 13
    assert to_hex(ax.containers[-1].lines[0].get_color()) == "#ff0000"
    sheet.write_text("font.size: 9")
    assert not made.plan(style={"matplotlib": sheet.name}).reports["figure_toy_size"].path.exists()


@pytest.mark.parametrize(
    ("style", "message"),
    [
        ({"colours": {"gap": "redd"}}, "is not a colour"),
        ({"labels": {"n": r"$\nosuch$"}}, "cannot set"),
        ({"font": "No Such Font"}, "is not installed"),
        ({"matplotlib": "ggplt"}, "did you mean 'ggplot'"),
    ],
)
def test_mistakes_in_the_style_are_named(made, style, message):
    with pytest.raises(InputError, match=message):
        drawn(made, **style)


def test_plot_draws_only_what_the_table_has(made, tmp_path):
    with saved_figures() as figures:
        list(redraw(made.results / "bounds.csv", tmp_path))
    assert list(figures) == ["figure_toy_size"]


def test_the_apis_frames_are_drawn():
    table = genbounds.estimate_bounds(**oracle.case(oracle.toy(nn.ReLU)), lambdas=[1])
    figure = genbounds.plot(table, style="ggplot")
    assert isinstance(figure, Figure)
    points = {bars.get_label(): bars.lines[0].get_xdata()[0] for bars in figure.axes[0].containers}
    in_loss = table[table.units.isna()]
    assert (
        sorted(points.values()) == sorted(in_loss.value)
        and "Thm. 2 (approximation), λ = 1" in points
    )

    both = pd.concat([table.assign(rho=0.1), table.assign(rho=0.2, value=2 * table.value)])
    ax = Figure().subplots()
    assert genbounds.plot(both, ax=ax) is ax.figure and ax.get_xlabel() == "rho"
    assert curves(ax)["Prop. 2 (approximation)"] == [table.value[0], 2 * table.value[0]]
    assert error_bars(ax, "Prop. 2 (approximation)")[0] == pytest.approx(
        (table.high[0] - table.low[0]) / 2
    )
    assert "bars: 95% intervals" in text_of(ax.figure)
    blank = genbounds.plot(both.assign(low=np.nan, high=np.nan)).axes[0]
    assert error_bars(blank, "Prop. 2 (approximation)") == []
    with pytest.raises(InputError, match="several rows for one point"):
        genbounds.plot(pd.concat([table, table]))
