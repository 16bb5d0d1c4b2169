"""How many examples fit in one pass."""

import torch
from torch import Tensor

from genbounds.core.curvature.network import Network
from genbounds.core.data.inputs import Inputs, largest_example, shapes_of
from genbounds.core.memory import room

MEMORY_BUDGET = 2**29
"""Bytes of activations in a pass."""
SHARE_OF_ROOM = 1 / 16
"""Takes its place on a GPU. A Hessian product needs several times as much."""
MOST_ON_A_GPU = 8192
CACHE_BYTES = 2**24
"""A CPU is fastest if a pass's activations stay within about so many bytes."""
SMALL_BATCH = 64
OUTPUT_COPIES = 8
"""A loss and its derivatives keep about so many tensors of the outputs' size."""


def evaluation_batch(network: Network, x: Inputs) -> int:
    """A GPU's time goes into launching operations, unless its batches are large."""
    if (free := room(network.device)) is None:
        fitting = max(CACHE_BYTES // example_bytes(network, x), SMALL_BATCH)
        return min(default_batch(network, x), fitting)
    return max(1, min(MOST_ON_A_GPU, int(SHARE_OF_ROOM * free / example_bytes(network, x))))


def default_batch(network: Network, x: Inputs) -> int:
    """The most that a CPU takes. It is the same on any device, so a result may depend on it."""
    most = SMALL_BATCH if any(parameter.ndim > 2 for parameter in network.parameters) else 1000
    return max(1, min(most, MEMORY_BUDGET // example_bytes(network, x)))


def example_bytes(network: Network, x: Inputs) -> int:
    """What a backward pass needs to keep of the largest example."""
    example = largest_example(x)
    known = network.habits.example_bytes
    if (shapes := shapes_of(example)) not in known:
        known[shapes] = _saved_bytes(network, example[[0, 0]]) // 2
    return known[shapes]


@torch.enable_grad()
def _saved_bytes(network: Network, x: Inputs) -> int:
    saved: dict[int, int] = {}

    def measure(tensor: Tensor) -> Tensor:
        if address := _address(tensor):
            saved[address] = tensor.nbytes
        return tensor.detach()

    with torch.autograd.graph.saved_tensors_hooks(measure, lambda tensor: tensor):
        outputs = network(x)
    for held in (*network.model.parameters(), *network.model.buffers()):
        saved.pop(_address(held), None)
    return sum(saved.values()) + OUTPUT_COPIES * outputs.nbytes


def _address(tensor: Tensor) -> int:
    """A sparse tensor has none."""
    return tensor.untyped_storage().data_ptr() if tensor.layout == torch.strided else 0
