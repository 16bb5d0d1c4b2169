"""Which artifacts make up a cell, and which make up a figure or a table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from genbounds.cache.job import Job
from genbounds.config.cell import Cell


@dataclass
class CellJobs:
    cell_id: str
    cell: Cell
    trainings: list[Job]
    traces: list[Job]
    bounds: list[Job]
    user_bounds: dict[str, Job] = field(default_factory=dict)
    sweeps: list[str] = field(default_factory=list)
    """Each as `experiment/sweep`."""
    min_accuracy: float = 0.0

    def artifacts(self) -> list[Job]:
        """The jobs whose artifacts the cell's rows are computed from."""
        return [*self.traces, *self.bounds, *self.user_bounds.values()]


@dataclass(frozen=True)
class Report:
    """The settings of a job that writes figures or tables under fixed names."""

    name: str
    outputs: Sequence[Path]
    caption: str
    preset: str
    note: str
    cells: Sequence[CellJobs]
    groups: Mapping[str, Sequence[Job]]
    """Any other artifacts, by the name under which they are shown."""
    figure: Any = None
