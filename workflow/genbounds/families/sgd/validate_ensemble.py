"""Checks that the models which a caller has trained are what the bounds take them for."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment
from torch import nn

from genbounds.core.data import independence
from genbounds.core.data.examples import Examples
from genbounds.core.data.fingerprints import comparable
from genbounds.core.data.sample import Sample
from genbounds.core.errors import InputError
from genbounds.core.models.weights import weights_of
from genbounds.core.settings.base import Count, NonNegative, check
from genbounds.core.training.recorder import update_deviations
from genbounds.families.sgd.formulas.optimum import Sampled, variance_terms
from genbounds.families.sgd.formulas.rows import loss_matrix
from genbounds.families.sgd.records import CrossLosses, Trained


def check_ensemble(models: list[nn.Module], sets: list[Examples]) -> None:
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
        if not all(weight.detach().isfinite().all() for weight in weights_of(model)):
            raise InputError(f"models[{i}] has NaN or infinite weights")


def refuse_copy(models: Sequence[nn.Module], i: int) -> None:
    for j in range(i + 1, len(models)):
        pairs = zip(weights_of(models[i]), weights_of(models[j]), strict=True)
        if all(torch.equal(a, b.to(a)) or torch.equal(a.to(b), b) for a, b in pairs):
            raise InputError(
                f"models[{j}] has the same weights as models[{i}], so the variance across "
                "models, and with it every bound, would be too small; train a separate copy "
                "(copy.deepcopy) of the start on each of the train_sets"
            )


def refuse_another_order(trained: Sequence[Trained], cross: Sequence[CrossLosses], n: int) -> None:
    """Refuses models that clearly fit each other's training sets better than their own."""
    losses = loss_matrix(trained, cross)
    _, best = linear_sum_assignment(losses)
    (moved,) = np.nonzero(best != np.arange(len(best)))
    if not len(moved):
        return
    lead = np.mean(losses[moved, moved] - losses[moved, best[moved]])
    stderr = np.std([model.point.probe_losses for model in trained]) / np.sqrt(n)
    # The best of k sets leads by about √(2 ln k) standard errors by chance alone.
    if lead > (np.sqrt(2 * np.log(len(best))) + 4 * np.sqrt(2 / len(moved))) * stderr > 0:
        raise InputError(
            f"models[{moved[0]}] fits train_sets[{best[moved[0]]}] far better than its own set, so "
            "the gap and the bounds would be wrong; give both lists in the same order"
        )


def steps_and_variance(
    models: Sequence[nn.Module], recorders: Any, steps: Any, update_variance: Any
) -> tuple[int, Sampled | None]:
    """Returns the number of steps T and, if it is known, the variance of the updates."""
    steps = check(Count | None, steps, "steps")
    if recorders is not None and update_variance is not None:
        raise InputError("recorders and update_variance say the same thing; give only recorders")
    if recorders is not None:
        deviations = update_deviations(recorders, models)
        if steps not in (None, recorded := max(one.steps for one in recorders)):
            raise InputError(
                f"steps is {steps}, but the recorders saw {recorded} steps; leave steps out, and "
                "call each recorder's step after every step of its optimiser"
            )
        return recorded, variance_terms(deviations)
    if steps is None:
        raise InputError("give recorders or, if the updates were not recorded, the number of steps")
    variance = check(NonNegative | None, update_variance, "update_variance")
    if variance is None:
        return steps, None
    return steps, Sampled(np.full(len(models), variance), has_error=False)


def frozen_yet_different(models: Sequence[nn.Module]) -> list[str]:
    """Lists the frozen parameters that differ between the models. The bounds leave those out."""
    first, *others = (dict(model.named_parameters()) for model in models)
    return [
        name
        for name, value in first.items()
        if not value.requires_grad and value.is_floating_point()
        if any(not torch.equal(value, other.get(name, value).to(value)) for other in others)
    ]


def refuse_pooled_training(
    trained: Sequence[Trained], cross: Sequence[CrossLosses], n: int
) -> None:
    """Refuses models that fit each other's training sets far better than the probe set."""
    losses = loss_matrix(trained, cross)
    probe_losses = np.array([model.point.probe_losses for model in trained])
    for j in range(len(trained)):
        of_others = np.delete(probe_losses, j, 0)
        lead = of_others.mean() - np.delete(losses[:, j], j).mean()
        stderr = of_others.std() * np.sqrt(1 / n + 1 / of_others.shape[1])
        if lead > max(5 * stderr, of_others.mean() / 4) and stderr > 0:
            raise InputError(
                f"the other models fit train_sets[{j}] far better than they fit probe, so the gap "
                "and the bounds would be too small. Train each model on its own set alone, and "
                "draw all the sets at random from the same data"
            )


def refuse_leaks(
    train_sets: Sequence[Examples], held_out: Mapping[str, Examples], repeats: str | None
) -> None:
    """Refuses repeats within a set, and examples that two sets share."""
    trained_on = {f"train_sets[{i}]": Sample(data) for i, data in enumerate(train_sets)}
    sets = trained_on | {name: Sample(data) for name, data in held_out.items()}
    remedy = (
        "If they are copies, as after oversampling, remove them before you divide the data and "
        'train. If they are independent draws that happen to be equal, pass repeats="keep"'
    )

    def keep_apart(name: str, others: Sequence[str], consequence: str) -> None:
        ours = sets[name]
        theirs = {other: sets[other].prints for other in others}
        counts = {k: np.isin(*comparable(ours.prints, one)).sum() for k, one in theirs.items()}
        other = max(counts, key=counts.__getitem__)
        for prints in (np.hstack([*theirs.values()]), theirs[other]):
            if independence.count_leaked(ours.prints, prints, ours.given.x, repeats):
                raise InputError(
                    f"{name} shares {counts[other]:,} examples with {other}, so {consequence}; "
                    f"divide the data into sets that have no exact repeats in common. {remedy}"
                )

    names = list(trained_on)
    for i, name in enumerate(names[1:], 1):
        keep_apart(name, names[:i], "the models are too alike, and the bounds would be too small")
    for name in held_out:
        keep_apart(name, names, "the gap and the bounds would be too small")
    keep_apart("validation", ["probe"], "Theorem 2 would be scored on the examples that it fits")
    for name, sample in sets.items():
        count, size = independence.count_repeats(sample.prints), len(sample.given.y)
        if count and not (repeats or independence.could_be_chance(count, sample.given.x, size)):
            independence.refuse_repeats(count, size, name, remedy)
