"""`genbounds certify`, and the verification of its files: predictions in a table."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import pandas as pd

from genbounds.core.data.tables.columns import Column
from genbounds.core.data.tables.table import Table
from genbounds.core.errors import InputError, Say
from genbounds.core.settings.checking import check
from genbounds.families.certificates.certificate import Certificate
from genbounds.families.certificates.checking.files import Saved
from genbounds.families.certificates.evidence import Confidence
from genbounds.families.certificates.measure import Measure
from genbounds.families.certificates.predictions import certify_columns, measure_of, verify_columns

OPTIONS = {"labels": "--label", "predictions": "--prediction", "by": "--by", "groups": "--groups"}


def certify_table(
    path: Path,
    names: Mapping[str, str | None],
    measure: Measure,
    confidence: Confidence,
    exact_words: bool,
    say: Say,
) -> Certificate:
    """`names` says which column has the `labels`, `predictions`, `by` and `groups`."""
    columns = _read(path, names, measure, exact_words, say)
    return certify_columns(columns, measure, confidence, exact_words=exact_words)


def verify_table(
    saved: Saved, path: Path, given: Mapping[str, str | None], say: Say
) -> Certificate:
    """Reads the columns that the author named, unless `given` names others."""
    ingredients = saved.claim.evidence
    names = check(dict[str, str], ingredients.options.get("names"), "the file's names")
    names = {role: name for role, name in names.items() if role in OPTIONS}
    names |= {role: name for role, name in given.items() if name}
    for role in {"labels", "predictions", *names}:
        if not names.get(role):
            raise InputError(f"the file does not name its column of {role}; give {OPTIONS[role]}")
    exact_words = bool(ingredients.options.get("exact_words"))
    return verify_columns(
        saved, _read(path, names, measure_of(ingredients, None), exact_words, say)
    )


def _read(
    path: Path, names: Mapping[str, str | None], measure: Measure, exact_words: bool, say: Say
) -> dict[str, Any]:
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
