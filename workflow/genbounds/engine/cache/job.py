"""Defines a job: one output, named by a key over everything that decides its numbers."""

import dataclasses
import os
import pkgutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

from genbounds.core.digest import contents_key
from genbounds.core.errors import InputError
from genbounds.core.settings.base import Settings
from genbounds.engine.cache import artifacts
from genbounds.engine.cache.lookup import Entry, entry_in
from genbounds.engine.cache.reads import RECORDER
from genbounds.engine.config.study import Runtime
from genbounds.engine.config.user_files import UserFile

Function = str | Callable[..., Any]
"""A function, or its name as `module:function`."""


@dataclass(frozen=True)
class Work:
    """The amount that a job computes and stores, independent of the model's size."""

    examples: float
    """The number of single-example forward passes, or their equivalent."""
    copies: int
    """The number of weight-sized vectors in memory."""
    traces: int = 0
    """The number of Hessian traces."""
    stored: int = 0
    """The number of weight-sized vectors in the artifact."""
    steps: int = 0
    """The number of training steps."""


@dataclass(frozen=True)
class Cost:
    """Roughly what one job needs. A cluster is asked for three times the time, and ten minutes."""

    seconds: float = 3
    """The time on one CPU core."""
    megabytes: int = 4000
    gpu_seconds: float | None = None
    """The time on a GPU, or None if the job cannot use one."""
    prefers_cpu: bool = False
    """Keeps the job on the CPU under `device: auto`."""
    stretch: float = 1
    """How many times longer it may take than is usual, as a solve that converges slowly does."""
    needs_float64: bool = True
    """Keeps the job on the CPU under `device: mps`."""
    disk_bytes: float = 1e4
    """The size of its artifact."""
    work: "Work | None" = None
    """What the times and the memory follow from, if they depend on the model's size."""


@dataclass(frozen=True, eq=False)
class Job:
    """One cached step. A stage reads its `settings`, `part` and `inputs`, and then writes."""

    rule: str
    key: str
    path: Path
    settings: Any
    """The settings that the key covers and no others, so that a stage cannot depend on more."""
    runtime: Runtime
    function: Function
    """The stage's function, called with the job and a device."""
    inputs: Mapping[str, Sequence["Job"]] = field(default_factory=dict)
    files: Mapping[str, UserFile] = field(default_factory=dict)
    part: int = 0
    """The split or run."""
    version: int = 1
    cost: Cost = field(default_factory=Cost)
    trains: bool = False
    folder: str = ""
    """The readable name that the stages of similar cells share."""
    log_folder: Path | None = None
    """The folder of the log, if it is not beside the output."""
    checks: list[Path] = field(default_factory=list)
    """The artifacts of the job's preflight checks, which hold any warnings."""
    base: str = ""
    """The key before reads are taken into account, if they are recorded; see `lookup`."""
    value: str = ""
    """Names the examples or the initial weights that are checked for it before each run."""
    study: Path = Path()
    """The folder of the study file."""
    is_scratch: bool = False
    is_lasting: bool = True
    """Whether it is a result to keep. Data and scratch are not: they can be remade exactly."""

    @property
    def log(self) -> Path:
        return (self.log_folder or self.path.parent) / f"{self.path.stem}.log"

    @property
    def threads(self) -> int:
        return getattr(self.settings, "threads", 1)

    @property
    def device(self) -> str:
        """The device to run on: the study's, unless the job's cost keeps it on the CPU."""
        asked = self.runtime.device
        stays_on_cpu = self.cost.gpu_seconds is None or (asked == "auto" and self.cost.prefers_cpu)
        return "cpu" if stays_on_cpu or (asked == "mps" and self.cost.needs_float64) else asked

    @property
    def checkpoint(self) -> Path:
        return self.path.with_suffix(".checkpoint")

    def has_begun(self) -> bool:
        return self.path.exists() or self.checkpoint.exists()

    def input_jobs(self) -> list["Job"]:
        """Returns the jobs that this one reads directly."""
        return [job for jobs in self.inputs.values() for job in jobs]

    def lasting_inputs(self) -> list["Job"]:
        return [job for job in self.input_jobs() if job.is_lasting]

    def reloaded(self) -> "Job":
        """Returns a copy that reloads the user's files, so that they keep no state."""
        return replace(self, files={name: file.reloaded() for name, file in self.files.items()})

    def entry(self) -> Entry:
        """Returns the job's reads so far, with those of its scratch inputs, which may be deleted.

        Fails if one of its inputs, or another part of it, read something else under the same name.
        """
        files = [file for job in with_ancestors([self]) for file in job.files.values()]
        keyed = [path for file in files for path, _ in file.sources]
        reads = RECORDER.reads(self.study, self.runtime.results_dir / "cache", keyed)
        seen = {(read.kind, read.name): read for read in reads}
        scratch = [need.path for need in self.input_jobs() if need.is_scratch]
        other_part = islice(self.path.parent.glob("*.safetensors"), 1)
        for path in [*scratch, *(need.path for need in self.lasting_inputs()), *other_part]:
            entry = entry_in(path) if path != self.path else None
            for read in entry.reads if entry else ():
                if path in scratch and (read.kind, read.name) not in seen:
                    reads.append(read)
                first = seen.setdefault((read.kind, read.name), read)
                if read.kind != "weights" and first.digest != read.digest:
                    raise InputError(f"{read} changed after this run began; run it again")
        return Entry(base=self.base, key=self.key, reads=reads)

    def input(self, name: str) -> "Job":
        """Returns the only input job of that name."""
        (job,) = self.inputs[name]
        return job

    def read(self, *fields: str) -> dict[str, Any]:
        """Loads what the job wrote: the named fields, or all of them."""
        return artifacts.read(self.path, *fields)

    def write(self, **contents: Any) -> None:
        """Stores numbers, text and arrays, nested at will, beside the settings and inputs."""
        is_settings = isinstance(self.settings, Settings)
        provenance = {
            "stage": self.rule,
            "version": self.version,
            "settings": self.settings.model_dump(mode="json") if is_settings else None,
            "inputs": {
                name: [os.path.relpath(job.path, self.path.parent) for job in jobs]
                for name, jobs in self.inputs.items()
            },
            "files": {name: _file_fields(file) for name, file in self.files.items()},
            "study": str(self.study),
            "entry": self.entry() if self.base else None,
            "made_from": [_fingerprint(job) for job in self.lasting_inputs()],
        }
        if taken := contents.keys() & artifacts.PROVENANCE:
            raise ValueError(f"every artifact has a field {min(taken)!r}; choose another name")
        artifacts.write(self.path, contents | provenance)


def resolve(function: Function) -> Callable[..., Any]:
    return pkgutil.resolve_name(function) if isinstance(function, str) else function


def with_ancestors(jobs: Sequence[Job]) -> list[Job]:
    """Returns the jobs and all that they are computed from, each once."""
    found: dict[Job, None] = {}
    waiting = list(jobs)
    while waiting:
        job = waiting.pop()
        if job not in found:
            found[job] = None
            waiting += job.input_jobs()
    return list(found)


def warnings_of(jobs: Sequence[Job]) -> list[str]:
    """Returns the preflight checks' warnings about the jobs and their ancestors."""
    paths = dict.fromkeys(path for job in with_ancestors(jobs) for path in job.checks)
    stored = (artifacts.read(path, "notes")["notes"] for path in paths if path.exists())
    return list(dict.fromkeys(note for notes in stored for note in notes))


def described(value: Any) -> Any:
    """Converts a value to JSON for a key, and refuses any type that it might silently omit.

    Files and jobs count by their contents, never by where they lie.
    """
    match value:
        case None | str() | bool() | int() | float():
            return value
        case Job():
            return [value.key, value.part]
        case Settings():
            return value.non_defaults()
        case UserFile():
            return value.identity
        case Path():
            return contents_key(value)
        case Mapping():
            return [[described(name), described(item)] for name, item in value.items()]
        case Sequence():
            return [described(item) for item in value]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [described(getattr(value, field.name)) for field in dataclasses.fields(value)]
    raise TypeError(
        f"a {type(value).__name__} cannot enter a cache key; use settings, jobs, numbers or text"
    )


def _fingerprint(job: Job) -> str:
    header = artifacts.header(job.path)
    return header.fingerprint if header else ""


def _file_fields(file: UserFile) -> dict[str, Any]:
    roots = [str(root) for root in file.roots]
    return {
        "path": str(file.path),
        "function": file.function,
        "digest": file.identity,
        "code": file.digest,
        "depends_on": [os.path.relpath(path, file.path.parent) for path in file.depends_on],
        "roots": roots,
    }
