"""Turns a `Measure` into a loss of a network's outputs, to evaluate or to train on."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from genbounds.core.criteria.base import Criterion
from genbounds.core.criteria.built_in import Absolute, PerToken, class_logits
from genbounds.core.criteria.user_criterion import UserCriterion, criterion_of
from genbounds.core.curvature.checks.validate_model import validate_model
from genbounds.core.curvature.network import Network
from genbounds.core.curvature.risk import default_batch
from genbounds.core.data.examples import Examples
from genbounds.core.predicting.networks import Logits, predictions
from genbounds.families.certificates.measure import Measure
from genbounds.families.certificates.start import refuse_learnt_start, refuse_low_loss

ERROR_PER_NAT = 0.35
"""Roughly how a classifier's error rate follows its cross-entropy. It only steers training."""


@dataclass
class BoundedLoss:
    """A loss between `low` and `high`. This base class is the 0-1 error."""

    criterion: Criterion
    low: float = 0
    high: float = 1

    @property
    def limits(self) -> dict[str, float]:
        """The loss's range, as entries of a certificate's counts."""
        return {}

    def validate(self, model: Any, data: Examples, only_predicts: bool) -> Network:
        """Validates the model, and returns a copy of it as a `Network`."""
        if isinstance(self.criterion, UserCriterion):
            self.criterion.needs_gradient = not only_predicts
        return validate_model(model, [data], "the model", 0, self.criterion, only_predicts)[0]

    def refuse_learnt_start(self, network: Network, data: Examples) -> None:
        refuse_learnt_start(network, data, "the model", "pretrained=True")

    def of_examples(self, network: Network, data: Examples) -> np.ndarray:
        """Computes each example's loss, before any cap."""
        return (predictions(network, data.x) != data.y.cpu()).double().numpy()

    def tokens(self, data: Examples) -> np.ndarray:
        return self.criterion.weights(data.y)

    def surrogate(self, outputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Computes a batch's smooth training loss and its true loss, as shares of the range."""
        logits = class_logits(outputs)
        errors = logits.argmax(1) != labels
        return ERROR_PER_NAT * F.cross_entropy(logits, labels), errors.float().mean()


ERRORS = BoundedLoss(Logits())


class Capped(BoundedLoss):
    """A criterion's loss, capped to a range."""

    @property
    def limits(self) -> dict[str, float]:
        return {"least_loss": self.low, "most_loss": self.high}

    def refuse_learnt_start(self, network: Network, data: Examples) -> None:
        if self.criterion.targets == "classes" and data.y.ndim == 1:
            super().refuse_learnt_start(network, data)
        else:
            refuse_low_loss(network, data, lambda *given: float(self.of_examples(*given).mean()))

    def of_examples(self, network: Network, data: Examples) -> np.ndarray:
        batches = torch.arange(len(data.y)).split(default_batch(network, data.x))
        with network.full_precision(), torch.no_grad():
            found = [
                self._losses(self.criterion.widened(network(x)), y.to(network.device)).cpu()
                for x, y in map(data.rows, batches)
            ]
        return torch.cat(found).double().numpy()

    def surrogate(self, outputs: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        shares = (self._losses(outputs, labels) - self.low) / (self.high - self.low)
        return shares.mean(), shares.detach().clamp(0, 1).mean()

    def _losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return self.criterion.losses(outputs, labels)


@dataclass
class BitsPerToken(Capped):
    """Bits per token of a model mixed with a uniform guess (Lotfi et al. 2024).

    The mixture is p′ = (1 − α) p + α/V, for the smoothing α and a vocabulary of V tokens.
    """

    smoothing: float = 0
    vocabulary: int = 0

    def validate(self, model: Any, data: Examples, only_predicts: bool) -> Network:
        network, self.vocabulary = validate_model(
            model, [data], "the model", 0, self.criterion, only_predicts
        )
        self.high = math.log2(self.vocabulary / self.smoothing)
        self.low = -math.log2(1 - self.smoothing + self.smoothing / self.vocabulary)
        return network

    def _losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        assert isinstance(self.criterion, PerToken)
        nats, shares = self.criterion.token_losses(outputs, labels)
        smoothed = (1 - self.smoothing) * (-nats).exp() + self.smoothing / self.vocabulary
        return -(smoothed.log2() * shares).sum(1)


def loss_of(measure: Measure) -> BoundedLoss:
    if measure.counts_errors:
        return ERRORS
    is_absolute = measure.criterion == "absolute"
    criterion = Absolute() if is_absolute else criterion_of(measure.function or measure.criterion)
    if measure.loss_range:
        return Capped(criterion, *measure.loss_range)
    return BitsPerToken(criterion, smoothing=measure.smoothing)


def targets_of(measure: Measure) -> str:
    """Returns the kind of labels that the measure needs, for reading the data."""
    return loss_of(measure).criterion.targets
