"""Finds a network's layers by the operations that it runs, and folds its batch norms into them."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from genbounds.core.curvature.network import Network
from genbounds.core.curvature.structure import has_branches, is_piecewise_linear, parameter_uses
from genbounds.core.data.inputs import Inputs

LINEAR = (F.linear, F.conv1d, F.conv2d, F.conv3d)


@dataclass
class Layer:
    """One call of a linear layer or a convolution, with any batch norm after it folded in."""

    weight: Tensor
    bias: Tensor
    first_call: int
    """The index of the first layer that uses the same weights."""


class Folded:
    """A network seen as its linear layers, with the batch norms folded in.

    Its parameters must all require gradients, so that frozen ones are seen too. `has_paths` says
    whether it has a path norm, and `is_chain` whether products over its layers make sense.
    """

    def __init__(self, network: Network, x: Inputs) -> None:
        self._network = network
        if isinstance(x, Tensor) and x.is_floating_point():
            x = x.detach().requires_grad_().clone()  # so that a skip from the inputs is seen
        with _Recording() as self._recording:
            logits = network(x)
        starts = [x, *self._recording.outputs] if isinstance(x, Tensor) else self._recording.outputs
        self._layers = self._recording.layers
        self._distinct = [i for i, layer in enumerate(self._layers) if layer.first_call == i]
        uses = parameter_uses(logits)
        others = [
            p for p in network.parameters if id(p) in uses and id(p) not in self._recording.covered
        ]
        self._other_matrices = [parameter for parameter in others if parameter.ndim > 1]
        is_plain = not others and not self._recording.has_unfolded_norm
        plain = [(layer.weight.clone().requires_grad_(), layer.bias) for layer in self._layers]
        with _Replacing(plain, self._recording.folded_norms, self._recording.norms):
            self.has_paths = is_plain and is_piecewise_linear(network(x))
        is_each_once = len(self._distinct) == len(self._layers)
        self.is_chain = is_plain and is_each_once and not has_branches(logits, starts)

    def matrices(self) -> list[Tensor]:
        """Returns each weight tensor once."""
        others = [parameter.detach().clone() for parameter in self._other_matrices]
        return [self._layers[index].weight for index in self._distinct] + others

    @torch.no_grad()
    def with_matrices(self, matrices: Sequence[Tensor], batches: Iterable[Inputs]) -> Tensor:
        """Computes the outputs of all the batches, with these in place of `matrices()`."""
        by_call = dict(zip(self._distinct, matrices, strict=False))
        changed = []
        for index, layer in enumerate(self._layers):
            matrix = by_call[layer.first_call]
            if index != layer.first_call:  # it may have folded another batch norm into the weights
                matrix = layer.weight + (matrix - self._layers[layer.first_call].weight)
            changed.append((matrix, layer.bias))
        before = [parameter.clone() for parameter in self._other_matrices]
        for parameter, matrix in zip(self._other_matrices, matrices[len(by_call) :], strict=True):
            parameter.copy_(matrix)
        try:
            with _Replacing(changed, self._recording.folded_norms, self._recording.norms):
                return torch.cat([self._network(x) for x in batches])
        finally:
            for parameter, kept in zip(self._other_matrices, before, strict=True):
                parameter.copy_(kept)

    @torch.no_grad()
    def path_norm(self, ones: Tensor) -> float:
        """Sums the outputs for an input of ones, with every weight and bias squared."""
        squared = [(layer.weight.square(), layer.bias.square()) for layer in self._layers]
        with _Replacing(squared, self._recording.folded_norms, self._recording.norms):
            return self._network(ones).sum().item()


class _Recording(TorchFunctionMode):
    """Records the linear layers of a forward pass, and folds batch norms into them."""

    def __init__(self) -> None:
        super().__init__()
        self.layers: list[Layer] = []
        self.outputs: list[Tensor] = []
        self.covered: set[int] = set()
        """The parameters behind the layers and the folded norms."""
        self.norms = 0
        self.folded_norms: set[int] = set()
        self.has_unfolded_norm = False
        self._weights: list[Tensor] = []

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        output = func(*args, **kwargs)
        if func in LINEAR:
            self._add_layer(*_weight_and_bias(args, kwargs), output)
        elif func is F.batch_norm:
            self._fold(*args, **kwargs)
        return output

    def _add_layer(self, weight: Tensor, bias: Tensor | None, output: Tensor) -> None:
        self._cover(weight, bias)
        self._weights.append(weight)
        first_call = next(i for i, earlier in enumerate(self._weights) if earlier is weight)
        bias = weight.new_zeros(len(weight)) if bias is None else bias
        self.layers.append(Layer(weight.detach(), bias.detach(), first_call))
        self.outputs.append(output)

    def _fold(
        self,
        input: Tensor,
        mean: Tensor,
        variance: Tensor,
        weight: Tensor | None = None,
        bias: Tensor | None = None,
        eps: float = 1e-5,
        **unused: Any,
    ) -> None:
        """Folds a batch norm into the last layer, if it takes its outputs as is, on their axis."""
        self.norms += 1
        is_direct = bool(self.outputs) and input is self.outputs[-1] and not input._version
        if not is_direct or (self.layers[-1].weight.ndim == 2 and input.ndim > 2):
            self.has_unfolded_norm = True
            return
        self._cover(weight, bias)
        self.folded_norms.add(self.norms - 1)
        layer = self.layers[-1]
        scale = (1 if weight is None else weight.detach()) / (variance + eps).sqrt()
        layer.weight = layer.weight * scale.view(-1, *[1] * (layer.weight.ndim - 1))
        layer.bias = (layer.bias - mean) * scale + (0 if bias is None else bias.detach())

    def _cover(self, *tensors: Tensor | None) -> None:
        for tensor in tensors:
            if tensor is not None:
                self.covered |= {id(tensor), *parameter_uses(tensor)}


class _Replacing(TorchFunctionMode):
    """Gives each call of a layer other weights, and passes over the folded norms."""

    def __init__(
        self, layers: Sequence[tuple[Tensor, Tensor]], folded: set[int], norms: int
    ) -> None:
        super().__init__()
        self._layers = itertools.cycle(layers)
        self._is_folded = itertools.cycle(index in folded for index in range(norms))

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in LINEAR:
            options = {
                name: value for name, value in kwargs.items() if name not in ("weight", "bias")
            }
            return func(args[0], *next(self._layers), *args[3:], **options)
        if func is F.batch_norm and next(self._is_folded):
            return args[0].clone()
        return func(*args, **kwargs)


def _weight_and_bias(args: Any, kwargs: Any) -> tuple[Tensor, Tensor | None]:
    given = dict(zip(("input", "weight", "bias"), args, strict=False)) | kwargs
    return given["weight"], given.get("bias")
