"""Makes figures and tables without a cache: from a results table, or from summaries."""

import re
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from genbounds.core.errors import InputError
from genbounds.core.files import write_text
from genbounds.families.sgd.study import catalogue
from genbounds.families.sgd.study.figures import selection, tables
from genbounds.families.sgd.study.figures.claims_page import claims_page
from genbounds.families.sgd.study.figures.finding import write_finding
from genbounds.families.sgd.study.figures.reading import read_bounds
from genbounds.families.sgd.study.figures.sweeps import draw, draw_snapshots
from genbounds.families.sgd.study.figures.table_1 import mean_noise, write_table_1
from genbounds.families.sgd.study.summaries.outline import Results
from genbounds.report import style
from genbounds.report.markup import csv_text


def redraw(path: Path, folder: Path) -> Iterator[Path]:
    """Yields each file as it is written."""
    table = read_bounds(path)
    sweeps = selection.sweeps_of(table)
    if not sweeps or not all(re.fullmatch(r"\w+/\w+", sweep) for sweep in sweeps):
        raise InputError(f"{path}: the sweeps column should list names such as mnist/grid")
    if "epoch" in table:
        paths = style.images(folder / "figures" / "figure_snapshots")
        draw_snapshots(table, paths)
        yield from paths
    else:
        yield from _figures_and_table_1(table, folder)


def write_results(results: Results, folder: Path) -> Iterator[Path]:
    """Writes what the targets `figures` and `claims` do, and yields each file."""
    paths = [folder / name for name in catalogue.TABLES]
    tables.write_tables(results, *paths)
    yield from paths
    write_text(folder / catalogue.NOISE, csv_text(tables.noise_table(results)))
    yield folder / catalogue.NOISE
    claims = folder / catalogue.CLAIMS
    write_text(claims, claims_page(tables.with_terms(results)))
    yield claims
    write_finding(results, paths := [folder / name for name in catalogue.FINDING])
    yield from paths
    yield from _figures_and_table_1(tables.bounds_table(results), folder)


def _figures_and_table_1(table: pd.DataFrame, folder: Path) -> Iterator[Path]:
    sweeps = selection.sweeps_of(table)
    further = [
        bound
        for bound in dict.fromkeys(map(catalogue.owner, table.bound))
        if bound not in catalogue.BUILT_IN
    ]
    figures = catalogue.figures(sweeps, further)
    is_the_papers = catalogue.is_the_papers(table.preset.iloc[0], figures)
    for figure in figures:
        present = {
            catalogue.owner(bound)
            for sweep in figure.sweeps
            for bound in selection.sweep_rows(table, sweep).bound
        }
        figure = figure._replace(bounds=tuple(bound for bound in figure.bounds if bound in present))
        if figure.bounds or (figure.kind == "schematic" and is_the_papers):
            paths = [folder / name for name in figure.outputs]
            draw(figure, table, paths)
            yield from paths
    if not mean_noise(table).empty:
        write_table_1(table, folder)
        yield from (folder / name for name in catalogue.TABLE_1)
