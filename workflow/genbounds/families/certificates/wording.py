"""Puts a certificate into words: its guarantee, and the assumptions that no data can confirm."""

import math
import re
from collections.abc import Collection, Sequence
from decimal import ROUND_CEILING, Context
from typing import Any

from genbounds.families.certificates.measure import RATES
from genbounds.families.certificates.quantities import in_per_cent

FEW_GROUPS = 10
COUNTED = {
    "error": "It erred on {errors:,} of {n}",
    "false_negative_rate": "It missed {errors:,} of {n} of that class",
    "false_positive_rate": "It gave that class to {errors:,} of {n} of other classes",
    "false_discovery_rate": "It was wrong on {errors:,} of {n} to which it gave that class",
}
AMONG = {
    "false_negative_rate": "of that class",
    "false_positive_rate": "of another class",
    "false_discovery_rate": "to which it gives that class",
}

UNFITTED = "no preprocessing, such as a mean or a scale, was fitted to the examples beforehand"
UNSEEN_BY_THE_START = "the starting model was not trained on the examples, nor on related ones"
DECLARED_PRETRAINED = "the starting model was pretrained only on unrelated data, as declared"
WITHIN_RANGE = "the loss stays within its range on every possible example, as declared"


def sentence(certificate: Any) -> str:
    """States a `Certificate`'s guarantee, and what it was computed from."""
    measure = certificate.measure
    confidence = math.floor(round(1e6 * max(1 - certificate.delta, 0), 3)) / 1e4
    population = "a random example from a new group" if certificate.has_groups else "new examples"
    what = "error" if measure.counts_errors else "mean loss"
    if measure.criterion in RATES:
        what = f"{measure.name} for the class {measure.positive!r}"
        if certificate.has_groups:
            population = (
                f"a random example {AMONG[measure.criterion]}, from a new group that has one,"
            )
    unit = "" if measure.counts_errors else f" ({measure.name})"
    parts = [
        f"With probability at least {confidence:g}%, the certified model's {what} on {population} "
        f"is at most {_value(certificate)}{unit}.",
        _basis(certificate),
    ]
    if certificate.tried > 1:
        parts.append(
            f"That probability allows for the {certificate.tried:,} candidates that were tried."
        )
    if certificate.has_groups:
        parts.append("Each group counts once, however large it is.")
        if certificate.subgroups:
            parts.append("A subgroup's value is about the groups that have a member in it.")
        if certificate.counts.get("certified_on", FEW_GROUPS) < FEW_GROUPS:
            parts.append("For a guarantee within each group, pass them as `by`, not `groups`.")
    return " ".join(filter(None, parts))


def subgroup_line(name: str, certificate: Any) -> str:
    return f"{name}: at most {_value(certificate)}. {_basis(certificate)}"


def escaped(text: str) -> str:
    """Escapes the names of classes and subgroups, so that they are not read as Markdown or HTML."""
    return re.sub(r"[\\<>*_$&\[\]]", r"\\\g<0>", text)


def _value(certificate: Any) -> str:
    if certificate.measure.counts_errors:
        return in_per_cent(certificate.value)
    return f"{Context(prec=4, rounding=ROUND_CEILING).create_decimal(certificate.value):f}"


def _basis(certificate: Any) -> str:
    """States the counts that a certificate was computed from."""
    counts = certificate.counts
    count = counts.get("unlabelled", counts.get("certified_on"))
    if count is None:
        return ""
    n = f"{count:,} examples"
    if "mean_loss" in counts:
        n = f"{count:,} {'groups' if certificate.has_groups else 'examples'}"
        text = f"Its mean loss on {n} was {counts['mean_loss']:.4g}"
        if counts.get("share_capped"):
            text += (
                f". The cap lowered {100 * counts['share_capped']:.3g}% of the losses, and without "
                f"it their mean is {counts['uncapped_mean_loss']:.4g}"
            )
        if counts.get("share_raised"):
            text += (
                f". The range's low end raised {100 * counts['share_raised']:.3g}% of the losses"
            )
    elif "disagreements" in counts:
        text = f"It differed from the earlier certified model on {counts['disagreements']:,} of {n}"
    elif "k" in counts:
        text = f"Its compression set has {counts['k']:,} of {n}"
    elif "draws" in counts:
        text = f"It erred in {counts['errors']:,} of {counts['draws']:,} predictions for {n}"
    else:
        text = COUNTED[certificate.measure.criterion].format(errors=counts["errors"], n=n)
    is_drawn = certificate.has_groups and "mean_loss" not in counts
    return text + (", one drawn from each group." if is_drawn else ".")


def training_assumptions(
    has_groups: bool, repeats: str | None, pretrained: bool
) -> tuple[str, ...]:
    """Lists the assumptions of a method that trains the model which it certifies."""
    start = DECLARED_PRETRAINED if pretrained else UNSEEN_BY_THE_START
    return *sample_assumptions("examples", has_groups, repeats), start, UNFITTED


def hold_out_assumptions(has_groups: bool, repeats: str | None) -> tuple[str, ...]:
    unseen = "the model was not trained on any of the examples, nor on ones related to them"
    return *sample_assumptions("examples", has_groups, repeats), unseen, UNFITTED


def disagreement_assumptions(has_groups: bool, repeats: str | None) -> tuple[str, ...]:
    unseen = "neither model was trained on the unlabelled inputs"
    return *sample_assumptions("unlabelled inputs", has_groups, repeats), unseen


def backbone_assumptions(source: Any) -> tuple[str, ...]:
    unseen = f"the backbone {source.backbone} was not trained on the examples, nor on related ones"
    return (unseen,) if source.backbone else ()


def selection_assumptions(tried: int, subgroups: Collection[str]) -> list[str]:
    assumptions = [f"at most {tried:,} settings, seeds or models were tried on the examples"]
    if tried == 1:
        assumptions = ["no setting, seed or model was chosen by its result on the examples"]
    if subgroups:
        assumptions.append("the list of subgroups is complete, and was not chosen by the results")
    return assumptions


def joined(own: Sequence[str], earlier: Sequence[str]) -> tuple[str, ...]:
    """Appends the assumptions of the earlier certificate that this one rests on."""
    return *own, *(f"for the earlier certificate, {assumption}" for assumption in earlier)


def sample_assumptions(what: str, has_groups: bool, repeats: str | None) -> list[str]:
    units = f"groups of {what}" if has_groups else what
    assumptions = [
        f"the {units} are independent draws from the distribution that the model will meet"
    ]
    if repeats == "keep":
        assumptions.append(f"equal {what} are independent draws and not copies, as declared")
    elif repeats == "drop":
        assumptions.append(
            f"the repeated {what} that were dropped are copies, as declared, and new {what} will "
            "not repeat in that way"
        )
    return assumptions
