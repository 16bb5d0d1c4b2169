"""Choosing a device, and making its arithmetic exact and repeatable.

Sizes work by a GPU's free memory, and makes it smaller when that runs out.

Only the sizes of batches follow from this. So a result depends on it through rounding alone.
"""

import gc
import logging
import os
import platform
import random
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from genbounds.core.errors import InputError

INSTALL = (
    "Install a build of torch that supports the card and its driver: nvidia-smi shows the newest "
    "CUDA that the driver takes, and pytorch.org gives the command for each CUDA version"
)

Movable = TypeVar("Movable", torch.Tensor, torch.nn.Module)

log = logging.getLogger(__name__)

MOST_HALVINGS = 10
OUT_OF_MEMORY = re.compile(
    "out of memory|_ALLOC_FAILED|unable to find (an engine|a valid cuDNN)", re.I
)
"""How the driver, cuBLAS and cuDNN say it."""

P = ParamSpec("P")
T = TypeVar("T")


def resolve_device(name: str) -> torch.device:
    """`auto` is a CUDA card if torch can compute on one, and otherwise the CPU."""
    if name == "auto":
        return torch.device("cpu" if why_unusable(torch.device("cuda")) else "cuda")
    try:
        device = torch.device(name)
    except RuntimeError:
        raise InputError(f"device: {name!r} is none of cpu, cuda, cuda:N and mps") from None
    if why := why_unusable(device):
        raise InputError(f"device: {name} is not available; {why}")
    return device


def why_unusable(device: torch.device) -> str | None:
    """Why torch cannot compute on the device, and what to do. A listed card need not work."""
    if device.type == "mps" and not torch.backends.mps.is_available():
        return "mps needs a Mac with Apple silicon, and a build of torch for it"
    if device.type == "cuda" and torch.version.cuda is None:
        return f"torch {torch.__version__} is built without CUDA. {INSTALL}"
    if device.type == "cuda" and (device.index or 0) >= (count := torch.cuda.device_count()):
        return f"torch finds {count} CUDA devices on this machine"
    try:
        with warnings.catch_warnings(action="ignore"):
            images = torch.ones(1, 1, 2, 2, device=device)
            (torch.conv2d(images, images) @ images[..., :1, :]).sum().item()
    except RuntimeError as error:
        cause = str(error).strip().splitlines()[0].rstrip(".")
        built = f"torch {torch.__version__}, for CUDA {torch.version.cuda},"
        return f"{built} cannot compute on it: {cause}. {INSTALL}"
    return None


def with_float64(tensor: Movable) -> Movable:
    """Apple's GPUs have no float64, which the checks and estimators need. Theirs go to the CPU."""
    device = tensor.device if isinstance(tensor, torch.Tensor) else device_of(tensor)
    return tensor.to("cpu") if device.type == "mps" else tensor


def device_of(model: object) -> torch.device:
    """The CPU for a model without tensors, and for a learner."""
    held = [*model.parameters(), *model.buffers()] if isinstance(model, torch.nn.Module) else []
    return held[0].device if held else torch.device("cpu")


def hardware_name(device: torch.device) -> str:
    if device.type == "cuda" and torch.cuda.is_available():
        return torch.cuda.get_device_name(device)
    processor = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
    name = f"{processor} ({torch.backends.cpu.get_cpu_capability()})"
    return name if device.type == "cpu" else f"{device.type} beside {name}"


def has_fast_bfloat16(device: torch.device) -> bool:
    """Without instructions for it, bfloat16 is emulated, many times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_available() and torch.cuda.get_device_capability(device) >= (8, 0)
    capabilities = torch.cpu.get_capabilities()
    return any(present for name, present in capabilities.items() if "bf16" in name)


def seed_global_generators(seed: int, device: torch.device) -> None:
    """Those that dropout draws from, and that a model's own stochastic depth might."""
    random.seed(seed)
    np.random.seed(seed % 2**32)  # noqa: NPY002
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed_all(seed)
    elif device.type == "mps":
        torch.mps.manual_seed(seed)


@contextmanager
def private_random_numbers() -> Iterator[None]:
    """Torch draws the same ones each time, and the caller's streams are left where they were."""
    devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(devices), ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        torch.default_generator.manual_seed(0)
        yield


@contextmanager
def apart_from_the_caller() -> Iterator[None]:
    """With gradients, and with random numbers of its own."""
    with torch.inference_mode(False), torch.enable_grad(), private_random_numbers():
        yield


@contextmanager
def repeatable(device: torch.device) -> Iterator[None]:
    """Makes a job's numbers on a GPU follow from its key. On a CPU they do anyway."""
    if device.type != "cuda":
        yield
        return
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    with ExitStack() as stack:
        if torch.cuda.is_available():
            stack.enter_context(torch.cuda.device(device))
        else:  # a simulated card
            override(stack, torch.backends.cudnn, "enabled", False)
        # Attention's fused backward passes add in any order.
        stack.enter_context(sdpa_kernel(SDPBackend.MATH))
        stack.enter_context(without_tf32())
        override(stack, torch.backends.cudnn, "benchmark", False)
        override(stack, torch.backends.cudnn, "deterministic", True)
        override(stack, torch.utils.deterministic, "fill_uninitialized_memory", False)
        if not torch.are_deterministic_algorithms_enabled():
            stack.callback(torch.use_deterministic_algorithms, False)
            torch.use_deterministic_algorithms(True, warn_only=True)
        yield


@contextmanager
def bit_for_bit(device: torch.device) -> Iterator[None]:
    """As `repeatable`, but an operation that has no deterministic kernel is refused."""
    with repeatable(device), ExitStack() as stack:
        if device.type == "cuda":
            only_warns = torch.is_deterministic_algorithms_warn_only_enabled()
            stack.callback(torch.use_deterministic_algorithms, True, warn_only=only_warns)
            torch.use_deterministic_algorithms(True)
        try:
            yield
        except RuntimeError as error:
            if "deterministic" not in str(error):
                raise
            operation = str(error).partition(" does not have")[0].partition(".")[0]
            raise InputError(
                f"this certificate rests on a training that repeats bit for bit, and on a GPU "
                f"that fails here: {operation}. Use the CPU, or a model without that operation"
            ) from error


@contextmanager
def without_tf32() -> Iterator[None]:
    """Torch has older and newer switches, and reading an older one raises unless they agree."""
    backends: Any = torch.backends
    cudnn = backends.cudnn
    newer = [backends.cuda.matmul, backends.mkldnn.matmul, cudnn.conv, cudnn.rnn]
    with ExitStack() as stack:
        for owner in newer:  # put back last, since the older switches set them too
            stack.callback(setattr, owner, "fp32_precision", owner.fp32_precision)
        with suppress(RuntimeError):  # if the caller has made them disagree already
            stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("highest")
        with suppress(RuntimeError):
            override(stack, cudnn, "allow_tf32", False)
        for owner in newer:
            owner.fp32_precision = "ieee"
        yield


def override(stack: ExitStack, owner: object, name: str, value: object) -> None:
    """Sets an attribute until the stack is closed."""
    stack.callback(setattr, owner, name, getattr(owner, name))
    setattr(owner, name, value)


@dataclass
class _Allowance:
    share: float = 1
    """Of the free memory."""
    requests: int = 0


_allowance = _Allowance()


def share_gpu(jobs: int) -> None:
    """For a process that is one of so many on its card."""
    _allowance.share = 1 / jobs


def free_gpu_bytes(device: torch.device) -> int | None:
    """The bytes that this process may still fill. None for a CPU, whose sizes suit its caches."""
    if device.type != "cuda":
        return None
    _allowance.requests += 1
    free, _ = torch.cuda.mem_get_info(device)
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return int(_allowance.share * (free + cached))


def retry_on_oom(function: Callable[P, T]) -> Callable[P, T]:
    """If the card runs out of memory, the function is called again with half the `free_gpu_bytes`."""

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
