import math

import pandas as pd

from genbounds.families.measures.targets import draw_measures
from plots import curves, saved_figures, text_of

COLUMNS = ["cell_id", "sweeps", "quantity", "value", "gap", "reason"]


def drawn(rows, folder):
    with saved_figures() as figures:
        draw_measures(pd.DataFrame(rows, columns=COLUMNS), [folder / "measures.png"], "")
    return figures["measures"]


def test_each_experiment_has_its_own_rows_of_means(tmp_path):
    figure = drawn(
        [
            ("a", "small/base small/width", "params", 1.0, 0.01, ""),
            ("a", "small/base small/width", "params", 3.0, 0.03, ""),
            ("b", "small/width", "params", 5.0, 0.4, ""),
            ("c", "large/base", "params", 70.0, 0.6, ""),
            ("c", "large/base", "path_norm", 8.0, 0.6, ""),
            ("c", "large/base", "path_norm", math.nan, 0.6, "it overflowed"),
        ],
        tmp_path,
    )
    small, large = figure.axes
    assert curves(small) == {"base": [2], "width": [5]}
    assert curves(large) == {"base": [70]}
    assert [line.get_xdata()[0] for line in small.lines] == [0.02, 0.4]
    assert (small.get_xlabel(), small.get_xscale()) == ("gap in error, small", "log")
    assert (large.get_xlabel(), large.get_xscale()) == ("gap in error, large", "linear")
    assert large.get_subplotspec().rowspan.start == 1
    assert "blank where it overflowed" in text_of(figure)


def test_cells_without_a_gap_leave_one_panel_that_says_so(tmp_path):
    figure = drawn([("a", "cars/base", "params", 1.0, math.nan, "")], tmp_path)
    assert [ax.get_title() for ax in figure.axes] == ["no cell has a gap in 0-1 error"]


def test_sweeps_can_be_told_apart_without_colour(tmp_path):
    sweeps = ["base", "width", "weight_decay"]
    rows = [(name, f"small/{name}", "params", 1.0, 0.1, "") for name in sweeps]
    (ax,) = drawn(rows, tmp_path).axes
    assert len({line.get_marker() for line in ax.lines}) == 3
