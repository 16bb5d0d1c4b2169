"""Finds a training that has another key but the very same weights.

Keys never change, and they cover things that no weight depends on: the data's name, `heldout_size`,
and the number of splits if n is fixed. So a training with nothing in its own folder takes that of
an equivalent one. It may also take a finished one that has more snapshots or trackers. Its key
stays its own, and so do those of the jobs that read it.
"""

import math
import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from genbounds.core.digest import key
from genbounds.core.settings.base import Settings
from genbounds.core.settings.problem import TITLES
from genbounds.core.settings.training import TRACKER, Training
from genbounds.core.user_code import images_key
from genbounds.engine.cache import artifacts
from genbounds.engine.cache.job import Job
from genbounds.engine.cache.lookup import Lookup
from genbounds.engine.config.user_files import UserFile
from genbounds.engine.planning.family import Stage

TABLE_SETTINGS = ("label", "ignore", "columns", "header")
"""The settings that turn a table into examples. They count as part of the data's identity."""


class StoredTraining(NamedTuple):
    folder: Path
    data: Path
    """The prepared copy that it read."""
    records: frozenset[str]
    """Its snapshots and trackers."""
    parts: int
    """How many of its trainings are finished."""


class Equivalents:
    """An index of cached and planned trainings by recipe, a key over what decides the weights."""

    def __init__(self, results_dir: Path, lookup: Lookup) -> None:
        self._lookup = lookup
        self._cache = results_dir / "cache"
        self._planned: dict[tuple[str, frozenset[str]], Path] = {}
        self._stored: dict[str, dict[str, list[StoredTraining]]] = {}
        """The cached trainings, by stage and recipe."""
        self._identities = cache(_identities_of)
        self.older_copies: dict[Job, Path] = {}
        """For each data set, the prepared copy that an equivalent training has read."""
        self.proofs: set[Path] = set()
        """All such copies. They must be kept, since they prove the trainings equivalent."""

    def folder_for(
        self,
        own: Path,
        stage: Stage,
        settings: Settings,
        files: Mapping[str, UserFile],
        data: Job,
        value: str,
    ) -> Path:
        """Returns the training's `own` folder or an equivalent one's. `value` is `Job.value`."""
        values = settings.model_dump(mode="json")
        digests = {name: file.identity for name, file in files.items()}
        recipes = [_recipe(stage, values, digests, identity) for identity in self._identities(data)]
        records = _records(values, digests)
        has_begun = any(own.glob("*.safetensors")) or any(own.glob("*.checkpoint"))
        splits = values.get("splits", math.inf)
        folder = own if has_begun else self._in_cache(recipes, records, stage, data, value, splits)
        planned = self._planned.setdefault((recipes[0], records), folder or own)
        return folder or planned

    def _in_cache(
        self,
        recipes: list[str],
        records: frozenset[str],
        stage: Stage,
        data: Job,
        value: str,
        splits: float,
    ) -> Path | None:
        if stage.name not in self._stored:
            self._stored[stage.name] = self._read_cache(stage)
        for recipe in recipes:
            for found in self._stored[stage.name].get(recipe, []):
                copy = found.data.parent
                if copy != data.path.parent and self._lookup.was_misread(copy):
                    continue
                has_all = found.records > records and found.parts >= splits
                if (found.records == records or has_all) and self._lookup.is_fresh(
                    found.folder, value
                ):
                    self.older_copies[data] = found.data
                    self.proofs.add(found.data)
                    return found.folder
        return None

    def _read_cache(self, stage: Stage) -> dict[str, list[StoredTraining]]:
        headers = artifacts.headers(self._cache, "prepare")
        preparations = {Path(os.path.normpath(path)): header for path, header in headers.items()}
        stored: dict[str, list[StoredTraining]] = {}
        for path, header in artifacts.headers(self._cache, stage.name).items():
            fields = header.fields
            settings = fields["settings"]
            data = Path(os.path.normpath(path.parent / fields["inputs"]["data"][0]))
            if fields["version"] == stage.version and data in preparations:
                digests = {name: file["digest"] for name, file in fields["files"].items()}
                parts = len([*path.parent.glob("*.safetensors")])
                found = StoredTraining(path.parent, data, _records(settings, digests), parts)
                for identity in _stored_identities(data, preparations[data].fields):
                    recipe = _recipe(stage, settings, digests, identity)
                    stored.setdefault(recipe, []).append(found)
        return stored


def _records(settings: Mapping[str, Any], digests: Mapping[str, str]) -> frozenset[str]:
    """Lists what a training stores besides its final weights."""
    trackers = (f"{name} {digest}" for name, digest in digests.items() if name.startswith(TRACKER))
    return frozenset([*map(str, settings.get("snapshots") or ()), *trackers])


def _recipe(
    stage: Stage, settings: Mapping[str, Any], digests: Mapping[str, str], data: object
) -> str:
    """Returns a key over all that decides the weights. A known data set's name sets its scaling."""
    defaults = _defaults(stage.settings)
    names = defaults.keys() - {
        "dataset",
        "source",
        "snapshots",
        "trackers",
        "depends_on",
        *TABLE_SETTINGS,
        *digests,
        *(stage.ignores or ()),
    }
    kept = {name: settings.get(name, defaults[name]) for name in names}
    kept["repeats"] = kept.get("repeats") == "drop"
    if "splits" in (stage.ignores or ()):
        kept |= _sample(settings)
    title = TITLES.get(settings["dataset"])
    code = {name: digest for name, digest in digests.items() if not name.startswith(TRACKER)}
    return key(stage.name, kept, code, data, title)


def _sample(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Describes the training sample. With n fixed, split i is the same however many follow it."""
    sample = Training.model_construct(**settings)
    if sample.design != "disjoint" or not (sample.n or sample.train_size):
        return {"splits": sample.splits}
    return {"examples": sample.examples(0), "train_size": None, "data_usage": None}


@cache
def _defaults(settings: type[Settings]) -> dict[str, Any]:
    """Returns the default values, which fill in settings that are newer than an artifact."""
    return settings.model_construct().model_dump(mode="json")


def _identities_of(preparation: Job) -> list[object]:
    """Identifies data by its prepared copy and, in case it was renamed, by its file's contents.

    For a folder, the first release recorded only the digest of all its files.
    """
    file = preparation.files.get("data")
    digests = []
    if file and not preparation.settings.label and file.path.is_dir():
        digests.append(images_key(file.path))
    if file and not file.function:
        digests.append(file.digest)
    reading = _table_settings(preparation.settings.model_dump(mode="json"))
    return [*([digest, reading] for digest in digests), preparation.path.parent.name]


def _stored_identities(path: Path, fields: Mapping[str, Any]) -> list[object]:
    file = fields["files"].get("data")
    digests = [fields.get("images") or file["digest"]] if file else []
    identities = [[digest, _table_settings(fields["settings"])] for digest in digests]
    return [*identities, path.parent.name]


def _table_settings(settings: Mapping[str, Any]) -> list[Any]:
    return [settings.get(name, _defaults(Training)[name]) for name in TABLE_SETTINGS]
