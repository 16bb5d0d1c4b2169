"""Which larger studies would decide a claim, if its estimates stayed where they are."""

from functools import cache
from typing import NamedTuple

from genbounds.engine.planning.planner import MAX_TRAININGS
from genbounds.families.sgd.formulas.resampling import Growth
from genbounds.families.sgd.study.figures.claims import IN_PART, UNDECIDED, Claim, verdict
from genbounds.families.sgd.study.figures.evidence import Evidence

OUTCOMES = {"holds": "hold", "fails": "fail", IN_PART: "hold where tested"}


class Forecast(NamedTuple):
    growth: Growth
    verdict: str


def forecasts(claim: Claim, evidence: Evidence) -> list[Forecast]:
    """The smallest study that decides by more seeds, and the smallest that does by more splits.

    Only studies that can be run count. Once the data has no more splits, seeds make up the rest.
    """
    most = evidence.most_growth()

    @cache
    def verdict_at(growth: Growth) -> str:
        return verdict(claim.judge(evidence.grown(growth)))

    found = []
    for most_splits in (1, _doublings(most.splits)[-1]):
        studies = [
            Growth(min(models, most_splits), probes, max(1, models // most_splits))
            for models in _doublings(most.seeds)
            for probes in _doublings(most.probes)
        ]
        if verdict_at(studies[-1]) != UNDECIDED:
            smallest = next(growth for growth in studies if verdict_at(growth) != UNDECIDED)
            found.append(Forecast(smallest, verdict_at(smallest)))
    return list(dict.fromkeys(found))


def _doublings(limit: int) -> list[int]:
    """1, 2, 4 and so on, up to the limit."""
    return [2**power for power in range(max(1, limit).bit_length())]


def forecast_text(found: list[Forecast]) -> str:
    opening = "If the estimates stayed as they are"
    if not found:
        return (
            f"{opening}, no study within the data set and the limit of {MAX_TRAININGS:,} trainings "
            "would decide it."
        )
    ways = [f"{OUTCOMES[one.verdict]} with {_needs(one.growth)}" for one in found]
    return f"{opening}, it would {', or '.join(ways)}."


def _needs(growth: Growth) -> str:
    factors = {"splits": growth.splits, "seeds": growth.seeds, "probe examples": growth.probes}
    return " and ".join(
        f"{times:,} times the {name}" for name, times in factors.items() if times > 1
    )
