import math
import shutil

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import genbounds
from genbounds import supersample_bounds
from genbounds.core.errors import InputError
from genbounds.core.training.loop import run
from genbounds.core.training.trainer import Trainer
from genbounds.engine.stages.load_artifacts import initial_model, load_pool
from genbounds.families.cmi.formulas import Outcomes
from genbounds.families.cmi.stages import MaskedRuns
from lab import BASE, Lab, compute
from plots import curves, error_bars, saved_figures
from references import reference


@pytest.mark.parametrize("case", reference("supersample")["cases"], ids=lambda case: case["name"])
def test_the_reference_values(case):
    table = supersample_bounds(case["masks"], torch.tensor(case["predictions"]), case["labels"])
    assert len(table) == 8
    for row in table.itertuples():
        assert row.value == pytest.approx(case["spec"][row.quantity], abs=1e-6)
        assert row.measured == pytest.approx(case["spec"][row.about.replace(" ", "_")])


def random_runs(seed, runs, n, classes):
    rng = np.random.default_rng(seed)
    masks = rng.integers(2, size=(runs, n))
    masks[:2, 0] = 0, 1
    return masks, rng.integers(classes, size=(runs, n, 2)), rng.integers(classes, size=(n, 2))


def entropy(*columns):
    return stats.entropy(np.unique(np.column_stack(columns), axis=0, return_counts=True)[1])


@given(st.integers(0, 99), st.integers(2, 40), st.integers(1, 6), st.sampled_from([2, 3, 1000]))
def test_the_information_is_the_plug_in_estimate_and_falls_with_processing(seed, runs, n, classes):
    masks, predictions, labels = random_runs(seed, runs, n, classes)
    found = Outcomes(predictions, labels).against(masks)
    for pair in range(n):
        both, bits = predictions[:, pair], masks[:, pair]
        right = entropy(both) + entropy(bits) - entropy(both, bits)
        assert found.predictions[pair] == pytest.approx(right, abs=1e-12)
    assert (found.predictions >= found.losses - 1e-12).all()
    assert (found.losses >= found.difference - 1e-12).all()
    assert classes > 2 or np.allclose(found.predictions, found.losses)


def test_a_coin_has_its_floor_for_a_value_and_a_memoriser_far_more():
    masks, coins, labels = random_runs(0, 30, 2000, 2)
    coin = supersample_bounds(masks, coins * [1, 0], labels).set_index("quantity").loc["f_cmi"]
    assert coin.value == pytest.approx(0.8 / math.sqrt(30), rel=0.1)
    assert coin.floor == pytest.approx(coin.value, abs=3 * coin.stderr)
    memorised = np.where(masks[..., None] == [0, 1], labels, coins)
    row = supersample_bounds(masks, memorised, labels).iloc[0]
    assert row.value > max(row.measured, 2 * row.floor)


def test_the_error_of_one_supersample_is_near_its_spread_for_a_coin():
    tables = [supersample_bounds(*random_runs(seed, 16, 100, 3)) for seed in range(60)]
    values, errors = (np.array([table[name] for table in tables]) for name in ("value", "stderr"))
    varying = values.std(0) > 0.002
    assert varying.sum() >= 6
    ratios = errors.mean(0)[varying] / values.std(0)[varying]
    assert 1 < ratios.min() < ratios.max() < 2


def test_the_frame_is_drawn_with_the_gap_and_the_error_apart():
    figure = genbounds.plot(supersample_bounds(*random_runs(0, 16, 20, 3)))
    assert [len(ax.containers) for ax in figure.axes] == [6, 2]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m, p, y: (m[0], p[0], y), "a single run"),
        (lambda m, p, y: (m[:1], p[:1], y), "a single run"),
        (lambda m, p, y: (m[[0] * 4], p, y), "the same mask"),
        (lambda m, p, y: (m.T, p, y), r"predictions must have the shape \(5, 4, 2\)"),
        (lambda m, p, y: (m, p, y.T), r"labels must have the shape \(5, 2\)"),
        (lambda m, p, y: (m + 1, p, y), "0 or 1"),
        (lambda m, p, y: (m, p, y + 0.5), "labels must be whole numbers"),
        (lambda m, p, y: (m, p * np.nan, y), "predictions must be whole numbers"),
        (lambda m, p, y: (m, p, y.astype(str)), "labels must be whole numbers"),
        (lambda m, p, y: ([[0, 1], [1]], p, y), "differ in length"),
    ],
)
def test_bad_arrays(change, message):
    with pytest.raises(InputError, match=message):
        supersample_bounds(*change(*random_runs(0, 4, 5, 3)))


def test_other_forms_of_the_same_arrays():
    masks, predictions, labels = random_runs(0, 16, 5, 2)
    right = supersample_bounds(masks, predictions, labels)
    signs = [*torch.tensor(2.0 * predictions - 1).bfloat16()]
    assert supersample_bounds(masks.astype(bool), signs, (2 * labels - 1).tolist()).equals(right)


def study(**changes):
    base = BASE | {"classes": [2, 0], "snapshots": [1], "criterion": "logistic"}
    entry = {"base": base, "n": [10, 30], "supersamples": 2, "masks": 17} | changes
    return {"preset": "custom", "cmi": {"toy": entry}}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("made"), study())
    plan = lab.plan()
    checks = [job for job in plan.graph.jobs.values() if job.rule == "preflight"]
    with saved_figures() as lab.figures:
        compute(*checks, *plan.targets["cmi"].reads, plan.reports["cmi"])
    lab.jobs = plan.targets["cmi"].contents[1].jobs
    return lab


def test_a_run_is_a_training_on_its_masks_half_of_the_kept_classes(made):
    job = made.jobs[1]
    stored = job.read()
    pool = load_pool(job.input("data").path)
    assert pool.classes == 2 and len(pool.y_train) < 100
    data = MaskedRuns(job, torch.device("cpu")).data
    assert len(data.x.unique(dim=0)) == 60
    model = initial_model(job.settings, pool, {})
    selected = 2 * np.arange(30) + stored["masks"][3]
    run(Trainer(model, data.rows(selected), job.settings, 0))
    assert ((model(data.x) > 0).view(30, 2).numpy() == stored["predictions"][-1, 3]).all()


def test_the_table_has_the_mean_and_spread_over_supersamples_and_the_figures_show_it(made):
    values = []
    for jobs in (made.jobs[:4], made.jobs[4:]):
        blocks = [job.read() for job in jobs]
        masks = np.concatenate([block["masks"] for block in blocks])[:17]
        predictions = np.concatenate([block["predictions"][-1] for block in blocks])[:17]
        values.append(supersample_bounds(masks, predictions, blocks[0]["labels"]).value)
    table = made.table("cmi/cmi.csv")
    last = table.query("n == 30 and epoch == 4")
    assert last.value.tolist() == pytest.approx(np.mean(values, 0))
    assert last.stderr.tolist() == pytest.approx(stats.sem(values))
    assert list(last.high - last.value) == pytest.approx(stats.t(1).ppf(0.975) * stats.sem(values))
    for name, rows in {"against_n": "epoch == 4", "against_epoch": "n == 30"}.items():
        ax = made.figures[name].axes[0]
        f_cmi = table.query(f"quantity == 'f_cmi' and {rows}")
        assert curves(ax)["f-CMI"] == pytest.approx(f_cmi.value.tolist())
        assert error_bars(ax, "f-CMI") == pytest.approx(list((f_cmi.high - f_cmi.low) / 2))
        floor = next(line for line in ax.lines if line.get_linestyle() == ":")
        assert floor.get_ydata().tolist() == pytest.approx(f_cmi.floor.tolist())


@pytest.mark.parametrize(
    ("change", "rows"), [({"n": 10}, 1), ({"n": 30}, 2), ({"n": 10, "masks": 16}, 2)], ids=str
)
def test_entries_that_go_on_to_other_n_share_their_curves(made, tmp_path, change, rows):
    shutil.copytree(made.folder / "results" / "cache", tmp_path / "results" / "cache")
    settings = study(n=30)
    settings["cmi"]["more"] = settings["cmi"]["toy"] | {"supersamples": 1} | change
    lab = Lab(tmp_path, settings)
    with saved_figures() as figures:
        compute(lab.plan().reports["cmi"])
    axes = figures["against_n"].axes
    f_cmi = lab.table("cmi/cmi.csv").query("quantity == 'f_cmi' and epoch == 4")
    expected = f_cmi.sort_values("n") if rows == 1 else f_cmi[:1]
    assert len(axes) == 3 * rows
    assert curves(axes[0])["f-CMI"] == pytest.approx(expected.value.tolist())


def test_more_masks_and_supersamples_reuse_the_runs(made):
    plan = made.plan(cmi={"toy": {"masks": 21, "supersamples": 3, "n": 30}})
    done = [job.path.exists() for job in plan.targets["cmi"].reads]
    assert done == ([True] * 4 + [False]) * 2 + [False] * 5


def test_a_job_resumes_in_the_middle_of_a_run(made, lab, monkeypatch):
    monkeypatch.setattr("genbounds.engine.cache.checkpoint.SHARE_OF_TIME", math.inf)
    monkeypatch.setattr("genbounds.families.cmi.stages.EXAMPLES_PER_ROUND", 60)
    job = lab.write(study(n=30)).plan(checkpoint_seconds=0).targets["cmi"].reads[0]
    rounds = []

    def advance(self, index, original=MaskedRuns.advance):
        rounds.append(index)
        if rounds == [0, 1, 2, 3]:
            raise KeyboardInterrupt
        return original(self, index)

    monkeypatch.setattr(MaskedRuns, "advance", advance)
    with pytest.raises(KeyboardInterrupt):
        compute(job)
    compute(job)
    assert rounds == [0, 1, 2, 3, *range(3, 10)]
    np.testing.assert_equal(job.read("predictions"), made.jobs[0].read("predictions"))
