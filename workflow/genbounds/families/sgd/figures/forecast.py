"""How large a study would decide a claim, if its estimates stayed where they are."""

from collections.abc import Iterable
from typing import NamedTuple

from genbounds.families.sgd.figures.claims import IN_PART, UNDECIDED, Claim, verdict
from genbounds.families.sgd.figures.evidence import Evidence
from genbounds.families.sgd.formulas.resampling import Growth

FACTORS = tuple(2**power for power in range(11))
OUTCOMES = {"holds": "hold", "fails": "fail", IN_PART: "hold where tested"}


class Forecast(NamedTuple):
    growth: Growth
    verdict: str


def forecast(claim: Claim, evidence: Evidence) -> Forecast | None:
    """Doubles the splits and probe examples until they decide, then takes back what is not needed.

    None if no factor decides, as when an estimate lies on the edge of its range.
    """

    def first_to_decide(growths: Iterable[Growth]) -> Forecast | None:
        tried = (Forecast(one, verdict(claim.judge(evidence.grown(one)))) for one in growths)
        return next((one for one in tried if one.verdict != UNDECIDED), None)

    both = first_to_decide(Growth(factor, factor) for factor in FACTORS)
    if both is None:
        return None
    splits = both.growth.splits
    fewer_probes = first_to_decide(Growth(splits, factor) for factor in FACTORS) or both
    probes = fewer_probes.growth.probes
    return first_to_decide(Growth(factor, probes) for factor in FACTORS)


def forecast_text(found: Forecast | None) -> str:
    opening = "If the estimates stayed as they are"
    if found is None:
        most = f"{FACTORS[-1]:,} times the splits and probe examples"
        return f"{opening}, even {most} would not decide it."
    factors = {"splits": found.growth.splits, "probe examples": found.growth.probes}
    needs = [f"{factor:,} times the {name}" for name, factor in factors.items() if factor > 1]
    return f"{opening}, it would {OUTCOMES[found.verdict]} with {' and '.join(needs)}."
