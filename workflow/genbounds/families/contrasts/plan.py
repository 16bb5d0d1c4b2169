"""Finds the cells that each contrast compares, and the jobs that its quantities need."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from genbounds.core.errors import InputError, suggest
from genbounds.core.settings.base import Name, Settings, Values
from genbounds.engine.cache.job import Job
from genbounds.engine.planning.family import Family, Target, images
from genbounds.engine.planning.planner import Planner
from genbounds.families.sgd.experiment_link import experiment_cells
from genbounds.report.quantities import Quantity


class Contrast(Settings):
    """One entry under `contrasts`."""

    experiment: Name | None = None
    """The experiment whose cells are compared. It may be left out if the study has only one."""
    sweep: Name | None = None
    """The sweep whose cells are compared. It may be left out if the experiment has only one."""
    across: str = "arm"
    """The swept setting whose values are compared, if the sweep has no arms."""
    baseline: str | None = None
    """The arm, or the value of that setting, from which the differences are taken. By default,
    the first."""
    quantities: Values[str] = ("gap",)
    """The names of the numbers to compare."""


@dataclass(frozen=True)
class Source:
    """A function that yields some of a contrast's numbers, with the contents that it reads."""

    function: Any
    contents: Any
    quantities: Sequence[Quantity]


@dataclass(frozen=True)
class Compared:
    """The contents of a contrast's target."""

    name: str
    across: str
    baseline: Any
    quantities: Sequence[str]
    cells: Mapping[str, Mapping[str, Any]]
    """The values of the swept settings, by each cell's id."""
    sources: Sequence[Source]


def plan(planner: Planner, contrasts: Mapping[str, Contrast]) -> Iterator[Target]:
    targets = [_target(planner, name, contrast) for name, contrast in contrasts.items()]
    yield from targets
    reads_numbers = any(target.reads_numbers for target in targets)
    yield Target("contrasts", includes=[one.name for one in targets], reads_numbers=reads_numbers)


def _target(planner: Planner, name: str, contrast: Contrast) -> Target:
    where = f"contrasts.{name}"
    experiments = planner.study.experiments
    experiment = _choose(contrast.experiment, experiments, f"{where}.experiment")
    sweep = _choose(contrast.sweep, experiments[experiment].sweeps, f"{where}.sweep")
    place = f"{experiment}/{sweep}"
    cells = {c.cell_id: c.places[place] for c in experiment_cells(planner) if place in c.places}
    swept = [setting for setting in next(iter(cells.values())) if setting != "seed"]
    across = _choose(
        "arm" if contrast.across == "arms" else contrast.across, swept, f"{where}.across"
    )
    values = list(dict.fromkeys(labels[across] for labels in cells.values()))
    baseline = _choose(contrast.baseline or str(values[0]), values, f"{where}.baseline")

    offering = [target for target in planner.targets() if target.narrowed]
    offered = [quantity.name for target in offering for quantity in target.offers]
    known = [*offered, *planner.plugin_quantities()]
    wanted = [_alias(one) for one in contrast.quantities]
    names = {_choose(re.split(r"[.(]", one)[0], known, f"{where}.quantities") for one in wanted}
    reads: list[Job] = []
    sources = []
    for target in offering:
        if target.narrowed and names & {quantity.name for quantity in target.offers}:
            part = target.narrowed(names, cells)
            reads += part.reads
            sources.append(Source(part.numbers, part.contents, target.offers))
    return Target(
        f"contrast_{name}",
        reads=reads,
        contents=Compared(name, across, baseline, list(dict.fromkeys(wanted)), cells, sources),
        caption=f"Contrast: {name.replace('_', ' ')}",
        outputs=[
            *(f"contrasts/{name}.{kind}" for kind in ("csv", "md", "tex")),
            *images("contrasts", name),
        ],
        draw="genbounds.families.contrasts.targets:draw",
        reads_numbers=not names <= {*offered},
        leads=2,
    )


def _alias(quantity: str) -> str:
    return {"cross_gap": "gap"}.get(quantity.lower(), quantity.lower())


def _choose(given: str | None, options: Any, where: str) -> Any:
    """Finds the option that matches `given` in any letter case or as a number, or the only one."""
    options = list(options)
    if given is None and len(options) == 1:
        return options[0]
    for option in options:
        if given is not None and _normalised(option) == _normalised(given):
            return option
    if not options:
        raise InputError(f"{where}: there is none to choose; a contrast needs a sweep to compare")
    names = list(map(str, options))
    problem = f"unknown {given!r}; {suggest(given, names)}" if given else "is needed"
    raise InputError(f"{where}: {problem}" + ("" if given else f"; choose from {', '.join(names)}"))


def _normalised(value: Any) -> float | str:
    try:
        return float(str(value))
    except ValueError:
        return str(value).casefold()


FAMILY = Family(dict[Name, Contrast], plan, usual_targets=["contrasts"], always_made=["contrasts"])
