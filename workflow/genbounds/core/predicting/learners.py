"""Fits and validates any learner with `fit(X, y)` and `predict(X)`. This imports no torch."""

import copy
import random
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from genbounds.core.data.rows import Rows, as_labels, count_of, one_class_each
from genbounds.core.errors import InputError

CHECKED_ROWS = 200
SINGLE_ROWS = 2
PREDICTED_ROWS = 1000
SHUFFLES = 20
"""The most fits to shuffled labels. An honest learner beats chance after at most half."""
STANDARD_ERRORS = 2


def fitted(learner: Any, rows: Rows) -> Any:
    """Fits a copy of the learner. A scikit-learn one is cloned, so it forgets any earlier fit."""
    try:
        model = getattr(learner, "__sklearn_clone__", lambda: learner)()
        model = copy.deepcopy(model)
        model.fit(rows.x, rows.given_y)
    except Exception as error:
        raise _failure("the learner", f"to fit {len(rows.y):,} examples", error) from error
    return model


def fitted_to_some_classes(learner: Any, rows: Rows) -> Any:
    """Fits a copy, even if the learner refuses a single class, or a gap in the class numbers."""
    try:
        return fitted(learner, rows)
    except InputError:
        classes, indices = np.unique(rows.y, return_inverse=True)
        is_numbered = rows.y.dtype.kind in "iuf" and not np.array_equal(indices, rows.y)
        if rows.y.ndim > 1 or not (len(classes) == 1 or is_numbered):
            raise
    model = fitted(learner, Rows(rows.x, indices, indices)) if len(classes) > 1 else None
    return Renumbered(model, classes)


@dataclass
class Renumbered:
    """A model that was fitted to indices into `classes`. With one class, `model` is None."""

    model: Any
    classes: np.ndarray

    def predict(self, x: Any) -> np.ndarray:
        indices = np.zeros(count_of(x)) if self.model is None else self.model.predict(x)
        return self.classes[np.ravel(indices).astype(int)]


def predicted(model: Any, rows: Rows, name: str = "the model") -> np.ndarray:
    try:
        predictions = as_labels(model.predict(rows.x))
    except Exception as error:
        raise _failure(name, "to predict", error) from error
    is_labelled = rows.given_y is not None
    if predictions.shape != rows.y.shape and (is_labelled or len(predictions) != len(rows.y)):
        raise InputError(
            f"{name} must predict one label for each of {len(rows.y):,} rows, but its predictions "
            f"have the shape {predictions.shape}"
        )
    return np.array(predictions.tolist()) if predictions.dtype == object else predictions


def checked_predictions(model: Any, rows: Rows, name: str) -> np.ndarray:
    """Predicts classes, and refuses a model whose prediction depends on more than the example."""
    predictions = predicted(model, rows.take(range(len(rows.y))), name)
    if predictions.dtype.kind == "f" and (is_real := predictions % 1 != 0).any():
        raise InputError(
            f"{name} predicts {predictions[is_real][0]:g}, which is not a class; its predict must "
            "give labels, not scores or probabilities. For a regressor, give assess or hold_out a "
            'criterion, such as "squared" or "absolute"'
        )
    predictions = one_class_each(predictions)
    sampled = np.random.RandomState(0).permutation(len(predictions))[:CHECKED_ROWS]
    # Batches split by prediction are unlike the whole set.
    is_same = predictions[sampled] == predictions[sampled[0]]
    batches = (sampled[is_same], sampled[~is_same], *sampled[:SINGLE_ROWS, None])
    for positions in filter(len, batches):
        if differ(predicted(model, rows.take(positions), name), predictions[positions]).any():
            raise InputError(
                f"the prediction of {name} for an example depends on chance, or on the other rows "
                "that it is given; make it depend on that example alone"
            )
    return predictions


def differ(predictions: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Returns a mask of the predictions that differ from their labels."""
    predictions, labels = one_class_each(predictions), one_class_each(labels)
    if isinstance(predictions[0], str) != isinstance(labels[0], str):
        prediction, label = predictions.tolist()[0], labels.tolist()[0]
        raise InputError(
            f"a prediction such as {prediction!r} cannot be compared with a label such as "
            f"{label!r}; give the labels in the form that the model was fitted on"
        )
    return predictions != labels


def seed_everything(seed: int) -> None:
    """Seeds the global random numbers of Python, of NumPy and, if it is loaded, of torch."""
    random.seed(seed)
    np.random.seed(seed % 2**32)  # noqa: NPY002
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)


def refuse_prefitted(learner: Any, rows: Rows) -> None:
    """Refuses a learner that knows something beyond what `fit` gives it. It seeds everything."""

    def attempt(train: np.ndarray, labelled_as: np.ndarray, test: np.ndarray) -> np.ndarray:
        model = fitted(learner, rows.take(labelled_as)._replace(x=rows.take(train).x))
        return one_class_each(predicted(model, rows.take(test)))

    parts = learner.get_params().values() if hasattr(learner, "get_params") else ()
    is_frozen = any(type(part).__name__ == "FrozenEstimator" for part in (learner, *parts))
    size = min(CHECKED_ROWS, len(rows.y) // 2)
    labels = one_class_each(rows.y)
    if is_frozen or knows_labels(attempt, labels, size) or _keeps_its_fit(learner, rows, size):
        raise InputError(
            "the learner already fits the data before it is fitted, and keeps that in its fit, or "
            "has a frozen part. If it has seen any of these examples, the result would be false: "
            "pass one that is not fitted. If it has seen only other data, say so with "
            "pretrained=True"
        )


def knows_labels(attempt: Callable[..., np.ndarray], labels: np.ndarray, size: int) -> bool:
    """Whether a learner beats chance on the true labels after each of many fits to shuffled ones.

    `attempt` takes three lists of positions: the examples to fit, those whose labels they get, and
    those to predict.
    """
    generator = np.random.RandomState(0)
    train, test = np.split(generator.permutation(len(labels))[: size + PREDICTED_ROWS], [size])
    for _ in range(SHUFFLES):
        try:
            with warnings.catch_warnings(action="ignore"):
                predictions = attempt(train, generator.permutation(train), test)
        except InputError:  # as with a word that it has not met; a real fault will come again
            return False
        if not _beats_chance(predictions, labels[test]):
            return False
    return True


def _keeps_its_fit(learner: Any, rows: Rows, size: int) -> bool:
    """Whether the learner has been fitted, and a new fit goes on from the earlier one.

    It has been fitted if it already predicts about as well as a new fit does. Its fit goes on if
    the result changes when a fit to shuffled labels comes first.
    """
    generator = np.random.RandomState(0)
    order = generator.permutation(len(rows.y))
    train, test = rows.take(order[:size]), rows.take(order[size : size + PREDICTED_ROWS])
    truth = one_class_each(test.y)

    def predict_after_fit(start: Any) -> np.ndarray:
        seed_everything(0)
        return predicted(fitted(start, train), test)

    try:
        with warnings.catch_warnings(action="ignore"):
            before = one_class_each(predicted(copy.deepcopy(learner), test))
            if not _beats_chance(before, truth):
                return False
            first, again = predict_after_fit(learner), predict_after_fit(learner)
            shuffled = train.take(generator.permutation(size))._replace(x=train.x)
            after_shuffled = predict_after_fit(fitted(learner, shuffled))
    except InputError:  # as when it is not fitted
        return False
    errors_before, errors = (differ(one, truth).sum() for one in (before, first))
    by_chance, changed = (differ(one, first).sum() for one in (again, after_shuffled))
    is_fitted = errors_before <= errors + STANDARD_ERRORS * np.sqrt(errors)
    return bool(is_fitted and changed > by_chance + 5 * np.sqrt(2 * by_chance))


def _beats_chance(predictions: np.ndarray, truth: np.ndarray) -> bool:
    chance = sum((predictions == label).mean() * (truth == label).mean() for label in set(truth))
    stderr = np.sqrt(chance * (1 - chance) / len(truth))
    return bool((predictions == truth).mean() > chance + STANDARD_ERRORS * stderr + 1e-9)


def _failure(name: str, task: str, error: Exception) -> InputError:
    return InputError(f"{name} fails {task}: {type(error).__name__}: {error}")
