"""`genbounds.assess`, which draws on several families to evaluate one trained model."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from genbounds.core.criteria.base import Criterion
from genbounds.core.criteria.built_in import Absolute
from genbounds.core.criteria.user_criterion import UserCriterion, criterion_of
from genbounds.core.curvature.checks.outputs import check_outputs
from genbounds.core.curvature.checks.sequences import check_own_loss
from genbounds.core.curvature.checks.validate_model import validate_model
from genbounds.core.curvature.risk import Loss, Risk
from genbounds.core.data.inputs import few_of
from genbounds.core.data.rows import is_learner
from genbounds.core.data.sample import Sample
from genbounds.core.devices import retry_on_oom
from genbounds.core.errors import InputError
from genbounds.core.intervals import Error, Estimate, mean_of_losses, proportion_estimate
from genbounds.core.predicting.leaks import refuse_fit_to_test, refuse_swap
from genbounds.core.predicting.learners import differ, predicted
from genbounds.core.predicting.networks import Scores, predicted_classes, tokenised
from genbounds.core.progress import progress
from genbounds.core.settings.base import Positive, Seed, check
from genbounds.core.settings.training import TraceSettings
from genbounds.families.certificates.certificate import Confidence, certify, group_means
from genbounds.families.certificates.measure import ERROR_RATE, RATES, losses_of
from genbounds.families.certificates.methods import hold_out_counts
from genbounds.families.certificates.pac_bayes import StochasticModel
from genbounds.families.measures.api import measures_table
from genbounds.families.sgd.api import trace_of
from genbounds.families.sgd.quantities import CRITERIA
from genbounds.report.quantities import ERROR, Quantity
from genbounds.report.tables import result_row, results_table

NEED_MORE = (
    "Bounds on the mean gap need more than one model: genbounds.supersample trains them for the "
    "supersample bounds, and genbounds.estimate_bounds takes yours for the SGD bounds."
)
ASSUMED = "The certificate assumes that the test set had no part in making or choosing the model."
ERRORS = "the errors"
CURVATURE = ("the Hessian trace", "the complexity measures")
LARGE_MODEL = 20_000_000
LEFT_OUT = (
    "The model is large, so its trace and its measures are left out; curvature=True adds them."
)

Part = Callable[[], pd.DataFrame]
"""Computes some rows of the table. Parts are keyed by the names that messages use for them."""


@torch.inference_mode(False)
@retry_on_oom
def assess(
    model: Any,
    train: Any,
    test: Any,
    *,
    criterion: Any = "cross_entropy",
    delta: float = 0.05,
    initial_model: nn.Module | None = None,
    loss_cap: float | None = None,
    repeats: str | None = None,
    groups: tuple[Any, Any] | None = None,
    refit: bool = True,
    curvature: bool | None = None,
    seed: int = 0,
) -> pd.DataFrame:
    """Reports all that can be said of one trained model, from its training set and a test set.

    A classifier gets its errors and their gap, and the hold-out certificate. A torch model also
    gets its losses and their gap, its Hessian trace and its complexity measures. The call prints
    what it had to leave out, and which bounds need more than one model.

    Args:
        model: a trained torch model; a fitted learner with `predict`, as in scikit-learn; or a
            Hugging Face `pipeline` for texts.
        train: the examples that it was trained on. For a torch model, a pair of tensors `(x, y)`,
            a dictionary with `labels`, a `Dataset` or a `DataLoader`. For a learner, a pair
            `(X, y)` of arrays or data frames. For a pipeline, `(texts, labels)`, or only texts.
            With None, the table has only what the test set gives.
        test: examples that had no part in training or choosing it, in the same form.
        criterion: the loss, as for `hessian_trace`, or `absolute`. For a learner that is a
            regressor, `squared`, `absolute` or a function `(predictions, labels) -> losses`.
        delta: the chance that the certificate is false; below 0.5.
        initial_model: the torch model as it was before training. It adds the measures of how far
            the weights have moved.
        loss_cap: the most that one example's loss may count. By default 12 ln(classes) for a
            cross-entropy, and otherwise no limit.
        repeats: what the test examples are that equal each other, or a training example. See
            `certificates.pick_to_learn`.
        groups: a pair, with the group of each training example and of each test example.
        refit: whether to fit a copy of a learner to `train`, to see that the learner was not
            fitted to `test` as well. That costs one fit.
        curvature: whether to compute a torch model's Hessian trace and complexity measures. By
            default they are left out if it trains over 20 million weights, since they take long.
        seed: of the random probes of the trace, and of the noise in some measures.

    Returns:
        The common table of results. The rows of the `kind` `measured` are `train_error`,
        `test_error` and `error_gap`, and likewise for `loss`. The certificate is `hold_out`.

    Example:
        >>> import torch, genbounds
        >>> model = torch.nn.Linear(5, 2)  # train it here
        >>> train, test = [(x, model(x).argmax(1)) for x in torch.randn(2, 1000, 5)]
        >>> table = genbounds.assess(model, train, test)  # doctest: +ELLIPSIS
        The certificate assumes ...
        Bounds on the mean gap need more than one model: ...
        >>> table.set_index("quantity").value[["test_error", "hold_out"]].round(4).tolist()
        [0.0, 0.003]
    """
    if test is None:
        raise InputError("test: is needed. Without a training set, call assess(model, None, test)")
    confidence = Confidence.of(delta, 1)
    loss_cap = check(Positive | None, loss_cap, "loss_cap")
    seed = check(Seed, seed, "seed")
    refit = check(bool, refit, "refit")
    curvature = check(bool | None, curvature, "curvature")
    criterion = _criterion_of(criterion)
    model, train, test = tokenised(model, train, test)
    if not isinstance(model, nn.Module) and not is_learner(model):
        raise InputError(f"model must be a torch.nn.Module or have predict, unlike {model!r:.60}")
    if initial_model is model:
        raise InputError("initial_model is the model itself; copy.deepcopy it before it trains")
    if initial_model is not None and is_learner(model):
        raise InputError("a learner with predict takes no initial_model")
    sets = _read_sets(model, train, test, criterion, repeats, groups)
    optional: dict[str, Part] = {}
    notes = []
    if train is None:
        if curvature or initial_model is not None:
            raise InputError("the Hessian trace and the complexity measures need the training set")
        notes.append("Without the training set, there is no gap, and no check for a leak from it.")
        curvature = False
    elif curvature is None and isinstance(model, nn.Module) and initial_model is None:
        trained = sum(weight.numel() for weight in model.parameters() if weight.requires_grad)
        curvature = trained <= LARGE_MODEL
        if not curvature:
            notes.append(LEFT_OUT)
    if is_learner(model):
        needed = _learner_parts(model, sets, criterion, confidence, loss_cap, refit)
    else:
        options = (confidence, loss_cap, initial_model, seed)
        needed, optional = _network_parts(model, sets, criterion, *options)
    if curvature is False:
        needed, optional = (
            {k: v for k, v in one.items() if k not in CURVATURE} for one in (needed, optional)
        )

    tables = []
    for name, part in progress("Assessing", (needed | optional).items()):
        try:
            tables.append(part())
        except InputError as error:
            if name in needed:
                raise
            notes.append(f"The table lacks {name}, since {error}.")
    if ERRORS in needed:
        notes.append(ASSUMED)
    print(*notes, NEED_MORE, sep="\n")
    rows = [row for table in tables for row in table.dropna(subset="value").to_dict("records")]
    rows.sort(key=lambda row: (row["kind"] == "measure", row["family"] == "measures"))
    return results_table(rows, ["assumptions", "units"])


def _criterion_of(given: Any) -> Criterion:
    name = given.strip().lower() if isinstance(given, str) else ""
    if name in RATES:
        raise InputError(f"criterion: for a {RATES[name]}, call certificates.hold_out")
    return Absolute() if name == Absolute.name else criterion_of(given)


def _read_sets(
    model: Any, train: Any, test: Any, criterion: Criterion, repeats: Any, groups: Any
) -> list[Sample]:
    """Reads the training set, if there is one, and the test set.

    A training set may have copies, as after oversampling, since no guarantee counts them.
    """
    if groups is not None and not (isinstance(groups, tuple | list) and len(groups) == 2):
        raise InputError(
            "groups must be a pair: those of the training set, and those of the test set"
        )
    of_train, of_test = (None, None) if groups is None else groups
    training = []
    if train is not None:
        training.append(Sample.read(train, "train", model, "keep", of_train, criterion.targets))
    testing = Sample.read(test, "test", model, repeats, of_test, criterion.targets)
    if training:
        testing = testing.apart_from(training[0], "test", "train")
    testing.refuse_if_seen_by(model, "the model", "test examples")
    return [*training, testing]


def _learner_parts(
    model: Any,
    sets: list[Sample],
    criterion: Criterion,
    confidence: Confidence,
    loss_cap: float | None,
    refit: bool,
) -> dict[str, Part]:
    """Returns the one part of a learner's table: a classifier's errors, or a regressor's losses."""
    if criterion.name == "cross_entropy" and not isinstance(criterion, UserCriterion):
        return {ERRORS: lambda: _errors_table(model, sets, confidence, refit)}
    function = criterion.function if isinstance(criterion, UserCriterion) else criterion.name

    def loss_of(predictions: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return losses_of(function, labels, predictions).clip(max=loss_cap or math.inf)

    def losses() -> pd.DataFrame:
        parts = [sample.all_members().rows for sample in sets]
        each = [loss_of(predicted(model, rows), rows.y) for rows in parts if rows]
        if refit and len(sets) == 2:
            refuse_fit_to_test(model, sets[0], sets[1], each, loss_of)
        return _losses_table(sets, each, criterion, loss_cap)

    return {"the losses": losses}


def _network_parts(
    model: nn.Module,
    sets: list[Sample],
    criterion: Criterion,
    confidence: Confidence,
    loss_cap: float | None,
    initial_model: nn.Module | None,
    seed: int,
) -> tuple[dict[str, Part], dict[str, Part]]:
    """Returns the required and the optional parts of a torch model's table.

    A required part fails only by the caller's mistake. A model may not support an optional one.
    """
    everyone = [sample.all_members().given for sample in sets]
    train = sets[0].representatives().given
    is_classifier = criterion.targets == "classes" and train.y.ndim == 1
    checked_as = Scores() if is_classifier else criterion
    network, columns = validate_model(
        model, everyone, "the model", 0, checked_as, only_predicts=True
    )
    if is_classifier and columns == 1:
        criterion = criterion_of("logistic")
    has_default_cap = criterion.targets != "numbers"
    cap = loss_cap or (criterion.default_cap(columns) if has_default_cap else None)
    loss = Loss(cap or math.inf, criterion=criterion)

    def losses() -> pd.DataFrame:
        with network.full_precision():
            if is_classifier:
                check_outputs(network(few_of(train.x)), train, criterion, "the model")
                check_own_loss(network, train, criterion, "the model")
            each = [Risk(network, one, loss).losses() for one in everyone]
        return _losses_table(sets, each, criterion, cap)

    def trace() -> pd.DataFrame:
        found = trace_of(model, train, criterion, loss.cap, seed, TraceSettings())
        quantity = Quantity("hessian_trace", "Hessian trace", "measure", _loss_name(criterion, cap))
        columns = Estimate(found.value, found.stderr, found.low, found.high).columns()
        return results_table([result_row("sgd", quantity, columns | {"units": "trace"})], ["units"])

    def measures() -> pd.DataFrame:
        return measures_table(model, initial_model, train, criterion, seed)

    parts = {"the losses": losses, "the Hessian trace": trace, "the complexity measures": measures}
    needed: dict[str, Part] = {}
    with torch.no_grad():
        if criterion.hits(network(train.x[[0, 0]]).cpu(), train.y[[0, 0]].cpu()) is not None:
            is_plain = is_classifier and not isinstance(model, StochasticModel)
            needed[ERRORS] = lambda: _errors_table(
                network if is_plain else model, sets, confidence, refit=False
            )
    if not is_classifier:
        needed["the losses"] = parts.pop("the losses")
    if initial_model is not None:
        needed["the complexity measures"] = parts.pop("the complexity measures")
    return needed, parts


def _errors_table(
    model: Any, sets: list[Sample], confidence: Confidence, refit: bool
) -> pd.DataFrame:
    """Tabulates the 0-1 errors and the hold-out certificate, after the checks for leaks."""
    evidence, on_each, _ = hold_out_counts(model, sets[-1], ERROR_RATE)
    on_train = math.nan
    if len(sets) == 2:
        train, test = sets
        parts = train.all_members(), test.all_members()
        is_wrong = [
            differ(predicted_classes(model, parts[0], "the model"), parts[0].labels),
            on_each > 0,
        ]
        refuse_swap([part.labels for part in parts], is_wrong, test.size / len(on_each))
        if refit:
            refuse_fit_to_test(model, train, test, is_wrong, differ)
        on_train = _mean_by_group(train, is_wrong[0], np.ones(len(is_wrong[0]))).mean()
    on_test = proportion_estimate(evidence.counts["errors"], evidence.counts["certified_on"])
    certificate = certify(evidence, confidence).to_frame()
    (row,) = certificate.assign(**on_test.columns("measured")).to_dict("records")
    return results_table([*_measured_rows("error", ERROR, on_train, on_test), row], ["assumptions"])


def _losses_table(
    sets: list[Sample], losses: list[np.ndarray], criterion: Criterion, cap: float | None
) -> pd.DataFrame:
    *training, on_test = (
        _mean_by_group(sample, each, criterion.weights(sample.given.y[sample.groups.rows]))
        for sample, each in zip(sets, losses, strict=True)
    )
    name = _loss_name(criterion, cap)
    on_train = training[0].mean() if training else math.nan
    return results_table(_measured_rows("loss", name, on_train, mean_of_losses(on_test, cap)))


def _mean_by_group(sample: Sample, losses: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Computes the mean loss of each group. `losses` are those of `sample.all_members()`."""
    return group_means(losses, np.arange(sample.size).repeat(sample.groups.sizes.numpy()), weights)


def _measured_rows(
    what: str, loss: str, on_train: float, on_test: Estimate
) -> Iterator[dict[str, Any]]:
    """Yields the rows of the training value, the test value and their gap.

    The training set is known whole, so all the uncertainty is that of the test set.
    """
    value, stderr, low, high = on_test
    gap = Estimate(value - on_train, stderr, low - on_train, high - on_train)
    for name, label, held_out, estimate in [
        (f"train_{what}", f"Training {what}", "none", Estimate.of(on_train, Error(0.0, 1))),
        (f"test_{what}", f"Test {what}", "test", on_test),
        (f"{what}_gap", f"Gap in {what}", "test", gap),
    ]:
        quantity = Quantity(name, label, "measured", loss, held_out, name.replace("_", " "))
        yield result_row(
            "measurements", quantity, {k: float(v) for k, v in estimate.columns().items()}
        )


def _loss_name(criterion: Criterion, cap: float | None) -> str:
    name = CRITERIA.get(criterion.name, criterion.name)
    return f"capped {name}" if cap else name
