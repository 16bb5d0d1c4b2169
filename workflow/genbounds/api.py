"""The estimators, for models and data that the caller already has."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from genbounds.config.checking import check
from genbounds.config.problem import Repeats
from genbounds.config.traces import TraceSettings
from genbounds.config.types import Positive, Values
from genbounds.curvature.checks.admission import admit
from genbounds.curvature.network import Network
from genbounds.curvature.risk import Loss, Risk
from genbounds.curvature.trace import trace
from genbounds.data.overlap import refuse_leaks
from genbounds.data.tensors import Data, Examples, as_examples
from genbounds.digest import subseed
from genbounds.errors import InputError
from genbounds.families.sgd import given
from genbounds.families.sgd.formulas.exact import Exact, noise_scales
from genbounds.families.sgd.formulas.noise import share_of, under_noise
from genbounds.families.sgd.formulas.optimum import information_factor
from genbounds.families.sgd.formulas.rows import COLUMNS, DETAILS, Ensemble
from genbounds.families.sgd.formulas.split import Centre, Split
from genbounds.families.sgd.quantities import APPROXIMATED, description
from genbounds.families.sgd.settings import SELF_CERTIFIED_SOLVE, Estimation
from genbounds.families.sgd.stages.cached_cell import load_cell
from genbounds.records import Trace
from genbounds.training.criteria import Criterion, CrossEntropy, Logistic, criterion_of
from genbounds.training.recorder import UpdateRecorder

__all__ = ["estimate_bounds", "hessian_trace", "load_cell"]


@torch.inference_mode(False)
def hessian_trace(
    model: nn.Module,
    data: Data,
    *,
    criterion: Any = "cross_entropy",
    loss_cap: float | None = None,
    seed: int = 0,
    **options: Any,
) -> Trace:
    """The trace of the Hessian of the mean capped loss, in evaluation mode.

    Args:
        model: returns logits. Its weights are the parameters that require a gradient.
        data: a pair `(x, y)`, a dictionary with `labels`, or a `Dataset` or `DataLoader` of either.
        criterion: `cross_entropy`, `logistic` (one logit), `squared`, or a function from
            (outputs, labels) to each example's loss.
        loss_cap: by default 12 ln(classes). The last two criteria need one.
        seed: of the random probes, where the trace is not exact.
        **options: `trace`, `trace_tolerance`, `max_probes` and `evaluation_batch`.

    Returns:
        `.value`, its `.stderr` (0 when exact) and its 95% interval from `.low` to `.high`;
        `.converged`, `.method` and `.probes`.
    """
    settings = check(TraceSettings, options)
    loss_cap = check(Positive | None, loss_cap, "loss_cap")
    criterion = criterion_of(criterion)
    examples = _read(data, "data", criterion)
    network, columns = admit(model, [examples], "the model", criterion=criterion)
    loss = Loss(loss_cap or criterion.default_cap(columns), criterion=criterion)
    with network.full_precision():
        risk = Risk(network, examples, loss, settings.evaluation_batch)
        result = trace(risk, settings, seed)
        _check_finite("the model", result.value, risk.value())
    return result


@torch.inference_mode(False)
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
    repeats: str | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Propositions 1 and 2 and Theorem 2 of Peng et al. 2025, one row per bound and λ.

    The bounds are the rows whose names end in `_exact`, or for the 0-1 error in `_exact_error`. The
    rows of the `kind` `approximation` are the paper's Taylor expansions, and need not be bounds.

    Args:
        models: two or more, trained from the same initial weights.
        train_sets: each model's own, of equal size. They share no example with each other,
            nor with the three held-out sets.
        validation: held out, for the population gradient in J.
        probe: held out, for the penalty and the population traces.
        test: held out, for the gap.
        recorders: the `UpdateRecorder` of each model, in the same order. Proposition 1 (the two
            `wang_mao` rows) needs them.
        steps: T, the number of updates that each model received. Recorders have counted it.
        lambdas: Theorem 2's trade-offs between the trajectory term and the penalty.
        criterion: `cross_entropy`, `logistic` (one logit), `squared`, or a function from
            (outputs, labels) to each example's loss.
        loss_cap: by default 12 ln(classes). The last two criteria need one.
        update_variance: Σ_t Var(W_t − W_{t−1}), if you have that in place of `recorders`. A plain
            number has no known error, so Proposition 1 then has no interval.
        tolerance: the relative residual norm of each solve.
        seed: of the noise, and of the random probes where traces are not exact.
        self_certified: adds the heuristic of the authors' code that reads no held-out data.
        repeats: `"keep"` declares that equal examples are independent draws, and not copies.
        **options: any other estimation setting of docs/configuration.md.
    """
    settings = check(Estimation, {"tolerance": tolerance, **options})
    lambdas = check(Values[Positive], np.atleast_1d(lambdas).tolist(), "lambdas")
    loss_cap = check(Positive | None, loss_cap, "loss_cap")
    self_certified = check(bool, self_certified, "self_certified")
    if (repeats := check(Repeats | None, repeats, "repeats")) == "drop":
        raise InputError("repeats: the models have been trained, so it is too late to drop any")
    models = list(models)
    criterion = criterion_of(criterion)
    sets = [_read(data, f"train_sets[{i}]", criterion) for i, data in enumerate(train_sets)]
    named = {"validation": validation, "probe": probe, "test": test}
    held_out = {name: _read(data, name, criterion) for name, data in named.items()}
    validation, probe, test = held_out.values()
    given.check_ensemble(models, sets)
    steps, step_variance = given.steps_and_variance(models, recorders, steps, update_variance)
    refuse_leaks(sets, held_out, keeps_repeats=repeats == "keep")

    frozen = given.frozen_yet_different(models)
    trained, cross, perturbed, heuristic, solutions, habits = [], [], [], [], [], []

    def split_of(i: int, network: Network, loss: Loss) -> Split:
        centre = Centre.mean_of(models[:i] + models[i + 1 :], frozen)
        held = validation, probe, test
        return Split(network, centre, sets[i], *held, loss, settings, subseed(seed, i))

    for i, (model, train) in enumerate(zip(models, sets, strict=True)):
        network, columns = admit(
            model, [train, validation, probe, test], f"models[{i}]", criterion=criterion
        )
        given.refuse_copy(models, i)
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
        habits.append(network.habits)

    k, n = len(models), len(sets[0].y)
    given.refuse_another_order(trained, cross, n)
    ensemble = Ensemble(trained, information_factor(loss.cap, n), steps, settings.absolute, cross)
    bounds = ensemble.baselines(step_variance)
    bounds += map(ensemble.omniscient, zip(*perturbed, strict=True))
    approximated = [bound for bound in bounds if bound.name in APPROXIMATED]
    scales = noise_scales(ensemble, approximated, split)
    noisy = []
    for i, model in enumerate(models):
        fresh = (sets[j].rows(share_of(n, i, j, k)) for j in range(k) if j != i)
        split = split_of(i, Network(model, habits[i]), loss)
        noisy.append(under_noise(split, solutions[i], scales, fresh))

    rows = [*map(ensemble.row, bounds), *Exact(ensemble, approximated, noisy, n).rows()]
    rows += map(ensemble.row, map(ensemble.self_certified, zip(*heuristic, strict=True)))
    return pd.DataFrame(
        [row | description(row["bound"]) for row in rows], columns=COLUMNS + DETAILS
    )


def _read(data: Data, name: str, criterion: Criterion) -> Examples:
    return as_examples(data, name, are_classes=isinstance(criterion, CrossEntropy | Logistic))


def _check_finite(name: str, *values: float) -> None:
    """The first checks see only a few examples."""
    if not np.isfinite(values).all():
        raise InputError(
            f"the loss or the curvature of {name} is NaN or infinite on some example; "
            "scale the inputs down, or pass the model in float64"
        )
