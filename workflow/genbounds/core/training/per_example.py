"""Per-example gradients of a net made of linear layers and convolutions, from one backward pass.

A linear layer's gradient for one example is the outer product δ aᵀ of its output gradient and its
input, so norms and inner products need only the factors. A convolution's is formed in full.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from genbounds.core.errors import InputError
from genbounds.core.models.calling import forward

OUTPUT_COPIES = 5
"""The memory of a layer, in units of its output: output, activation and the gradients of both."""

Convolution = nn.Conv1d | nn.Conv2d | nn.Conv3d


class ExampleGradients:
    """g_i, the gradient of each example's cross-entropy, clipped to `clip_norm` if that is set.

    Other vectors are given as lists with one tensor for each of the model's parameters.
    """

    def __init__(
        self,
        model: nn.Module,
        layers: Sequence[nn.Linear | nn.Conv2d],
        x: Tensor,
        y: Tensor,
        clip_norm: float | None = None,
    ) -> None:
        calls: list[tuple[nn.Module, Tensor, Tensor]] = []

        def record(layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> Tensor:
            calls.append((layer, inputs[0].detach(), output))
            return output

        hooks = [layer.register_forward_hook(record) for layer in layers]
        try:
            logits = forward(model, x)
        finally:
            for hook in hooks:
                hook.remove()
        if len(calls) != len({call[0] for call in calls}) or len(calls) != len(layers):
            raise InputError("per-example gradients need each layer to run exactly once")
        if any(output._version for _, _, output in calls):
            raise InputError("per-example gradients cannot follow an in-place activation")
        loss = F.cross_entropy(logits, y, reduction="sum")
        deltas = torch.autograd.grad(loss, [output for _, _, output in calls])
        terms = {
            call[0]: _terms(*call[:2], delta) for call, delta in zip(calls, deltas, strict=True)
        }
        self._terms = [term for layer in layers for term in terms[layer]]
        self.logits = logits.detach()
        self.loss = loss.detach()
        squared = torch.stack([term.squared_norms() for term in self._terms]).sum(0)
        self._clip_factors = (
            (clip_norm / squared.sqrt()).clamp(max=1) if clip_norm else torch.ones_like(squared)
        )
        self.squared_norms = squared * self._clip_factors.square()

    def add_to(self, total: Sequence[Tensor], weights: Tensor | float) -> None:
        """Add Σ_i weights_i g_i to the total."""
        weights = weights * self._clip_factors
        for term, piece in zip(self._terms, total, strict=True):
            term.add_to(piece, weights)

    def dot(self, other: Sequence[Tensor], count: int) -> Tensor:
        """Return ⟨g_i, other⟩ for the first `count` examples."""
        pairs = zip(self._terms, other, strict=True)
        products = torch.stack([term.dot(piece, slice(count)) for term, piece in pairs])
        return products.sum(0) * self._clip_factors[:count]

    def paired(self, other: "ExampleGradients") -> Tensor:
        """Return ⟨g_i, g′_i⟩, pairing the other's examples with as many of the first of these."""
        rows = slice(len(other.logits))
        pairs: Any = zip(self._terms, other._terms, strict=True)
        products = torch.stack([term.paired(other_term, rows) for term, other_term in pairs])
        return products.sum(0) * self._clip_factors[rows] * other._clip_factors


def gradient_layers(model: nn.Module) -> list[nn.Linear | nn.Conv2d]:
    """Return the layers that hold the weights. Refuse a model that has any of another kind."""
    layers = []
    for name, module in model.named_modules():
        if isinstance(module, nn.modules.batchnorm._BatchNorm):
            raise InputError(f"batch norm ({name}) voids the bounds: it couples the examples")
        weights = list(module.parameters(recurse=False))
        plain = (
            isinstance(module, nn.Conv2d) and module.groups == 1 and module.padding_mode == "zeros"
        )
        if weights and not (
            (plain or isinstance(module, nn.Linear)) and all(p.requires_grad for p in weights)
        ):
            raise InputError(
                f"per-example gradients need every weight in a trainable Linear or plain Conv2d; "
                f"{name or 'the model'} is a {type(module).__name__}"
            )
        if isinstance(module, nn.Linear | nn.Conv2d):
            layers.append(module)
    return layers


@torch.no_grad()
def gradient_bytes(model: nn.Module, layers: Sequence[nn.Linear | nn.Conv2d], x: Tensor) -> int:
    """Estimate the memory that `ExampleGradients` needs for each example."""
    numbers = []

    def count(layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        numbers.append(inputs[0][0].numel() + OUTPUT_COPIES * output[0].numel())
        if isinstance(layer, nn.Conv2d):  # its patches, and its gradient
            numbers.append(layer.weight[0].numel() * (output[0, 0].numel() + layer.out_channels))

    with ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_hook(count))
        forward(model, x[:2])
    return sum(numbers) * layers[0].weight.element_size()


@dataclass
class _Factored:
    """One parameter's gradients as factors: that of example i is left_i right_iᵀ."""

    left: Tensor
    right: Tensor

    def squared_norms(self) -> Tensor:
        norms = (torch.linalg.vector_norm(factor, dim=1) for factor in (self.left, self.right))
        return (next(norms) * next(norms)).square()

    def add_to(self, total: Tensor, weights: Tensor) -> None:
        total.addmm_(self.left.T * weights, self.right)

    def dot(self, other: Tensor, rows: slice) -> Tensor:
        return (self.left[rows] * (self.right[rows] @ other.T)).sum(1)

    def paired(self, other: Self, rows: slice) -> Tensor:
        return (self.left[rows] * other.left).sum(1) * (self.right[rows] * other.right).sum(1)


@dataclass
class _Dense:
    """One parameter's gradients, a row per example. A convolution's has its input channels last."""

    rows: Tensor

    def squared_norms(self) -> Tensor:
        return torch.linalg.vector_norm(self.rows, dim=1).square()

    def add_to(self, total: Tensor, weights: Tensor) -> None:
        total = _channels_last(total)
        total += (weights @ self.rows).view(total.shape)

    def dot(self, other: Tensor, rows: slice) -> Tensor:
        return self.rows[rows] @ _channels_last(other).flatten()

    def paired(self, other: Self, rows: slice) -> Tensor:
        return (self.rows[rows] * other.rows).sum(1)


def _terms(layer: nn.Module, x: Tensor, delta: Tensor) -> list[_Factored | _Dense]:
    weight: _Factored | _Dense
    if isinstance(layer, nn.Conv2d):
        delta = _channels_last(delta).flatten(1, 2)
        weight = _Dense(_convolution_gradients(layer, x, delta))
        bias = delta.sum(1)
    elif x.ndim == 2:
        weight = _Factored(delta, x)
        bias = delta
    else:
        raise InputError("per-example gradients need each Linear to see one row per example")
    return [weight] if layer.bias is None else [weight, _Dense(bias)]


def _convolution_gradients(layer: nn.Conv2d, x: Tensor, delta: Tensor) -> Tensor:
    """Multiply δᵀ by each image's patches, a few images at a time so that they stay in cache."""
    patches = patches_of(layer, x).movedim(3, -1)
    step = len(x) if x.is_cuda else max(1, 2**18 // patches[0].numel())
    gradients = delta.new_empty(len(x), delta.shape[2], layer.weight[0].numel())
    for some, factor, out in zip(
        *(t.split(step) for t in (patches, delta, gradients)), strict=True
    ):
        torch.bmm(factor.mT, some.reshape(len(some), factor.shape[1], -1), out=out)
    return gradients.flatten(1)


def patches_of(layer: Convolution, x: Tensor) -> Tensor:
    """Return the zero-padded patches of the input that a convolution multiplies by its filters.

    They are indexed by (example, *position, channel, *offset in the filter).
    """
    x = F.pad(x, layer._reversed_padding_repeated_twice).movedim(1, -1).contiguous()
    geometry = zip(layer.kernel_size, layer.stride, layer.dilation, strict=True)
    for axis, (size, stride, gap) in enumerate(geometry, 1):
        x = x.unfold(axis, gap * (size - 1) + 1, stride)[..., ::gap]
    return x


def _channels_last(tensor: Tensor) -> Tensor:
    return tensor.permute(0, 2, 3, 1) if tensor.ndim == 4 else tensor
