"""Lists the family's figures and tables, and what each shows. Imports nothing heavy."""

import re
from collections.abc import Collection, Iterable
from typing import NamedTuple

from genbounds.engine.planning.family import images
from genbounds.families.sgd.quantities import EXACT, WITH_REAL_NOISE, exact_name

EMPIRICAL = ("wang_mao", "neu_isotropic", "omniscient")
POPULATION = ("wang_mao_pop", "neu_isotropic_pop", "omniscient")
WITH_EXACT = (*EMPIRICAL, *map(exact_name, WITH_REAL_NOISE))
BUILT_IN = {*EMPIRICAL, *POPULATION, *EXACT}

TABLES = ("bounds.csv", "splits.csv")
NOISE = "noise.csv"
SNAPSHOTS = "snapshots.csv"
TABLE_1 = ("table_1.md", "table_1.csv", "table_1.tex")
CLAIMS = "claims.md"
FINDING = ("finding.md", "finding.csv", "finding.png", "finding.pdf")


class Figure(NamedTuple):
    name: str
    kind: str
    """grid, sweeps, scaling or schematic; or `other`, whose form follows what is swept."""
    caption: str
    sweeps: tuple[str, ...] = ()
    """The sweeps that it shows, each as `experiment/sweep`."""
    bounds: tuple[str, ...] = EMPIRICAL

    @property
    def outputs(self) -> list[str]:
        """The figure's files. One that is not the paper's also has a table of its points."""
        table = [f"figures/{self.name}.csv"] if self.kind == "other" else []
        return images("figures", self.name) + table


def _sweeps_of(experiment: str, *sweeps: str) -> tuple[str, ...]:
    return tuple(f"{experiment}/{sweep}" for sweep in sweeps)


_CIFAR10 = _sweeps_of("cifar10", "data_usage", "label_noise", "width", "depth", "weight_decay")
_MNIST = _sweeps_of("mnist", "label_noise", "width", "weight_decay")
_SCALE = _sweeps_of("mnist", "weight_scale")
_GRID_CAPTIONS = {
    "wang_mao": "Proposition 1 (Wang and Mao)",
    "neu_isotropic": "Proposition 2 (Neu et al., isotropic)",
    "omniscient": "Theorem 2 (omniscient)",
    "wang_mao_pop": "Proposition 1 with the population Hessian",
    "neu_isotropic_pop": "Proposition 2 with the population Hessian",
}


def _grid(number: str, experiment: str, bound: str) -> Figure:
    caption = f"{_GRID_CAPTIONS[bound]} and its terms against batch size and learning rate"
    return Figure(f"figure_{number}", "grid", caption, _sweeps_of(experiment, "grid"), (bound,))


_ONE_AT_A_TIME = "The gap and the approximated bounds as one hyperparameter varies"
PAPER = (
    _grid("1", "cifar10", "wang_mao"),
    Figure("figure_2", "schematic", "Why shifting the weights can tighten the bound"),
    _grid("3", "cifar10", "omniscient"),
    Figure("figure_4", "sweeps", _ONE_AT_A_TIME, _CIFAR10),
    _grid("c1", "cifar10", "neu_isotropic"),
    _grid("c2", "mnist", "wang_mao"),
    _grid("c3", "mnist", "neu_isotropic"),
    _grid("c4", "mnist", "omniscient"),
    Figure("figure_c5", "sweeps", _ONE_AT_A_TIME, _MNIST),
    _grid("c6", "cifar10", "wang_mao_pop"),
    _grid("c7", "cifar10", "neu_isotropic_pop"),
    Figure(
        "figure_c8",
        "sweeps",
        f"{_ONE_AT_A_TIME}, with population Hessians in the baselines",
        _CIFAR10 + _MNIST + _SCALE,
        POPULATION,
    ),
    Figure(
        "figure_c9",
        "scaling",
        "The gap and the bounds as the trained weights are scaled",
        _SCALE,
        WITH_EXACT,
    ),
)


def figures(sweeps: Collection[str], further_bounds: Iterable[str] = ()) -> list[Figure]:
    """Lists the paper's figures that these sweeps support, and one for each remaining sweep.

    Further bounds join the figures of several bounds, so with them a grid gets such a figure.
    """
    further = tuple(further_bounds)
    found = []
    shown: set[str] = set()
    for figure in PAPER:
        present = tuple(sweep for sweep in figure.sweeps if sweep in sweeps)
        is_grid = figure.kind == "grid"
        if present or not figure.sweeps:
            bounds = figure.bounds + (() if is_grid else further)
            found.append(figure._replace(sweeps=present, bounds=bounds))
        if not (further and is_grid):
            shown.update(present)
    experiments = [sweep.partition("/")[0] for sweep in sweeps]
    for sweep, experiment in zip(sweeps, experiments, strict=True):
        is_spare_base = sweep.endswith("/base") and experiments.count(experiment) > 1
        if sweep not in shown and not is_spare_base:
            name = f"figure_{sweep.replace('/', '_')}"
            bounds = WITH_EXACT + further
            found.append(Figure(name, "other", "The gap and the bounds", (sweep,), bounds))
    return found


def is_paper_study(preset: str, drawn: Iterable[Figure]) -> bool:
    """Whether a study starts from one of the paper's presets, and has kept one of its sweeps."""
    return preset != "custom" and any(one.sweeps and one.kind != "other" for one in drawn)


def table_1_sweeps(sweeps: Collection[str]) -> list[str]:
    """Picks Table 1's sweeps: the paper's four of CIFAR-10, else MNIST's, else every sweep."""
    for experiment in ("cifar10", "mnist"):
        columns = _sweeps_of(experiment, "grid", "label_noise", "width", "weight_decay")
        if present := [sweep for sweep in columns if sweep in sweeps]:
            return present
    return [sweep for sweep in sweeps if not sweep.endswith("/base")] or list(sweeps)


def owner(bound: str) -> str:
    """Returns the bound that a row comes from: `mine(a=1)` for the row `mine(a=1).first`."""
    return re.sub(r"\.\w+$", "", bound)
