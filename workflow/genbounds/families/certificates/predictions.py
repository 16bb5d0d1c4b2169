"""Certifies and verifies a model from its labels and predictions alone, without torch.

They come as arrays (`from_predictions`) or as a table's columns (`genbounds certify`).
"""

import hashlib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pandas as pd

from genbounds.core.data.rows import categories_of
from genbounds.core.data.tables.table import Column, Table
from genbounds.core.errors import InputError, Say
from genbounds.core.settings.base import check
from genbounds.families.certificates import quantities, wording
from genbounds.families.certificates.certificate import (
    Certificate,
    Confidence,
    Evidence,
    certify,
    subgroups_of,
    with_counts,
)
from genbounds.families.certificates.certificate_file import Digest, Ingredients, Saved
from genbounds.families.certificates.measure import OWN, Measure, classes_of

UNSEEN_INPUTS = "the predictions are the model's own, and no example is a copy of another"
ROUNDING = 1e-6
"""The tolerance, as a share of a loss's range. Real numbers may have been saved as float32."""
OPTIONS = {"labels": "--label", "predictions": "--prediction", "by": "--by", "groups": "--groups"}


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


def certify_columns(
    given: Mapping[str, Any], measure: Measure, confidence: Confidence, **options: Any
) -> Certificate:
    """Certifies the `labels`, `predictions`, `by` and `groups` in `given`.

    `options` go into the certificate's file.
    """
    _refuse_other_order(given)
    labels, predictions = given["labels"], given["predictions"]
    if measure.counts_errors:
        labels, predictions = classes_of(labels, predictions)
        measure = measure.among(labels)
    losses = measure.losses(labels, predictions)
    by, groups = subgroups_of(given["by"], len(losses)), given["groups"]
    groups = None if groups is None else categories_of(groups, "groups", len(losses))
    evidence = hold_out_evidence(measure, groups is not None, None, UNSEEN_INPUTS)
    evidence = with_counts(evidence, losses, None if groups is None else groups.codes, by)
    columns = {"labels": labels, "predictions": predictions, "by": by, "groups": groups}
    hashes = {role: _hashes(one) for role, one in columns.items() if one is not None}
    in_rows = dict(hashes)
    if groups is not None:  # not by their names, since a spreadsheet turns 007 into 7
        row_hashes = pd.Series(pd.util.hash_array(hashes["labels"] + hashes["predictions"]))
        in_rows["groups"] = row_hashes.groupby(groups.codes).transform("sum").to_numpy()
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


def hold_out_evidence(
    measure: Measure, has_groups: bool, repeats: str | None = None, *further: str
) -> Evidence:
    """Builds a hold-out certificate's evidence, with its assumptions but no counts yet."""
    quantity = replace(quantities.HOLD_OUT, label="Hold-out", held_out="the data given")
    assumptions = (*wording.hold_out_assumptions(has_groups, repeats), *further)
    if measure.function:
        assumptions += (wording.WITHIN_RANGE,)
    return Evidence(quantity, {}, has_groups, assumptions, measure)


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
    """Hashes each value, in a way that survives a round trip through a CSV file."""
    if not isinstance(column, pd.Categorical):
        values = np.asarray(column).reshape(len(column), -1)
        if values.dtype.kind in "biuf":
            table = pd.DataFrame(values.astype(np.float32) + 0)
            return pd.util.hash_pandas_object(table, index=False).to_numpy()
        column = categories_of(column, "labels and predictions")
    return pd.util.hash_array(column.categories.to_numpy(object))[column.codes]


def _digest(hashes: Any) -> str:
    return hashlib.sha256(np.sort(hashes).data).hexdigest()


def verify_columns(saved: Saved, given: Mapping[str, Any], criterion: Any = None) -> Certificate:
    """Computes a saved certificate of predictions again, or refuses it."""
    claim, theirs = saved.claim, saved.claim.evidence
    for role in ("by", "groups"):
        if (role in theirs.column_hashes) != (given[role] is not None):
            is_missing = given[role] is None
            made = f"with {role}=…, so pass the same again" if is_missing else f"without {role}"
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
    """Rebuilds the measure that a file names. `criterion` is what the verifier has passed."""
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


def certify_table(
    path: Path,
    names: Mapping[str, str | None],
    measure: Measure,
    confidence: Confidence,
    exact_words: bool,
    say: Say,
) -> Certificate:
    """Certifies a table. `names` has its columns of `labels`, `predictions`, `by` and `groups`."""
    columns = _read_columns(path, names, measure, exact_words, say)
    return certify_columns(columns, measure, confidence, exact_words=exact_words)


def verify_table(
    saved: Saved, path: Path, given: Mapping[str, str | None], say: Say
) -> Certificate:
    """Verifies a file on the table's columns that the author named, unless `given` names others."""
    ingredients = saved.claim.evidence
    names = check(dict[str, str], ingredients.options.get("names"), "the file's names")
    names = {role: name for role, name in names.items() if role in OPTIONS}
    names |= {role: name for role, name in given.items() if name}
    for role in {"labels", "predictions", *names}:
        if not names.get(role):
            raise InputError(f"the file does not name its column of {role}; give {OPTIONS[role]}")
    exact_words = bool(ingredients.options.get("exact_words"))
    return verify_columns(
        saved, _read_columns(path, names, measure_of(ingredients, None), exact_words, say)
    )


def _read_columns(
    path: Path, names: Mapping[str, str | None], measure: Measure, exact_words: bool, say: Say
) -> dict[str, Any]:
    """Reads a table's named columns, in the form that `certify_columns` takes."""
    if not path.exists():
        raise InputError(f"there is no file {path}")
    named = {role: name for role, name in names.items() if name}
    as_text = ["*" if exact_words else named.get("groups")]
    try:
        table = Table(path, [named["labels"], named["predictions"]], as_text, say)
    except InputError:
        raise
    except (ValueError, BadZipFile) as error:
        raise InputError(f"{path} cannot be read as a table ({error})") from error
    columns = {role: table.find(name, OPTIONS[role]) for role, name in named.items()}
    numeric = columns["labels"] + columns["predictions"]
    for column in (one for several in columns.values() for one in several):
        if exact_words and not (column in numeric and column.is_number.all()):
            column.kind = "exact_words"
        column.setting = "--exact-words"
        column.refuse_missing()
    labels, predictions = (columns.pop(role) for role in ("labels", "predictions"))
    if labels == predictions:
        raise InputError("--label and --prediction name the same column")
    if not measure.counts_errors:
        pair = [pd.DataFrame({one.name: one.numbers() for one in c}) for c in (labels, predictions)]
    elif len(labels + predictions) > 2:
        raise InputError("--label and --prediction each name one column of classes")
    elif all(one.is_number.all() and not one.kind for one in labels + predictions):
        pair = [one.numbers() for one in labels + predictions]
    else:  # together, so that a class has one spelling in both
        both = Column.joined(labels + predictions).spellings()
        pair = [both[: len(both) // 2], both[len(both) // 2 :]]
    read = dict(zip(("labels", "predictions"), pair, strict=True))
    read |= {role: Column.combinations(several) for role, several in columns.items()}
    return dict.fromkeys(OPTIONS) | {role: _named(one, named[role]) for role, one in read.items()}


def _named(values: Any, name: str) -> Any:
    if isinstance(values, pd.DataFrame) and values.shape[1] > 1:
        values.name = name
        return values
    return pd.Series(values.iloc[:, 0] if isinstance(values, pd.DataFrame) else values, name=name)
