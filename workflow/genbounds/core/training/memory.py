"""Saves and restores what an object of the user's remembers, such as a model or an optimiser.

It follows attributes, since `state_dict` misses some, such as the optimiser inside SAM. Whatever is
neither data nor made of data, such as a function, is left as the object's constructor made it.
"""

import random
from collections import deque
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor, nn

Saved = list[Any]
"""A kind, and what a value of that kind needs. An artifact can hold it once it is `on_host`."""

SEQUENCES = {"list": list, "tuple": tuple, "deque": deque, "set": set}
_EMPTY = nn.Module()


class Memory:
    def __init__(self, parameters: Sequence[Tensor]) -> None:
        """The model's parameters are saved elsewhere, so here they count by their positions."""
        self._parameters = parameters
        self._positions = {id(parameter): index for index, parameter in enumerate(parameters)}

    def saved(self, value: Any, within: tuple[int, ...] = ()) -> Saved:
        """A copy, which later changes of the value do not reach."""
        if id(value) in within:
            return ["kept"]
        within = (*within, id(value))
        if id(value) in self._positions:
            return ["parameter", self._positions[id(value)]]
        match value:
            case nn.Parameter():  # a frozen one
                return ["kept"]
            case np.ndarray() | np.generic():
                is_fixed = isinstance(value, np.ndarray) and not value.flags.writeable
                return [
                    "array",
                    value if is_fixed else np.array(value),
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
        """Changes `current` in place where it can, so that whatever shares it follows."""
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
                return self._sequence(kind, items, current)
        return current

    def _sequence(self, kind: str, saved_items: list[Saved], current: Any) -> Any:
        is_alike = isinstance(current, SEQUENCES[kind])
        before = dict(enumerate(current)) if is_alike else {}
        items = [self.restored(item, before.get(i)) for i, item in enumerate(saved_items)]
        if not (is_alike and kind in ("list", "deque")):
            return SEQUENCES[kind](items)
        current.clear()
        current.extend(items)
        return current


def _beyond_state_dict(module: nn.Module) -> dict[str, Any]:
    """A module's own attributes, its submodules and the buffers that its `state_dict` omits."""
    own = {name: value for name, value in vars(module).items() if name not in vars(_EMPTY)}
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
    """With an array for each tensor. NumPy has no bfloat16."""
    if isinstance(saved, Tensor):
        return (saved.float() if saved.dtype == torch.bfloat16 else saved).cpu().numpy()
    return [on_host(item) for item in saved] if isinstance(saved, list) else saved
