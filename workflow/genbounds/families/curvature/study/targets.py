"""Writes the family's targets. Their reports' contents are a list of `CurvedCell`."""

import math
from collections.abc import Iterator
from typing import Any

import pandas as pd

from genbounds.core.files import write_text
from genbounds.core.intervals import Estimate, column_names
from genbounds.engine.planning.family import Report
from genbounds.families.curvature.quantities import QUANTITIES
from genbounds.families.curvature.study.figures import draw_alignment, draw_spectrum
from genbounds.families.curvature.study.plan import CurvedCell
from genbounds.families.sgd.study.figures.tables import bounds_table
from genbounds.families.sgd.study.targets import results_of
from genbounds.report.markup import csv_text
from genbounds.report.quantities import Number


def alignment(report: Report) -> None:
    table = _cells_table(report)
    write_text(report.paths[0], csv_text(table))
    draw_alignment(table, report.paths[1:])


def curvature(report: Report) -> None:
    cells = _cells_table(report)
    models = pd.concat(map(_models, report.contents))
    points = [
        (one.cell.cell_id, job.part, name, *point)
        for one in report.contents
        for job in one.spectra
        for name, density in job.read("densities")["densities"].items()
        for point in zip(*density, strict=True)
    ]
    density = pd.DataFrame(points, columns=["cell_id", "split", "of", "eigenvalue", "weight"])
    for path, table in zip(report.paths, (cells, models, density), strict=False):
        write_text(path, csv_text(table))
    draw_spectrum(cells, density, report.paths[3:])


def numbers(report: Report) -> Iterator[Number]:
    """Each quantity's mean over a cell's models."""
    for one in report.contents:
        models = _models(one)
        for quantity in QUANTITIES:
            if quantity.name in models:
                yield Number(
                    quantity,
                    **Estimate.of_mean(models[quantity.name]).columns(),
                    dataset=one.cell.cell.data_name(),
                    n=one.cell.traces[0].read("n")["n"],
                    cell=one.cell.cell_id,
                    learner=one.cell.cell.learner(),
                    per_model=tuple(models[quantity.name]),
                    converged=bool(all(models.get("converged", ()))),
                    jobs=one.spectra if quantity.name == "top_eigenvalue" else one.directional,
                )


def _models(one: CurvedCell) -> pd.DataFrame:
    """A row for each model. After a divergence it has no numbers."""
    rows: list[dict[str, Any]] = [
        {"cell_id": one.cell.cell_id, "split": job.part} for job in one.directional
    ]
    for job in (*one.directional, *one.spectra):
        rows[job.part] |= job.read("row")["row"]
    for row in rows:
        if trace := row.get("hessian_trace"):
            mean = trace / row["weights"]
            row["alignment"] = row["directional_curvature"] / mean if mean > 0 else math.nan
    return pd.DataFrame(rows)


def _cells_table(report: Report) -> pd.DataFrame:
    """A row for each cell, with its settings, its gap and the family's numbers."""
    table = bounds_table(results_of(report, [one.cell for one in report.contents]))
    kept = [*table.loc[:, :"status"], *column_names("cross_gap"), "sweeps", "preset", "note"]
    table = table.drop_duplicates("cell_id")[kept].set_index("cell_id")
    table = table.assign(**Estimate(math.nan).columns("alignment"))
    for number in numbers(report):
        found = Estimate.in_columns(vars(number)).columns(getattr(number.quantity, "name", ""))
        table.loc[number.cell, list(found)] = list(found.values())
    return table.reset_index()
