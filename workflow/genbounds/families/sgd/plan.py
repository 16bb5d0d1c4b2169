"""Plans the family's targets: expands the experiments into cells, and assigns them to figures."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from genbounds.core.errors import InputError
from genbounds.core.settings.problem import TITLES
from genbounds.engine.cache import record_files
from genbounds.engine.cache.job import Job
from genbounds.engine.cache.summaries import FOLDER, OUTLINE
from genbounds.engine.planning.family import Family, Target, images
from genbounds.engine.planning.graph import NamedCell
from genbounds.engine.planning.planner import Planner
from genbounds.families.sgd import catalogue, jobs
from genbounds.families.sgd.cell_settings import Cell, Experiments
from genbounds.families.sgd.jobs import CellJobs
from genbounds.families.sgd.quantities import BY_NAME, MODEL_MEASUREMENTS, QUANTITIES
from genbounds.families.sgd.settings import SELF_CERTIFIED
from genbounds.families.sgd.summaries.lookup import SUMMARY, Summaries, outline_of
from genbounds.report.quantities import Quantity

WRITERS = "genbounds.families.sgd.targets"
MEASUREMENTS = ("gap", "hold_out")


@dataclass(frozen=True)
class Shown:
    """The contents of one of the family's targets."""

    cells: Sequence[CellJobs]
    figure: catalogue.Figure | None = None
    audited: dict[str, CellJobs] = field(default_factory=dict)
    """Each experiment's base cell."""
    snapshots: Sequence[CellJobs] = ()


class Cells:
    """A study's cells, each once, with all their jobs."""

    def __init__(self, planner: Planner, study: Experiments) -> None:
        self._planner = planner
        self._study = study
        self._own_bounds = {
            variant: (
                bound,
                planner.function(bound.function, f"bounds.{name}", bound.depends_on),
                arguments,
            )
            for name, bound in study.bounds.items()
            for variant, arguments in bound.variants(name).items()
        }
        heuristics = [SELF_CERTIFIED] if study.self_certified else []
        if taken := study.bounds.keys() & {*catalogue.BUILT_IN, *heuristics, *MEASUREMENTS}:
            raise InputError(f"bounds.{min(taken)}: that name is taken by a built-in result")
        self.further_bounds = [*self._own_bounds, *heuristics]
        self.summaries = Summaries(planner)
        self.by_id: dict[str, CellJobs] = {}
        self.sweeps: dict[str, list[str]] = {}
        """The ids of each sweep's cells, in order."""
        self._where: dict[str, str] = {}
        """Each cell's experiment, as messages name it."""
        for name in study.experiments:
            self._add_experiment(name)

    def in_sweeps(self, sweeps: Iterable[str]) -> list[CellJobs]:
        wanted = set(sweeps)
        return [cell for cell in self.by_id.values() if wanted.intersection(cell.sweeps)]

    def alone(self, cell: Cell, where: str) -> CellJobs:
        """Plans a cell that is in no sweep."""
        planner = self._planner.in_group(where)
        return self._completed(jobs.cell_jobs(planner, cell, where), where)

    def snapshots(self) -> list[CellJobs]:
        """Plans a cell for each snapshot, with the trainings and sweeps of its source cell."""
        found = []
        for cell in self.by_id.values():
            where = self._where[cell.cell_id]
            for epoch in cell.cell.snapshots or ():
                if epoch == cell.cell.epochs:
                    found.append(cell)
                    continue
                settings = cell.cell.model_copy(update={"epoch": epoch})
                found.append(
                    replace(self.alone(settings, where), sweeps=cell.sweeps, places=cell.places)
                )
        return found

    def named(self) -> dict[str, list[NamedCell]]:
        """Lists each sweep's cells, each named by all the settings that its sweeps vary."""
        named = {}
        for cell_id, cell in self.by_id.items():
            experiment = cell.sweeps[0].partition("/")[0]
            settings = cell.cell.coordinates() | {"arm": cell.arm}
            varied = {name: settings.get(name) for name in self._varied_in(cell.sweeps)}
            afterwards = [cell.summary] if cell.summary else []
            named[cell_id] = NamedCell("sgd", experiment, varied, cell.artifacts(), afterwards)
        return {sweep: [named[cell_id] for cell_id in ids] for sweep, ids in self.sweeps.items()}

    def _varied_in(self, sweeps: Iterable[str]) -> Iterator[str]:
        for sweep in sweeps:
            experiment, _, name = sweep.partition("/")
            yield from self._study.experiments[experiment].sweeps.get(name, ())

    def _add_experiment(self, name: str) -> None:
        experiment = self._study.experiments[name]
        where = f"experiments.{name}"
        if "base" in experiment.sweeps:
            raise InputError(f"{where}.sweeps.base: that name is taken")
        planner = self._planner.in_group(where)
        for sweep, settings, place in self._study.cells(name):
            cell = jobs.cell_jobs(planner, settings, where)
            if cell.cell_id not in self.by_id:
                self.by_id[cell.cell_id] = self._completed(cell, where)
                self._where[cell.cell_id] = where
            cell = self.by_id[cell.cell_id]
            if cell.arm and place.get("arm", cell.arm) != cell.arm:
                raise InputError(
                    f"{where}.sweeps.{sweep}: the arms {cell.arm} and {place['arm']} have the same "
                    "settings; give them one name, or change one"
                )
            if f"{name}/{sweep}" not in cell.sweeps:
                cell.places[f"{name}/{sweep}"] = place
                cell.sweeps.append(f"{name}/{sweep}")
                self.sweeps.setdefault(f"{name}/{sweep}", []).append(cell.cell_id)
            if sweep == "grid":
                cell.min_accuracy = experiment.min_accuracy

    def _completed(self, cell: CellJobs, where: str) -> CellJobs:
        """Adds the rest of an experiment cell's jobs, up to its summary."""
        planner = self._planner.in_group(where)
        cell.cross_losses = jobs.cross_losses(planner, cell)
        cell.real_noise = jobs.real_noise(planner, cell)
        if self._study.shaped_noise:
            cell.shaped_noise = jobs.shaped_noise(planner, cell, where)
        for name, (bound, file, arguments) in self._own_bounds.items():
            cell.user_bounds[name] = jobs.user_bound(planner, cell, file, arguments)
            cell.own_bounds[name] = bound
        if self._study.self_certified:
            cell.self_certified = jobs.self_certified(planner, cell, where)
        self.summaries.plan(cell)
        return cell


def plan(planner: Planner, study: Experiments) -> Iterator[Target]:
    planner.reserve(study.count_trainings())
    cells = Cells(planner, study)
    every_cell = list(cells.by_id.values())
    summaries = [cell.summary for cell in every_cell if cell.summary]

    drawn = catalogue.figures(list(cells.sweeps), cells.further_bounds)
    is_the_papers = catalogue.is_paper_study(study.preset, drawn)
    figures = list(_figures(cells, drawn, is_the_papers))
    if every_cell:
        figures += _tables(cells, is_the_papers)
    yield from figures
    # The schematic is the paper's, and has no place among the figures of a custom study.
    names = [one.name for one in figures if one.name != "figure_2" or study.preset != "custom"]
    yield Target("figures", summaries, includes=names)
    yield Target("summaries", summaries)
    if every_cell:
        yield from _further_targets(planner, study, cells)
        outline = outline_of(study, every_cell, cells.sweeps)
        path = planner.folder / FOLDER / OUTLINE
        planner.at_start(partial(record_files.write, path, outline))

    planner.name_cells(cells.named())
    _prioritise(planner, every_cell)
    for notice in cells.summaries.notices():
        planner.notice(notice)


def _prioritise(planner: Planner, cells: Sequence[CellJobs]) -> None:
    """Finishes one cell before the next, so that an unfinished run answers as much as it can.

    The bases go first, then the grids, then the rest.
    """

    def urgency(cell: CellJobs) -> list[bool]:
        kinds = {sweep.partition("/")[2] for sweep in cell.sweeps}
        return ["base" not in kinds, not kinds & {"base", "grid"}]

    for position, cell in enumerate(sorted(cells, key=urgency)):
        planner.prioritise([*cell.trainings, *cell.artifacts()], len(cells) - position)


def _figures(
    cells: Cells, figures: Sequence[catalogue.Figure], is_the_papers: bool
) -> Iterator[Target]:
    """Yields the figure targets. The user's sweeps lead the report, except in the paper's study."""
    names = set()
    for figure in figures:
        if figure.name in names:
            raise InputError(f"two sweeps would both be drawn as {figure.name}; rename one")
        names.add(figure.name)
        in_figure = cells.in_sweeps(figure.sweeps)
        if figure.kind == "grid":
            in_figure = [_for_one_bound(cell, "omniscient" in figure.bounds) for cell in in_figure]
        shown = Shown(in_figure, figure)
        experiments = dict.fromkeys(sweep.partition("/")[0] for sweep in figure.sweeps)
        subject = " and ".join(TITLES.get(one, one) for one in experiments)
        caption = f"{subject}: {figure.caption}" if subject else figure.caption
        target = _target(figure.name, caption, figure.outputs, shown, "figure")
        yield replace(target, leads=int(figure.kind == "other" and not is_the_papers))


def _tables(cells: Cells, is_the_papers: bool) -> Iterator[Target]:
    in_table_1 = Shown(cells.in_sweeps(catalogue.table_1_sweeps(list(cells.sweeps))))
    caption = "The optimal noise variance of each bound"
    yield _target("table_1", caption, catalogue.TABLE_1, in_table_1, "table_1")

    snapshots = cells.snapshots()
    outputs = [*catalogue.TABLES, catalogue.NOISE]
    if snapshots:
        outputs.append(catalogue.SNAPSHOTS)
    every_cell = Shown(list(cells.by_id.values()), snapshots=snapshots)
    tables = _target("tables", "Every bound of every cell", outputs, every_cell, "tables")
    own = [Quantity(name.partition("(")[0], "", "expected", "") for name in cells.further_bounds]
    offers = [*MODEL_MEASUREMENTS, *QUANTITIES, *(one for one in own if one.name not in BY_NAME)]
    narrowed = partial(_narrowed, every_cell.cells)
    yield replace(tables, numbers=f"{WRITERS}:numbers", offers=offers, narrowed=narrowed)
    caption = "Theorem 2 beside the earlier bounds"
    finding = _target("finding", caption, catalogue.FINDING, Shown(every_cell.cells), "finding")
    yield replace(finding, leads=int(is_the_papers))
    if snapshots:
        name = "figure_snapshots"
        caption = "The gap and the bounds along training"
        yield _target(name, caption, images("figures", name), Shown([], snapshots=snapshots), name)


def _further_targets(planner: Planner, study: Experiments, cells: Cells) -> Iterator[Target]:
    caption = "A verdict on each of the paper's claims"
    yield _target("claims", caption, [catalogue.CLAIMS], Shown([*cells.by_id.values()]), "claims")

    single = Shown([cells.alone(study.single_cell(), "cell")])
    yield _target("cell", "One cell's bounds", ["cell.csv", "cell_splits.csv"], single, "tables")

    audited = {}
    for name in study.experiments:
        (base,) = cells.in_sweeps([f"{name}/base"])
        audited[name] = replace(
            base,
            audits=jobs.audits(planner, base),
            roundings=jobs.roundings(planner, base),
            given_summary=None,  # the audit needs the weights, which a summary does not hold
        )
    with_bases = cells.by_id | {base.cell_id: base for base in audited.values()}
    outputs = ["audit.csv", "audit.md", *images("figures", "audit")]
    shown = Shown(list(with_bases.values()), audited=audited)
    audit = _target("audit", "How far each bound can be trusted", outputs, shown, "audit")

    name = "figure_noise"
    bases = Shown(cells.in_sweeps(f"{experiment}/base" for experiment in study.experiments))
    yield _target(name, "The bounds against the noise", images("figures", "noise"), bases, name)
    yield replace(audit, includes=["tables", name])


def _target(name: str, caption: str, outputs: Sequence[str], shown: Shown, writer: str) -> Target:
    cells = [*shown.cells, *shown.snapshots]
    reads: list[Job] = [job for cell in cells for job in cell.artifacts()]
    reads += [cell.summary for cell in cells if cell.summary]
    return Target(name, reads, shown, caption, outputs, f"{WRITERS}:{writer}")


def _for_one_bound(cell: CellJobs, needs_solves: bool) -> CellJobs:
    """Keeps the jobs that a figure of one built-in bound needs. Only a whole cell has a summary."""
    if needs_solves and not (cell.further_bounds() or cell.shaped_noise):
        return cell
    return jobs.only_for(cell, ["omniscient_exact"] if needs_solves else [])


def _narrowed(cells: Sequence[CellJobs], names: Collection[str], ids: Collection[str]) -> Target:
    kept = [jobs.only_for(cell, names) for cell in cells if cell.cell_id in ids]
    reads = [job for cell in kept for job in cell.artifacts()]
    return Target("tables", reads, Shown(kept), numbers=f"{WRITERS}:numbers_and_measurements")


FAMILY = Family(
    Experiments,
    plan,
    stages=[*jobs.STAGES, SUMMARY],
    quantities=QUANTITIES,
    usual_targets=[
        *(figure.name for figure in catalogue.PAPER),
        *("table_1", "tables", "cell", "claims", "audit", "figure_noise", "finding"),
    ],
    default_targets=["figures", "claims"],
    is_top_level=True,
    title="The SGD bounds",
)
