"""Typed results, which pass from stage to stage."""

import numpy as np
from pydantic import BaseModel, ConfigDict, Field


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, arbitrary_types_allowed=True, ser_json_inf_nan="strings")


class Trace(Record):
    """A Hessian trace. `stderr` is the estimator's own noise on fixed data: 0 when exact."""

    value: float
    stderr: float
    converged: bool
    method: str
    probes: int
    per_example: np.ndarray = Field(repr=False)
    """Has mean `value`. Its spread gives the error of having sampled these examples."""
