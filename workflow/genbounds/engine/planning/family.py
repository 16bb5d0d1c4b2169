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
    """A job gets only the settings that this class has, and they enter its key."""
    run: Function
    """`run(job, device)` ends with `job.write(...)`."""
    cost: Cost | Callable[[Any], Cost] = field(default_factory=Cost)
    """Of one job, or a function of its settings."""
    version: int = 1
    """Raise it when the stage's numbers change. Later stages follow through their keys."""
    check: Function | None = None
    """`check(jobs, device)` runs before any training. Of its jobs' inputs, only data exists."""
    trains: bool = False
    """Its jobs wait for every check of the user's files, and their time counts as training."""
    is_scratch: bool = False
    """Its artifacts are large, and are deleted after use unless `keep_solutions` is set."""
    parts_follow_settings: bool = False
    """Its settings decide which parts of earlier stages it reads, so its key need not list them."""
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
    """`draw(report)` writes `report.paths`. It may return a headline for the end of the run."""
    numbers: Function | None = None
    """`numbers(report)` yields the target's rows of quantities.csv, each a `Number`."""
    includes: Sequence[str] = ()
    """The names of other targets."""
    reads_numbers: bool = False
    """It is made after the numbers of every family, and only if the study has some."""
    leads: int = 0
    """Above 0, the report opens with it, the highest first. Other targets follow in groups."""
    offers: Sequence[Quantity] = ()
    narrowed: "Callable[[Collection[str], Collection[str]], Target] | None" = None
    """For a contrast. `narrowed(names, cell_ids)` gives a target whose `numbers` are those that it
    `offers`, and which reads only what the named quantities of those cells need."""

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
    """The study's."""
    paths: Sequence[Path]
    preset: str
    note: str
    numbers: Sequence[Any] = ()
    """Every family's, if the target reads them."""


@dataclass(frozen=True)
class Family:
    """A paper's bounds, with all that it takes to compute and show them."""

    settings: Any
    """The type of the value under the family's key in a study, usually a subclass of Settings."""
    plan: Callable[[Any, Any], Iterable[Target]]
    """`plan(planner, settings)` asks the planner for jobs, and gives the targets that read them."""
    stages: Sequence[Stage] = ()
    quantities: Sequence[Quantity] = ()
    usual_targets: Sequence[str] = ()
    """A study that lacks one of these says so, where Snakemake would only miss a rule."""
    default_targets: Sequence[str] = ()
    """Made if the study names none."""
    always_made: Sequence[str] = ()
    """Made beside those that the study names."""
    title: str = ""
    """The heading of its targets in the report. By default, its key."""
    is_top_level: bool = False
    """The fields of its settings are keys of the study itself."""
    needs_no_key: bool = False
    """It takes part in every study, with its default settings."""

    def __post_init__(self) -> None:
        kinds: Mapping[str, type] = {"stages": Stage, "quantities": Quantity}
        for name, kind in kinds.items():
            items = getattr(self, name)
            if not isinstance(items, Sequence) or not all(isinstance(i, kind) for i in items):
                raise TypeError(f"a family's {name} must be a list, and each a {kind.__name__}")


def _check_name(kind: str, name: str) -> None:
    if not re.fullmatch("[a-z][a-z0-9_]*", name):
        raise ValueError(f"a {kind}'s name has small letters, digits and underscores, not {name!r}")


def images(folder: str, *stems: str) -> list[str]:
    """The outputs of some figures, each as PNG and as PDF."""
    return [f"{folder}/{stem}.{kind}" for stem in stems for kind in ("png", "pdf")]
