"""What the estimators measure on one model. These pass from stage to stage."""

import numpy as np
from pydantic import BaseModel, ConfigDict, Field


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, arbitrary_types_allowed=True)


class Trace(Record):
    """A Hessian trace. `stderr` is the estimator's own noise on fixed data: 0 when exact."""

    value: float
    stderr: float
    converged: bool
    method: str
    probes: int
    per_example: np.ndarray = Field(repr=False)
    """Has mean `value`. Its spread gives the error of having sampled these examples."""


class Point(Record):
    """Losses and curvature at one point of weight space, on the training and probe sets."""

    train_loss: float
    train_accuracy: float
    probe_losses: np.ndarray
    train_trace: Trace
    probe_trace: Trace


class Trained(Record):
    """The measurements at the trained weights W."""

    point: Point
    test_losses: np.ndarray
    test_accuracy: float
    deviation: float
    """‖ν‖², the squared distance to the other models' mean."""


class Solve(Record):
    """One λ's solution of (αI + H) r = Hν − J, without the vector r."""

    lam: float
    shift: float
    squared_norm: float
    iterations: int
    residual: float
    converged: bool


class Perturbed(Record):
    """The measurements at W + ΔG for one λ."""

    solve: Solve
    point: Point
