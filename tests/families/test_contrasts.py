"""Arms, curvature and contrasts in a study, read back against the models themselves."""

import math
import re
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn.utils import parameters_to_vector

import genbounds
from genbounds import InputError, load_cell
from genbounds.families.contrasts.targets import contrast_table
from genbounds.families.sgd.figures.redrawing import redraw
from genbounds.families.sgd.figures.tables import bounds_table
from genbounds.families.sgd.summaries.merging import merge
from genbounds.report.tables import latex_table
from lab import ROOT, Lab, cells_of, compute, study
from oracle import Dense
from plots import saved_figures, text_of

ODD = "[Adam] ε ≤ 5% & $x$"
ARMS = {"SGD": {}, ODD: {"optimizer": "torch.optim.Adam", "lr": 0.01}}
QUANTITIES = ["gap", "top_eigenvalue", "alignment", "mine", "test_accuracy", "param_norm"]
OWN = "import math\ndef bound(cell): return math.inf if cell.settings.batch_size == 30 else 99.0"


def with_arms(arms=ARMS, contrast=None, top=None, **swept):
    top = {"lambdas": [1e9], "contrasts": {"c": contrast or {}}, **(top or {})}
    return study({"main": {"arms": arms, **swept}}, top, width=2)


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    top = {"bounds": {"mine": "mine.py:bound"}}
    settings = with_arms(ARMS, {"quantities": QUANTITIES}, top, batch_size=[20, 30], seed=[0, 1])
    lab = Lab(tmp_path_factory.mktemp("made"), settings)
    (lab.folder / "mine.py").write_text(OWN)
    plan = lab.plan()
    for action in plan.graph.on_start:
        action()
    with saved_figures() as lab.figures:
        for name in ("tables", "figure_toy_main", "alignment", "curvature"):
            compute(*plan.targets[name].reads, plan.reports[name])
    for name in ("contrast_c", "figure_toy_main"):
        plan.reports[name].path.unlink(missing_ok=True)
        compute(*plan.targets[name].reads, plan.reports[name])
    return lab


def test_the_curvature_is_that_of_the_dense_hessian(made):
    models, density = (made.table(f"curvature/{name}.csv") for name in ("models", "density"))
    row = models.iloc[-1]
    cell = load_cell(made.folder / "results", row.cell_id)
    other, own = (parameters_to_vector(m.parameters()).detach().double() for m in cell.models)
    hessian = Dense(cell.models[1], cell.train_sets[1], cell.loss_cap).hessian()
    direction = (own - other) / (own - other).norm()
    along = (direction @ hessian @ direction).item()
    assert row.alignment == pytest.approx(along / hessian.diag().mean().item(), rel=1e-3)
    top = row[["top_eigenvalue", *(f"eigenvalue_{rank}" for rank in range(2, 6))]].tolist()
    assert top == pytest.approx(torch.linalg.eigvalsh(hessian).flip(0)[:5].tolist(), rel=0.01)
    points = density.query("cell_id == @row.cell_id and split == 1 and of == 'difference'")
    squares = (hessian @ direction).square().sum().item()
    moments = [points.weight @ points.eigenvalue**power for power in range(3)]
    assert moments == pytest.approx([1, along, squares], rel=1e-3)


def test_a_contrast_is_the_mean_of_the_seeds_differences(made):
    cells = made.table().drop_duplicates("cell_id").query("batch_size == 30")
    gaps = cells.pivot(index="seed", columns="arm", values="cross_gap")
    table = made.table("contrasts/c.csv")
    assert list(table.quantity.unique()) == QUANTITIES and len(table) == 4 * len(QUANTITIES)
    rows = table.query("quantity == 'gap' and batch_size == 30").set_index("arm")
    differences = gaps[ODD] - gaps.SGD
    assert rows.value.tolist() == pytest.approx(gaps.mean().tolist())
    assert rows.difference_high[ODD] == pytest.approx(
        differences.mean() + 12.706 * differences.sem(), rel=1e-3
    )
    assert math.isnan(rows.difference["SGD"])


@pytest.mark.parametrize("noise", ["normal", "skewed"])
def test_paired_intervals_cover_with_three_seeds(noise):
    rng = np.random.default_rng(0)
    trials = 600
    shared = rng.normal(0, 5, (trials, 1, 3))
    size = trials, 2, 3
    own = rng.normal(size=size) if noise == "normal" else rng.exponential(size=size) - 1
    values = shared + own * [[1], [2]] + [[0], [0.5]]
    index = pd.MultiIndex.from_product(map(range, size), names=["trial", "arm", "seed"])
    numbers = pd.DataFrame({"value": values.ravel()}, index).reset_index()
    table = contrast_table(numbers.assign(quantity="", variant="", label=""), "arm", 0, ["trial"])
    rows = table[table.arm == 1]
    assert ((rows.difference_low <= 0.5) & (rows.difference_high >= 0.5)).mean() >= 0.9
    assert (rows.difference_high - rows.difference).median() < (rows.high - rows.value).median()


def test_a_sweeps_figure_has_the_gap_once_and_a_line_for_each_arm(made):
    figure = made.figures["figure_toy_main"]
    titles = [ax.get_title() for ax in figure.axes]
    assert len(titles) == 5 and titles.count("Measured gap") == 1
    low, high = figure.axes[0].get_ylim()
    assert low < made.table("figures/figure_toy_main.csv").gap.median() < high
    assert len(figure.axes[0].containers) == 2 and "vacuous" in text_of(figure)
    assert len(made.table("figures/figure_toy_main.csv").query("bound == 'mine'")) == 4
    gap, bound = genbounds.plot(made.table(), bounds=["neu_isotropic_exact"]).axes
    assert len(gap.containers) == len(bound.containers) == 2 and gap.get_xlabel() == "batch size"


def test_an_infinite_bound_and_the_arms_survive_the_summaries(made):
    for table in (made.table(), bounds_table(merge([made.results]).results)):
        rows = table[table.bound == "mine"]
        assert set(rows.value) == {99, math.inf} and rows.vacuous.all()
        assert set(rows.arm) == set(ARMS)
    assert not made.table().query("bound == 'omniscient_exact'").vacuous.any()


@pytest.mark.parametrize("bound", ["mine", "omniscient", "omniscient_exact_error"])
def test_some_rows_of_a_table_can_be_drawn(made, tmp_path, bound):
    made.table().query("bound == @bound").to_csv(tmp_path / "some.csv", index=False)
    with saved_figures() as figures:
        list(redraw(tmp_path / "some.csv", tmp_path))
    assert bool(figures) == (bound != "omniscient_exact_error")


def test_a_users_report_opens_with_the_contrast_and_the_bounds(made):
    sections = [made.plan().targets[name] for name in ("contrast_c", "figure_toy_main", "finding")]
    assert [one.leads for one in sections] == [2, 1, 0]
    assert made.plan(preset="demo", contrasts=None).targets["finding"].leads


def test_adding_an_arm_trains_only_that_arm(lab):
    compute(*(job for cell in cells_of(lab.write(with_arms()).plan()) for job in cell.trainings))
    cells = cells_of(lab.write(with_arms({"first": {"lr": 0.2}, **ARMS})).plan())
    assert [cell.arm for cell in cells if not cell.trainings[0].path.exists()] == ["first"]


@pytest.mark.parametrize(
    ("quantity", "stages"),
    [("gap", {"hessian_trace", "cross_losses"}), ("PARAM_NORM", {"complexity"})],
)
def test_a_contrast_asks_only_for_what_it_needs(lab, quantity, stages):
    plan = lab.write(with_arms(contrast={"quantities": quantity})).plan()
    assert {job.rule for job in plan.targets["contrast_c"].reads} == stages


def test_a_setting_can_be_compared_without_arms(lab):
    contrasts = {"c": {"across": "lr", "baseline": "1e-1"}}
    plan = lab.write(study({"lr": [0.05, 0.1]}, {"contrasts": contrasts})).plan()
    compute(*plan.targets["contrast_c"].reads, plan.reports["contrast_c"])
    first, second = lab.table("contrasts/c.csv").itertuples()
    assert first.difference == pytest.approx(first.value - second.value)
    assert "one seed" in (lab.results / "contrasts" / "c.md").read_text()


@pytest.mark.parametrize(
    ("ours", "theirs"), [("sgd", "torch.optim.SGD"), ("adamw", "torch.optim.adamw")]
)
def test_a_class_of_torch_trains_as_the_built_in_optimiser_does(lab, ours, theirs):
    plan = lab.write(study({"optimizer": [ours, theirs]}, optimizer=ours, weight_decay=0.1)).plan()
    weights = []
    for cell in cells_of(plan):
        compute(*cell.traces)
        model = load_cell(lab.folder / "results", cell.cell_id).models[0]
        weights.append(parameters_to_vector(model.parameters()))
    torch.testing.assert_close(*weights, atol=1e-4, rtol=1e-3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (with_arms(contrast={"baseline": "SDG"}), "baseline: unknown 'SDG'"),
        (with_arms(contrast={"quantities": "top_eigenvalues"}), "did you mean 'top_eigenvalue'"),
        (with_arms(contrast={"across": "seed"}), "across: unknown 'seed'"),
        (with_arms({"a": {}, "b": {"lr": 0.05}}), "the arms a and b have the same settings"),
        (with_arms({"None": {}}), "as a missing value"),
        (with_arms({"a": {"optimizer": "Adam"}}), "torch.optim.Adam"),
        (with_arms(lr=[1, 2]), "lr is both swept and set by the arm"),
        (with_arms(["SGD", "Adam"]), "each arm's settings under its name"),
        (with_arms({"a": {"lr": -1}}), "arms.a.lr"),
        (with_arms(top={"style": {"colours": {"omnicient": "red"}}}), "did you mean 'omniscient'"),
    ],
)
def test_mistakes_are_named(lab, settings, message):
    with pytest.raises(InputError, match=re.escape(message)):
        lab.write(settings).plan()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize("layout", ["onecolumn", "twocolumn"])
def test_the_latex_tables_compile_and_fit_their_column(made, tmp_path, layout):
    odd = pd.DataFrame({"name": ["[Neu 2021]", "*Ω é 名 ^~\\"], "value": ["10⁻³", "1 ± 2"]})
    tables = [(made.results / "contrasts" / "c.tex").read_text(), latex_table(odd, "[a] ≥ b")]
    if layout == "onecolumn":
        tables.append((ROOT / "results/published/workstation/table_1.tex").read_text())
    head = rf"\documentclass[{layout}]{{article}}\usepackage{{booktabs}}\begin{{document}}"
    (tmp_path / "a.tex").write_text(head + "\n".join(tables) + r"\end{document}")
    command = ["pdflatex", "-halt-on-error", "a.tex"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0 and "Overfull" not in done.stdout, done.stdout
