"""Reads and writes a certificate's file: safetensors, with a JSON header.

Only a file that has arrays needs torch.
"""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
import safetensors.numpy
from pydantic import Field, ValidationError

from genbounds.core.errors import InputError
from genbounds.core.records import Record
from genbounds.core.settings.base import check
from genbounds.core.system import atomic

FORMAT = "genbounds certificate 2"
FIRST_FORMAT = "genbounds certificate 1"
MESSAGE = "genbounds/message"
COMPRESSION_SET = "genbounds/compression_set"
SCALES = "genbounds/scales/"
EARLIER = "genbounds/earlier/"
"""Any other array is an entry of the certified model's `state_dict`."""


class Digest(Record):
    """An exact hash, and a few sums that rounding moves only a little."""

    exact: str = ""
    shapes: str = ""
    sums: list[float] = []  # noqa: RUF012
    tolerances: list[float] = Field(default=[], exclude=True)
    """Each sum's tolerance. Only the verifier's own are used, so they are not saved. Without any,
    only `exact` is compared."""

    def is_near(self, other: Self) -> bool:
        if (self.shapes, len(self.sums)) != (other.shapes, len(other.sums)):
            return False
        is_same = bool(self.exact) and self.exact == other.exact
        return is_same or (bool(self.tolerances) and not self.differences(other).any())

    def differences(self, other: Self) -> np.ndarray:
        """Whether each sum is further from the other's than this one's tolerance."""
        return ~(np.abs(np.subtract(self.sums, other.sums)) <= self.tolerances)


class Arithmetic(Record):
    """How a machine rounds, which decides whether a training can be repeated on it bit for bit."""

    hardware: str
    software: str
    threads: Annotated[int, Field(ge=1, le=1024)]
    flushes_denormals: bool
    sample: str
    """A hash of a small computation. Libraries choose their kernels by more than the names show."""

    def __str__(self) -> str:
        return f"{self.hardware} with {self.software}"


class Loss(Record):
    criterion: str = "error"
    loss_range: tuple[float, float] | None = None
    smoothing: float = 0.05
    positive: str | None = None


class Ingredients(Record):
    """How a certificate was made: all that it takes to repeat that, but the data and the start."""

    method: Literal[
        "pick_to_learn", "pac_bayes", "compression", "disagreement", "hold_out", "predictions"
    ]
    options: dict[str, Any]
    """The method's keywords, other than `delta`, `tried`, `repeats` and `groups`."""
    repeats: Literal["drop", "keep"] | None = None
    has_groups: bool
    start: Digest = Digest()
    data: Digest
    columns: Digest | None = None
    """Each column's sum and norm. Format 1 has none, and its `data` gives all columns one scale."""
    column_hashes: dict[str, str] = {}  # noqa: RUF012
    """The hash of each column in a table of predictions."""
    predictions: Digest | None = None
    subgroups: Digest | None = None
    arithmetic: Arithmetic | None = None
    """The author's machine, or None for a training that an earlier genbounds stored."""

    @property
    def loss(self) -> Loss:
        return check(Loss, self.options.get("loss", {}), "the file's loss")


class Claim(Record):
    """The JSON header of a certificate's file: the stated value, and how it was obtained."""

    value: float
    delta: float
    """The δ of this step alone, if it rests on an `earlier` one."""
    tried: Annotated[int, Field(ge=1)] = 1
    loss: str
    counts: dict[str, int | float]
    subgroups: dict[str, float] = {}  # noqa: RUF012
    assumptions: tuple[str, ...]
    evidence: Ingredients
    earlier: "Claim | None" = None
    study: dict[str, Any] | None = None
    """If a study made it: the settings from which its data and its start can be built again."""


@dataclass(frozen=True)
class Saved:
    """The contents of a certificate's file."""

    claim: Claim
    arrays: Mapping[str, Any]
    """The file's arrays, as torch tensors."""

    def earlier(self) -> "Saved":
        assert self.claim.earlier
        names = [name for name in self.arrays if name.startswith(EARLIER)]
        return Saved(self.claim.earlier, {n.removeprefix(EARLIER): self.arrays[n] for n in names})

    def weights(self) -> dict[str, Any]:
        return {k: v for k, v in self.arrays.items() if not k.startswith("genbounds/")}


def write(path: Path, saved: Saved) -> None:
    arrays = {k: v.detach().to_dense().cpu().contiguous().clone() for k, v in saved.arrays.items()}
    claim = saved.claim.model_dump_json()
    # One entry, since the order of several would differ from one process to the next.
    metadata = {FORMAT: f"{_checksum(claim, arrays)} {claim}"}
    if arrays:
        from safetensors.torch import save
    with atomic(path) as temporary:
        temporary.write_bytes((save if arrays else safetensors.numpy.save)(arrays, metadata))


def read(path: Path) -> Saved:
    if not path.is_file():
        raise InputError(f"there is no file {path}")
    try:
        with safetensors.safe_open(path, "np") as file:
            metadata, names = file.metadata() or {}, file.keys()
        with safetensors.safe_open(path, "pt" if names else "np") as file:
            arrays = {name: file.get_tensor(name).clone() for name in names}
    except safetensors.SafetensorError as error:
        raise InputError(f"{path} is not a certificate, or is damaged ({error})") from error
    if not (entry := metadata.get(FORMAT) or metadata.get(FIRST_FORMAT)):
        raise InputError(f"{path} is not a certificate that this version of genbounds can read")
    checksum, _, text = entry.partition(" ")
    if checksum != _checksum(text, arrays):
        raise InputError(f"{path} has been changed or damaged since it was saved")
    try:
        claim = Claim.model_validate_json(text)
    except ValidationError as error:
        place = ".".join(map(str, error.errors()[0]["loc"]))
        raise InputError(f"{path} is not a valid certificate: see its entry {place}") from None
    if "tried" not in claim.model_fields_set:
        claim = _migrated(claim, check(int, (claim.study or {}).get("tried", 1), "tried"))
    return Saved(claim, arrays)


def _migrated(claim: Claim, tried: int) -> Claim:
    """Converts a claim from format 1.

    There δ had been divided by `tried`, and hold-out read one example of each group.
    """
    options = claim.evidence.options | {"one_of_each_group": True}
    changes = {"delta": float(f"{claim.delta * tried:.15g}"), "tried": tried}
    return claim.model_copy(
        update={
            **changes,
            "evidence": claim.evidence.model_copy(update={"options": options}),
            "earlier": claim.earlier and _migrated(claim.earlier, tried),
        }
    )


def _checksum(claim: str, arrays: Mapping[str, Any]) -> str:
    found = hashlib.sha256(claim.encode())
    for name, array in sorted(arrays.items()):
        import torch

        found.update(f"{name} {array.dtype} {tuple(array.shape)}".encode())
        found.update(array.reshape(-1).view(torch.uint8).numpy().data)
    return found.hexdigest()
