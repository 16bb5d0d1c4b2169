"""Draws whatever a results table supports, without a cache."""

import re
from collections.abc import Iterator
from pathlib import Path

from genbounds.errors import InputError
from genbounds.report import catalogue, selection
from genbounds.report.figures import draw
from genbounds.report.reading import read_bounds
from genbounds.report.table_1 import write_table_1


def redraw(path: Path, folder: Path) -> Iterator[Path]:
    """Yields each file as it is written."""
    table = read_bounds(path)
    sweeps = selection.sweeps_of(table)
    if not sweeps or not all(re.fullmatch(r"\w+/\w+", sweep) for sweep in sweeps):
        raise InputError(f"{path}: the sweeps column should list names such as mnist/grid")
    own = [bound for bound in table.bound.unique() if bound not in catalogue.BUILT_IN]
    for figure in catalogue.figures(sweeps, own):
        present = {
            bound for sweep in figure.sweeps for bound in selection.sweep_rows(table, sweep).bound
        }
        figure = figure._replace(bounds=tuple(bound for bound in figure.bounds if bound in present))
        if figure.bounds or not figure.sweeps:
            paths = [folder / name for name in figure.target().outputs]
            draw(figure, table, paths)
            yield from paths
    if table.sigma2.notna().any():
        write_table_1(table, folder)
        yield from (folder / name for name in catalogue.TARGETS["table_1"].outputs)
