"""`cell.noise_bound`: Proposition 2 with a standard deviation of the user's for each weight."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from genbounds.core.curvature.network import Network
from genbounds.core.errors import InputError
from genbounds.core.models.weights import flatten
from genbounds.families.sgd.formulas.covariance import Covariance, Part, deviations_of
from genbounds.families.sgd.formulas.exact import Exact, cross_fitted, with_variance
from genbounds.families.sgd.formulas.noise import Scales, under_noise
from genbounds.families.sgd.formulas.optimum import variance_terms
from genbounds.families.sgd.formulas.rows import Ensemble
from genbounds.families.sgd.formulas.shaped import (
    fold,
    under_shaped_noise,
)
from genbounds.families.sgd.formulas.split import Split


def with_fixed_scale(
    scale: Any, splits: Sequence[Split], ensemble: Ensemble, scales: Scales
) -> Exact:
    """The bound for a scale that depends on none of the models, so that all of them measure V."""
    deviations = [split.deviation() for split in splits]
    covariance = _diagonal(scale, splits[0].network).normalised(deviations)
    variance = variance_terms(np.array([*map(covariance.squared_norm, deviations)]))
    noisy = [under_noise(split, [], scales, (), covariance) for split in splits]
    return with_variance(ensemble, variance, noisy, len(splits[0].train.y))


def with_fitted_scale(
    fit: Callable[[Sequence[int]], Any], splits: Sequence[Split], ensemble: Ensemble, scales: Scales
) -> Exact:
    """The cross-fitted bound. `fit` gives a scale from the models with those indices."""
    weights = [split.network.weights() for split in splits]
    measured = []
    for i, split in enumerate(splits):
        partner, fitted = fold(i, len(splits))
        deviations = deviations_of([weights[j] for j in fitted])
        covariance = _diagonal(fit(fitted), split.network).normalised(deviations)
        measured.append(under_shaped_noise(split, covariance, weights[partner], scales, ()))
    return cross_fitted(ensemble, measured, len(splits[0].train.y))


def _diagonal(scale: Any, network: Network) -> Covariance:
    """Σ from one value for each parameter, in a list or by name, or from one for all weights."""
    named = {name: w for name, w in network.model.named_parameters() if w.requires_grad}
    if isinstance(scale, Mapping):
        if missing := [name for name in named if name not in scale]:
            raise InputError(f"noise_bound: the scale lacks the parameter {missing[0]}")
        scale = [scale[name] for name in named]
    if isinstance(scale, list | tuple):
        if len(scale) != len(named):
            raise InputError(
                f"noise_bound: the scale has {len(scale)} entries, and the model has {len(named)} "
                f"parameters that train: {', '.join(named)}"
            )
        scale = flatten(map(_expanded, scale, named.values(), named))
    scale = _expanded(scale, network.zeros(), "the weights")
    if not (scale.isfinite() & (scale > 0)).all():
        raise InputError(
            "noise_bound: each standard deviation must be a finite number above 0; if some are 0, "
            "as those of a dead unit may be, add a small constant"
        )
    return Covariance([Part((scale / scale.max()).to(network.dtype))])


def _expanded(scale: Any, like: Tensor, name: str) -> Tensor:
    try:
        return torch.as_tensor(scale).detach().to(like.device, torch.float64).expand(like.shape)
    except (RuntimeError, TypeError, ValueError) as error:
        given = f"shape {tuple(scale.shape)}" if hasattr(scale, "shape") else type(scale).__name__
        raise InputError(
            f"noise_bound: the scale for {name} must be a number, or a tensor that fits the shape "
            f"{tuple(like.shape)}; got {given}"
        ) from error
