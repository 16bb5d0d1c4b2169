"""A private, evaluation-mode copy of a model whose weights are one vector."""

import copy
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from genbounds.models.weights import flatten, weights_of


class Network:
    """Estimators work on this copy, so nothing they do reaches the caller's model."""

    def __init__(self, model: nn.Module) -> None:
        self.model = copy.deepcopy(model).eval()
        self.parameters = weights_of(self.model)
        self.device = self.parameters[0].device
        self.dtype = self.parameters[0].dtype
        self.size = sum(parameter.numel() for parameter in self.parameters)

    def __call__(self, x: Tensor) -> Tensor:
        return self.model(self.place(x))

    def place(self, x: Tensor) -> Tensor:
        """Inputs on the model's device and, unless they are indices, in its dtype."""
        return x.to(self.device, self.dtype if x.is_floating_point() else x.dtype)

    def weights(self) -> Tensor:
        return flatten(parameter.detach() for parameter in self.parameters)

    def zeros(self) -> Tensor:
        return torch.zeros(self.size, dtype=self.dtype, device=self.device)

    def unflatten(self, vector: Tensor) -> list[Tensor]:
        """Views of the vector, shaped like the parameters."""
        pieces = vector.split([parameter.numel() for parameter in self.parameters])
        return [piece.view(p.shape) for piece, p in zip(pieces, self.parameters, strict=True)]

    def at(self, weights: Tensor, buffers: dict[str, Tensor] | None = None) -> "Network":
        """The same network with other weights and, if given, other buffers."""
        moved = Network(self.model)
        for parameter, piece in zip(moved.parameters, self.unflatten(weights), strict=True):
            parameter.detach().copy_(piece)
        for name, value in (buffers or {}).items():
            moved.model.get_buffer(name).copy_(value)
        return moved

    @contextmanager
    def full_precision(self) -> Iterator[None]:
        """Turns off autocast and TF32, and the fused kernels that lack second derivatives."""
        with ExitStack() as stack:
            stack.enter_context(torch.enable_grad())
            stack.enter_context(torch.autocast(self.device.type, enabled=False))
            stack.enter_context(sdpa_kernel(SDPBackend.MATH))

            def override(owner: object, name: str, value: object) -> None:
                stack.callback(setattr, owner, name, getattr(owner, name))
                setattr(owner, name, value)

            override(torch.backends.cuda.matmul, "fp32_precision", "ieee")
            override(torch.backends.cudnn.conv, "fp32_precision", "ieee")  # type: ignore[attr-defined]
            if any(isinstance(module, nn.RNNBase) for module in self.model.modules()):
                override(torch.backends.cudnn, "enabled", False)
            yield
