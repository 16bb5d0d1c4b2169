"""The settings of a supersample experiment."""

from typing import Annotated

from pydantic import AfterValidator, Field

from genbounds.config.types import Count, ValueSet
from genbounds.families.sgd.rivals import Rival

FEWEST_MASKS = 16
"""With fewer, the estimates for a learner that memorises are on average over 5% too low."""
TOO_FEW_MASKS = (
    f"the information is estimated by counting, and with fewer than {FEWEST_MASKS} masks that "
    "makes the bounds too small"
)
MASKS_PER_JOB = 5
SUPERSAMPLE_STRIDE = 1000
"""A job is numbered block + supersample × this, so more of either renumbers none."""


def _enough(masks: int) -> int:
    if masks < FEWEST_MASKS:
        raise ValueError(f"{masks} are too few: {TOO_FEW_MASKS}. Runs that are cached stay in use")
    return masks


class Supersamples(Rival):
    """One entry under `cmi`."""

    n: ValueSet[Annotated[Count, Field(ge=2)]] | None = None
    supersamples: Annotated[Count, Field(le=100)] = 5
    masks: Annotated[Count, Field(le=1000), AfterValidator(_enough)] = 30
