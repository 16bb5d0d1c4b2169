"""The cached stages against the dense oracle and the Python API."""

import numpy as np
import pandas as pd
import pytest
import torch

from genbounds import estimate_bounds, load_cell
from genbounds.core.data.pool import assign
from genbounds.engine.stages.load_artifacts import load_pool
from genbounds.families.extensions.targets import corollaries_table
from genbounds.families.sgd.formulas import audit
from genbounds.families.sgd.stages.audit import audit_table
from genbounds.families.sgd.stages.load_split import load_split, trained_models
from genbounds.families.sgd.targets import bounds_table
from lab import BASE, cells_of, compute, study
from oracle import Dense, perturbation, root

CPU, CAP = torch.device("cpu"), 12 * np.log(3)
SMALL = {"width": 2, "splits": 3, "tolerance": 1e-5}


def computed(plan, target="tables"):
    compute(*plan.targets[target].reads)
    return plan.reports[target].settings.report


def test_rows_equal_the_api_on_the_loaded_cell(lab):
    table = bounds_table(
        computed(lab.write(study(weight_scale=2, label_noise=0.2, **SMALL)).plan())
    )
    cell = load_cell(lab.folder / "results", table.cell_id[0])
    names = ("validation", "probe", "test", "steps", "update_variance")
    again = estimate_bounds(
        cell.models, cell.train_sets, tolerance=1e-5, **{n: getattr(cell, n) for n in names}
    )
    assert again.low.isna().tolist() == list(again.bound.str.startswith("wang_mao"))
    again = again.drop(columns=again.filter(regex="stderr|low|high"))  # v came without its error
    again = again[["kind", "value", *again.loc[:, "bound":]]]
    pd.testing.assert_frame_equal(table[again.columns], again, rtol=1e-4, atol=0)
    assert [len(curve["loss"]) for curve in cell.curves] == [4, 4, 4]
    assert cell.loss(cell.models[0], cell.test) == pytest.approx(
        Dense(cell.models[0], cell.test, CAP).loss(Dense(cell.models[0], cell.test).w).item(),
        rel=1e-5,
    )
    with pytest.raises(ValueError, match="did you mean 'tiny_mlp"):
        load_cell(lab.folder / "results", table.cell_id[0][1:])


def test_scaling_is_the_last_update(lab):
    ids = bounds_table(computed(lab.write(study({"weight_scale": [3]}, **SMALL)).plan())).cell_id
    plain, scaled = (load_cell(lab.folder / "results", name) for name in ids.unique())
    weights = torch.stack([Dense(model, plain.test).w for model in plain.models])
    assert torch.allclose(Dense(scaled.models[1], plain.test).w, 3 * weights[1])
    assert scaled.steps == plain.steps + 1
    added = scaled.update_variance - plain.update_variance
    assert added == pytest.approx((2 * weights).var(0).sum().item(), rel=1e-5)


def dense_corollary(jobs, lam):
    """The terms of a cell, with each corollary's ingredients spelt out."""
    cell, k = jobs.cell, jobs.cell.splits
    pool = load_pool(jobs.traces[0].input("data").path)
    models = [next(trained_models([job.path], cell, pool, {}, CPU)) for job in jobs.trainings]
    validation, probe, _ = pool.held_out_sets(cell, CPU)
    weights, terms = torch.stack([Dense(model, probe).w for model in models]), []
    for i in range(k):
        indices = torch.from_numpy(jobs.trainings[i].read()["indices"])
        centre, factor = (weights[:k].sum(0) - weights[i]) / (k - 1), (CAP / 2) ** 2 / len(indices)
        if cell.design == "individual":
            indices, factor = indices[cell.index, None], (CAP / 2) ** 2
        elif cell.design == "supersample":
            probe, factor = pool.training(assign(cell, 120, i).unselected, cell, CPU), 4 * factor
        elif cell.design == "prior":
            indices, centre, factor = indices[len(indices) // 2 :], weights[k + i], 2 * factor
        S = pool.training(indices, cell, CPU)
        moved = perturbation(models[i], centre, S, validation, probe, CAP, factor, lam)
        tau = Dense(models[i], S, CAP).trace() - Dense(models[i], probe, CAP).trace()
        terms.append([*moved, (weights[i] - centre).square().sum().item(), tau])
    r2, moved_tau, penalty, nu2, tau = np.mean(terms, 0)
    return factor, r2, abs(moved_tau), penalty, nu2, abs(tau)


def test_each_corollary_equals_the_dense_oracle(lab):
    extensions = {"base": BASE | SMALL, "indices": 2, "clip_norm": 1, "rates": {"sizes": [2, 3]}}
    plan = lab.write({"preset": "custom", "lambdas": [3], "extensions": extensions}).plan()
    cells = computed(plan, "extensions").contents.cells
    table = corollaries_table(cells).set_index(["result", "bound"]).value
    assert len(table) == 10
    for result in table.index.unique(0):
        terms = [dense_corollary(jobs, 3) for jobs in cells if jobs.sweeps == [result]]
        factor, r2, moved_tau, penalty, nu2, tau = np.mean(terms, 0)
        right = penalty + root(factor, r2, moved_tau), root(factor, nu2, tau)
        ours = table[result, "omniscient"], table[result, "unperturbed"]
        assert ours == pytest.approx(right, rel=1e-3), result


def test_audit_equals_the_dense_oracle(lab, monkeypatch):
    monkeypatch.setattr(audit, "QUADRATURE_NODES", 100)
    report = computed(lab.write(study(top={"lambdas": [10]}, **SMALL)).plan(), "audit")
    row = audit_table(report.contents.audited).query("lam == 10").iloc[0]
    splits = [load_split(job, CPU) for job in report.contents.audited["toy"].audits]
    weights, terms = torch.stack([s.network.weights().double() for s in splits]), []
    factor = (CAP / 2) ** 2 / 40
    for i, s in enumerate(splits):
        model, others = s.network.model, weights[torch.arange(3) != i]
        S, Q, g = (
            Dense(model, s.train),
            Dense(model, s.probe),
            Dense(model, s.validation).gradient(),
        )
        H, m, alpha = S.hessian(), others.mean(0), 20 * root(factor, 1, S.trace())
        values, vectors = torch.linalg.eigh(H - Q.hessian())
        absolute, nu = vectors * values.abs() @ vectors.T, S.w - m
        penalty = nu @ (absolute - S.hessian(m) + Q.hessian(m)) @ nu
        penalty += g @ absolute @ g / alpha**2 - g @ g / alpha
        tau = perturbation(model, m, s.train, s.validation, s.probe, CAP, factor, 10)[1]
        Js = [
            S.gradient() - Dense(model, s.validation.rows(slice(h, None, 2))).gradient()
            for h in (0, 1)
        ]
        a, b = (
            torch.linalg.solve(H + alpha * torch.eye(len(H)), H @ (S.w - w) - J)
            for w, J in zip(others, Js, strict=True)
        )
        terms.append([penalty, ((H @ nu).square().sum() + g @ g) / alpha**2, abs(tau), tau, a @ b])
    penalty, trajectory, absolute_tau, tau, unbiased = torch.tensor(terms).mean(0).tolist()
    assert row.equation_2 == pytest.approx(
        penalty + root(2 * factor, trajectory, absolute_tau), rel=1e-2
    )
    assert row.unbiased == pytest.approx(
        row.penalty + root(factor, max(unbiased, 0), tau), rel=1e-3
    )


def test_measured_flatness_is_second_order_for_small_noise_on_a_smooth_net(lab, monkeypatch):
    monkeypatch.setattr(audit, "NOISE_PAIRS", 400)
    job = cells_of(lab.write(study(activation="tanh")).plan())[0].traces[0]
    compute(job)
    split = load_split(job, CPU)
    second_order = 1e-5 * Dense(split.network.model, split.train).trace() / 2
    assert audit.noise_rise(split, split.network, 1e-5, False) == pytest.approx(
        second_order, rel=0.1
    )


def test_the_audit_shows_where_float32_addition_leaves_only_rounding(lab):
    table = audit_table(computed(lab.write(study(**SMALL)).plan(), "audit").contents.audited)
    rows = table[table.bound == "omniscient"].set_index("lam")
    assert rows.trajectory_float32[1e3] == pytest.approx(rows.trajectory[1e3], rel=1e-2)
    assert rows.trajectory[1e9] == pytest.approx(rows.trajectory[1e6] / 1000, rel=1e-2, abs=0)
    assert rows.trajectory_float32[1e9] > 10 * rows.trajectory[1e9]
