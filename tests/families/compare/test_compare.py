import re
import shutil

import pytest
from scipy import stats

from genbounds import complexity_measures, load_cell
from genbounds.core.errors import InputError
from lab import Lab, checked, compute, study
from plots import saved_figures, text_of

LIKE_TOY = {"experiment": "toy"}
RIVALS = {
    "lambdas": [1e9],
    "sgld": {"toy": LIKE_TOY | {"steps": 4, "records": 2, "beta": 1e4, "runs": 2}},
    "cmi": {"toy": LIKE_TOY | {"n": [10, 30], "supersamples": 1, "masks": 16}},
    "certificates": {
        "toy": LIKE_TOY
        | {"pick_to_learn": {"rounds": 3, "final_steps": 5}, "pac_bayes": {"prior_epochs": 1}}
    },
}
SWEEPS = {"label_noise": [0, 0.3, 0.8], "lr": [0.01, 0.05, 1e4]}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("made"), study(SWEEPS, RIVALS, n=30, splits=4))
    plan = lab.plan()
    with saved_figures() as lab.figures:
        for name in (*plan.targets["compare"].includes, "measures", "tables"):
            compute(*plan.targets[name].reads, plan.reports[name])
    lab.base = lab.table().cell_id[0]
    return lab


def test_every_family_is_on_the_bases_data_and_n(made):
    table = made.table("compare/bounds.csv")
    assert set(table.family) == {"sgd", "sgld", "cmi", "certificates", "compare"}
    assert set(table.n) == {30} and "measure" not in set(table.kind)
    own_learner = table[~table.same_learner]
    assert set(own_learner.family) == {"sgld", "certificates"}
    assert {"hold_out", "disagreement", "f_cmi"} <= set(table[table.same_learner].quantity)


def test_no_axis_mixes_kinds_losses_or_subjects_and_each_row_is_marked(made):
    table = made.table("compare/bounds.csv")
    groups = table.replace({"approximation": "expected"}).groupby(
        ["kind", "loss", "about"], sort=False
    )
    for ax, ((_, loss, about), rows) in zip(made.figures["bounds"].axes, groups, strict=True):
        rows = rows.sort_values("value")
        *bounds, measured = (bars.lines[0].get_xdata() for bars in ax.containers)
        assert [value for (value,) in bounds] == pytest.approx(rows.value.tolist())
        assert sorted(measured) == pytest.approx(sorted(rows.measured))
        assert ax.get_xlabel() == f"{about}, in {loss}"
        assert ("reads held-out labels" in text_of(ax)) == (rows.held_out != "none").any()
        assert ("no held-out labels" in text_of(ax)) == (rows.held_out == "none").any()


def test_the_sgd_bounds_in_error_share_the_axis_of_the_supersample_bounds(made):
    table = made.table("compare/bounds.csv").query("loss == '0-1 error'")
    rows = table[table.family == "sgd"]
    right = made.table().query("cell_id == @made.base and units == '0-1 error'")
    assert len(rows) == 3 and set(rows.about) == {"gap"} and set(rows.kind) == {"expected"}
    assert rows.value.tolist() == right.value.tolist()
    assert rows.measured.tolist() == right.cross_gap.tolist()
    (text,) = (text for text in map(text_of, made.figures["bounds"].axes) if "f-CMI" in text)
    assert "Prop. 2 (exact, 0-1 error)" in text and "approximation" not in text


def test_the_measures_are_those_of_the_cached_weights(made):
    cell = load_cell(made.folder / "results", made.base)
    right = complexity_measures(
        cell.models[1], cell.train_sets[1], initial_model=cell.initial_model
    )
    table = made.table("measures/measures.csv")
    found = table.query("cell_id == @made.base and split == 1")
    fixed = ~right.quantity.str.startswith("pacbayes").to_numpy()
    assert found.value[fixed].tolist() == pytest.approx(right.value[fixed].tolist())
    assert set(table[table.gap.isna()].reason) == {"the training diverged"}
    means = table.query("quantity == 'params'").groupby("cell_id").gap.mean().dropna()
    drawn = [x for line in made.figures["measures"].axes[0].lines for x in line.get_xdata()]
    assert sorted(drawn) == pytest.approx(sorted(means))


def test_the_ranking_has_bounds_measures_and_the_hold_out_estimate(made):
    ranking = made.table("compare/ranking.csv").fillna({"variant": ""})
    ranking = ranking.set_index(["quantity", "variant"])
    cells = made.table("measures/measures.csv").query("quantity == 'fro_dist'").dropna(subset="gap")
    means = cells.groupby("cell_id").mean(numeric_only=True)
    bounds = made.table().query("bound == 'wang_mao'").set_index("cell_id").loc[means.index]
    gaps = made.table().query("units == '0-1 error'").groupby("cell_id").cross_gap.first()
    gaps = gaps[means.index]
    expected = {
        (("fro_dist", ""), "tau"): (means.value, gaps),
        (("wang_mao", ""), "tau"): (bounds.value, gaps),
        (("wang_mao", ""), "loss_tau"): (bounds.value, bounds.cross_gap),
        (("hold_out_estimate", "0-1"), "tau"): (means.probe_error - means.train_error, gaps),
    }
    for (row, column), pair in expected.items():
        assert ranking.loc[row, column] == pytest.approx(stats.kendalltau(*pair).statistic)
    assert "Frobenius distance" in (made.results / "compare" / "ranking.md").read_text()


@pytest.fixture
def summaries(made, tmp_path):
    return shutil.copytree(made.results / "summaries", tmp_path / "copied")


def from_summaries(lab, summaries):
    """Draws the measures and the comparison of the same cells, without the other families."""
    top = {"lambdas": RIVALS["lambdas"], "summaries": str(summaries)}
    plan = lab.write(study(SWEEPS, top, n=30, splits=4)).plan()
    with saved_figures() as lab.figures:
        for name in plan.targets.keys() & {"measures", "comparison"}:
            compute(*plan.targets[name].reads, plan.reports[name])
    assert not lab.artifacts()


def test_summaries_give_the_same_measures_and_ranking_without_training(made, summaries, lab):
    from_summaries(lab, summaries)
    copies = [f"summaries/measures/{path.name}" for path in summaries.glob("measures/*")]
    assert len(copies) == made.table().cell_id.nunique()
    for name in ("measures/measures.csv", "compare/ranking.csv", "compare/ranking.md", *copies):
        assert (lab.results / name).read_bytes() == (made.results / name).read_bytes()


def test_a_cell_whose_summary_came_without_measures_is_left_out_and_counted(made, summaries, lab):
    (path,) = summaries.glob(f"measures/{made.base}-*")
    path.unlink()
    from_summaries(lab, summaries)
    assert made.base not in set(lab.table("measures/measures.csv").cell_id)
    assert lab.table("compare/ranking.csv").cells.max() == 3  # and one diverged
    assert "Left out: 1 of 5 cells" in (lab.results / "compare" / "ranking.md").read_text()
    assert "Left out: 1 of 5 cells" in text_of(lab.figures["measures"])


def test_the_bounds_of_skipped_cells_are_not_taken_for_the_bases(made, summaries, lab):
    shutil.rmtree(summaries / "measures")
    from_summaries(lab, summaries)
    assert set(lab.table("compare/bounds.csv").cell) == {made.base}


def test_a_summary_of_measures_counts_by_its_contents_and_must_be_whole(summaries, lab):
    first, second, *_ = sorted(summaries.glob("measures/*"))
    shutil.copy(second, first)
    from_summaries(lab, summaries)
    assert first.name.rpartition("-")[0] not in set(lab.table("measures/measures.csv").cell_id)
    first.write_text(second.read_text()[:99])
    with pytest.raises(InputError, match=re.escape(f"{first} is damaged")):
        from_summaries(lab, summaries)


def test_a_study_without_experiments_compares_what_it_has(lab):
    sgld = {"dataset": "tiny.npz", "width": 4, "n": 30, "steps": 2, "beta": 99, "runs": 1}
    plan = lab.write({"preset": "custom", "sgld": {"toy": sgld}}).plan()
    with saved_figures():
        compute(*plan.targets["comparison"].reads, plan.reports["comparison"])
    assert "langevin_cmi" in set(lab.table("compare/bounds.csv").quantity)


def test_an_experiment_on_the_users_data_needs_no_n(lab):
    plan = checked(lab.write(study(top={"cmi": {"toy": LIKE_TOY}})).plan())
    masked = [job for job in plan.graph.jobs.values() if job.trains and job.settings.n]
    assert {job.settings.n for job in masked} == {60}
