"""The settings of the estimators, which the Python API takes as keywords."""

import math
from typing import Annotated, Literal

from pydantic import Field

from genbounds.core.settings.base import Count, Positive, Settings, Word
from genbounds.core.settings.training import TraceSettings

Choice = Word[Literal["train", "difference"]]

SELF_CERTIFIED = "self_certified_heuristic"
"""The name of the rows for the variant in the authors' code that reads no held-out data."""
SELF_CERTIFIED_SOLVE = dict.fromkeys(["gradient", "flatness_hessian", "penalty_hessian"], "train")
MIN_SHAPED_MODELS = 3
"""The fewest models for shaped noise. Two measure the bound, and the others shape the noise."""


class SolveSettings(Settings):
    tolerance: Positive = 1e-2
    """The relative residual at which the linear solver for Theorem 2's shift stops."""
    max_iterations: Annotated[Count, Field(le=1000)] | None = None
    """The solver's limit. By default it is ten iterations for each digit of `tolerance`, and at
    least 20."""
    gradient: Choice = "difference"
    """The gradient that steers the shift. `difference` is the training set's minus the validation
    set's, and `train` is the training set's alone."""
    flatness_hessian: Choice = "train"
    """The Hessian whose trace scales λ: that of `train`, or its `difference` from the validation
    set's."""
    penalty_hessian: Choice = "train"
    """The same choice, for the Hessian in the linear system."""

    def most_iterations(self) -> int:
        """Returns the solver's limit: unless set, ten per digit, as in the paper's 20 at 10⁻²."""
        return self.max_iterations or 10 * max(2, round(-math.log10(self.tolerance)))

    def held_out_sets(self) -> str:
        """Names the held-out sets that Theorem 2 reads."""
        choices = (self.gradient, self.flatness_hessian, self.penalty_hessian)
        return "validation probe" if "difference" in choices else "probe"


class Buffers(Settings):
    buffers: Word[Literal["keep", "average"]] = "keep"
    """Whether a shifted model will `keep` its batch-norm statistics, as in the paper, or take the
    other models' `average`. This affects only the approximation."""


class Draws(Settings):
    noise_draws: Annotated[Count, Field(le=1000)] = 2
    """How often noise is drawn for each model, in the exact bounds. More draws give narrower
    intervals."""


class Estimation(Draws, Buffers, TraceSettings, SolveSettings):
    absolute: bool = False
    """Takes each model's penalty and trace difference as an absolute value before averaging, as the
    authors' code does. The paper's formulas average first."""
