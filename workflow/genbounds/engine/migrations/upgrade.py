"""Sets aside the results that an earlier release got wrong, and keeps all the others.

The first release did not check the user's models. The first two misread some data, and the second
misused some criteria and optimisers. Their keys are still right for everything else, so no key
changes. Instead, whatever may have spoilt an artifact is reviewed once, and what the review finds
wrong is set aside. So are traces with an incomplete standard error.

Results of the user's code that were stored without their reads get those recorded.
"""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from genbounds.core.digest import key
from genbounds.core.errors import InputError
from genbounds.core.records import Record
from genbounds.core.settings.problem import Architecture
from genbounds.core.settings.training import TARGETS
from genbounds.engine.cache import artifacts
from genbounds.engine.cache.job import Job, with_ancestors
from genbounds.engine.cache.lookup import Entry
from genbounds.engine.planning.graph import Graph
from genbounds.engine.planning.plan import Plan
from genbounds.engine.planning.shared_stages import FEATURES, PREFLIGHT, PREPARE
from genbounds.engine.running.checking import CheckProcess

REVIEWS = "reviews"
"""The folder of reviews, beside the cache. It is never cleaned: a review outlives its data."""
TRACE_RULES = ("hessian_trace", "bound", "audit_split")
REPLAY = "genbounds.engine.migrations.jobs:reads_of"


class Finding(Record):
    """A review's verdict: why the trainings, or only the estimates, were wrong. Empty if right."""

    trainings: str = ""
    estimates: str = ""
    notes: tuple[str, ...] = ()
    """Notes on how the data was read, which older artifacts lack."""

    def against(self, job: Job) -> str:
        """Returns why this job's result is wrong, or an empty string."""
        return self.trainings or ("" if job.trains else self.estimates)


class Doubt(NamedTuple):
    """A reason to review an artifact of an earlier release."""

    about: str
    """What to review: `data`, `model` or `rule` (the criterion and the optimiser)."""
    subject: Job
    """The job that read that data, or trained with that model or rule."""
    cleared_by: int
    """The rounds of checks after which an artifact needs no such review."""


def set_aside_wrong_results(graph: Graph, run: Callable[[Job], None]) -> None:
    """Sets aside what an earlier release got wrong, and adds the reasons to the run's notices."""
    graph.notices += _set_aside_reviewed(graph, run)
    _set_aside_unresolved_traces(graph)


def unrecorded_data(plan: Plan) -> set[Job]:
    """Finds the data files that an earlier release prepared, and may have read in another way."""
    prepared = (job for job in plan.graph.jobs.values() if job.rule == PREPARE.name)
    return {data for data in prepared if _is_unrecorded(plan, data)}


def record_reads(plan: Plan, process: CheckProcess) -> Plan:
    """Records what the jobs behind old results read now, so that a later change shows.

    Returns the plan that follows from the new records.
    Estimates need no entry, since their keys follow those of their trainings.
    """
    unrecorded: dict[Path, Job] = {}
    for job in plan.graph.jobs.values():
        has_own_code = job.trains or job.files.keys() & {"bound", "family"}
        if job.base and (has_own_code or job.rule == FEATURES.name) and job.path.exists():
            folder = job.path.parent
            if not plan.lookup.entries(folder.parent, job.rule, folder.name[-12:]):
                unrecorded.setdefault(folder, job)
    traces = {
        job.input("model").key: job
        for job in plan.graph.jobs.values()
        if unrecorded and job.rule == "hessian_trace" and job.path.exists()
    }
    for folder, job in unrecorded.items():
        reads = process.call(REPLAY, (job, traces.get(job.key)))
        if reads is not None:
            job_key = folder.name[-12:]
            base = job.base if job_key == job.key else job_key  # an equivalent training's folder
            plan.lookup.add(Entry(base=base, key=job_key, reads=reads))
    return plan.replan() if unrecorded else plan


def _set_aside_reviewed(graph: Graph, run: Callable[[Job], None]) -> list[str]:
    """Reviews each doubtful artifact, and returns what to tell the user.

    A model or a data set that is now refused stops the run.
    """
    notes: list[str] = []

    @cache
    def review_of(about: str, job: Job) -> Finding:
        review = _review_job(about, job)
        if not review.path.exists():
            review.path.parent.mkdir(parents=True, exist_ok=True)
            run(review)
        finding = Finding(**review.read("finding")["finding"])
        if not finding.trainings:
            notes.extend(finding.notes)
        return finding

    @cache
    def as_read(root: Job) -> Job:
        """Points renamed data at the copy prepared under its old name, for comparison."""
        if root.trains or root.path.exists():
            return root
        return replace(root, path=graph.equivalents.older_copies.get(root, root.path))

    counts: Counter[str] = Counter()
    for job in graph.jobs.values():
        doubts = list(_doubts(job))
        for path in filter(Path.exists, (job.path, job.checkpoint) if doubts else ()):
            rounds = artifacts.rounds_of_checks(path)
            open_doubts = (doubt for doubt in doubts if rounds < doubt.cleared_by)
            reasons = [
                review_of(one.about, as_read(one.subject)).against(job) for one in open_doubts
            ]
            if reason := next(filter(None, reasons), ""):
                artifacts.set_aside(path, artifacts.SUPERSEDED)
                counts[reason] += 1
    return notes + [
        f"{count} results of an earlier genbounds are computed again, because {reason}. "
        f"The old files now end in {artifacts.SUPERSEDED}"
        for reason, count in counts.items()
    ]


def _doubts(job: Job) -> Iterator[Doubt]:
    if job.rule == PREFLIGHT.name:
        for tried in job.settings.jobs:
            yield from _doubts(tried)
        return
    ancestors = with_ancestors([job]) if _may_depend_on_user_files(job) else []
    for data in (one for one in ancestors if one.rule == PREPARE.name and one.files):
        path = data.files["data"].path
        is_read_anew = data.settings.label or data.settings.classes or path.is_dir()
        yield Doubt("data", data, 2 if is_read_anew else 1)
    for training in [one for one in ancestors if one.trains][:1]:
        if "model" in training.files:
            yield Doubt("model", training, 1)
        if training.files.keys() & {"criterion", "optimizer"}:
            yield Doubt("rule", training, 2)


def _may_depend_on_user_files(job: Job) -> bool:
    return bool(job.files or any(data.files for data in job.inputs.get("data", ())))


def _review_job(about: str, job: Job) -> Job:
    """Makes the review of a data set, a model with its arguments, or a criterion and optimiser."""
    if about == "model":
        architecture = job.settings.project_to(Architecture).non_defaults() | {"model": None}
        kind = (job.rule, getattr(job.settings, "design", None))
        review_key = key(kind, job.input("data").key, job.files["model"].digest, architecture)
    elif about == "rule":
        digests = {role: file.digest for role, file in job.files.items()}
        review_key = key(about, job.input("data").key, digests, job.settings.optimizer_args)
    else:
        review_key = key(job.key, artifacts.MARK)
    return Job(
        rule="review",
        key=review_key,
        path=job.runtime.results_dir / REVIEWS / f"{review_key}.safetensors",
        settings=None,
        runtime=job.runtime,
        function=f"genbounds.engine.migrations.jobs:review_{about}",
        inputs={"subject": [job]},
    )


def _set_aside_unresolved_traces(graph: Graph) -> None:
    """Sets aside the traces whose standard error left out the probe set, to be estimated again."""
    outdated = [job for job in graph.jobs.values() if _has_unresolved_trace(job)]
    for job in outdated:
        artifacts.set_aside(job.path, artifacts.SUPERSEDED)
    if outdated:
        graph.notices.append(
            f"{len(outdated)} estimates of an earlier genbounds are computed again, because their "
            "standard errors left out the probe set. Nothing is trained again"
        )


def _has_unresolved_trace(job: Job) -> bool:
    if job.rule not in TRACE_RULES or TARGETS.get(job.settings.criterion) == "classes":
        return False
    with suppress(InputError):  # it is missing, or a job will report its damage
        traces = _probe_traces(job.read("trained", "perturbed"))
        return any(one["method"] != "exact" and not one.get("is_resolved") for one in traces)
    return False


def _probe_traces(stored: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for measured in filter(None, [stored.get("trained"), *stored.get("perturbed", [])]):
        yield measured["point"]["probe_trace"]


def _is_unrecorded(plan: Plan, data: Job) -> bool:
    file = data.files.get("data")
    if not (file and not file.function and file.path.exists() and data.path.exists()):
        return False
    return not plan.lookup.entries(data.path.parents[1], data.rule, data.key)
