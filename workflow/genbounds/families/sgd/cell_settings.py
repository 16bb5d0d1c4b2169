"""The settings of a cell, grouped by the first stage that they change, and of a study's cells."""

import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from genbounds.core.errors import InputError, suggest
from genbounds.core.settings.base import (
    Count,
    Fraction,
    Name,
    Paths,
    Positive,
    Settings,
    Values,
    ValueSet,
    Word,
    check,
)
from genbounds.core.settings.problem import Arguments
from genbounds.core.settings.training import TARGETS, TraceSettings, Training
from genbounds.engine.config.study import Study
from genbounds.families.sgd.settings import Buffers, Draws, Estimation, SolveSettings
from genbounds.report.quantities import Kind

Lambdas = Annotated[ValueSet[Annotated[Positive, Field(le=1e15)]], Field(max_length=100)]

MAX_VARIANTS = 100


class Evaluation(Settings):
    weight_scale: Positive = 1.0
    """A factor by which the trained weights are multiplied before they are evaluated."""
    loss: Word[Literal["capped", "filtered"]] = "capped"
    """`capped`, or `filtered`, which counts the loss only of the examples that are classified
    correctly."""
    loss_cap: Positive | None = None
    """The largest loss that one example can have. For a cross-entropy it is 12 ln(classes) by
    default; other losses need a value."""
    epoch: Count | None = None
    """The epoch of the snapshot that is measured. None for the end of the training."""


class TradeOffs(Settings):
    lambdas: Lambdas = (1.0, 1e3, 1e9)
    """The values of Theorem 2's parameter λ. The figures of a grid show the largest."""


class Cell(Training, Evaluation, TradeOffs, Estimation):
    """The settings behind one group of rows in bounds.csv."""

    @model_validator(mode="after")
    def _has_a_bounded_loss(self) -> Self:
        if self.loss_cap is None and TARGETS.get(self.criterion, "numbers") == "numbers":
            raise ValueError(f"the criterion {self.criterion} needs a loss_cap, as the bounds do")
        return self


DEFAULTS = Cell.model_construct().coordinates()
"""A cell's default settings, which fill in those that are newer than a summary."""


class ScoreSettings(Training, Evaluation):
    """What a trained model's outputs and losses depend on."""


class HessianTraceSettings(ScoreSettings, TraceSettings):
    """What the losses and traces at the trained weights depend on."""


class UserBoundSettings(HessianTraceSettings):
    """What one of the user's bounds depends on."""

    bound_args: Arguments = Field(default={})


class IhvpSettings(HessianTraceSettings, SolveSettings, TradeOffs):
    """What Theorem 2's perturbation depends on."""


class BoundSettings(IhvpSettings, Buffers):
    """What the losses and traces at the perturbed weights depend on."""


class ShapedNoiseSettings(HessianTraceSettings, Draws):
    """What the losses under shaped noise depend on."""


class RealNoiseSettings(BoundSettings, Draws):
    """What the losses under real noise depend on. `absolute` moves the paper's scale of it."""

    absolute: bool = False


def _one_value_for_each_arm(sweep: Any) -> Any:
    """Turns a sweep's `arms` into its first list, whose values are [name, settings] pairs."""
    if isinstance(sweep, dict) and "arm" in sweep:
        raise ValueError("unknown key 'arm'; did you mean 'arms'?")
    if not (isinstance(sweep, dict) and "arms" in sweep):
        return sweep
    arms = sweep["arms"]
    if not (isinstance(arms, dict) and arms and all(isinstance(a, dict) for a in arms.values())):
        raise ValueError("arms must give each arm's settings under its name, as in SGD: {lr: 0.1}")
    others = {name: values for name, values in sweep.items() if name != "arms"}
    for name, settings in arms.items():
        if str(name).casefold() in ("", "none", "null", "na", "n/a", "nan"):
            raise ValueError(f"pandas would read the arm {name!r} as a missing value; rename it")
        if both := settings.keys() & others.keys():
            raise ValueError(f"{min(both)} is both swept and set by the arm {name}; keep one")
    return {"arm": [[name, settings] for name, settings in arms.items()], **others}


Sweep = Annotated[dict[str, Values[Any]], BeforeValidator(_one_value_for_each_arm)]


class Experiment(Settings):
    base: dict[str, Any] = Field(default={})
    """The settings of the base cell."""
    sweeps: dict[Name, Sweep] = Field(default={})
    """Each sweep lists values for one or more settings, and has a cell for every combination.
    Under `arms`, it may also have named groups of settings."""
    min_accuracy: Fraction = 0
    """Cells of the sweep named `grid` whose training accuracy is lower are left out of its figures
    and of Table 1."""


class OwnBound(Settings):
    """One entry under `bounds`. A plain string is taken as its `function`."""

    function: str
    """Your function, as `file.py:function`."""
    args: Arguments = Field(default={})
    """Its keyword arguments. A list is swept."""
    depends_on: Paths = ()
    """As the study's `depends_on`, but only for this bound."""
    label: str = ""
    """Its name in figures."""
    units: str = ""
    """Its units, if they are not those of the loss."""
    kind: Word[Kind] | None = None
    """`expected` for a bound, or `measure` for a number that promises nothing."""

    @model_validator(mode="before")
    @classmethod
    def _from_function(cls, given: Any) -> Any:
        return {"function": given} if isinstance(given, str) else given

    def variants(self, name: str) -> dict[str, dict[str, Any]]:
        """Returns each combination of arguments, by the name of its rows. A list is swept."""
        swept = {k: values for k, values in self.args.items() if isinstance(values, list)}
        if not 0 < math.prod(map(len, swept.values())) <= MAX_VARIANTS:
            raise InputError(f"bounds.{name}.args: may have 1 to {MAX_VARIANTS} combinations")
        variants = {}
        for values in itertools.product(*swept.values()):
            chosen = dict(zip(swept, values, strict=True))
            text = ", ".join(f"{argument}={value!r}" for argument, value in chosen.items())
            variants[f"{name}({text})" if swept else name] = self.args | chosen
        return variants


class Experiments(TradeOffs, Study):
    """The family's keys, which are at the top level of a study."""

    experiments: dict[Name, Experiment] = Field(default={})
    """The experiments on the SGD bounds, by name."""
    bounds: dict[Name, OwnBound] = Field(default={})
    """Your own bounds, by name."""
    self_certified: bool = False
    """Adds the authors' variant of Theorem 2 that reads no held-out data. It is a heuristic, and
    can fall below the gap."""
    shaped_noise: bool = False
    """Adds Proposition 2 with noise that is shaped by the curvature, as the rows `neu_shaped_exact`
    and `neu_shaped_exact_error`. It trains nothing, and needs at least three splits."""
    cell: dict[str, Any] = Field(default={})
    """What the target `cell` computes: the name of an `experiment`, and changes to its base."""

    def count_trainings(self) -> int:
        """Counts the trainings without listing the cells, of which there may be too many."""
        total = 0
        for name, experiment in self.experiments.items():
            sizes = [math.prod(map(len, sweep.values())) for sweep in experiment.sweeps.values()]
            total += (1 + sum(sizes)) * self.base_cell(name).splits
        return total

    def cell_with(self, settings: Mapping[str, Any], where: str) -> Cell:
        """Validates the settings as a cell with the study's seed and λ."""
        if "epoch" in settings:  # only the cell of a snapshot has one
            raise InputError(f"{where}.epoch: unknown key; did you mean 'epochs'?")
        for key in settings.keys() & type(self).model_fields.keys() - Cell.model_fields.keys():
            raise InputError(f"{where}.{key}: belongs at the top level of the study file")
        return check(Cell, {"seed": self.seed, "lambdas": self.lambdas, **settings}, where)

    def base_cell(self, experiment: str) -> Cell:
        return self._varied(experiment, {}, f"experiments.{experiment}.base")

    def cells(self, experiment: str) -> Iterator[tuple[str, Cell, dict[str, Any]]]:
        """Yields an experiment's cells, each with its sweep and its values of the swept settings.

        A sweep is the product of its lists.
        """
        yield "base", self.base_cell(experiment), {}
        for name, sweep in self.experiments[experiment].sweeps.items():
            where = f"experiments.{experiment}.sweeps.{name}"
            for values in itertools.product(*sweep.values()):
                changes = dict(zip(sweep, values, strict=True))
                arm, of_arm = changes.pop("arm", ("", {}))
                place = f"{where}.arms.{arm}" if arm else where
                cell = self._varied(experiment, changes, place, of_arm)
                typed = cell.coordinates() | {"arm": arm}
                yield (
                    name,
                    cell,
                    {setting: typed.get(setting, str(changes.get(setting))) for setting in sweep},
                )

    def single_cell(self) -> Cell:
        """Returns the target `cell`'s settings: an experiment's base with the given changes."""
        changes = dict(self.cell)
        name = str(changes.pop("experiment", next(iter(self.experiments), ""))).lower()
        if name not in self.experiments:
            raise InputError(
                f"cell.experiment: unknown {name!r}; {suggest(name, self.experiments)}"
            )
        return self._varied(name, changes, "cell")

    def _varied(
        self, experiment: str, changes: dict[str, Any], where: str, arm: Mapping[str, Any] = {}
    ) -> Cell:
        """Applies an arm and a sweep's changes to an experiment's base.

        An arm with its own model, optimiser or schedule drops the base's arguments for it.
        """
        settings = dict(self.experiments[experiment].base)
        for name in {"model", "optimizer", "schedule"}.intersection(arm):
            if arm[name] != settings.get(name):
                settings.pop(f"{name}_args", None)
        for name, value in (*arm.items(), *changes.items()):
            group, dot, argument = name.partition(".")
            if dot and group.endswith("_args"):
                settings[group] = settings.get(group, {}) | {argument: value}
            else:
                settings[name] = value
        if reserved := {"design", "index", "lambdas"} & {*settings}:
            raise InputError(f"{where}.{min(reserved)}: cannot be set in an experiment")
        return self.cell_with(settings, where)
