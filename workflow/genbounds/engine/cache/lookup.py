"""Finds the key of a job that runs the user's code, as ccache's direct mode does.

A job's *base* is a key over its settings, its inputs and its code. Each result records what its job
really read. The key is that of a result whose reads are all still the same, or else a new one.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from genbounds.core.digest import key
from genbounds.core.errors import DamagedError
from genbounds.core.records import Record
from genbounds.engine.cache import artifacts, record_files, summaries
from genbounds.engine.cache.reads import Read, current_read

FOLDER = "reads"
FACTS = "facts.json"


class Size(Record):
    """A model's size, from which its jobs' time and memory are estimated."""

    weights: float
    multiplications: float
    """The multiply-adds in one example's forward pass."""
    frozen: float = 0
    """The parameters that do not train."""
    is_piecewise_linear: bool = True
    """Whether the model is piecewise linear, so that its trace needs no Hessian products."""


class Entry(Record):
    """What was read to make the result that has this key."""

    base: str
    key: str
    reads: list[Read]


class Facts(Record):
    """What a run found out before it planned, saved so that its cluster jobs plan alike."""

    keys: dict[str, str] = {}  # noqa: RUF012
    """The key chosen for each base."""
    sizes: dict[str, Size] = {}  # noqa: RUF012
    """The size of each of the user's models, by `Job.value`."""
    examples: dict[str, int] = {}  # noqa: RUF012
    """The number of training examples in each data set, by its base."""
    files: dict[str, str] = {}  # noqa: RUF012
    """The digest of each data file, by its name in the study file."""


class Lookup:
    """Chooses keys by comparing the recorded entries with what a job would read now.

    Each entry is stored in its artifact, and copied beside the summaries to travel with them.
    """

    def __init__(self, study: Path, results_dir: Path, folder: Path, given: Sequence[Path]) -> None:
        """Loads the saved entries. `study` is the study file's folder; `given` hold summaries."""
        self._own = folder / summaries.FOLDER / FOLDER
        self._beside_cache = results_dir / "cache" / f"_{FOLDER}"
        given = [summaries.summaries_folder(one) / FOLDER for one in given]
        self.facts = Facts.at(self._own / FACTS) or Facts()
        self.given_facts = [facts for one in given if (facts := Facts.at(one / FACTS))]
        self.values: dict[str, Read] = {}
        """The examples of each data set and the initial weights of each model, once checked."""
        self.changes: dict[str, list[Read]] = {}
        """By a new key, the reads whose change made it necessary."""
        self.is_settled = False
        """Whether to reuse the keys that the run chose, as a job on a cluster must."""
        self._added = _entries_in([self._beside_cache])
        self._unsaved: list[Entry] = []
        self._copies = _entries_in([self._own, *given])
        self._stored = cache(_entries_of_stage)
        self._present = cache(lambda text: current_read(Read.model_validate_json(text), study))

    def key_of(self, base: str, folder: Path, stage: str, value: str = "") -> str:
        """Returns the key of a result whose reads are unchanged, or else a new key.

        `folder` holds the stage's results, and `value` names the job's entry in `values`.
        """
        if self.is_settled:
            return self.facts.keys.get(base, base)
        stored = [one for one in self._stored(folder, stage) + self._added if one.base == base]
        copies = [one for one in self._copies if one.base == base]
        changed: dict[str, list[Read]] = {one.key: [] for one in stored + copies}
        for entry in stored:
            changed[entry.key] += self._changed(entry, value)
        for entry in copies:  # a summary stands for its cell even where the data is missing
            changed[entry.key] += [one for one in self._changed(entry, value) if one.digest]
        # Data that was found to have the very examples of a prepared copy is that copy.
        for entry in stored:
            if stage == "prepare" and value in self.values and not self._changed(entry, value):
                return entry.key
        last = self.facts.keys.get(base, base)
        if fresh := [one for one, reads in changed.items() if not reads]:
            return last if last in fresh else min(fresh)
        if not changed:
            return base
        new = key(
            base, sorted({one.model_dump_json() for reads in changed.values() for one in reads})
        )
        while new in changed:
            new = key(new)
        self.changes[new] = changed.get(last) or min(changed.values(), key=len)
        return new

    def is_fresh(self, stage_folder: Path, value: str) -> bool:
        """Whether all that the results in this folder have read is still the same."""
        stage, _, job_key = stage_folder.name.rpartition("-")
        entries = self.entries(stage_folder.parent, stage, job_key)
        return not any(self._changed(entry, value) for entry in entries)

    def was_misread(self, data_folder: Path) -> bool:
        """Whether the file behind this prepared data is now read in another way."""
        stage, _, job_key = data_folder.name.rpartition("-")
        entries = self.entries(data_folder.parent, stage, job_key)
        return any(read.kind == "outdated" for entry in entries for read in entry.reads)

    def entries(self, folder: Path, stage: str, job_key: str) -> list[Entry]:
        return [one for one in self._stored(folder, stage) + self._added if one.key == job_key]

    def add(self, entry: Entry) -> None:
        """Registers an entry for a result that has none of its own under this base."""
        if entry not in self._added:
            self._added.append(entry)
            self._unsaved.append(entry)

    def add_copy(self, entry: Entry) -> None:
        """Registers an entry for a summary that came without one. A cached entry replaces it."""
        if not any(one.key == entry.key for one in self._added + self._copies):
            self._copies.append(entry)

    def save(self, facts: Facts) -> None:
        for entry in self._unsaved:
            _write(self._beside_cache, entry)
        if facts != Facts() or self._own.exists():
            record_files.write(self._own / FACTS, facts)

    def copy_to_summaries(self, base: str, job_key: str, artifact: Path) -> None:
        """Copies a job's entries. Its artifact may be that of an equivalent job."""
        entries = [one for one in self._added + self._copies if one.key == job_key]
        if own := entry_in(artifact):
            entries.append(own.model_copy(update={"base": base, "key": job_key}))
        for entry in entries:
            _write(self._own, entry)

    def _changed(self, entry: Entry, value: str) -> list[Read]:
        """Returns the current state of each of the entry's reads that has changed."""
        found = []
        for read in entry.reads:
            is_a_value = read.kind in ("examples", "weights")
            now = self.values.get(value) if is_a_value else self._present(read.model_dump_json())
            if now and not read.agrees(now):
                found.append(now)
        return found


def entry_in(artifact: Path) -> Entry | None:
    """Loads an artifact's entry. None if it is missing or damaged, or its job ran no user code."""
    header = artifacts.header(artifact)
    return Entry(**header.fields["entry"]) if header and header.fields.get("entry") else None


def _entries_of_stage(folder: Path, stage: str) -> list[Entry]:
    paths = (
        path for end in ("safetensors", "checkpoint") for path in folder.glob(f"{stage}-*/*.{end}")
    )
    return [*filter(None, map(entry_in, paths))]


def _entries_in(folders: Iterable[Path]) -> list[Entry]:
    found = []
    for path in (path for folder in folders for path in folder.glob("*-*.json")):
        with suppress(DamagedError):
            found.append(record_files.read(path, Entry))
    return found


def _write(folder: Path, entry: Entry) -> None:
    path = folder / f"{entry.key}-{key(entry.model_dump())}.json"
    if not path.exists():
        record_files.write(path, entry)
