"""A study's whole plan: each family's jobs and targets, and the checks that go before them.

From the files and overrides that a command names, to a study's plan and its folder.
"""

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
        self.members = registered_families(settings, built_in, self._finder)
        self.study: Any = check(study_type(self.members), settings)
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
        sheet = self._appearance.matplotlib and self._finder.find(self._appearance.matplotlib)
        self._appearance_key = key(described([self._appearance, sheet]))
        if isinstance(sheet, UserFile):
            self._appearance = self._appearance.with_changes(matplotlib=str(sheet.path))
        self._lay_out()
        declared = (one for member in self.members for one in member.family.quantities)
        offered = (one for target in self.targets.values() for one in target.offers)
        self._appearance.check_colours(one.name for one in (*declared, *offered))

    def again(self) -> Self:
        """The plan for what its `lookup` has learnt meanwhile."""
        plan = copy.copy(self)
        plan._lay_out()
        return plan

    def _lay_out(self) -> None:
        self.graph = Graph(self._runtime, self._study_folder, self.folder, self.lookup)
        self.stages = {stage.name: stage for stage in shared_stages.STAGES}
        self.targets = self.graph.targets
        outside = [member for member in self.members if isinstance(member, PluginFamily)]
        self.graph.outside_quantities = [q.name for one in outside for q in one.family.quantities]
        self.targets_by_family: dict[str, list[Target]] = {}
        self.reports: dict[str, Job] = {}
        """For each target with files, the job that makes them."""
        self._outside_targets: list[str] = []
        self._numbers: list[Numbers] = []
        self._number_keys: list[str] = []
        self._readers_of_numbers: list[tuple[Target, RegisteredFamily]] = []
        for member in self.members:
            with member.reraise_as_user_error():
                self._add_family(member)
        self._add_quantities()
        add_preflights(self.graph)

    @property
    def outside_stages(self) -> list[Stage]:
        outside = [member for member in self.members if isinstance(member, PluginFamily)]
        return [stage for member in outside for stage in member.family.stages]

    @property
    def runs_user_code(self) -> bool:
        has_family = any(isinstance(member, PluginFamily) for member in self.members)
        files = (file for job in self.graph.jobs.values() for file in job.files.values())
        return has_family or any(file.function for file in files)

    @property
    def absent_targets(self) -> list[str]:
        usual = [name for member in self.members for name in member.family.usual_targets]
        return [name for name in (*usual, QUANTITIES) if name not in self.targets]

    def default_targets(self) -> list[str]:
        """The study's, and always those of a family that the user has brought."""
        usual = [name for member in self.members for name in member.family.default_targets]
        chosen = self.study.default_targets or ()
        names = [*chosen, *(usual if set(chosen) <= {PAGE} else ()), *self._outside_targets]
        names += [name for member in self.members for name in member.family.always_made]
        known = [*self.targets, *self.absent_targets, PAGE]
        for name in names:
            if name not in known:
                raise InputError(f"default_targets: unknown {name!r}; {suggest(name, known)}")
        return [name for name in names if name not in self.absent_targets]

    def every_job(self) -> list[Job]:
        return [*self.graph.jobs.values(), *self.graph.uncached.values(), *self.reports.values()]

    def page(self, requested: Iterable[str]) -> Job:
        """The job for report.html: the default and requested targets, and all that are made."""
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
        """The heading under which the report lists each target, by the target's name."""
        return {
            target.name: member.family.title or member.name
            for member in self.members
            for target in self.targets_by_family.get(member.name, ())
        }

    def wanted(self, requested: Iterable[str]) -> set[str]:
        """The default and the requested targets, with all that they include."""
        return self._with_included([*self.default_targets(), *requested])

    def jobs_behind(self, requested: Iterable[str]) -> set[Job]:
        """All that a run of these targets may need, with their checks and their drawing."""
        is_exact = requested and set(requested) <= self.targets.keys()
        names = self._with_included(requested) if is_exact else self.wanted(requested)
        jobs = with_ancestors([job for name in names for job in self.targets[name].reads])
        checks = [check for job in jobs for check in self.graph.preflights.get(job.key, ())]
        return {*with_ancestors(checks), *jobs, *filter(None, map(self.reports.get, names))}

    def _with_included(self, names: Iterable[str]) -> set[str]:
        found = {name for name in names if name in self.targets}
        return found.union(*(self._with_included(self.targets[name].includes) for name in found))

    def _add_family(self, member: RegisteredFamily) -> None:
        for stage in member.family.stages:
            self._claim_rule(stage.name, member)
            self.stages[stage.name] = stage
        settings = self._settings_of(member)
        if settings is None:
            return
        planner = Planner(self.graph, self.study, self._finder, member, self._released)
        targets = member.family.plan(planner, settings)
        if targets is None or isinstance(targets, Target):
            raise TypeError("plan must return a list of targets")
        for target in targets:
            if not isinstance(target, Target):
                raise TypeError(f"plan must give targets, not a {type(target).__name__}")
            self.targets_by_family.setdefault(member.name, []).append(target)
            if target.reads_numbers:
                self._readers_of_numbers.append((target, member))
            else:
                self._add_target(target, member)

    def _settings_of(self, member: RegisteredFamily) -> Any:
        """None if the family takes no part. One that the user has brought always does."""
        if member.family.is_top_level:
            return self.study
        given = getattr(self.study, member.name)
        is_always_there = member.family.needs_no_key or isinstance(member, PluginFamily)
        if given is None and not is_always_there:
            return None
        return check(member.family.settings, given or {}, member.name)

    def _add_target(self, target: Target, member: RegisteredFamily) -> None:
        if not all(isinstance(job, Job) for job in target.reads):
            raise TypeError(f"the target {target.name} must read a list of jobs")
        if missing := set(target.includes) - self.targets.keys():
            raise ValueError(f"{target.name} includes {min(missing)}, which must come before it")
        self._claim_rule(target.name, member)
        self._claim_outputs(target)
        self.targets[target.name] = target
        if isinstance(member, PluginFamily):
            for function in filter(None, [target.draw, target.numbers]):
                member.check_call(function, "report")
            self._outside_targets += [target.name, *([QUANTITIES] if target.numbers else [])]
        if not (target.draw or target.numbers):
            return
        files = [member.files(function) for function in (target.draw, target.numbers)]
        target_key = key(described([target.reads, target.contents, target.outputs, files]))
        if target.reads_numbers:
            target_key = key(target_key, self._number_keys)
        if target.draw:
            self._add_report(target, member.bound(target.draw), target_key, member.origin)
        if target.numbers:
            function = member.bound(target.numbers)
            report = self._report_of(target)
            quantities = member.family.quantities
            self._numbers.append(Numbers(member.name, quantities, function, report, member.origin))
            self._number_keys += [member.name, target_key]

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
        for reader, member in self._readers_of_numbers:
            reads = [*reader.reads, *target.reads] if reader.draw else []
            self._add_target(replace(reader, reads=reads), member)

    def _add_report(self, target: Target, draw: Function, target_key: str, origin: str) -> None:
        self.reports[target.name] = self._report_job(target, draw, target_key, origin)

    def _report_job(self, target: Target, draw: Function, target_key: str, origin: str) -> Job:
        """The job that draws a target.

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

    def _claim_rule(self, name: str, member: RegisteredFamily) -> None:
        taken = {"all", QUANTITIES, PAGE, *self.stages, *self.targets}
        for other in self.members:
            if other is not member:
                taken.update(other.family.usual_targets)
        if name in taken:
            raise ValueError(f"the name {name} is taken by another stage or target")

    def _claim_outputs(self, target: Target) -> None:
        taken = {output for other in self.targets.values() for output in other.outputs}
        if shared := {"quantities.csv", self.page_path.name, *taken}.intersection(target.outputs):
            raise ValueError(f"{min(shared)} is written by another target")


def headlines_of(reports: Iterable[Job]) -> list[str]:
    """The lines in the stamps of those that are drawn, each once."""
    texts = [record_files.read_stamp(job.path).headline for job in reports if job.path.exists()]
    return list(dict.fromkeys(line for text in texts for line in text.splitlines()))


def load_study(
    files: Sequence[Path], overrides: Mapping[str, Any], built_in: Mapping[str, Family]
) -> tuple[Plan, StudyFolder]:
    require_study(files, overrides)
    settings = merged_settings(files, overrides)
    home = StudyFolder(runtime_of(settings).results_dir, settings["preset"], files)
    return Plan(settings, built_in, folders_of(files), home.folder), home
