"""Guarantees on one model's 0-1 error, which hold with probability 1 − δ over the data.

Each function checks what it can, and refuses data or a model that would make its result false.
What it cannot check is in the result's `assumptions`. If you keep the best of m runs, pass
`delta / m`.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from genbounds.config.checking import check
from genbounds.curvature.checks.admission import private_random_numbers
from genbounds.curvature.network import Network
from genbounds.data.loaders import refuse_shuffling
from genbounds.data.provenance import remember
from genbounds.data.tensors import Data, Examples, as_examples
from genbounds.data.unlabelled import as_inputs
from genbounds.errors import InputError
from genbounds.families.certificates import assumptions, stages
from genbounds.families.certificates.certificate import Certificate
from genbounds.families.certificates.formulas import (
    binomial_bound,
    compression_bound,
    pac_bayes_bound,
    posterior_bound,
)
from genbounds.families.certificates.learner import (
    admitted,
    check_one_shape,
    check_trained,
    predictions,
    ready_to_train,
)
from genbounds.families.certificates.picking import Picker
from genbounds.families.certificates.posterior import PosteriorTraining, sampled_predictions
from genbounds.families.certificates.sample import Units
from genbounds.families.certificates.settings import Chance, Picking, Posterior
from genbounds.families.certificates.start import refuse_learnt_start
from genbounds.families.certificates.stochastic import StochasticModel
from genbounds.training.loop import run

__all__ = [
    "Certificate",
    "binomial_bound",
    "by_disagreement",
    "compression_bound",
    "hold_out",
    "load_model",
    "pac_bayes",
    "pac_bayes_bound",
    "pick_to_learn",
]


def pick_to_learn(
    model: nn.Module,
    data: Data,
    *,
    delta: float,
    pretrained: bool = False,
    repeats: str | None = None,
    groups: Any = None,
    **options: Any,
) -> Certificate:
    """Trains a copy of the model on its own mistakes, and certifies it with no held-out example.

    Args:
        model: the start. One that already fits the data is refused, unless it is `pretrained`.
        pretrained: declares that the start was trained, and only on other data.
        repeats: what equal examples are, if the data has many. `"drop"`: they are copies, so one
            of each is kept. `"keep"`: they are independent draws that happen to be equal.
        groups: a label for each example. Those with one label, such as one patient's or the
            augmented copies of one image, stay together and count as one.
        **options: `rounds`, `picks`, `steps`, `final_steps`, `lr`, `batch_size`, `distortion` and
            `seed`, as in docs/certificates.md.
    """
    delta = check(Chance, delta, "delta")
    settings = check(Picking, options)
    units = _units(data, repeats, groups)
    examples = units.examples()
    with _apart_from_the_caller():
        network = _start(model, units, pretrained)
        picker = Picker(network, examples, settings, units.members())
        run(picker)
        check_trained(network, examples, "the trained model")
        kept = picker.compression_set()
    n = len(examples.y)
    return Certificate(
        value=compression_bound(len(kept), n, delta),
        delta=delta,
        model=remember(network.model, units.inputs, model),
        counts={"picks": len(picker.picks), "k": len(kept), "certified_on": n},
        compression_set=units.positions(kept),
        assumptions=assumptions.of_training(units.has_groups, units.repeats, pretrained),
    )


def pac_bayes(
    model: nn.Module,
    data: Data,
    *,
    delta: float,
    pretrained: bool = False,
    repeats: str | None = None,
    groups: Any = None,
    **options: Any,
) -> Certificate:
    """Trains a Gaussian over a copy's weights, and certifies the model that draws from it.

    Args:
        model, pretrained, repeats, groups: as for `pick_to_learn`.
        **options: `prior_share` (0 for a data-free prior), `prior_epochs`, `prior_scale`, `epochs`,
            `posterior_lr`, `passes`, `lr`, `batch_size`, `distortion` and `seed`.
    """
    delta = check(Chance, delta, "delta")
    settings = check(Posterior, options)
    units = _units(data, repeats, groups)
    with _apart_from_the_caller():
        network = _start(model, units, pretrained)
        training = PosteriorTraining(network, units.examples(), settings, units.members())
        run(training)
        stochastic = training.model()
    counts = training.counts()
    return Certificate(
        value=posterior_bound(**counts, delta=delta),
        delta=delta,
        model=remember(stochastic, units.inputs, model),
        counts=counts,
        assumptions=assumptions.of_training(units.has_groups, units.repeats, pretrained),
    )


def hold_out(
    model: nn.Module, data: Data, *, delta: float, repeats: str | None = None, groups: Any = None
) -> Certificate:
    """Certifies a trained model on examples that had no part in training or choosing it.

    Args:
        repeats, groups: as for `pick_to_learn`.
    """
    delta = check(Chance, delta, "delta")
    units = _units(data, repeats, groups)
    examples = units.examples()
    errors = int((_predictions(model, examples, "the model") != examples.y.cpu()).sum())
    units.refuse_if_seen_by(model, "the model", "examples")
    n = len(examples.y)
    return Certificate(
        value=binomial_bound(errors, n, delta),
        delta=delta,
        model=model,
        counts={"errors": errors, "certified_on": n},
        assumptions=assumptions.of_hold_out(units.has_groups, units.repeats),
    )


def by_disagreement(
    model: nn.Module,
    certified: Certificate,
    inputs: Any,
    *,
    delta: float,
    repeats: str | None = None,
    groups: Any = None,
) -> Certificate:
    """Certifies any trained model by how seldom it differs from a certified one.

    Args:
        certified: its model counts as it was when it was certified, whatever you did to it since.
        inputs: of examples that neither model has seen, without labels: a tensor, a tuple or a
            dictionary of them, or a `Dataset` or `DataLoader` of those.
        delta: the chance that the rate of disagreement is underestimated. The result's `delta` is
            the sum of this and that of `certified`.
        repeats, groups: of the inputs, as for `pick_to_learn`.
    """
    delta = check(Chance, delta, "delta")
    if not isinstance(certified, Certificate):
        raise InputError(f"certified must be a Certificate, not a {type(certified).__name__}")
    x = as_inputs(inputs, "inputs")
    if groups is not None:
        refuse_shuffling(inputs, "inputs")
    units = Units.of(Examples(x, torch.zeros(len(x), dtype=torch.long)), "inputs", repeats, groups)
    unlabelled = units.examples()
    guesses = []
    hint = "" if isinstance(x, Tensor) else ", given every part of inputs (which takes no labels),"
    for name, one in {"the certified model": certified._certified, "the model": model}.items():
        guesses.append(_predictions(one, unlabelled, name + hint))
        units.refuse_if_seen_by(one, name, "inputs")
    disagreements = int((guesses[0] != guesses[1]).sum())
    n = len(unlabelled.y)
    own = assumptions.of_disagreement(units.has_groups, units.repeats)
    return Certificate(
        value=min(certified.value + binomial_bound(disagreements, n, delta), 1.0),
        delta=certified.delta + delta,
        model=model,
        counts={"disagreements": disagreements, "unlabelled": n},
        assumptions=assumptions.joined(own, certified.assumptions),
    )


def load_model(path: str | os.PathLike[str], *, device: str | torch.device = "cpu") -> nn.Module:
    """A model that the workflow has certified. certificates.csv has its path in `results_dir`."""
    return stages.load_model(Path(path), torch.device(device))


def _units(data: Data, repeats: Any, groups: Any) -> Units:
    examples = as_examples(data, "data")
    if groups is not None:
        refuse_shuffling(data, "data")
    return Units.of(examples, "data", repeats, groups)


def _start(model: nn.Module, units: Units, pretrained: Any) -> Network:
    examples = units.examples()
    network = ready_to_train(model, examples, "the model")
    units.refuse_if_seen_by(model, "the model", "examples")
    if not check(bool, pretrained, "pretrained"):
        refuse_learnt_start(network, examples, "the model", "pretrained=True")
    return network


@contextmanager
def _apart_from_the_caller() -> Iterator[None]:
    with torch.inference_mode(False), torch.enable_grad(), private_random_numbers():
        yield


def _predictions(model: nn.Module, examples: Examples, name: str) -> Tensor:
    check_one_shape(examples.x)
    with _apart_from_the_caller():
        if isinstance(model, StochasticModel):
            return sampled_predictions(model, admitted(model.mean, examples, name), examples.x)
        return predictions(admitted(model, examples, name), examples.x)
