"""Estimates with their standard errors and 95% confidence intervals.

The functions take arrays as well as numbers. An error that cannot be estimated is NaN, and so are
the ends of its interval.
"""

import math
from typing import Any, NamedTuple, Self

import numpy as np

LEVEL = 0.95
UNSEEN_LOSS_FACTOR = 3
"""Without a cap, a loss that a sample missed is taken to be at most this times its largest."""
PARTS = ("stderr", "low", "high")


class Error(NamedTuple):
    """One independent source of error, such as the models or the held-out examples."""

    stderr: Any
    freedom: float
    """The degrees of freedom of `stderr`: one less than the samples that it was taken from."""

    def half_width(self) -> Any:
        """Return the interval's half-width by Student's t. An error of 0 needs no `freedom`."""
        from scipy.special import stdtrit  # slow to import, and planning seldom needs it

        return np.where(self.stderr == 0, 0, stdtrit(self.freedom, (1 + LEVEL) / 2) * self.stderr)


UNKNOWN = Error(math.nan, 1)


class Estimate(NamedTuple):
    """A value with its standard error and the ends of its confidence interval."""

    value: Any
    stderr: Any = math.nan
    low: Any = math.nan
    high: Any = math.nan

    @classmethod
    def of(cls, value: Any, *errors: Error) -> Self:
        """Combine independent errors. Each gets its own t, and the half-widths add in squares.

        That keeps the level however the error is divided among the sources (Banerjee 1961). Welch's
        pooled degrees of freedom do not when a source has only one or two.
        """
        stderr = np.sqrt(sum(np.square(error.stderr) for error in errors))
        half_width = np.sqrt(sum(np.square(error.half_width()) for error in errors))
        return cls(value, stderr, value - half_width, value + half_width)

    @classmethod
    def of_mean(cls, samples: Any, *shared: Error) -> Self:
        """Average independent samples along the first axis, adding errors that they all share."""
        samples = np.asarray(samples, float)
        return cls.of(samples.mean(0), error_of_mean(samples), *shared)

    @classmethod
    def in_columns(cls, rows: Any, name: str = "value") -> Self:
        """Read an estimate from a table, or from one of its rows. A missing column gives NaN."""
        blank = rows[name] * math.nan
        return cls(*(rows.get(column, blank) for column in column_names(name)))

    def columns(self, name: str = "value") -> dict[str, Any]:
        return dict(zip(column_names(name), self, strict=True))

    def at(self, index: Any) -> Self:
        return type(self)(*(part[index] for part in self))

    def scaled(self, factor: float) -> Self:
        """Multiply by a positive number."""
        return type(self)(*(factor * part for part in self))

    def nonnegative(self) -> Self:
        """Cut the interval off at zero, for a quantity that cannot be negative."""
        return self._replace(low=np.maximum(self.low, 0))


def column_names(name: str) -> tuple[str, ...]:
    """Name the columns `gap`, `gap_stderr`, `gap_low` and `gap_high`. `value` adds no prefix."""
    return (name, *(part if name == "value" else f"{name}_{part}" for part in PARTS))


def error_of_mean(samples: np.ndarray) -> Error:
    count = len(samples)
    if count < 2:
        return Error(samples[0] * math.nan, 1)
    return Error(samples.std(0, ddof=1) / math.sqrt(count), count - 1)


def error_of_proportion(share: Any, size: int) -> Error:
    """Return the sampling error of a proportion, such as an error rate on `size` held-out rows."""
    return Error(np.sqrt(share * (1 - share) / size), size - 1)


def proportion_estimate(count: int, size: int) -> Estimate:
    """Estimate a proportion, with Clopper and Pearson's interval, which holds even for count 0."""
    from scipy.special import betaincinv

    tail = (1 - LEVEL) / 2
    low = betaincinv(count, size - count + 1, tail) if count else 0.0
    high = betaincinv(count + 1, size - count, 1 - tail) if count < size else 1.0
    return Estimate(count / size, error_of_proportion(count / size, size).stderr, low, high)


def mean_of_losses(losses: np.ndarray, cap: float | None) -> Estimate:
    """Estimate a mean loss, with an interval that allows for a rare, large loss not sampled.

    Each end adds one more loss at the extreme, gives all the losses random (Dirichlet) weights, and
    takes a quantile of their mean, by the beta distribution with its two moments. For losses of 0
    and 1, that is the interval of Clopper and Pearson. Without a cap, the extreme is taken to be a
    multiple of the largest loss.
    """
    from scipy.special import betaincinv

    least = min(0.0, UNSEEN_LOSS_FACTOR * losses.min())
    most = cap or max(0.0, UNSEEN_LOSS_FACTOR * losses.max())
    ends = []
    for extreme, level in [(least, (1 - LEVEL) / 2), (most, (1 + LEVEL) / 2)]:
        shares = (np.append(losses, extreme) - least) / (most - least or 1)
        mean, variance = shares.mean(), shares.var() / (len(shares) + 1)
        size = mean * (1 - mean) / variance - 1 if variance else math.nan
        quantile = betaincinv(mean * size, (1 - mean) * size, level) if variance else mean
        ends.append(least + (most - least) * quantile)
    return Estimate(losses.mean(), error_of_mean(losses).stderr, *ends)


def mean_over_seeds(seeds: Estimate) -> Estimate:
    """Average the estimates of several seeds.

    Seeds draw on the same examples, so a part of each one's error does not average out. If the
    seeds differ by less than their own standard errors suggest, the rest of that variance is taken
    to be shared by all of them.
    """
    values, stderrs, _, highs = np.array(np.broadcast_arrays(*seeds), float)
    if np.isinf(values).any():
        return Estimate(values.mean())
    between = Estimate.of_mean(values)
    if np.isnan(stderrs).all():
        return between
    own = np.nanmean(np.square(stderrs))
    shared = max(own - values.var(ddof=1), 0)
    shared_half_width = np.sqrt(shared / own * np.nanmean(np.square(highs - values))) if own else 0
    half_width = np.hypot(between.high - between.value, shared_half_width)
    stderr = np.sqrt(between.stderr**2 + shared)
    return Estimate(between.value, stderr, between.value - half_width, between.value + half_width)
