"""The settings of a Hessian trace."""

from typing import Annotated, Literal

from pydantic import Field

from genbounds.core.settings.types import Count, Positive, Settings, Word


class TraceSettings(Settings):
    trace: Word[Literal["auto", "exact", "output_probes", "hutchinson", "pyhessian"]] = "auto"
    """How Hessian traces are computed. `auto` takes the fastest method that is right for the model.
    `exact` and `output_probes` are refused where they would be wrong; `hutchinson` and `pyhessian`
    suit any model."""
    trace_tolerance: Positive = 0.02
    """A random estimate of a trace stops at this relative standard error."""
    max_probes: Annotated[Count, Field(ge=2, le=1_000_000)] = 1000
    """It also stops after this many random vectors, and is then marked as not converged."""
    evaluation_batch: Count | None = None
    """The number of examples in one pass of an estimator. On a CPU, the default is between 64 and
    1,000 by the model's size, and fewer if that would need over 500 MB. On a GPU, it follows the
    free memory."""
