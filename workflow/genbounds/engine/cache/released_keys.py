"""Recovers the digests that earlier releases gave the user's code, to keep their keys valid.

Commit 33f549c called each function on made-up inputs, and kept a digest of the results for each
*use*: a key over the function's code and the settings that it was given. It also listed the modules
that only a family's job had imported.
"""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from genbounds.core.digest import contents_key, key
from genbounds.core.settings.problem import TITLES, Architecture, Problem
from genbounds.core.settings.training import TRACKER, Training
from genbounds.engine.cache import artifacts, summaries
from genbounds.engine.cache.job import Job
from genbounds.engine.config.user_files import UserFile

# These are the settings of that release, so a new one is not added here.
MODEL_SETTINGS = {*Architecture.model_fields, "dataset", "normalise", "criterion"}
STEP_SETTINGS = {"lr", "momentum", "weight_decay", "clip_norm", "epochs"}
SCHEDULE_SETTINGS = {"schedule", "schedule_args", "epochs", "batch_size"}
SAMPLE_SETTINGS = {"n", "train_size", "data_usage", "splits"}


class FunctionKeys:
    """The digests of what the user's functions returned, as commit 33f549c stored them."""

    def __init__(self, results_dir: Path, folder: Path, given: Sequence[Path]) -> None:
        own = [folder / summaries.FOLDER / "functions", results_dir / "cache" / "_functions"]
        theirs = [summaries.summaries_folder(one) / "functions" for one in given]
        self._folders = [one for one in (*own, *theirs) if one.is_dir()]

    def last_seen(self, use: str) -> Mapping[str, Any]:
        """Returns the function's last record in this use: `digest`, and for data `exact` too."""
        for folder in self._folders:
            with suppress(OSError, ValueError, LookupError, StopIteration):
                seen = json.loads((folder / f"{use}.json").read_bytes())["behaviours"]
                return next(one for one in seen if not one.get("error"))
        return {}

    def in_use(self, file: UserFile, use: str) -> UserFile:
        return replace(file, released_digest=self.last_seen(use).get("digest", ""))

    def in_training(
        self, files: Mapping[str, UserFile], problem: Problem, data: Job
    ) -> Mapping[str, UserFile]:
        if not self._folders:
            return files
        names = {"dataset", "source", "trackers", *files, *problem.declarations()}
        source = data.files["data"].digest if "data" in data.files else data.key
        found = {}
        for role, file in files.items():
            given = data.settings.non_defaults() | _tried_settings(role, problem).non_defaults()
            keyed = {name: value for name, value in given.items() if name not in names}
            helpers = {"model": [], "schedule": [], "criterion": ["model"]}
            called = (role, *helpers.get(role, ["model", "criterion"]))
            code = {name: files[name].digest for name in files if name in called}
            use = key(role, code, source, TITLES.get(problem.dataset), keyed)
            found[role] = self.in_use(file, use)
        return found


class CodeKeys:
    def __init__(self, results_dir: Path) -> None:
        self._imports = results_dir / "cache" / "_imports"
        self._first_release = FirstReleaseKeys(results_dir)

    def as_stored(self, file: UserFile) -> UserFile:
        """Returns the file with the digest under which the cache knows its current code."""
        digest = self._first_release.digest_of(file)
        edited = {}
        for record in sorted((self._imports / file.digest).glob("*.json")):
            _, name, first_contents = json.loads(record.read_bytes())
            module = Path(os.path.normpath(file.path.parent.resolve() / name))
            if module.is_file() and contents_key(module) != first_contents:
                edited[name] = contents_key(module)
        return replace(file, digest=key(digest, edited) if edited else digest)


class FirstReleaseKeys:
    """The digests of the first release, which covered only the modules beside a file."""

    def __init__(self, results_dir: Path) -> None:
        self._cache = results_dir / "cache"

    def digest_of(self, file: UserFile) -> str:
        """Returns the first release's digest if the cache has only that, else the current one."""
        first = UserFile.at(file.path, file.function).digest if file.roots else file.digest
        is_stored = first != file.digest and self._stored & {first, file.digest} == {first}
        return first if is_stored else file.digest

    @cached_property
    def _stored(self) -> set[str]:
        headers = artifacts.headers(self._cache, "*").values()
        files = [file for header in headers for file in header.fields["files"].values()]
        return {file["digest"] for file in files if "code" not in file}


def _tried_settings(role: str, settings: Problem) -> Training:
    given: dict[str, Any] = dict(settings)
    names = set(MODEL_SETTINGS)
    if role == "model" and given.get("criterion") != "logistic":
        names.remove("criterion")
    elif role == "schedule":
        names = SCHEDULE_SETTINGS | SAMPLE_SETTINGS
    elif role == "optimizer":
        names |= {*STEP_SETTINGS, "optimizer", "optimizer_args"}
    elif role.startswith(TRACKER):
        names |= STEP_SETTINGS
    return Training.model_construct(**{name: given[name] for name in names & given.keys()})
