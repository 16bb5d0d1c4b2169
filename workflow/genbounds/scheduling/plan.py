"""A study's whole plan: its cached jobs, the checks before them, and its targets."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from genbounds.cache.job import Job
from genbounds.cache.results import CellJobs, Report
from genbounds.config.cell import Cell
from genbounds.config.estimation import SELF_CERTIFIED
from genbounds.config.sources import TITLES
from genbounds.config.study import Runtime, Study
from genbounds.config.user_files import Finder
from genbounds.digest import contents_key, key
from genbounds.errors import InputError
from genbounds.report import catalogue
from genbounds.scheduling.graph import Graph
from genbounds.scheduling.summaries import Summaries, outline_of

PACKAGE = Path(__file__).parents[1]
DRAWING_CODE = (
    "report/*.py",
    "bounds/*.py",
    "summaries/summary.py",
    *(f"stages/{name}.py" for name in ("reports", "rows", "measured", "summarising", "auditing")),
    "convex/sampling.py",
)
"""Figures and tables are cheap, so they follow the bytes of the code that makes them."""
MEASUREMENTS = ("gap", "hold_out")


class Plan:
    def __init__(self, study: Study, folders: Sequence[Path]) -> None:
        """The user's files are looked for in `folders`, then in the data folder."""
        study.check_size()
        self.study, self.folder = study, study.results_dir / study.preset
        self._finder = Finder([*folders, study.data_dir])
        self.graph = Graph(
            Runtime(**{name: getattr(study, name) for name in Runtime.model_fields}), self._finder
        )
        self._code = [contents_key(f) for glob in DRAWING_CODE for f in sorted(PACKAGE.glob(glob))]
        self._trainings: dict[str, dict[str, Job]] = {}
        self._bounds = {
            name: self._finder.function(reference, f"bounds.{name}")
            for name, reference in study.bounds.items()
        }
        self._heuristics = [SELF_CERTIFIED] if study.self_certified else []
        if taken := self._bounds.keys() & {*catalogue.BUILT_IN, *self._heuristics, *MEASUREMENTS}:
            raise InputError(f"bounds.{min(taken)}: that name is taken by a built-in result")
        self.reports: dict[str, Job] = {}
        self.summaries = Summaries(study.summaries, self.folder, self.graph.runtime)
        self._members: dict[str, list[str]] = {}
        self.cells = self._experiments()
        self.outline = outline_of(study, self.cells, self._members) if self.cells else None
        self._figures_and_tables()
        self.figures = [
            name for name in self.reports if name != "figure_2" or study.preset != "custom"
        ]
        self._further_reports()
        self._sgld()
        self._extensions()
        self.checks = self._preflights()

    def _cell(self, cell: Cell, group: str, where: str) -> CellJobs:
        """A cell's trainings, traces and solves."""
        jobs = self.graph.cell(cell, where)
        self._trainings.setdefault(group, {}).update({job.key: job for job in jobs.trainings})
        return jobs

    def _complete(self, jobs: CellJobs, where: str) -> CellJobs:
        """Adds the rest of what an experiment's cell has, up to its summary."""
        jobs.cross_losses = self.graph.cross_losses(jobs)
        for name, file in self._bounds.items():
            jobs.user_bounds[name] = self.graph.user_bound(jobs, file)
        if self.study.self_certified:
            jobs.self_certified = self.graph.self_certified(jobs, where)
        self.summaries.plan(jobs)
        return jobs

    def _experiments(self) -> list[CellJobs]:
        cells: dict[str, CellJobs] = {}
        for name, experiment in self.study.experiments.items():
            where = f"experiments.{name}"
            if "base" in experiment.sweeps:
                raise InputError(f"{where}.sweeps.base: that name is taken")
            for sweep, cell in self.study.cells(name):
                jobs = self._cell(cell, name, where)
                if jobs.cell_id not in cells:
                    cells[jobs.cell_id] = self._complete(jobs, where)
                jobs = cells[jobs.cell_id]
                if f"{name}/{sweep}" not in jobs.sweeps:
                    jobs.sweeps.append(f"{name}/{sweep}")
                    self._members.setdefault(f"{name}/{sweep}", []).append(jobs.cell_id)
                if sweep == "grid":
                    jobs.min_accuracy = experiment.min_accuracy
        return list(cells.values())

    def _in(self, sweeps: Iterable[str]) -> list[CellJobs]:
        wanted = set(sweeps)
        return [jobs for jobs in self.cells if wanted.intersection(jobs.sweeps)]

    def _figures_and_tables(self) -> None:
        sweeps = list(self._members)
        for figure in catalogue.figures(sweeps, [*self._bounds, *self._heuristics]):
            cells = self._in(figure.sweeps)
            if figure.kind == "grid":
                cells = [_for_one_bound(cell, "omniscient" in figure.bounds) for cell in cells]
            self._report(figure.name, cells, figure=figure)
        if self.cells:
            self._report("table_1", self._in(catalogue.table_1_sweeps(sweeps)))
            self._report("tables", self.cells)

    def _further_reports(self) -> None:
        if not self.cells:
            return
        self._report("claims", self.cells)
        single = self._cell(self.study.single_cell(), "cell", "cell")
        self._report("cell", [self._complete(single, "cell")])
        self._audit()

    def _audit(self) -> None:
        """The audit needs each base cell's weights, for which no summary can stand."""
        cells = {cell.cell_id: cell for cell in self.cells}
        audits = {}
        for name in self.study.experiments:
            (base,) = self._in([f"{name}/base"])
            audits[name] = self.graph.audits(base)
            roundings = self.graph.roundings(base)
            cells[base.cell_id] = replace(base, roundings=roundings, given_summary=None)
        self._report("audit", list(cells.values()), audits)

    def _sgld(self) -> None:
        groups = {
            name: self.graph.langevin(settings, f"sgld.{name}")
            for name, settings in self.study.langevins().items()
        }
        if groups:
            self._trainings["sgld"] = {jobs[0].key: jobs[0] for jobs in groups.values()}
            self._report("sgld", groups=groups)

    def _extensions(self) -> None:
        if not (extensions := self.study.extensions):
            return
        cells = [
            replace(self._cell(cell, "extensions", "extensions.base"), sweeps=[name])
            for name, variants in self.study.corollary_cells(extensions).items()
            for cell in variants
        ]
        parts = range(len(catalogue.RATE_PROBLEMS))
        rates = self.graph.stage("rates", "convex", self.study.rates(extensions), parts=parts)
        self._report("extensions", cells, {"rates": rates})

    def _report(
        self,
        name: str,
        cells: Sequence[CellJobs] = (),
        groups: Mapping[str, Sequence[Job]] = {},
        figure: catalogue.Figure | None = None,
    ) -> None:
        """The job's path is a stamp named by its key: it exists while the outputs are current."""
        if name in self.reports:
            raise InputError(f"two sweeps would both be drawn as {name}; rename one")
        study, target = self.study, figure.target() if figure else catalogue.TARGETS[name]
        paths = [self.folder / output for output in target.outputs]
        report = Report(
            name, paths, target.caption, study.preset, study.note, cells, groups, figure
        )
        jobs = [job for cell in cells for job in cell.artifacts()]
        jobs += [job for group in groups.values() for job in group]
        jobs += [cell.summary for cell in cells if cell.summary]
        labels = [
            (c.cell_id, c.cell.changed(), c.sweeps, c.min_accuracy, [*c.further_bounds()])
            for c in cells
        ]
        given = [self.summaries.digest(cell.given_summary) for cell in cells if cell.given_summary]
        parts = [(job.key, job.part) for job in jobs]
        report_key = key(self._code, study.note, figure, labels, [*groups], parts, given)
        stamp = self.folder / "logs" / name / f"{report_key}.done"
        self.reports[name] = Job(
            "report", report_key, stamp, report, self.graph.runtime, {"results": jobs}
        )

    def _preflights(self) -> dict[str, list[Job]]:
        """The checks that each training waits for: its group's, and any of the user's files."""
        checks: dict[str, list[Job]] = {}
        everywhere = self.graph.preflight((), self._bounds) if self._bounds else []
        for group in self._trainings.values():
            if unchecked := tuple(job for job in group.values() if job.key not in checks):
                own = self.graph.preflight(unchecked)
                checks |= dict.fromkeys((job.key for job in unchecked), own)
                if any(job.files or job.settings.dataset not in TITLES for job in unchecked):
                    everywhere += own
        return {name: list(dict.fromkeys(own + everywhere)) for name, own in checks.items()}


def _for_one_bound(cell: CellJobs, needs_solves: bool) -> CellJobs:
    """What a figure of one built-in bound needs of a cell. Only a whole cell leaves a summary."""
    if needs_solves and not cell.further_bounds():
        return cell
    bounds = cell.bounds if needs_solves else []
    return replace(cell, bounds=bounds, user_bounds={}, self_certified=[], summary=None)
