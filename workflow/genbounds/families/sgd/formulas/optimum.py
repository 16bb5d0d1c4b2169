"""Evaluates the form that every SGD bound takes (Appendix B.7), and its uncertainty.

    A = sqrt(R² v / n)      B = T |τ| / 2      σ* = (A / 2B)^(1/3)
    value = P + A/σ* + σ*² B = P + (3/2) (R² T v |τ| / n)^(1/3)

v is the variance per step, τ a Hessian trace and P the penalty. Each is a mean over k splits and
over the probe set. `optimal_bound` carries their errors to one bound by the delta method, and
`resample` draws them jointly, so that bounds and cells can be compared.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from genbounds.core.digest import subseed
from genbounds.core.intervals import UNKNOWN, Error, Estimate, error_of_mean
from genbounds.families.sgd.records import Spread, Terms

BLOCKS = 32
DRAWS = 2000
STORED_DIGITS = 5
"""The significant digits that are stored of a split's or a block's share of an error."""
LARGEST_EXPONENT = 50
"""A cap that keeps the draws finite with two splits, whose weights have Cauchy tails."""


@dataclass(frozen=True)
class Sampled:
    """A mean over models and over the held-out examples that they all share.

    `per_example` has a row for each model, which may be off by a constant.
    """

    per_model: np.ndarray
    per_example: np.ndarray | float = 0.0
    has_error: bool = True
    """False if the spread of `per_model` says nothing about the mean's error."""

    @classmethod
    def difference(cls, train: np.ndarray, held_out: np.ndarray) -> "Sampled":
        """Forms train_i − mean_e held_out_ie."""
        return cls(train - held_out.mean(1), -held_out)

    @classmethod
    def absolute_difference(cls, train: np.ndarray, held_out: np.ndarray) -> "Sampled":
        """Forms |train_i − mean_e held_out_ie|, as the authors' code does."""
        signs = np.sign(train - held_out.mean(1))
        return cls.difference(signs * train, signs[:, None] * held_out)

    def __add__(self, other: "Sampled") -> "Sampled":
        return Sampled(
            self.per_model + other.per_model,
            self.per_example + other.per_example,
            self.has_error and other.has_error,
        )

    def __neg__(self) -> "Sampled":
        return -1 * self

    def __sub__(self, other: "Sampled") -> "Sampled":
        return self + -other

    def __rmul__(self, factor: float) -> "Sampled":
        return Sampled(factor * self.per_model, factor * self.per_example, self.has_error)

    @property
    def mean(self) -> float:
        return float(self.per_model.mean())

    @property
    def split_error(self) -> Error:
        """The error from the spread across models, as if the held-out examples were fixed."""
        return error_of_mean(self.per_model) if self.has_error else UNKNOWN

    @property
    def held_out_error(self) -> Error:
        """The error from the held-out examples, by a two-way random-effects model.

        The interaction of models and examples is left out, since `split_error` holds it.
        """
        table = np.atleast_2d(self.per_example)
        k, m = table.shape
        if m == 1:
            return Error(0.0, 1)
        interaction = (table - table.mean(0)).var(1, ddof=1).sum() / (k - 1)
        return Error(math.sqrt(max(table.mean(0).var(ddof=1) - interaction / k, 0) / m), m - 1)

    @property
    def stderr(self) -> float:
        return math.hypot(self.split_error.stderr, self.held_out_error.stderr)

    def estimate(self, value: float | None = None) -> Estimate:
        """Returns the mean with its interval, or another value that has the same error."""
        value = self.mean if value is None else value
        return Estimate.of(value, self.split_error, self.held_out_error)


def optimal_bound(
    variance: Sampled, trace: Sampled, penalty: Sampled, factor: float, steps: int
) -> dict[str, float]:
    """Evaluates the bound and its terms at σ*. Where A or B is 0, σ* and the value are limits."""
    A = math.sqrt(factor * variance.mean)
    B = steps * abs(trace.mean) / 2
    value, spread = linearised(variance, trace, penalty, factor, steps)
    estimate = spread.estimate(value)
    return {
        **(estimate if penalty.per_model.any() else estimate.nonnegative()).columns(),
        **trajectory_term(variance, factor).columns("trajectory"),
        **(steps / 2 * trace).estimate(B).nonnegative().columns("flatness"),
        **penalty.estimate().columns("penalty"),
        "sigma2": (A / (2 * B)) ** (2 / 3) if B > 0 else math.inf if A > 0 else 0.0,
        "split_stderr": spread.split_error.stderr,
    }


def linearised(
    variance: Sampled, trace: Sampled, offset: Sampled, factor: float, steps: int
) -> tuple[float, Sampled]:
    """Returns the value offset + root, and a mean that has its error by the delta method.

    If the variance has no error, neither has the value, unless the whole root is smaller than the
    offset's error.
    """
    root, in_v, in_tau = root_and_slopes(variance.mean, trace.mean, trace.stderr, factor * steps)
    if not root > 0:
        return offset.mean + root, offset
    if root < offset.stderr:
        variance = replace(variance, has_error=True)
    return offset.mean + root, offset + in_v * variance + in_tau * trace


def root_and_slopes(v: float, tau: float, tau_stderr: float, scale: float) -> tuple[float, ...]:
    """Returns the root (3/2) (R² T v |τ| / n)^(1/3) and its slopes in v and τ.

    `scale` is R² T / n. A cube root is infinitely steep at 0, so its slope in τ is taken no nearer
    to 0 than τ's own standard error.
    """
    root = 1.5 * math.cbrt(scale * v * abs(tau))
    if not root > 0:
        return root, 0, 0
    flattening = math.cbrt(abs(tau) / max(abs(tau), tau_stderr)) ** 2
    return root, root / (3 * v), root / (3 * tau) * flattening


def trajectory_term(variance: Sampled, factor: float) -> Estimate:
    """Estimates A = sqrt(R² v / n)."""
    v = variance.mean
    A = math.sqrt(factor * v)
    return ((A / (2 * v) if v > 0 else 0) * variance).estimate(A).nonnegative()


def information_factor(cap: float, n: int) -> float:
    """Returns R²/n. A loss in [0, cap] is R-sub-Gaussian with R = cap/2."""
    return (cap / 2) ** 2 / n


def variance_terms(deviations: np.ndarray) -> Sampled:
    """Estimates the variance across k models (divisor k − 1) from each ‖x_i − others' mean‖²."""
    k = len(deviations)
    return jackknifed(deviations * (k - 1) / k)


def jackknifed(terms: np.ndarray) -> Sampled:
    """Turns squared distances to the other models' mean into jackknife pseudo-values.

    The terms share that mean, so their raw spread is too small. Two models are equally far from
    each other, so their terms have no spread at all.
    """
    k = len(terms)
    pseudo_values = terms.mean() + (terms - terms.mean()) * (k - 1) / max(k - 2, 1)
    return Sampled(pseudo_values, has_error=k > 2)


class Growth(NamedTuple):
    """The factors by which to multiply a study's splits, probe examples and seeds in resampling."""

    splits: int = 1
    probes: int = 1
    seeds: int = 1


AS_RUN = Growth()


def resample(terms: Terms, growth: Growth = AS_RUN) -> dict[str, np.ndarray]:
    """Returns a row's columns: first as measured, then in each of the DRAWS paired draws.

    A draw gives each split, and each of BLOCKS fixed blocks of the probe set, a Gaussian weight.
    Those weights move all the means of all bounds and cells, so noise that two results share
    cancels in their difference.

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


def spread_of(sampled: Sampled) -> Spread:
    """Reduces a mean to what each split and each block adds to its error."""
    per_example = np.atleast_2d(sampled.per_example).mean(0)
    return Spread(
        mean=sampled.mean,
        splits=_shares(sampled.per_model, len(sampled.per_model)),
        blocks=_shares(per_example, min(BLOCKS, len(per_example))),
    )


def _shares(values: np.ndarray, groups: int) -> list[float]:
    """Returns each group's share of the error. Their squares add up to the mean's variance."""
    if groups < 2:
        return []
    sums = [group.sum() for group in np.array_split(values - values.mean(), groups)]
    scale = math.sqrt(groups / (groups - 1)) / len(values)
    return [float(f"{scale * total:.{STORED_DIGITS}g}") for total in sums]


def mean_over_seeds(seeds: Sequence[Terms], times: int = 1) -> Terms:
    """Averages cells that differ only in their seed, with the error of `times` as many seeds.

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


def _draws(spread: Spread, growth: Growth) -> np.ndarray:
    draws = np.full(1 + DRAWS, spread.mean)
    if spread.splits:
        draws[1:] += _weights("splits", len(spread.splits), growth.splits) @ spread.splits
    if spread.blocks:
        draws[1:] += _weights("blocks", len(spread.blocks), growth.probes) @ spread.blocks
    return draws


def _positive_draws(spread: Spread, growth: Growth) -> np.ndarray:
    """Draws a variance on the log scale, so that it stays positive."""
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
    """Draws the weights of `count` splits or blocks, which are the same for every cell.

    That is also right for cells with different data: their shares are then uncorrelated.
    With `times` as many, a mean's error shrinks by √times, and is better known.

    A spread taken from k splits is itself uncertain. So a draw's weights are divided by one
    √(χ²/dof), which gives any weighted sum of the means Student's distribution, not the normal one.
    """
    generator = np.random.default_rng(subseed(0, "resampling", unit, count))
    normal = generator.normal(size=(DRAWS, count))
    freedom = times * count - 1
    chi_squared = generator.chisquare(freedom, size=(DRAWS, 1))
    return normal / np.sqrt(times * chi_squared / freedom)
