"""The predictions of a torch classifier, which gives a score for each class, or one logit."""

import torch
from torch import Tensor, nn

from genbounds.core.criteria.base import check_range
from genbounds.core.criteria.classes import (
    CrossEntropy,
    Logistic,
    check_logits,
    check_one_class_each,
    class_logits,
)
from genbounds.core.curvature.checks.admission import admit
from genbounds.core.curvature.checks.outputs import evaluating
from genbounds.core.curvature.network import Network
from genbounds.core.data.inputs import Inputs, few_of, in_order_of_shape
from genbounds.core.data.tensors import Examples
from genbounds.core.devices import bit_for_bit
from genbounds.core.errors import InputError

EVALUATION_BATCH = 128
NEAR_TIE = 1e-3
"""Relative to an example's largest logit. Its batch moves a logit only by rounding, far less.

A lone logit is set against those of the other examples."""


class Scores(CrossEntropy):
    """Only the largest counts, so they may be probabilities. A lone output must be a logit."""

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
    """Of a model that is to be trained."""

    def check(self, outputs: Tensor, labels: Tensor, every_label: Tensor, name: str) -> None:
        super().check(outputs, labels, every_label, name)
        if outputs[0].numel() > 1:
            check_logits(outputs, name)


def admitted(model: nn.Module, data: Examples, name: str) -> Network:
    """A copy of a model whose prediction depends on nothing but the example. Others are refused."""
    return admit(model, [data], name, 0, Scores(), only_predicts=True)[0]


def predictions(network: Network, x: Inputs) -> Tensor:
    """On the CPU; −1 where the logits are not finite.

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
    """A frozen model has no graph in which its sigmoid could be seen."""
    with network.full_precision(), torch.no_grad():
        for rows in (few_of(torch.arange(len(x))), *torch.arange(len(x)).split(EVALUATION_BATCH)):
            outputs = network(x[rows])
            if outputs[0].numel() > 1 or not 0 <= outputs.min() <= outputs.max() <= 1:
                return
    raise InputError(
        f"the one output of {name} is always between 0 and 1, like a probability. It is taken for "
        "a logit, which predicts class 1 above 0; remove the sigmoid, or subtract your threshold"
    )
