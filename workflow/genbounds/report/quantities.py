"""Describes a quantity and one value of it. Planning declares these, so this imports no pandas."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal, get_args

from genbounds.core.intervals import column_names

Kind = Literal["expected", "approximation", "high_probability", "measure", "measured"]
KINDS = get_args(Kind)
ERROR = "0-1 error"


@dataclass(frozen=True)
class Quantity:
    """The description of a bound, a measure or a measurement. A `Number` is one of its values."""

    name: str
    label: str
    kind: str
    """`expected` bounds a mean over training sets, and an `approximation` is a Taylor expansion of
    such a bound, which may fall below it. `high_probability` bounds one model's error, and a
    `measure` promises nothing. `measured` is a plain measurement, such as a test error."""
    loss: str
    held_out: str = "none"
    """The labelled examples that were kept from training, or from a prior, for it to read."""
    about: str = "gap"
    """What it is to be compared with: the `gap`, or another measurement such as the test error."""

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise ValueError(f"the kind of {self.name} must be one of {', '.join(KINDS)}")


@dataclass(frozen=True)
class Number:
    """One row of quantities.csv."""

    quantity: str | Quantity
    """The name of one of the family's quantities, or a quantity that depends on the study."""
    value: float
    stderr: float = math.nan
    delta: float = math.nan
    """The chance that a `high_probability` bound fails."""
    measured: float = math.nan
    measured_stderr: float = math.nan
    dataset: str = ""
    n: int | None = None
    cell: str = ""
    """The cell or run that it belongs to."""
    variant: str = ""
    """What sets apart two numbers of one quantity and cell, such as `lam=1000`."""
    learner: str = ""
    """`Training.learner()` of the settings that trained the models, for `compare`."""
    per_model: Sequence[float] = ()
    """The values of a cell's models, if `value` is their mean."""
    converged: bool = True
    jobs: Sequence[Any] = ()
    """The jobs that it is computed from. Its cost is theirs, with that of their inputs."""
    low: float = math.nan
    high: float = math.nan
    """A 95% interval for `value`. With `per_model`, it follows from `stderr` if it is left out."""
    measured_low: float = math.nan
    measured_high: float = math.nan

    def __post_init__(self) -> None:
        for name in (*column_names("value"), "delta", *column_names("measured")):
            if not isinstance(value := getattr(self, name), Real):
                raise TypeError(f"a Number's {name} must be a number, not a {type(value).__name__}")
