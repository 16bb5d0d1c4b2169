"""The job that runs one of the user's bounds on one cell."""

import inspect
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from genbounds.cache.job import Job
from genbounds.config.checking import check
from genbounds.config.types import NonNegative, Real, Settings
from genbounds.errors import InputError
from genbounds.families.sgd.stages.cached_cell import CachedCell

HELD_OUT = ("validation", "probe", "test")


class Answer(Settings):
    """What the user's bound may return, if not a plain number."""

    value: Real
    stderr: NonNegative | None = None
    trajectory: Real | None = None
    flatness: Real | None = None
    penalty: Real | None = None
    sigma2: Real | None = None


def check_bounds(jobs: Sequence[Job], device: torch.device) -> None:
    for file in {job.files["bound"] for job in jobs}:
        try:
            inspect.signature(file.load()).bind("cell")
        except TypeError as error:
            raise InputError(f"{file} must take one argument, the cell") from error


def user_bound(job: Job, device: torch.device) -> None:
    cell = CachedCell([trace.path for trace in job.inputs["traces"]], job.files, device)
    if cell.diverged:
        return job.write(row={}, held_out=[])
    torch.manual_seed(cell.settings.seed)
    result: Any = job.files["bound"](cell)
    terms = result if isinstance(result, Mapping) else {"value": result}
    numbers = {name: term.item() if _is_scalar(term) else term for name, term in terms.items()}
    answer = check(Answer, numbers, f"the result of {job.files['bound']}")
    held_out = [name for name in HELD_OUT if name in vars(cell)]
    job.write(row=answer.model_dump(exclude_none=True), held_out=held_out)


def _is_scalar(value: object) -> bool:
    return isinstance(value, torch.Tensor | np.ndarray | np.generic) and math.prod(value.shape) == 1
