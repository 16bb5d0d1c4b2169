"""Deals with the operating system: atomic writes, peak memory, and what Windows lacks."""

import math
import os
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from genbounds.core.errors import InputError

PARTIAL = ".partial"


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write to. The file appears under its own name whole, or never."""
    if path.is_dir():
        raise InputError(f"cannot write {path}, which is a folder; give the name of a file")
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL}")
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        raise InputError(
            f"cannot write {path}: {error.strerror or error}. Finished files are intact; "
            "fix that and run the same command again"
        ) from error
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as temporary:
        temporary.write_text(text, encoding="utf-8", newline="")


def refuse_windows() -> None:
    """Raise on Windows, which lacks the file locks and signals that the workflow needs."""
    if sys.platform == "win32":
        raise InputError(
            "on Windows, the workflow needs WSL, the Windows Subsystem for Linux. Run "
            "`wsl --install`, and install genbounds there. The Python functions, such as "
            "genbounds.assess, work without it"
        )


def peak_megabytes() -> float:
    """Return this process's peak resident memory, or NaN on Windows."""
    if sys.platform == "win32":
        return math.nan
    import resource

    bytes_per_unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * bytes_per_unit / 2**20
