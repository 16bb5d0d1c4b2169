"""Measures the Gauss-Newton matrix from the layers' inputs and gradients, with no Hessian product.

    tr G = mean over active examples of tr(Jᵀ M J),   J = ∂logits/∂weights,   M = ∂²loss/∂logits²

`exact_per_example` gives that trace. `add_curvature` gives Kronecker factors (K-FAC): the block of
a linear or convolutional layer is taken to be G ⊗ A, with A the second moment of its inputs, and G
that of the gradients at its outputs. Of any other parameter, only the mean curvature is measured.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.graph import GradientEdge, get_gradient_edge
from torch.overrides import TorchFunctionMode

from genbounds.core.criteria.base import Curvature, Pair
from genbounds.core.curvature.network import Network
from genbounds.core.curvature.risk import Risk, default_batch
from genbounds.core.curvature.structure import is_elementwise, parameter_uses
from genbounds.core.data.inputs import Inputs
from genbounds.core.training.per_example import Convolution, patches_of

FEW_OUTPUTS = 128
"""Up to so many, a backward pass for each output is worth the exact trace that it gives."""

MOST_FEATURES = 5000
"""A wider side of a layer, such as a vocabulary, gets no factor: its eigenvectors cost too much."""


class LinearLayers(TorchFunctionMode):
    """Records each linear layer that runs on one row per example, however it is called."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        self._weights = {id(parameter) for parameter in network.parameters}
        self.covered: set[int] = set()
        self.outputs: list[GradientEdge] = []
        self.gains: list[Tensor] = []
        self._last: tuple[Tensor, Tensor] | None = None
        """The input and the weight of the last of them."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        output = func(*args, **(kwargs or {}))
        if func is F.linear and not kwargs and output.ndim == 2:
            x = args[0]
            weight = args[1]
            bias = (*args, None)[2]
            if trained := {id(weight), id(bias)} & self._weights:
                self.covered |= trained
                self.outputs.append(get_gradient_edge(output))
                self._last = x, weight.detach()
                squared_input = torch.linalg.vector_norm(x.detach(), dim=1).square()
                self.gains.append(squared_input * (id(weight) in trained) + (id(bias) in trained))
        return output

    def see_rows(self, examples: int) -> bool:
        return all(len(gain) == examples for gain in self.gains)

    def traces(self, logits: Tensor, curvature: Curvature) -> Tensor:
        """Computes each example's tr(Jᵀ M J), in float64.

        No weight gradient is formed. For each term u vᵀ of M, a layer adds
        (‖input‖² + 1 for a bias) · ⟨δu, δv⟩, where δ propagates a vector back to that layer.
        """
        if (total := self.shallow_traces(logits, curvature)) is not None:
            return total
        total = logits.new_zeros(len(logits), dtype=torch.float64)
        rows = slice(len(logits))  # a lone example may have gone in twice
        for pair in curvature.terms():
            for gain, *deltas in zip(
                self.gains, *pulled_back(logits, self.outputs, pair), strict=True
            ):
                if deltas[0] is not None:
                    total += gain[rows] * torch.linalg.vecdot(*deltas)[rows]
        return total

    def shallow_traces(self, logits: Tensor, curvature: Curvature) -> Tensor | None:
        """Computes `traces` in closed form, for one layer or two with an activation between them.

        The last layer adds tr M. With its weight W and the activation's slopes D, the layer before
        it adds tr(D Wᵀ M W D), which needs only the diagonal of Wᵀ M W.
        """
        if (
            self._last is None
            or len(self.outputs) > 2
            or logits.grad_fn is not self.outputs[-1].node
        ):
            return None
        first = self.outputs[0]
        hidden, W = self._last
        is_linear = len(self.outputs) == 1
        if not (is_linear or is_elementwise(hidden, first.node)):
            return None
        if (diagonal := curvature.projected_diagonal(W.double())) is None:
            return None
        total = self.gains[-1] * curvature.sizes()
        if is_linear:
            return total
        ones = hidden.new_ones(()).expand_as(hidden)
        (slopes,) = torch.autograd.grad(hidden, first, ones, retain_graph=True)
        return total + self.gains[0] * diagonal.mul_(slopes.square()).sum(1)


def has_only_linear_layers(network: Network, x: Inputs, except_vectors: bool = False) -> bool:
    """True if each weight is read once, by a linear layer that sees one row per example.

    With `except_vectors`, there may be other vectors of weights, such as a layer norm's.
    """
    with LinearLayers(network) as layers:
        uses = parameter_uses(network(x))
    vectors = {id(weight) for weight in network.parameters if weight.ndim < 2 and except_vectors}
    once = all(
        count == 1 if parameter in layers.covered else parameter in vectors
        for parameter, count in uses.items()
    )
    return once and layers.see_rows(len(x))


def is_exact_affordable(risk: Risk) -> bool:
    few = risk.data.rows([0, 0])
    with LinearLayers(risk.network) as layers:
        logits = risk.network(few.x)
    if logits[0].numel() <= FEW_OUTPUTS:
        return True
    curvature = risk.loss.curvature(logits, few.y.to(logits.device))
    return layers.shallow_traces(logits, curvature) is not None


def exact_per_example(risk: Risk) -> Tensor:
    """Computes each example's trace, where `has_only_linear_layers` holds."""
    traces = []
    for batch in risk.batches:
        with LinearLayers(risk.network) as layers:
            logits, labels = risk.outputs(batch)
        is_active = risk.score(batch, logits.detach(), labels).is_active
        traces.append(layers.traces(logits, risk.loss.curvature(logits, labels)) * is_active)
    return torch.cat(traces)


def pulled_back(logits: Tensor, places: Sequence[Any], pair: Pair) -> list[Sequence[Any]]:
    """Returns the gradients of ⟨u, logits⟩ and of ⟨v, logits⟩, with None where there is none."""

    def gradient(vector: Tensor) -> Sequence[Any]:
        vector = vector.to(logits)
        return torch.autograd.grad(logits, places, vector, retain_graph=True, allow_unused=True)

    u, v = pair
    return [gradient(u)] * 2 if u is v else [gradient(u), gradient(v)]


@dataclass
class Block:
    """Sums over examples for one parameter, seen as a matrix with a row for each output."""

    trace: float = 0.0
    outputs: Tensor | None = None
    """G. None stands for a multiple of the identity."""
    inputs: Tensor | None = None
    """A."""


def add_curvature(blocks: list[Block], risk: Risk, generator: torch.Generator) -> None:
    """Adds the curvature on the risk's examples to the blocks of its network's parameters.

    Each example's curvature in the outputs is scaled to the same size. Otherwise the few training
    examples that a model is unsure of would make up nearly all of the sum.
    """
    network = risk.network
    for rows in torch.arange(len(risk.labels)).split(default_batch(network, risk.data.x)):
        with risk.fastest_products(), _adding_factors(network, blocks):
            logits = network(risk.data.x[rows])
            curvature = risk.loss.curvature(logits, risk.labels[rows])
            signs = 2 * torch.randint(2, logits.shape, generator=generator) - 1
            _, probe = curvature.probe(signs.to(logits.device, curvature.dtype))
            sizes = curvature.sizes().view(-1, *[1] * (logits.ndim - 1))
            probe = (probe / sizes.sqrt()).nan_to_num(0, 0, 0)
            gradients = torch.autograd.grad(
                logits, network.parameters, probe.to(logits), allow_unused=True
            )
        for block, gradient in zip(blocks, gradients, strict=True):
            if gradient is not None:
                block.trace += gradient.double().square().sum().item()


@contextmanager
def _adding_factors(network: Network, blocks: list[Block]) -> Iterator[None]:
    """Adds to each layer's A and G, from the forward and backward passes that run inside."""
    by_weight = {id(w): block for w, block in zip(network.parameters, blocks, strict=True)}
    gradients: list[tuple[Block, Tensor]] = []

    def on_forward(
        layer: nn.Linear | Convolution, inputs: Sequence[Tensor], output: Tensor
    ) -> None:
        block = by_weight[id(layer.weight)]
        channels = -1 if isinstance(layer, nn.Linear) else 1
        if len(layer.weight) <= MOST_FEATURES and output.requires_grad:
            output.register_hook(
                lambda slope: gradients.append((block, slope.movedim(channels, -1)))
            )
        width = layer.weight[0].numel()
        if width <= MOST_FEATURES and inputs:  # a layer that is called by keyword shows no input
            x = inputs[0].detach()
            rows = x if isinstance(layer, nn.Linear) else patches_of(layer, x)
            block.inputs = _plus_moment(block.inputs, rows.reshape(-1, width))

    with ExitStack() as hooks:
        for layer in network.model.modules():
            if isinstance(layer, nn.Linear | Convolution) and id(layer.weight) in by_weight:
                hooks.enter_context(layer.register_forward_hook(on_forward))
        yield
    for block, gradient in gradients:
        block.outputs = _plus_moment(block.outputs, gradient.reshape(-1, gradient.shape[-1]))


def _plus_moment(total: Tensor | None, rows: Tensor) -> Tensor:
    return rows.T @ rows if total is None else total.addmm_(rows.T, rows)
