"""Runs each certificate method on a loaded sample. Both `api` and `verification` call these."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from genbounds.core.curvature.checks.validate_model import is_quantised
from genbounds.core.curvature.network import Network
from genbounds.core.data.examples import Examples
from genbounds.core.data.fingerprints import record_training_inputs
from genbounds.core.data.rows import categories_of, is_learner
from genbounds.core.data.sample import Sample
from genbounds.core.devices import apart_from_the_caller, device_of, repeatable
from genbounds.core.errors import InputError
from genbounds.core.predicting.learners import differ, predicted, refuse_prefitted
from genbounds.core.predicting.networks import predicted_classes, validated_classifier
from genbounds.core.training.loop import run
from genbounds.families.certificates import quantities, wording
from genbounds.families.certificates.certificate import (
    Certificate,
    Confidence,
    Evidence,
    certify,
    subgroups_of,
    with_counts,
)
from genbounds.families.certificates.compression import Compressor, decode_network
from genbounds.families.certificates.digests import ingredients_of
from genbounds.families.certificates.learner import check_trained, ready_to_train
from genbounds.families.certificates.losses import loss_of
from genbounds.families.certificates.measure import RATES, Measure, classes_of
from genbounds.families.certificates.pac_bayes import (
    PosteriorTraining,
    StochasticModel,
    sampled_predictions,
)
from genbounds.families.certificates.pick_to_learn import Picker, pick_and_replay
from genbounds.families.certificates.predictions import hold_out_evidence
from genbounds.families.certificates.settings import Compressing, Picking, Posterior
from genbounds.families.certificates.start import refuse_learnt_start
from genbounds.report.quantities import Quantity

ONE_AT_A_TIME = "The model is quantised, so this holds for one unpadded example at a time."


def pick_to_learn(
    model: Any, sample: Sample, confidence: Confidence, settings: Picking, pretrained: bool
) -> Certificate:
    pick = _pick_with_learner if is_learner(model) else _pick_with_network
    trained, picks, kept = pick(model, sample, settings, pretrained)
    counts = {"picks": picks, "k": len(kept), "certified_on": sample.size}
    is_kept = categories_of(np.isin(np.arange(sample.size), kept), "the compression set")
    options = {"settings": settings.non_defaults(), "pretrained": pretrained}
    return certify(
        _training_evidence(quantities.PICK_TO_LEARN, counts, sample, pretrained),
        confidence,
        model=_with_training_record(trained, sample, model),
        compression_set=sample.positions(kept),
        ingredients=ingredients_of("pick_to_learn", model, sample, is_kept, **options),
    )


def pac_bayes(
    model: nn.Module, sample: Sample, confidence: Confidence, settings: Posterior, pretrained: bool
) -> Certificate:
    _refuse_learner(model, "pac_bayes")
    examples = sample.representatives().given
    with apart_from_the_caller(), repeatable(device_of(model)):
        network = _validated_start(model, sample, examples, pretrained)
        training = PosteriorTraining(network, examples, settings, sample.members())
        run(training, shown_as="PAC-Bayes")
        stochastic = training.model()
    quantity = quantities.LEARNED_PRIOR if settings.prior_share else quantities.DATA_FREE
    options = {"settings": settings.non_defaults(), "pretrained": pretrained}
    return certify(
        _training_evidence(quantity, training.counts(), sample, pretrained),
        confidence,
        model=_with_training_record(stochastic, sample, model),
        ingredients=ingredients_of("pac_bayes", model, sample, **options),
    )


def by_compression(
    model: nn.Module,
    sample: Sample,
    confidence: Confidence,
    settings: Compressing,
    pretrained: bool,
    measure: Measure,
    message: bytes | None = None,
) -> Certificate:
    """Trains and certifies a compressed model. Given a `message`, it only decodes and certifies."""
    _refuse_learner(model, "by_compression")
    if measure.criterion in RATES:
        raise InputError(f"criterion: {measure.criterion} is for hold_out and from_predictions")
    sample.refuse_padding_by_batch()
    loss, examples = loss_of(measure), sample.representatives().given
    # Occam's bound needs examples that were drawn before the model was known.
    scored = sample.all_members().given if measure.is_in_bits else examples
    with apart_from_the_caller(), repeatable(device_of(model)):
        start = loss.validate(model, examples, only_predicts=False)
        sample.refuse_if_seen_by(model, "the model", "examples")
        if message is None:
            if not pretrained:
                loss.refuse_learnt_start(start, examples)
            compressor = Compressor(start, sample, loss, settings)
            run(compressor, shown_as="Compressing")
            message = compressor.message()
        network = decode_network(start, message, settings.seed)
        loss.validate(network.model, examples, only_predicts=True)
        losses = loss.of_examples(network, scored)
    counts = {"bits": 8 * len(message), **loss.limits}
    evidence = _training_evidence(quantities.COMPRESSION, counts, sample, pretrained)
    own = (wording.WITHIN_RANGE,) if measure.function else ()
    evidence = replace(evidence, measure=measure, assumptions=evidence.assumptions + own)
    outcomes = categories_of(losses, "the errors") if measure.counts_errors else losses
    options = {
        "settings": settings.non_defaults(),
        "pretrained": pretrained,
        "loss": measure.keywords,
    }
    return certify(
        with_counts(evidence, losses, _groups_of(losses, sample), tokens=loss.tokens(scored)),
        confidence,
        model=_with_training_record(network.model, sample, model),
        message=message,
        ingredients=ingredients_of("compression", model, sample, outcomes, **options),
    )


def hold_out(
    model: Any,
    sample: Sample,
    confidence: Confidence,
    measure: Measure,
    by: Any = None,
    one_of_each_group: bool = False,
) -> Certificate:
    by = subgroups_of(by, len(sample.given.y))
    positions = sample.groups.representatives if one_of_each_group else sample.groups.rows
    by = None if by is None else by[positions.numpy()]
    evidence, _, outcomes = hold_out_counts(model, sample, measure, by, positions)
    options = {"loss": measure.keywords, "one_of_each_group": one_of_each_group}
    return certify(
        evidence,
        confidence,
        model=model,
        remarks=(ONE_AT_A_TIME,) if is_quantised(model) else (),
        ingredients=ingredients_of("hold_out", model, sample, outcomes, by, **options),
    )


def hold_out_counts(
    model: Any, sample: Sample, measure: Measure, by: Any = None, positions: Tensor | None = None
) -> tuple[Evidence, np.ndarray, Any]:
    """Scores the examples at `positions`, or all. Returns the evidence, losses and predictions."""
    sample.refuse_padding_by_batch()
    scored = sample.all_members() if positions is None else sample.take(positions)
    evidence = hold_out_evidence(measure, sample.has_groups, sample.repeats)
    tokens = None
    outcomes: Any
    if measure.counts_errors:
        labels, outcomes = classes_of(scored.labels, _predict(model, scored, "the model"))
        losses = measure.losses(labels, outcomes)
        evidence = replace(evidence, measure=measure.among(labels))
    elif scored.rows:
        guesses = predicted(model, scored.rows)
        losses = measure.losses(scored.rows.y, guesses)
        outcomes = guesses if guesses.dtype.kind == "f" else losses
    else:
        loss = loss_of(measure)
        with apart_from_the_caller(), repeatable(device_of(model)):
            network = loss.validate(model, scored.given, only_predicts=True)
            outcomes = losses = loss.of_examples(network, scored.given)
        evidence, tokens = replace(evidence, counts=loss.limits), loss.tokens(scored.given)
    sample.refuse_if_seen_by(model, "the model", "examples")
    return with_counts(evidence, losses, _groups_of(losses, sample), by, tokens), losses, outcomes


def by_disagreement(
    model: Any,
    sample: Sample,
    certified: Certificate,
    its_sample: Sample,
    confidence: Confidence,
) -> Certificate:
    """Certifies a model by how often it differs from a certified one.

    The two samples are the same inputs, each in the form that its model takes.
    """
    if sample.has_groups != certified.has_groups:
        made = "with groups, so the inputs need" if certified.has_groups else "without"
        raise InputError(
            f"groups: the earlier certificate was made {made} groups, and the two rates can be "
            "added only if both are about the same kind of new example"
        )
    pairs = {
        "the certified model": (certified._certified, its_sample),
        "the model": (model, sample),
    }
    guesses = []
    for name, (one, inputs) in pairs.items():
        inputs.refuse_padding_by_batch()
        is_whole = inputs.rows or isinstance(inputs.given.x, Tensor)
        hint = "" if is_whole else ", given every part of inputs (which takes no labels),"
        guesses.append(_predict(one, inputs.representatives(), name + hint))
        inputs.refuse_if_seen_by(one, name, "inputs")
    held_out = certified.quantity.held_out
    evidence = Evidence(
        replace(quantities.DISAGREEMENT, label="Disagreement", held_out=held_out),
        {"disagreements": int(differ(*guesses).sum()), "unlabelled": sample.size},
        sample.has_groups,
        wording.disagreement_assumptions(sample.has_groups, sample.repeats),
    )
    outcomes = categories_of(guesses[1], "the predictions")
    return certify(
        evidence,
        confidence,
        certified,
        model=model,
        remarks=(ONE_AT_A_TIME,) if is_quantised(model) else (),
        ingredients=ingredients_of("disagreement", model, sample, outcomes, delta=confidence.delta),
    )


def _training_evidence(
    quantity: Quantity, counts: Any, sample: Sample, pretrained: bool
) -> Evidence:
    assumptions = wording.training_assumptions(sample.has_groups, sample.repeats, pretrained)
    return Evidence(quantity, counts, sample.has_groups, assumptions)


def _groups_of(losses: np.ndarray, sample: Sample) -> np.ndarray | None:
    """Numbers the group of each loss, unless each unit has only one."""
    sizes = sample.groups.sizes.numpy()
    return None if len(losses) == len(sizes) else np.arange(len(sizes)).repeat(sizes)


def _with_training_record(trained: Any, sample: Sample, start: Any) -> Any:
    """Records the training inputs on the model, so that later certificates can refuse them."""
    return record_training_inputs(trained, sample.input_fingerprints[:, sample.draws], start)


def _refuse_learner(model: Any, method: str) -> None:
    if is_learner(model):
        raise InputError(
            f"{method} needs a torch model's weights; for a learner, use pick_to_learn"
        )


def _pick_with_network(
    model: nn.Module, sample: Sample, settings: Picking, pretrained: bool
) -> tuple[Any, int, Tensor]:
    """Returns the trained model, the number of picks, and the units in the compression set."""
    examples = sample.representatives().given
    with apart_from_the_caller(), repeatable(device_of(model)):
        network = _validated_start(model, sample, examples, pretrained)
        picker = Picker(network, examples, settings, sample.members())
        run(picker, shown_as="Pick-to-Learn")
        check_trained(network, examples, "the trained model")
        return network.model, len(picker.picks), picker.compression_set()


def _pick_with_learner(
    learner: Any, sample: Sample, settings: Picking, pretrained: bool
) -> tuple[Any, int, Tensor]:
    if unused := settings.non_defaults().keys() - {"rounds", "picks", "seed"}:
        raise InputError(f"{min(unused)}: is for a torch model; a learner trains in its own way")
    rows = sample.representatives().rows
    assert rows
    rows.check_classes("data")
    if not pretrained:
        with apart_from_the_caller():
            refuse_prefitted(learner, rows)
    model, picks, mistakes = pick_and_replay(learner, sample, settings)
    return model, len(picks), torch.tensor(picks + mistakes)


def _validated_start(
    model: nn.Module, sample: Sample, examples: Examples, pretrained: bool
) -> Network:
    """Prepares a copy of the model for training, and refuses one that already knows the data."""
    network = ready_to_train(model, examples, "the model")
    sample.refuse_if_seen_by(model, "the model", "examples")
    if not pretrained:
        refuse_learnt_start(network, examples, "the model", "pretrained=True")
    return network


def _predict(model: Any, sample: Sample, name: str) -> np.ndarray:
    if not isinstance(model, StochasticModel):
        return predicted_classes(model, sample, name)
    examples = sample.given
    with apart_from_the_caller(), repeatable(device_of(model)):
        return sampled_predictions(
            model, validated_classifier(model.mean, examples, name), examples.x
        ).numpy()
