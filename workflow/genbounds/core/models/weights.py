"""Handles a model's weights: flattens them, finds those that changed, and copies them all."""

import copy
import zlib
from collections.abc import Callable, Iterable, Mapping
from types import CellType, FunctionType, MethodType
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from genbounds.core.errors import InputError

UNWRAPPED = "_original_forward"
"""The attribute in which Hugging Face's Trainer keeps `forward`, having wrapped it in autocast."""

Memo = dict[int, Any]
"""`copy.deepcopy`'s record: the copy of each object, by the original's id."""


def flatten(tensors: Iterable[Tensor]) -> Tensor:
    return torch.cat([tensor.reshape(-1) for tensor in tensors])


def weights_of(model: nn.Module) -> list[nn.Parameter]:
    """Return the parameters that require a gradient. Only those count as weights."""
    weights = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if not weights:
        raise InputError("the model has no parameter that requires a gradient")
    return weights


def frozen_parameters(model: nn.Module) -> dict[str, Tensor]:
    """Return the parameters that require no gradient, by their names in the `state_dict`."""
    named = model.named_parameters(remove_duplicate=False)
    return {name: parameter for name, parameter in named if not parameter.requires_grad}


class FlatWeights:
    """Moves a model's weights into one buffer, so that an update is a single operation."""

    def __init__(self, model: nn.Module) -> None:
        self.parameters = weights_of(model)
        self.sizes = [parameter.numel() for parameter in self.parameters]
        self.vector = self.parameters[0].new_empty(sum(self.sizes))
        self._views = self.views(self.vector)
        self.reclaim()

    def reclaim(self) -> None:
        """Move back any weight that has left the buffer, as after RNN's `flatten_parameters`."""
        for parameter, view in zip(self.parameters, self._views, strict=True):
            if parameter.data_ptr() != view.data_ptr():
                parameter.data = view.copy_(parameter.detach())

    def views(self, vector: Tensor) -> list[Tensor]:
        """Split a vector into views with the parameters' shapes and memory formats."""
        return [
            piece.as_strided(parameter.shape, torch.empty_like(parameter, device="meta").stride())
            for piece, parameter in zip(vector.split(self.sizes), self.parameters, strict=True)
        ]


class InitialChecksums:
    """Checksums of tensors before a training, so that unchanged ones need not be stored.

    It holds no copies, since a frozen base model may be very large.
    """

    def __init__(self, tensors: Mapping[str, Tensor]) -> None:
        self._checksums = {name: _checksum(tensor) for name, tensor in tensors.items()}

    @classmethod
    def of_frozen(cls, model: nn.Module) -> "InitialChecksums":
        return cls(frozen_parameters(model))

    def changed(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Return the tensors that are new or have changed."""
        return {
            name: tensor
            for name, tensor in tensors.items()
            if name not in self._checksums or self._checksums[name] != _checksum(tensor)
        }


def _checksum(tensor: Tensor) -> int:
    flat = tensor.detach().cpu().contiguous().view(-1)
    return zlib.crc32(flat.view(torch.uint8).numpy().data)


def private_copy(model: nn.Module) -> nn.Module:
    """Copy a model so that it shares no weight with the original.

    This also copies what `deepcopy` cannot, and what it would leave pointing at the original.
    """
    memo: Memo = {}
    try:
        with torch.inference_mode(False), _Detaching():
            copied = copy.deepcopy(model, memo)
        for module in copied.modules():
            if plain := vars(module).pop(UNWRAPPED, None):
                module.forward = plain
            _rebind_functions(module, memo)
    except Exception as error:
        raise InputError(
            f"the model cannot be copied ({type(error).__name__}: {error}); keep files, locks "
            "and the like out of its attributes"
        ) from error
    for parameter in copied.parameters():
        if not parameter.is_leaf:  # TorchScript's copies are computed from the originals
            parameter.detach_().requires_grad_()
    return copied


class _Detaching(TorchFunctionMode):
    """Copies a computed tensor, such as a pruned weight or a kept activation, without its graph."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func is Tensor.__deepcopy__ and (not args[0].is_leaf or args[0].is_inference()):
            return args[0].detach().clone()
        return func(*args, **(kwargs or {}))


def _rebind_functions(module: nn.Module, memo: Memo) -> None:
    holders: list[Any] = [vars(module), module._forward_hooks, module._forward_pre_hooks]
    for holder in holders:
        for name, value in holder.items():
            if isinstance(value, FunctionType):
                holder[name] = _rebound(value, memo)
            elif isinstance(value, MethodType):  # deepcopy has already bound it to the copy
                holder[name] = MethodType(_rebound(value.__func__, memo), value.__self__)


def _rebound(value: Any, memo: Memo) -> Any:
    """Return the value with its references to the original model redirected to the copy."""
    if isinstance(value, nn.Module | Tensor):
        return memo.get(id(value), value)
    if isinstance(value, MethodType):
        return MethodType(value.__func__, memo.get(id(value.__self__), value.__self__))
    if not isinstance(value, FunctionType):
        return value
    if id(value) not in memo:
        memo[id(value)] = value  # ends any recursion
        memo[id(value)] = _rebound_function(value, memo)
    return memo[id(value)]


def _rebound_function(function: FunctionType, memo: Memo) -> Any:
    if compiled := getattr(function, "_torchdynamo_orig_callable", None):
        return _rebound(compiled, memo)
    # In a notebook, the model is often a global.
    used = function.__globals__.keys() & set(function.__code__.co_names)
    parts = {name: function.__globals__[name] for name in used}
    moved = {
        name: _rebound(part, memo)
        for name, part in parts.items()
        if isinstance(part, nn.Module | Tensor | MethodType)
    }
    rebound = FunctionType(
        function.__code__,
        function.__globals__ | moved,
        function.__name__,
        tuple(_rebound(default, memo) for default in function.__defaults__ or ()),
        tuple(CellType(_rebound(cell.cell_contents, memo)) for cell in function.__closure__ or ()),
    )
    rebound.__kwdefaults__ = function.__kwdefaults__
    return rebound
