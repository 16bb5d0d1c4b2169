"""The estimators, for models and data that the caller already has."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from genbounds.core.criteria.base import Criterion
from genbounds.core.criteria.user_criterion import criterion_of
from genbounds.core.curvature.checks.validate_model import validate_model
from genbounds.core.curvature.network import Network
from genbounds.core.curvature.risk import Loss, Risk
from genbounds.core.curvature.trace import trace as estimate_trace
from genbounds.core.data.examples import Data, Examples, as_examples
from genbounds.core.devices import retry_on_oom
from genbounds.core.digest import subseed
from genbounds.core.errors import InputError
from genbounds.core.progress import progress
from genbounds.core.records import Trace
from genbounds.core.settings.base import Positive, Seed, Values, check
from genbounds.core.settings.problem import Repeats
from genbounds.core.settings.training import TraceSettings
from genbounds.core.training.recorder import UpdateRecorder
from genbounds.families.sgd import validate_ensemble
from genbounds.families.sgd.formulas.exact import Exact, cross_fitted
from genbounds.families.sgd.formulas.noise import (
    fold,
    noise_scales,
    share_of,
    under_fitted_noise,
    under_noise,
)
from genbounds.families.sgd.formulas.optimum import information_factor
from genbounds.families.sgd.formulas.rows import COLUMNS, DETAILS, Ensemble
from genbounds.families.sgd.formulas.split import Centre, Split
from genbounds.families.sgd.quantities import (
    APPROXIMATED,
    common_columns,
    description,
    loss_name,
    quantity_of,
)
from genbounds.families.sgd.settings import SELF_CERTIFIED_SOLVE, Estimation
from genbounds.report.tables import result_row, results_table


@torch.inference_mode(False)
@retry_on_oom
def estimate_bounds(
    models: Sequence[nn.Module],
    train_sets: Sequence[Data],
    *,
    validation: Data,
    probe: Data,
    test: Data,
    recorders: Sequence[UpdateRecorder] | None = None,
    steps: int | None = None,
    lambdas: Sequence[float] = (1, 1e3, 1e9),
    criterion: Any = "cross_entropy",
    loss_cap: float | None = None,
    update_variance: float | None = None,
    tolerance: float = 1e-2,
    seed: int = 0,
    self_certified: bool = False,
    shaped_noise: bool = False,
    repeats: str | None = None,
    trace: str = "auto",
    trace_tolerance: float = 0.02,
    max_probes: int = 1000,
    evaluation_batch: int | None = None,
    max_iterations: int | None = None,
    gradient: str = "difference",
    flatness_hessian: str = "train",
    penalty_hessian: str = "train",
    noise_draws: int = 2,
    buffers: str = "keep",
    absolute: bool = False,
) -> pd.DataFrame:
    """Estimates Propositions 1 and 2 and Theorem 2 of Peng et al. 2025, one row per bound and λ.

    The bounds are the rows whose names end in `_exact`, or for the 0-1 error in `_exact_error`. The
    rows of the `kind` `approximation` are the paper's Taylor expansions, and need not be bounds.

    Args:
        models: two or more, trained from the same initial weights.
        train_sets: each model's own, of equal size. They share no example with each other,
            nor with the three held-out sets.
        validation: held out. Theorem 2 reads it to choose how to shift each model's weights.
        probe: held out, for the penalty and the population traces.
        test: held out, for the column `gap`.
        recorders: the `UpdateRecorder` of each model, in the same order. Proposition 1 (the two
            `wang_mao` rows) needs them.
        steps: T, the number of updates that each model received. Recorders have counted it.
        lambdas: Theorem 2's trade-offs between the trajectory term and the penalty.
        criterion, loss_cap: as for `hessian_trace`.
        update_variance: Σ_t Var(W_t − W_{t−1}), if you have that in place of `recorders`. A plain
            number has no known error, so Proposition 1 then has no interval.
        tolerance: the relative residual norm of each solve.
        seed: the seed of the noise, and of the random probes where traces are not exact.
        self_certified: adds the heuristic of the authors' code that reads no held-out data.
        shaped_noise: adds Proposition 2 with noise that is shaped by the curvature, as the rows
            `neu_shaped_exact` and `neu_shaped_exact_error`. It needs at least three models.
        repeats: `"keep"` declares that equal examples are independent draws, and not copies.
        trace, trace_tolerance, max_probes, evaluation_batch: as for `hessian_trace`.
        max_iterations: the limit of each solve. By default 10 for each digit of `tolerance`, and
            at least 20.
        gradient: the gradient that Theorem 2's shift follows: the `difference` between those of
            the training and the validation loss, or that of the `train` loss alone.
        flatness_hessian: `train` or `difference`, for the Hessian whose trace damps the shift.
        penalty_hessian: `train` or `difference`, for the Hessian that predicts the shift's cost.
        noise_draws: how often the exact bounds draw noise for each model.
        buffers: whether a shifted model has its own batch-norm statistics (`keep`) or the
            `average` of the other models'.
        absolute: averages the absolute values of the models' penalties and traces, as the
            authors' code does. The paper's formulas average first.

    Returns:
        The common table of results, in which `measured` is the gap as measured on the other
        models' training sets. The columns of a study's bounds.csv follow, from `bound` on.

    Example:
        >>> import copy, torch, genbounds
        >>> x = torch.randn(600, 5)
        >>> y = (x[:, 0] + torch.randn(600) > 0).long()
        >>> *train_sets, validation, probe, test = zip(x.split(100), y.split(100))
        >>> start = torch.nn.Linear(5, 2)
        >>> models = [copy.deepcopy(start) for _ in train_sets]
        >>> for model, (x, y) in zip(models, train_sets):
        ...     optimizer = torch.optim.SGD(model.parameters(), lr=0.5)
        ...     for _ in range(20):
        ...         optimizer.zero_grad()
        ...         torch.nn.functional.cross_entropy(model(x), y).backward()
        ...         optimizer.step()
        >>> table = genbounds.estimate_bounds(
        ...     models, train_sets, validation=validation, probe=probe, test=test, steps=20,
        ...     lambdas=[1e3],
        ... )
        >>> table.query("kind == 'expected' and loss != '0-1 error'").quantity.tolist()
        ['neu_isotropic_exact', 'omniscient_exact']
    """
    settings = Estimation.from_keywords(locals())
    seed = check(Seed, seed, "seed")
    lambdas = check(Values[Positive], np.atleast_1d(lambdas).tolist(), "lambdas")
    loss_cap = check(Positive | None, loss_cap, "loss_cap")
    self_certified = check(bool, self_certified, "self_certified")
    shaped_noise = check(bool, shaped_noise, "shaped_noise")
    if (repeats := check(Repeats | None, repeats, "repeats")) == "drop":
        raise InputError("repeats: the models have been trained, so it is too late to drop any")
    if isinstance(models, nn.Module) or len(models := [*models]) == 1:
        raise InputError(
            "these bounds need at least 2 models, trained from the same initial weights on "
            "disjoint sets. For what can be said of one model, call genbounds.assess(model, "
            "train, test)"
        )
    models = list(models)
    first = models[0] if models else None
    folds = [fold(i, len(models)) for i in range(len(models))] if shaped_noise else []
    criterion = criterion_of(criterion)
    sets = [_read(data, f"train_sets[{i}]", criterion, first) for i, data in enumerate(train_sets)]
    named = {"validation": validation, "probe": probe, "test": test}
    held_out = {name: _read(data, name, criterion, first) for name, data in named.items()}
    validation, probe, test = held_out.values()
    validate_ensemble.check_ensemble(models, sets)
    steps, step_variance = validate_ensemble.steps_and_variance(
        models, recorders, steps, update_variance
    )
    validate_ensemble.refuse_leaks(sets, held_out, repeats)

    frozen = validate_ensemble.frozen_yet_different(models)
    trained, cross, perturbed, heuristic, solutions, conventions = [], [], [], [], [], []

    def split_of(i: int, network: Network, loss: Loss) -> Split:
        centre = Centre.mean_of(models[:i] + models[i + 1 :], frozen)
        held = validation, probe, test
        return Split(network, centre, sets[i], *held, loss, settings, subseed(seed, i))

    for i, (model, train) in enumerate(
        progress("Traces and solves", [*zip(models, sets, strict=True)])
    ):
        network, columns = validate_model(
            model, [train, validation, probe, test], f"models[{i}]", criterion=criterion
        )
        validate_ensemble.refuse_copy(models, i)
        loss = Loss(loss_cap or criterion.default_cap(columns), criterion=criterion)
        split = split_of(i, network, loss)
        trained.append(split.measure())
        point = trained[i].point
        traces = (point.train_trace.value, point.probe_trace.value)
        _check_finite(f"models[{i}]", point.train_loss, trained[i].test_losses.sum(), *traces)
        solved = split.solve(trained[i], lambdas)
        perturbed.append([split.perturb(*one) for one in solved])
        cross.append(split.cross_losses(sets[:i] + sets[i + 1 :]))
        if self_certified:
            variant = replace(split, settings=settings.model_copy(update=SELF_CERTIFIED_SOLVE))
            heuristic.append(variant.solve_and_perturb(trained[i], lambdas))
        solutions.append([r for _, r in solved])
        conventions.append(network.convention)

    k, n = len(models), len(sets[0].y)
    validate_ensemble.refuse_another_order(trained, cross, n)
    validate_ensemble.refuse_pooled_training(trained, cross, n)
    ensemble = Ensemble(trained, information_factor(loss.cap, n), steps, settings.absolute, cross)
    bounds = ensemble.baselines(step_variance)
    bounds += map(ensemble.omniscient, zip(*perturbed, strict=True))
    approximated = [bound for bound in bounds if bound.name in APPROXIMATED]
    scales = noise_scales(ensemble, approximated, split)

    def load(j: int) -> tuple[Network, Examples]:
        return Network(models[j], conventions[j]), sets[j]

    noisy, shaped = [], []
    for i in progress("Noise on the weights", range(k)):
        fresh = [sets[j].rows(share_of(n, i, j, k)) for j in range(k) if j != i]
        split = split_of(i, Network(models[i], conventions[i]), loss)
        noisy.append(under_noise(split, solutions[i], scales, fresh))
        if shaped_noise:
            shaped.append(under_fitted_noise(split, folds[i], load, scales, fresh))

    rows = [*map(ensemble.row, bounds), *Exact(ensemble, approximated, noisy, n).rows()]
    if shaped_noise:
        rows += cross_fitted(ensemble, shaped, n).rows()
    rows += map(ensemble.row, map(ensemble.self_certified, zip(*heuristic, strict=True)))
    return _table(rows, loss_name("capped", criterion.name), settings)


@torch.inference_mode(False)
def hessian_trace(
    model: nn.Module,
    data: Data,
    *,
    criterion: Any = "cross_entropy",
    loss_cap: float | None = None,
    seed: int = 0,
    trace: str = "auto",
    trace_tolerance: float = 0.02,
    max_probes: int = 1000,
    evaluation_batch: int | None = None,
) -> Trace:
    """Computes the Hessian trace of a model's mean loss on some data, a measure of sharpness.

    The model is taken in evaluation mode, and each example's loss is capped.

    Args:
        model: returns logits. Its weights are the parameters that require a gradient.
        data: a pair `(x, y)`, a dictionary with `labels`, or a `Dataset` or `DataLoader` of either.
        criterion: `cross_entropy`; `logistic`, for one logit; `next_token` or `per_token`, for a
            label at each position; `squared`; or a function from (outputs, labels) to each
            example's loss.
        loss_cap: the most that one example's loss may count. By default 12 ln(classes), or
            12 ln(vocabulary). The last two criteria have no default.
        seed: the seed of the random probe vectors, where the trace is not exact.
        trace: how to compute it. `auto` takes the fastest of `exact`, `output_probes` and
            `hutchinson` that suits the model. `pyhessian` is the paper's estimator.
        trace_tolerance: the standard error at which probing stops, as a share of the trace.
        max_probes: the most probe vectors to draw.
        evaluation_batch: the examples in one pass. On a GPU it follows the free memory. On a CPU
            it is 1,000, or 64 with convolutions, and fewer for a large model.

    Returns:
        The `value` with its standard error and 95% interval, and the `method` that gave it.
        `converged` is false if `max_probes` ended it short of the tolerance.

    Example:
        >>> import torch, genbounds
        >>> model = torch.nn.Linear(5, 3)
        >>> data = torch.randn(100, 5), torch.randint(3, (100,))
        >>> found = genbounds.hessian_trace(model, data)
        >>> found.method, found.stderr
        ('exact', 0.0)
    """
    settings = TraceSettings.from_keywords(locals())
    seed = check(Seed, seed, "seed")
    loss_cap = check(Positive | None, loss_cap, "loss_cap")
    criterion = criterion_of(criterion)
    return trace_of(
        model, _read(data, "data", criterion, model), criterion, loss_cap, seed, settings
    )


@retry_on_oom
def trace_of(
    model: nn.Module,
    examples: Examples,
    criterion: Criterion,
    loss_cap: float | None,
    seed: int,
    settings: TraceSettings,
) -> Trace:
    network, columns = validate_model(model, [examples], "the model", criterion=criterion)
    loss = Loss(loss_cap or criterion.default_cap(columns), criterion=criterion)
    with network.full_precision():
        risk = Risk(network, examples, loss, settings.evaluation_batch)
        result = estimate_trace(risk, settings, seed)
        _check_finite("the model", result.value, risk.value())
    return result


def _table(rows: Sequence[dict[str, Any]], loss: str, settings: Estimation) -> pd.DataFrame:
    results = []
    for row in rows:
        quantity = quantity_of(row, loss, settings.held_out_sets())
        results.append(
            result_row("sgd", quantity, row | common_columns(row) | description(row["bound"]))
        )
    return results_table(results, COLUMNS + DETAILS)


def _read(data: Data, name: str, criterion: Criterion, model: Any) -> Examples:
    return as_examples(data, name, targets=criterion.targets, model=model)


def _check_finite(name: str, *values: float) -> None:
    """Raises on a NaN or infinite result, since `validate_model` sees only a few examples."""
    if not np.isfinite(values).all():
        raise InputError(
            f"the loss or the curvature of {name} is NaN or infinite on some example; "
            "scale the inputs down, or pass the model in float64"
        )
