"""Any learner with `fit(X, y)` and `predict(X)`, as in scikit-learn. This imports no torch."""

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
LONE_ROWS = 2
ASKED_ROWS = 1000
SHUFFLES = 20
"""A learner that knows only what it is given seems informed after at most half of them."""
STANDARD_ERRORS = 2


def fitted(learner: Any, rows: Rows) -> Any:
    """Fits a copy. One of scikit-learn's first forgets any earlier fit."""
    try:
        model = getattr(learner, "__sklearn_clone__", lambda: learner)()
        model = copy.deepcopy(model)
        model.fit(rows.x, rows.given_y)
    except Exception as error:
        raise _failure("the learner", f"to fit {len(rows.y):,} examples", error) from error
    return model


def fitted_to_some_classes(learner: Any, rows: Rows) -> Any:
    """As `fitted`, even if the learner refuses a single class, or a gap in the classes' numbers."""
    try:
        return fitted(learner, rows)
    except InputError:
        classes, places = np.unique(rows.y, return_inverse=True)
        is_numbered = rows.y.dtype.kind in "iuf" and not np.array_equal(places, rows.y)
        if rows.y.ndim > 1 or not (len(classes) == 1 or is_numbered):
            raise
    model = fitted(learner, Rows(rows.x, places, places)) if len(classes) > 1 else None
    return Renumbered(model, classes)


@dataclass
class Renumbered:
    """A model that was fitted to the places of its labels among `classes`. One class needs none."""

    model: Any
    classes: np.ndarray

    def predict(self, x: Any) -> np.ndarray:
        places = np.zeros(count_of(x)) if self.model is None else self.model.predict(x)
        return self.classes[np.ravel(places).astype(int)]


def predicted(model: Any, rows: Rows, name: str = "the model") -> np.ndarray:
    try:
        guesses = as_labels(model.predict(rows.x))
    except Exception as error:
        raise _failure(name, "to predict", error) from error
    if guesses.shape != rows.y.shape and (rows.given_y is not None or len(guesses) != len(rows.y)):
        raise InputError(
            f"{name} must predict one label for each of {len(rows.y):,} rows, but its predictions "
            f"have the shape {guesses.shape}"
        )
    return np.array(guesses.tolist()) if guesses.dtype == object else guesses


def checked_predictions(model: Any, rows: Rows, name: str) -> np.ndarray:
    """Of a classifier whose prediction depends on nothing but the example. Others are refused."""
    guesses = predicted(model, rows.take(range(len(rows.y))), name)
    if guesses.dtype.kind == "f" and (is_real := guesses % 1 != 0).any():
        raise InputError(
            f"{name} predicts {guesses[is_real][0]:g}, which is not a class; its predict must give "
            "labels, not scores or probabilities. For a regressor, give assess or hold_out a "
            'criterion, such as "squared" or "absolute"'
        )
    guesses = one_class_each(guesses)
    some = np.random.RandomState(0).permutation(len(guesses))[:CHECKED_ROWS]
    is_alike = guesses[some] == guesses[some[0]]  # which makes batches unlike the whole
    for positions in filter(len, (some[is_alike], some[~is_alike], *some[:LONE_ROWS, None])):
        if differ(predicted(model, rows.take(positions), name), guesses[positions]).any():
            raise InputError(
                f"the prediction of {name} for an example depends on chance, or on the other rows "
                "that it is given; make it depend on that example alone"
            )
    return guesses


def differ(guesses: np.ndarray, labels: np.ndarray) -> np.ndarray:
    guesses, labels = one_class_each(guesses), one_class_each(labels)
    if isinstance(guesses[0], str) != isinstance(labels[0], str):
        ours, theirs = guesses.tolist()[0], labels.tolist()[0]
        raise InputError(
            f"a prediction such as {ours!r} cannot be compared with a label such as {theirs!r}; "
            "give the labels in the form that the model was fitted on"
        )
    return guesses != labels


def seed_everything(seed: int) -> None:
    """Seeds the global random numbers of Python, of NumPy and, if it is loaded, of torch."""
    random.seed(seed)
    np.random.seed(seed % 2**32)  # noqa: NPY002
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)


def refuse_informed(learner: Any, rows: Rows) -> None:
    """Refuses a learner that knows something beyond what `fit` gives it. It seeds everything."""

    def attempt(taught: np.ndarray, labelled_as: np.ndarray, asked: np.ndarray) -> np.ndarray:
        model = fitted(learner, rows.take(labelled_as)._replace(x=rows.take(taught).x))
        return one_class_each(predicted(model, rows.take(asked)))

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
    """Whether it beats chance on the true labels after every one of many fits to shuffled ones.

    `attempt` takes three lists of positions: the examples to fit, those whose labels they get, and
    those to predict.
    """
    generator = np.random.RandomState(0)
    taught, asked = np.split(generator.permutation(len(labels))[: size + ASKED_ROWS], [size])
    for _ in range(SHUFFLES):
        try:
            with warnings.catch_warnings(action="ignore"):
                guesses = attempt(taught, generator.permutation(taught), asked)
        except InputError:  # as with a word that it has not met; a real fault will come again
            return False
        if not _beats_chance(guesses, labels[asked]):
            return False
    return True


def _keeps_its_fit(learner: Any, rows: Rows, size: int) -> bool:
    """Whether the learner has been fitted, and a new fit goes on from the earlier one.

    It has been fitted if it already predicts about as well as a new fit does. Its fit goes on if
    the result changes when a fit to shuffled labels comes first.
    """
    generator = np.random.RandomState(0)
    order = generator.permutation(len(rows.y))
    taught, asked = rows.take(order[:size]), rows.take(order[size : size + ASKED_ROWS])
    truth = one_class_each(asked.y)

    def after_a_fit(start: Any) -> np.ndarray:
        seed_everything(0)
        return predicted(fitted(start, taught), asked)

    try:
        with warnings.catch_warnings(action="ignore"):
            before = one_class_each(predicted(copy.deepcopy(learner), asked))
            if not _beats_chance(before, truth):
                return False
            first, again = after_a_fit(learner), after_a_fit(learner)
            shuffled = taught.take(generator.permutation(size))._replace(x=taught.x)
            misled = after_a_fit(fitted(learner, shuffled))
    except InputError:  # as when it is not fitted
        return False
    errors_before, errors = (differ(one, truth).sum() for one in (before, first))
    by_chance, changed = (differ(one, first).sum() for one in (again, misled))
    is_fitted = errors_before <= errors + STANDARD_ERRORS * np.sqrt(errors)
    return bool(is_fitted and changed > by_chance + 5 * np.sqrt(2 * by_chance))


def _beats_chance(guesses: np.ndarray, truth: np.ndarray) -> bool:
    chance = sum((guesses == label).mean() * (truth == label).mean() for label in set(truth))
    stderr = np.sqrt(chance * (1 - chance) / len(truth))
    return bool((guesses == truth).mean() > chance + STANDARD_ERRORS * stderr + 1e-9)


def _failure(name: str, task: str, error: Exception) -> InputError:
    return InputError(f"{name} fails {task}: {type(error).__name__}: {error}")
