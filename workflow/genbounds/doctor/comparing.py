"""Runs every family's stages on the CPU and on the device, and compares what they store."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode

from genbounds import families
from genbounds.doctor.checks import Check
from genbounds.engine.cache.job import Job
from genbounds.engine.planning.plan import Plan
from genbounds.engine.stages import worker

RELATIVE = 1e-3
ABSOLUTE = 1e-6
UNCOMPARED = ("trial", "arithmetic", "message")
"""Skipped fields: `trial` is stored only for a slow bound, and the others depend on rounding."""
DIFFERENCES = ("_rise", "_above_centre")
"""The suffixes of fields that hold a difference of two losses. Its rounding is that of the losses,
so it is added to 1, a usual loss, before it is compared."""

BASE = {"dataset": "made_up.npz", "width": 6, "splits": 2, "epochs": 2, "batch_size": 20}
SMALL = BASE | {"train_size": 40, "heldout_size": 12, "max_probes": 2, "max_iterations": 2}
CELL = SMALL | {"splits": 3}
STUDY = {
    "preset": "custom",
    "lambdas": [1e3],
    "shaped_noise": True,
    "experiments": {
        "dense": {"base": CELL},
        "convolutional": {"base": CELL | {"model": "cnn", "activation": "tanh", "augment": True}},
    },
    "sgld": {"small": {"dataset": "made_up.npz", "width": 6, "n": 30, "steps": 2, "beta": 99}},
    "extensions": {"base": SMALL, "indices": 2},
    "cmi": {"small": {"base": BASE, "n": 10, "supersamples": 1, "masks": 16}},
    "certificates": {
        "small": {
            "base": BASE,
            "pick_to_learn": {"rounds": 2, "steps": 2, "final_steps": 2, "distortion": 1},
            "pac_bayes": {"prior_epochs": 1, "epochs": 1, "passes": 1},
            "compression": {"epochs": 2, "dimension": 20},
        }
    },
}


def stage_checks(folder: Path, device: torch.device) -> Iterator[Check]:
    """Yields a check for each stage that can use the device, with its error in tolerances."""
    _write_data(folder / "made_up.npz")
    named = "cuda" if device.type == "cpu" else str(device)
    plan = Plan(STUDY | {"results_dir": folder, "device": named}, families.built_in(), [folder])
    by_stage: dict[str, dict[str, Job]] = {}
    for job in plan.graph.jobs.values():
        is_slow = "audit" in job.rule and job.settings.model != "mlp"
        if job.device != "cpu" and not is_slow:
            by_stage.setdefault(job.rule, {})[job.key] = job
    for stage, jobs in by_stage.items():
        yield Check(
            f"the stage {stage}", "float32", 1, partial(_largest_difference, [*jobs.values()])
        )


def _largest_difference(jobs: list[Job], device: torch.device) -> float:
    """Runs the jobs on the CPU and on the device, and returns the worst difference in tolerances.

    Each job gets the CPU's inputs, so a fault shows in its own stage.
    """
    worst = 0.0
    for job in jobs:
        worker.complete(job, torch.device("cpu"))
        cpu_artifact = job.path.read_bytes()
        on_cpu = np.array(stored_numbers(job.read()))
        try:
            with DrawsOnTheCpu():
                worker.run(job, device)
            on_device = np.array(stored_numbers(job.read()))
        finally:
            job.path.write_bytes(cpu_artifact)
        if on_device.shape != on_cpu.shape:
            return np.inf
        are_same = (on_device == on_cpu) | (np.isnan(on_device) & np.isnan(on_cpu))
        errors = np.abs(on_device[~are_same] - on_cpu[~are_same])
        shares = errors / (ABSOLUTE + RELATIVE * np.abs(on_cpu[~are_same]))
        worst = max(worst, np.nan_to_num(shares, nan=np.inf).max(initial=0))
    return worst


def stored_numbers(value: Any) -> list[float]:
    """Flattens the contents of an artifact into the numbers that are compared."""
    if isinstance(value, dict):
        kept = {name: item for name, item in value.items() if name not in UNCOMPARED}
        return stored_numbers([1 + v if k.endswith(DIFFERENCES) else v for k, v in kept.items()])
    if isinstance(value, list):
        return [number for item in value for number in stored_numbers(item)]
    return np.ravel(value).tolist() if isinstance(value, float | np.ndarray) else []


class DrawsOnTheCpu(TorchFunctionMode):
    """Gives a GPU the CPU's random numbers, where it would draw its own."""

    def __init__(self) -> None:
        super().__init__()
        self._cpu_generators: dict[torch.Generator | None, torch.Generator | None] = {None: None}

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func in (F.dropout, torch.randn_like):
            return func(args[0].cpu(), *args[1:], **kwargs).to(args[0].device)
        if func is torch.Tensor.normal_ and not args[0].is_cpu:
            generator = kwargs.get("generator")
            if generator is not None and generator not in self._cpu_generators:
                self._cpu_generators[generator] = torch.Generator().manual_seed(
                    generator.initial_seed()
                )
            return args[0].copy_(
                args[0].cpu().normal_(*args[1:], generator=self._cpu_generators[generator])
            )
        return func(*args, **kwargs)


def _write_data(path: Path) -> None:
    """Three classes of noisy images, each around its own pattern."""
    rng = np.random.default_rng(0)
    y = rng.integers(3, size=180)
    x = rng.integers(64, 192, (3, 8, 8))[y] + rng.normal(0, 80, (len(y), 8, 8))
    path.parent.mkdir(parents=True, exist_ok=True)
    x = x.clip(0, 255).astype(np.uint8)
    np.savez(path, x_train=x[:120], y_train=y[:120], x_test=x[120:], y_test=y[120:])
