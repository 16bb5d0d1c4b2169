"""The job that runs one of the user's bounds on one cell."""

import inspect
import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field, WrapValidator

from genbounds.core.digest import key
from genbounds.core.errors import InputError
from genbounds.core.settings.base import Name, NonNegative, Real, Settings, Word, check
from genbounds.engine.cache.job import Job
from genbounds.families.sgd.stages.cached_cell import CachedCell
from genbounds.report.quantities import Kind


class Description(Settings):
    label: str | None = None
    units: str | None = None
    kind: Word[Kind] | None = None


def _or_infinite(value: Any, finite: Any) -> Any:
    """Validates a finite number but lets +∞ through: an infinite bound is true, though vacuous."""
    return value if isinstance(value, float) and value == math.inf else finite(value)


class Answer(Description):
    """What the user's bound may return, if not a plain number."""

    value: Annotated[Real, WrapValidator(_or_infinite)]
    stderr: NonNegative | None = None
    trajectory: Real | None = None
    flatness: Real | None = None
    penalty: Real | None = None
    sigma2: Real | None = None


def user_bound(job: Job, device: torch.device) -> None:
    """Stores one `row`, or several `rows` by name, and which held-out labels the bound read."""
    cell = CachedCell([trace.path for trace in job.inputs["traces"]], job.files, device)
    labels = cell._watch_labels()
    result = _result(job, cell)
    job.write(**result, held_out=[name for name, one in labels.items() if one.was_read])


def check_bounds(jobs: Sequence[Job], device: torch.device) -> None:
    """Checks that each of the user's bounds accepts a cell and its keyword arguments."""
    for job in {key(j.files["bound"].digest, j.settings.bound_args): j for j in jobs}.values():
        file = job.files["bound"]
        try:
            inspect.signature(file.load()).bind("cell", **job.settings.bound_args)
        except TypeError as error:
            names = ", ".join(job.settings.bound_args)
            further = f", and the keywords {names}" if names else ""
            raise InputError(f"{file} must take one argument, the cell{further}") from error


def _result(job: Job, cell: CachedCell) -> dict[str, Any]:
    if cell.diverged:
        return {"row": {}}
    torch.manual_seed(cell.settings.seed)
    result: Any = job.files["bound"](cell, **job.settings.bound_args)
    where = f"the result of {job.files['bound']}"
    if not (isinstance(result, Mapping) and "values" in result):
        return {"row": _row(result, where)}
    shared = {name: text for name, text in result.items() if name != "values"}
    description = check(Description, shared, where).model_dump(exclude_none=True)
    values = check(
        Annotated[dict[Name, Any], Field(min_length=1)], result["values"], f"{where}.values"
    )
    rows = {}
    for name, value in values.items():
        label = {"label": f"{description['label']}, {name}"} if "label" in description else {}
        rows[name] = description | label | _row(value, f"{where}.values.{name}")
    return {"rows": rows}


def _row(result: Any, where: str) -> dict[str, Any]:
    terms = result if isinstance(result, Mapping) else {"value": result}
    numbers = {name: term.item() if _is_scalar(term) else term for name, term in terms.items()}
    return check(Answer, numbers, where).model_dump(exclude_none=True)


def _is_scalar(value: object) -> bool:
    return isinstance(value, torch.Tensor | np.ndarray | np.generic) and math.prod(value.shape) == 1
