"""Measures one model's losses with Gaussian noise on its weights, for the bounds in `exact`.

Each draw ξ is used with both signs, which cancels its first-order effect, and at every scale, which
makes the curves smooth. It is scored on examples of its own from the training and probe sets.

The noise goes on three kinds of point: the trained weights W, each W + ΔG of Theorem 2, and the
other models' mean m, which has never seen the training set. All take the other models' buffers,
such as batch norm's statistics, since those get no noise and so must not depend on that set.

The noise is isotropic, except that Proposition 2 allows ξ ~ N(0, s² Σ) of any shape, with

    information(s) = sqrt(R² V / n) / s,    V = E ‖W − E W‖²_{Σ⁻¹}

A Σ that was fitted to a model would make that model's V too small, so it is cross-fitted: each
model is paired with the next, Σ is fitted to the remaining ones, and half the squared distance
between the pair estimates V without bias.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from genbounds.core.curvature.network import Network
from genbounds.core.curvature.risk import Risk, default_batch
from genbounds.core.data.examples import Examples
from genbounds.core.data.pool import random_order
from genbounds.core.digest import subseed
from genbounds.core.errors import InputError
from genbounds.families.sgd.formulas.covariance import Covariance, fit_covariance
from genbounds.families.sgd.formulas.rows import Bound, Ensemble
from genbounds.families.sgd.formulas.split import Split
from genbounds.families.sgd.records import Curve, ShapedNoise, UnderNoise
from genbounds.families.sgd.settings import MIN_SHAPED_MODELS

GRID_POINTS = 10
TAIL_POINTS = 2
FEWEST_EXAMPLES = 48
MOST_EXAMPLES = 200
SHARE_OF_EXAMPLES = 1 / 16
"""These three limit each set's examples in one draw, so that noise costs less than the traces."""

CURVATURE_EXAMPLES = 8000
FEWER_CURVATURE_EXAMPLES = 512
"""The examples that one Σ is fitted on. A slow network, as one with convolutions, gets fewer."""


@dataclass(frozen=True)
class Scales:
    """The standard deviations s of the noise. They are the same for all of a cell's models."""

    grid: Sequence[float]
    of_lambdas: Sequence[Sequence[float]]
    """For each λ: the paper's own scale, and then some of the grid's."""


def noise_scales(ensemble: Ensemble, bounds: Sequence[Bound], split: Split) -> Scales:
    """Chooses the noise scales. `bounds` are the propositions, and Theorem 2 at each λ.

    The grid runs from where the information term is most of the loss's range to where the noise
    swamps the weights. A few more points go on until that term has all but vanished, and the
    paper's own scale for each proposition joins them.
    """
    k = len(ensemble.trained)
    mean_weights = (split.network.weights() + (k - 1) * split.centre.weights) / k
    size = float(f"{mean_weights.square().mean().sqrt():.2g}") or 1.0
    propositions = [bound for bound in bounds if math.isnan(bound.lam)]
    n = len(split.train.y)
    # At such a scale, a bound's information term is R.
    spreads = [math.sqrt(bound.variance.mean * ensemble.steps / n) for bound in propositions]
    lowest = max(0.7 * min(spreads), 1e-4 * size)
    highest = max(8 * size, 48 * lowest)
    last = max(256 * max(spreads), 16 * highest)

    def paper_scale(bound: Bound) -> float:
        return min(math.sqrt(ensemble.row(bound)["sigma2"] * ensemble.steps), last)

    grid = np.geomspace(lowest, highest, GRID_POINTS).tolist()
    tail = np.geomspace(highest, last, 1 + TAIL_POINTS)[1:].tolist()
    return Scales(
        grid=sorted({*grid, *tail, *filter(None, map(paper_scale, propositions))}),
        of_lambdas=[
            [paper_scale(bound), *grid[::3]] for bound in bounds if not math.isnan(bound.lam)
        ],
    )


def under_noise(
    split: Split,
    solutions: Sequence[Tensor],
    scales: Scales,
    fresh: Iterable[Examples],
    covariance: Covariance | None = None,
) -> UnderNoise:
    """Measures the losses under noise of each size, which is isotropic unless it has a covariance.

    `solutions` has r = W + ΔG − m for each λ. `fresh` are examples that W was not trained on.
    """
    network = split.network
    centre = split.centre.weights
    m = centre.to(network.dtype)
    points = [network.weights(), *((centre + r.to(centre.device)).to(m) for r in solutions)]
    points = [m if torch.equal(point, m) else point for point in points]  # as at a large λ
    curves = list(zip(points, [scales.grid, *scales.of_lambdas], strict=True))
    wanted = {(id(at), s): at for point, of_point in curves for s in of_point for at in (point, m)}
    with network.full_precision(), torch.no_grad():
        train, probe = _mean_losses(split, [(at, s) for (_, s), at in wanted.items()], covariance)
        errors = (
            [split.risk(examples).accuracy() for examples in fresh] if train.shape[1] > 1 else []
        )
    place = {name: index for index, name in enumerate(wanted, 1)}

    def curve(point: Tensor, of_point: Sequence[float]) -> Curve:
        noisy = [place[id(point), s] for s in of_point]
        control = [place[id(m), s] for s in of_point]
        return Curve(
            scales=list(of_point),
            train_rise=(train[noisy] - train[0]).mean(2),
            probe_rise=(probe[noisy] - probe[0]).astype(np.float32),
            train_above_centre=(train[noisy] - train[control]).mean(2),
            probe_above_centre=(probe[noisy] - probe[control]).astype(np.float32),
        )

    at_weights, *perturbed = (curve(*one) for one in curves)
    fresh_error = 1 - float(np.mean(errors)) if errors else None  # type: ignore[arg-type]
    return UnderNoise(at_weights=at_weights, perturbed=perturbed, fresh_error=fresh_error)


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
    """Measures one model's losses under the noise, and its distance from its `partner`."""
    return ShapedNoise(
        losses=under_noise(split, [], Scales(scales.grid, []), fresh, covariance),
        variance=covariance.squared_norm(split.network.weights() - partner) / 2,
    )


def fold(model: int, k: int) -> tuple[int, list[int]]:
    """Returns the model that this one is paired with, and the models that their Σ is fitted to."""
    if k < MIN_SHAPED_MODELS:
        raise InputError(
            f"shaped_noise, like any noise that is fitted to the models, needs at least "
            f"{MIN_SHAPED_MODELS} of them, and there are {k}: two to measure the bound on, "
            "and one to shape the noise"
        )
    partner, *fitted = ((model + step) % k for step in range(1, k))
    return partner, fitted


def share_of(n: int, model: int, owner: int, k: int) -> Tensor:
    """Returns the rows of one split's training set that another split's model is scored on.

    Together the k − 1 other models are scored once on every example.
    """
    first = model - (model > owner)
    return (first + (k - 1) * torch.arange(math.ceil(n / (k - 1)))) % n


def _mean_losses(
    split: Split, noisy: Sequence[tuple[Tensor, float]], covariance: Covariance | None
) -> list[np.ndarray]:
    """Returns the losses on the training and probe examples, indexed by (point, loss, example).

    The first point is the model as it is, and the others are the weights with their scales.
    """
    moved = split.network.at(split.network.weights(), split.centre.buffers)
    generator = torch.Generator().manual_seed(subseed(split.seed, "noise"))
    # All models share their probe examples, so that the error of that sample can be told apart.
    orders = [
        random_order(len(split.train.y), split.seed, "noise"),
        random_order(len(split.probe.y), 0, "noise"),
    ]
    count = _examples_per_draw(split)
    losses = []
    scored = []
    for draw in range(split.settings.noise_draws):
        rows = [order.roll(-draw * count)[:count] for order in orders]
        sets = [split.train.rows(rows[0]), split.probe.rows(rows[1])]
        standard = torch.randn(moved.size, generator=generator).to(moved.zeros())
        noise = moved.unflatten(covariance.times_root(standard) if covariance else standard)
        scores = [_scores([split.risk(data) for data in sets])] * 2
        risks = [split.risk(data, moved) for data in sets]
        for weights, s in noisy:
            for sign in (1, -1):
                _set_weights(moved, weights, noise, sign * s)
                scores.append(_scores(risks))
        losses.append(torch.stack(scores).unflatten(0, (-1, 2)).mean(1).cpu())
        scored += [-1 - rows[0], rows[1]]  # the training examples get the numbers below 0
    names, places, repeats = torch.cat(scored).unique(return_inverse=True, return_counts=True)
    each = torch.cat(losses, 2)
    means = each.new_zeros(*each.shape[:2], len(names)).index_add_(2, places, each) / repeats
    return [means[..., names < 0].numpy(), means[..., names >= 0].numpy()]


def _examples_per_draw(split: Split) -> int:
    """Counts each set's examples for one draw. A slow network (small batches) gets the fewest."""
    if default_batch(split.network, split.train.x) < MOST_EXAMPLES:
        return FEWEST_EXAMPLES
    return int(np.clip(SHARE_OF_EXAMPLES * len(split.train.y), FEWEST_EXAMPLES, MOST_EXAMPLES))


def _set_weights(network: Network, weights: Tensor, noise: Sequence[Tensor], scale: float) -> None:
    parts = zip(network.parameters, network.unflatten(weights), noise, strict=True)
    for parameter, weight, xi in parts:
        torch.add(weight, xi, alpha=scale, out=parameter.detach())


def _scores(risks: Sequence[Risk]) -> Tensor:
    """Returns the loss and, for a classifier, the 0-1 error, indexed by (loss, example)."""
    return torch.cat([_score_batch(risk, batch) for risk in risks for batch in risk.batches], 1)


def _score_batch(risk: Risk, batch: int) -> Tensor:
    """Scores one batch. An example whose outputs or loss overflow gets the worst score."""
    outputs, labels = risk.outputs(batch)
    is_finite = outputs.reshape(len(labels), -1).sum(1).isfinite()
    losses, hits, _ = risk.loss.scores(
        outputs if is_finite.all() else outputs.nan_to_num(0, 0, 0), labels
    )
    losses = losses.nan_to_num(risk.loss.cap).where(is_finite, risk.loss.cap)
    return torch.stack([losses] if hits is None else [losses, 1 - (hits & is_finite).double()])
