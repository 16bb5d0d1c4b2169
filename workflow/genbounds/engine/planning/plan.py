"""Plans a whole study: each family's jobs and targets, and the checks that go before them."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

from genbounds.core.digest import contents_key, key
from genbounds.core.errors import InputError, suggest
from genbounds.core.settings.base import Paths, check
from genbounds.engine.cache import record_files
from genbounds.engine.cache.job import Function, Job, described, with_ancestors
from genbounds.engine.cache.lookup import Lookup
from genbounds.engine.cache.released_keys import CodeKeys, FunctionKeys
from genbounds.engine.cache.study_folder import StudyFolder
from genbounds.engine.config.study import Runtime, runtime_of
from genbounds.engine.config.study_files import folders_of, merged_settings, require_study
from genbounds.engine.config.user_files import Finder, UserFile
from genbounds.engine.planning import shared_stages
from genbounds.engine.planning.family import Family, Report, Stage, Target
from genbounds.engine.planning.family_registry import (
    PluginFamily,
    RegisteredFamily,
    registered_families,
    study_type,
)
from genbounds.engine.planning.graph import Graph, add_preflights
from genbounds.engine.planning.planner import Planner
from genbounds.report.quantities import Quantity
from genbounds.report.settings import Appearance

PACKAGE = Path(__file__).parents[2]
QUANTITIES = "quantities"
PAGE = "report"


@dataclass(frozen=True)
class Drawing:
    """The settings of the job that makes a target's files."""

    draw: Function
    report: Report
    origin: str
    """Whose code to name in an error."""
    appearance: Appearance


@dataclass(frozen=True)
class Numbers:
    """One target's share of quantities.csv."""

    family: str
    quantities: Sequence[Quantity]
    function: Function
    report: Report
    origin: str


@dataclass(frozen=True)
class Page:
    """The contents of report.html."""

    drawn: Sequence[tuple[Target, Job]]
    """Each target with the job that makes its files."""
    settings: Mapping[str, Any]
    groups: Mapping[str, str]
    """Each target's heading, by its name."""


class Plan:
    """A study's graph of jobs, its targets, and the jobs that draw them."""

    def __init__(
        self,
        settings: Mapping[str, Any],
        built_in: Mapping[str, Family],
        folders: Sequence[Path],
        folder: Path | None = None,
        is_settled: bool = False,
    ) -> None:
        """Plans the study. `running.checking` then checks the user's data and initial weights.

        Args:
            folders: where the user's files are looked for, before the data folder.
            folder: where the figures and tables go. By default, `<results_dir>/<preset>`.
            is_settled: takes the keys that the study's run has chosen, as its cluster jobs must.
        """
        self.settings = settings
        self.folders = folders
        self._runtime = runtime = runtime_of(settings)
        code_keys = CodeKeys(runtime.results_dir)
        named = check(Paths, settings.get("depends_on", ()), "depends_on")
        others = Finder([*folders, runtime.data_dir]).require_all(named, "depends_on")
        self._finder = Finder(
            [*folders, runtime.data_dir],
            folders,
            lambda file: code_keys.as_stored(file).depending_on(others),
        )
        self.registry = registered_families(settings, built_in, self._finder)
        self.study: Any = check(study_type(self.registry), settings)
        self.folder: Path = folder or runtime.results_dir / self.study.preset
        self.page_path = self.folder / "report.html"
        self._study_folder = (folders[0] if folders else Path()).absolute()
        places = runtime.results_dir, self.folder, self.study.summaries
        self.lookup = Lookup(self._study_folder, *places)
        self.lookup.is_settled = is_settled
        self._released = FunctionKeys(*places)
        # Figures and tables are cheap, so they follow every byte of the code.
        self._code = [contents_key(path) for path in sorted(PACKAGE.rglob("*.py"))]
        self._appearance: Appearance = self.study.style
        style_sheet = self._appearance.matplotlib and self._finder.find(self._appearance.matplotlib)
        self._appearance_key = key(described([self._appearance, style_sheet]))
        if isinstance(style_sheet, UserFile):
            self._appearance = self._appearance.with_changes(matplotlib=str(style_sheet.path))
        self._build_graph()
        declared = (one for owner in self.registry for one in owner.family.quantities)
        offered = (one for target in self.targets.values() for one in target.offers)
        self._appearance.check_colours(one.name for one in (*declared, *offered))

    def replan(self) -> Self:
        """Returns a new plan that uses what `lookup` has learnt since this one was made."""
        plan = copy.copy(self)
        plan._build_graph()
        return plan

    def _build_graph(self) -> None:
        self.graph = Graph(self._runtime, self._study_folder, self.folder, self.lookup)
        self.stages = {stage.name: stage for stage in shared_stages.STAGES}
        self.targets = self.graph.targets
        plugins = [one.family for one in self.registry if isinstance(one, PluginFamily)]
        self.graph.plugin_quantities = [q.name for family in plugins for q in family.quantities]
        self.targets_by_family: dict[str, list[Target]] = {}
        self.reports: dict[str, Job] = {}
        """For each target with files, the job that makes them."""
        self._plugin_targets: list[str] = []
        self._numbers: list[Numbers] = []
        self._number_keys: list[str] = []
        self._readers_of_numbers: list[tuple[Target, RegisteredFamily]] = []
        for owner in self.registry:
            with owner.reraise_as_user_error():
                self._add_family(owner)
        self._add_quantities()
        add_preflights(self.graph)

    @property
    def plugin_stages(self) -> list[Stage]:
        plugins = [one.family for one in self.registry if isinstance(one, PluginFamily)]
        return [stage for family in plugins for stage in family.stages]

    @property
    def runs_user_code(self) -> bool:
        has_plugin = any(isinstance(one, PluginFamily) for one in self.registry)
        files = (file for job in self.graph.jobs.values() for file in job.files.values())
        return has_plugin or any(file.function for file in files)

    @property
    def absent_targets(self) -> list[str]:
        usual = [name for owner in self.registry for name in owner.family.usual_targets]
        return [name for name in (*usual, QUANTITIES) if name not in self.targets]

    def default_targets(self) -> list[str]:
        """Lists the study's default targets, which always include those of plugin families."""
        usual = [name for owner in self.registry for name in owner.family.default_targets]
        chosen = self.study.default_targets or ()
        names = [*chosen, *(usual if set(chosen) <= {PAGE} else ()), *self._plugin_targets]
        names += [name for owner in self.registry for name in owner.family.always_made]
        known = [*self.targets, *self.absent_targets, PAGE]
        for name in names:
            if name not in known:
                raise InputError(f"default_targets: unknown {name!r}; {suggest(name, known)}")
        return [name for name in names if name not in self.absent_targets]

    def every_job(self) -> list[Job]:
        return [*self.graph.jobs.values(), *self.graph.uncached.values(), *self.reports.values()]

    def page(self, requested: Iterable[str]) -> Job:
        """Makes the job for report.html, with the default, requested and already drawn targets."""
        wanted = self.wanted(requested)
        drawn = [
            (self.targets[name], job)
            for name, job in self.reports.items()
            if name in wanted or job.path.exists()
        ]
        settings = {
            name: value for name, value in self.settings.items() if name not in Runtime.model_fields
        }
        template = contents_key(PACKAGE / "report" / "page.html")
        page_key = key(template, [job.key for _, job in drawn], repr(settings))
        target = Target(
            PAGE,
            contents=Page(drawn, settings, self.groups()),
            outputs=[self.page_path.name],
            draw="genbounds.engine.stages.reports:write_page",
        )
        return self._report_job(target, target.draw or "", page_key, "genbounds")

    def groups(self) -> dict[str, str]:
        """Maps each target's name to the heading under which the report lists it."""
        return {
            target.name: owner.family.title or owner.name
            for owner in self.registry
            for target in self.targets_by_family.get(owner.name, ())
        }

    def wanted(self, requested: Iterable[str]) -> set[str]:
        """Returns the default and the requested targets, with all that they include."""
        return self._with_included([*self.default_targets(), *requested])

    def jobs_behind(self, requested: Iterable[str]) -> set[Job]:
        """Returns every job that these targets may need, including checks and drawing."""
        is_exact = requested and set(requested) <= self.targets.keys()
        names = self._with_included(requested) if is_exact else self.wanted(requested)
        jobs = with_ancestors([job for name in names for job in self.targets[name].reads])
        checks = [check for job in jobs for check in self.graph.preflights.get(job.key, ())]
        return {*with_ancestors(checks), *jobs, *filter(None, map(self.reports.get, names))}

    def _with_included(self, names: Iterable[str]) -> set[str]:
        found = {name for name in names if name in self.targets}
        return found.union(*(self._with_included(self.targets[name].includes) for name in found))

    def _add_family(self, owner: RegisteredFamily) -> None:
        for stage in owner.family.stages:
            self._claim_rule(stage.name, owner)
            self.stages[stage.name] = stage
        settings = self._settings_of(owner)
        if settings is None:
            return
        planner = Planner(self.graph, self.study, self._finder, owner, self._released)
        targets = owner.family.plan(planner, settings)
        if targets is None or isinstance(targets, Target):
            raise TypeError("plan must return a list of targets")
        for target in targets:
            if not isinstance(target, Target):
                raise TypeError(f"plan must give targets, not a {type(target).__name__}")
            self.targets_by_family.setdefault(owner.name, []).append(target)
            if target.reads_numbers:
                self._readers_of_numbers.append((target, owner))
            else:
                self._add_target(target, owner)

    def _settings_of(self, owner: RegisteredFamily) -> Any:
        """Returns the family's settings, or None if it takes no part. A plugin always does."""
        if owner.family.is_top_level:
            return self.study
        given = getattr(self.study, owner.name)
        is_always_there = owner.family.needs_no_key or isinstance(owner, PluginFamily)
        if given is None and not is_always_there:
            return None
        return check(owner.family.settings, given or {}, owner.name)

    def _add_target(self, target: Target, owner: RegisteredFamily) -> None:
        if not all(isinstance(job, Job) for job in target.reads):
            raise TypeError(f"the target {target.name} must read a list of jobs")
        if missing := set(target.includes) - self.targets.keys():
            raise ValueError(f"{target.name} includes {min(missing)}, which must come before it")
        self._claim_rule(target.name, owner)
        self._claim_outputs(target)
        self.targets[target.name] = target
        if isinstance(owner, PluginFamily):
            for function in filter(None, [target.draw, target.numbers]):
                owner.check_call(function, "report")
            self._plugin_targets.append(target.name)
            if target.numbers:
                self._plugin_targets.append(QUANTITIES)
        if not (target.draw or target.numbers):
            return
        files = [owner.files(function) for function in (target.draw, target.numbers)]
        target_key = key(described([target.reads, target.contents, target.outputs, files]))
        if target.reads_numbers:
            target_key = key(target_key, self._number_keys)
        if target.draw:
            self._add_report(target, owner.bound(target.draw), target_key, owner.origin)
        if target.numbers:
            function = owner.bound(target.numbers)
            report = self._report_of(target)
            quantities = owner.family.quantities
            self._numbers.append(Numbers(owner.name, quantities, function, report, owner.origin))
            self._number_keys += [owner.name, target_key]

    def _add_quantities(self) -> None:
        if not self._numbers:
            return
        draw = "genbounds.engine.stages.reports:write_quantities"
        target = Target(
            QUANTITIES,
            reads=[job for numbers in self._numbers for job in numbers.report.reads],
            contents=self._numbers,
            caption="Every number of every family",
            outputs=["quantities.csv"],
            draw=draw,
        )
        self.targets[QUANTITIES] = target
        self._add_report(target, draw, key(self._number_keys), "genbounds")
        for reader, owner in self._readers_of_numbers:
            reads = [*reader.reads, *target.reads] if reader.draw else []
            self._add_target(replace(reader, reads=reads), owner)

    def _add_report(self, target: Target, draw: Function, target_key: str, origin: str) -> None:
        self.reports[target.name] = self._report_job(target, draw, target_key, origin)

    def _report_job(self, target: Target, draw: Function, target_key: str, origin: str) -> Job:
        """Makes the job that draws a target.

        Its path is a stamp named by its key, which exists while the files are current.
        """
        report_key = key(self._code, self.study.note, self._appearance_key, target_key)
        return Job(
            rule=target.name,
            key=report_key,
            path=self.folder / "logs" / target.name / f"{report_key}.done",
            settings=Drawing(draw, self._report_of(target), origin, self._appearance),
            runtime=self.graph.runtime,
            function="genbounds.engine.stages.reports:report",
        )

    def _report_of(self, target: Target) -> Report:
        paths = [self.folder / output for output in target.outputs]
        study = self.study
        numbers = self._numbers if target.reads_numbers else ()
        return Report(
            target.reads, target.contents, self.folder, paths, study.preset, study.note, numbers
        )

    def _claim_rule(self, name: str, owner: RegisteredFamily) -> None:
        taken = {"all", QUANTITIES, PAGE, *self.stages, *self.targets}
        for other in self.registry:
            if other is not owner:
                taken.update(other.family.usual_targets)
        if name in taken:
            raise ValueError(f"the name {name} is taken by another stage or target")

    def _claim_outputs(self, target: Target) -> None:
        taken = {output for other in self.targets.values() for output in other.outputs}
        if shared := {"quantities.csv", self.page_path.name, *taken}.intersection(target.outputs):
            raise ValueError(f"{min(shared)} is written by another target")


def load_study(
    files: Sequence[Path], overrides: Mapping[str, Any], built_in: Mapping[str, Family]
) -> tuple[Plan, StudyFolder]:
    """Loads the files and overrides that a command names, and returns their plan and folder."""
    require_study(files, overrides)
    settings = merged_settings(files, overrides)
    study_folder = StudyFolder(runtime_of(settings).results_dir, settings["preset"], files)
    return Plan(settings, built_in, folders_of(files), study_folder.folder), study_folder


def headlines_of(reports: Iterable[Job]) -> list[str]:
    """Returns the distinct headlines in the stamps of the reports that have been drawn."""
    texts = [record_files.read_stamp(job.path).headline for job in reports if job.path.exists()]
    return list(dict.fromkeys(line for text in texts for line in text.splitlines()))
