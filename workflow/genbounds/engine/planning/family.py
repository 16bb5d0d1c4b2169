"""What a family of bounds declares: its settings, stages, quantities and targets."""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from genbounds.core.settings.base import Settings
from genbounds.engine.cache.job import Cost, Function, Job
from genbounds.report.quantities import Quantity


@dataclass(frozen=True)
class Stage:
    """One step of a family's work. Its jobs are cached, and scheduled by the rule of its name.

    A function may be given by name, so that planning need not import it.
    """

    name: str
    settings: type[Settings]
    """The class of its settings. A job gets only these fields, and they enter its key."""
    run: Function
    """The function `run(job, device)`, which ends with `job.write(...)`."""
    cost: Cost | Callable[[Any], Cost] = field(default_factory=Cost)
    """The cost of one job, or a function from its settings to that cost."""
    version: int = 1
    """A number to raise when the stage's results change. Later stages follow by their keys."""
    check: Function | None = None
    """A function `check(jobs, device)`, run before any training, when only the data exists."""
    trains: bool = False
    """Whether its jobs count as training, and so wait for every check of the user's files."""
    is_scratch: bool = False
    """Whether its artifacts are large, and deleted after use unless `keep_solutions` is set."""
    parts_follow_settings: bool = False
    """Whether its settings decide which input parts it reads, so its key need not list them."""
    ignores: Sequence[str] | None = None
    """Keyed settings that do not change a training. If given, equivalent trainings are shared."""
    follows: str | None = None
    """The input that it shares a submission with, on a cluster."""
    gathers: str | None = None
    """An input with all the parts of a stage. If those share a submission, it joins them there."""

    def __post_init__(self) -> None:
        _check_name("stage", self.name)
        if not (isinstance(self.settings, type) and issubclass(self.settings, Settings)):
            raise TypeError(f"the settings of the stage {self.name} must be a subclass of Settings")


@dataclass(frozen=True)
class Target:
    """Something that a user can ask for by name. It is made again when any of its fields changes.

    With neither `draw` nor `numbers`, it only stands for its jobs and its other targets.
    """

    name: str
    reads: Sequence[Job] = ()
    contents: Any = None
    """Settings, jobs and plain values, nested at will, which `draw` and `numbers` get."""
    caption: str = ""
    outputs: Sequence[str] = ()
    """The files that `draw` writes, relative to the study's folder."""
    draw: Function | None = None
    """A function `draw(report)` that writes `report.paths`. It may return a headline to print."""
    numbers: Function | None = None
    """A function `numbers(report)` that yields its rows of quantities.csv, each a `Number`."""
    includes: Sequence[str] = ()
    """The names of other targets."""
    reads_numbers: bool = False
    """Whether it is made after the numbers of every family, and only if the study has some."""
    leads: int = 0
    """Its rank at the top of the report, highest first. With 0, it follows in its group."""
    offers: Sequence[Quantity] = ()
    narrowed: "Callable[[Collection[str], Collection[str]], Target] | None" = None
    """For a contrast, a function `narrowed(names, cell_ids)` that gives a smaller target.

    That target's `numbers` are those that this one `offers`, and it reads only what the named
    quantities of those cells need.
    """

    def __post_init__(self) -> None:
        _check_name("target", self.name)
        if isinstance(self.outputs, str) or bool(self.outputs) != bool(self.draw):
            raise ValueError(f"the target {self.name} needs both draw and a list of outputs")
        for output in self.outputs:
            path = PurePosixPath(output)
            if path.is_absolute() or ".." in path.parts or set("{}") & set(output):
                raise ValueError(f"{output!r} must lie in the study's folder, and have no braces")


@dataclass(frozen=True)
class Report:
    """A target as `draw` and `numbers` get it."""

    reads: Sequence[Job]
    contents: Any
    folder: Path
    """The study's folder of results."""
    paths: Sequence[Path]
    preset: str
    note: str
    numbers: Sequence[Any] = ()
    """Every family's numbers, if the target reads them."""


@dataclass(frozen=True)
class Family:
    """A paper's bounds, with all that it takes to compute and show them."""

    settings: Any
    """The type of the value under the family's key in a study, usually a subclass of Settings."""
    plan: Callable[[Any, Any], Iterable[Target]]
    """A function `plan(planner, settings)` that asks for jobs and gives targets that read them."""
    stages: Sequence[Stage] = ()
    quantities: Sequence[Quantity] = ()
    usual_targets: Sequence[str] = ()
    """Its usual targets. A study that lacks one says so, where Snakemake would miss a rule."""
    default_targets: Sequence[str] = ()
    """The targets that are made if the study names none."""
    always_made: Sequence[str] = ()
    """The targets that are made in addition to those that the study names."""
    title: str = ""
    """The heading of its targets in the report. By default, its key."""
    is_top_level: bool = False
    """Whether the fields of its settings are keys of the study itself."""
    needs_no_key: bool = False
    """Whether it takes part in every study, with its default settings."""

    def __post_init__(self) -> None:
        kinds: Mapping[str, type] = {"stages": Stage, "quantities": Quantity}
        for name, kind in kinds.items():
            items = getattr(self, name)
            if not isinstance(items, Sequence) or not all(isinstance(i, kind) for i in items):
                raise TypeError(f"a family's {name} must be a list, and each a {kind.__name__}")


def images(folder: str, *stems: str) -> list[str]:
    """Lists the outputs of some figures, each as PNG and as PDF."""
    return [f"{folder}/{stem}.{kind}" for stem in stems for kind in ("png", "pdf")]


def _check_name(kind: str, name: str) -> None:
    if not re.fullmatch("[a-z][a-z0-9_]*", name):
        raise ValueError(f"a {kind}'s name has small letters, digits and underscores, not {name!r}")
