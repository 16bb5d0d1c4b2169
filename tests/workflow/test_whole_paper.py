"""Every figure and table, through the real rules, on tiny generated data."""

import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from genbounds.families.sgd.catalogue import PAPER
from lab import BASE, Lab

pytestmark = pytest.mark.long

GRID = {"lr": [0.05, 100], "batch_size": [20, 30]}
SGLD = {
    "dataset": "tiny.npz",
    "width": 5,
    "n": 40,
    "steps": 12,
    "records": 3,
    "beta": 1e4,
    "runs": 2,
}
RESNET = {"model": "resnet", "width": 0.03, "depth": 0.5, "augment": True, "epochs": 2}
STUDY = {
    "preset": "custom",
    "note": "50% of $5 & more_text",
    "lambdas": [1, 1e9],
    "default_targets": ["figures", "figure_2", "claims", "audit", "sgld", "extensions"],
    "experiments": {
        "mnist": {
            "base": BASE,
            "min_accuracy": 0.5,
            "sweeps": {
                "grid": GRID | {"lr": [1e-6, 0.05, 100]},
                "label_noise": [0, 0.5],
                "weight_scale": {"loss": ["capped", "filtered"], "weight_scale": [1, 2]},
                "activation": ["relu", "tanh"],
            },
        },
        "cifar10": {
            "base": BASE | RESNET | {"max_probes": 2, "max_iterations": 2},
            "sweeps": {"grid": {"batch_size": [20, 30]}, "width": [0.03, 0.05]},
        },
    },
    "sgld": {
        "mnist_mlp": SGLD | {"batch_size": 10, "inner_runs": 2},
        "full": SGLD | {"model": "cnn"},
    },
    "extensions": {"base": BASE, "indices": 2, "rates": {"sizes": [4, 8], "repeats": 4}},
}


@pytest.fixture(scope="module")
def done(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("paper") / "a folder", STUDY)
    lab.run()
    return lab


def test_every_figure_is_drawn_and_a_second_run_does_nothing(done):
    names = [f"figures/{figure.name}" for figure in PAPER]
    names += ["figures/figure_mnist_activation", "figures/audit", "sgld/curves", "sgld/held_out"]
    names += [
        f"extensions/{name}" for name in ("corollaries", "theorem_3", "theorem_4", "theorem_5")
    ]
    for name in names:
        assert (done.results / f"{name}.pdf").read_bytes().startswith(b"%PDF")
        pixels = np.asarray(Image.open(done.results / f"{name}.png").convert("RGB"))
        assert (np.ptp(pixels, axis=2) > 60).sum() > 200, f"{name} has no coloured marks"
    assert done.pending() == {}


def test_bounds_table(done):
    table = done.table()
    assert not table.loc[:, :"status"].isna().any(axis=None)
    assert (table.groupby("cell_id").size() == 14).all()
    grid = table[table.sweeps.str.contains("mnist/grid")]
    assert dict(zip(grid.lr, grid.status, strict=True)) == {
        1e-6: "low_accuracy",
        0.05: "ok",
        100: "diverged",
    }
    measured = table[table.status != "diverged"].query("kind == 'approximation'")
    assert not measured[["value", "trajectory", "flatness", "gap_low"]].isna().any(axis=None)
    assert table[table.status != "diverged"].value.notna().all()
    assert set(table.activation) == {"relu", "tanh"}
    splits = done.table("splits.csv").query("lam != lam and status == 'ok'")
    gaps = (splits.test_loss - splits.train_loss).groupby(splits.cell_id).mean()
    assert gaps[measured.cell_id].tolist() == pytest.approx(measured.gap.tolist())


def test_table_1_averages_the_kept_cells_and_names_the_others(done):
    table, means = done.table(), done.table("table_1.csv").set_index(["sweep", "bound"])
    rows = table[table.sweeps.str.contains("cifar10/width") & (table.bound == "wang_mao")]
    assert means.sigma2["cifar10/width"]["wang_mao"] == pytest.approx(rows.sigma2.mean())
    assert means.printed_sigma2_cifar10["cifar10/width"]["wang_mao"] == pytest.approx(19904.060e-9)
    assert r"50\% of \$5 \& more\_text" in (done.results / "table_1.tex").read_text()
    claims = (done.results / "claims.md").read_text()
    assert "Left out (diverged): learning rate 100, batch size 20;" in claims
    assert "Left out (low training accuracy): learning rate 10⁻⁶, batch size 20;" in claims


def test_sgld_and_audit_tables(done):
    curves = done.table("sgld/curves.csv")
    assert not curves.isna().any(axis=None)
    assert {"negrea", "negrea_pointwise", "mou", "mou_matched", "pensia", "gap"} < set(curves.bound)
    final = curves.query("experiment == 'mnist_mlp' and bound == 'negrea'").value.iloc[-1]
    assert done.table("sgld/held_out.csv").value[0] == pytest.approx(final)
    assert set(done.table("sgld/slides_table.csv").epoch) == {1, 2, 3}
    audit = done.table("audit.csv").query("experiment == 'mnist'").set_index("bound")
    assert audit.held_out.fillna("")[["wang_mao", "wang_mao_pop"]].tolist() == ["", "probe"]
    assert audit.measured.count() == audit["rank"].count() == 6


@pytest.mark.slow
def test_plot_redraws_the_same_from_the_table_alone(done, tmp_path):
    shutil.copy(done.results / "bounds.csv", tmp_path)
    done.genbounds("plot", tmp_path / "bounds.csv")
    drawn = sorted(tmp_path.glob("figures/*.png"))
    from_the_table = {figure.name for figure in PAPER} - {"figure_2"}
    assert {path.stem for path in drawn} == from_the_table | {"figure_mnist_activation"}
    for path in drawn:
        ours, theirs = (
            np.asarray(Image.open(p)) for p in (path, done.results / "figures" / path.name)
        )
        assert ours.shape == theirs.shape and (ours != theirs).mean() < 1e-3, path.name
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "table_1.csv"), done.table("table_1.csv"))


def test_report_has_the_captions(done):
    done.run("--report", "report.html")
    assert "against batch size and learning rate" in (done.folder / "report.html").read_text()
