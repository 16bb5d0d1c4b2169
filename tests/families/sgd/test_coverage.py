"""The 95% intervals, on a problem whose truth is known. Run with -s to see the rates."""

from collections import defaultdict

import numpy as np
import pytest
from scipy.stats import kendalltau

from genbounds.families.sgd.formulas.optimum import resample
from genbounds.report.statistics import kendall_interval, percentile_interval
from simulation import Learner, Sample

pytestmark = pytest.mark.long

STUDIES = 300
# Some neighbours are far closer than the noise, where a rank correlation is hardest to cover.
LEARNERS = [Learner(fit) for fit in (0.5, 0.502, 0.53, 0.6, 0.602, 0.9)]
RANK_DRAWS = 200


def statistics(cells):
    """The kinds of statistic that the claims use. `cells` hold true values or draws."""

    def column(bound, name):
        return np.stack([cell[bound][name] for cell in cells], -1)

    found = {
        f"{bound}: {name}": values
        for bound, columns in cells[0].items()
        for name, values in columns.items()
        if name != "penalty" or bound == "omniscient"
    }
    gap = column("omniscient", "cross_gap")
    value = column("omniscient", "value")
    population = np.median(column("neu_isotropic_pop", "flatness"), -1)
    found["difference of two gaps"] = gap[..., 2] - gap[..., 0]
    found["difference of two bounds"] = value[..., 2] - value[..., 0]
    found["mean excess / mean gap"] = column("omniscient", "excess").mean(-1) / gap.mean(-1)
    found["median A"] = np.median(column("neu_isotropic", "trajectory"), -1)
    found["ratio of median B"] = population / np.median(column("neu_isotropic", "flatness"), -1)
    ranked = {
        "τ(gap, setting)": (gap, np.arange(len(cells))),
        "τ(value, gap)": (value, gap),
        "τ(gap + excess, gap)": (gap + column("omniscient", "excess"), gap),
    }
    return found, ranked


def measured(sample, learner):
    ensemble, bounds = learner.measure(sample)
    return {bound.name: resample(ensemble.terms(bound)) for bound in bounds}


@pytest.mark.parametrize("splits", [4, 6])
def test_intervals_cover_the_truth(splits):
    truths, true_ranks = statistics([learner.truth(splits) for learner in LEARNERS])
    truths |= {name: kendalltau(*pair).statistic for name, pair in true_ranks.items()}
    rng = np.random.default_rng(0)
    intervals = defaultdict(list)
    for _ in range(STUDIES):
        sample = Sample(rng, splits)
        found, ranked = statistics([measured(sample, learner) for learner in LEARNERS])
        for name, draws in found.items():
            intervals[name].append(percentile_interval(draws))
        for name, (a, b) in ranked.items():
            intervals[name].append(kendall_interval(a[:RANK_DRAWS], b[:RANK_DRAWS]))

    for name, truth in truths.items():
        estimates, lows, highs = np.transpose(intervals[name])
        coverage = np.mean((lows - 1e-12 <= truth) & (truth <= highs + 1e-12))
        width = np.median(highs - lows) / (2 * 1.96 * estimates.std())
        print(f"{splits} splits, {name}: covered {coverage:.1%}, {width:.2f} of the ideal width")
        assert coverage >= 0.9, name
        # An interval could cover by being useless.
        assert name in true_ranks or width < 3, name


def test_pairing_cancels_the_noise_that_two_cells_share():
    sample = Sample(np.random.default_rng(0), 6)
    first, second = (measured(sample, Learner(fit, jitter=0))["omniscient"] for fit in (0.5, 0.51))
    alone = percentile_interval(first["value"])
    difference = percentile_interval(second["value"] - first["value"])
    assert 0 < difference.low < difference.high < (alone.high - alone.low) / 5


@pytest.mark.parametrize("splits", [3, 6])
def test_standard_errors_match_the_spread_over_fresh_data(splits):
    rng = np.random.default_rng(0)
    rows = []
    for _ in range(STUDIES):
        ensemble, bounds = Learner(0.5, kept=0.3).measure(Sample(rng, splits))
        rows.append(ensemble.row(bounds[-1]))
    for column in ("cross_gap", "excess", "trajectory"):
        spread = np.std([row[column] for row in rows])
        reported = np.mean([row[f"{column}_stderr"] ** 2 for row in rows]) ** 0.5
        print(f"{splits} splits, {column}: the error is {reported / spread:.2f} of the spread")
        assert 0.85 < reported / spread < 1.6, column


def test_two_splits_do_not_make_a_variance_look_certain():
    rng = np.random.default_rng(0)
    truth = Learner(0.5).truth(2)["neu_isotropic"]["trajectory"]
    draws = [measured(Sample(rng, 2), Learner(0.5))["neu_isotropic"] for _ in range(50)]
    intervals = [percentile_interval(one["trajectory"]) for one in draws]
    assert np.mean([low <= truth <= high for _, low, high in intervals]) >= 0.9


def test_the_first_draw_is_the_row_itself():
    ensemble, bounds = Learner(0.5).measure(Sample(np.random.default_rng(0), 2))
    for bound in bounds:
        row = ensemble.row(bound)
        for column, draws in resample(ensemble.terms(bound)).items():
            assert draws[0] == pytest.approx(row[column], rel=1e-12)
            assert np.isfinite(draws).all()
