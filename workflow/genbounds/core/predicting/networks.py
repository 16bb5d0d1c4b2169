"""Predicts classes with a torch classifier, which gives a score for each class, or one logit.

A Hugging Face pipeline and its texts are first turned into a torch model and its tokens.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import Subset

from genbounds.core.criteria.base import check_range
from genbounds.core.criteria.built_in import (
    CrossEntropy,
    Logistic,
    check_logits,
    check_one_class_each,
    class_logits,
)
from genbounds.core.curvature.checks.outputs import evaluating
from genbounds.core.curvature.checks.validate_model import validate_model
from genbounds.core.curvature.network import Network
from genbounds.core.data.examples import Examples
from genbounds.core.data.inputs import Inputs, few_of, in_order_of_shape
from genbounds.core.data.rows import column_of, is_learner
from genbounds.core.data.sample import Sample
from genbounds.core.devices import apart_from_the_caller, bit_for_bit
from genbounds.core.errors import InputError, some
from genbounds.core.predicting.learners import checked_predictions

EVALUATION_BATCH = 128
NEAR_TIE = 1e-3
"""The margin of a near tie, relative to an example's largest logit.

Its batch moves a logit only by rounding, far less. A lone logit is compared with those of the other
examples.
"""


class Scores(CrossEntropy):
    """A criterion that takes any class scores, even probabilities, as only the largest counts.

    A lone output must be a logit.
    """

    def check(self, outputs: Tensor, labels: Tensor, every_label: Tensor, name: str) -> None:
        check_one_class_each(every_label)
        if outputs.ndim > 2:
            raise InputError(
                f"{name} must return logits of shape ({len(outputs)}, classes), not "
                f"{tuple(outputs.shape)}"
            )
        if outputs[0].numel() == 1:
            return Logistic().check(outputs, labels, every_label, name)
        return check_range(every_label, outputs.shape[1], name)


class Logits(Scores):
    """A criterion that takes only logits, for a model that is to be trained."""

    def check(self, outputs: Tensor, labels: Tensor, every_label: Tensor, name: str) -> None:
        super().check(outputs, labels, every_label, name)
        if outputs[0].numel() > 1:
            check_logits(outputs, name)


def predicted_classes(model: Any, sample: Sample, name: str) -> np.ndarray:
    """Validates a learner or a torch model, and predicts a class for each example.

    A `Network` has been validated already.
    """
    if sample.rows:
        sample.rows.check_classes("the data")
        return checked_predictions(model, sample.rows, name)
    examples = sample.given
    examples = examples._replace(y=examples.y.squeeze(1) if examples.y.ndim > 1 else examples.y)
    with apart_from_the_caller():
        network = (
            model if isinstance(model, Network) else validated_classifier(model, examples, name)
        )
        refuse_probability(network, examples.x, name)
        return predictions(network, examples.x).numpy()


def validated_classifier(model: nn.Module, data: Examples, name: str) -> Network:
    """Validates and copies a model, whose prediction must depend on nothing but the example."""
    return validate_model(model, [data], name, 0, Scores(), only_predicts=True)[0]


def predictions(network: Network, x: Inputs) -> Tensor:
    """Returns each example's predicted class, on the CPU; −1 where the logits are not finite.

    A near tie is decided with the example in a batch of its own, so that no prediction depends on
    the other examples, not even through rounding.
    """
    exactly = bit_for_bit(network.device)
    with evaluating(network.model), exactly, network.full_precision(), torch.no_grad():
        order = in_order_of_shape(x)
        batches = order.split(EVALUATION_BATCH)
        outputs = torch.cat([network(x[rows]) for rows in batches]).cpu()[order.argsort()]
        logits = class_logits(outputs)
        best, second = logits.topk(2).values.T
        scale = logits.abs().amax(1) if logits is outputs else outputs.abs().nanmean()
        is_clear = best - second > NEAR_TIE * scale
        for row in (~is_clear & logits.isfinite().all(1)).nonzero()[:, 0]:
            logits[row] = class_logits(network(x[row.repeat(2)]))[0].cpu()
    return torch.where(logits.isfinite().all(1), logits.argmax(1), -1)


def refuse_probability(network: Network, x: Inputs, name: str) -> None:
    """Refuses a lone output that stays in [0, 1]: a frozen model's graph shows no sigmoid."""
    with network.full_precision(), torch.no_grad():
        for rows in (few_of(torch.arange(len(x))), *torch.arange(len(x)).split(EVALUATION_BATCH)):
            outputs = network(x[rows])
            if outputs[0].numel() > 1 or not 0 <= outputs.min() <= outputs.max() <= 1:
                return
    raise InputError(
        f"the one output of {name} is always between 0 and 1, like a probability. It is taken for "
        "a logit, which predicts class 1 above 0; remove the sigmoid, or subtract your threshold"
    )


def tokenised(model: Any, *sets: Any) -> tuple[Any, ...]:
    """Returns a pipeline's torch model and each set as tokens.

    A pair `(model, tokenizer)` counts as a pipeline. Any other model and its sets are unchanged.
    """
    if isinstance(model, tuple) and len(model) == 2 and callable(model[1]):
        model, tokenizer = model[::-1] if isinstance(model[1], torch.nn.Module) else model
    elif is_learner(model) and type(model).__module__.startswith("transformers."):
        if not (tokenizer := model.tokenizer) or "text" not in type(model).__name__.lower():
            raise InputError(
                f"genbounds takes a pipeline that classifies or generates text, unlike "
                f"{type(model).__name__}; pass its .model, with inputs that you have prepared"
            )
        model = model.model
    else:
        return model, *sets
    return model, *(None if data is None else _examples(model, tokenizer, data) for data in sets)


def class_number(model: Any, label: Any) -> Any:
    """Looks up the number of the class that a Hugging Face classifier knows by this name."""
    names = getattr(getattr(model, "config", None), "id2label", None)
    return _number_of(label, names) if names and not str(label).isdecimal() else label


def _examples(model: Any, tokenizer: Any, data: Any) -> Subset[Any]:
    """Tokenises texts, and their labels, without padding. Cuts a text too long for the model."""
    is_pair = isinstance(data, tuple | list) and len(data) == 2 and not isinstance(data[0], str)
    texts = column_of(data[0] if is_pair else data, "the texts").tolist()
    if not all(isinstance(text, str) for text in texts):
        raise InputError("a pipeline's data must be a list of texts, or a pair (texts, labels)")
    positions = getattr(model.config, "max_position_embeddings", None)
    options = {
        "truncation": True,
        "max_length": min(tokenizer.model_max_length, positions or 10**6),
    }
    columns = dict(tokenizer(texts, **options))
    if is_pair:
        labels = column_of(data[1], "the labels", len(texts)).tolist()
        if model.can_generate() and model.config.is_encoder_decoder:
            columns["labels"] = tokenizer(text_target=labels, **options)["input_ids"]
        else:
            columns["labels"] = [_number_of(label, model.config.id2label) for label in labels]
    rows = [{k: torch.tensor(v[i]) for k, v in columns.items()} for i in range(len(texts))]
    return Subset(rows, range(len(rows)))  # type: ignore[arg-type]


def _number_of(label: Any, names: dict[int, str]) -> Any:
    if not isinstance(label, str):
        return label
    for spelt in (str, str.casefold):
        for number, name in names.items():
            if spelt(name) == spelt(label.strip()):
                return number
    raise InputError(
        f"the label {label!r} is none of the model's classes, {some([*names.values()], 10)}; give "
        "those names, or their numbers from 0"
    )
