"""Each verdict, on made-up results in which its claim holds and on some in which it fails."""

import itertools
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from genbounds.families.sgd.cell_settings import Cell
from genbounds.families.sgd.figures import claims
from genbounds.families.sgd.figures.claims import Evidence
from genbounds.families.sgd.figures.claims_page import (
    Forecast,
    claims_page,
    findings,
    forecast_text,
    forecasts,
)
from genbounds.families.sgd.figures.tables import with_terms
from genbounds.families.sgd.formulas.optimum import Growth, Sampled, resample, spread_of
from genbounds.families.sgd.records import Spread, Terms
from genbounds.families.sgd.summaries.summary import (
    BoundRow,
    Keys,
    NoiseCurve,
    PlacedCell,
    Results,
    Summary,
)

CIFAR10 = {"dataset": "cifar10", "model": "resnet", "width": 1}
MNIST = {"dataset": "mnist", "model": "mlp", "width": 512}
SWEEPS = {
    "cifar10/base": {"seed": [0]},
    "cifar10/grid": {"lr": [0.01, 0.02], "batch_size": [30, 60, 120]},
    "cifar10/data_usage": {"data_usage": [0.25, 0.5]},
    "cifar10/label_noise": {"label_noise": [0.25, 0.5]},
    "cifar10/width": {"width": [0.25, 0.5]},
    "cifar10/depth": {"depth": [0.5, 2]},
    "cifar10/weight_decay": {"weight_decay": [1e-4, 1e-3]},
    "mnist/weight_scale": {"loss": ["capped", "filtered"], "weight_scale": [0.5, 2, 3]},
}


@dataclass(frozen=True)
class World:
    """By default, all is as the paper says. Each field can break one claim."""

    proposition_1_exponent: float = -1
    proposition_2_exponent: float = 0
    trajectory_exponent: float = 0.1
    trajectory_order: float = 1e-8
    population_ratio: float = 1000
    flatness: float = 1
    excess: float = 0.01
    penalty_share: float = 1
    reversed_in: str = ""
    """The sweep in which Theorem 2 goes against the gap."""
    baselines_follow_decay: bool = False
    scale_exponent: float = 1
    with_validation_set: float = 30
    """Proposition 2's full form at the largest noise, over the gap."""
    noise: float = 1e-6
    train_accuracy: float = 1

    def gap(self, cell):
        rising = cell.batch_size / 100 + cell.lr + cell.label_noise + cell.depth / 10
        rising += cell.width / 1000 + 100 * cell.weight_decay
        gap = rising / cell.data_usage * cell.weight_scale**self.scale_exponent
        return gap - 1.5 * (cell.loss == "filtered")

    def rows(self, cell, sweep, position):
        gap = self.gap(cell)
        batch = cell.batch_size / 60
        decay = 1 + 1000 * cell.weight_decay
        flatness = decay**3 if self.baselines_follow_decay else decay**-3
        second = 1e-2 * batch**self.proposition_2_exponent
        ours = self.trajectory_order * (batch * cell.lr / 0.01) ** self.trajectory_exponent
        excess = self.excess * gap
        if sweep == self.reversed_in:
            excess -= 2 * gap
        terms = {
            "wang_mao": (batch**self.proposition_1_exponent, flatness, 0, -gap),
            "neu_isotropic": (second, flatness, 0, -gap),
            "neu_isotropic_pop": (second, self.population_ratio * flatness, 0, -gap),
            "omniscient": (ours, self.flatness, self.penalty_share * gap, excess),
        }
        rows = [self.row(name, *values, gap, position) for name, values in terms.items()]
        numbers = {"value": gap, "low": 0.9 * gap, "high": 1.1 * gap, "cross_gap": gap}
        exact = {"neu_isotropic_exact": None, "omniscient_exact": 1e9}
        return rows + [
            BoundRow(bound=name, lam=lam, converged=True, numbers=numbers)
            for name, lam in exact.items()
        ]

    def curve(self, cell):
        full = np.array([self.with_validation_set, 100]) * self.gap(cell)
        columns = {"noise": [9, 1], "full": full, "full_low": 0.9 * full, "full_high": 1.1 * full}
        return NoiseCurve(
            bound="neu_isotropic_exact", columns=pd.DataFrame(columns).to_dict("list")
        )

    def row(self, name, trajectory, flatness, penalty, penalty_less_gap, gap, position):
        rng = np.random.default_rng(position)

        def spread(mean):
            """Each mean's noise lies in its own direction, so that pairing does not cancel it."""
            shares = self.noise * mean * rng.normal(size=32) / np.sqrt(32)
            return Spread(mean=mean, splits=[], blocks=shares.tolist())

        terms = Terms(
            factor=1,
            steps=1,
            variance=spread(trajectory**2),
            trace=spread(2 * flatness),
            penalty=spread(penalty),
            penalty_less_gap=spread(penalty_less_gap),
            cross_gap=spread(gap),
        )
        numbers = {column: draws[0] for column, draws in resample(terms).items()}
        lam = 1e9 if name == "omniscient" else None
        return BoundRow(bound=name, lam=lam, converged=True, numbers=numbers, terms=terms)

    def table(self, sweeps=SWEEPS, cifar10=CIFAR10):
        cells = []
        for sweep, lists in sweeps.items():
            for values in itertools.product(*lists.values()):
                base = MNIST if sweep.startswith("mnist") else cifar10
                cell = Cell(**base | dict(zip(lists, values, strict=True)))
                summary = Summary(
                    cell_id=f"cell {len(cells)}",
                    keys=Keys(stages={}),
                    packages={},
                    settings=cell.coordinates(),
                    n=100,
                    steps=1,
                    diverged=False,
                    train_accuracy=self.train_accuracy,
                    bounds=self.rows(cell, sweep, len(cells)),
                    splits=[],
                    noise=[self.curve(cell)],
                )
                cells.append(PlacedCell(summary, [sweep], 0))
        return with_terms(Results(cells, "custom", "made up"))


def verdicts(found):
    return {claims.CLAIMS.index(one.claim) + 1: claims.verdict(one.tests) for one in found}


def verdict(number, table):
    claim = claims.CLAIMS[number - 1]
    return verdicts(findings(table, [claim])[0]).get(number, claims.NOT_TESTED)


@pytest.fixture(scope="module")
def as_the_paper_says():
    return World().table()


@pytest.mark.parametrize("number", range(1, len(claims.CLAIMS) + 1))
def test_each_claim_can_hold(as_the_paper_says, number):
    assert verdict(number, as_the_paper_says) == "holds"


@pytest.mark.parametrize(
    ("number", "change"),
    [
        (1, {"proposition_1_exponent": 1}),
        (2, {"reversed_in": "cifar10/grid"}),
        (3, {"excess": 0.06}),
        (3, {"excess": -0.06}),
        (4, {"trajectory_exponent": -0.1}),
        (5, {"proposition_2_exponent": -0.3}),
        (6, {"trajectory_order": 1e-13}),
        (7, {"population_ratio": 1.5}),
        (8, {"reversed_in": "cifar10/depth"}),
        (8, {"baselines_follow_decay": True}),
        (9, {"flatness": 1e-4}),
        (10, {"penalty_share": 1e-5}),
        (11, {"scale_exponent": -1}),
        (11, {"reversed_in": "mnist/weight_scale"}),
        (11, {"penalty_share": -1}),
        (12, {"with_validation_set": 1.01}),
    ],
    ids=str,
)
def test_each_claim_can_fail(number, change):
    assert verdict(number, World(**change).table()) == "fails"


def test_noise_leaves_a_claim_undecided():
    table = World(noise=30).table()
    assert [verdict(number, table) for number in (1, 2, 3)] == [claims.UNDECIDED] * 3


def test_a_claim_with_a_missing_sweep_holds_only_where_tested():
    table = World().table({"cifar10/depth": SWEEPS["cifar10/depth"]})
    assert verdict(8, table) == "holds where tested"
    assert verdict(1, table) == "not tested"


GRID = {"cifar10/grid": SWEEPS["cifar10/grid"]}


@pytest.mark.parametrize(
    "table",
    [
        lambda world: world.table(GRID, cifar10=MNIST),
        lambda world: world.table(GRID, cifar10=CIFAR10 | {"model": "cifar_cnn"}),
        lambda world: replace(world, train_accuracy=0.94).table(GRID),
    ],
    ids=["other data", "another model", "not fitted"],
)
def test_a_failure_outside_the_papers_regime_refutes_nothing(table):
    page = claims_page(table(World(excess=0.5)))
    on_paper, _, beyond = page.partition("## Beyond the paper")
    (untested,) = (line for line in on_paper.splitlines() if line.startswith("Not tested"))
    assert untested.endswith("claims 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12.")
    assert "fails" not in on_paper
    (line,) = (line for line in beyond.splitlines() if line.startswith("| 3. Theorem 2"))
    assert "fails" in line


def test_only_the_fitted_cells_of_a_grid_count():
    table = World().table(GRID)
    unfitted = table.batch_size == 120
    table.loc[unfitted, "train_accuracy"] = 0.9
    table.loc[unfitted, "terms"] = World(excess=1).table(GRID).terms[unfitted]
    on_paper, beyond = findings(table, [claims.CLAIMS[2]])
    assert (on_paper[0].tests[0].cells, verdicts(on_paper)) == (4, {3: "holds"})
    assert (beyond[0].tests[0].cells, verdicts(beyond)) == (6, {3: "fails"})


ONE_CELL = {"cifar10/grid": {"batch_size": [60]}}


def with_noisy_excess(excess, split_error=0, probe_error=0, **sizes):
    """One cell with four splits. The excess and its two errors are shares of the gap."""
    table = World(excess=excess, noise=0).table(ONE_CELL)
    (row,) = table.index[table.bound == "omniscient"]
    terms = table.terms[row]
    gap = terms.cross_gap.mean
    noisy = Spread(
        mean=excess * gap,
        splits=[gap * split_error / 2 * sign for sign in (1, -1) * 2],
        blocks=[gap * probe_error / np.sqrt(32) * sign for sign in (1, -1) * 16],
    )
    table.at[row, "terms"] = terms.model_copy(
        update={"penalty_less_gap": noisy, "trace": Spread(mean=0, splits=[], blocks=[])}
    )
    return table.assign(splits=4, **sizes)


@pytest.mark.parametrize("times", [1, 4, 64])
def test_a_grown_study_has_students_interval_for_its_size(times):
    evidence = Evidence(with_noisy_excess(0, split_error=0.1), "cifar10")
    (test,) = claims.tightness(evidence.grown(Growth(splits=times)))
    expected = stats.t.ppf(0.975, 4 * times - 1) * 0.1 / np.sqrt(times)
    assert (test.interval.high - test.interval.low) / 2 == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize(
    ("excess", "study", "expected"),
    [
        # Each estimate is 0.04 from an edge. With many splits, 2 × 0.1 / √f is below that from
        # f = 25. Seeds leave t at its 3 degrees of freedom, and 3.2 × 0.09 / √f is from f = 52.
        (0.01, {"split_error": 0.09}, [Growth(seeds=64), Growth(splits=32)]),
        (0.01, {"split_error": 0.09, "n": 3000}, [Growth(seeds=64), Growth(4, seeds=8)]),
        (0.01, {"split_error": 0.09, "n": 12_500}, [Growth(seeds=64)]),
        (0.01, {"probe_error": 0.05, "heldout_size": 1000}, [Growth(probes=8)]),
        (0.01, {"probe_error": 0.05}, []),  # all the held-out data is in use
        (0.01, {"split_error": 3}, []),  # it would take over 10,000 trainings
        (0.05, {"split_error": 0.1}, []),
    ],
)
def test_the_forecast_names_only_studies_that_can_be_run(excess, study, expected):
    evidence = Evidence(with_noisy_excess(excess, **study), "cifar10")
    assert forecasts(claims.CLAIMS[2], evidence) == [Forecast(one, "holds") for one in expected]


def test_the_seeds_of_a_forecast_do_decide_the_claim():
    """Each seed gets an estimate and errors of its own, around one true excess."""
    rng = np.random.default_rng(0)
    tables = []
    for seed in range(256):
        table = with_noisy_excess(0.01, seed=seed).assign(cell_id=f"cell {seed}")
        (row,) = table.index[table.bound == "omniscient"]
        terms = table.terms[row]
        splits = terms.cross_gap.mean * rng.normal(0.01, 0.18, 4)
        noisy = {"penalty_less_gap": spread_of(Sampled(splits))}
        table.at[row, "terms"] = terms.model_copy(update=noisy)
        tables.append(table)
    assert verdict(3, tables[0]) == claims.UNDECIDED
    (found,), _ = findings(pd.concat(tables, ignore_index=True), [claims.CLAIMS[2]])
    assert (found.tests[0].cells, claims.verdict(found.tests)) == (1, "holds")


def test_the_page_has_a_forecast_for_an_undecided_claim_alone():
    page = claims_page(with_noisy_excess(0.01, split_error=0.09))
    (line,) = (line for line in page.splitlines() if "If the estimates stayed" in line)
    assert line.startswith("Claim 3, on cifar10.")
    assert line.endswith("hold with 64 times the seeds, or hold with 32 times the splits.")


def test_a_forecast_does_not_speak_for_statistics_that_are_not_tested():
    text = forecast_text([Forecast(Growth(2, 4), claims.IN_PART)])
    assert "hold where tested with 2 times the splits and 4 times the probe examples" in text


@pytest.mark.parametrize("claim", [9, 10])
def test_a_small_lambda_is_shown_but_does_not_decide_a_claim_about_a_large_one(claim):
    holding = World().table()
    failing = World(trajectory_order=1, penalty_share=0).table().query("lam == lam").assign(lam=1.0)
    both = pd.concat([holding, failing], ignore_index=True)
    (found,), _ = findings(both, [claims.CLAIMS[claim - 1]])
    assert [test.verdict() for test in found.tests] == ["", "holds"]
    assert claims.verdict(found.tests) == "holds"


def test_a_factor_of_three_is_not_orders_of_magnitude():
    (found,), _ = findings(World(population_ratio=3).table(), [claims.CLAIMS[6]])
    assert claims.verdict(found.tests) == "fails"
