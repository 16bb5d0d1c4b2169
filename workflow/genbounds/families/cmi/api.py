"""The supersample bounds, for the caller's learner or for runs that the caller has made."""

from functools import partial
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import Field
from torch import nn

from genbounds.core.data.inputs import check_one_shape
from genbounds.core.data.rows import is_learner
from genbounds.core.data.sample import Sample
from genbounds.core.devices import private_random_numbers
from genbounds.core.errors import InputError
from genbounds.core.predicting.learners import differ, refuse_informed
from genbounds.core.settings.checking import check
from genbounds.core.settings.types import Count, Seed
from genbounds.families.cmi.arrays import checked_arrays
from genbounds.families.cmi.formulas import table_of
from genbounds.families.cmi.functions import FunctionRun, refuse_memory
from genbounds.families.cmi.information import Outcomes
from genbounds.families.cmi.runs import Run, of_learner, predictions_of, sklearn_settings
from genbounds.families.cmi.settings import FEWEST_MASKS, TOO_FEW_MASKS

MOST_MASKS = 10_000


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
    chosen = sample.one_of_each().take(generator.permutation(available)[: 2 * n])
    bits = generator.integers(2, size=(count, n))
    with private_random_numbers():
        run = _run_of(learner, chosen, check(bool, pretrained, "pretrained"))
        guesses = predictions_of(run, 2 * np.arange(n) + bits, seed, cores, 1 + is_function)
    labels = chosen.labels
    is_wrong = np.array([differ(one, labels) for one in guesses]).reshape(count, n, 2)
    if is_function:
        refuse_memory(bits, is_wrong)
    classes = pd.factorize(np.concatenate([labels, *guesses]))[0].reshape(-1, n, 2)
    return supersample_bounds(bits, classes[1:], classes[0])


def _run_of(learner: Any, chosen: Sample, pretrained: bool) -> Run:
    if not (rows := chosen.rows):
        check_one_shape(chosen.given.x)
        run = FunctionRun(learner, chosen.given)
        if not pretrained:
            run.refuse_informed()
        return run
    rows.check_classes("data")
    if not pretrained:
        refuse_informed(learner, rows)
    return partial(of_learner, learner, rows, sklearn_settings())


def supersample_bounds(masks: Any, predictions: Any, labels: Any) -> pd.DataFrame:
    """The eight bounds of one supersample, which is 2n examples in n pairs.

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
    masks, predictions, labels = checked_arrays(masks, predictions, labels)
    return table_of([(masks, Outcomes(predictions, labels))])
