"""Writes claims.md: verdicts on the paper's own data, then the same statistics on other data.

For an undecided claim, it forecasts which larger studies would decide it if the estimates stayed
where they are.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import pandas as pd

from genbounds.engine.planning.planner import MAX_TRAININGS
from genbounds.families.sgd.figures import selection
from genbounds.families.sgd.figures.claims import (
    CLAIMS,
    FITTED,
    IN_PART,
    NOT_TESTED,
    UNDECIDED,
    Claim,
    Evidence,
    Test,
    verdict,
)
from genbounds.families.sgd.formulas.optimum import DRAWS, Growth
from genbounds.report import style, tables

OUTCOMES = {"holds": "hold", "fails": "fail", IN_PART: "hold where tested"}

METHOD = (
    "The gap is each model's loss on the other models' training sets, minus that on its own. Where "
    "Theorem 2 is compared with the gap, the sampling error that the two share is removed first. "
    "Without batch norm, Theorem 2 equals the gap by construction once λ is large.",
    f"The 95% confidence intervals come from a bootstrap with {DRAWS} draws over the models and "
    "the held-out examples. A test holds if its whole interval lies in the required range, and "
    "fails if it lies outside. τ is Kendall's rank correlation, from −1 to 1. Against a setting, "
    "it compares the cells that differ only in that setting. Cells that differ only in their seed "
    "are averaged first.",
)
SCOPE = (
    "The paper's figures show its second-order approximations of the bounds, so claims 1 to 11 are "
    "tested on those. Claim 12 is about what the earlier bounds can do, so it is tested on the "
    "exact ones; the paper's Appendix C.5 makes it only for the approximations, which are shown "
    "beside them. A verdict uses only the data set and the kind of model that the claim is about. "
    f"As in the paper, a cell of a grid counts only if it reaches {FITTED:.0%} training accuracy."
)
BEYOND = (
    "These are the same statistics on other data or models, or with cells that are not fitted. "
    "The paper claims nothing about them, so they neither confirm nor refute it."
)


class Finding(NamedTuple):
    """One claim's tests on one experiment."""

    claim: Claim
    experiment: str
    evidence: Evidence
    tests: list[Test]


class Forecast(NamedTuple):
    growth: Growth
    verdict: str


def claims_page(table: pd.DataFrame) -> str:
    """Returns the page's Markdown. `table` is a results table with `terms` and `curve` columns."""
    on_paper, beyond = findings(table)
    origin = selection.table_origin(table)
    largest_lambda = (
        f"Theorem 2 is taken at λ = {style.number(table.lam.max())}. Claims 9 and 10 also show "
        "each smaller λ, for comparison."
    )
    left_out = selection.left_out(table, selection.sweeps_of(table))
    parts = ["# The paper's claims", *_paragraphs(f"{origin} {largest_lambda}", SCOPE)]
    if on_paper:
        parts.append(tables.markdown_table(_verdicts(on_paper)))
    parts += _paragraphs(*_untested(on_paper))
    if advice := _forecast_paragraphs(on_paper):
        parts += ["## How large a study would decide the open claims", *_paragraphs(*advice)]
    if details := _details(on_paper):
        parts += ["## The evidence", *details]
    if beyond:
        parts += ["## Beyond the paper", *_paragraphs(BEYOND)]
        parts.append(tables.markdown_table(_verdicts_by_experiment(beyond)))
        parts += _details(beyond)
    parts += ["## Method", *_paragraphs(*METHOD, *selection.missed_tolerances(table), *left_out)]
    return "\n\n".join(parts) + "\n"


def findings(
    table: pd.DataFrame, claims: Sequence[Claim] = CLAIMS
) -> tuple[list[Finding], list[Finding]]:
    """Tests the claims, and returns the findings that bear on the paper and those beyond it.

    Any without a verdict are left out.
    """
    on_paper = []
    beyond = []
    for experiment in selection.experiments_of(table):
        cells = selection.experiment_rows(table, experiment)
        for claim in claims:
            everything = Evidence(table, experiment)
            on_all = Finding(claim, experiment, everything, claim.judge(everything))
            regime = claim.regime
            in_regime = table[(table.dataset == regime.dataset) & (table.model == regime.model)]
            if in_regime.index.intersection(cells.index).empty:
                beyond.append(on_all)
                continue
            fitted = Evidence(in_regime, experiment, only_fitted=True)
            on_fitted = Finding(claim, experiment, fitted, claim.judge(fitted))
            on_paper.append(on_fitted)
            if _cell_counts(on_fitted) != _cell_counts(on_all):
                beyond.append(on_all)
    return _tested(on_paper), _tested(beyond)


def _cell_counts(finding: Finding) -> list[int]:
    return [test.cells for test in finding.tests]


def _tested(found: Sequence[Finding]) -> list[Finding]:
    return [finding for finding in found if verdict(finding.tests) != NOT_TESTED]


def forecasts(claim: Claim, evidence: Evidence) -> list[Forecast]:
    """Finds the smallest study that decides the claim by more seeds, and the smallest by splits.

    Only studies that can be run count. Once the data has no more splits, seeds make up the rest.
    """
    most = evidence.most_growth()

    @cache
    def verdict_at(growth: Growth) -> str:
        return verdict(claim.judge(evidence.grown(growth)))

    found = []
    for most_splits in (1, _doublings(most.splits)[-1]):
        studies = [
            Growth(min(models, most_splits), probes, max(1, models // most_splits))
            for models in _doublings(most.seeds)
            for probes in _doublings(most.probes)
        ]
        if verdict_at(studies[-1]) != UNDECIDED:
            smallest = next(growth for growth in studies if verdict_at(growth) != UNDECIDED)
            found.append(Forecast(smallest, verdict_at(smallest)))
    return list(dict.fromkeys(found))


def _doublings(limit: int) -> list[int]:
    """Lists 1, 2, 4 and so on, up to the limit."""
    return [2**power for power in range(max(1, limit).bit_length())]


def forecast_text(found: list[Forecast]) -> str:
    premise = "If the estimates stayed as they are"
    if not found:
        return (
            f"{premise}, no study within the data set and the limit of {MAX_TRAININGS:,} trainings "
            "would decide it."
        )
    ways = [f"{OUTCOMES[one.verdict]} with {_growth_text(one.growth)}" for one in found]
    return f"{premise}, it would {', or '.join(ways)}."


def _growth_text(growth: Growth) -> str:
    factors = {"splits": growth.splits, "seeds": growth.seeds, "probe examples": growth.probes}
    return " and ".join(
        f"{times:,} times the {name}" for name, times in factors.items() if times > 1
    )


def _paragraphs(*texts: str) -> list[str]:
    return [tables.markdown_text(text) for text in texts]


def _title(claim: Claim) -> str:
    return f"{CLAIMS.index(claim) + 1}. {claim.text}"


def _verdicts(found: Sequence[Finding]) -> pd.DataFrame:
    rows = []
    for claim in CLAIMS:
        verdicts = {one.experiment: verdict(one.tests) for one in found if one.claim == claim}
        named = [f"{text} ({experiment})" for experiment, text in verdicts.items()]
        shown = "; ".join(named if len(verdicts) > 1 else verdicts.values())
        row = {"claim": _title(claim), "made on": claim.regime.title, "in": claim.source}
        if shown:
            cells = "; ".join(_cells_behind(one) for one in found if one.claim == claim)
            rows.append(row | {"verdict": shown, "rests on": cells})
    return pd.DataFrame(rows)


def _cells_behind(finding: Finding) -> str:
    count = max(_cell_counts(finding))
    scale = finding.evidence.scale()
    return f"one cell of {scale}" if count == 1 else f"sweeps of up to {count} cells around {scale}"


def _untested(found: Sequence[Finding]) -> list[str]:
    tested = {one.claim for one in found}
    numbers = [str(number) for number, claim in enumerate(CLAIMS, 1) if claim not in tested]
    if not numbers:
        return []
    which = f"claim {numbers[0]}" if len(numbers) == 1 else f"claims {', '.join(numbers)}"
    return [f"Not tested, as this study lacks the sweep, the data or a fitted model: {which}."]


def _forecast_paragraphs(found: Sequence[Finding]) -> list[str]:
    return [
        f"Claim {CLAIMS.index(one.claim) + 1}, on {one.experiment}. "
        + forecast_text(forecasts(one.claim, one.evidence))
        for one in found
        if verdict(one.tests) == UNDECIDED
    ]


def _verdicts_by_experiment(found: Sequence[Finding]) -> pd.DataFrame:
    columns: dict[str, dict[str, str]] = {}
    for one in found:
        columns.setdefault(f"on {one.experiment}", {})[_title(one.claim)] = verdict(one.tests)
    table = pd.DataFrame(columns, index=[_title(claim) for claim in CLAIMS])
    return table.dropna(how="all").fillna("").rename_axis("claim").reset_index()


def _details(found: Sequence[Finding]) -> list[str]:
    parts = []
    for claim in CLAIMS:
        rows = [
            _test_row(one.experiment, test)
            for one in found
            if one.claim == claim
            for test in one.tests
            if test.is_defined or test.verdict()
        ]
        if rows:
            parts.append(f"### {tables.markdown_text(_title(claim))}")
            parts.append(tables.markdown_table(pd.DataFrame(rows)))
    return parts


def _test_row(experiment: str, test: Test) -> dict[str, object]:
    estimate, low, high = map(tables.number_text, test.interval)
    return {
        "experiment": experiment,
        "statistic": test.name,
        "cells": test.cells,
        "value": estimate if test.is_defined else "",
        "interval": f"{low} to {high}" if test.is_defined else "",
        "required": test.requirement(),
        "verdict": test.verdict(),
    }
