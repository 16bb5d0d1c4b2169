"""A digest of all that the user's code holds, which shows whether a checkpoint has restored it.

It follows attributes, and in the user's own files also globals, closures and class attributes.
"""

import hashlib
import pickle
import sys
import uuid
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from types import FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from genbounds.core.user_code import is_library

MOST_NUMBERS = 10_000
"""A larger array or list counts by its size alone. It is data, or is saved as a whole anyway."""
MOST_DEPTH = 60


def digest_of_state(roots: Any) -> str:
    return hashlib.sha256(repr([*_described(roots, {}, 0)]).encode()).hexdigest()


def _described(value: Any, seen: dict[int, Any], depth: int) -> Iterator[Any]:
    """Plain values that are equal in two processes if the objects hold the same."""
    if isinstance(value, None | bool | int | float | str | bytes | np.generic):
        yield value
    elif isinstance(value, nn.Parameter):
        yield value.requires_grad
    elif isinstance(value, Tensor | np.ndarray):
        is_small = np.prod(value.shape) <= MOST_NUMBERS
        is_dense = getattr(value, "layout", torch.strided) == torch.strided
        yield value.tolist() if is_small and is_dense else tuple(value.shape)
    elif isinstance(value, tuple) or (id(value) not in seen and depth < MOST_DEPTH):
        seen[id(value)] = value  # which keeps its id from being used again
        yield type(value).__name__
        for part in _parts(value):
            yield from _described(part, seen, depth + 1)


def _parts(value: Any) -> list[Any]:
    match value:
        case dict() | list() | tuple() | deque() | set() if len(value) > MOST_NUMBERS:
            return [len(value)]
        case dict():
            return [*value.items()]
        case list() | tuple() | deque():
            return [*value]
        case set():
            return sorted(map(repr, value))
        case GeneratorType():  # where it stands cannot be read
            return [uuid.uuid4().hex]
        case MethodType():
            return [value.__self__, value.__func__]
        case FunctionType() if not is_library(value.__code__.co_filename):
            cells = [cell.cell_contents for cell in value.__closure__ or ()]
            held = [cells, value.__defaults__, value.__kwdefaults__, vars(value)]
            return [value.__qualname__, *held, _own_names(value.__globals__)]
        case type() | ModuleType() if _is_the_users(value):
            return [_own_names(vars(value))]
        case type() | ModuleType() | FunctionType():
            return [value.__name__]
        case torch.Generator():
            return [value.get_state()]
    if getattr(value, "__dict__", None) and not hasattr(value, "getstate"):
        is_plain = isinstance(value, nn.Module | torch.optim.Optimizer) or not callable(value)
        is_followed = _is_the_users(type(value)) or (is_plain and not _is_plumbing(value))
        return [type(value), vars(value)] if is_followed else []
    with suppress(Exception):  # such as a lock or an open file
        return [pickle.dumps(value)]
    return []


def _own_names(names: Any) -> list[Any]:
    return [(name, item) for name, item in names.items() if name[:2] != "__" or callable(item)]


def _is_the_users(value: type | ModuleType) -> bool:
    module = sys.modules.get(value.__module__) if isinstance(value, type) else value
    return not is_library(getattr(module, "__file__", None) or "<built in>")


def _is_plumbing(value: object) -> bool:
    """A logger or a file of the standard library holds nothing of the training."""
    return type(value).__module__.partition(".")[0] in ("logging", "threading", "_io", "tqdm")
