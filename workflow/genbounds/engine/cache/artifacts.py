"""Reads and writes artifacts: safetensors files, with all but the arrays in a JSON header."""

import json
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors.numpy
from pydantic import BaseModel

from genbounds import __version__
from genbounds.core.digest import key
from genbounds.core.errors import DamagedError, InputError
from genbounds.core.system import atomic

FORMAT = 1
CHECKED = "checked"
MARK = "tables and losses"
CHECKS = {None: 0, "yes": 1, MARK: 2}
"""How many rounds of checks on the user's data and functions an artifact has had, by its mark."""
PROVENANCE = (
    "stage",
    "version",
    "settings",
    "inputs",
    "files",
    "study",
    "entry",
    "made_from",
    "packages",
)
"""The fields that say how an artifact was made."""
SUPERSEDED = ".superseded"
DAMAGED = ".damaged"
HELD = ".held"
"""The suffix of a finished result while a forced run computes it again."""


class Header(NamedTuple):
    fields: dict[str, Any]
    """The contents, with `{"$array": name}` in place of each array."""
    checksums: dict[str, int] | None
    """Each array's checksum. The first release wrote none."""

    @property
    def fingerprint(self) -> str:
        """A hash of the numbers without their provenance, to compare two results of one job."""
        return key(self.checksums, {k: v for k, v in self.fields.items() if k not in PROVENANCE})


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
    checksums = {"arrays": {name: _checksum(array) for name, array in arrays.items()}}
    metadata = {
        "format": str(FORMAT),
        CHECKED: MARK,
        "contents": header,
        "checksums": json.dumps(checksums | {"contents": zlib.crc32(header.encode())}),
    }
    with atomic(path) as temporary:
        temporary.write_bytes(safetensors.numpy.save(arrays, metadata))


def read(path: Path, *fields: str) -> dict[str, Any]:
    """Loads the named top-level fields, or all of them. Other arrays stay on disk."""

    def array(name: str) -> np.ndarray:
        found = file.get_tensor(name)
        if header.checksums is not None and header.checksums[name] != _checksum(found):
            raise _damaged(path, f"fails its checksum in {name}")
        return found

    def unpack(value: Any) -> Any:
        if isinstance(value, dict):
            if "$array" in value:
                return array(value["$array"])
            return {name: unpack(item) for name, item in value.items()}
        return [unpack(item) for item in value] if isinstance(value, list) else value

    with _opened(path) as file:
        header = _parse_header(path, file.metadata() or {})
        return unpack({k: v for k, v in header.fields.items() if k in fields or not fields})


def header(path: Path) -> Header | None:
    """Loads the header, or returns None if the file is missing or damaged. Jobs report damage."""
    with suppress(InputError), _opened(path) as file:
        return _parse_header(path, file.metadata() or {})
    return None


def headers(cache_folder: Path, stage: str) -> dict[Path, Header]:
    """Loads the header of one artifact in each of the stage's folders."""
    found = {}
    for folder in sorted(cache_folder.glob(f"*/{stage}-*/")):
        for path in sorted(folder.glob("*.safetensors")):
            if stored := header(path):
                found[path] = stored
                break
    return found


def rounds_of_checks(path: Path) -> int:
    """Counts the rounds of checks that an artifact has had.

    A damaged file counts as fully checked, since its damage is reported when it is read.
    """
    with suppress(InputError), _opened(path) as file:
        return CHECKS.get((file.metadata() or {}).get(CHECKED), len(CHECKS))
    return len(CHECKS)


def set_aside(path: Path, ending: str) -> None:
    """Renames a file so that it counts as missing. It stays until `genbounds clean --delete`."""
    path.replace(path.with_name(path.name + ending))


@cache
def package_versions() -> dict[str, str]:
    return {"genbounds": __version__} | {name: version(name) for name in ("torch", "numpy")}


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            yield file
    except FileNotFoundError:
        raise InputError(f"{path} is missing; {_remedy(path)}") from None
    except (safetensors.SafetensorError, json.JSONDecodeError, KeyError, TypeError) as error:
        raise _damaged(path, "is truncated or damaged") from error


def _parse_header(path: Path, metadata: Mapping[str, str]) -> Header:
    if (found := metadata["format"]) != str(FORMAT):
        raise InputError(
            f"{path} has format version {found}, and this genbounds reads {FORMAT}; "
            "upgrade genbounds, or delete the file to have it computed again"
        )
    if "checksums" not in metadata:
        return Header(json.loads(metadata["contents"]), None)
    checksums = json.loads(metadata["checksums"])
    if checksums["contents"] != zlib.crc32(metadata["contents"].encode()):
        raise _damaged(path, "fails its checksum")
    return Header(json.loads(metadata["contents"]), checksums["arrays"])


def _checksum(array: np.ndarray) -> int:
    layout = f"{array.dtype.str} {array.shape}"
    return zlib.crc32(array.reshape(-1).view(np.uint8).data, zlib.crc32(layout.encode()))


def _damaged(path: Path, fault: str) -> DamagedError:
    return DamagedError(path, f"{fault}; delete it, and {_remedy(path)}")


def _remedy(path: Path) -> str:
    if path.suffix != ".safetensors":
        return "run the same command again"
    return (
        "have it computed again with `genbounds run` in the study's folder, "
        "adding the targets and settings that you used"
    )
