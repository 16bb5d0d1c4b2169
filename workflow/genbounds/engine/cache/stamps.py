"""The small file that says that a target's figures and tables are those of the current study."""

from collections.abc import Sequence
from pathlib import Path

from genbounds.core.digest import contents_key
from genbounds.core.records import Record
from genbounds.engine.cache import record_files


class Stamp(Record):
    headline: str
    contents: list[str]
    """The key of each of the target's files, as it was written."""
    outputs: list[str] = []  # noqa: RUF012
    """Their paths in the study's folder."""


def write(path: Path, headline: str, outputs: Sequence[Path]) -> None:
    names = [output.relative_to(path.parents[2]).as_posix() for output in outputs]
    contents = [*map(contents_key, outputs)]
    record_files.write(path, Stamp(headline=headline, contents=contents, outputs=names))


def read(path: Path) -> Stamp:
    return record_files.read(path, Stamp)
