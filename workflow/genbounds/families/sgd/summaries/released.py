"""Reads summaries, adding intervals and corrected errors to those of an earlier genbounds.

Commit 8029702 stored no intervals. It also gave errors that were wrong: for Theorem 2's
trajectory term, for what two models cannot show, and for a random trace under a criterion other
than the cross-entropy. No value changes, and nothing has to be computed again.
"""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from genbounds.core.intervals import Error, Estimate, column_names
from genbounds.core.settings.training import TARGETS
from genbounds.engine.cache import record_files
from genbounds.families.sgd.formulas.optimum import root_and_slopes
from genbounds.families.sgd.formulas.rows import ESTIMATES
from genbounds.families.sgd.quantities import BY_NAME
from genbounds.families.sgd.records import Terms
from genbounds.families.sgd.summaries.summary import BoundRow, Summary

HELD_OUT_DOF = 1000
"""The degrees of freedom that are assumed for a held-out set, whose size was not stored."""


def read_summary(path: Path) -> Summary:
    summary = record_files.read(path, Summary)
    if summary.has_intervals:
        return summary
    rows = [_migrated(row, summary) for row in summary.bounds]
    return summary.model_copy(update={"bounds": rows, "has_intervals": True})


def with_intervals(row: Mapping[str, Any], k: float, terms: Terms | None = None) -> dict[str, Any]:
    """Adds intervals and corrected errors to an old row of bounds.csv, for a cell of k models.

    Where it is not known how much of an error comes from the models, all of it is taken to.
    """
    row = dict(row)
    is_perturbed = not math.isnan(row.get("lam", math.nan))
    if is_perturbed and k > 2 and "trajectory_stderr" in row:
        row["trajectory_stderr"] *= (k - 1) / (k - 2)
    if k == 2:
        row |= dict.fromkeys(["cross_gap_stderr", "excess_stderr"], math.nan)
    if k == 2 and row["bound"] in BY_NAME:
        row["trajectory_stderr"] = math.nan
        if not row["value"] - row.get("penalty", 0) < row.get("penalty_stderr", 0):
            row |= dict.fromkeys(["stderr", "split_stderr"], math.nan)
    between = {"value": row.get("split_stderr"), "gap": row.get("gap_split_stderr")}
    if terms:
        between |= _errors_of_the_models(terms, row, (k - 2) / (k - 1) if is_perturbed else 1)
    for name in ESTIMATES:
        value, stderr = (row.get(column, math.nan) for column in column_names(name)[:2])
        of_models = between.get(name)
        of_models = stderr if of_models is None or not of_models < stderr else of_models
        of_examples = math.sqrt(stderr**2 - of_models**2)
        estimate = Estimate.of(value, Error(of_models, k - 1), Error(of_examples, HELD_OUT_DOF))
        is_baseline = name == "value" and row["bound"] in BY_NAME and not is_perturbed
        if is_baseline or name in ("trajectory", "flatness"):
            estimate = estimate.nonnegative()
        row |= estimate._replace(stderr=stderr).columns(name)
    return row


def _errors_of_the_models(terms: Terms, row: Mapping[str, Any], shrunk: float) -> dict[str, float]:
    """Returns the part of each standard error that comes from the models.

    `shrunk` undoes the jackknife of the variance's shares, where the value's error has none.
    """
    trace_stderr = 2 * row.get("flatness_stderr", math.nan) / terms.steps
    scale = terms.factor * terms.steps
    _, in_v, in_tau = root_and_slopes(terms.variance.mean, terms.trace.mean, trace_stderr, scale)
    root = in_v * shrunk * np.array(terms.variance.splits) + in_tau * np.array(terms.trace.splits)
    return {
        "flatness": terms.steps / 2 * math.hypot(*terms.trace.splits),
        "penalty": math.hypot(*terms.penalty.splits),
        "excess": math.hypot(*(root + terms.penalty_less_gap.splits)),
    }


def _migrated(row: BoundRow, summary: Summary) -> BoundRow:
    if not row.numbers:
        return row
    lam = math.nan if row.lam is None else row.lam
    numbers = {"bound": row.bound, "lam": lam, "converged": row.converged, **row.numbers}
    if _omits_the_probe_set(row, summary):
        blank = ["stderr", "split_stderr", "flatness_stderr", "excess_stderr"]
        numbers |= dict.fromkeys(blank, math.nan)
    numbers = with_intervals(numbers, summary.settings["splits"], row.terms)
    return row.model_copy(update={"numbers": BoundRow.of(numbers).numbers})


def _omits_the_probe_set(row: BoundRow, summary: Summary) -> bool:
    reads_it = row.bound in BY_NAME and "probe" in BY_NAME[row.bound].held_out
    is_random = any(split.trace_method != "exact" for split in summary.splits)
    criterion = summary.settings.get("criterion", "cross_entropy")
    return reads_it and is_random and TARGETS.get(criterion) != "classes"
