"""The `Certificate`, and how a method's counts become one.

Only a certificate that holds a model imports torch.
"""

import hashlib
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from genbounds.core.data.rows import categories_of
from genbounds.core.errors import InputError
from genbounds.core.settings.base import check
from genbounds.families.certificates import certificate_file, formulas, wording
from genbounds.families.certificates.measure import ERROR_RATE, Measure
from genbounds.families.certificates.quantities import HOLD_OUT
from genbounds.families.certificates.settings import Chance, Tried
from genbounds.report.quantities import ERROR, Quantity
from genbounds.report.tables import result_row, results_table

MOST_SUBGROUPS = 1000


@dataclass(frozen=True)
class Certificate:
    """`model`'s mean loss on new examples is at most `value`, with probability 1 − `delta`.

    The loss is the error rate, unless a `criterion` was given.
    """

    value: float
    delta: float
    model: Any = field(default=None, repr=False)
    """A torch model in evaluation mode, or a fitted learner. It is a copy, which you may change.
    `from_predictions` gives None."""
    counts: Mapping[str, float] = field(default_factory=dict)
    """What the value was computed from."""
    compression_set: Any = field(default=None, repr=False)
    """A tensor with the positions in the data of Pick-to-Learn's picks, and then of its final
    mistakes."""
    assumptions: tuple[str, ...] = ()
    """What must be true for the guarantee to hold, and could not be checked."""
    quantity: Quantity = field(default=HOLD_OUT, repr=False)
    """The method that gave it."""
    message: bytes | None = field(default=None, repr=False)
    """The bytes that describe the model, if `by_compression` made it."""
    subgroups: Mapping[str, "Certificate"] = field(default_factory=dict, repr=False)
    """With `by`: each subgroup's certificate, by its name. The one `delta` covers them all."""
    confirmed: tuple[str, ...] = field(default=(), repr=False)
    """What `verify` found, if this is its result."""
    unconfirmed: tuple[str, ...] = field(default=(), repr=False)
    """What `verify` could not check."""
    tried: int = field(default=1, repr=False)
    measure: Measure = field(default=ERROR_RATE, repr=False)
    has_groups: bool = field(default=False, repr=False)
    remarks: tuple[str, ...] = field(default=(), repr=False)
    ingredients: certificate_file.Ingredients | None = field(default=None, repr=False)
    earlier: "Certificate | None" = field(default=None, repr=False)
    """The certificate that this one rests on."""
    _certified: Any = field(default=None, repr=False)
    """The model as it was certified, which later certificates rest on."""

    def __post_init__(self) -> None:
        if self._certified is None and self.model is not None:
            from genbounds.families.certificates.digests import evaluation_copy

            object.__setattr__(self, "_certified", evaluation_copy(self.model))
            object.__setattr__(self, "model", evaluation_copy(self.model))

    def to_frame(self) -> pd.DataFrame:
        """Returns a row of the common table of results, followed by the counts and assumptions.

        With `by`, a row for each subgroup follows, which has its name in the column `variant`.
        """
        rows = []
        for name, part in [("", self), *self.subgroups.items()]:
            columns = {"value": part.value, "delta": part.delta, "variant": name, **part.counts}
            columns["assumptions"] = "; ".join(self.assumptions)
            rows.append(result_row("certificates", part.quantity, columns))
        return results_table(rows, [*self.counts, "assumptions"])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one file, which anyone who has the data and the starting model can `verify`.

        It holds the model as it was certified, and no example.
        """
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"path must name a file, and not be a {type(path).__name__}")
        certificate_file.write(Path(path).expanduser(), self.saved())

    def saved(self) -> certificate_file.Saved:
        """Builds the contents of the certificate's file."""
        if not self.ingredients:
            raise InputError("only a whole certificate that genbounds has made can be saved")
        arrays = {}
        if self._certified is not None:
            from genbounds.families.certificates.digests import arrays_of

            arrays = arrays_of(self._certified, self.message, self.compression_set)
        earlier = self.earlier.saved() if self.earlier else None
        if earlier:
            arrays |= {
                certificate_file.EARLIER + name: array for name, array in earlier.arrays.items()
            }
        claim = certificate_file.Claim(
            value=self.value,
            delta=self.ingredients.options.get("delta", self.delta),
            tried=self.tried,
            loss=self.quantity.loss,
            counts=dict(self.counts),
            subgroups={name: part.value for name, part in self.subgroups.items()},
            assumptions=self.assumptions,
            evidence=self.ingredients,
            earlier=earlier.claim if earlier else None,
        )
        return certificate_file.Saved(claim, arrays)

    def __str__(self) -> str:
        return "\n".join(self._paragraphs())

    def _repr_markdown_(self) -> str:
        sentence, *rest = map(wording.escaped, self._paragraphs())
        return "\n\n".join([f"**{sentence}**", *rest])

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        printer.text(str(self))

    def _paragraphs(self) -> list[str]:
        trusted = "This assumes what genbounds could not check:"
        subgroups = [wording.subgroup_line(name, part) for name, part in self.subgroups.items()]
        lists = {
            "The same probability covers all these subgroups at once:": subgroups,
            "Verified:": self.confirmed,
            "Not verified:": self.unconfirmed,
            "This rests on the author's word:" if self.confirmed else trusted: self.assumptions,
        }
        paragraphs = [wording.sentence(self), *self.remarks]
        for title, lines in lists.items():
            if lines:
                paragraphs += [title, "\n".join(f"- {line}" for line in lines)]
        return paragraphs


@dataclass(frozen=True)
class Evidence:
    """All that a certificate is computed from, besides δ."""

    quantity: Quantity
    counts: Mapping[str, Any]
    has_groups: bool = False
    assumptions: tuple[str, ...] = ()
    measure: Measure = ERROR_RATE
    losses: np.ndarray | None = None
    """The loss of each independent unit (group or example), unless the measure counts errors."""
    subgroups: Mapping[str, "Evidence"] = field(default_factory=dict)


@dataclass(frozen=True)
class Confidence:
    """The failure probability δ, and the number of candidates among which it is divided."""

    delta: float
    tried: int = 1

    @classmethod
    def of(cls, delta: Any, tried: Any) -> "Confidence":
        return cls(check(Chance, delta, "delta"), check(Tried, tried, "tried"))


def certify(
    evidence: Evidence, confidence: Confidence, earlier: Certificate | None = None, **details: Any
) -> Certificate:
    """Computes a certificate from its evidence.

    δ is divided among the candidates that were tried, and then among the whole and its subgroups.
    `details` are further fields of the certificate, such as its model.
    """
    delta = confidence.delta / confidence.tried / (1 + len(evidence.subgroups))
    assumptions = (
        *evidence.assumptions,
        *wording.selection_assumptions(confidence.tried, evidence.subgroups),
    )
    if earlier:
        assumptions = wording.joined(assumptions, earlier.assumptions)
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
            assumptions=assumptions,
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
    """Applies the formula of the evidence's method to its counts."""
    counts = evidence.counts
    n = counts.get("certified_on")
    low, high = counts.get("least_loss", 0), counts.get("most_loss", 1)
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


def with_counts(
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

    def evidence_on(rows: np.ndarray) -> Evidence:
        if measure.counts_errors:
            rows = rows[~np.isnan(losses[rows])]
            errors, n = _count_errors(losses[rows], None if groups is None else groups[rows])
            return replace(
                evidence, counts={**evidence.counts, "errors": errors, "certified_on": n}
            )
        low, high = measure.loss_range or (evidence.counts[k] for k in ("least_loss", "most_loss"))
        units = np.arange(len(rows)) if groups is None else pd.factorize(groups[rows])[0]
        capped = measure.capped(losses[rows], low, high)
        means, uncapped_means = (
            group_means(one, units, weights[rows]) for one in (capped, losses[rows])
        )
        counts = {"mean_loss": float(means.mean()), "least_loss": low, "most_loss": high}
        counts["certified_on"] = len(means)
        if measure.loss_range and not measure.function:
            counts["share_capped"] = float((~(losses[rows] <= high)).mean())
            counts["uncapped_mean_loss"] = float(uncapped_means.mean())
            if (is_raised := losses[rows] < low).any():
                counts["share_raised"] = float(is_raised.mean())
        return replace(evidence, counts={**evidence.counts, **counts}, losses=means.clip(low, high))

    whole = evidence_on(np.arange(len(losses)))
    if by is None:
        return whole
    rows_of = pd.Series(by).groupby(by, observed=True).indices
    return replace(whole, subgroups={name: evidence_on(rows_of[name]) for name in sorted(rows_of)})


def subgroups_of(by: Any, count: int) -> pd.Categorical | None:
    """Validates the caller's `by`, and converts it to categories."""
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
    """Counts the errors and the units. One random example per group keeps the count binomial.

    The draws are seeded by the groups' counts, so neither their names nor their order matters.
    """
    if groups is None or not len(groups):
        return int(is_wrong.sum()), len(is_wrong)
    shares = np.sort(group_means(is_wrong, pd.factorize(groups)[0], np.ones(len(groups))))
    seed = int.from_bytes(hashlib.sha256(shares.tobytes()).digest())
    draws = np.random.PCG64(seed).random_raw(len(shares)) >> np.uint64(11)
    return int((draws / 2.0**53 < shares).sum()), len(shares)
