"""The bounds as the paper states them, with real noise ξ ~ N(0, s² I) in index of a Taylor term.

    rise_D(s)      = mean_i E [L_D(W_i + ΔG_i + ξ) − L_D(W_i)]
    information(s) = sqrt(R² v T / n) / s
    full(s)        = information(s) + rise_S(s) − rise_probe(s)
    label_free(s)  = information(s) + rise_S(s)

`full` is a bound at every s, and `label_free` wherever the noise does not lower the held-out loss.
The propositions have ΔG = 0. In 0-1 error, L counts mistakes and R = 1/2.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from genbounds.core.intervals import Estimate, error_of_proportion
from genbounds.families.sgd.formulas import rows
from genbounds.families.sgd.formulas.optimum import (
    Sampled,
    information_factor,
    root_and_slopes,
    trajectory_term,
)
from genbounds.families.sgd.formulas.rows import Bound, Ensemble, Row
from genbounds.families.sgd.quantities import SHAPED, exact_name
from genbounds.families.sgd.records import Curve, ShapedNoise, UnderNoise

SIGNIFICANT_FALL = 2
"""The standard errors by which the held-out loss must fall for `label_free` to be given up."""


@dataclass(frozen=True)
class Exact:
    """A cell's exact bounds.

    `bounds` are the propositions, and Theorem 2 at each λ. `noisy` has one entry for each model.
    """

    ensemble: Ensemble
    bounds: Sequence[Bound]
    noisy: Sequence[UnderNoise]
    n: int

    def rows(self) -> list[Row]:
        """Returns the rows of bounds.csv."""
        return [one.row() for one in self._all_curves()]

    def curves(self) -> list[list[Row]]:
        """Returns the rows of noise.csv for each of `rows`."""
        return [list(one.curve()) for one in self._all_curves()]

    def _all_curves(self) -> Iterator["_Curves"]:
        lambdas = [bound.lam for bound in self.bounds if not math.isnan(bound.lam)]
        for loss in range(1 if self.noisy[0].fresh_error is None else 2):
            for bound in self.bounds:
                if bound.lam in lambdas:
                    curves = [model.perturbed[lambdas.index(bound.lam)] for model in self.noisy]
                else:
                    curves = [model.at_weights for model in self.noisy]
                yield _Curves(self, bound, curves, loss)


def cross_fitted(ensemble: Ensemble, measured: Sequence[ShapedNoise], n: int) -> Exact:
    """Combines each model's `under_shaped_noise` into the bound.

    Neighbouring pairs share a model, so their terms of V have a correlation of up to 1/2. Their
    spread is widened to give the error of the mean in that worst case.
    """
    terms = np.array([model.variance for model in measured])
    k = len(terms)
    variance = Sampled(terms.mean() + (terms - terms.mean()) * math.sqrt(2 * (k - 1) / (k - 2)))
    return with_variance(ensemble, variance, [model.losses for model in measured], n)


def with_variance(
    ensemble: Ensemble, variance: Sampled, noisy: Sequence[UnderNoise], n: int
) -> Exact:
    """Builds the exact Proposition 2 from this V and these losses under noise."""
    isotropic, _ = ensemble.baselines(None)
    bound = replace(isotropic, name=SHAPED, variance=1 / ensemble.steps * variance)
    return Exact(ensemble, [bound], noisy, n)


@dataclass(frozen=True)
class _Curves:
    """One bound's curves in one loss: 0 for the cell's own, and 1 for the 0-1 error.

    An argument `indices` has each model's index into the noise scales.
    """

    cell: Exact
    bound: Bound
    models: Sequence[Curve]
    loss: int

    def row(self) -> Row:
        is_perturbed = not math.isnan(self.bound.lam)
        indices = self._same_scale(0) if is_perturbed else self._best_indices()
        is_full = is_perturbed or self._needs_labels(indices)
        value = self._full(indices) if is_full else self._label_free(indices)
        excess = self._excess(indices) if is_full else value - self._gap
        s = math.prod(self._scales[indices] ** (1 / len(indices)))
        return {
            "bound": exact_name(self.bound.name, in_error=bool(self.loss)),
            "lam": self.bound.lam,
            **self._estimate(value, indices, is_perturbed).columns(),
            **trajectory_term(self.bound.variance_alone(), self._factor).columns("trajectory"),
            "sigma2": s**2 / self.cell.ensemble.steps,
            **self._gaps(),
            **self._estimate(excess, indices, is_perturbed).columns("excess"),
            "converged": True,
            "form": "full" if is_full else "label_free",
        }

    def curve(self) -> Iterator[Row]:
        for index in np.argsort(self._scales):
            indices = self._same_scale(index)
            yield {
                "noise": self._scales[index],
                "information": self._information(indices).mean,
                "train_rise": self._train_rise(indices).mean,
                "probe_rise": self._probe_rise(indices).mean,
                **self._estimate(self._label_free(indices), indices).columns("label_free"),
                **self._estimate(self._full(indices), indices).columns("full"),
            }

    def _needs_labels(self, indices: np.ndarray) -> bool:
        """Whether the noise lowers the held-out loss. A `label_free` below the gap shows it too."""
        probe_rise = self._probe_rise(indices)
        is_below_gap = self._label_free(indices).mean < self._gap.mean
        return is_below_gap or probe_rise.mean < -SIGNIFICANT_FALL * probe_rise.stderr

    def _best_indices(self) -> np.ndarray:
        """Picks for each model the scale that is best for the other models.

        A model's own minimum would be too low. Where the noise lowers the held-out loss,
        `label_free` is no bound and `full` is compared.
        """
        k = len(self.models)

        def mean_of_the_others(each: np.ndarray) -> np.ndarray:
            return (each.sum(0) - each) / (k - 1)

        train = np.array([model.train_rise[:, self.loss] for model in self.models])
        probe = np.array([model.probe_rise[:, self.loss].mean(1) for model in self.models])
        rest = mean_of_the_others(train) - mean_of_the_others(probe).clip(max=0)
        return (self._unit_information / self._scales + rest).argmin(1)

    def _information(self, indices: np.ndarray) -> Sampled:
        scales = self._scales[indices]
        return Sampled(self._unit_information / scales if self._unit_information else 0 * scales)

    def _train_rise(self, indices: np.ndarray) -> Sampled:
        return Sampled(self._at("train_rise", indices))

    def _probe_rise(self, indices: np.ndarray) -> Sampled:
        rises = self._at("probe_rise", indices)
        return Sampled(rises.mean(1), rises)

    def _label_free(self, indices: np.ndarray) -> Sampled:
        return self._information(indices) + self._train_rise(indices)

    def _full(self, indices: np.ndarray) -> Sampled:
        return self._gap + self._excess(indices)

    def _excess(self, indices: np.ndarray) -> Sampled:
        """Returns `full` less the gap, which is information + (L_S − L_probe)(W + ΔG + ξ).

        The same difference at m + ξ is subtracted. It has expectation zero, since m never saw S,
        and nearly the same sampling error from the examples and the noise.
        """
        above_centre = (self._at(f"{name}_above_centre", indices) for name in ("train", "probe"))
        return self._information(indices) + Sampled.difference(*above_centre)

    def _estimate(
        self, mean: Sampled, indices: np.ndarray, at_paper_scale: bool = False
    ) -> Estimate:
        """Returns the mean with its interval, which includes the information term's error.

        That term is proportional to √v. The paper's own scale is estimated too, so there the term
        is proportional to (v |τ|)^(1/3).
        """
        if not self._unit_information:
            return mean.estimate()
        variance = self.bound.variance_alone()
        trace = self.bound.trace
        relative = 1 / (2 * variance.mean) * variance
        if at_paper_scale and abs(trace.mean) > 0:  # a trace that overflowed did not set the scale
            root, in_v, in_tau = root_and_slopes(variance.mean, trace.mean, trace.stderr, 1)
            relative = in_v / root * variance + in_tau / root * trace
        term = self._information(indices).mean * relative
        # The two were scored on different probe examples, so only their models are paired.
        both = mean + replace(term, per_example=0.0)
        return Estimate.of(mean.mean, both.split_error, mean.held_out_error, term.held_out_error)

    def _gaps(self) -> Row:
        ensemble = self.cell.ensemble
        if not self.loss:
            return ensemble.gaps()
        errors = 1 - np.array([model.test_accuracy for model in ensemble.trained], float)
        shared = error_of_proportion(errors.mean(), len(ensemble.trained[0].test_losses))
        gap = Estimate.of_mean(errors - self._train_errors, shared)
        return gap.columns("gap") | self._gap.estimate().columns("cross_gap")

    def _at(self, field: str, indices: np.ndarray) -> np.ndarray:
        pairs = zip(self.models, indices, strict=True)
        return np.array([getattr(model, field)[index, self.loss] for model, index in pairs], float)

    def _same_scale(self, index: int) -> np.ndarray:
        return np.full(len(self.models), index)

    @cached_property
    def _gap(self) -> Sampled:
        """The gap, measured on the other splits' training sets."""
        ensemble = self.cell.ensemble
        if not self.loss:
            return rows.gap_on_other_splits(ensemble.trained, ensemble.cross)
        errors = np.array([model.fresh_error for model in self.cell.noisy], float)
        return Sampled(errors - self._train_errors, has_error=len(errors) > 2)

    @cached_property
    def _train_errors(self) -> np.ndarray:
        trained = self.cell.ensemble.trained
        return 1 - np.array([model.point.train_accuracy for model in trained], float)

    @cached_property
    def _scales(self) -> np.ndarray:
        return np.array(self.models[0].scales)

    @cached_property
    def _factor(self) -> float:
        return information_factor(1, self.cell.n) if self.loss else self.cell.ensemble.factor

    @cached_property
    def _unit_information(self) -> float:
        """The information term at s = 1."""
        return math.sqrt(self._factor * self.bound.variance.mean * self.cell.ensemble.steps)
