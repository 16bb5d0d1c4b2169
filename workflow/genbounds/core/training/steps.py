"""Takes one training step on flat buffers, and gives the learning rate of each step.

Every update has the form W ← W − η · direction.
"""

import math
from collections.abc import Callable
from numbers import Real

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from genbounds.core.criteria.base import Criterion
from genbounds.core.criteria.built_in import CROSS_ENTROPY
from genbounds.core.data.examples import Examples
from genbounds.core.data.labels import IGNORE_INDEX
from genbounds.core.errors import InputError
from genbounds.core.models.calling import forward
from genbounds.core.models.weights import FlatWeights
from genbounds.core.settings.training import StepDecay, Training
from genbounds.core.training.per_example import ExampleGradients, gradient_layers
from genbounds.core.user_code import UserCode

SECOND_MOMENT_DECAY = 0.999
EPSILON = 1e-8


class Step:
    """SGD with momentum, as torch.optim.SGD computes it. The built-in MLP takes `DenseStep`."""

    def __init__(
        self, model: nn.Module, settings: Training, criterion: Criterion = CROSS_ENTROPY
    ) -> None:
        self.model = model
        self.settings = settings
        self.criterion = criterion
        self.observer: Callable[[Tensor, Tensor, float], None] | None = None
        """Sees the weights, their gradient and the rate, before each update."""
        self.weights = FlatWeights(model)
        self.direction = torch.zeros_like(self.weights.vector)
        self.gradient = torch.zeros_like(self.direction)
        self.gradients = self.weights.views(self.gradient)
        self.attach_gradients()

    def attach_gradients(self) -> None:
        for parameter, view in zip(self.weights.parameters, self.gradients, strict=True):
            parameter.grad = view

    def __call__(self, x: Tensor, y: Tensor, t: int, lr: float) -> Tensor:
        """Takes step t, and returns the batch's logits from before it."""
        self.gradient.zero_()
        logits = self.differentiate(x, y)
        self.observe(lr)
        self.update_direction(t)
        self.weights.vector.add_(self.direction, alpha=-lr)
        return logits

    def state(self) -> dict[str, Tensor]:
        return {"direction": self.direction}

    def observe(self, lr: float) -> None:
        if self.observer:
            self.observer(self.weights.vector, self.gradient, lr)

    def update_factor(self, lr: float) -> float:
        """Returns the factor by which `direction` was multiplied in the last update."""
        return -lr

    def differentiate(self, x: Tensor, y: Tensor) -> Tensor:
        logits, loss = self.evaluate(x, y)
        loss.backward()
        self.weights.reclaim()
        if self.settings.clip_norm:
            self.gradient *= self.clipping()
        return logits

    def evaluate(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the outputs, and their mean loss with its graph."""
        with torch.autocast(x.device.type, torch.bfloat16, self.settings.precision == "bfloat16"):
            logits = forward(self.model, x)
            return logits.detach(), self.criterion.mean(logits, y)

    def clipping(self) -> Tensor:
        """Returns the factor that brings the gradient within `clip_norm`."""
        return ((self.settings.clip_norm or math.inf) / (self.gradient.norm() + 1e-6)).clamp(max=1)

    def update_direction(self, t: int) -> None:
        torch.add(self.gradient, self.direction, alpha=self.settings.momentum, out=self.direction)
        if decay := self.settings.weight_decay:
            self.direction.add_(self.weights.vector, alpha=decay)


class AdamWStep(Step):
    """AdamW as torch.optim computes it, with `momentum` for β₁."""

    def __init__(
        self, model: nn.Module, settings: Training, criterion: Criterion = CROSS_ENTROPY
    ) -> None:
        super().__init__(model, settings, criterion)
        self.mean = torch.zeros_like(self.direction)
        self.square = torch.zeros_like(self.direction)

    def state(self) -> dict[str, Tensor]:
        return {"mean": self.mean, "square": self.square}

    def update_direction(self, t: int) -> None:
        b1 = self.settings.momentum
        b2 = SECOND_MOMENT_DECAY
        g = self.gradient
        self.mean.lerp_(g, 1 - b1)
        self.square.mul_(b2).addcmul_(g, g, value=1 - b2)
        scale = (self.square / (1 - b2 ** (t + 1))).sqrt_().add_(EPSILON)
        torch.mul(self.weights.vector, self.settings.weight_decay, out=self.direction)
        self.direction.addcdiv_(self.mean, scale, value=1 / (1 - b1 ** (t + 1)))


class ClippedStep(Step):
    """The update of Corollaries D.3 and D.4: the mean of per-example clipped gradients."""

    def __init__(self, model: nn.Module, settings: Training) -> None:
        super().__init__(model, settings)
        self.layers = gradient_layers(model)

    def differentiate(self, x: Tensor, y: Tensor) -> Tensor:
        return self.accumulate(x, y, 1 / len(y))

    def accumulate(self, x: Tensor, y: Tensor, weight: Tensor | float) -> Tensor:
        each = ExampleGradients(self.model, self.layers, x, y, self.settings.clip_norm)
        each.add_to(self.gradients, weight)
        return each.logits


class TwinStep(ClippedStep):
    """Makes W^U: a batch member outside U contributes the mean clipped gradient of S_U.

    Such a member has the label `IGNORE_INDEX`, which the cross-entropy ignores.
    """

    def __init__(self, model: nn.Module, settings: Training, known: Examples) -> None:
        super().__init__(model, settings)
        self.known = known

    def differentiate(self, x: Tensor, y: Tensor) -> Tensor:
        share = (y == IGNORE_INDEX).double().mean()
        self.accumulate(*self.known, share / len(self.known.y))
        return super().differentiate(x, y)


class DenseStep(Step):
    """`Step` for a ReLU MLP without autograd. Weight gradients go straight into the momentum."""

    @staticmethod
    def fits(model: nn.Module, settings: Training) -> bool:
        """Whether this step follows the settings. It calls none of `Step`'s arithmetic."""
        kinds = [type(layer) for layer in model] if type(model) is nn.Sequential else []
        layout = [nn.Flatten, *[nn.Linear, nn.ReLU] * (len(kinds) // 2)][:-1]
        plain = settings.precision == "float32" and not settings.clip_norm
        plain &= settings.criterion == "cross_entropy"
        return plain and settings.model == "mlp" and bool(kinds) and kinds == layout

    def __init__(self, model: nn.Module, settings: Training) -> None:
        super().__init__(model, settings)
        vectors = self.weights.vector, self.direction
        weights, momenta = (iter(self.weights.views(vector)) for vector in vectors)
        self.layers = [
            (weight, next(weights), next(momenta), next(momenta))
            if settings.bias
            else (weight, None, next(momenta), None)
            for weight in weights
        ]
        self.ones = self.direction.new_ones(min(settings.batch_size, 2**20), 1)

    def __call__(self, x: Tensor, y: Tensor, t: int, lr: float) -> Tensor:
        if self.observer:  # apart from the update, which is thus the same with trackers as without
            self.gradient.zero_()
            self.differentiate(x, y)
            self.observe(lr)
        inputs = [x.flatten(1)]
        for weight, bias, _, _ in self.layers[:-1]:
            inputs.append(F.linear(inputs[-1], weight, bias).relu_())
        logits = F.linear(inputs[-1], *self.layers[-1][:2])
        ones = self.ones[: len(y)]
        keep = self.settings.momentum
        mean = 1 / len(y)
        delta = logits.softmax(1)
        delta = delta.sub_(y) if y.ndim > 1 else delta.scatter_add_(1, y[:, None], -ones)
        for weight, _, momentum, bias_momentum in reversed(self.layers):
            a = inputs.pop()
            momentum.addmm_(delta.T, a, beta=keep, alpha=mean)
            if bias_momentum is not None:
                bias_momentum.addmv_(delta.T, ones[:, 0], beta=keep, alpha=mean)
            if inputs:
                delta = torch.ops.aten.threshold_backward(delta @ weight, a, 0)
        if decay := self.settings.weight_decay:
            self.direction.add_(self.weights.vector, alpha=decay)
        self.weights.vector.add_(self.direction, alpha=-lr)
        return logits


def schedule_of(
    settings: Training, steps_per_epoch: int, own: UserCode | None = None
) -> Callable[[int], float]:
    """Returns the learning rate by step: a linear rise over the warm-up, then the schedule."""
    steps = settings.epochs * steps_per_epoch
    warmup = round(settings.warmup * steps_per_epoch)
    decay = StepDecay.model_validate(settings.schedule_args if settings.schedule == "step" else {})
    period = (decay.every or settings.epochs / 3) * steps_per_epoch

    def rate(t: int) -> float:
        if t < warmup:
            return settings.lr * (t + 1) / warmup
        if own:
            return settings.lr * _factor(own, t, steps, settings)
        if settings.schedule == "step":
            return settings.lr * decay.factor ** math.floor(t / period + 1e-9)
        if settings.schedule == "cosine":
            return settings.lr * (1 + math.cos(math.pi * (t - warmup) / (steps - warmup))) / 2
        return settings.lr

    return rate


def _factor(own: UserCode, t: int, steps: int, settings: Training) -> float:
    factor = own(t, steps, **settings.schedule_args)
    if not (isinstance(factor, Real) and 0 <= float(factor) < math.inf):
        raise InputError(
            f"{own} must return a factor on lr, from 0 up; at step {t} it gave {factor!r}"
        )
    return float(factor)
