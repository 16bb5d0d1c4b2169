"""Combines the k models' measurements into one row per bound."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from genbounds.bounds.formulas import Sampled, optimal_bound, variance_terms
from genbounds.records import Perturbed, Point, Trained

Row = dict[str, Any]

BASELINES = ("wang_mao", "wang_mao_pop", "neu_isotropic", "neu_isotropic_pop")
COLUMNS = (
    *("bound", "lam", "value", "stderr", "trajectory", "flatness", "penalty", "sigma2"),
    *("gap", "gap_stderr", "converged", "trajectory_stderr", "flatness_stderr", "penalty_stderr"),
    *("split_stderr", "gap_split_stderr"),
)


@dataclass(frozen=True)
class Ensemble:
    """k models, trained for `steps` steps from one start. `factor` is R²/n."""

    trained: Sequence[Trained]
    factor: float
    steps: int
    absolute: bool = False

    def gap(self) -> Row:
        """mean_i [L_test(W_i) − L_S(W_i)]."""
        excess = Sampled.difference(
            np.array([model.point.train_loss for model in self.trained]),
            np.array([model.test_losses for model in self.trained]),
        )
        return {
            "gap": -excess.mean,
            "gap_stderr": excess.stderr,
            "gap_split_stderr": excess.split_stderr,
        }

    def weight_variance(self) -> Sampled:
        """Var_i(W_i)."""
        return variance_terms(np.array([model.deviation for model in self.trained]))

    def baselines(self, update_variance: Sampled | None) -> list[Row]:
        """Propositions 1 and 2, without and with the population Hessian (Appendix C.5).

        Proposition 1 has v = Σ_t Var_i(W_t − W_{t−1}), and Proposition 2 has v = Var_i(W_i) / T.
        """
        points = [model.point for model in self.trained]
        empirical = Sampled(np.array([point.train_trace.value for point in points]))
        variances = {
            "wang_mao": update_variance,
            "neu_isotropic": 1 / self.steps * self.weight_variance(),
        }
        traces = {
            "": (empirical, all(point.train_trace.converged for point in points)),
            "_pop": (self._trace_difference(points), _converged(points)),
        }
        no_penalty = Sampled(np.zeros(len(points)))
        return [
            self._row(name + suffix, math.nan, variance, trace, no_penalty, converged)
            for name, variance in variances.items()
            if variance is not None
            for suffix, (trace, converged) in traces.items()
        ]

    def unperturbed(self) -> Row:
        """Theorem 2, or one of its corollaries, with ΔG = 0: v = mean_i ‖ν_i‖² / T."""
        points = [model.point for model in self.trained]
        variance = Sampled(np.array([model.deviation for model in self.trained]) / self.steps)
        trace, no_penalty = self._trace_difference(points), Sampled(np.zeros(len(points)))
        return self._row("unperturbed", math.nan, variance, trace, no_penalty, _converged(points))

    def omniscient(self, perturbed: Sequence[Perturbed]) -> Row:
        """Theorem 2 at one λ, with v = mean_i ‖r_i‖² / T and the traces at W_i + ΔG_i.

        P = mean_i [(L_S(W_i + ΔG_i) − L_S(W_i)) − (L_probe(W_i + ΔG_i) − L_probe(W_i))]
        """
        points = [model.point for model in perturbed]
        moves = list(zip(points, (model.point for model in self.trained), strict=True))
        penalty = self._difference(
            [after.train_loss - before.train_loss for after, before in moves],
            [after.probe_losses - before.probe_losses for after, before in moves],
        )
        variance = Sampled(np.array([model.solve.squared_norm for model in perturbed]) / self.steps)
        converged = _converged(points) and all(model.solve.converged for model in perturbed)
        lam, trace = perturbed[0].solve.lam, self._trace_difference(points)
        return self._row("omniscient", lam, variance, trace, penalty, converged)

    def _row(
        self, name: str, lam: float, v: Sampled, trace: Sampled, penalty: Sampled, converged: bool
    ) -> Row:
        terms = optimal_bound(v, trace, penalty, self.factor, self.steps)
        return {"bound": name, "lam": lam, **terms, **self.gap(), "converged": converged}

    def _trace_difference(self, points: Sequence[Point]) -> Sampled:
        return self._difference(
            [point.train_trace.value for point in points],
            [point.probe_trace.per_example for point in points],
        )

    def _difference(self, train: list[float], held_out: list[np.ndarray]) -> Sampled:
        subtract = Sampled.absolute_difference if self.absolute else Sampled.difference
        return subtract(np.array(train), np.array(held_out))


def _converged(points: Sequence[Point]) -> bool:
    return all(point.train_trace.converged and point.probe_trace.converged for point in points)
