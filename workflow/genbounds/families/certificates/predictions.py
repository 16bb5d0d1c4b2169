"""The hold-out certificate of labels and predictions, and its verification. It needs no torch."""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from genbounds.core.data.categories import categories_of
from genbounds.core.errors import InputError
from genbounds.families.certificates import assumptions, quantities
from genbounds.families.certificates.certificate import Certificate
from genbounds.families.certificates.checking.files import Digest, Ingredients, Saved
from genbounds.families.certificates.evidence import (
    Confidence,
    Evidence,
    certify,
    counted,
    subgroups_of,
)
from genbounds.families.certificates.measure import OWN, Measure, classes_of

UNSEEN_INPUTS = "the predictions are the model's own, and no example is a copy of another"
ROUNDING = 1e-6
"""Of a loss's range. Real numbers may have been saved as float32."""


def from_predictions(
    labels: Any,
    predictions: Any,
    *,
    delta: float,
    criterion: Any = "error",
    positive: Any = None,
    by: Any = None,
    tried: int = 1,
    groups: Any = None,
    loss_range: tuple[float, float] | None = None,
) -> Certificate:
    """Certifies any model from its predictions for examples that had no part in making it.

    Args:
        labels: the true class or number of each example, as a list, an array or a column.
        predictions: the model's, in the same order and form.
        delta: the chance that the certificate is false; below 0.5.
        criterion: what to certify. `"error"` is the share of wrong predictions.
            `"false_negative_rate"` is the share of the positive examples that the model misses,
            `"false_positive_rate"` the share of the others that it calls positive, and
            `"false_discovery_rate"` the share of its positive predictions that are wrong.
            `"squared"`, `"absolute"` and a function `(predictions, labels) -> losses` of NumPy
            arrays need a `loss_range`.
        positive: the positive class of a rate. If the classes are 0 and 1, it is 1 by default.
        by: a subgroup for each example, such as its sex. The one `delta` then covers the whole and
            every subgroup. `value` is the whole's, and `subgroups` and `to_frame()` have the rest.
        tried: how many candidates you tried on these examples before you chose this one.
        groups: a label for each example. Those with one label, such as one patient's, count as one.
        loss_range: `(low, high)`. A built-in loss is capped to it. A function of yours must stay
            within it on every possible example.

    Example:
        >>> from genbounds import certificates
        >>> labels = ["ill"] * 100 + ["well"] * 400
        >>> predictions = ["well"] * 3 + ["ill"] * 107 + ["well"] * 390
        >>> found = certificates.from_predictions(
        ...     labels, predictions, delta=0.05, criterion="false_negative_rate", positive="ill"
        ... )
        >>> found.counts, round(found.value, 3)
        ({'errors': 3, 'certified_on': 100}, 0.076)
    """
    measure = Measure.of(criterion, loss_range, positive=positive)
    columns = {"labels": labels, "predictions": predictions, "by": by, "groups": groups}
    return certify_columns(columns, measure, Confidence.of(delta, tried))


def hold_out_evidence(
    measure: Measure, has_groups: bool, repeats: str | None = None, *further: str
) -> Evidence:
    """That of a hold-out certificate, before anything is counted."""
    quantity = replace(quantities.HOLD_OUT, label="Hold-out", held_out="the data given")
    taken = (*assumptions.of_hold_out(has_groups, repeats), *further)
    if measure.function:
        taken += (assumptions.WITHIN_RANGE,)
    return Evidence(quantity, {}, has_groups, taken, measure)


def certify_columns(
    given: Mapping[str, Any], measure: Measure, confidence: Confidence, **options: Any
) -> Certificate:
    """`given` has the `labels`, `predictions`, `by` and `groups`. `options` go into the file."""
    _refuse_other_order(given)
    labels, predictions = given["labels"], given["predictions"]
    if measure.counts_errors:
        labels, predictions = classes_of(labels, predictions)
        measure = measure.among(labels)
    losses = measure.losses(labels, predictions)
    by, groups = subgroups_of(given["by"], len(losses)), given["groups"]
    groups = None if groups is None else categories_of(groups, "groups", len(losses))
    evidence = hold_out_evidence(measure, groups is not None, None, UNSEEN_INPUTS)
    evidence = counted(evidence, losses, None if groups is None else groups.codes, by)
    columns = {"labels": labels, "predictions": predictions, "by": by, "groups": groups}
    hashes = {role: _hashes(one) for role, one in columns.items() if one is not None}
    in_rows = dict(hashes)
    if groups is not None:  # not by their names, since a spreadsheet turns 007 into 7
        members = pd.Series(pd.util.hash_array(hashes["labels"] + hashes["predictions"]))
        in_rows["groups"] = members.groupby(groups.codes).transform("sum").to_numpy()
        hashes["groups"] = np.bincount(groups.codes).astype(np.uint64)
    names = {role: str(getattr(given[role], "name", None) or "") for role in hashes}
    rows = sum(pd.util.hash_array(one + np.uint64(i)) for i, one in enumerate(in_rows.values()))
    ingredients = Ingredients(
        method="predictions",
        options={"loss": measure.keywords, "names": names, **options},
        has_groups=groups is not None,
        data=Digest(exact=_digest(rows), shapes=f"{len(losses):,} rows"),
        column_hashes={role: _digest(one) for role, one in hashes.items()},
    )
    return certify(evidence, confidence, ingredients=ingredients)


def verify_columns(saved: Saved, given: Mapping[str, Any], criterion: Any = None) -> Certificate:
    """Computes a saved certificate of predictions again, or refuses it."""
    claim, theirs = saved.claim, saved.claim.evidence
    for role in ("by", "groups"):
        if (role in theirs.column_hashes) != (given[role] is not None):
            made = (
                f"with {role}=…, so pass the same again"
                if given[role] is None
                else f"without {role}"
            )
            raise InputError(f"this certificate was made {made}")
    measure = measure_of(theirs, criterion)
    found = certify_columns(given, measure, Confidence.of(claim.delta, claim.tried))
    ours = found.ingredients
    assert ours
    if (ours.data, ours.column_hashes) != (theirs.data, theirs.column_hashes):
        other = [k for k, v in ours.column_hashes.items() if v != theirs.column_hashes.get(k)]
        why = "the columns' values are paired in another way"
        if ours.data.shapes != theirs.data.shapes:
            why = f"it has {ours.data.shapes}, where the author's had {theirs.data.shapes}"
        elif other:
            why = f"the {other[0].replace('by', 'subgroups')} differ"
        raise InputError(f"this is not the data that the certificate was made on: {why}")
    low, high = measure.loss_range or (0, 1e-3)
    refuse_other_values(found, saved, ROUNDING * (high - low))
    confirmed = (
        "the labels and the predictions are the author's in every row, and so are any groups",
        "every value was computed again from them, and is that in the file",
    )
    return replace(found, confirmed=confirmed)


def measure_of(ingredients: Ingredients, criterion: Any) -> Measure:
    """The measure that a file names. `criterion` is what the verifier has passed."""
    loss = ingredients.loss
    if loss.criterion == OWN and not callable(criterion):
        raise InputError(
            "criterion: this certificate is about a loss function that its author wrote, which "
            "a file cannot hold; pass that function to genbounds.certificates.verify"
        )
    if loss.criterion != OWN and criterion not in (None, loss.criterion):
        raise InputError(f"criterion: the certificate is about {loss.criterion}")
    return Measure.of(criterion or loss.criterion, loss.loss_range, loss.smoothing, loss.positive)


def refuse_other_values(found: Certificate, saved: Saved, allowed: float, why: str = "") -> None:
    """Refuses a file whose value, or that of a subgroup, is further than `allowed` from ours."""
    ours = {name: part.value for name, part in found.subgroups.items()}
    if ours.keys() != saved.claim.subgroups.keys():
        raise InputError("the file is not confirmed: it has other subgroups than by gives")
    pairs = [("", saved.claim.value, found.value)]
    pairs += [(f" for {name}", saved.claim.subgroups[name], ours[name]) for name in ours]
    for where, stated, value in pairs:
        if not abs(stated - value) <= allowed:
            raise InputError(
                f"the file is not confirmed: it states {stated:.6g}{where}, and computing it again "
                f"gives {value:.6g}{why}"
            )


def _refuse_other_order(given: Mapping[str, Any]) -> None:
    indexed = {name: one.index for name, one in given.items() if isinstance(one, pd.Series)}
    for name, index in indexed.items():
        first = next(iter(indexed))
        if not index.equals(indexed[first]) and set(index) == set(indexed[first]):
            raise InputError(
                f"{first} and {name} have the same index in different orders. Sort both by their "
                "index or, to pair them by position, pass arrays"
            )


def _hashes(column: Any) -> np.ndarray:
    """A hash of each value, which is the same after a trip through a CSV file."""
    if not isinstance(column, pd.Categorical):
        values = np.asarray(column).reshape(len(column), -1)
        if values.dtype.kind in "biuf":
            table = pd.DataFrame(values.astype(np.float32) + 0)
            return pd.util.hash_pandas_object(table, index=False).to_numpy()
        column = categories_of(column, "labels and predictions")
    return pd.util.hash_array(column.categories.to_numpy(object))[column.codes]


def _digest(hashes: Any) -> str:
    return hashlib.sha256(np.sort(hashes).data).hexdigest()
