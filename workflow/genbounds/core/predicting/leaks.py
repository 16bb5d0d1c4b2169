"""Detects that a model was trained on its test set, from its errors on both sets."""

import itertools
import math
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from genbounds.core.data.sample import Sample
from genbounds.core.devices import private_random_numbers
from genbounds.core.errors import InputError
from genbounds.core.predicting.learners import fitted, predicted, seed_everything

MIN_SWAP_GAP = 0.05
STANDARD_ERRORS = 5
SIGNIFICANCE = 1e-5
SIGNIFICANCE_WITHOUT_ERRORS = 1e-2
"""The level for a model that is perfect on both sets, as one that has memorised them is."""
MIN_LEAD = 1 / 3
"""The smallest suspect lead on test, as a share of the gap of a copy fitted to train alone."""
ROW_COUNTS: list[Callable[[Any], Any]] = [
    lambda model: model._n_samples,
    lambda model: model.n_samples_fit_,
    lambda model: model.shape_fit_[0],
    lambda model: model.class_count_.sum(),
    lambda model: model.tree_.n_node_samples[0],
    lambda model: np.max(model.n_samples_seen_),
]
"""Where scikit-learn's forests, neighbours, SVMs, naive Bayes, trees and scalers count rows."""


def refuse_swap(labels: Sequence[np.ndarray], is_wrong: Sequence[np.ndarray], share: float) -> None:
    """Refuses a model that does far better on its test set than on its training set.

    The classes of the training set are weighted as in the test set, since it may be undersampled.
    `share` is the number of independent units for each example.
    """
    train, test = (
        pd.Series(wrong).groupby(np.asarray(classes)).agg(["mean", "size"])
        for classes, wrong in zip(labels, is_wrong, strict=True)
    )
    train, test = train.align(test, "inner")
    weights = test["size"] / test["size"].sum()
    on_train, on_test = (weights @ part["mean"] for part in (train, test))
    pooled = (train.prod(axis=1) + test.prod(axis=1)) / (train["size"] + test["size"])
    variances = pooled * (1 - pooled) * (1 / train["size"] + 1 / test["size"]) / share
    if on_train > on_test + max(STANDARD_ERRORS * math.sqrt(weights**2 @ variances), MIN_SWAP_GAP):
        raise InputError(
            f"the model errs on {on_train:.1%} of train and on {on_test:.1%} of test, as if it had "
            "been trained on test; check that the two are in that order. If they are, and only the "
            "training examples are harder or have noisy labels, use certificates.hold_out"
        )


def refuse_fit_to_test(
    model: Any,
    train: Sample,
    test: Sample,
    losses: Sequence[np.ndarray],
    loss_of: Callable[[np.ndarray, np.ndarray], np.ndarray],
) -> None:
    """Refuses a learner that does clearly better on test than a copy that is fitted to train.

    `losses` are the learner's on `all_members()` of each set. One that cannot be refitted passes.
    """
    remedy = (
        "Divide the data first, fit it to train alone, and pass train before test. If it has seen "
        "no row of test, but was fitted in a way that fit(*train) does not repeat, as with "
        "sample_weight, pass refit=False"
    )
    is_pipeline = isinstance(getattr(model, "steps", None), list)
    steps = [step for _, step in model.steps] if is_pipeline else [model]
    for step, row_count in itertools.product(steps, ROW_COUNTS):
        with suppress(AttributeError):
            if row_count(step) == (rows := len(train.given.y) + len(test.given.y)):
                raise InputError(
                    f"the model was fitted on {rows:,} rows, as many as train and test have "
                    f"together, so its test error says nothing about new examples. {remedy}"
                )
    assert train.rows
    try:
        with private_random_numbers(), warnings.catch_warnings(action="ignore"):
            seed_everything(0)
            copy = fitted(model, train.rows.take(range(len(train.given.y))))
            parts = filter(None, (sample.all_members().rows for sample in (train, test)))
            copy_losses = [loss_of(predicted(copy, rows), rows.y).astype(float) for rows in parts]
    except InputError:
        return
    on_train, on_test = (one - ours for one, ours in zip(copy_losses, losses, strict=True))
    lead = on_test.mean() - max(on_train.mean(), 0)  # a lucky seed leads on both sets
    leads = np.add.reduceat(on_test, test.groups.starts.numpy())
    level = SIGNIFICANCE if any(map(np.any, losses)) else SIGNIFICANCE_WITHOUT_ERRORS
    is_clear = bdtrc((leads > 0).sum() - 1, np.count_nonzero(leads), 0.5) < level
    gap = copy_losses[1].mean() - copy_losses[0].mean()
    if is_clear and lead > max(MIN_LEAD * gap, 2 * on_test.std() / math.sqrt(len(leads))):
        raise InputError(
            f"the model seems to have been fitted on the rows of test: its loss there is "
            f"{losses[1].mean():.3g}, where a copy that is fitted to train has "
            f"{copy_losses[1].mean():.3g}. {remedy}"
        )
