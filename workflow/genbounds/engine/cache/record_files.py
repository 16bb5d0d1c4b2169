"""Reads and writes small JSON records: checksummed ones such as summaries, and job timings."""

import json
import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from genbounds.core.digest import contents_key, key
from genbounds.core.errors import DamagedError, InputError
from genbounds.core.records import Record
from genbounds.core.settings.base import check
from genbounds.core.system import write_text

FORMAT = 1
MAX_BYTES = 20_000_000
"""More than a cell with the largest number of splits and of λ needs."""
TIMING_SUFFIX = ".time"

R = TypeVar("R", bound=Record)


def write(path: Path, record: Record) -> None:
    """Writes a record as JSON, with a line for each field and for each item of a list."""
    contents = json.loads(record.model_dump_json(exclude_none=True))
    fields = {"format": FORMAT, "checksum": key(contents), **contents}
    lines = [f"{json.dumps(name)}: {_lines(value)}" for name, value in fields.items()]
    write_text(path, "{\n" + ",\n".join(lines) + "\n}\n")


def read(path: Path, kind: type[R]) -> R:
    """Loads and validates a record. The checksum covers only values, so whitespace may change."""
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: such a file may have up to {MAX_BYTES:,} bytes")
    try:
        contents = json.loads(path.read_bytes())
    except (ValueError, RecursionError):
        raise _damaged(path, "it is not complete JSON") from None
    if not isinstance(contents, dict) or type(contents.get("format")) is not int:
        raise _damaged(path, "it has no format version")
    if (version := contents.pop("format")) != FORMAT:
        raise InputError(
            f"{path} has format version {version}, and this genbounds reads {FORMAT}; "
            "upgrade genbounds"
        )
    if contents.pop("checksum", None) != key(contents):
        raise _damaged(path, "its values do not match its checksum")
    try:
        return check(kind, contents)
    except InputError as error:
        raise _damaged(path, str(error)) from None


class Timing(Record):
    """A job's progress and cost, stored beside its log."""

    share: float = 0
    """The fraction of an unfinished training that is done."""
    seconds: float = math.nan
    """A finished job's duration. NaN if it resumed, since earlier attempts also took time."""
    megabytes: float = math.nan
    """The peak memory of the job's process."""


def write_timing(output: Path, timing: Timing) -> None:
    """Writes a job's timing without waiting for the disk, since no result depends on it."""
    with suppress(OSError):
        output.with_suffix(TIMING_SUFFIX).write_text(timing.model_dump_json())


def read_timing(output: Path) -> Timing | None:
    return Timing.at(output.with_suffix(TIMING_SUFFIX))


class Stamp(Record):
    """The marker that a target's figures and tables are those of the current study."""

    headline: str
    contents: list[str]
    """The key of each of the target's files, as it was written."""
    outputs: list[str] = []  # noqa: RUF012
    """The paths of those files in the study's folder."""


def write_stamp(path: Path, headline: str, outputs: Sequence[Path]) -> None:
    names = [output.relative_to(path.parents[2]).as_posix() for output in outputs]
    contents = [*map(contents_key, outputs)]
    write(path, Stamp(headline=headline, contents=contents, outputs=names))


def read_stamp(path: Path) -> Stamp:
    return read(path, Stamp)


def _lines(value: Any) -> str:
    if not isinstance(value, list):
        return json.dumps(value)
    return "[\n" + ",\n".join(json.dumps(item, separators=(",", ":")) for item in value) + "\n]"


def _damaged(path: Path, reason: str) -> DamagedError:
    return DamagedError(
        path,
        f"is damaged, or genbounds did not write it: {reason}. Copy it again, or delete it and "
        "run its study again",
    )
