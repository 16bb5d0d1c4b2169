"""Calls any model for its logits, and switches it between training and evaluation mode."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import CheckpointFunction

from genbounds.core.devices import override
from genbounds.core.errors import InputError

Layout = Sequence[Sequence[Any]]
"""The keyword or position, the shape and the dtype of each tensor in a packed example."""


class OutputError(InputError):
    """A model's output is not logits. The caller puts the model's name before the message."""


def forward(model: nn.Module, x: Tensor) -> Tensor:
    """Return the model's logits. The model gets a copy of x, which it may change."""
    return logits_of(model(x.clone()), len(x))


def logits_of(output: Any, examples: int) -> Tensor:
    """Extract the logits from a tensor of any shape, or a dictionary or object with `logits`."""
    is_mapping = isinstance(output, Mapping)
    logits = output.get("logits") if is_mapping else getattr(output, "logits", output)
    if not isinstance(logits, Tensor):
        raise OutputError(
            f"must return logits of shape ({examples}, …), not {type(output).__name__}"
        )
    if examples == 1 and logits.shape[:1] != (1,):
        logits = logits[None]  # the model's squeeze() took the batch's axis too
    if logits.shape[:1] != (examples,):
        raise OutputError(f"must return logits of shape ({examples}, …), not {tuple(logits.shape)}")
    if not logits.is_floating_point():
        raise OutputError(f"must return logits, not {logits.dtype}; remove argmax from its forward")
    return logits


@contextmanager
def without_checkpoints() -> Iterator[None]:
    """Turn off reentrant checkpointing: it only saves memory, and hides its graph from autograd."""
    with ExitStack() as stack:
        override(stack, CheckpointFunction, "apply", lambda function, _, *given: function(*given))
        yield


def in_evaluation_mode(model: nn.Module) -> nn.Module:
    """Call `eval` and return the model. `eval` itself may return None if `train` is overridden."""
    model.eval()
    return model


def in_training_mode(model: nn.Module) -> nn.Module:
    frozen = frozen_statistics(model)
    model.train()
    for module in frozen:
        module.eval()
    return model


def frozen_statistics(model: nn.Module) -> list[nn.Module]:
    """Find the layers whose running statistics a freshly built model means to keep.

    Such a layer is in evaluation mode, and either has frozen weights or is alone in that mode. A
    whole network in evaluation mode, as a pretrained one comes, still trains as usual.
    """
    frozen = []
    for parent in model.modules():
        for layer in parent.children():
            if getattr(layer, "track_running_stats", False) and not layer.training:
                weights = list(layer.parameters()) or list(parent.parameters())
                if parent.training or not any(weight.requires_grad for weight in weights):
                    frozen.append(layer)
    return frozen


class Unpacking(nn.Module):
    """Wraps a user's model that takes several tensors, so that it trains on one packed tensor."""

    def __init__(self, model: nn.Module, layout: Layout) -> None:
        super().__init__()
        self.model = model
        self.training = model.training
        self._layout = layout

    def forward(self, x: Tensor) -> Any:
        parts = x.split([math.prod(shape) for _, shape, _ in self._layout], 1)
        inputs = {}
        for part, (name, shape, dtype_name) in zip(parts, self._layout, strict=True):
            dtype = getattr(torch, dtype_name)
            part = part.reshape(len(x), *shape)
            inputs[name] = part if dtype.is_floating_point else part.to(dtype)
        has_keywords = isinstance(self._layout[0][0], str)
        return self.model(**inputs) if has_keywords else self.model(*inputs.values())
