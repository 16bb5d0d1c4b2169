"""Typed results, which pass from stage to stage."""

from contextlib import suppress
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from genbounds.core.intervals import Error, Estimate


class Record(BaseModel):
    """An immutable, validated result."""

    model_config = ConfigDict(
        frozen=True, defer_build=True, arbitrary_types_allowed=True, ser_json_inf_nan="strings"
    )

    @classmethod
    def at(cls, path: Path) -> Self | None:
        """Load a JSON file that no result depends on. Return None if missing or unreadable."""
        with suppress(OSError, ValidationError):
            return cls.model_validate_json(path.read_bytes())
        return None


class Trace(Record):
    """A Hessian trace.

    Attributes:
        value: the estimate.
        stderr: the estimator's own noise on this data, which is 0 when it is exact.
        converged: whether `stderr` is within the tolerance.
        method: the estimator that was used. Passing it as `trace` asks for the same one.
        probes: how many random vectors were drawn.
    """

    value: float
    stderr: float
    converged: bool
    method: str
    probes: int
    per_example: np.ndarray = Field(repr=False)
    """Each example's part, with mean `value`. The spread gives the error of sampling examples."""
    is_resolved: bool = Field(default=False, repr=False)
    """Whether `per_example` comes from each example's own trace, and not from its loss alone."""

    @property
    def low(self) -> float:
        """The lower end of a 95% interval for the trace on this data. `high` is the upper end."""
        return float(self._estimate().low)

    @property
    def high(self) -> float:
        return float(self._estimate().high)

    def _estimate(self) -> Estimate:
        return Estimate.of(self.value, Error(self.stderr, self.probes - 1))
