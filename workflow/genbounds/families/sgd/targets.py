"""Writes each of the family's targets, from the cells that its report shows."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from genbounds.core.intervals import Estimate
from genbounds.core.system import write_text
from genbounds.engine.cache.job import Job
from genbounds.engine.planning.family import Report
from genbounds.families.sgd.catalogue import NOISE, SNAPSHOTS, owner
from genbounds.families.sgd.figures import sweeps
from genbounds.families.sgd.figures import tables as result_tables
from genbounds.families.sgd.figures.audit import write_audit
from genbounds.families.sgd.figures.claims_page import claims_page
from genbounds.families.sgd.figures.exact_bounds import draw_noise
from genbounds.families.sgd.figures.finding import headline, write_finding
from genbounds.families.sgd.figures.tables import write_table_1
from genbounds.families.sgd.jobs import CellJobs
from genbounds.families.sgd.quantities import (
    EXACT,
    MODEL_MEASUREMENTS,
    SHAPED,
    common_columns,
    loss_name,
    quantity_of,
)
from genbounds.families.sgd.settings import SELF_CERTIFIED
from genbounds.families.sgd.stages.summarising import summarise
from genbounds.families.sgd.summaries.summary import PlacedCell, Results
from genbounds.report.quantities import Number
from genbounds.report.tables import csv_text


def results_of(report: Report, cells: Sequence[CellJobs] | None = None) -> Results:
    cells = report.contents.cells if cells is None else cells
    placed = [
        PlacedCell(summarise(cell), cell.sweeps, cell.min_accuracy, cell.arm) for cell in cells
    ]
    return Results(placed, report.preset, report.note)


def snapshots_table(report: Report) -> pd.DataFrame:
    snapshots = [replace(cell, min_accuracy=0) for cell in report.contents.snapshots]
    return result_tables.snapshots_table(results_of(report, snapshots))


def bounds_table(report: Report) -> pd.DataFrame:
    return result_tables.bounds_table(results_of(report))


def figure(report: Report) -> str:
    table = bounds_table(report)
    sweeps.draw(report.contents.figure, table, report.paths)
    return headline(table)


def table_1(report: Report) -> None:
    write_table_1(bounds_table(report), report.folder)


def tables(report: Report) -> str:
    results = results_of(report)
    result_tables.write_tables(results, *report.paths[:2])
    if (noise := report.folder / NOISE) in report.paths:
        write_text(noise, csv_text(result_tables.noise_table(results)))
    if report.contents.snapshots:
        write_text(report.folder / SNAPSHOTS, csv_text(snapshots_table(report)))
    return headline(result_tables.bounds_table(results))


def figure_snapshots(report: Report) -> None:
    sweeps.draw_snapshots(snapshots_table(report), report.paths)


def figure_noise(report: Report) -> None:
    results = results_of(report)
    draw_noise(
        result_tables.noise_table(results), result_tables.bounds_table(results), report.paths
    )


def claims(report: Report) -> None:
    write_text(report.paths[0], claims_page(result_tables.with_terms(results_of(report))))


def finding(report: Report) -> None:
    write_finding(results_of(report), report.paths)


def audit(report: Report) -> None:
    from genbounds.families.sgd.stages.audit import audit_table  # it imports torch

    write_audit(audit_table(report.contents.audited), bounds_table(report), report.folder)


def numbers(report: Report) -> Iterator[Number]:
    """Yields the rows of bounds.csv, each with `cross_gap` as its measured value."""
    for cell in report.contents.cells:
        summary = summarise(cell)
        loss = loss_name(cell.cell.loss, cell.cell.criterion)
        for row in summary.bounds:
            found: dict[str, Any] = {"bound": row.bound, "lam": row.lam, "value": math.nan}
            found |= row.numbers | row.details
            quantity = quantity_of(found, loss, cell.cell.held_out_sets())
            if job := cell.user_bounds.get(owner(row.bound)):
                quantity = replace(quantity, held_out=_held_out_read_by(job))
            yield Number(
                quantity,
                **Estimate.in_columns(found).columns(),
                **common_columns(found),
                dataset=cell.cell.data_name(),
                learner=cell.cell.learner(),
                n=summary.n,
                cell=cell.cell_id,
                converged=row.converged,
                jobs=_jobs_behind(cell, owner(row.bound)),
            )


def numbers_and_measurements(report: Report) -> Iterator[Number]:
    """Yields `numbers`, then each cell's gap and its models' mean losses and accuracies."""
    yield from numbers(report)
    for cell in report.contents.cells:
        summary = summarise(cell)
        if summary.diverged:
            continue
        gap, *others = MODEL_MEASUREMENTS
        found = Estimate.in_columns(summary.bounds[0].numbers, "cross_gap")
        yield Number(gap, **found.columns(), cell=cell.cell_id)
        for quantity in others:
            values = [getattr(row, quantity.name) for row in summary.splits if row.lam is None]
            if None not in values:
                yield Number(quantity, **Estimate.of_mean(values).columns(), cell=cell.cell_id)


def _held_out_read_by(user_bound: Job) -> str:
    if not user_bound.path.exists():  # the cell comes from a summary, which does not record this
        return "unknown"
    return " ".join(user_bound.read("held_out")["held_out"]) or "none"


def _jobs_behind(cell: CellJobs, bound: str) -> list[Job]:
    if bound in cell.user_bounds:
        return [cell.user_bounds[bound]]
    if bound in EXACT:
        return cell.shaped_noise if EXACT[bound] == SHAPED else cell.real_noise
    return {"omniscient": cell.bounds, SELF_CERTIFIED: cell.self_certified}.get(bound, cell.traces)
