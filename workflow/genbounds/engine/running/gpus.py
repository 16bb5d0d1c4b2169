"""Finds this machine's GPUs, without importing torch into the scheduler."""

import os
import shutil
import subprocess
import sys
from functools import cache

PROBE = """
import sys, torch
from genbounds.core.devices import why_unusable
print(why_unusable(torch.device(sys.argv[1])) or "")
"""
PATIENCE_SECONDS = 300
DRIVERS = ("/dev/kfd", "/dev/nvidiactl")
"""The files of AMD's and NVIDIA's drivers."""
NVIDIA_LISTING = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
TORCH_LISTING = "import torch; print(*range(torch.cuda.device_count()))"


@cache
def listed() -> list[str]:
    """Returns the names of the visible GPUs that the driver knows."""
    has_listing = shutil.which("nvidia-smi")
    if not (has_listing or any(map(os.path.exists, DRIVERS))):
        return []
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [name for name in visible.split(",") if name not in ("", "-1")]
    query = NVIDIA_LISTING if has_listing else [sys.executable, "-c", TORCH_LISTING]
    found = subprocess.run(query, capture_output=True, text=True, check=False)
    return [] if found.returncode else found.stdout.split()


def why_unusable(device: str, gpu: str | None) -> str:
    """Says why torch cannot compute on the device when it sees only that GPU. Empty if it can."""
    environment = os.environ | ({} if gpu is None else {"CUDA_VISIBLE_DEVICES": gpu})
    command = [sys.executable, "-c", PROBE, device]
    try:
        probe = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=PATIENCE_SECONDS
        )
    except subprocess.TimeoutExpired:
        return f"torch did not answer within {PATIENCE_SECONDS} seconds when it tried {device}"
    if probe.returncode:
        last_line = probe.stderr.strip().rpartition("\n")[2]
        return f"torch crashed when it tried {device}: {last_line}"
    return probe.stdout.strip()
