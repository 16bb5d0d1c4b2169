"""A Kronecker-factored approximation of the curvature (K-FAC), one block for each parameter.

The Gauss-Newton matrix of a linear or convolutional layer is taken to be G ⊗ A. A is the second
moment of the layer's inputs, and G that of the gradients at its outputs. Of any other parameter,
only the mean curvature is measured.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from genbounds.core.curvature.batching import default_batch
from genbounds.core.curvature.network import Network
from genbounds.core.curvature.risk import Risk
from genbounds.core.models.patches import Convolution, patches_of

MOST_FEATURES = 5000
"""A wider side of a layer, such as a vocabulary, gets no factor: its eigenvectors cost too much."""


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
        with _adding_factors(network, blocks):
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
