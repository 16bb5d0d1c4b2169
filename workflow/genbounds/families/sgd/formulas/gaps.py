"""Estimates of the generalization gap, E[L_μ(W) − L_S(W)]. They differ only in their noise."""

from collections.abc import Sequence

import numpy as np

from genbounds.families.sgd.formulas.optimum import Sampled
from genbounds.families.sgd.records import CrossLosses, Trained


def on_test_set(trained: Sequence[Trained]) -> Sampled:
    """mean_i [L_test(W_i) − L_S(W_i)], as in the paper."""
    test_losses = np.array([model.test_losses for model in trained])
    return -Sampled.difference(_train_losses(trained), test_losses)


def on_probe_set(trained: Sequence[Trained]) -> Sampled:
    """mean_i [L_probe(W_i) − L_S(W_i)]."""
    probe_losses = np.array([model.point.probe_losses for model in trained])
    return -Sampled.difference(_train_losses(trained), probe_losses)


def loss_matrix(trained: Sequence[Trained], cross: Sequence[CrossLosses]) -> np.ndarray:
    """L[i, j] = L_{S_j}(W_i)."""
    losses = np.diag(_train_losses(trained))
    is_other = ~np.eye(len(trained), dtype=bool)
    losses[is_other] = np.concatenate([model.other_sets for model in cross])
    return losses


def on_other_splits(trained: Sequence[Trained], cross: Sequence[CrossLosses]) -> Sampled:
    """The mean of L[i, j] over i ≠ j, less the mean of L[i, i], where L[i, j] = L_{S_j}(W_i).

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


def matched_to_penalty(trained: Sequence[Trained], cross: Sequence[CrossLosses]) -> Sampled:
    """The gap on the probe set, plus mean_i [L_S(m_i) − L_probe(m_i)].

    The other models' mean m_i never saw S_i, so the second term has expectation zero. It gives this
    estimate nearly the noise of Theorem 2's penalty, which cancels in their difference.
    """
    at_centre = Sampled.difference(
        np.array([model.centre_train_loss for model in cross]),
        np.array([model.centre_probe_losses for model in cross]),
    )
    return on_probe_set(trained) + at_centre


def _train_losses(trained: Sequence[Trained]) -> np.ndarray:
    return np.array([model.point.train_loss for model in trained])
