"""The estimators, for models and data that the caller already has."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from genbounds.config.checking import check
from genbounds.config.problem import default_cap
from genbounds.config.traces import TraceSettings
from genbounds.config.types import Count, NonNegative, Positive, Values
from genbounds.curvature.network import Network
from genbounds.curvature.risk import Loss, Risk
from genbounds.curvature.trace import trace
from genbounds.data.overlap import are_disjoint
from genbounds.data.tensors import Data, Examples, as_examples, check_logits
from genbounds.digest import subseed
from genbounds.errors import InputError
from genbounds.families.sgd.formulas.optimum import Sampled, information_factor
from genbounds.families.sgd.formulas.rows import COLUMNS, Ensemble
from genbounds.families.sgd.formulas.split import Centre, Split
from genbounds.families.sgd.settings import SELF_CERTIFIED_SOLVE, Estimation
from genbounds.families.sgd.stages.cached_cell import load_cell
from genbounds.models.weights import weights_of
from genbounds.records import Trace

__all__ = ["estimate_bounds", "hessian_trace", "load_cell"]


def hessian_trace(
    model: nn.Module, data: Data, *, loss_cap: float | None = None, seed: int = 0, **options: Any
) -> Trace:
    """The trace of the Hessian of the mean capped cross-entropy, in evaluation mode.

    Args:
        model: returns logits. Its weights are the parameters that require a gradient.
        data: a pair of tensors `(x, y)`, a `Dataset` or a `DataLoader`.
        loss_cap: by default 12 ln(classes).
        seed: of the random probes, where the trace is not exact.
        **options: `trace`, `trace_tolerance`, `max_probes` and `evaluation_batch`.

    Returns:
        `.value`, `.stderr` (0 when exact), `.converged`, `.method` and `.probes`.
    """
    settings = check(TraceSettings, options)
    network = Network(model)
    examples = as_examples(data, "data")
    loss = _loss(network, [examples], loss_cap, "the model")
    with network.full_precision():
        return trace(Risk(network, examples, loss, settings.evaluation_batch), settings, seed)


def estimate_bounds(
    models: Sequence[nn.Module],
    train_sets: Sequence[Data],
    *,
    validation: Data,
    probe: Data,
    test: Data,
    steps: int,
    lambdas: Sequence[float] = (1, 1e3, 1e9),
    loss_cap: float | None = None,
    update_variance: float | None = None,
    tolerance: float = 1e-2,
    seed: int = 0,
    self_certified: bool = False,
    **options: Any,
) -> pd.DataFrame:
    """Propositions 1 and 2 and Theorem 2 of Peng et al. 2025, one row per bound and λ.

    Args:
        models: two or more, trained from the same initial weights.
        train_sets: each model's own, disjoint and of equal size. `cross_gap` scores each model on
            the others' sets, so if they overlap, it and `excess` are left blank with a warning.
        validation: held out, for the population gradient in J.
        probe: held out, for the penalty and the population traces.
        test: held out, for the gap.
        steps: T, the number of updates that each model received.
        lambdas: Theorem 2's trade-offs between the trajectory term and the penalty.
        loss_cap: by default 12 ln(classes).
        update_variance: Σ_t Var(W_t − W_{t−1}), as from `UpdateRecorder.variance`. The two
            `wang_mao` rows are left out without it.
        tolerance: the relative residual norm of each solve.
        seed: of the random probes, where traces are not exact.
        self_certified: adds the heuristic of the authors' code that reads no held-out data.
        **options: any other estimation setting of docs/configuration.md.
    """
    settings = check(Estimation, {"tolerance": tolerance, **options})
    steps = check(Count, steps, "steps")
    lambdas = check(Values[Positive], np.atleast_1d(lambdas).tolist(), "lambdas")
    update_variance = check(NonNegative | None, update_variance, "update_variance")
    self_certified = check(bool, self_certified, "self_certified")
    models = list(models)
    sets = [as_examples(data, f"train_sets[{i}]") for i, data in enumerate(train_sets)]
    named = {"validation": validation, "probe": probe, "test": test}
    validation, probe, test = (as_examples(data, name) for name, data in named.items())
    _check_ensemble(models, sets)

    disjoint = are_disjoint(sets, [validation, probe, test])
    if not disjoint:
        warnings.warn(
            "the train_sets share examples, so cross_gap and excess are left blank; "
            "the bounds too assume that each model has a set of its own",
            stacklevel=2,
        )

    trained = []
    cross = []
    perturbed = []
    heuristic = []
    for i, (model, train) in enumerate(zip(models, sets, strict=True)):
        network = Network(model)
        centre = Centre.mean_of(models[:i] + models[i + 1 :])
        loss = _loss(network, [train, validation, probe, test], loss_cap, f"models[{i}]")
        split = Split(
            network, centre, train, validation, probe, test, loss, settings, subseed(seed, i)
        )
        trained.append(split.measure())
        perturbed.append(split.solve_and_perturb(trained[i], lambdas))
        if disjoint:
            cross.append(split.cross_losses(sets[:i] + sets[i + 1 :]))
        if self_certified:
            variant = replace(split, settings=settings.model_copy(update=SELF_CERTIFIED_SOLVE))
            heuristic.append(variant.solve_and_perturb(trained[i], lambdas))

    factor = information_factor(loss.cap, len(sets[0].y))
    ensemble = Ensemble(trained, factor, steps, settings.absolute, cross)
    known = None if update_variance is None else Sampled(np.full(len(models), update_variance))
    bounds = ensemble.baselines(known)
    bounds += map(ensemble.omniscient, zip(*perturbed, strict=True))
    bounds += map(ensemble.self_certified, zip(*heuristic, strict=True))
    return pd.DataFrame([ensemble.row(bound) for bound in bounds], columns=COLUMNS)


def _loss(network: Network, sets: list[Examples], cap: float | None, name: str) -> Loss:
    """Checks that the model fits the data, and settles the cap."""
    largest_label = max(int(data.y.max()) for data in sets)
    for data in sets:
        with torch.no_grad():
            classes = check_logits(network(data.x[:3]), len(data.x[:3]), largest_label, name)
    return Loss(check(Positive | None, cap, "loss_cap") or default_cap(classes))


def _check_ensemble(models: list[nn.Module], sets: list[Examples]) -> None:
    if len(models) < 2 or len(models) != len(sets):
        raise InputError(
            "a variance needs at least 2 models, each with one of the train_sets; "
            f"there are {len(models)} models and {len(sets)} train_sets"
        )
    if len(set(sizes := [len(data.y) for data in sets])) > 1:
        raise InputError(f"train_sets must be of equal size, but their sizes are {sizes}")
    shapes = [[tuple(weight.shape) for weight in weights_of(model)] for model in models]
    for i, (model, model_shapes) in enumerate(zip(models, shapes, strict=True)):
        if model_shapes != shapes[0]:
            raise InputError(
                f"models[{i}] and models[0] have weights of different shapes: "
                f"{model_shapes}, {shapes[0]}"
            )
        if not all(weight.isfinite().all() for weight in weights_of(model)):
            raise InputError(f"models[{i}] has NaN or infinite weights")
