"""Chooses a device, makes its arithmetic exact and repeatable, and fits work to its memory.

A GPU's free memory decides only the sizes of batches, so it affects a result by rounding alone.
"""

import gc
import logging
import os
import platform
import random
import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import cache, wraps
from typing import Any, ParamSpec, TypeVar

import numpy as np
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

from genbounds.core.errors import InputError

INSTALL = (
    "Install a build of torch that supports the GPU and its driver: nvidia-smi shows the newest "
    "CUDA that the driver takes, and pytorch.org gives the command for each CUDA version"
)

Movable = TypeVar("Movable", torch.Tensor, torch.nn.Module)

log = logging.getLogger(__name__)

LARGE_PRODUCT = 2**22
"""With fewer multiplications, calling oneDNN takes longer than it saves."""
MOST_HALVINGS = 10
OUT_OF_MEMORY = re.compile(
    "out of memory|_ALLOC_FAILED|unable to find (an engine|a valid cuDNN)", re.I
)
"""How the driver, cuBLAS and cuDNN say it."""

P = ParamSpec("P")
T = TypeVar("T")


def resolve_device(name: str) -> torch.device:
    """Returns the named device. `auto` is a CUDA GPU if torch can use one, else the CPU."""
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
    """Says why torch cannot compute on the device, and what to do. A listed GPU may not work."""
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
    """Moves a tensor or model from an Apple GPU to the CPU, since the checks need float64."""
    device = tensor.device if isinstance(tensor, torch.Tensor) else device_of(tensor)
    return tensor.to("cpu") if device.type == "mps" else tensor


def device_of(model: object) -> torch.device:
    """Returns the device of a model's tensors, or the CPU if it has none."""
    held = [*model.parameters(), *model.buffers()] if isinstance(model, torch.nn.Module) else []
    return held[0].device if held else torch.device("cpu")


def hardware_name(device: torch.device) -> str:
    if device.type == "cuda" and torch.cuda.is_available():
        return torch.cuda.get_device_name(device)
    processor = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
    name = f"{processor} ({torch.backends.cpu.get_cpu_capability()})"
    return name if device.type == "cpu" else f"{device.type} beside {name}"


def has_fast_bfloat16(device: torch.device) -> bool:
    """Whether the device has bfloat16 instructions. Emulating them is far slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_available() and torch.cuda.get_device_capability(device) >= (8, 0)
    capabilities = torch.cpu.get_capabilities()
    return any(present for name, present in capabilities.items() if "bf16" in name)


def seed_global_generators(seed: int, device: torch.device) -> None:
    """Seeds the generators that dropout, or a model's own random code, may draw from."""
    random.seed(seed)
    np.random.seed(seed % 2**32)  # noqa: NPY002
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed_all(seed)
    elif device.type == "mps":
        torch.mps.manual_seed(seed)


@contextmanager
def private_random_numbers() -> Iterator[None]:
    """Seeds torch for the block, and then restores the caller's random generators."""
    devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    with torch.random.fork_rng(devices), ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        torch.default_generator.manual_seed(0)
        yield


@contextmanager
def apart_from_the_caller() -> Iterator[None]:
    """Runs the block with gradients enabled, and with random numbers of its own."""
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
        stack.enter_context(torch.cuda.device(device))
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
    """Does as `repeatable`, but refuses an operation that has no deterministic kernel."""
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
    """Has float32 products and convolutions computed in full precision."""
    cudnn: Any = torch.backends.cudnn
    with _matmul_precision("highest"), ExitStack() as stack:
        for owner in (cudnn.conv, cudnn.rnn):  # put back last, since allow_tf32 sets them too
            stack.callback(setattr, owner, "fp32_precision", owner.fp32_precision)
        with suppress(RuntimeError):
            override(stack, cudnn, "allow_tf32", False)
        cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = "ieee"
        yield


def fastest_products(model: torch.nn.Module, rows: int) -> AbstractContextManager[None]:
    """Has oneDNN multiply a model's matrices by so many rows, where it is twice as fast as MKL.

    Torch hands them to oneDNN only at `medium` precision, which allows rounding to bfloat16.
    oneDNN makes use of that only with Intel's AMX, so here the products keep all their bits.
    """
    sizes = [weight.numel() for weight in model.parameters() if weight.ndim == 2 and weight.is_cpu]
    if rows * max(sizes, default=0) >= LARGE_PRODUCT and _onednn_is_faster_and_exact():
        return _matmul_precision("medium")
    return nullcontext()


@cache
def _onednn_is_faster_and_exact() -> bool:
    """Goes by the kind of processor. A timing could differ between runs, and with it the bits."""
    has = torch.cpu.get_capabilities()
    if "AMD" not in has.get("cpu_name", "") or not has.get("avx512_f") or has.get("amx_tile"):
        return False
    with _matmul_precision("medium"), torch.autocast("cpu", enabled=False):
        x = torch.full((256, 256), 1 + 2**-23, dtype=torch.float32, device="cpu")
        return torch.equal(x @ torch.eye(256).to(x), x)


@contextmanager
def _matmul_precision(precision: str) -> Iterator[None]:
    """Sets torch's older switch, which sets its newer ones, and puts all of them back."""
    backends: Any = torch.backends
    with ExitStack() as stack:
        for newer in (backends.cuda.matmul, backends.mkldnn.matmul):
            stack.callback(setattr, newer, "fp32_precision", newer.fp32_precision)
        with suppress(RuntimeError):  # reading it raises if the caller has made them disagree
            stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.set_float32_matmul_precision(precision)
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
    """Limits this process to its share of a GPU on which so many jobs run."""
    _allowance.share = 1 / jobs


def free_gpu_bytes(device: torch.device) -> int | None:
    """Returns the bytes of GPU memory that this process may still fill, or None for a CPU."""
    if device.type != "cuda":
        return None
    _allowance.requests += 1
    free, _ = torch.cuda.mem_get_info(device)
    cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return int(_allowance.share * (free + cached))


def retry_on_oom(function: Callable[P, T]) -> Callable[P, T]:
    """Has the function called again, with half the `free_gpu_bytes`, if the GPU's memory ends."""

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
    """Whether the error or its cause is lack of memory, which may be blamed on a user's model."""
    if error is None:
        return False
    says_so = isinstance(error, RuntimeError) and OUT_OF_MEMORY.search(str(error))
    return (
        bool(says_so)
        or isinstance(error, torch.OutOfMemoryError)
        or _is_out_of_memory(error.__cause__)
    )
