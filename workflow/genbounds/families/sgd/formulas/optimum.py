"""The form that every SGD bound takes (Appendix B.7), and its standard error.

    A = sqrt(R² v / n)      B = T |τ| / 2      σ* = (A / 2B)^(1/3)
    value = P + A/σ* + σ*² B = P + (3/2) (R² T v |τ| / n)^(1/3)

v is the variance per step, τ a Hessian trace and P the penalty.
"""

import math
from dataclasses import dataclass

import numpy as np


def information_factor(cap: float, n: int) -> float:
    """R²/n. A loss in [0, cap] is R-sub-Gaussian with R = cap/2."""
    return (cap / 2) ** 2 / n


@dataclass(frozen=True)
class Sampled:
    """A mean over models and over the held-out examples that they all share.

    `per_example` has a row for each model, which may be off by a constant.
    """

    per_model: np.ndarray
    per_example: np.ndarray | float = 0.0

    @classmethod
    def difference(cls, train: np.ndarray, held_out: np.ndarray) -> "Sampled":
        """train_i − mean_e held_out_ie."""
        return cls(train - held_out.mean(1), -held_out)

    @classmethod
    def absolute_difference(cls, train: np.ndarray, held_out: np.ndarray) -> "Sampled":
        """|train_i − mean_e held_out_ie|, as the authors' code has it."""
        signs = np.sign(train - held_out.mean(1))
        return cls.difference(signs * train, signs[:, None] * held_out)

    def __add__(self, other: "Sampled") -> "Sampled":
        return Sampled(self.per_model + other.per_model, self.per_example + other.per_example)

    def __neg__(self) -> "Sampled":
        return -1 * self

    def __sub__(self, other: "Sampled") -> "Sampled":
        return self + -other

    def __rmul__(self, factor: float) -> "Sampled":
        return Sampled(factor * self.per_model, factor * self.per_example)

    @property
    def mean(self) -> float:
        return float(self.per_model.mean())

    @property
    def split_stderr(self) -> float:
        """From the spread across models alone, as if the held-out examples were fixed."""
        return math.sqrt(self.per_model.var(ddof=1) / len(self.per_model))

    @property
    def stderr(self) -> float:
        """The two-way random-effects estimate. The models' margin holds the interaction."""
        models = self.split_stderr**2
        table = np.atleast_2d(self.per_example)
        k, m = table.shape
        if m == 1:
            return math.sqrt(models)
        interaction = (table - table.mean(0)).var(1, ddof=1).sum() / (k - 1)
        return math.sqrt(models + max(table.mean(0).var(ddof=1) - interaction / k, 0) / m)


def variance_terms(deviations: np.ndarray) -> Sampled:
    """The variance across k models, with divisor k − 1, from each ‖x_i − mean of the others‖²."""
    k = len(deviations)
    return jackknifed(deviations * (k - 1) / k)


def jackknifed(terms: np.ndarray) -> Sampled:
    """Pseudo-values of squared distances to the other models' mean.

    The terms share that mean, so their raw spread is too small.
    """
    k = len(terms)
    return Sampled(terms.mean() + (terms - terms.mean()) * (k - 1) / max(k - 2, 1))


def linearised(
    variance: Sampled, trace: Sampled, offset: Sampled, factor: float, steps: int
) -> tuple[float, Sampled]:
    """The root (3/2) (R² T v |τ| / n)^(1/3), and a mean with the error of offset + root.

    This is the delta method. A cube root is infinitely steep at 0, so its slope in τ is taken no
    nearer to 0 than τ's own standard error.
    """
    v = variance.mean
    tau = trace.mean
    root = 1.5 * math.cbrt(factor * steps * v * abs(tau))
    if not root > 0:
        return root, offset
    slope = root / (3 * tau) * math.cbrt(abs(tau) / max(abs(tau), trace.stderr)) ** 2
    return root, offset + root / (3 * v) * variance + slope * trace


def optimal_bound(
    variance: Sampled, trace: Sampled, penalty: Sampled, factor: float, steps: int
) -> dict[str, float]:
    """The bound at σ*, with its terms. Where A or B is 0, σ* and the value are their limits."""
    v = variance.mean
    A = math.sqrt(factor * v)
    B = steps * abs(trace.mean) / 2
    root, value = linearised(variance, trace, penalty, factor, steps)
    return {
        "value": penalty.mean + root,
        "stderr": value.stderr,
        "trajectory": A,
        "flatness": B,
        "penalty": penalty.mean,
        "sigma2": (A / (2 * B)) ** (2 / 3) if B > 0 else math.inf if A > 0 else 0.0,
        "trajectory_stderr": A * variance.stderr / (2 * v) if v > 0 else 0.0,
        "flatness_stderr": steps * trace.stderr / 2,
        "penalty_stderr": penalty.stderr,
        "split_stderr": value.split_stderr,
    }
