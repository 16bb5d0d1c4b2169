"""Combines the k models' measurements into one row per bound, beside the generalization gap.

The gap E[L_μ(W) − L_S(W)] has several estimates here, which differ only in their noise.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from genbounds.core.intervals import Error, Estimate, column_names
from genbounds.families.sgd.formulas.optimum import (
    Sampled,
    jackknifed,
    linearised,
    optimal_bound,
    spread_of,
    trajectory_term,
    variance_terms,
)
from genbounds.families.sgd.records import CrossLosses, Perturbed, Point, Terms, Trained
from genbounds.families.sgd.settings import SELF_CERTIFIED

Row = dict[str, Any]

BASELINES = ("wang_mao", "wang_mao_pop", "neu_isotropic", "neu_isotropic_pop")
ESTIMATES = ("value", "trajectory", "flatness", "penalty", "gap", "cross_gap", "excess")
COLUMNS = (
    *("bound", "lam", "value", "stderr", "trajectory", "flatness", "penalty", "sigma2"),
    *("gap", "gap_stderr", "converged", "trajectory_stderr", "flatness_stderr", "penalty_stderr"),
    *("split_stderr", "gap_split_stderr"),
    *("cross_gap", "cross_gap_stderr", "excess", "excess_stderr"),
    *(end for name in ESTIMATES for end in column_names(name)[2:]),
)
DETAILS = ("kind", "units", "form")
"""The text columns that follow `COLUMNS`."""


@dataclass(frozen=True)
class Bound:
    """One bound's step variance v, trace τ and penalty P. Only a perturbed bound has a λ."""

    name: str
    variance: Sampled
    trace: Sampled
    penalty: Sampled
    converged: bool
    lam: float = math.nan

    def variance_alone(self) -> Sampled:
        """Returns v with its own error, jackknifed if perturbed: ‖r_i‖² depends on all k models."""
        return self.variance if math.isnan(self.lam) else jackknifed(self.variance.per_model)


@dataclass(frozen=True)
class Ensemble:
    """k models, trained for `steps` steps from one start. `factor` is R²/n."""

    trained: Sequence[Trained]
    factor: float
    steps: int
    absolute: bool = False
    cross: Sequence[CrossLosses] = ()
    """Each model's losses on the other splits. Empty unless the training sets are disjoint."""

    def baselines(self, update_variance: Sampled | None) -> list[Bound]:
        """Builds Propositions 1 and 2, without and with the population Hessian (Appendix C.5).

        Proposition 1 has v = Σ_t Var_i(W_t − W_{t−1}), and Proposition 2 has v = Var_i(W_i) / T.
        """
        points = self._points()
        weight_variance = variance_terms(np.array([model.deviation for model in self.trained]))
        variances = {
            "wang_mao": update_variance,
            "neu_isotropic": 1 / self.steps * weight_variance,
        }
        traces = {
            "": (_train_trace(points), all(point.train_trace.converged for point in points)),
            "_pop": (self._trace_difference(points), _converged(points)),
        }
        return [
            Bound(name + suffix, variance, trace, self._no_penalty(), converged)
            for name, variance in variances.items()
            if variance is not None
            for suffix, (trace, converged) in traces.items()
        ]

    def unperturbed(self) -> Bound:
        """Builds Theorem 2, or one of its corollaries, with ΔG = 0: v = mean_i ‖ν_i‖² / T."""
        points = self._points()
        variance = jackknifed(np.array([model.deviation for model in self.trained]) / self.steps)
        trace = self._trace_difference(points)
        return Bound("unperturbed", variance, trace, self._no_penalty(), _converged(points))

    def omniscient(self, perturbed: Sequence[Perturbed]) -> Bound:
        """Builds Theorem 2 at one λ, with v = mean_i ‖r_i‖² / T and the traces at W_i + ΔG_i.

        P = mean_i [(L_S(W_i + ΔG_i) − L_S(W_i)) − (L_probe(W_i + ΔG_i) − L_probe(W_i))]
        """
        points = [model.point for model in perturbed]
        moves = list(zip(points, self._points(), strict=True))
        penalty = self._difference(
            [after.train_loss - before.train_loss for after, before in moves],
            [after.probe_losses - before.probe_losses for after, before in moves],
        )
        return Bound(
            "omniscient",
            self._residual_variance(perturbed),
            self._trace_difference(points),
            penalty,
            converged=_converged(points) and all(model.solve.converged for model in perturbed),
            lam=perturbed[0].solve.lam,
        )

    def self_certified(self, perturbed: Sequence[Perturbed]) -> Bound:
        """Builds the heuristic in the authors' code that reads no held-out data, at one λ.

        ΔG is solved with J = ∇L_S. Then τ = mean_i tr H_S(W_i + ΔG_i), and
        P = mean_i |L_S(W_i + ΔG_i) − L_S(W_i)|. Theorem 2 does not cover it.
        """
        points = [model.point for model in perturbed]
        moves = zip(points, self._points(), strict=True)
        rises = [after.train_loss - before.train_loss for after, before in moves]
        return Bound(
            SELF_CERTIFIED,
            self._residual_variance(perturbed),
            _train_trace(points),
            Sampled(np.abs(rises)),
            converged=all(m.solve.converged and m.point.train_trace.converged for m in perturbed),
            lam=perturbed[0].solve.lam,
        )

    def row(self, bound: Bound) -> Row:
        """Evaluates the bound and its terms, beside the gaps."""
        row: Row = {"bound": bound.name, "lam": bound.lam}
        row |= optimal_bound(bound.variance, bound.trace, bound.penalty, self.factor, self.steps)
        row |= trajectory_term(bound.variance_alone(), self.factor).columns("trajectory")
        row |= self.gaps()
        row["converged"] = bound.converged
        if self.cross:
            offset = self._penalty_less_gap(bound)
            excess, spread = linearised(
                bound.variance, bound.trace, offset, self.factor, self.steps
            )
            row |= spread.estimate(excess).columns("excess")
        return row

    def user_bound_row(self, name: str, numbers: Row) -> Row:
        """Builds the row of a bound that is known only by its numbers, so its error is unpaired.

        Its standard error is taken to come from the spread across the models.
        """
        error = Error(numbers.get("stderr", math.nan), len(self.trained) - 1)
        row = {"bound": name, **numbers, **self.gaps(), "converged": True}
        row |= Estimate.of(row["value"], error).columns()
        if self.cross:
            gap = gap_on_other_splits(self.trained, self.cross)
            row |= Estimate.of(row["value"] - gap.mean, error, gap.split_error).columns("excess")
        return row

    def gaps(self) -> Row:
        """Estimates the gap on the test set and, where possible, on the other splits."""
        gap = gap_on_test_set(self.trained)
        row = gap.estimate().columns("gap") | {"gap_split_stderr": gap.split_error.stderr}
        if self.cross:
            row |= gap_on_other_splits(self.trained, self.cross).estimate().columns("cross_gap")
        return row

    def terms(self, bound: Bound) -> Terms:
        """Collects the means from which `resample` computes the bound's row again."""
        return Terms(
            factor=self.factor,
            steps=self.steps,
            variance=spread_of(bound.variance_alone()),
            trace=spread_of(bound.trace),
            penalty=spread_of(bound.penalty),
            penalty_less_gap=spread_of(self._penalty_less_gap(bound)),
            cross_gap=spread_of(gap_on_other_splits(self.trained, self.cross)),
        )

    def _penalty_less_gap(self, bound: Bound) -> Sampled:
        """Returns P − gap, with the estimate of the gap whose noise is most like P's."""
        if bound.name == "omniscient":
            return bound.penalty - gap_matched_to_penalty(self.trained, self.cross)
        return bound.penalty - gap_on_other_splits(self.trained, self.cross)

    def _points(self) -> list[Point]:
        return [model.point for model in self.trained]

    def _no_penalty(self) -> Sampled:
        return Sampled(np.zeros(len(self.trained)))

    def _residual_variance(self, perturbed: Sequence[Perturbed]) -> Sampled:
        squared_norms = np.array([model.solve.squared_norm for model in perturbed])
        return Sampled(squared_norms / self.steps, has_error=len(perturbed) > 2)

    def _trace_difference(self, points: Sequence[Point]) -> Sampled:
        return self._difference(
            [point.train_trace.value for point in points],
            [point.probe_trace.per_example for point in points],
        )

    def _difference(self, train: list[float], held_out: list[np.ndarray]) -> Sampled:
        subtract = Sampled.absolute_difference if self.absolute else Sampled.difference
        return subtract(np.array(train), np.array(held_out))


def gap_on_test_set(trained: Sequence[Trained]) -> Sampled:
    """Estimates the gap as mean_i [L_test(W_i) − L_S(W_i)], as in the paper."""
    test_losses = np.array([model.test_losses for model in trained])
    return -Sampled.difference(_train_losses(trained), test_losses)


def gap_on_probe_set(trained: Sequence[Trained]) -> Sampled:
    """Estimates the gap as mean_i [L_probe(W_i) − L_S(W_i)]."""
    probe_losses = np.array([model.point.probe_losses for model in trained])
    return -Sampled.difference(_train_losses(trained), probe_losses)


def loss_matrix(trained: Sequence[Trained], cross: Sequence[CrossLosses]) -> np.ndarray:
    """Returns the matrix L[i, j] = L_{S_j}(W_i)."""
    losses = np.diag(_train_losses(trained))
    is_other = ~np.eye(len(trained), dtype=bool)
    losses[is_other] = np.concatenate([model.other_sets for model in cross])
    return losses


def gap_on_other_splits(trained: Sequence[Trained], cross: Sequence[CrossLosses]) -> Sampled:
    """Estimates the gap as the mean of `loss_matrix` off its diagonal, less the mean on it.

    Split i gives both a model and a set to score the others on, so its term is a jackknife
    pseudo-value: it says how the estimate moves without row i and column i.
    """
    k = len(trained)
    train_losses = _train_losses(trained)
    losses = loss_matrix(trained, cross) * (1 - np.eye(k))
    if k == 2:
        # Leaving one out would leave no pair. The wider margin can be many times the true error, so
        # it is no estimate of it, and only keeps the claims' resampling on the safe side.
        by_model = losses.sum(1) - train_losses
        by_set = losses.sum(0) - train_losses
        return Sampled(max(by_model, by_set, key=np.std), has_error=False)
    total = losses.sum()
    with_all = total / (k * (k - 1))
    without_split = (total - losses.sum(1) - losses.sum(0)) / ((k - 1) * (k - 2))
    pseudo_values = k * with_all - (k - 1) * without_split
    return Sampled(pseudo_values - train_losses)


def gap_matched_to_penalty(trained: Sequence[Trained], cross: Sequence[CrossLosses]) -> Sampled:
    """Estimates the gap on the probe set, plus mean_i [L_S(m_i) − L_probe(m_i)].

    The other models' mean m_i never saw S_i, so the second term has expectation zero. It gives this
    estimate nearly the noise of Theorem 2's penalty, which cancels in their difference.
    """
    at_centre = Sampled.difference(
        np.array([model.centre_train_loss for model in cross]),
        np.array([model.centre_probe_losses for model in cross]),
    )
    return gap_on_probe_set(trained) + at_centre


def _train_losses(trained: Sequence[Trained]) -> np.ndarray:
    return np.array([model.point.train_loss for model in trained])


def _train_trace(points: Sequence[Point]) -> Sampled:
    return Sampled(np.array([point.train_trace.value for point in points]))


def _converged(points: Sequence[Point]) -> bool:
    return all(point.train_trace.converged and point.probe_trace.converged for point in points)
