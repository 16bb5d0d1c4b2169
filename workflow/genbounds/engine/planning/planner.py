"""The interface through which a family asks for jobs while it plans."""

import copy
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

from genbounds.core.digest import key
from genbounds.core.errors import InputError, suggest
from genbounds.core.settings.base import Settings
from genbounds.core.settings.problem import KNOWN_DATASETS, SOURCES, TITLES, WIDTHS, Problem, Source
from genbounds.core.settings.training import Training
from genbounds.engine.cache import summaries
from genbounds.engine.cache.job import Cost, Job
from genbounds.engine.cache.lookup import Entry
from genbounds.engine.cache.reads import Read
from genbounds.engine.cache.released_keys import FunctionKeys
from genbounds.engine.cache.summaries import Collection, SummaryKind
from genbounds.engine.config.user_files import Finder, UserFile
from genbounds.engine.planning.costs import sized
from genbounds.engine.planning.family import Stage, Target
from genbounds.engine.planning.family_registry import RegisteredFamily
from genbounds.engine.planning.graph import (
    BACKBONE_SETTINGS,
    Check,
    Files,
    Graph,
    Inputs,
    NamedCell,
    job_key_of,
    value_key_of,
)
from genbounds.engine.planning.shared_stages import FEATURES, PREPARE, STAGES, TRAIN

MAX_TRAININGS = 10_000
"""The paper preset has about a tenth of this."""
MAX_JOBS = 200_000
SUBSET_FILE = "cifar10-subset.npz"
SUBSET_SIZES = {"train_size": 12_000, "heldout_size": 3_000}
GUESSED_EXAMPLES = 60_000
EMPTY: Mapping[str, Any] = {}

T = TypeVar("T", bound=Training)


class Planner:
    """Creates one family's jobs, with their keys, in the study's graph.

    In each method, `where` is the settings' key in the study file, for messages.
    """

    def __init__(
        self,
        graph: Graph,
        study: Any,
        finder: Finder,
        registered: RegisteredFamily,
        released: FunctionKeys,
    ) -> None:
        self._graph = graph
        self.study = study
        """The validated settings of the whole study, such as `study.seed`."""
        self.folder = graph.folder
        """The study's folder of results, for its figures and tables."""
        self._finder = finder
        self._registered = registered
        self.released = released
        """The digests by which an earlier release knew the user's functions."""
        self._group = ""

    def data(self, problem: Source, where: str = "") -> Job:
        """Returns the job that prepares a data set or, with a backbone, extracts its features."""
        where = where or self._registered.name
        prepared = self._prepared(problem, where)
        if not problem.backbone:
            return prepared
        folder = self._finder.find(problem.backbone)
        files = {"backbone": folder} if folder else {}
        of_backbone = {name: getattr(problem, name) for name in BACKBONE_SETTINGS}
        settings = prepared.settings.model_copy(update=of_backbone)
        inputs = {"data": [prepared]}
        (job,) = self.jobs(FEATURES, settings, inputs, files=files, folder=prepared.folder)
        return job

    def trainings(self, settings: Training, where: str = "") -> list[Job]:
        """Returns a training job for each split. Families that ask for the same one share it."""
        settings = self.settled(settings)
        ending = f"lr{settings.lr:g}_b{settings.batch_size}".replace("+", "")
        return self.learners(TRAIN, settings, range(settings.splits), ending, where)

    def learners(
        self, stage: Stage, settings: Problem, parts: Sequence[int], ending: str, where: str = ""
    ) -> list[Job]:
        """Returns a stage's jobs that train the settings' model on their data (input `data`).

        Their folder in the cache is named after the data, the model and `ending`.
        """
        data = self.data(settings, where)
        files = self._files_of(settings, where or self._registered.name)
        files = self.released.in_training(files, settings, data)
        folder = f"{slug(settings.dataset)}_{slug(settings.model)}_{ending}"
        return self.jobs(stage, settings, {"data": [data]}, parts, files, folder)

    def jobs(
        self,
        stage: Stage,
        settings: Settings,
        inputs: Inputs | Callable[[int], Inputs] = EMPTY,
        parts: Sequence[int] = (0,),
        files: Files = EMPTY,
        folder: str = "",
        identity: object = None,
    ) -> list[Job]:
        """Returns a stage's job for each part, and adds the new ones to the graph.

        Args:
            inputs: the lists of jobs that it reads, by name; or a function from a part to those.
            parts: whole numbers, such as those of the splits.
            files: the user's files that it reads.
            folder: a readable name in the cache. By default, the family's.
            identity: anything else for the key to cover.
        """
        self._validate_request(stage, settings, parts)
        settings = settings.project_to(stage.settings)
        folder = folder or self._registered.name
        function = stage.run
        if stage in self._registered.family.stages:
            function = self._registered.bound(function)
            files = {**files, **self._registered.files(stage.run)}
        cost = stage.cost(settings) if callable(stage.cost) else stage.cost
        if not isinstance(cost, Cost):
            raise TypeError(f"the cost of the stage {stage.name} must be a Cost")
        lookup = self._graph.lookup
        runs_code = any(file.function for file in files.values())
        is_recorded = runs_code or stage is FEATURES or (stage is PREPARE and bool(files))

        jobs = []
        new_jobs = []
        job_key = ""
        for part in parts:
            given = _validated_inputs(inputs(part) if callable(inputs) else inputs)
            if not (job_key and stage.parts_follow_settings):
                job_key = job_key_of(stage, folder, settings, files, given, identity)
                base = job_key if is_recorded else ""
                value = value_key_of(stage, folder, settings, files, given, identity)
                directory = self._graph.runtime.results_dir / "cache" / folder
                if base:
                    job_key = lookup.key_of(base, directory, stage.name, value)
                directory /= f"{stage.name}-{job_key}"
                if stage.ignores is not None:
                    (data,) = given["data"]
                    equivalents = self._graph.equivalents
                    directory = equivalents.folder_for(
                        directory, stage, settings, files, data, value
                    )
                if value in lookup.facts.sizes and isinstance(settings, Problem):
                    cost = sized(cost, settings, lookup.facts.sizes[value])
            if (job_key, part) not in self._graph.jobs:
                job = Job(
                    rule=stage.name,
                    key=job_key,
                    path=directory / f"{part}.safetensors",
                    settings=settings,
                    runtime=self._graph.runtime,
                    function=function,
                    inputs=given,
                    files=files,
                    part=part,
                    version=stage.version,
                    cost=cost,
                    trains=stage.trains,
                    folder=folder,
                    base=base,
                    value=value,
                    study=self._graph.study,
                    is_scratch=stage.is_scratch,
                    is_lasting=not (stage.is_scratch or stage in (PREPARE, FEATURES)),
                )
                self._graph.jobs[job_key, part] = job
                new_jobs.append(job)
            jobs.append(self._graph.jobs[job_key, part])
        self._graph.siblings.append(new_jobs)
        self._register_check(stage, jobs)
        return jobs

    def examples(self, training: Training) -> int:
        """Returns n, the examples for each model. The user's data is counted before each run."""
        known = (
            None if training.classes else KNOWN_DATASETS.get((training.dataset, training.source))
        )
        if known or training.n or training.train_size:
            return training.examples(known.train_size if known else 0)
        data = self._prepared(training, self._registered.name)
        lookup = self._graph.lookup
        for facts in (lookup.facts, *lookup.given_facts):
            if count := facts.examples.get(data.base or data.key):
                return training.examples(count)
        self._graph.uncounted.add(data.base or data.key)
        return training.examples(GUESSED_EXAMPLES)

    def settled(self, settings: T) -> T:
        """Fills in the study's seed, and the sizes that stand in for a missing CIFAR-10 subset."""
        filled = {}
        if "seed" not in settings.model_fields_set:
            filled["seed"] = self.study.seed
        if settings.source == "subset" and not self._finder.find(SUBSET_FILE):
            filled |= {name: getattr(settings, name) or size for name, size in SUBSET_SIZES.items()}
        return settings.model_copy(update=filled) if filled else settings

    def reserve(self, trainings: int) -> None:
        """Refuses a study that is too large, before its trainings are listed."""
        self._graph.trainings += trainings
        if self._graph.trainings > MAX_TRAININGS:
            raise InputError(
                f"the sweeps and runs come to at least {self._graph.trainings:,} trainings, and "
                f"the limit is {MAX_TRAININGS:,}; divide the study into several that share a "
                "results_dir"
            )

    def in_group(self, name: str) -> Self:
        """Returns a planner whose jobs are checked apart, so no other group needs their data."""
        planner = copy.copy(self)
        planner._group = name
        return planner

    def function(self, reference: str, where: str, depends_on: Sequence[str] = ()) -> UserFile:
        """Finds the user's function that a setting names as `file.py:function`.

        Its digest also covers the files and folders in `depends_on`.
        """
        others = self._finder.require_all(depends_on, f"{where}.depends_on")
        return self._finder.function(reference, where).depending_on(others)

    def target(self, name: str) -> Target | None:
        """Returns the target of that name, if an earlier family has planned it."""
        return self._graph.targets.get(name)

    def targets(self) -> list[Target]:
        """Returns the targets that earlier families have planned."""
        return list(self._graph.targets.values())

    def plugin_quantities(self) -> list[str]:
        """Returns the names of the plugin families' quantities. Those are planned last."""
        return self._graph.plugin_quantities

    def notice(self, text: str) -> None:
        """Queues a message to print when a run begins."""
        self._graph.notices.append(text)

    def at_start(self, action: Callable[[], None]) -> None:
        """Registers an action for when a real run begins, even one with nothing to do."""
        self._graph.on_start.append(action)

    def prioritise(self, jobs: Iterable[Job], priority: int) -> None:
        """Sets the jobs' priority; the highest goes first. Others take their inputs' highest."""
        for job in jobs:
            self._graph.priorities.setdefault(job.key, priority)

    def name_cells(self, sweeps: Mapping[str, list[NamedCell]]) -> None:
        """Registers each sweep's cells, for a run's messages and `genbounds status`."""
        self._graph.sweeps |= sweeps

    def given_summaries(self, kind: SummaryKind) -> Collection:
        """Loads the summaries in the folders that the study names under `summaries`."""
        remedy = "name its folder under prefer_summaries"
        return Collection(kind, self.study.summaries, self.study.prefer_summaries, remedy)

    def skip(self, jobs: Iterable[Job]) -> None:
        """Marks these jobs as covered by a given summary."""
        self._graph.given_keys.update(job.key for job in jobs)

    def summary_path(self, stage: Stage, kind: SummaryKind, cell_id: str, *keys: object) -> Path:
        """Returns a summary's path in the study's folder. `keys` must cover all that it holds."""
        name = f"{cell_id}-{key(stage.name, stage.version, cell_id, *keys)}.json"
        return self.folder / summaries.FOLDER / kind.folder / name

    def summary(self, stage: Stage, path: Path, contents: Any, inputs: Inputs) -> Job:
        """Returns the job that writes a summary. It gets `contents` as its settings."""
        job = Job(
            rule=stage.name,
            key=path.stem.rpartition("-")[2],
            path=path,
            settings=contents,
            runtime=self._graph.runtime,
            function=self._registered.bound(stage.run),
            inputs=inputs,
            cost=Cost(seconds=0.3),
            log_folder=self.folder / "logs" / path.parent.relative_to(self.folder),
        )
        return self._graph.uncached.setdefault((job.key, 0), job)

    def _prepared(self, problem: Source, where: str) -> Job:
        dataset = problem.dataset
        source = problem.source
        file = None
        if dataset not in TITLES:
            file = self._data_file(dataset, f"{where}.dataset", suggest(dataset, TITLES))
        elif source not in SOURCES:
            file = self._data_file(source, f"{where}.source", suggest(source, SOURCES))
        elif (dataset, source) == ("cifar10", "subset"):
            file = self._finder.find(SUBSET_FILE)
            source = "official"
        elif (dataset, source) not in KNOWN_DATASETS:
            raise InputError(f"{where}.source: {source} does not hold {dataset}")
        kind = problem.kind_of_targets()
        changes = {"source": source, "targets": None if kind == "classes" else kind}
        changes |= dict.fromkeys(BACKBONE_SETTINGS)
        settings = problem.project_to(Source).model_copy(update=changes)
        files = {"data": file} if file else {}
        checksums = None if file else KNOWN_DATASETS[dataset, source]
        identity = [dataset in TITLES, checksums]
        if file and file.function:
            use = job_key_of(PREPARE, slug(dataset), settings, files, {}, identity)
            files = {"data": self.released.in_use(file, use)}
            if exact := self.released.last_seen(use).get("exact"):
                base = job_key_of(PREPARE, slug(dataset), settings, files, {}, identity)
                read = Read(kind="examples", name=str(file), digest=exact)
                self._graph.lookup.add_copy(Entry(base=base, key=base, reads=[read]))
        (job,) = self.jobs(PREPARE, settings, files=files, folder=slug(dataset), identity=identity)
        return job

    def _data_file(self, reference: str, where: str, hint: str) -> UserFile:
        """Finds the user's file or function. Given summaries stand for a file that is not here."""
        given = [
            facts.files for facts in self._graph.lookup.given_facts if reference in facts.files
        ]
        if given and not self._finder.find(reference):
            file = UserFile(self._graph.study / reference, "", given[0][reference])
        else:
            file = self._finder.require(reference, where, hint)
        if not file.function:
            self._graph.data_files[reference] = file.digest
        return file

    def _files_of(self, problem: Problem, where: str) -> Files:
        """Finds the user's files that a training runs."""
        functions = problem.functions() if isinstance(problem, Training) else {}
        files = {
            name: self._finder.function(reference, f"{where}.{name}")
            for name, reference in functions.items()
        }
        if problem.model not in WIDTHS:
            hint = suggest(problem.model, WIDTHS)
            files["model"] = self._finder.function(problem.model, f"{where}.model", hint)
        if files and problem.backbone:
            raise InputError(
                f"{where}.backbone: works only with the built-in models and training rules. With "
                f"your own {min(files)}, load the backbone in a model function of your own"
            )
        others = self._finder.require_all(problem.depends_on, f"{where}.depends_on")
        return {name: file.depending_on(others) for name, file in files.items()}

    def _validate_request(self, stage: Stage, settings: Settings, parts: Sequence[int]) -> None:
        if stage not in STAGES and stage not in self._registered.usable_stages:
            raise ValueError(f"the stage {stage.name} is not among the family's stages")
        has_fields = isinstance(settings, Settings) and all(
            name in type(settings).model_fields for name in stage.settings.model_fields
        )
        if not has_fields:
            raise TypeError(
                f"the stage {stage.name} takes a {stage.settings.__name__} for its settings, "
                f"not a {type(settings).__name__}"
            )
        if len(self._graph.jobs) + len(parts) > MAX_JOBS:
            raise ValueError(f"a study may have up to {MAX_JOBS:,} jobs")
        if not all(type(part) is int and part >= 0 for part in parts):
            raise TypeError(f"the parts of the stage {stage.name} must be whole numbers from 0")

    def _register_check(self, stage: Stage, jobs: Sequence[Job]) -> None:
        is_own = stage in self._registered.family.stages
        function = self._registered.check_of(stage) if is_own else stage.check
        if function:
            group = (self._registered.name, self._group, stage.name)
            check = self._graph.checks.setdefault(group, Check(function))
            check.jobs.update((job.key, job) for job in jobs)


def slug(reference: str) -> str:
    """Makes a safe folder name from a name, a path or `file.py:function`."""
    name = Path(reference.rpartition(".py:")[2]).stem
    return re.sub("[^a-z0-9]+", "_", name.lower()).strip("_")[:30] or "own"


def _validated_inputs(inputs: Inputs) -> Inputs:
    for name, jobs in inputs.items():
        if name == "checks" or not name.isidentifier():
            raise ValueError(f"an input cannot have the name {name!r}")
        if not isinstance(jobs, list | tuple) or not all(isinstance(job, Job) for job in jobs):
            raise TypeError(f"the input {name!r} must be a list of jobs")
    return inputs
