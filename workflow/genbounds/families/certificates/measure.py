"""What a certificate is about: the error rate, the rate of one kind of error, or a bounded loss."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
from pydantic import Field

from genbounds.core.data.rows import categories_of, column_of, word_for
from genbounds.core.errors import InputError, some, suggest
from genbounds.core.settings.base import Positive, Real, check
from genbounds.report.quantities import ERROR

OWN = "own"
"""The criterion's name for the caller's function, which a file cannot hold."""
RATES = {
    "false_negative_rate": "false-negative rate",
    "false_positive_rate": "false-positive rate",
    "false_discovery_rate": "false-discovery rate",
}
OPPOSITES = dict(zip(("recall", "specificity", "precision"), RATES, strict=True))
OF_NUMBERS = {"squared": np.square, "absolute": np.abs}
OF_TOKENS = ("next_token", "per_token")
OF_LOGITS = ("cross_entropy", "logistic", *OF_TOKENS)
CRITERIA = ("error", *RATES, *OF_NUMBERS, *OF_LOGITS)
FEWEST_MISCODED = 5
"""How often two classes, each in one column alone, must occur to be taken for one class."""
PUNCTUATION = " .,;:\"'"


@dataclass(frozen=True)
class Measure:
    """The error rate or the bounded loss that a certificate bounds."""

    criterion: str = "error"
    loss_range: tuple[float, float] | None = None
    smoothing: float = 0.05
    positive: str | None = None
    function: Callable[..., Any] | None = None

    @classmethod
    def of(
        cls, criterion: Any, loss_range: Any = None, smoothing: Any = 0.05, positive: Any = None
    ) -> Self:
        """Validates a certificate's keywords, and builds the measure that they name."""
        if isinstance(criterion, type):
            raise InputError(f"criterion: is a class; pass {criterion.__name__}(reduction='none')")
        name = OWN if callable(criterion) else str(criterion).strip().lower().replace("-", "_")
        if name not in CRITERIA and not callable(criterion):
            hint = OPPOSITES.get(name)
            hint = f"certify 1 minus it, the {hint}" if hint else suggest(name, CRITERIA)
            raise InputError(f"criterion: unknown {criterion!r}; {hint}")
        loss_range = check(tuple[Real, Real] | None, loss_range, "loss_range")
        smoothing = check(Annotated[Positive, Field(lt=1)], smoothing, "smoothing")
        if loss_range and loss_range[0] >= loss_range[1]:
            raise InputError("loss_range must be (low, high), with low below high")
        if name in ("error", *RATES):
            if loss_range not in (None, (0, 1)):
                raise InputError("loss_range: goes with a criterion for a loss; a rate needs none")
            loss_range = None
        elif not loss_range and name not in OF_TOKENS:
            raise InputError(
                "loss_range: is needed with this criterion, since only a bounded loss can be "
                "certified. Give (low, high), and choose them before you look at the losses"
            )
        if positive is not None and name not in RATES:
            raise InputError(f"positive: goes with one of the criteria {', '.join(RATES)}")
        positive = positive.item() if hasattr(positive, "item") else positive
        positive = None if positive is None else word_for(positive)
        return cls(name, loss_range, smoothing, positive, criterion if name == OWN else None)

    @property
    def keywords(self) -> dict[str, Any]:
        """The keywords that select this measure, as a certificate's file holds them."""
        return {name: value for name, value in vars(self).items() if name != "function"}

    @property
    def counts_errors(self) -> bool:
        return self.criterion in ("error", *RATES)

    @property
    def is_in_bits(self) -> bool:
        return self.criterion in OF_TOKENS and not self.loss_range

    @property
    def name(self) -> str:
        if self.counts_errors:
            return RATES.get(self.criterion, ERROR)
        if not self.loss_range:
            return f"bits per token, smoothed by {self.smoothing:g}"
        limits = "[{:g}, {:g}]".format(*self.loss_range)
        if self.criterion == OWN:
            return f"loss within {limits}"
        return f"{self.criterion.replace('_', '-')} loss capped to {limits}"

    def losses(self, labels: Any, predictions: Any) -> np.ndarray:
        """Computes each example's loss before any cap; NaN if a rate leaves the example out."""
        if self.counts_errors:
            return self._errors(*classes_of(labels, predictions))
        return losses_of(self.function or self.criterion, labels, predictions)

    def among(self, labels: pd.Categorical) -> Self:
        """Returns the measure with its positive class as these labels spell it."""
        if self.criterion not in RATES:
            return self
        return replace(self, positive=self._positive_among(list(labels.categories)))

    def capped(self, losses: np.ndarray, low: float, high: float) -> np.ndarray:
        """Cuts a built-in loss to its range. The caller's function must keep to it by itself."""
        cut = np.nan_to_num(losses, nan=high).clip(low, high)
        is_outside = ~(np.abs(cut - losses) <= 1e-6 * (high - low))
        if self.criterion == OWN and is_outside.any():
            raise InputError(
                f"the criterion gives the loss {losses[is_outside][0]:.4g}, outside loss_range. "
                "Give a range that holds for every possible example, or clamp the loss to it"
            )
        return cut

    def _errors(self, labels: pd.Categorical, predictions: pd.Categorical) -> np.ndarray:
        if self.criterion == "error":
            return (labels.codes != predictions.codes).astype(float)
        positive = self._positive_among(list(labels.categories))
        is_positive, is_flagged = labels == positive, predictions == positive
        among = {
            "false_negative_rate": is_positive,
            "false_positive_rate": ~is_positive,
            "false_discovery_rate": is_flagged,
        }
        return np.where(among[self.criterion], is_positive != is_flagged, math.nan)

    def _positive_among(self, classes: list[str]) -> str:
        if self.positive is None and not set(classes) <= {"-1", "0", "1"}:
            raise InputError(f"positive: is needed; name one of the classes {some(classes, 10)}")
        wanted = self.positive or "1"
        number = {"true": "1", "false": "0"}.get(wanted.casefold(), wanted.removesuffix(".0"))
        alike = [name for name in classes if name.casefold() == wanted.casefold()]
        for name in (wanted, number, *(alike if len(alike) == 1 else ())):
            if name in classes:
                return name
        raise InputError(
            f"positive: no label or prediction is {wanted!r}; the classes are {some(classes, 10)}"
        )


ERROR_RATE = Measure()


def classes_of(labels: Any, predictions: Any) -> tuple[pd.Categorical, pd.Categorical]:
    """Converts both to the same categories. Refuses them if they name the classes differently."""
    label_column = column_of(labels, "labels").infer_objects()
    prediction_column = column_of(predictions, "predictions", len(label_column)).infer_objects()
    for name, column in {"label": label_column, "prediction": prediction_column}.items():
        if column.dtype.kind == "f" and (is_real := column % 1 != 0).any():
            raise InputError(
                f"the {name} {column[is_real].iloc[0]:g} is not a class. Turn scores or "
                "probabilities into classes; for a regression, set criterion to squared or absolute"
            )
    true, guessed = (
        categories_of(one.astype(int) if one.dtype.kind == "b" else one, "labels and predictions")
        for one in (label_column, prediction_column)
    )
    firsts = [column.head(1).tolist()[0] for column in (prediction_column, label_column)]
    if isinstance(firsts[0], str) != isinstance(firsts[1], str):
        raise _incomparable(*firsts)
    known, predicted = set(true.categories), set(guessed.categories)
    bare = {word.strip(PUNCTUATION).casefold(): word for word in predicted - known}
    for word in known - predicted:
        if twin := bare.get(word.strip(PUNCTUATION).casefold()):
            raise _incomparable(twin, word)
    if known.isdisjoint(predicted) and min(len(known), len(predicted)) > 1:
        raise _incomparable(*firsts)
    unmatched = [
        one.value_counts().drop(list(known & predicted)).nlargest(1) for one in (guessed, true)
    ]
    if len(known) == len(predicted) and all(one.sum() >= FEWEST_MISCODED for one in unmatched):
        raise InputError(
            "the class {!r} is often predicted but is never a label, and the label {!r} is never "
            "predicted; write each class in the same way in both".format(
                *(one.index[0] for one in unmatched)
            )
        )
    classes = sorted(known | predicted)
    return true.set_categories(classes), guessed.set_categories(classes)


def losses_of(criterion: str | Callable[..., Any], labels: Any, predictions: Any) -> np.ndarray:
    """Applies `squared`, `absolute` or the caller's function to arrays."""
    if criterion in OF_LOGITS:
        raise InputError(
            f"criterion: {criterion} needs a torch model's logits. For another loss of labels and "
            "predictions, pass a function (predictions, labels) -> losses"
        )
    try:
        labels, predictions = np.asarray(labels), np.asarray(predictions)
        if len(labels) != len(predictions) or not len(labels):
            raise ValueError(
                f"there are {len(labels):,} labels and {len(predictions):,} predictions"
            )
        if callable(criterion):
            losses = np.asarray(criterion(predictions, labels), float)
        else:
            guessed, true = (
                one.astype(float).reshape(len(one), -1) for one in (predictions, labels)
            )
            if guessed.shape != true.shape or not np.isfinite([guessed, true]).all():
                raise ValueError("some of them are missing or infinite")
            losses = OF_NUMBERS[criterion](guessed - true).sum(1)
    except Exception as error:
        raise InputError(
            "the criterion fails on the predictions and the labels, which it gets as NumPy arrays: "
            f"{type(error).__name__}: {error}"
        ) from error
    if losses.shape not in ((len(labels),), (len(labels), 1)):
        raise InputError(
            f"the criterion must give a loss for each of the {len(labels):,} examples, not the "
            f"shape {losses.shape}"
        )
    return losses.reshape(-1)


def _incomparable(prediction: Any, label: Any) -> InputError:
    return InputError(
        f"a prediction such as {prediction!r} cannot be compared with a label such as {label!r}; "
        "write each class in the same way in both"
    )
