"""What each method counts, and the one way from those counts to a certificate."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from genbounds.core.data.categories import categories_of
from genbounds.core.errors import InputError
from genbounds.core.settings.checking import check
from genbounds.families.certificates import assumptions, formulas
from genbounds.families.certificates.certificate import Certificate
from genbounds.families.certificates.measure import ERROR_RATE, Measure
from genbounds.families.certificates.settings import Chance, Tried
from genbounds.report.quantities import ERROR, Quantity

MOST_SUBGROUPS = 1000


@dataclass(frozen=True)
class Evidence:
    """All that a certificate is computed from, besides δ."""

    quantity: Quantity
    counts: Mapping[str, Any]
    has_groups: bool = False
    assumptions: tuple[str, ...] = ()
    measure: Measure = ERROR_RATE
    losses: np.ndarray | None = None
    """Of each independent unit, unless the measure counts errors."""
    subgroups: Mapping[str, "Evidence"] = field(default_factory=dict)


@dataclass(frozen=True)
class Confidence:
    delta: float
    tried: int = 1

    @classmethod
    def of(cls, delta: Any, tried: Any) -> "Confidence":
        return cls(check(Chance, delta, "delta"), check(Tried, tried, "tried"))


def certify(
    evidence: Evidence, confidence: Confidence, earlier: Certificate | None = None, **details: Any
) -> Certificate:
    """Divides δ among the candidates that were tried, and then among the whole and its subgroups.

    `details` are further fields of the certificate, such as its model.
    """
    delta = confidence.delta / confidence.tried / (1 + len(evidence.subgroups))
    taken = (*evidence.assumptions, *assumptions.of_choices(confidence.tried, evidence.subgroups))
    if earlier:
        taken = assumptions.joined(taken, earlier.assumptions)
    total = confidence.delta + (earlier.delta if earlier else 0)
    check(Chance, total, "delta, with that of the earlier certificate")

    def certificate(part: Evidence, **details: Any) -> Certificate:
        quantity, value = part.quantity, _bound(part, delta)
        if part.measure.name != ERROR:
            about = "test " + (part.measure.name if part.measure.counts_errors else "loss")
            quantity = replace(quantity, loss=part.measure.name, about=about)
        return Certificate(
            value=min(earlier.value + value, 1.0) if earlier else value,
            delta=total,
            counts=part.counts,
            assumptions=taken,
            quantity=quantity,
            tried=confidence.tried,
            measure=part.measure,
            has_groups=part.has_groups,
            earlier=earlier,
            **details,
        )

    subgroups = {name: certificate(part) for name, part in evidence.subgroups.items()}
    return certificate(evidence, subgroups=subgroups, **details)


def _bound(evidence: Evidence, delta: float) -> float:
    counts = evidence.counts
    n, low, high = (
        counts.get("certified_on"),
        counts.get("least_loss", 0),
        counts.get("most_loss", 1),
    )
    match evidence.quantity.name:
        case "pick_to_learn":
            return formulas.compression_bound(counts["k"], counts["certified_on"], delta)
        case "pac_bayes" | "pac_bayes_learned":
            return formulas.posterior_bound(**counts, delta=delta)
        case "disagreement":
            return formulas.binomial_bound(counts["disagreements"], counts["unlabelled"], delta)
    if not n:
        return high
    if evidence.quantity.name == "compression":
        mean = counts["errors"] / n if "errors" in counts else counts["mean_loss"]
        share = min(max((mean - low) / (high - low), 0), 1)
        return low + (high - low) * formulas.occam_bound(share, counts["bits"], n, delta)
    if evidence.losses is None:
        return formulas.binomial_bound(counts["errors"], n, delta)
    return formulas.betting_bound(evidence.losses, low, high, delta)


def counted(
    evidence: Evidence,
    losses: np.ndarray,
    groups: np.ndarray | None = None,
    by: pd.Categorical | None = None,
    tokens: np.ndarray | None = None,
) -> Evidence:
    """Adds the counts of one fixed model's losses, for the whole and for each subgroup of `by`.

    `groups` numbers each example's group. Within its group, an example weighs as its `tokens` do.
    """
    measure = evidence.measure
    weights = np.ones(len(losses)) if tokens is None else tokens

    def among(rows: np.ndarray) -> Evidence:
        if measure.counts_errors:
            rows = rows[~np.isnan(losses[rows])]
            errors, n = _count_errors(losses[rows], None if groups is None else groups[rows])
            return replace(
                evidence, counts={**evidence.counts, "errors": errors, "certified_on": n}
            )
        low, high = measure.loss_range or (evidence.counts[k] for k in ("least_loss", "most_loss"))
        units = np.arange(len(rows)) if groups is None else pd.factorize(groups[rows])[0]
        cut = measure.capped(losses[rows], low, high)
        means, uncut = (group_means(one, units, weights[rows]) for one in (cut, losses[rows]))
        counts = {"mean_loss": float(means.mean()), "least_loss": low, "most_loss": high}
        counts["certified_on"] = len(means)
        if measure.loss_range and not measure.function:
            counts["share_capped"] = float((~(losses[rows] <= high)).mean())
            counts["uncapped_mean_loss"] = float(uncut.mean())
            if (is_raised := losses[rows] < low).any():
                counts["share_raised"] = float(is_raised.mean())
        return replace(evidence, counts={**evidence.counts, **counts}, losses=means.clip(low, high))

    whole = among(np.arange(len(losses)))
    if by is None:
        return whole
    places = pd.Series(by).groupby(by, observed=True).indices
    return replace(whole, subgroups={name: among(places[name]) for name in sorted(places)})


def subgroups_of(by: Any, count: int) -> pd.Categorical | None:
    """Checks the caller's `by`."""
    found = None if by is None else categories_of(by, "by", count)
    if found is not None and len(found.categories) > MOST_SUBGROUPS:
        raise InputError(
            f"by: has {len(found.categories):,} different values, and the limit is "
            f"{MOST_SUBGROUPS:,}. Put numbers into a few ranges. If it says which examples belong "
            "together, as a patient's do, pass it as groups"
        )
    return found


def group_means(losses: np.ndarray, groups: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.bincount(groups, losses * weights) / np.bincount(groups, weights)


def _count_errors(is_wrong: np.ndarray, groups: np.ndarray | None) -> tuple[int, int]:
    """The errors and the units. A random member stands for each group, so the count is binomial.

    The draws are seeded by the groups' counts, so neither their names nor their order matters.
    """
    if groups is None or not len(groups):
        return int(is_wrong.sum()), len(is_wrong)
    shares = np.sort(group_means(is_wrong, pd.factorize(groups)[0], np.ones(len(groups))))
    seed = int.from_bytes(hashlib.sha256(shares.tobytes()).digest())
    draws = np.random.PCG64(seed).random_raw(len(shares)) >> np.uint64(11)
    return int((draws / 2.0**53 < shares).sum()), len(shares)
