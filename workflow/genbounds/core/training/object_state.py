"""Saves, restores and hashes the state of the user's objects, such as a model or an optimiser.

Saving follows attributes, since `state_dict` misses some, such as the optimiser inside SAM.
Whatever is neither data nor made of data, such as a function, is left as the object's constructor
made it.
"""

import hashlib
import pickle
import random
import sys
import uuid
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from types import FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor, nn

from genbounds.core.user_code import is_library

SEQUENCES = {"list": list, "tuple": tuple, "deque": deque, "set": set}
MAX_HASHED_SIZE = 10_000
"""A larger array or list is hashed by its size alone. It is data, or is saved as a whole anyway."""
MAX_HASHED_DEPTH = 60
_EMPTY_MODULE = nn.Module()

Saved = list[Any]
"""A tag for the kind of value, then its contents. An artifact can hold it after `on_host`."""


class ObjectState:
    """Saves and restores objects. The model's parameters, saved elsewhere, count by position."""

    def __init__(self, parameters: Sequence[Tensor]) -> None:
        self._parameters = parameters
        self._positions = {id(parameter): index for index, parameter in enumerate(parameters)}

    def saved(self, value: Any, within: tuple[int, ...] = ()) -> Saved:
        """Copy the value's state. `within` holds the ids of its containers, to stop at a cycle."""
        if id(value) in within:
            return ["kept"]
        within = (*within, id(value))
        if id(value) in self._positions:
            return ["parameter", self._positions[id(value)]]
        match value:
            case nn.Parameter():  # a frozen one
                return ["kept"]
            case np.ndarray() | np.generic():
                is_read_only = isinstance(value, np.ndarray) and not value.flags.writeable
                return [
                    "array",
                    value if is_read_only else np.array(value),
                    isinstance(value, np.generic),
                ]
            case None | bool() | int() | float() | str():
                return ["plain", value]
            case Tensor():
                dtype = str(value.dtype).removeprefix("torch.")
                return ["tensor", value.detach().clone(), dtype, value.device.type == "cpu"]
            case torch.Generator():
                return ["generator", self.saved(value.get_state())]
            case np.random.RandomState():
                return ["generator", self.saved(value.get_state())]
            case nn.Module():
                return ["object", self.saved(_beyond_state_dict(value), within)]
            case np.random.Generator():
                return ["generator", self.saved(value.bit_generator.state)]
            case random.Random():
                return ["generator", self.saved(value.getstate())]
            case dict():
                return ["dict", [[self.saved(k), self.saved(v, within)] for k, v in value.items()]]
            case list() | tuple() | deque() | set():
                kind = next(name for name, kind in SEQUENCES.items() if isinstance(value, kind))
                return [kind, [self.saved(item, within) for item in value]]
        is_code = callable(value) or isinstance(value, ModuleType | BaseModel)
        if is_code or not hasattr(value, "__dict__"):
            return ["kept"]
        return ["object", self.saved(vars(value), within)]

    def restored(self, saved: Saved, current: Any = None) -> Any:
        """Rebuild a saved value, in `current` if possible, so that whatever shares it follows."""
        match saved:
            case ["plain", value]:
                return value
            case ["parameter", position]:
                return self._parameters[position]
            case ["array", array, is_scalar]:
                return array[()] if is_scalar else np.array(array)
            case ["tensor", array, dtype, is_on_cpu]:
                device = "cpu" if is_on_cpu else self._parameters[0].device
                return torch.as_tensor(array).to(device, getattr(torch, dtype), copy=True)
            case ["generator", state]:
                _set_state(current, self.restored(state))
            case ["object", attributes] if current is not None:
                self.restored(attributes, vars(current))
            case ["dict", pairs]:
                current = current if isinstance(current, dict) else {}
                for saved_key, item in pairs:
                    key = self.restored(saved_key)
                    current[key] = self.restored(item, current.get(key))
            case [kind, items] if kind in SEQUENCES:
                return self._restored_sequence(kind, items, current)
        return current

    def _restored_sequence(self, kind: str, saved_items: list[Saved], current: Any) -> Any:
        is_alike = isinstance(current, SEQUENCES[kind])
        before = dict(enumerate(current)) if is_alike else {}
        items = [self.restored(item, before.get(i)) for i, item in enumerate(saved_items)]
        if not (is_alike and kind in ("list", "deque")):
            return SEQUENCES[kind](items)
        current.clear()
        current.extend(items)
        return current


def _beyond_state_dict(module: nn.Module) -> dict[str, Any]:
    """Return a module's own attributes, its submodules and the buffers its `state_dict` omits."""
    own = {name: value for name, value in vars(module).items() if name not in vars(_EMPTY_MODULE)}
    buffers = {name: module._buffers.get(name) for name in module._non_persistent_buffers_set}
    return own | {"training": module.training, "_modules": module._modules, "_buffers": buffers}


def _set_state(generator: Any, state: Any) -> None:
    match generator:
        case torch.Generator() | np.random.RandomState():
            generator.set_state(state)
        case np.random.Generator():
            generator.bit_generator.state = state
        case random.Random():
            generator.setstate(state)


def on_host(saved: Any) -> Any:
    """Replace each tensor by a NumPy array, with float32 for the bfloat16 that NumPy lacks."""
    if isinstance(saved, Tensor):
        return (saved.float() if saved.dtype == torch.bfloat16 else saved).cpu().numpy()
    return [on_host(item) for item in saved] if isinstance(saved, list) else saved


def digest_of_state(roots: Any) -> str:
    """Hash all that the user's code holds, to show whether a checkpoint has restored it.

    It follows attributes, and in the user's own files also globals, closures and class attributes.
    """
    return hashlib.sha256(repr([*_described(roots, {}, 0)]).encode()).hexdigest()


def _described(value: Any, seen: dict[int, Any], depth: int) -> Iterator[Any]:
    """Yield plain values that are equal in two processes if the objects hold the same."""
    if isinstance(value, None | bool | int | float | str | bytes | np.generic):
        yield value
    elif isinstance(value, nn.Parameter):
        yield value.requires_grad
    elif isinstance(value, Tensor | np.ndarray):
        is_small = np.prod(value.shape) <= MAX_HASHED_SIZE
        is_dense = getattr(value, "layout", torch.strided) == torch.strided
        yield value.tolist() if is_small and is_dense else tuple(value.shape)
    elif isinstance(value, tuple) or (id(value) not in seen and depth < MAX_HASHED_DEPTH):
        seen[id(value)] = value  # holding the value keeps its id from being reused
        yield type(value).__name__
        for part in _parts(value):
            yield from _described(part, seen, depth + 1)


def _parts(value: Any) -> list[Any]:
    """List what the digest follows from a value."""
    match value:
        case dict() | list() | tuple() | deque() | set() if len(value) > MAX_HASHED_SIZE:
            return [len(value)]
        case dict():
            return [*value.items()]
        case list() | tuple() | deque():
            return [*value]
        case set():
            return sorted(map(repr, value))
        case GeneratorType():  # its position cannot be read, so it never matches
            return [uuid.uuid4().hex]
        case MethodType():
            return [value.__self__, value.__func__]
        case FunctionType() if not is_library(value.__code__.co_filename):
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            held = [cells, value.__defaults__, value.__kwdefaults__, vars(value)]
            return [value.__qualname__, *held, _own_names(value.__globals__)]
        case type() | ModuleType() if _is_user_defined(value):
            return [_own_names(vars(value))]
        case type() | ModuleType() | FunctionType():
            return [value.__name__]
        case torch.Generator():
            return [value.get_state()]
    if getattr(value, "__dict__", None) and not hasattr(value, "getstate"):
        is_plain = isinstance(value, nn.Module | torch.optim.Optimizer) or not callable(value)
        is_followed = _is_user_defined(type(value)) or (is_plain and not _is_infrastructure(value))
        return [type(value), vars(value)] if is_followed else []
    with suppress(Exception):  # such as a lock or an open file
        return [pickle.dumps(value)]
    return []


def _own_names(names: Any) -> list[Any]:
    return [(name, item) for name, item in names.items() if name[:2] != "__" or callable(item)]


def _is_user_defined(value: type | ModuleType) -> bool:
    module = sys.modules.get(value.__module__) if isinstance(value, type) else value
    return not is_library(getattr(module, "__file__", None) or "<built in>")


def _is_infrastructure(value: object) -> bool:
    """True for a logger, lock, file or progress bar, which holds nothing of the training."""
    return type(value).__module__.partition(".")[0] in ("logging", "threading", "_io", "tqdm")
