"""A study: a preset with the user's changes, checked and expanded into cells."""

import itertools
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from genbounds.config.cell import Cell, TradeOffs
from genbounds.config.checking import check
from genbounds.config.extensions import Extensions, Rates
from genbounds.config.langevin import Langevin
from genbounds.config.types import Count, Fraction, Name, NonNegative, Settings, Values, Whole, Word
from genbounds.errors import InputError, suggest

MAX_TRAININGS = 10_000
"""Of (cell, split) pairs and SGLD runs. The paper preset has about a tenth of this."""

Preset = Word[Literal["paper", "workstation", "laptop", "demo", "custom"]]


def _device(name: str) -> str:
    kind, colon, index = name.partition(":")
    if name not in ("auto", "cpu", "cuda") and not (kind == "cuda" and colon and index.isdecimal()):
        raise ValueError(f"cannot run on {name!r}; choose from auto, cpu, cuda and cuda:N")
    return name


def _no_braces(folder: Path) -> Path:
    if set("{}") & set(str(folder)):
        raise ValueError("cannot contain braces, which Snakemake takes for wildcards")
    return folder


def _listed_folders(value: Any) -> Any:
    """Takes a lone folder for a list. Its name may hold a comma."""
    return [value] if isinstance(value, str | Path) else value


Folder = Annotated[Path, AfterValidator(Path.expanduser)]
Folders = Annotated[tuple[Folder, ...], BeforeValidator(_listed_folders)]


class Runtime(Settings):
    """Where and how jobs run. None of this enters a cache key."""

    data_dir: Folder = Path("data")
    results_dir: Annotated[Folder, AfterValidator(_no_braces)] = Path("results")
    device: Word[Annotated[str, AfterValidator(_device)]] = "auto"
    jobs_per_gpu: Count = 1
    keep_solutions: bool = True
    checkpoint_seconds: NonNegative = 30


class Experiment(Settings):
    base: dict[str, Any] = Field(default={})
    sweeps: dict[Name, dict[str, Values[Any]]] = Field(default={})
    min_accuracy: Fraction = 0


class Study(Runtime, TradeOffs):
    preset: Preset = "paper"
    note: str = ""
    seed: Annotated[Whole, Field(ge=0)] = 0
    default_targets: Values[Name] = ("figures", "claims")
    experiments: dict[Name, Experiment] = Field(default={})
    bounds: dict[Name, str] = Field(default={})
    self_certified: bool = False
    summaries: Folders = ()
    sgld: dict[Name, dict[str, Any]] = Field(default={})
    extensions: Extensions | None = None
    cell: dict[str, Any] = Field(default={})

    def check_size(self) -> None:
        """Counts the trainings without listing them."""
        total = sum(setting.runs * setting.inner_runs for setting in self.langevins().values())
        for name, experiment in self.experiments.items():
            sweeps = experiment.sweeps.values()
            cells = 1 + sum(math.prod(map(len, sweep.values())) for sweep in sweeps)
            total += cells * self.base_cell(name).splits
        if self.extensions:
            total += (self.extensions.indices + 6) * self._cell(
                self.extensions.base, "extensions.base"
            ).splits
        if total > MAX_TRAININGS:
            raise InputError(
                f"the sweeps and runs come to {total:,} trainings, and the limit is "
                f"{MAX_TRAININGS:,}; divide the study into several that share a results_dir"
            )

    def _cell(self, settings: Mapping[str, Any], where: str) -> Cell:
        return check(Cell, {"seed": self.seed, "lambdas": self.lambdas, **settings}, where)

    def base_cell(self, experiment: str) -> Cell:
        return self._varied(experiment, {}, f"experiments.{experiment}.base")

    def cells(self, experiment: str) -> Iterator[tuple[str, Cell]]:
        """An experiment's cells, each with its sweep. A sweep is the product of its lists."""
        yield "base", self.base_cell(experiment)
        for name, sweep in self.experiments[experiment].sweeps.items():
            for values in itertools.product(*sweep.values()):
                changes = dict(zip(sweep, values, strict=True))
                yield (
                    name,
                    self._varied(experiment, changes, f"experiments.{experiment}.sweeps.{name}"),
                )

    def single_cell(self) -> Cell:
        """The cell of the target `cell`: an experiment's base, with the changes under `cell`."""
        changes = dict(self.cell)
        name = str(changes.pop("experiment", next(iter(self.experiments), ""))).lower()
        if name not in self.experiments:
            raise InputError(
                f"cell.experiment: unknown {name!r}; {suggest(name, self.experiments)}"
            )
        return self._varied(name, changes, "cell")

    def langevins(self) -> dict[str, Langevin]:
        return {
            name: check(Langevin, {"seed": self.seed, **settings}, f"sgld.{name}")
            for name, settings in self.sgld.items()
        }

    def corollary_cells(self, extensions: Extensions) -> dict[str, list[Cell]]:
        return {
            name: [self._cell(extensions.base | changes, "extensions.base") for changes in variants]
            for name, variants in extensions.variants().items()
        }

    def rates(self, extensions: Extensions) -> Rates:
        return check(Rates, {"seed": self.seed, **extensions.rates}, "extensions.rates")

    def _varied(self, experiment: str, changes: dict[str, Any], where: str) -> Cell:
        settings = dict(self.experiments[experiment].base)
        for name, value in changes.items():
            if name.startswith("model_args."):
                argument = name.removeprefix("model_args.")
                settings["model_args"] = settings.get("model_args", {}) | {argument: value}
            else:
                settings[name] = value
        if reserved := {"design", "index", "lambdas"} & {*settings}:
            raise InputError(f"{where}.{min(reserved)}: cannot be set in an experiment")
        return self._cell(settings, where)
