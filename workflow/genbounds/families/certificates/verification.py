"""Verifies a saved certificate by computing it again.

No count in the file enters the result. So the result is true for the data and the model that the
verifier holds, whatever the file says, and the file is only compared with it.
"""

import math
import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from genbounds.core.data.rows import is_learner
from genbounds.core.data.sample import Sample
from genbounds.core.errors import InputError
from genbounds.core.predicting.networks import tokenised
from genbounds.core.settings.base import check
from genbounds.families.certificates import certificate_file, digests, methods
from genbounds.families.certificates.certificate import Certificate, Confidence
from genbounds.families.certificates.certificate_file import Digest, Ingredients, Saved
from genbounds.families.certificates.digests import with_arithmetic
from genbounds.families.certificates.losses import targets_of
from genbounds.families.certificates.measure import Measure
from genbounds.families.certificates.predictions import (
    measure_of,
    refuse_other_values,
    verify_columns,
)
from genbounds.families.certificates.settings import OPTIONS

REPLAYED = ("pick_to_learn", "pac_bayes")
EXACT_TOLERANCE = 1e-9
LOSS_TOLERANCE = 1e-4
"""The share of its range by which rounding may move a mean loss."""
STANDARD_ERRORS = 4
"""The tolerance after retraining. Rounding can change its path, and so its count, at random."""
CONFIRMED = {
    "pick_to_learn": "Pick-to-Learn was run again in full, and its compression set counted",
    "pac_bayes": "the prior and the posterior were trained again, and their errors counted",
    "compression": "the message was measured and decoded, and the decoded model's loss computed",
    "hold_out": "the model's loss on the examples was computed again",
    "disagreement": "the two models' disagreements were counted again",
}


def verify(
    path: str | os.PathLike[str],
    model: Any,
    data: Any,
    *,
    groups: Any = None,
    by: Any = None,
    criterion: Any = None,
    earlier: tuple[Any, ...] | None = None,
) -> Certificate:
    """Computes a saved certificate again from the data, or refuses it.

    Printing the result says what was confirmed, and what rests on the author's word. Its `model`
    is the certified one. Pick-to-Learn and PAC-Bayes are checked by training again. On other
    hardware than the author's that gives a slightly different model, and the result is its own.

    Args:
        path: a file that `Certificate.save` wrote.
        model: as it was passed to the function that made the certificate. That is the untrained
            start, except for `hold_out` and `by_disagreement`. For `from_predictions`, None.
        data: as it was passed to that function. For `from_predictions`, `(labels, predictions)`.
        groups, by: if that function was given any.
        criterion: if that function was given one of your own, which a file cannot hold.
        earlier: for `by_disagreement`, the `(model, data)` of the certificate that it rests on. A
            dictionary of further keywords for that one may follow as a third item.

    Example:
        >>> import torch
        >>> from genbounds import certificates
        >>> x = torch.randn(2000, 5)
        >>> data = x, (x[:, 0] > 0).long()
        >>> start = torch.nn.Linear(5, 2)
        >>> found = certificates.by_compression(start, data, delta=0.05, epochs=5)
        >>> found.save("linear.cert")
        >>> certificates.verify("linear.cert", start, data).value == found.value
        True
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must name a certificate's file, and not be a {type(path).__name__}")
    saved = certificate_file.read(Path(path).expanduser())
    return _verify_saved(saved, model, data, groups, by, criterion, earlier)


def _verify_saved(
    saved: Saved,
    model: Any,
    data: Any,
    groups: Any = None,
    by: Any = None,
    criterion: Any = None,
    earlier: Any = None,
) -> Certificate:
    """Reads the data as the file's method does, and verifies the file and any earlier one in it."""
    theirs = saved.claim.evidence
    if theirs.method == "predictions":
        pair = data if model is None else (model, data)
        if is_learner(model) or not isinstance(pair, tuple | list) or len(pair) != 2:
            raise InputError("this certificate is of predictions; pass None, (labels, predictions)")
        columns = {"labels": pair[0], "predictions": pair[1], "by": by, "groups": groups}
        return verify_columns(saved, columns, criterion)
    for name, was_given, given in [
        ("groups", theirs.has_groups, groups),
        ("by", theirs.subgroups, by),
    ]:
        if bool(was_given) != (given is not None):
            made = f"with {name}=…, so pass the same again" if was_given else f"without {name}"
            raise InputError(f"this certificate was made {made}")
    if not saved.claim.earlier:
        targets = targets_of(measure_of(theirs, criterion))
        model, data = tokenised(model, data)
        sample = Sample.read(data, "data", model, theirs.repeats, groups, targets)
        return verify_on_sample(saved, model, sample, by, criterion)
    if not (isinstance(earlier, tuple | list) and len(earlier) in (2, 3)):
        raise InputError(
            "this certificate rests on an earlier one; pass earlier=(model, data), with the model "
            "and the data of that one"
        )
    first = _verify_saved(saved.earlier(), *earlier[:2], **dict(*earlier[2:]))
    ours, its_inputs = (
        Sample.read(data, "inputs", one, theirs.repeats, groups, None)
        for one in (model, first.model)
    )
    return verify_on_sample(saved, model, ours, earlier=(first, its_inputs))


def verify_on_sample(
    saved: Saved,
    model: Any,
    sample: Sample,
    by: Any = None,
    criterion: Any = None,
    earlier: tuple[Certificate, Sample] | None = None,
    is_untrained: bool = False,
) -> Certificate:
    """Verifies a file on a loaded sample. `is_untrained` skips the test for a trained start."""
    theirs = saved.claim.evidence
    pretrained = is_untrained or bool(theirs.options.get("pretrained"))
    with with_arithmetic(theirs.arithmetic):
        is_same_data = _compare_data(sample, model, theirs)
        is_same_start = _compare_start(digests.model_digest(model), theirs)
        measure = measure_of(theirs, criterion)
        found = _recomputed(saved, model, sample, by, measure, earlier, pretrained)
    ours = found.ingredients
    assert ours
    is_same_setup = is_same_data and is_same_start and ours.arithmetic == theirs.arithmetic
    # On the very same data, only a network's predictions can change by rounding.
    is_exact = is_same_data and (is_same_setup or is_learner(model))
    if not _agree(ours.subgroups, theirs.subgroups, is_same_data):
        raise InputError("by: these are not the subgroups that the certificate was made with")
    has_same_weights = _has_same_weights(found, saved)
    may_be_rounded = not is_same_start and theirs.method not in REPLAYED
    is_same_model = (has_same_weights or may_be_rounded) and _agree(
        ours.predictions, theirs.predictions, is_exact
    )
    is_retrained = theirs.method in REPLAYED and not (is_same_model or is_same_setup)
    if not (is_same_model or is_retrained):
        raise InputError(
            "the file is not confirmed: your model gives other "
            f"{'predictions' if has_same_weights else 'weights'} than the one that was certified. "
            "Either the file is wrong, or your model differs from its author's"
        )
    is_on_another_path = is_retrained or bool(
        earlier and not _has_same_weights(earlier[0], saved.earlier())
    )
    exact = [one.predictions.exact for one in (ours, theirs) if one.predictions]
    has_same_hash = len(exact) == 2 and exact[0] == exact[1]
    has_same_counts = is_exact or theirs.method in REPLAYED or has_same_hash
    allowed = _tolerance(found, is_on_another_path, has_same_counts)
    why = ". Either the file is wrong, or your data or your model differs from its author's"
    refuse_other_values(found, saved, allowed, why)

    confirmed, unconfirmed = _findings(theirs, model, is_same_data, is_same_start)
    if is_on_another_path:
        unconfirmed.append(
            f"the file's own value, {saved.claim.value:.6g}. The value above is for the model that "
            "was trained here, since a training repeats bit for bit only with the very same data, "
            f"start, hardware and software. The file was made on "
            f"{theirs.arithmetic or 'an unknown machine'}, and this is {ours.arithmetic}"
        )
    elif abs(found.value - saved.claim.value) > EXACT_TOLERANCE:
        confirmed.append(f"the value is the file's, {saved.claim.value:.6g}, up to rounding")
    elif is_learner(model) and not theirs.predictions:
        confirmed.append("the value is that in the file")
    else:
        confirmed.append("the value and the certified model are those in the file")
    if earlier:
        confirmed += [f"for the earlier certificate, {line}" for line in earlier[0].confirmed]
        unconfirmed += [f"for the earlier certificate, {line}" for line in earlier[0].unconfirmed]
    return replace(found, confirmed=tuple(confirmed), unconfirmed=tuple(unconfirmed))


def _compare_data(sample: Sample, model: Any, theirs: Ingredients) -> bool:
    """Whether the data is exactly the author's. Refuses any change but rounding."""
    data = digests.DataDigests(sample, model, has_columns=theirs.columns is not None)
    rows = data.of_rows(theirs.method)
    why = ""
    if rows.shapes != theirs.data.shapes:
        why = f"it has {rows.shapes} to certify, where the author's had {theirs.data.shapes}"
    elif rows.exact == theirs.data.exact:
        return True
    elif theirs.columns and len((columns := data.of_columns()).sums) != len(theirs.columns.sums):
        why = "it has other columns"
    elif theirs.columns and (differences := columns.differences(theirs.columns)).any():
        why = f"the values in {data.name_of_column(int(differences.argmax()))} differ"
    elif not rows.is_near(theirs.data):
        order = ", or their order does" if theirs.method == "pac_bayes" else ""
        why = f"some inputs, labels or groups differ{order}"
    if why:
        raise InputError(f"this is not the data that the certificate was made on: {why}")
    return False


def _compare_start(ours: Digest, theirs: Ingredients) -> bool:
    """Whether the initial model is exactly the author's. Refuses any change but rounding."""
    if not ours.is_near(theirs.start):
        is_shaped = ours.shapes == theirs.start.shapes
        what = "weights" if is_shaped else "layers or frozen layers, or is of another class"
        raise InputError(
            f"this is not the model that was given to {theirs.method}: it has other {what}"
        )
    return ours.exact == theirs.start.exact


def _recomputed(
    saved: Saved,
    model: Any,
    sample: Sample,
    by: Any,
    measure: Measure,
    earlier: tuple[Certificate, Sample] | None,
    pretrained: bool,
) -> Certificate:
    """Runs the file's method again, with the file's settings."""
    method, options = saved.claim.evidence.method, saved.claim.evidence.options
    confidence = Confidence.of(saved.claim.delta, saved.claim.tried)
    if (method == "disagreement") != bool(earlier) or method not in CONFIRMED:
        raise InputError("the file is not a valid certificate: its parts do not belong together")
    if earlier:
        return methods.by_disagreement(model, sample, *earlier, confidence)
    if method == "hold_out":
        one_of_each = bool(options.get("one_of_each_group")) and not measure.is_in_bits
        return methods.hold_out(model, sample, confidence, measure, by, one_of_each)
    settings: Any = check(OPTIONS[method], options.get("settings", {}))
    if method != "compression":
        return getattr(methods, method)(model, sample, confidence, settings, pretrained)
    message = (
        saved.arrays.get(certificate_file.MESSAGE, torch.zeros(0))
        .view(torch.uint8)
        .numpy()
        .tobytes()
    )
    return methods.by_compression(model, sample, confidence, settings, pretrained, measure, message)


def _agree(ours: Digest | None, theirs: Digest | None, exactly: bool) -> bool:
    """Whether two digests match. Real numbers have no exact hash, so they need only be near."""
    if ours is None or theirs is None:
        return True
    return ours.exact == theirs.exact if exactly and ours.exact else ours.is_near(theirs)


def _has_same_weights(found: Certificate, saved: Saved) -> bool:
    """Whether the recomputed certificate has the file's weights.

    Pick-to-Learn's positions depend on the order of the data, and are not compared.
    """
    ours = found.saved().arrays
    others = (certificate_file.COMPRESSION_SET, certificate_file.EARLIER)
    return all(
        name in ours
        and name in saved.arrays
        and torch.equal(ours[name].to_dense().cpu().nan_to_num(), saved.arrays[name].nan_to_num())
        for name in {*ours, *saved.arrays}
        if not name.startswith(others)
    )


def _tolerance(found: Certificate, is_on_another_path: bool, has_same_counts: bool) -> float:
    """Computes how far rounding can have moved the value."""
    steps = [found, *found.subgroups.values(), *filter(None, [found.earlier])]
    n = max(min(one.counts.get("unlabelled") or one.counts["certified_on"] for one in steps), 1)
    if is_on_another_path:
        return STANDARD_ERRORS * math.sqrt((found.value * (1 - found.value) + 1 / n) / n)
    if not found.measure.counts_errors:
        return LOSS_TOLERANCE * (found.counts["most_loss"] - found.counts["least_loss"])
    return EXACT_TOLERANCE if has_same_counts else 2 * digests.NEAR_TIES / n


def _findings(
    theirs: Ingredients, model: Any, is_same_data: bool, is_same_start: bool
) -> tuple[list[str], list[str]]:
    """Lists what the digests have confirmed, and what they could not."""
    confirmed, unconfirmed = [], []
    if is_same_data or theirs.columns:
        rounded = "" if is_same_data else ", column by column and up to rounding"
        confirmed.append(f"the data matches the file's digest{rounded}")
    else:
        unconfirmed.append(
            "that this is the author's data. It differs, and a file from genbounds 0.2.0 cannot "
            "show whether that is only by rounding"
        )
    if not is_learner(model):
        start = "model" if theirs.method in ("hold_out", "disagreement") else "starting model"
        rounded = "" if is_same_start else ", up to rounding"
        confirmed.append(f"the {start}'s weights match the file's digest{rounded}")
    elif not theirs.predictions:
        unconfirmed.append(
            "that this is the author's model. A file from genbounds 0.2.0 cannot identify a "
            "learner, and records only its class"
        )
    return [*confirmed, CONFIRMED[theirs.method]], unconfirmed
