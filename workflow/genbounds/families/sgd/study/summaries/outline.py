"""A study's outline, which lies among its summaries and says where each cell belongs."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple

from pydantic import Field

from genbounds.core.records import Record
from genbounds.families.sgd.study.summaries.summary import Keys, Summary


class Sweep(Record):
    name: Annotated[str, Field(pattern=r"^\w+/\w+$")]
    """As `experiment/sweep`."""
    varies: list[str]
    min_accuracy: float
    cell_ids: list[str]


class PlannedCell(Record):
    cell_id: str
    keys: Keys
    arm: str | None = None


class Outline(Record):
    """Also lists the cells that are not finished, and none from the folder's earlier runs."""

    preset: str
    note: str
    lambdas: list[float]
    further_bounds: dict[str, str]
    """Each one's name, with the digest of its code."""
    sweeps: list[Sweep]
    cells: list[PlannedCell]


class PlacedCell(NamedTuple):
    """A finished cell, with its place in a study."""

    summary: Summary
    sweeps: Sequence[str]
    min_accuracy: float
    arm: str = ""


class Results(NamedTuple):
    """What a results table is made from."""

    cells: Sequence[PlacedCell]
    preset: str
    note: str
