"""Lets another family reuse the learner, the data and the n of an SGD experiment."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from pydantic import Field

from genbounds.core.errors import InputError, suggest
from genbounds.core.settings.base import Name, Settings, check
from genbounds.core.settings.problem import Architecture
from genbounds.core.settings.training import Training
from genbounds.engine.cache.job import Job
from genbounds.engine.planning.planner import Planner
from genbounds.families.sgd.jobs import CellJobs


class ExperimentLink(Settings):
    experiment: Name | None = None
    """The name of an experiment whose data, model, training and n are to be used."""
    base: dict[str, Any] = Field(default={})
    """Settings of the data, the model and the training. With an `experiment`, these are changes to
    its base."""

    def training(self, planner: Planner, where: str) -> Training:
        given = written_base(planner, self.experiment, where) if self.experiment else {}
        if "model" in self.base:
            given = {k: v for k, v in given.items() if k not in Architecture.model_fields}
        return planner.settled(check(Training, given | self.base, f"{where}.base"))


class CellErrors(Protocol):
    """What the comparison needs of a cell whose measures were taken."""

    @property
    def jobs(self) -> Sequence[Job]: ...

    def errors(self) -> list[dict[str, float]]: ...


@dataclass(frozen=True)
class LinkedCells:
    """The experiments' cells, as the measures and the comparison see them."""

    cells: Sequence[CellJobs]
    measured: Mapping[str, CellErrors]
    """The measured cells, by id. A skipped cell is here only if a summary holds its measures."""

    def left_out(self) -> str:
        return unmeasured_remark(len(self.measured), len(self.cells))


def unmeasured_remark(measured: int, cells: int) -> str:
    """Returns a sentence for the footer if some cells have no measures."""
    if measured == cells:
        return ""
    return f" Left out: {cells - measured} of {cells} cells, whose summaries came without measures."


def written_base(planner: Planner, name: str, where: str) -> dict[str, Any]:
    """Returns the data, model and training settings that the experiment's base states.

    Those that it leaves to their defaults stay unstated, since a default may depend on the model.
    """
    experiments = planner.study.experiments
    if name not in experiments:
        raise InputError(f"{where}.experiment: unknown {name!r}; {suggest(name, experiments)}")
    return written(planner.settled(planner.study.base_cell(name)), Training)


def written(settings: Settings, group: type[Settings]) -> dict[str, Any]:
    """Returns the settings of the group that were given explicitly."""
    return settings.model_dump(
        mode="json", include=settings.model_fields_set & {*group.model_fields}
    )


def experiment_cells(planner: Planner) -> list[CellJobs]:
    tables = planner.target("tables")
    return list(tables.contents.cells) if tables else []
