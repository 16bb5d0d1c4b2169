"""Sizes work by a GPU's free memory, and makes it smaller when that runs out.

Only the sizes of batches follow from this. So a result depends on it through rounding alone.
"""

import gc
import logging
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import ParamSpec, TypeVar

import torch

log = logging.getLogger(__name__)

MOST_HALVINGS = 10
OUT_OF_MEMORY = re.compile(
    "out of memory|_ALLOC_FAILED|unable to find (an engine|a valid cuDNN)", re.I
)
"""How the driver, cuBLAS and cuDNN say it."""

P = ParamSpec("P")
T = TypeVar("T")


@dataclass
class _Allowance:
    share: float = 1
    """Of the free memory."""
    requests: int = 0


_allowance = _Allowance()


def share_card(jobs: int) -> None:
    """For a process that is one of so many on its card."""
    _allowance.share = 1 / jobs


def room(device: torch.device) -> int | None:
    """The bytes that this process may still fill. None for a CPU, whose sizes suit its caches."""
    if device.type != "cuda":
        return None
    _allowance.requests += 1
    free, _ = torch.cuda.mem_get_info(device)
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return int(_allowance.share * (free + cached))


def halving(function: Callable[P, T]) -> Callable[P, T]:
    """If the card runs out of memory, the function is called again with half the `room`."""

    @wraps(function)
    def again(*args: P.args, **kwargs: P.kwargs) -> T:
        share = _allowance.share
        try:
            for _ in range(MOST_HALVINGS):
                requests = _allowance.requests
                try:
                    return function(*args, **kwargs)
                except Exception as error:
                    if _allowance.requests == requests or not _is_out_of_memory(error):
                        raise
                _allowance.share /= 2
                log.info("out of memory on the GPU; trying again with half as much at a time")
                gc.collect()
                torch.cuda.empty_cache()
            return function(*args, **kwargs)
        finally:
            _allowance.share = share

    return again


def _is_out_of_memory(error: BaseException | None) -> bool:
    """It may have been reported as a fault of the user's model."""
    if error is None:
        return False
    says_so = isinstance(error, RuntimeError) and OUT_OF_MEMORY.search(str(error))
    return (
        bool(says_so)
        or isinstance(error, torch.OutOfMemoryError)
        or _is_out_of_memory(error.__cause__)
    )
