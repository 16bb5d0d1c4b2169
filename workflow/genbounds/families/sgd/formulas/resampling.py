"""Paired resampling: each draw reweights the splits and the probe examples once, for everything.

Every bound is a function of a few means over k splits and over the probe set. A draw gives each
split, and each of BLOCKS fixed blocks of the probe set, a Gaussian weight. Those weights move all
the means of all bounds and cells, so noise that two results share cancels in their difference.

A spread taken from k splits is itself uncertain. So a draw's weights are divided by one √(χ²/dof),
which gives any weighted sum of the means Student's distribution rather than the normal one.
"""

import math
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np

from genbounds.core.digest import subseed
from genbounds.families.sgd.formulas.optimum import Sampled
from genbounds.families.sgd.records import Spread, Terms

BLOCKS = 32
DRAWS = 2000
STORED_DIGITS = 5
"""Of a split's or a block's share of an error."""
LARGEST_EXPONENT = 50
"""Keeps the draws finite with two splits, whose weights have Cauchy's tails."""


class Growth(NamedTuple):
    """How many times a study's splits, probe examples and seeds to draw the noise of."""

    splits: int = 1
    probes: int = 1
    seeds: int = 1


AS_RUN = Growth()


def spread_of(sampled: Sampled) -> Spread:
    """Reduces a mean to what each split and each block adds to its error."""
    per_example = np.atleast_2d(sampled.per_example).mean(0)
    return Spread(
        mean=sampled.mean,
        splits=_shares(sampled.per_model, len(sampled.per_model)),
        blocks=_shares(per_example, min(BLOCKS, len(per_example))),
    )


def _shares(values: np.ndarray, groups: int) -> list[float]:
    """One number for each group of the values. Their squares add up to the mean's variance."""
    if groups < 2:
        return []
    sums = [group.sum() for group in np.array_split(values - values.mean(), groups)]
    scale = math.sqrt(groups / (groups - 1)) / len(values)
    return [float(f"{scale * total:.{STORED_DIGITS}g}") for total in sums]


def over_seeds(seeds: Sequence[Terms], times: int = 1) -> Terms:
    """The mean of cells that differ only in their seed, with the error of `times` as many.

    Each seed divides the data anew, so the errors of their splits are independent. But each probe
    set is a third of the same held-out examples, so a third of its variance does not average out.
    """
    kept_of_blocks = math.sqrt((len(seeds) * times + 2) / 3 / times)

    def mean(spreads: Sequence[Spread]) -> Spread:
        return Spread(
            mean=float(np.mean([one.mean for one in spreads])),
            splits=(np.mean([one.splits for one in spreads], 0) / math.sqrt(times)).tolist(),
            blocks=(np.mean([one.blocks for one in spreads], 0) * kept_of_blocks).tolist(),
        )

    names = [name for name, value in seeds[0] if isinstance(value, Spread)]
    means = {name: mean([getattr(terms, name) for terms in seeds]) for name in names}
    return seeds[0].model_copy(update=means)


def resample(terms: Terms, growth: Growth = AS_RUN) -> dict[str, np.ndarray]:
    """A row's columns: first as measured, then in each of the DRAWS draws.

    `flatness` keeps its sign, so it is negative in a draw in which the trace has crossed zero.
    """
    variance = _positive_draws(terms.variance, growth)
    trace = math.copysign(1, terms.trace.mean) * _draws(terms.trace, growth)
    # Taking |τ| here would keep the interval from reaching a true τ of zero.
    root = 1.5 * np.cbrt(terms.factor * terms.steps * variance * trace.clip(min=0))
    penalty = _draws(terms.penalty, growth)
    return {
        "value": penalty + root,
        "trajectory": np.sqrt(terms.factor * variance),
        "flatness": terms.steps * trace / 2,
        "penalty": penalty,
        "cross_gap": _draws(terms.cross_gap, growth),
        "excess": _draws(terms.penalty_less_gap, growth) + root,
    }


def _draws(spread: Spread, growth: Growth) -> np.ndarray:
    draws = np.full(1 + DRAWS, spread.mean)
    if spread.splits:
        draws[1:] += _weights("splits", len(spread.splits), growth.splits) @ spread.splits
    if spread.blocks:
        draws[1:] += _weights("blocks", len(spread.blocks), growth.probes) @ spread.blocks
    return draws


def _positive_draws(spread: Spread, growth: Growth) -> np.ndarray:
    """Moves the logarithm, so that a variance stays positive."""
    if spread.mean == 0:
        return np.zeros(1 + DRAWS)
    if len(spread.splits) == 2:
        # Two models show no error. The worst case is a variance along a single direction.
        generator = np.random.default_rng(subseed(0, "two models", spread.mean))
        return spread.mean / np.append(1, generator.chisquare(1, DRAWS))
    exponent = _draws(spread, growth) / spread.mean - 1
    return spread.mean * np.exp(exponent.clip(-LARGEST_EXPONENT, LARGEST_EXPONENT))


@cache
def _weights(unit: str, count: int, times: int) -> np.ndarray:
    """The weights of `count` splits or blocks in each draw, which are the same for every cell.

    That is also right for cells with different data: their shares are then uncorrelated.
    With `times` as many, a mean's error shrinks by √times, and is better known.
    """
    generator = np.random.default_rng(subseed(0, "resampling", unit, count))
    normal = generator.normal(size=(DRAWS, count))
    freedom = times * count - 1
    chi_squared = generator.chisquare(freedom, size=(DRAWS, 1))
    return normal / np.sqrt(times * chi_squared / freedom)
