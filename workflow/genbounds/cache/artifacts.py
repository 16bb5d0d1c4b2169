"""The cache's file format: safetensors, with everything but the arrays in a JSON header."""

import json
import os
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from pydantic import BaseModel

from genbounds.errors import InputError

FORMAT = 1
CHECKED = "checked"
"""Marks an artifact from a genbounds that checks the user's models and data."""
PARTIAL = ".partial"
SUPERSEDED = ".superseded"


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Gives a temporary name to write to. The file appears under its own name whole, or never."""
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
            "put that right and run the same command again"
        ) from error
    finally:
        temporary.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as temporary:
        temporary.write_text(text, encoding="utf-8", newline="")


def write(path: Path, contents: Mapping[str, Any]) -> None:
    """Stores nested mappings, lists, records and arrays."""
    arrays: dict[str, np.ndarray] = {}

    def pack(value: Any, name: str) -> Any:
        if isinstance(value, np.ndarray):
            arrays[name] = np.asarray(value, order="C")
            return {"$array": name}
        if isinstance(value, Mapping | BaseModel):
            return {k: pack(v, f"{name}/{k}".lstrip("/")) for k, v in dict(value).items()}
        if isinstance(value, list | tuple):
            return [pack(item, f"{name}/{i}") for i, item in enumerate(value)]
        return value.item() if isinstance(value, np.generic) else value

    header = json.dumps(pack({**contents, "packages": package_versions()}, ""))
    with atomic(path) as temporary:
        temporary.write_bytes(
            safetensors.numpy.save(
                arrays, {"format": str(FORMAT), CHECKED: "yes", "contents": header}
            )
        )


def read(path: Path, *fields: str) -> dict[str, Any]:
    """The named top-level fields, or all of them. Other arrays stay on disk."""

    def unpack(value: Any) -> Any:
        if isinstance(value, dict):
            if "$array" in value:
                return file.get_tensor(value["$array"])
            return {name: unpack(item) for name, item in value.items()}
        return [unpack(item) for item in value] if isinstance(value, list) else value

    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if (found := metadata.get("format")) != str(FORMAT):
                raise InputError(
                    f"{path} has format version {found}, and this genbounds reads {FORMAT}; "
                    "upgrade genbounds, or delete the file to have it computed again"
                )
            contents = json.loads(metadata["contents"])
            return unpack({k: v for k, v in contents.items() if k in fields or not fields})
    except (safetensors.SafetensorError, FileNotFoundError) as error:
        state = "truncated or damaged; delete it and" if path.exists() else "missing;"
        raise InputError(f"{path} is {state} run the workflow again to compute it") from error


def is_unchecked(path: Path) -> bool:
    """False for a damaged file, which is reported when it is read."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return CHECKED not in (file.metadata() or {})
    except safetensors.SafetensorError:
        return False


@cache
def package_versions() -> dict[str, str]:
    return {name: version(name) for name in ("genbounds", "torch", "numpy")}
