"""The complexity measures, for a model that the caller has trained."""

from typing import Any

import pandas as pd
import torch
from torch import nn

from genbounds.core.criteria.base import Criterion
from genbounds.core.criteria.user_criterion import criterion_of
from genbounds.core.curvature.checks.validate_model import validate_model
from genbounds.core.data.examples import Data, Examples, as_examples
from genbounds.core.devices import private_random_numbers
from genbounds.core.digest import subseed
from genbounds.core.errors import InputError
from genbounds.core.settings.base import Seed, check
from genbounds.families.measures.formulas import measures_of
from genbounds.families.measures.quantities import QUANTITIES
from genbounds.report.tables import result_row, results_table


@torch.inference_mode(False)
def complexity_measures(
    model: nn.Module,
    data: Data,
    *,
    initial_model: nn.Module,
    criterion: Any = "cross_entropy",
    seed: int = 0,
) -> pd.DataFrame:
    """Computes the norm-, margin- and flatness-based measures of Dziugaite et al. 2020.

    As there, each measure M is given as √(M/n) for n examples. Those whose names begin with `log_`
    are the logarithm of that.

    Args:
        model: the trained model.
        data: the model's training set.
        initial_model: the model as it was before training.
        criterion: as for `hessian_trace`. It only says what the outputs and labels are.
        seed: of the noise in the three PAC-Bayes measures.

    Returns:
        The common table of results. Where a `value` is blank, the column `reason` says why.

    Example:
        >>> import copy, torch, genbounds
        >>> start = torch.nn.Linear(5, 2)
        >>> model = copy.deepcopy(start)  # train it here
        >>> data = torch.randn(100, 5), torch.randint(2, (100,))
        >>> table = genbounds.complexity_measures(model, data, initial_model=start)
        >>> float(table.set_index("quantity").value["fro_dist"])
        0.0
    """
    seed = check(Seed, seed, "seed")
    criterion = criterion_of(criterion)
    examples = as_examples(data, "data", targets=criterion.targets, model=model)
    if initial_model is None:
        raise InputError("initial_model: is needed; genbounds.assess gives the measures without it")
    return measures_table(model, initial_model, examples, criterion, seed)


def measures_table(
    model: nn.Module,
    initial_model: nn.Module | None,
    examples: Examples,
    criterion: Criterion,
    seed: int,
) -> pd.DataFrame:
    """Validates the models and tabulates the measures. Some are blank without `initial_model`."""
    network, _ = validate_model(model, [examples], "the model", 0, criterion)
    initial = None
    if initial_model is not None:
        initial, _ = validate_model(initial_model, [examples], "initial_model", 0, criterion)
    few = examples.rows([0, 0])
    has_classes = criterion.hits(network(few.x).cpu(), few.y.cpu()) is not None
    with private_random_numbers():
        found = measures_of(network, initial, examples, has_classes, subseed(seed))
    rows = []
    for quantity in QUANTITIES:
        value, reason = found[quantity.name]
        units = "logarithm" if quantity.name.startswith("log_") else ""
        own = {"value": value, "reason": reason, "bound_label": quantity.label, "units": units}
        rows.append(result_row("measures", quantity, own))
    return results_table(rows, ["reason", "bound_label", "units"])
