"""The Python API of the supersample bounds, for the caller's learner or finished runs."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import numpy as np
import pandas as pd
import torch
from pydantic import Field
from torch import nn

from genbounds.core.data.examples import Examples
from genbounds.core.data.inputs import check_one_shape, pieces
from genbounds.core.data.rows import is_learner
from genbounds.core.data.sample import Sample
from genbounds.core.devices import private_random_numbers
from genbounds.core.errors import InputError
from genbounds.core.predicting.learners import differ, knows_labels, refuse_prefitted
from genbounds.core.predicting.networks import predictions, refuse_probability, validated_classifier
from genbounds.core.settings.base import Count, Seed, check
from genbounds.families.cmi.formulas import Outcomes, supersample_table
from genbounds.families.cmi.quantities import FEWEST_MASKS, TOO_FEW_MASKS
from genbounds.families.cmi.runs import Run, fit_and_predict, run_all_masks, sklearn_settings

LARGEST_LABEL = 2**31 - 1
MOST_MASKS = 10_000
MANY_PAIRS = 24
"""The n from which two random masks are hardly ever equal."""
STANDARD_ERRORS = 4
"""How much better a run must do on earlier examples to count as remembering them."""
USE_A_NEW_MODEL = "build a new model, or copy an untrained one, inside the function"


def supersample(
    learner: Any,
    data: Any,
    *,
    n: int,
    masks: int = 30,
    seed: int = 0,
    cores: int | None = None,
    pretrained: bool = False,
    repeats: str | None = None,
    groups: Any = None,
) -> pd.DataFrame:
    """Trains a learner on many halves of 2n examples, and bounds its mean gap in 0-1 error.

    The 2n examples are drawn at random from the data, and put in n pairs. Each training gets one
    member of every pair, as a random mask says.

    Args:
        learner: anything with `fit` and `predict`, as in scikit-learn. Or a function `train(x, y)`
            that builds a new torch classifier, trains it on those examples and returns it.
        data: at least 2n independent examples. For a function, any form that `hessian_trace`
            takes. Otherwise a pair `(X, y)` of arrays or data frames.
        n: the examples in each training. The bounds are about training sets of this size.
        masks: the number of trainings, at least 16.
        seed: of the examples and the masks. It also seeds the global random numbers of Python,
            NumPy and torch, alike for every training.
        cores: how many trainings run at once. By default one on each core, unless they are very
            quick or use a GPU.
        pretrained: declares that the function's start, or a part of the learner, was trained
            beforehand, and only on other data.
        repeats, groups: as for `certificates.pick_to_learn`. One member stands for each group.

    Returns:
        What `supersample_bounds` returns for those trainings.

    Example:
        >>> import numpy as np, genbounds
        >>> from sklearn.tree import DecisionTreeClassifier
        >>> X = np.random.default_rng(0).normal(size=(400, 3))
        >>> y = np.where(X[:, 0] > 0, "yes", "no")
        >>> table = genbounds.supersample(DecisionTreeClassifier(), (X, y), n=200)
        >>> bool(table.set_index("quantity").value["f_cmi"] < 0.1)
        True
    """
    n = check(Annotated[Count, Field(ge=2)], n, "n")
    if (count := check(Annotated[Count, Field(le=MOST_MASKS)], masks, "masks")) < FEWEST_MASKS:
        raise InputError(f"masks: {count} are too few; {TOO_FEW_MASKS}")
    seed = check(Seed, seed, "seed")
    cores = check(Count | None, cores, "cores")
    is_function = not is_learner(learner)
    if is_function and (isinstance(learner, nn.Module) or not callable(learner)):
        raise InputError(
            "learner must have fit and predict, or be a function train(x, y) that builds, trains "
            f"and returns a torch model; it is a {type(learner).__name__}"
        )
    sample = Sample.read(data, "data", learner, repeats, groups, "classes")
    if 2 * n > (available := sample.size):
        raise InputError(
            f"n: a supersample needs 2n = {2 * n:,} examples, and the data has {available:,}; n "
            f"may be at most {available // 2:,}"
        )
    generator = np.random.default_rng(seed)
    chosen = sample.representatives().take(generator.permutation(available)[: 2 * n])
    bits = generator.integers(2, size=(count, n))
    with private_random_numbers():
        run = _run_of(learner, chosen, check(bool, pretrained, "pretrained"))
        serial_runs = 2 if is_function else 1  # two show whether a function reuses its model
        guesses = run_all_masks(run, 2 * np.arange(n) + bits, seed, cores, serial_runs)
    labels = chosen.labels
    is_wrong = np.array([differ(one, labels) for one in guesses]).reshape(count, n, 2)
    if is_function:
        _refuse_carry_over(bits, is_wrong)
    classes = pd.factorize(np.concatenate([labels, *guesses]))[0].reshape(-1, n, 2)
    return supersample_bounds(bits, classes[1:], classes[0])


def supersample_bounds(masks: Any, predictions: Any, labels: Any) -> pd.DataFrame:
    """Computes the eight bounds of one supersample, which is 2n examples in n pairs.

    Args:
        masks: (runs, n). The member of each pair, 0 or 1, that a run trained on. It takes at
            least 16 runs, each with a mask of random bits.
        predictions: (runs, n, 2). The class that each run predicts for both members.
        labels: (n, 2).

    Returns:
        The common table of results, in which `measured` is the gap or the test error that the row
        is `about`. The column `floor` is the bound's value with the masks shuffled, which shows
        how much of it is the estimator's own bias.

    Example:
        A learner that ignores its training set has no information about it:

        >>> import numpy as np, genbounds
        >>> rng = np.random.default_rng(0)
        >>> masks, labels = rng.integers(2, size=(30, 50)), rng.integers(2, size=(50, 2))
        >>> predictions = np.zeros((30, 50, 2), int)
        >>> table = genbounds.supersample_bounds(masks, predictions, labels)
        >>> float(table.set_index("quantity").value["f_cmi"])
        0.0
    """
    masks, predictions, labels = _validated_arrays(masks, predictions, labels)
    return supersample_table([(masks, Outcomes(predictions, labels))])


def _run_of(learner: Any, chosen: Sample, pretrained: bool) -> Run:
    """Builds the learner's `Run`. Unless `pretrained`, refuses one that already fits the data."""
    if not (rows := chosen.rows):
        check_one_shape(chosen.given.x)
        run = FunctionRun(learner, chosen.given)
        if not pretrained:
            run.refuse_prefitted()
        return run
    rows.check_classes("data")
    if not pretrained:
        refuse_prefitted(learner, rows)
    return partial(fit_and_predict, learner, rows, sklearn_settings())


class FunctionRun:
    """A `Run` that calls a function `train(x, y)`, and predicts with the torch model it returns."""

    def __init__(self, function: Callable[..., Any], examples: Examples) -> None:
        self._function = function
        self._examples = examples
        self._last_weights: list[nn.Parameter] = []

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_last_weights": []}

    def __call__(self, selected: np.ndarray, labelled_as: np.ndarray | None = None) -> np.ndarray:
        ((_, inputs),) = pieces(self._examples.x[torch.tensor(selected)])
        y = self._examples.y[torch.tensor(selected if labelled_as is None else labelled_as)]
        with torch.inference_mode(False), torch.enable_grad():
            model = (
                self._function(inputs, y) if self._takes_x_and_y() else self._function((inputs, y))
            )
            if not isinstance(model, nn.Module):
                raise InputError(
                    f"the function must return the trained torch model, not {model!r:.60}. Pass a "
                    "learner with fit and predict itself, with no function around it"
                )
            self._refuse_reuse(model)
            network = validated_classifier(model, self._examples, "the trained model")
            refuse_probability(network, self._examples.x, "the trained model")
            return predictions(network, self._examples.x).numpy()

    def refuse_prefitted(self) -> None:
        """Refuses a function whose model knows the true labels after training on shuffled ones."""
        labels = self._examples.y.cpu().numpy()
        if knows_labels(lambda *rows: self(*rows[:2])[rows[2]], labels, len(labels) // 2):
            raise InputError(
                "the function's model already fits the data, even when its labels are shuffled. "
                "Train only on the function's arguments, from a start that has not seen the data. "
                "If the start was trained only on other data, say so with pretrained=True"
            )

    def _takes_x_and_y(self) -> bool:
        parameters = inspect.signature(self._function).parameters.values()
        return (
            sum(one.default is one.empty and one.kind != one.VAR_KEYWORD for one in parameters) > 1
        )

    def _refuse_reuse(self, model: nn.Module) -> None:
        weights = [weight for weight in model.parameters() if weight.requires_grad]
        if set(map(id, weights)) & set(map(id, self._last_weights)):
            raise InputError(
                "the function trains the same weights in every call, so each run would remember "
                f"the examples of the earlier ones; {USE_A_NEW_MODEL}"
            )
        self._last_weights = weights


def _refuse_carry_over(masks: np.ndarray, is_wrong: np.ndarray) -> None:
    """Refuses a second run that does better on what only the first was trained on."""
    errors = is_wrong[1, np.arange(masks.shape[1]), 1 - masks[1]]
    was_seen = masks[0] != masks[1]
    if was_seen.all() or not was_seen.any():
        return
    stderr = errors.std() * np.sqrt(1 / was_seen.sum() + 1 / (~was_seen).sum())
    if errors[~was_seen].mean() - errors[was_seen].mean() > STANDARD_ERRORS * stderr:
        raise InputError(
            "the function's second model remembers the examples of its first, so the bounds would "
            f"be too small; {USE_A_NEW_MODEL}"
        )


def _validated_arrays(masks: Any, predictions: Any, labels: Any) -> tuple[np.ndarray, ...]:
    """Validates the arrays of runs made elsewhere, and shifts the classes to start at 0."""
    masks = _whole_numbers(masks, "masks")
    predictions = _whole_numbers(predictions, "predictions")
    labels = _whole_numbers(labels, "labels")
    if masks.ndim == 1 or (masks.ndim == 2 and len(masks) == 1):
        raise InputError(f"masks has a single run; {TOO_FEW_MASKS}")
    if masks.ndim != 2 or not masks.size:
        raise InputError(f"masks must have the shape (runs, n), not {masks.shape}")
    runs, n = masks.shape
    wanted = {"predictions": (predictions, (runs, n, 2)), "labels": (labels, (n, 2))}
    for name, (array, shape) in wanted.items():
        if array.shape != shape:
            raise InputError(
                f"{name} must have the shape {shape}, with a class for both members of each pair, "
                f"not {array.shape}"
            )
    if masks.min() < 0 or masks.max() > 1:
        raise InputError("masks must be 0 or 1: the member of each pair that was trained on")
    if (masks == masks[0]).all():
        raise InputError("every run has the same mask, so there is no information to estimate")
    count = len(np.unique(np.packbits(masks, axis=1), axis=0)) if n >= MANY_PAIRS else runs
    if count < FEWEST_MASKS:
        raise InputError(
            f"masks has only {count} different masks: {TOO_FEW_MASKS}. Train on more, each of n "
            "random bits; 30 is usual"
        )
    least = min(predictions.min(), labels.min())
    return masks, predictions - least, labels - least


def _whole_numbers(given: Any, name: str) -> np.ndarray:
    try:
        if isinstance(given, list | tuple) and given and isinstance(given[0], torch.Tensor):
            given = torch.stack(list(given))
        if isinstance(given, torch.Tensor):
            given = given.detach().cpu()
            given = given.double() if given.is_floating_point() else given
        array = np.asarray(given)
    except (ValueError, RuntimeError):
        raise InputError(f"{name} must be one array, but its rows differ in length") from None
    is_whole = array.dtype.kind in "biu" or (
        array.dtype.kind == "f" and (array == array.round()).all()
    )
    if not is_whole or (array.size and np.abs(array).max() > LARGEST_LABEL // 2):
        raise InputError(
            f"{name} must be whole numbers, up to 2³⁰; give classes, not names or probabilities"
        )
    return array.astype(np.int64, copy=False)
