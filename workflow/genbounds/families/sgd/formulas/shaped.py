"""Proposition 2 as the paper states it, with noise ξ ~ N(0, s² Σ) of any shape.

    information(s) = sqrt(R² V / n) / s,    V = E ‖W − E W‖²_{Σ⁻¹}

The rest is as for isotropic noise, in `exact`. A Σ that was fitted to a model would make that
model's V too small, so it is cross-fitted: each model is paired with the next, Σ is fitted to the
remaining ones, and half the squared distance between the pair estimates V without bias.
"""

import math
from collections.abc import Callable, Iterable, Sequence

from torch import Tensor

from genbounds.core.curvature.batching import default_batch
from genbounds.core.curvature.network import Network
from genbounds.core.data.pool import random_order
from genbounds.core.data.tensors import Examples
from genbounds.core.digest import subseed
from genbounds.core.errors import InputError
from genbounds.families.sgd.formulas.covariance import Covariance, fit_covariance
from genbounds.families.sgd.formulas.noise import MOST_EXAMPLES, Scales, under_noise
from genbounds.families.sgd.formulas.split import Split
from genbounds.families.sgd.records import ShapedNoise
from genbounds.families.sgd.settings import FEWEST_FOR_SHAPED_NOISE

CURVATURE_EXAMPLES = 8000
FEWER_CURVATURE_EXAMPLES = 512
"""The examples that one Σ is fitted on. A slow network, as one with convolutions, gets fewer."""


def fold(model: int, k: int) -> tuple[int, list[int]]:
    """The model that this one is paired with, and the models that their Σ is fitted to."""
    if k < FEWEST_FOR_SHAPED_NOISE:
        raise InputError(
            f"shaped_noise, like any noise that is fitted to the models, needs at least "
            f"{FEWEST_FOR_SHAPED_NOISE} of them, and there are {k}: two to measure the bound on, "
            "and one to shape the noise"
        )
    partner, *fitted = ((model + step) % k for step in range(1, k))
    return partner, fitted


def under_fitted_noise(
    split: Split,
    others: tuple[int, Sequence[int]],
    load: Callable[[int], tuple[Network, Examples]],
    scales: Scales,
    fresh: Iterable[Examples],
) -> ShapedNoise:
    """Fits Σ to the curvature and the spread of other models, and measures one model under it.

    `others` is the model's `fold`, and `load` gives a model and its training set by their index.
    """
    partner, fitted = others
    is_slow = default_batch(split.network, split.train.x) < MOST_EXAMPLES
    count = math.ceil((FEWER_CURVATURE_EXAMPLES if is_slow else CURVATURE_EXAMPLES) / len(fitted))
    rows = random_order(len(split.train.y), split.seed, "curvature")[:count]
    risks = (split.risk(train.rows(rows), network) for network, train in map(load, fitted))
    covariance = fit_covariance(risks, subseed(split.seed, "curvature"))
    network, _ = load(partner)
    return under_shaped_noise(split, covariance, network.weights(), scales, fresh)


def under_shaped_noise(
    split: Split, covariance: Covariance, partner: Tensor, scales: Scales, fresh: Iterable[Examples]
) -> ShapedNoise:
    """One model's losses under the noise, and its distance from the weights of its `partner`."""
    return ShapedNoise(
        losses=under_noise(split, [], Scales(scales.grid, []), fresh, covariance),
        variance=covariance.squared_norm(split.network.weights() - partner) / 2,
    )
