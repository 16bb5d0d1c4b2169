"""Reading, redrawing and ranking a table whose trends are known."""

import itertools
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import kendalltau

from genbounds.core.errors import InputError
from genbounds.families.sgd.figures import selection
from genbounds.families.sgd.figures.audit import rankings
from genbounds.families.sgd.figures.redrawing import read_bounds, redraw
from genbounds.report import tables
from genbounds.report.statistics import kendall
from plots import curves, saved_figures, text_of

BASE = {"lr": 0.01, "batch_size": 60, "weight_decay": 0.0}


def made_up():
    """The gap rises with the batch size. Theorem 2 is 1% above it; the baselines go against it."""
    cells = [
        {"lr": lr, "batch_size": b} for lr, b in itertools.product([0.01, 0.02], [30, 60, 120])
    ]
    rows = []
    for index, cell in enumerate(BASE | c for c in [*cells, {"weight_decay": 1e-3}]):
        gap = cell["batch_size"] / 100 + cell["lr"] + cell["weight_decay"]
        sweeps = (
            ["grid"] * (index < 6) + ["weight_decay"] * (index in (1, 6)) + ["base"] * (index == 1)
        )
        for bound in ("wang_mao", "neu_isotropic", "omniscient"):
            ours = bound == "omniscient"
            rows.append(
                {
                    "cell_id": f"c{index}",
                    "dataset": "mnist",
                    **cell,
                    "status": "ok",
                    "bound": bound,
                    "lam": 1e9 if ours else np.nan,
                    "value": 1.01 * gap if ours else 5 / gap,
                    "stderr": 1e-6,
                    "trajectory": 1.0,
                    "flatness": 2.0,
                    "penalty": gap * ours,
                    "sigma2": index * 1e-9,
                    "gap": gap,
                    "gap_stderr": 1e-6,
                    "converged": True,
                    "sweeps": " ".join(f"mnist/{sweep}" for sweep in sweeps),
                }
            )
    return pd.DataFrame(rows)


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "bounds.csv").write_text(text, encoding="utf-8", newline="")
        return read_bounds(tmp_path / "bounds.csv").reset_index(drop=True)

    return read


CLEAN = made_up().to_csv(index=False)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "My results\n\n" + CLEAN.replace("\n", "\n\n", 3) + ",,,\n",
        CLEAN.replace("True", "TRUE").replace("cell_id,dataset", "Cell_ID,Dataset"),
        CLEAN.replace("1000000000.0", "1E+09").replace("0.001,", "1e-3,"),
        made_up().to_csv(),
        made_up().drop(columns="sweeps").to_csv(index=False),
    ],
    ids=range(9),
)
def test_saved_forms_read_alike(read, text):
    pd.testing.assert_frame_equal(read(text), read(CLEAN), check_like=True, check_dtype=False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (CLEAN.partition("\n")[0], "no rows"),
        (made_up().drop(columns="gap").to_csv(), "lacks the columns gap"),
        (made_up().to_csv(sep=";", decimal=","), "line 2: lr is '0,01'"),
        (CLEAN.replace(",ok,", ",fine,", 1), "line 2: status is 'fine'"),
        (CLEAN.replace("c1,", "c0,"), "line 5: cell_id is 'c0'"),
    ],
    ids=range(6),
)
def test_faults_in_a_table_are_named(read, text, message):
    with pytest.raises(InputError, match=re.escape(message)):
        read(text)


def test_redraw_makes_what_the_table_supports_whatever_its_text(tmp_path):
    made_up().assign(note=r"$\oops{ & 100%").to_csv(tmp_path / "bounds.csv")
    names = {path.stem for path in redraw(tmp_path / "bounds.csv", tmp_path)}
    assert names == {"table_1", *(f"figure_{n}" for n in ("2", "c2", "c3", "c4", "c5", "c8"))}
    means = pd.read_csv(tmp_path / "table_1.csv").groupby("sweep").sigma2.mean()
    assert means.tolist() == pytest.approx([2.5e-9, 3.5e-9], rel=1e-9, abs=0)


def test_low_accuracy_counts_only_in_the_grid(read):
    table = read(CLEAN.replace("0.01,60,0.0,ok", "0.01,60,0.0,low_accuracy"))
    assert not selection.left_out(table, ["mnist/weight_decay"])
    assert selection.left_out(table, ["mnist/grid"]) == [
        "Left out (low training accuracy): learning rate 0.01, batch size 60."
    ]


@pytest.mark.parametrize("column", ["gap", "cross_gap"])
def test_figures_draw_the_finest_gap_and_say_which(tmp_path, column):
    """Without cross_gap, the table is as the first release wrote it."""
    table = made_up()
    if column == "cross_gap":
        table = table.assign(cross_gap=table.gap + 0.123, cross_gap_stderr=1e-3)
    table.to_csv(tmp_path / "bounds.csv")
    with saved_figures() as figures:
        list(redraw(tmp_path / "bounds.csv", tmp_path))

    figure = figures["figure_c4"]
    grid = table[table.sweeps.str.contains("grid") & (table.bound == "omniscient")]
    for lr, cells in grid.groupby("lr"):
        bound, gap = (curves(ax)[f"learning rate {lr}"] for ax in figure.axes[:2])
        assert gap == pytest.approx(cells[column].tolist())
        assert bound == pytest.approx(cells.value.tolist())
    assert selection.GAP_SOURCES[column] in text_of(figure)


def test_rankings(read):
    ranked = rankings(read(CLEAN), "mnist").set_index("bound")
    assert ranked.filter(like="tau").loc["omniscient"].tolist() == pytest.approx([1] * 4)
    assert ranked.tau_lr["wang_mao"] == pytest.approx(-1)
    assert ranked["rank"].tolist() == [2, 2, 1]


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=2, max_size=12))
def test_kendall_equals_scipy(pairs):
    a, b = np.array(pairs).T
    assert kendall(a, b) == pytest.approx(kendalltau(a, b).statistic, nan_ok=True)


def test_text_stays_text(read):
    text = tables.csv_text(made_up().assign(note="=1+1", penalty=-1.5))
    assert ",-1.5," in text and text.endswith(",'=1+1\n")
    assert set(read(text).note) == {"=1+1"}
    assert tables.latex_text(r"a_b \input 5% 10⁻⁹") == r"a\_b \textbackslash{}input 5\% 10$^{-9}$"
    assert tables.markdown_text("a|b\n<i>*x*") == r"a\|b \<i\>\*x\*"
