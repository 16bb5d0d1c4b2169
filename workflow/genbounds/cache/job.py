"""A job: one output, named by a key over everything that decides its numbers."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from genbounds.cache import artifacts
from genbounds.config.study import Runtime
from genbounds.config.types import Settings
from genbounds.config.user_files import UserFile

VERSIONS = {
    "prepare": 1,
    "preflight": 1,
    "train": 1,
    "hessian_trace": 1,
    "cross_losses": 1,
    "ihvp": 1,
    "bound": 1,
    "user_bound": 1,
    "audit_split": 1,
    "audit_rounding": 1,
    "summary": 1,
    "langevin": 1,
    "rates": 1,
}
"""Raise a stage's version when its numbers change. Later stages follow through their keys."""


@dataclass(frozen=True, eq=False)
class Job:
    rule: str
    key: str
    path: Path
    settings: Any
    """Only what the key covers, so that a stage cannot depend on more."""
    runtime: Runtime
    inputs: Mapping[str, Sequence["Job"]] = field(default_factory=dict)
    files: Mapping[str, UserFile] = field(default_factory=dict)
    part: int = 0
    """The split or run. The parts of one stage share its key and its folder."""
    log_folder: Path | None = None
    """If the log does not lie beside the output."""

    @property
    def log(self) -> Path:
        return (self.log_folder or self.path.parent) / f"{self.path.stem}.log"

    @property
    def folder(self) -> str:
        """The readable name that the stages of similar cells share."""
        return self.path.parent.parent.name

    @property
    def threads(self) -> int:
        return getattr(self.settings, "threads", 1)

    def earlier(self) -> list["Job"]:
        return [job for jobs in self.inputs.values() for job in jobs]

    def input(self, name: str) -> "Job":
        (job,) = self.inputs[name]
        return job

    def read(self, *fields: str) -> dict[str, Any]:
        return artifacts.read(self.path, *fields)

    def write(self, **contents: Any) -> None:
        """Stores the results beside the settings and inputs that they came from."""
        inputs = {
            name: [os.path.relpath(job.path, self.path.parent) for job in jobs]
            for name, jobs in self.inputs.items()
        }
        files = {name: vars(file) | {"path": str(file.path)} for name, file in self.files.items()}
        settings = self.settings if isinstance(self.settings, Settings) else None
        provenance = {"stage": self.rule, "version": VERSIONS[self.rule], "settings": settings}
        artifacts.write(self.path, {**contents, **provenance, "inputs": inputs, "files": files})
