"""Summaries and other small files: a record as JSON, with a format version and a checksum.

The small file that says that a target's figures and tables are those of the current study.

The record, beside a job's log, of how far the job is and what it has cost.
"""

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

R = TypeVar("R", bound=Record)

SUFFIX = ".time"


def write(path: Path, record: Record) -> None:
    """Gives each field a line, and each item of a list too."""
    contents = json.loads(record.model_dump_json(exclude_none=True))
    fields = {"format": FORMAT, "checksum": key(contents), **contents}
    lines = [f"{json.dumps(name)}: {_lines(value)}" for name, value in fields.items()]
    write_text(path, "{\n" + ",\n".join(lines) + "\n}\n")


def _lines(value: Any) -> str:
    if not isinstance(value, list):
        return json.dumps(value)
    return "[\n" + ",\n".join(json.dumps(item, separators=(",", ":")) for item in value) + "\n]"


def read(path: Path, kind: type[R]) -> R:
    """The checksum is over the values, so line endings and indentation may change."""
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


def _damaged(path: Path, reason: str) -> DamagedError:
    return DamagedError(
        path,
        f"is damaged, or genbounds did not write it: {reason}. Copy it again, or delete it and "
        "run its study again",
    )


class Timing(Record):
    share: float = 0
    """Of an unfinished training."""
    seconds: float = math.nan
    """Of a finished job. It stays NaN if the job resumed, since earlier attempts also took time."""
    megabytes: float = math.nan
    """The peak of the job's process."""


def write_timing(output: Path, timing: Timing) -> None:
    """No result rests on it, so it does not wait for the disk."""
    with suppress(OSError):
        output.with_suffix(SUFFIX).write_text(timing.model_dump_json())


def read_timing(output: Path) -> Timing | None:
    return Timing.at(output.with_suffix(SUFFIX))


class Stamp(Record):
    headline: str
    contents: list[str]
    """The key of each of the target's files, as it was written."""
    outputs: list[str] = []  # noqa: RUF012
    """Their paths in the study's folder."""


def write_stamp(path: Path, headline: str, outputs: Sequence[Path]) -> None:
    names = [output.relative_to(path.parents[2]).as_posix() for output in outputs]
    contents = [*map(contents_key, outputs)]
    write(path, Stamp(headline=headline, contents=contents, outputs=names))


def read_stamp(path: Path) -> Stamp:
    return read(path, Stamp)
