"""The SGLD bounds on the expected gap in 0-1 error, from the sums that each run keeps.

A prior that sees all but h of the n examples misses a step's drift by the incoherence ξ_t, with

    KL_t = β_t η_t ‖ξ_t‖² / 4        E‖ξ_t‖² = (h n / (n−1)²) (1/b + (h−1)/(n (n−h))) V_t

The error is 1/2-sub-Gaussian, so the gap is at most sqrt(Σ_t E KL_t / (2h)).
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from genbounds.core.intervals import Estimate, error_of_proportion
from genbounds.families.sgld.settings import Dynamics


@dataclass(frozen=True)
class Runs:
    """The records of one experiment's runs, and the bounds that follow from them.

    Arrays are indexed by (outer run, inner run, record). Only outer runs are independent.
    """

    settings: Dynamics
    curves: Mapping[str, np.ndarray]
    pointwise_sums: np.ndarray
    dimension: int
    test_size: int
    slot_sums: np.ndarray | None = None
    """The sums of the CMI bound. Only full batches have them, and no run of the first release."""

    @classmethod
    def of(cls, settings: Dynamics, runs: Sequence[Sequence[Mapping[str, Any]]]) -> "Runs":
        """Stacks the stored runs, keeping only the records before any of them diverged."""
        finite = (np.isfinite(run["curves"]["loss"]).sum() for inner in runs for run in inner)
        count = min(finite)
        first = runs[0][0]
        curves = {
            name: np.array([[run["curves"][name][:count] for run in inner] for inner in runs])
            for name in first["curves"]
        }
        sums = np.array([[run["pointwise"][:count] for run in inner] for inner in runs])
        slot_sums = None
        if all(np.size(run.get("slot_sums", ())) for inner in runs for run in inner):
            slot_sums = np.array([[run["slot_sums"][:count] for run in inner] for inner in runs])
        return cls(settings, curves, sums, first["dimension"], first["test_size"], slot_sums)

    @property
    def steps(self) -> np.ndarray:
        return self.curves["step"][0, 0]

    def by_run(self, name: str) -> np.ndarray:
        return self.curves[name].mean(1)

    def errors(self) -> dict[str, Estimate]:
        """Estimates the errors and the gap, from the runs' spread and their shared test set."""
        train = self.by_run("train_error")
        test = self.by_run("test_error")
        shared = error_of_proportion(test.mean(0), self.test_size)
        return {
            "train_error": Estimate.of_mean(train).nonnegative(),
            "test_error": Estimate.of_mean(test, shared).nonnegative(),
            "gap": Estimate.of_mean(test - train, shared),
        }

    def negrea(self, h: int = 1) -> Estimate:
        """Estimates sqrt((1/(8h)) Σ_t β_t η_t E‖ξ_t‖²)."""
        settings = self.settings
        incoherence = expected_incoherence(self.by_run("variance"), settings.n, settings.batch, h)
        return _root_of_mean(_squared_bound(incoherence, h))

    def by_example(self) -> dict[str, np.ndarray]:
        """Returns the squares of the bounds that follow single examples, by (run, record, example).

        For `negrea_pointwise` that is (1/8) Σ_t β_t η_t ‖ξ_t‖², with the example for the held-out
        one. For `langevin_cmi`, see the module `dynamics`.
        """
        squares = {"negrea_pointwise": _squared_bound(self.pointwise_sums.mean(1))}
        if self.slot_sums is not None:
            squares["langevin_cmi"] = self.slot_sums.mean(1) / (2 * self.settings.n**2)
        return squares

    def mou(self) -> Estimate:
        """Estimates sqrt((1/n) Σ_t β_t η_t E‖ḡ_B‖²), with the slides' constant."""
        return _root_of_mean(self.by_run("squared_gradient") / self.settings.n)

    def pensia(self) -> Estimate:
        """Estimates sqrt((1/(2n)) Σ_t (d/2) ln(1 + η_t β_t L²/(2d))).

        L is `clip_norm`. Without one, each run's largest gradient norm so far is a proxy for it.
        """
        settings = self.settings
        d = self.dimension
        products = np.array(
            [settings.eta(t) * settings.inverse_temperature(t) for t in range(settings.steps)]
        )

        def bound(norm: float, steps: int) -> float:
            information = d / 2 * np.log1p(products[:steps] * norm**2 / (2 * d)).sum()
            return math.sqrt(information / (2 * settings.n))

        seen = self.curves["largest_norm"].max(1)
        norms = np.full_like(seen, settings.clip_norm) if settings.clip_norm else seen
        return Estimate.of_mean(
            np.vectorize(bound, otypes=[float])(norms, self.steps)
        ).nonnegative()

    def bounds(self) -> dict[str, Estimate]:
        """Estimates every bound. By concavity, pooling examples under the root only raises it."""
        squares = self.by_example()
        pooled = {name: _root_of_mean(each.mean(2)) for name, each in squares.items()}
        return {
            "negrea": self.negrea(),
            "negrea_pointwise": pooled.pop("negrea_pointwise"),
            "mou": self.mou(),
            "mou_matched": self.mou().scaled(1 / math.sqrt(8)),
            "pensia": self.pensia(),
            "negrea_slides_constant": self.negrea().scaled(1 / math.sqrt(2)),
            **pooled,
            **{f"{name}_one_path": _mean_of_roots(each) for name, each in squares.items()},
        }


def one_step_kl(eta: float, beta: float, squared_incoherence: Any) -> Any:
    """Computes the KL between two Gaussians of variance 2η/β whose means differ by ηξ.

    The slides of Negrea et al. divide by 8 in place of 4.
    """
    return beta * eta * squared_incoherence / 4


def expected_incoherence(variance: Any, n: int, b: int, h: int) -> Any:
    """Computes E‖ξ‖² over the batch and the h held-out examples, from the gradients' variance V."""
    return h * n / (n - 1) ** 2 * (1 / b + (h - 1) / (n * (n - h))) * variance


def _squared_bound(weighted_incoherence: np.ndarray, h: int = 1) -> np.ndarray:
    """Computes Σ_t KL_t / (2h) from Σ_t β_t η_t ‖ξ_t‖²."""
    return one_step_kl(1, 1, weighted_incoherence) / (2 * h)


def _root_of_mean(runs: np.ndarray) -> Estimate:
    """Estimates √mean, with half the mean's relative error and the roots of its interval's ends."""
    mean = Estimate.of_mean(runs)
    value, low, high = np.sqrt(np.clip([mean.value, mean.low, mean.high], 0, None))
    return Estimate(value, mean.stderr / (2 * np.where(value > 0, value, np.inf)), low, high)


def _mean_of_roots(squares: np.ndarray) -> Estimate:
    """Applies the authors' estimator to an array indexed by (run, record, example).

    Each root is of the few noise paths of one example, so it is biased low.
    """
    return Estimate.of_mean(np.sqrt(squares.clip(min=0)).mean(2)).nonnegative()
