"""How a machine rounds, which decides whether a training can be repeated on it bit for bit."""

import hashlib
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import nn

from genbounds.core.devices import device_of, hardware_name, with_float64
from genbounds.families.certificates.checking.files import Arithmetic


def arithmetic_of(model: Any) -> Arithmetic:
    device = with_float64(torch.zeros(0, device=device_of(model))).device
    packages = {"torch", "numpy", "genbounds"}
    if not isinstance(model, nn.Module):
        packages.add(type(model).__module__.partition(".")[0])
    versions = {name: getattr(sys.modules[name], "__version__", "") for name in sorted(packages)}
    return Arithmetic(
        hardware=hardware_name(device),
        software=", ".join(f"{name} {version}" for name, version in versions.items() if version),
        threads=torch.get_num_threads(),
        flushes_denormals=_flushes_denormals(),
        sample=_sample(device),
    )


@contextmanager
def imitating(author: Arithmetic | None) -> Iterator[None]:
    """Takes on those of the author's settings that any machine can."""
    with ExitStack() as stack:
        if author:
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            stack.callback(torch.set_flush_denormal, _flushes_denormals())
            torch.set_num_threads(author.threads)
            torch.set_flush_denormal(author.flushes_denormals)
        yield


def _flushes_denormals() -> bool:
    return not torch.tensor(1e-30, dtype=torch.float32) * 1e-10


def _sample(device: torch.device) -> str:
    numbers = np.random.PCG64(0).random_raw((96, 512)) / 2.0**63 - 1
    x = torch.from_numpy(numbers).float().to(device)
    images = x.view(12, 16, 16, 16)
    results = [x @ x.T, F.conv2d(images, images[:8, :, :3, :3]), x.log_softmax(1), x.sum()]
    return hashlib.sha256(b"".join(one.cpu().numpy().tobytes() for one in results)).hexdigest()[:12]
