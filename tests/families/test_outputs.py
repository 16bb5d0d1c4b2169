"""Every family's figures and its rows of quantities.csv, read back against its own tables."""

import numpy as np
import pandas as pd
import pytest

from genbounds.report.quantities import KINDS
from lab import BASE, Lab, compute, study
from plots import curves, error_bars, saved_figures, text_of

SGLD = {"dataset": "tiny.npz", "width": 5, "n": 40, "steps": 12, "records": 3, "beta": 1e4}
TOP = {
    "lambdas": [1, 1e9],
    "self_certified": True,
    "bounds": {"mine": "mine.py:bound"},
    "sgld": {"toy": SGLD | {"runs": 2}, "wild": SGLD | {"lr": 1e30, "runs": 1}},
    "extensions": {"base": BASE, "indices": 2, "rates": {"sizes": [4, 8], "repeats": 4}},
}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("made"), study({"lr": [0.02, 0.05, 100]}, TOP, splits=3))
    (lab.folder / "mine.py").write_text("def bound(cell): return (cell.probe.y >= 0).sum()")
    plan = lab.plan()
    with saved_figures() as lab.figures:
        for name in ("tables", "figure_toy_lr", "figure_noise", "sgld", "extensions", "quantities"):
            compute(*plan.targets[name].reads, plan.reports[name])
    return lab


def close(values):
    return pytest.approx(list(values), rel=1e-12, nan_ok=True)


def test_a_sweep_draws_each_bound_and_the_gap_with_their_errors(made):
    (ax,) = made.figures["figure_toy_lr"].axes
    table = made.table().query("status == 'ok'").sort_values("lr")
    shown = {
        "Prop. 1 (approximation)": "bound == 'wang_mao'",
        "Prop. 2 (approximation)": "bound == 'neu_isotropic'",
        "Thm. 2 (approximation), λ = 1": "bound == 'omniscient' and lam == 1",
        "Thm. 2 (approximation), λ = 10⁹": "bound == 'omniscient' and lam == 1e9",
        "Prop. 2 (exact)": "bound == 'neu_isotropic_exact'",
        "Thm. 2 (exact), λ = 10⁹": "bound == 'omniscient_exact' and lam == 1e9",
        "Self-certified (heuristic), λ = 1": "bound == 'self_certified_heuristic' and lam == 1",
    }
    for label, rows in shown.items():
        assert curves(ax)[label] == close(table.query(rows).value)
        assert error_bars(ax, label) == pytest.approx(
            list(table.query(rows).eval("high - low") / 2)
        )
    assert "Bars are 95% confidence" in text_of(made.figures["figure_toy_lr"])
    assert curves(ax)["mine"] == [20, 20] and error_bars(ax, "mine") == []
    assert curves(ax)["Measured gap"] == close(table.drop_duplicates("cell_id").cross_gap)


def test_the_sgld_figures_draw_their_tables(made):
    table = made.table("sgld/curves.csv").query("experiment == 'toy'").set_index("bound").value
    bounds, errors = made.figures["curves"].axes
    assert curves(bounds)["Negrea et al."] == close(table["negrea"])
    assert curves(bounds)["Mou et al., matched constant"] == close(table["mou_matched"])
    assert curves(bounds)["Pensia et al. (proxy for L)"] == close(table["pensia"])
    assert curves(errors)["Measured gap"] == close(table["gap"])
    (line,) = made.figures["held_out"].axes[0].lines
    assert list(line.get_ydata()) == close(made.table("sgld/held_out.csv").value)


def test_a_diverged_sgld_run_is_named_even_if_no_curve_is_left(made, lab):
    remark = "Cut short, having diverged: wild."
    assert remark in text_of(made.figures["curves"])
    plan = lab.write({"preset": "custom", "sgld": {"wild": TOP["sgld"]["wild"]}}).plan()
    with saved_figures() as figures:
        compute(*plan.targets["sgld"].reads, plan.reports["sgld"])
    assert lab.table("sgld/curves.csv").empty
    assert remark in text_of(figures["curves"])
    assert remark in text_of(figures["held_out"])


def test_the_extensions_figures_draw_their_tables(made):
    corollaries = made.table("extensions/corollaries.csv").groupby("result", sort=False)
    for ax, (_, rows) in zip(made.figures["corollaries"].axes, corollaries, strict=True):
        assert [bars.lines[0].get_ydata()[0] for bars in ax.containers] == close(rows.value)
        assert curves(ax)["Measured gap"][:1] == close(rows.gap[:1])
    rates = made.table("extensions/rates.csv").query("problem == 'hinge'").set_index("quantity")
    drawn = curves(made.figures["theorem_3"].axes[0])
    by_name = {label.partition(" (")[0]: heights for label, heights in drawn.items()}
    assert by_name["Omniscient bound"] == close(rates.value["omniscient"])
    assert by_name["Measured gap"] == close(rates.value["gap"])


@pytest.fixture(scope="module")
def quantities(made):
    return made.table("quantities.csv")


def test_each_number_is_described_and_appears_once(quantities):
    assert list(quantities.family.unique()) == ["sgd", "sgld", "extensions", "measures", "compare"]
    assert set(quantities.kind) <= set(KINDS)
    assert quantities[["label", "loss", "held_out", "dataset", "n", "cell"]].notna().all(axis=None)
    assert not quantities.duplicated(["family", "quantity", "variant", "cell", "n"]).any()
    bounds = quantities[quantities.family != "measures"]
    assert bounds.value.notna()[bounds.converged].all()


def test_every_number_with_an_error_has_an_interval(quantities):
    for name, prefix in {"value": "", "measured": "measured_"}.items():
        rows = quantities.dropna(subset=f"{prefix}stderr")
        assert len(rows) > 50
        assert rows[name].between(rows[f"{prefix}low"], rows[f"{prefix}high"]).all()
        assert quantities.drop(rows.index)[f"{prefix}low"].isna().all()


def test_the_rows_of_sgd_are_those_of_bounds_csv(made, quantities):
    rows = quantities[quantities.family == "sgd"]
    ours = rows[["cell", "quantity", "value", "stderr", "measured", "measured_stderr"]]
    bounds = made.table()[["cell_id", "bound", "value", "stderr", "cross_gap", "cross_gap_stderr"]]
    pd.testing.assert_frame_equal(ours, bounds.set_axis(ours.columns, axis=1))
    described = rows.drop_duplicates("quantity").set_index("quantity")
    assert described.held_out[["wang_mao", "omniscient", "mine"]].tolist() == [
        "none",
        "validation probe other_splits",
        "probe",
    ]
    assert described.kind["self_certified_heuristic"] == "measure"


def test_the_rows_of_sgld_are_the_last_steps_and_blank_after_divergence(made, quantities):
    last = made.table("sgld/curves.csv").query("experiment == 'toy' and step == 12")
    final = last.set_index("bound").value.rename({"pensia": "pensia_proxy"})
    rows = quantities[quantities.cell == "toy"]
    assert rows.value.tolist() == close(final[rows.quantity])
    assert np.allclose(rows.measured, final["gap"])
    assert "negrea_slides_constant" not in set(rows.quantity)
    assert quantities[quantities.cell == "wild"].value.isna().tolist() == [True] * 8


def test_the_rows_of_the_extensions_are_those_of_their_tables(made, quantities):
    rows = quantities[quantities.family == "extensions"]
    corollaries = made.table("extensions/corollaries.csv")
    assert rows[rows.dataset == "tiny.npz"].value.tolist() == close(corollaries.value)
    rates = made.table("extensions/rates.csv").set_index(["problem", "n", "quantity"]).value
    convex = list(rows[rows.dataset == "simulated"].itertuples())
    assert len(convex) == 16
    for row in convex:
        assert row.value == rates[row.cell, row.n, row.quantity]
        assert row.measured == rates[row.cell, row.n, row.about]


def test_the_figure_of_the_noise_draws_its_table(made):
    noise = made.table("noise.csv").query("cell_id == cell_id.iloc[0]")
    rows = made.table().query("cell_id == cell_id.iloc[0]").set_index("bound")
    axes = np.reshape(made.figures["noise"].axes, (2, 4))
    for ax, name in zip(
        axes[:, 1], ["neu_isotropic_exact", "neu_isotropic_exact_error"], strict=True
    ):
        curve, drawn = noise[noise.bound == name], curves(ax)
        assert drawn["Bound without the held-out term"] == close(curve.label_free)
        parts = np.add(
            drawn["Part 1: the information term"], drawn["Part 2: read from held-out labels"]
        )
        assert drawn["Full bound: the sum of its two parts"] == close(parts)
        assert list(parts) == close(curve.full)
        assert drawn["Measured gap"][0] == pytest.approx(rows.cross_gap[name])
        assert drawn["The exact bound, as in the tables"] == close([rows.value[name]])
        assert curve.label_free.tolist() == pytest.approx(
            list(curve.information + curve.train_rise), rel=1e-3
        )
        assert curve.full.iloc[-1] == pytest.approx(rows.cross_gap[name], abs=0.03)
