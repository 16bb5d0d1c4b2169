"""Gives the Snakemake rules their inputs, outputs and resources, from the study's plan."""

import sys
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any, NoReturn

from genbounds.engine.adapter.session import (
    WorkflowError,
    ancient,
    report,
    temp,
    unpack,
    with_signature,
)
from genbounds.engine.cache.job import Job
from genbounds.engine.planning.graph import Graph, Inputs
from genbounds.engine.planning.plan import PAGE
from genbounds.engine.planning.shared_stages import DATA_RULES, PREFLIGHT
from genbounds.engine.runner import Runner
from genbounds.engine.running.resources import Amount

QUICK = 1_000_000
"""The priority of the short jobs that others wait for, or that show results."""

Wildcards = Any


class SnakemakeInputs:
    """Chooses which of a job's needs Snakemake is told about.

    It sees each file as it was when first asked about, which is while Snakemake plans.
    """

    def __init__(self, graph: Graph, scratch_rules: Collection[str]) -> None:
        self._graph = graph
        self._scratch_rules = scratch_rules
        self.is_finished = cache(lambda job: job.path.exists() and not graph.runs_again(job))
        self._implied_by = cache(self._waited_for)
        self._lost_behind = cache(self._missing_ancestors)

    def of(self, job: Job) -> Inputs:
        """Returns a job's inputs. A finished job has none that is missing or will be redone."""
        needs = self._graph.needs(job)
        if not self.is_finished(job):
            return self.without_implied(needs)
        return {
            name: [need for need in jobs if need.rule != PREFLIGHT.name and self.is_finished(need)]
            for name, jobs in needs.items()
        }

    def without_implied(self, needs: Inputs) -> Inputs:
        """Leaves out what another pending need waits for anyway, which shortens the planning."""
        implied: set[Job] = set()
        for jobs in needs.values():
            implied.update(*map(self._implied_by, jobs))
        return {name: [job for job in jobs if job not in implied] for name, jobs in needs.items()}

    def missing_behind(self, jobs: Iterable[Job]) -> list[Job]:
        """Finds the missing jobs that the finished ones among these were computed from.

        Each is an artifact that was deleted, or a check that has yet to be made.
        """
        lost = frozenset().union(*map(self._lost_behind, jobs))
        return sorted(lost, key=lambda job: job.path)

    def is_whole(self, jobs: Sequence[Job]) -> bool:
        return all(map(self.is_finished, jobs)) and not self.missing_behind(jobs)

    def _missing_ancestors(self, job: Job) -> frozenset[Job]:
        earlier = job.input_jobs()
        lost = frozenset().union(*map(self._lost_behind, earlier))
        if not self.is_finished(job):
            return lost
        if check := self._graph.user_file_checks.get(job.key):
            earlier.append(check)
        lasting = (need for need in earlier if need.rule not in self._scratch_rules)
        return lost.union(need for need in lasting if not self.is_finished(need))

    def _waited_for(self, job: Job) -> frozenset[Job]:
        """All that exists by the time a pending job is done. Scratch may be gone by then."""
        if self.is_finished(job):
            return frozenset()
        needs = [need for jobs in self._graph.needs(job).values() for need in jobs]
        lasting = frozenset(need for need in needs if need.rule not in self._scratch_rules)
        return lasting.union(*map(self._implied_by, needs))


class Binding:
    """What the rules in `workflow/rules/` know as `study`."""

    def __init__(self, runner: Runner) -> None:
        self.plan = runner.plan
        self._runner = runner
        self._session = runner.session
        self._dependencies = SnakemakeInputs(self.plan.graph, runner.scratch_rules)

    def needs(self, rule: str, **edges: str) -> Any:
        """Returns a rule's input function. `edges` names each input, and the rule that makes it.

        The plan says which files those are for each job. A rule that omits an input is an error.
        """

        def check(job: Job) -> None:
            for name, jobs in self.plan.graph.needs(job).items():
                rules = DATA_RULES if edges.get(name) in DATA_RULES else [edges.get(name)]
                if any(need.rule not in rules for need in jobs):
                    raise WorkflowError(f"the rule {rule} must name {name}={jobs[0].rule!r}")

        return self._inputs(check)

    @property
    def planned_needs(self) -> Any:
        """The inputs of a rule that is not written out."""
        return self._inputs(lambda job: None)

    def artifact(self, rule: str) -> Any:
        """The pattern of a cached rule's outputs."""
        pattern = self._pattern(rule, "safetensors")
        # A cluster's job deletes nothing, so that its next attempt finds all that it finished.
        is_scratch = rule in self._runner.scratch_rules and self._session.is_main
        return temp(pattern) if is_scratch else pattern

    def log(self, rule: str) -> str:
        return self._pattern(rule, "log")

    def in_results(self, pattern: str) -> str:
        """A pattern of files in the study's folder."""
        return str(self.plan.folder / pattern)

    def reads(self, target: str) -> Callable[[Wildcards], list[Any]]:
        """Returns the input function of a figure or table: the cached results that it shows.

        The files' times are ignored, since copying a folder reorders them.
        """
        if target not in self.plan.reports:
            return self.refusal(target)

        def inputs(wildcards: Wildcards) -> list[Any]:
            self._runner.begin()
            reads = self.plan.targets[target].reads
            includes = self.plan.targets[target].includes
            included = [path for name in includes for path in self._paths_of(name)]
            is_whole = self._dependencies.is_whole(reads) and all(map(Path.exists, included))
            if self.plan.reports[target].path.exists() and not is_whole:
                self._session.force(target)  # or Snakemake would leave what is missing
            needed = self._dependencies.without_implied(
                {"reads": [*reads, *self._dependencies.missing_behind(reads)]}
            )
            return [*self._artifacts(needed["reads"]), *self._drawn(included)]

        return inputs

    def outputs(self, target: str, *names: str) -> list[Any]:
        """Returns a target's files in the study's folder, and last its stamp.

        The stamp is named by a key over all that the target shows, so a change draws it again.
        """
        if target not in self.plan.reports:
            return []
        paths = [self.plan.folder / name for name in names]
        return [*map(_flagged_for_report, paths), str(self.plan.reports[target].path)]

    def log_of(self, target: str) -> str:
        job = self.plan.reports.get(target)
        return str(job.log) if job else self.in_results(f"logs/{target}.log")

    def params(self, target: str) -> dict[str, str]:
        """Returns a target's caption, for `snakemake --report`, and its key."""
        if target not in self.plan.reports:
            return {}
        return {"caption": self.plan.targets[target].caption, "key": self.plan.reports[target].key}

    def files_of(self, *targets: str) -> Callable[[Wildcards], list[str]]:
        """Returns an input function that asks for all the files of these targets."""

        def inputs(wildcards: Wildcards) -> list[str]:
            self._runner.begin()
            return [str(path) for name in targets for path in self._paths_of(name)]

        return inputs

    @cached_property
    def page_job(self) -> Job:
        return self.plan.page(self._session.requested_targets)

    def page_needs(self, wildcards: Wildcards) -> list[Any]:
        self._runner.begin()
        drawn = self.page_job.settings.report.contents.drawn
        paths = [path for target, _ in drawn for path in self._paths_of(target.name)]
        if not all(path.exists() for path in [self.page_job.path, *paths]):
            self._session.force(PAGE)
        return self._drawn(paths)

    def refusal(self, target: str) -> Callable[[Wildcards], NoReturn]:
        """Returns an input function that stops the run, for a target that the study lacks."""
        return lambda wildcards: sys.exit(
            f"genbounds: this study (preset {self.plan.study.preset}) has nothing for {target}; "
            "it lacks the experiment, the sweep or the entry that this needs. "
            f"Its targets are {', '.join([*self.plan.targets, PAGE])}"
        )

    def job(self, wildcards: Wildcards) -> Job:
        """Finds the planned job, with its settings and its function, by the key in its path."""
        part = int(wildcards.get("part", 0))
        if job := self._runner.jobs.get((wildcards.key, part)):
            return job
        raise WorkflowError(
            "no such job in the plan: your files or genbounds changed during the run"
        )

    @cached_property
    def threads(self) -> int | Callable[[Wildcards], int]:
        """Each job's threads: a constant if possible, since a function slows Snakemake."""
        if all(job.threads == 1 for job in self.plan.graph.jobs.values()):
            return 1
        return lambda wildcards: self.job(wildcards).threads

    @property
    def priority(self) -> Callable[[Wildcards], int]:
        return lambda wildcards: self.plan.graph.priority(self.job(wildcards))

    @property
    def group(self) -> Callable[[Wildcards], str | None]:
        return with_signature(lambda wildcards: self._runner.resources.group(self.job(wildcards)))

    @property
    def resources(self) -> dict[str, Any]:
        def of_wildcards(amount: Amount) -> Any:
            return with_signature(lambda wildcards, attempt: amount(self.job(wildcards), attempt))

        amounts = self._runner.resources.amounts()
        functions = {name: of_wildcards(amount) for name, amount in amounts.items()}
        return {"cpus_per_task": self.threads} | functions

    def _paths_of(self, name: str) -> list[Path]:
        if name == PAGE:
            return [self.plan.page_path]
        target = self.plan.targets[name]
        included = [path for other in target.includes for path in self._paths_of(other)]
        if report := self.plan.reports.get(name):
            return [*report.settings.report.paths, report.path, *included]
        jobs = [*target.reads, *self._dependencies.missing_behind(target.reads)]
        return [*(job.path for job in jobs), *included]

    def _inputs(self, check: Callable[[Job], None]) -> Any:
        def inputs(wildcards: Wildcards) -> dict[str, list[Any]]:
            self._runner.begin()
            job = self.job(wildcards)
            check(job)
            needs = self._dependencies.of(job)
            return {name: self._artifacts(jobs) for name, jobs in needs.items() if jobs}

        return unpack(with_signature(inputs))

    def _pattern(self, rule: str, suffix: str) -> str:
        results_dir = self.plan.study.results_dir
        return str(results_dir / f"cache/{{folder}}/{rule}-{{key}}/{{part}}.{suffix}")

    def _artifacts(self, jobs: Iterable[Job]) -> list[Any]:
        """Returns the jobs' paths, flagged `ancient` so that Snakemake ignores their times.

        One that is made again has no flag, or Snakemake would skip the jobs that follow it.
        """
        graph = self.plan.graph
        is_forcing = bool(graph.forced or graph.outdated)
        renewed = {
            str(job.path): is_forcing and not self._dependencies.is_finished(job) for job in jobs
        }
        return [path if is_renewed else ancient(path) for path, is_renewed in renewed.items()]

    def _drawn(self, paths: Iterable[Path]) -> list[Any]:
        """Flags the paths of figures and tables as `_artifacts` does those of jobs."""
        graph = self.plan.graph
        return [
            str(path) if graph.forced or graph.outdated else ancient(str(path)) for path in paths
        ]


def _flagged_for_report(path: Path) -> Any:
    """Gives a file its place in `snakemake --report`, which can show neither PDF nor LaTeX."""
    if path.suffix in (".pdf", ".tex"):
        return str(path)
    category = "Tables" if path.suffix in (".csv", ".md") else "Figures"
    return report(str(path), caption="../captions/result.rst", category=category)
