"""The records of a cell's summary, and of the outline that places each summary in its study."""

import math
from collections.abc import Sequence
from typing import Annotated, Any, NamedTuple, Self

from pydantic import Field

from genbounds.core.records import Record
from genbounds.families.sgd.catalogue import owner
from genbounds.families.sgd.jobs import CellJobs
from genbounds.families.sgd.records import Terms

EXACT_STAGE = "real_noise"
LACKS_EXACT_BOUNDS = "the exact bounds are missing, since the summary is from before there were any"


class Keys(Record):
    """The cache keys behind a cell's numbers. They cover its data, settings and code."""

    stages: dict[str, str]
    further_bounds: dict[str, str] = Field(default={})
    """The keys of the user's bounds and the self-certified heuristic, by row name."""

    @classmethod
    def of(cls, cell: CellJobs) -> Self:
        stages = [cell.trainings, cell.traces, cell.cross_losses, cell.bounds]
        stages += [cell.real_noise, cell.shaped_noise]
        return cls(
            stages={jobs[0].rule: jobs[0].key for jobs in stages if jobs},
            further_bounds={name: job.key for name, job in cell.further_bounds().items()},
        )

    def cover(self, wanted: "Keys") -> bool:
        """Whether a summary with these keys holds every number that is wanted.

        One from before there were exact bounds still covers the rest of its cell.
        """
        wanted = wanted if self.has_exact_bounds() else wanted.without_exact_bounds()
        has_bounds = wanted.further_bounds.items() <= self.further_bounds.items()
        return has_bounds and wanted.stages.items() <= self.stages.items()

    def has_exact_bounds(self) -> bool:
        return EXACT_STAGE in self.stages

    def without_exact_bounds(self) -> Self:
        stages = {name: key for name, key in self.stages.items() if name != EXACT_STAGE}
        return self.model_copy(update={"stages": stages})


class BoundRow(Record):
    """A row of bounds.csv, from `bound` on."""

    bound: str
    lam: float | None = None
    converged: bool
    numbers: dict[str, float]
    """The other columns, without those that are blank."""
    terms: Terms | None = None
    """The means behind the intervals. A diverged cell and a user's bound have none."""
    details: dict[str, Any] = Field(default={})
    """More columns: an exact bound's form; a user's bound's label, units, kind and arguments."""

    @classmethod
    def of(cls, row: dict[str, Any], terms: Terms | None = None) -> Self:
        numbers = {
            name: value
            for name, value in row.items()
            if name not in ("bound", "converged", "form") and not math.isnan(value)
        }
        lam = numbers.pop("lam", None)
        return cls(
            bound=row["bound"],
            lam=lam,
            converged=row["converged"],
            numbers=numbers,
            terms=terms,
            details={"form": row["form"]} if "form" in row else {},
        )


class NoiseCurve(Record):
    """One exact bound's rows of noise.csv, by column. A blank is None."""

    bound: str
    lam: float | None = None
    columns: dict[str, list[float | None]]


class SplitRow(Record):
    """A row of splits.csv: one model at its trained weights, or at W + ΔG for one λ."""

    split: int
    lam: float | None = None
    status: str
    train_loss: float | None = None
    train_accuracy: float | None = None
    probe_loss: float | None = None
    train_trace: float | None = None
    train_trace_stderr: float | None = None
    train_trace_probes: int | None = None
    probe_trace: float | None = None
    probe_trace_stderr: float | None = None
    probe_trace_probes: int | None = None
    trace_method: str | None = None
    test_loss: float | None = None
    test_accuracy: float | None = None
    squared_norm: float | None = None
    update_deviation: float | None = None
    shift: float | None = None
    iterations: int | None = None
    residual: float | None = None
    converged: bool | None = None


class Summary(Record):
    """All that tables, figures and intervals need of one cell."""

    cell_id: str
    keys: Keys
    packages: dict[str, str]
    """The versions that made the summary."""
    settings: dict[str, Any]
    """Every setting of the cell, as a column of bounds.csv would name it."""
    n: int
    steps: int
    diverged: bool
    train_accuracy: float | None = None
    test_accuracy: float | None = None
    bounds: list[BoundRow]
    splits: list[SplitRow]
    noise: list[NoiseCurve] = Field(default=[])
    warnings: list[str] = Field(default=[])
    """What the checks of the cell's model, data and training had to say."""
    has_intervals: bool = False
    """False in the summaries of commit 8029702, which `read_summary` brings up to date."""

    def with_only(self, further_bounds: list[str]) -> Self:
        """Keeps only the named ones of the further bounds, in that order."""
        rows = [row for row in self.bounds if owner(row.bound) not in self.keys.further_bounds]
        rows += [row for name in further_bounds for row in self.bounds if owner(row.bound) == name]
        return self.model_copy(update={"bounds": rows})


class Sweep(Record):
    name: Annotated[str, Field(pattern=r"^\w+/\w+$")]
    """The name, as `experiment/sweep`."""
    varies: list[str]
    min_accuracy: float
    cell_ids: list[str]


class PlannedCell(Record):
    cell_id: str
    keys: Keys
    arm: str | None = None


class Outline(Record):
    """A study's sweeps and cells, stored among its summaries.

    It also lists the cells that are not finished, and none from the folder's earlier runs.
    """

    preset: str
    note: str
    lambdas: list[float]
    further_bounds: dict[str, str]
    """The digest of each further bound's code, by its name."""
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
