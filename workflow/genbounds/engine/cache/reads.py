"""What a job has read besides its settings and inputs, and whether that is still the same."""

import json
import math
import os
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Literal

from genbounds.core.digest import contents_key, key
from genbounds.core.records import Record

TOLERANCE = 1e-4
"""Initial weights that differ by less than this share of their norm differ only by rounding."""
ABSENT = ""
"""The digest of a file, a variable or a package that is not there."""
ENVIRONMENT = "GENBOUNDS_VARIABLES"
"""Carries a digest of each variable from where the run was started to its jobs."""
EVERY_VARIABLE = "*"


class Read(Record):
    kind: Literal["file", "folder", "variable", "package", "hub", "examples", "weights", "outdated"]
    name: str
    """A file's is its path from the study's folder. A hub model's is `repository@branch:file`."""
    digest: str
    """Of the contents or the value. A package's is its version, and a hub model's its commit."""
    origin: str = ""
    """Where a file outside the study's folder was. It may stay there when the study is copied."""
    sums: list[list[float]] = []  # noqa: RUF012
    """For each tensor of initial weights, its norm and a few random sums."""

    def agrees(self, other: "Read") -> bool:
        pairs = zip(self.sums, other.sums, strict=False)
        return self.digest == other.digest and all(
            math.dist(ours, theirs) <= TOLERANCE * ours[0] for ours, theirs in pairs
        )

    def __str__(self) -> str:
        subjects = {
            "variable": f"the variable {self.name}".replace("variable *", "list of variables"),
            "package": f"the version of {self.name}",
            "hub": f"the revision of {self.name.partition('@')[0]}",
            "examples": f"what {self.name} returns",
            "weights": f"the initial state of {self.name}",
        }
        return subjects.get(self.kind, self.name)


def present(read: Read, study_folder: Path) -> Read | None:
    """The same thing as it is now. None if only the user's code could tell."""
    match read.kind:
        case "file" | "folder":
            path = study_folder / read.name
            digest = path_digest(path if path.exists() or not read.origin else Path(read.origin))
        case "variable":
            digest = variable_digests().get(read.name, ABSENT)
        case "package":
            digest = version_of(read.name)
        case "hub":
            digest = _commit_of(read.name) or read.digest
        case "outdated":
            digest = "never the same"
        case _:
            return None
    return read.model_copy(update={"digest": digest})


def path_digest(path: Path) -> str:
    """Of a file's bytes, or of the names in a folder."""
    with suppress(OSError):
        if path.is_dir():
            return key(sorted(one.name for one in path.glob("[!.]*") if one.name != "__pycache__"))
        return contents_key(path)
    return ABSENT


def variable_digests() -> dict[str, str]:
    """Of the environment in which the run was started, by name."""
    if ENVIRONMENT in os.environ:
        return json.loads(os.environ[ENVIRONMENT])
    digests = {name: key(value) for name, value in os.environ.items()}
    return digests | {EVERY_VARIABLE: key(sorted(digests))}


def version_of(distribution: str) -> str:
    with suppress(metadata.PackageNotFoundError):
        return metadata.version(distribution)
    return ABSENT


def _commit_of(name: str) -> str:
    """The commit that a job would load now: the hub's, or offline the one that was downloaded."""
    repository, _, rest = name.partition("@")
    branch, _, file = rest.partition(":")
    with suppress(ImportError, OSError):
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(repository, file, revision=branch)).parent.name
    return ABSENT
