"""What each kind of certificate takes on trust, because nothing in the data can show it."""

from collections.abc import Collection, Sequence
from typing import Any

UNFITTED = "no preprocessing, such as a mean or a scale, was fitted to the examples beforehand"
UNSEEN_BY_THE_START = "the starting model was not trained on the examples, nor on related ones"
DECLARED_PRETRAINED = "the starting model was pretrained only on unrelated data, as declared"
WITHIN_RANGE = "the loss stays within its range on every possible example, as declared"


def of_training(has_groups: bool, repeats: str | None, pretrained: bool) -> tuple[str, ...]:
    """Of a method that trains the model which it certifies."""
    start = DECLARED_PRETRAINED if pretrained else UNSEEN_BY_THE_START
    return *of_sample("examples", has_groups, repeats), start, UNFITTED


def of_hold_out(has_groups: bool, repeats: str | None) -> tuple[str, ...]:
    unseen = "the model was not trained on any of the examples, nor on ones related to them"
    return *of_sample("examples", has_groups, repeats), unseen, UNFITTED


def of_disagreement(has_groups: bool, repeats: str | None) -> tuple[str, ...]:
    unseen = "neither model was trained on the unlabelled inputs"
    return *of_sample("unlabelled inputs", has_groups, repeats), unseen


def of_backbone(source: Any) -> tuple[str, ...]:
    unseen = f"the backbone {source.backbone} was not trained on the examples, nor on related ones"
    return (unseen,) if source.backbone else ()


def of_choices(tried: int, subgroups: Collection[str]) -> list[str]:
    found = [f"at most {tried:,} settings, seeds or models were tried on the examples"]
    if tried == 1:
        found = ["no setting, seed or model was chosen by its result on the examples"]
    if subgroups:
        found.append("the list of subgroups is complete, and was not chosen by the results")
    return found


def joined(own: Sequence[str], earlier: Sequence[str]) -> tuple[str, ...]:
    """A certificate that rests on another takes on its assumptions."""
    return *own, *(f"for the earlier certificate, {assumption}" for assumption in earlier)


def of_sample(what: str, has_groups: bool, repeats: str | None) -> list[str]:
    units = f"groups of {what}" if has_groups else what
    found = [f"the {units} are independent draws from the distribution that the model will meet"]
    if repeats == "keep":
        found.append(f"equal {what} are independent draws and not copies, as declared")
    elif repeats == "drop":
        found.append(
            f"the repeated {what} that were dropped are copies, as declared, and new {what} will "
            "not repeat in that way"
        )
    return found
