"""The bounds that turn counts into certificates. Logarithms are natural; roots are rounded up."""

import math
from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
from pydantic import Field
from scipy import special

from genbounds.core.errors import InputError
from genbounds.core.settings.base import Count, Fraction, NonNegative, Real, Whole, check
from genbounds.families.certificates.settings import Chance

Tally = Annotated[Whole, Field(ge=0)]

MONTE_CARLO_SHARE = 2 / 7
"""The share of δ that pays for the Monte Carlo estimate, as in Pérez-Ortiz et al. 2021."""
LARGEST_STAKE = 0.99
ROUNDING = 1e-11
"""The relative margin on a root. It covers the error of the special functions, up to n = 10⁷."""


def binomial_bound(errors: int, n: int, delta: float) -> float:
    """The largest p with P(Binomial(n, p) ≤ errors) ≥ δ: the test-set bound (Langford 2005).

    Args:
        errors: a model's mistakes on held-out examples.
        n: the number of those examples.
        delta: the chance that the model's true error is above the result.

    Example:
        >>> from genbounds import certificates
        >>> round(certificates.binomial_bound(10, 1000, 0.05), 4)
        0.0169
    """
    errors, n = _validate_count(errors, n, "errors")
    delta = check(Chance, delta, "delta")
    if errors == n:
        return 1.0
    return _root(lambda p: delta - special.betaincc(errors + 1, n - errors, p), low=0)


def compression_bound(k: int, n: int, delta: float) -> float:
    """The ε in (k/n, 1) with δ P(B > k) = ε n P(B = k), where B is Binomial(n, ε).

    It bounds the chance that one more example would change a compression of n examples to k
    (Campi and Garatti 2023, Theorem 4).

    Args:
        k: the examples that were kept.
        n: all the examples.
        delta: the chance that the bound fails.

    Example:
        >>> from genbounds import certificates
        >>> round(certificates.compression_bound(10, 1000, 0.05), 3)
        0.022
    """
    k, n = _validate_count(k, n, "k")
    delta = check(Chance, delta, "delta")
    if k == n:
        return 1.0

    from scipy import stats  # slow to import

    def log_ratio(epsilon: float) -> float:
        above = math.log(delta) + stats.binom.logsf(k, n, epsilon)
        return above - math.log(epsilon * n) - stats.binom.logpmf(k, n, epsilon)

    return _root(log_ratio, low=k / n)


def pac_bayes_bound(
    error: float, kl: float, n: int, draws: int, delta: float, delta_mc: float
) -> float:
    """klinv(klinv(error, ln(1/δ_mc)/draws), (kl + ln(2√n/δ))/n), with probability 1 − δ − δ_mc.

    The inner inversion pays for estimating the posterior's error on n examples from `draws` draws,
    and the outer one is the PAC-Bayes-kl bound (Maurer 2004).

    Args:
        error: the share of mistakes among the draws.
        kl: the Kullback-Leibler divergence of the posterior from the prior.
        n: the examples that the prior has not seen.
        draws: how often an example was scored under weights drawn from the posterior.
        delta: the chance that the PAC-Bayes bound fails.
        delta_mc: the chance that the draws understate the posterior's error.

    Example:
        >>> from genbounds import certificates
        >>> round(certificates.pac_bayes_bound(0.02, 50, 30_000, 150_000, 0.025, 0.01), 3)
        0.031
    """
    error = check(Fraction, error, "error")
    kl = check(NonNegative, kl, "kl")
    n = check(Count, n, "n")
    draws = check(Count, draws, "draws")
    delta = check(Chance, delta, "delta")
    delta_mc = check(Chance, delta_mc, "delta_mc")
    on_the_sample = kl_inverse(error, -math.log(delta_mc) / draws)
    return kl_inverse(on_the_sample, (kl + confidence_term(n, delta)) / n)


def occam_bound(error: float, bits: float, n: int, delta: float) -> float:
    """The largest p with kl(error‖p) ≤ (bits ln 2 + ln(1/δ))/n.

    It holds at once for all the models that one prefix-free code can write.

    Args:
        error: the model's mean loss on its training examples, for a loss between 0 and 1.
        bits: the length of the message that describes the model.
        n: the number of those examples.
        delta: the chance that the bound fails.

    Example:
        >>> from genbounds import certificates
        >>> round(certificates.occam_bound(0.13624, 8488, 50_000, 0.05), 3)
        0.351
    """
    error = check(Fraction, error, "error")
    bits = check(NonNegative, bits, "bits")
    n = check(Count, n, "n")
    delta = check(Chance, delta, "delta")
    return kl_inverse(error, (bits * math.log(2) - math.log(delta)) / n)


def mean_bound(losses: Any, low: float, high: float, delta: float) -> float:
    """An upper limit on the true mean of a bounded loss, by betting.

    If the true mean were m, a gambler who bets on each loss being below m would multiply their
    money by 1/δ with a chance of at most δ (Waudby-Smith and Ramdas 2024). The result is the
    smallest m at which that happens. The money is spread over a few fixed stakes, so the order of
    the losses does not matter, and losses that vary little give a tight limit.

    Losses that all equal `low` or `high` are a count of errors, and get the exact `binomial_bound`.

    Args:
        losses: of one fixed model, on independent examples that had no part in making it.
        low, high: the least and the most that a loss can be, on any example.
        delta: the chance that the true mean is above the result.

    Example:
        >>> from genbounds import certificates
        >>> round(certificates.mean_bound([0.1, 0.3] * 500, 0, 1, 0.05), 3)
        0.209
    """
    low, high = check(Real, low, "low"), check(Real, high, "high")
    delta = check(Chance, delta, "delta")
    losses = _validate_losses(losses, low, high)
    if np.isin(losses, (low, high)).all():
        return low + (high - low) * binomial_bound(int((losses == high).sum()), len(losses), delta)
    return betting_bound(losses, low, high, delta)


def betting_bound(losses: np.ndarray, low: float, high: float, delta: float) -> float:
    """Computes `mean_bound` for losses that can lie anywhere between `low` and `high`."""
    shares = (losses - low) / (high - low)
    smallest = math.sqrt(-math.log(delta) / (2 * len(shares)))
    stakes = np.unique(np.minimum(smallest * 2.0 ** np.arange(40), LARGEST_STAKE))

    def log_gain(mean: float) -> float:
        gains = [np.log1p(stake * (mean - shares) / (1 - mean)).sum() for stake in stakes]
        return special.logsumexp(gains) - math.log(len(stakes)) + math.log(delta)

    return min(low + (high - low) * _root(log_gain, low=float(shares.mean())), high)


def posterior_bound(errors: int, draws: int, kl: float, certified_on: int, delta: float) -> float:
    """Computes `pac_bayes_bound` with δ as its whole chance of failure; 1 if training diverged."""
    if not (draws and math.isfinite(kl)):
        return 1.0
    delta_mc = MONTE_CARLO_SHARE * delta
    return pac_bayes_bound(
        errors / draws, max(kl, 0), certified_on, draws, delta - delta_mc, delta_mc
    )


def confidence_term(n: int, delta: float) -> float:
    """ln(2√n/δ), the term that the PAC-Bayes-kl bound adds to the KL divergence."""
    return math.log(2 * math.sqrt(n)) - math.log(delta)


def kl_inverse(q: float, c: float) -> float:
    """The largest p with kl(q‖p) ≤ c, where kl is the divergence between two Bernoullis."""
    return _root(lambda p: special.rel_entr(q, p) + special.rel_entr(1 - q, 1 - p) - c, low=q)


def _root(rising: Callable[[float], float], low: float) -> float:
    """Bisects between `low` and 1, and gives the upper end, which scipy's solvers do not."""
    high = 1.0
    while high - low > ROUNDING * high:
        middle = (low + high) / 2
        if rising(middle) > 0:
            high = middle
        else:
            low = middle
    return min(high * (1 + ROUNDING), 1.0)


def _validate_losses(losses: Any, low: float, high: float) -> np.ndarray:
    if low >= high:
        raise InputError(f"low is {low:g}, and must be below high, which is {high:g}")
    try:
        found = np.asarray(losses.tolist() if hasattr(losses, "tolist") else losses, float)
    except (TypeError, ValueError) as error:
        raise InputError(f"losses must be numbers ({error})") from error
    if not found.size or found.shape[1:] not in ((), (1,)) or not found.ndim:
        raise InputError(
            f"losses needs one number for each independent example, not the shape {found.shape}"
        )
    slack = 1e-6 * (high - low)  # the rounding of float32
    if (is_outside := ~((low - slack <= found) & (found <= high + slack))).any():
        raise InputError(
            f"losses has the value {found[is_outside][0]:g}, which is not between {low:g} and "
            f"{high:g}. Give limits that hold for every possible example, or clip the losses"
        )
    return found.reshape(-1).clip(low, high)


def _validate_count(count: int, n: int, name: str) -> tuple[int, int]:
    count = check(Tally, count, name)
    n = check(Count, n, "n")
    if count > n:
        raise InputError(f"{name} is {count}, and cannot exceed n = {n}")
    return count, n
