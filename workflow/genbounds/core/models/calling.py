"""How any model is called, and put into its modes.

Lets a model that takes several tensors train on one.
"""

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
"""Of each tensor in a packed example: its keyword or its position, its shape and its dtype."""


def logits_of(output: Any, examples: int) -> Tensor:
    """From a tensor of any shape, a dictionary with `logits`, or an object with that attribute."""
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


class OutputError(InputError):
    """The message lacks its subject, which is the model's name."""


def forward(model: nn.Module, x: Tensor) -> Tensor:
    """The model's logits. It gets a copy of x, which it may change."""
    return logits_of(model(x.clone()), len(x))


@contextmanager
def without_checkpoints() -> Iterator[None]:
    """Reentrant checkpointing only saves memory, and hides its graph from `autograd.grad`."""
    with ExitStack() as stack:
        override(stack, CheckpointFunction, "apply", lambda function, _, *given: function(*given))
        yield


def in_evaluation_mode(model: nn.Module) -> nn.Module:
    """`model.eval()` returns whatever the model's own `train` does, which may be nothing."""
    model.eval()
    return model


def in_training_mode(model: nn.Module) -> nn.Module:
    frozen = frozen_statistics(model)
    model.train()
    for module in frozen:
        module.eval()
    return model


def frozen_statistics(model: nn.Module) -> list[nn.Module]:
    """The layers whose running statistics a freshly built model means to keep.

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
    """`model` is the user's own."""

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
