"""Settings of the estimators, grouped by the first stage whose numbers they change."""

from typing import Annotated, Literal

from pydantic import Field

from genbounds.config.types import Count, Positive, Settings, Word

Choice = Word[Literal["train", "difference"]]

SELF_CERTIFIED = "self_certified_heuristic"
"""The name of the rows for the variant in the authors' code that reads no held-out data."""
SELF_CERTIFIED_SOLVE = dict.fromkeys(["gradient", "flatness_hessian", "penalty_hessian"], "train")


class TraceSettings(Settings):
    trace: Word[Literal["auto", "hutchinson", "pyhessian"]] = "auto"
    trace_tolerance: Positive = 0.02
    max_probes: Annotated[Count, Field(ge=2, le=1_000_000)] = 1000
    evaluation_batch: Count | None = None


class SolveSettings(Settings):
    tolerance: Positive = 1e-2
    max_iterations: Annotated[Count, Field(le=1000)] | None = None
    gradient: Choice = "difference"
    flatness_hessian: Choice = "train"
    penalty_hessian: Choice = "train"


class Estimation(TraceSettings, SolveSettings):
    buffers: Word[Literal["keep", "average"]] = "keep"
    absolute: bool = False
