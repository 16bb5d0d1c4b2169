"""The supersample bounds and the complexity measures, for runs and models that the caller has."""

from typing import Any

import pandas as pd
import torch
from torch import nn

from genbounds.config.checking import check
from genbounds.config.types import Whole
from genbounds.curvature.checks.admission import admit, private_random_numbers
from genbounds.data.tensors import Data, as_examples
from genbounds.digest import subseed
from genbounds.families.cmi.arrays import checked_arrays
from genbounds.families.cmi.formulas import table_of
from genbounds.families.cmi.information import Outcomes
from genbounds.families.measures.measuring import measures_of
from genbounds.families.measures.quantities import LABELS
from genbounds.training.criteria import CrossEntropy, Logistic, criterion_of


def supersample_bounds(masks: Any, predictions: Any, labels: Any) -> pd.DataFrame:
    """The eight bounds of one supersample, which is 2n examples in n pairs.

    Args:
        masks: (runs, n). The member of each pair, 0 or 1, that a run trained on. It takes at
            least 16 runs, each with a mask of random bits.
        predictions: (runs, n, 2). The class that each run predicts for both members.
        labels: (n, 2).

    Returns:
        A row for each `quantity`, with its `value`, its `stderr` and its 95% interval from `low` to
        `high`; its `floor`, which is its value under shuffled masks; and the `measured` gap or
        test error that it is `about`.
    """
    masks, predictions, labels = checked_arrays(masks, predictions, labels)
    return table_of([(masks, Outcomes(predictions, labels))])


@torch.inference_mode(False)
def complexity_measures(
    model: nn.Module,
    data: Data,
    *,
    initial_model: nn.Module,
    criterion: Any = "cross_entropy",
    seed: int = 0,
) -> pd.DataFrame:
    """The norm-, margin- and flatness-based measures of Dziugaite et al. 2020.

    Args:
        data: the model's training set.
        initial_model: the model as it was before training.
        criterion: as for `hessian_trace`. It only says what the outputs and labels are.
        seed: of the noise in the three PAC-Bayes measures.

    Returns:
        A row for each `quantity`. Where its `value` is blank, `reason` says why.
    """
    seed = subseed(check(Whole, seed, "seed"))
    criterion = criterion_of(criterion)
    examples = as_examples(data, "data", are_classes=isinstance(criterion, CrossEntropy | Logistic))
    network, columns = admit(model, [examples], "the model", 0, criterion)
    initial, _ = admit(initial_model, [examples], "initial_model", 0, criterion)
    has_classes = criterion.hits(torch.zeros(1, columns), examples.y[:1].cpu()) is not None
    with private_random_numbers():
        found = measures_of(network, initial, examples, has_classes, seed)
    rows = [(name, value, reason, LABELS[name]) for name, (value, reason) in found.items()]
    table = pd.DataFrame(rows, columns=["quantity", "value", "reason", "bound_label"])
    in_logarithms = table.quantity.str.startswith("log_")
    return table.assign(kind="measure", units=in_logarithms.map({True: "logarithm", False: ""}))
