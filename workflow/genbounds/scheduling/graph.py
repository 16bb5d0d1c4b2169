"""The graph of cached jobs. Whatever has the same key is one job, whoever asks for it."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from genbounds.cache.job import VERSIONS, Job
from genbounds.cache.results import CellJobs
from genbounds.config.cell import Cell, Evaluation, TradeOffs, Training
from genbounds.config.estimation import SELF_CERTIFIED_SOLVE, SolveSettings, TraceSettings
from genbounds.config.langevin import Dynamics, Langevin
from genbounds.config.problem import SOURCES, WIDTHS, Problem, Source
from genbounds.config.sources import KNOWN, TITLES
from genbounds.config.study import Runtime
from genbounds.config.types import Settings
from genbounds.config.user_files import Finder, UserFile
from genbounds.digest import key
from genbounds.errors import InputError, suggest

Inputs = Mapping[str, Sequence[Job]]
SUBSET_FILE, SUBSET_SIZES = "cifar10-subset.npz", (12_000, 3_000)


def _slug(reference: str) -> str:
    """A harmless word for a folder name, from a name, a path or `file.py:function`."""
    name = Path(reference.rpartition(".py:")[2]).stem
    return re.sub("[^a-z0-9]+", "_", name.lower()).strip("_")[:30] or "own"


class Graph:
    def __init__(self, runtime: Runtime, finder: Finder) -> None:
        self.runtime, self.finder = runtime, finder
        self.jobs: dict[tuple[str, int], Job] = {}
        self.waits_for: dict[Job, Job] = {}
        """Orders two jobs without entering a key."""

    def stage(
        self,
        rule: str,
        folder: str,
        settings: Any,
        inputs: Callable[[int], Inputs] = lambda part: {},
        parts: Iterable[int] = (0,),
        files: Mapping[str, UserFile] = {},
        identity: object = None,
    ) -> list[Job]:
        """A stage's jobs. Its data and the user's files are keyed by content, never by path."""
        keyed = settings.changed() if isinstance(settings, Settings) else {}
        for name in ("dataset", "source", *files):
            keyed.pop(name, None)
        digests = {name: file.digest for name, file in files.items()}
        earlier = {name: sorted({job.key for job in jobs}) for name, jobs in inputs(0).items()}
        own = key(rule, VERSIONS[rule], folder, keyed, digests, earlier, identity)
        directory = self.runtime.results_dir / "cache" / folder / f"{rule}-{own}"
        for part in (parts := list(parts)):
            if (own, part) not in self.jobs:
                path = directory / f"{part}.safetensors"
                job = Job(rule, own, path, settings, self.runtime, inputs(part), files, part)
                self.jobs[own, part] = job
        return [self.jobs[own, part] for part in parts]

    def cell(self, cell: Cell, where: str) -> CellJobs:
        if cell.source == "subset" and not self.finder.find(SUBSET_FILE):
            sizes = zip(("train_size", "heldout_size"), SUBSET_SIZES, strict=True)
            cell = cell.model_copy(
                update={name: getattr(cell, name) or size for name, size in sizes}
            )
        data, files, splits = self.data(cell, where), self.model(cell, where), range(cell.splits)
        folder = f"{_slug(cell.dataset)}_{_slug(cell.model)}_lr{cell.lr:g}_b{cell.batch_size}"
        folder = folder.replace("+", "")

        def trainings(settings: Cell) -> list[Job]:
            kept = settings.keeping(Training)
            return self.stage("train", folder, kept, lambda i: {"data": [data]}, splits, files)

        def estimation(rule: str, settings: Cell, **earlier: list[Job]) -> list[Job]:
            def inputs(i: int) -> Inputs:
                others = twins[i : i + 1] or trains[:i] + trains[i + 1 :]
                own = {name: [jobs[i]] for name, jobs in earlier.items()}
                return {"data": [data], "model": [trains[i]], "others": others, **own}

            return self.stage(rule, folder, settings, inputs, splits, files)

        trains = trainings(cell)
        twins = (
            trainings(cell.model_copy(update={"design": "twin"})) if cell.design == "prior" else []
        )
        measured = Training, Evaluation, TraceSettings
        traces = estimation("hessian_trace", cell.keeping(*measured))
        solved = cell.keeping(*measured, SolveSettings, TradeOffs)
        solves = estimation("ihvp", solved, trace=traces)
        bounds = estimation(
            "bound", solved.model_copy(update={"buffers": cell.buffers}), solve=solves
        )
        later = _later(cell, traces[0].settings)
        name = f"{folder}_{traces[0].key}" + (f"+{key(later)[:6]}" if later else "")
        return CellJobs(name, cell, trains + twins, traces, bounds)

    def cross_losses(self, jobs: CellJobs) -> list[Job]:
        """They go before the solves, so that a split's stages are one chain on a cluster."""
        crosses = self._after_traces("cross_losses", jobs, jobs.traces[0].settings)
        for cross, bound in zip(crosses, jobs.bounds, strict=True):
            self.waits_for[bound.input("solve")] = cross
        return crosses

    def self_certified(self, jobs: CellJobs, where: str) -> list[Job]:
        """The heuristic needs only what Theorem 2's stages measure, after another solve."""
        return self.cell(jobs.cell.model_copy(update=SELF_CERTIFIED_SOLVE), where).bounds

    def roundings(self, jobs: CellJobs) -> list[Job]:
        return self._after_traces("audit_rounding", jobs, jobs.bounds[0].input("solve").settings)

    def _after_traces(self, rule: str, jobs: CellJobs, settings: Cell) -> list[Job]:
        def inputs(i: int) -> Inputs:
            return {**jobs.traces[i].inputs, "trace": [jobs.traces[i]]}

        first = jobs.traces[0]
        return self.stage(
            rule, first.folder, settings, inputs, range(len(jobs.traces)), first.files
        )

    def user_bound(self, jobs: CellJobs, file: UserFile) -> Job:
        first = jobs.traces[0]
        inputs = {"traces": jobs.traces, "data": first.inputs["data"], "models": jobs.trainings}
        files = {**first.files, "bound": file}
        return self.stage(
            "user_bound", first.folder, first.settings, lambda _: inputs, files=files
        )[0]

    def audits(self, jobs: CellJobs) -> list[Job]:
        def inputs(i: int) -> Inputs:
            models = {name: jobs.traces[i].inputs[name] for name in ("data", "model", "others")}
            return {**models, "traces": jobs.traces, "bounds": jobs.bounds}

        first = jobs.traces[0]
        return self.stage(
            "audit_split", first.folder, jobs.cell, inputs, range(jobs.cell.splits), first.files
        )

    def langevin(self, settings: Langevin, where: str) -> list[Job]:
        inputs = {"data": [self.data(settings, where)]}
        parts = [
            outer + inner * settings.INNER_STRIDE
            for outer in range(settings.runs)
            for inner in range(settings.inner_runs)
        ]
        folder = f"{_slug(settings.dataset)}_{_slug(settings.model)}_sgld"
        files = self.model(settings, where)
        return self.stage(
            "langevin", folder, settings.keeping(Dynamics), lambda _: inputs, parts, files
        )

    def preflight(self, trainings: Sequence[Job], bounds: Mapping[str, UserFile] = {}) -> list[Job]:
        inputs = {"data": list(dict.fromkeys(job.input("data") for job in trainings))}
        identity = self.runtime.device, [job.key for job in trainings]
        return self.stage(
            "preflight", "checks", trainings, lambda _: inputs, files=bounds, identity=identity
        )

    def model(self, problem: Problem, where: str) -> dict[str, UserFile]:
        if problem.model in WIDTHS:
            return {}
        hint = suggest(problem.model, WIDTHS)
        return {"model": self.finder.function(problem.model, f"{where}.model", hint)}

    def data(self, problem: Problem, where: str) -> Job:
        dataset, source, file = problem.dataset, problem.source, None
        if dataset not in TITLES:
            file = self.finder.require(dataset, f"{where}.dataset", suggest(dataset, TITLES))
        elif source not in SOURCES:
            file = self.finder.require(source, f"{where}.source", suggest(source, SOURCES))
        elif (dataset, source) == ("cifar10", "subset"):
            file, source = self.finder.find(SUBSET_FILE), "official"
        elif (dataset, source) not in KNOWN:
            raise InputError(f"{where}.source: {source} does not hold {dataset}")
        settings = Source(dataset=dataset, source=source)
        known = [dataset in TITLES, None if file else KNOWN[dataset, source]]
        files = {"data": file} if file else {}
        return self.stage("prepare", _slug(dataset), settings, files=files, identity=known)[0]


def _later(cell: Cell, measured: Cell) -> dict[str, Any]:
    """The settings that set apart two cells with the same traces."""
    earlier = {*measured.changed(), "lambdas"}
    return {name: value for name, value in cell.changed().items() if name not in earlier}
