"""How many masks the supersample bounds need, and whether one supersample's intervals cover."""

import numpy as np
import pandas as pd
import pytest

from coverage_table import printed, scores
from genbounds import supersample_bounds
from genbounds.core.errors import InputError
from genbounds.core.intervals import Estimate
from genbounds.families.cmi.formulas import Outcomes, bounds
from genbounds.families.cmi.quantities import FEWEST_MASKS
from lab import BASE


def memoriser(runs, n, error, seed=0):
    """Right on what it trained on, and wrong on that share of the rest."""
    rng = np.random.default_rng(seed)
    masks = rng.integers(2, size=(runs, n))
    is_wrong = (masks[..., None] != [0, 1]) & (rng.random((runs, n, 2)) < error)
    return masks, is_wrong.astype(int), np.zeros((n, 2), int)


def shares_of_the_limit(runs, error):
    def values(runs, n):
        masks, predictions, labels = memoriser(runs, n, error)
        return pd.Series(bounds(Outcomes(predictions, labels).against(masks)))

    return values(runs, 20_000) / values(2000, 200)


def test_the_fewest_masks_are_where_the_worst_shortfall_comes_within_five_per_cent():
    enough = min(shares_of_the_limit(FEWEST_MASKS, error).min() for error in (0.5, 0.9, 1))
    assert shares_of_the_limit(FEWEST_MASKS - 2, 1).min() < 0.95 < enough


@pytest.mark.parametrize("error", [0.02, 0.5, 0.9, 1])
def test_no_bound_is_below_a_memorisers_gap(error):
    table = supersample_bounds(*memoriser(FEWEST_MASKS, 2000, error))
    assert table.measured.tolist() == pytest.approx([error] * 8, abs=0.01)
    assert (table.value >= table.measured).all()


@pytest.mark.parametrize("runs", [2, 3, FEWEST_MASKS - 1])
def test_fewer_masks_are_refused_however_often_they_are_repeated(runs, lab):
    masks, predictions, labels = memoriser(runs, 100, 0.9)
    for times in (1, 15):
        with pytest.raises(InputError, match=f"only {runs} different masks"):
            supersample_bounds(masks.repeat(times, 0), predictions.repeat(times, 0), labels)
    with pytest.raises(InputError, match=rf"cmi\.toy\.masks: {runs} are too few"):
        lab.write({"preset": "custom", "cmi": {"toy": {"base": BASE, "masks": runs}}}).plan()


def nearest_mean(rng, n, runs=30, features=20):
    """Its runs are good or bad for all pairs at once, as a real learner's are."""
    labels = rng.integers(2, size=(n, 2))
    x = rng.normal(size=(n, 2, features)) + 0.25 * (2 * labels[..., None] - 1)
    masks = rng.integers(2, size=(runs, n))
    signed = x * (2 * labels[..., None] - 1)
    weights = signed[np.arange(n), masks].mean(1) + 0.1 * rng.normal(size=(runs, features))
    return masks, (np.einsum("rd,nmd->rnm", weights, x) > 0).astype(int), labels


def nearest_neighbour(rng, n, runs=30):
    """A pair decides its neighbours' predictions, so the pairs are far from independent."""
    x = rng.normal(size=(2 * n, 2))
    y = (x[:, 0] + 0.5 * rng.normal(size=2 * n) > 0).astype(int)
    masks = rng.integers(2, size=(runs, n))
    distances = np.square(x[:, None] - x).sum(2)
    guesses = [y[rows][distances[:, rows].argmin(1)] for rows in 2 * np.arange(n) + masks]
    return masks, np.reshape(guesses, (runs, n, 2)), y.reshape(n, 2)


def half_memoriser(rng, n):
    return memoriser(30, n, 0.5, rng)


@pytest.mark.slow
@pytest.mark.parametrize("n", [50, 300])
@pytest.mark.parametrize("learner", [nearest_mean, nearest_neighbour, half_memoriser])
def test_the_intervals_of_one_supersample_cover(learner, n):
    rng = np.random.default_rng(0)
    trials = pd.concat(supersample_bounds(*learner(rng, n)) for _ in range(200))
    found = {}
    for name, rows in trials.groupby("quantity", sort=False):
        found[name] = scores(Estimate.in_columns(rows))
        found[rows.about.iloc[0]] = scores(Estimate.in_columns(rows, "measured"))
    table = printed(found)
    assert len(table) == 10 and table.coverage.min() >= 0.9
    assert table.width.median() <= 2
