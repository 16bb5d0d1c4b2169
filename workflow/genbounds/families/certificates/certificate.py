"""A guarantee about one model. Only one that holds a model imports torch."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from genbounds.core.errors import InputError
from genbounds.families.certificates import wording
from genbounds.families.certificates.checking import files
from genbounds.families.certificates.measure import ERROR_RATE, Measure
from genbounds.families.certificates.quantities import HOLD_OUT
from genbounds.report.quantities import Quantity
from genbounds.report.results import result_row, results_table


@dataclass(frozen=True)
class Certificate:
    """`model`'s mean loss on new examples is at most `value`, with probability 1 − `delta`.

    The loss is the error rate, unless a `criterion` was given.
    """

    value: float
    delta: float
    model: Any = field(default=None, repr=False)
    """A torch model in evaluation mode, or a fitted learner. It is a copy, which you may change.
    `from_predictions` gives None."""
    counts: Mapping[str, float] = field(default_factory=dict)
    """What the value was computed from."""
    compression_set: Any = field(default=None, repr=False)
    """A tensor with the positions in the data of Pick-to-Learn's picks, and then of its final
    mistakes."""
    assumptions: tuple[str, ...] = ()
    """What must be true for the guarantee to hold, and could not be checked."""
    quantity: Quantity = field(default=HOLD_OUT, repr=False)
    """Which method gave it."""
    message: bytes | None = field(default=None, repr=False)
    """Of `by_compression`: the bytes that describe the model."""
    subgroups: Mapping[str, "Certificate"] = field(default_factory=dict, repr=False)
    """With `by`: each subgroup's certificate, by its name. The one `delta` covers them all."""
    confirmed: tuple[str, ...] = field(default=(), repr=False)
    """What `verify` found, if this is its result."""
    unconfirmed: tuple[str, ...] = field(default=(), repr=False)
    """What `verify` could not check."""
    tried: int = field(default=1, repr=False)
    measure: Measure = field(default=ERROR_RATE, repr=False)
    has_groups: bool = field(default=False, repr=False)
    remarks: tuple[str, ...] = field(default=(), repr=False)
    ingredients: files.Ingredients | None = field(default=None, repr=False)
    earlier: "Certificate | None" = field(default=None, repr=False)
    """The certificate that this one rests on."""
    _certified: Any = field(default=None, repr=False)
    """The model as it was certified, which later certificates rest on."""

    def __post_init__(self) -> None:
        if self._certified is None and self.model is not None:
            from genbounds.families.certificates.checking.weights import finished_copy

            object.__setattr__(self, "_certified", finished_copy(self.model))
            object.__setattr__(self, "model", finished_copy(self.model))

    def to_frame(self) -> pd.DataFrame:
        """A row of the common table of results, followed by the counts and the assumptions.

        With `by`, a row for each subgroup follows, which has its name in the column `variant`.
        """
        rows = []
        for name, part in [("", self), *self.subgroups.items()]:
            columns = {"value": part.value, "delta": part.delta, "variant": name, **part.counts}
            columns["assumptions"] = "; ".join(self.assumptions)
            rows.append(result_row("certificates", part.quantity, columns))
        return results_table(rows, [*self.counts, "assumptions"])

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one file, which anyone who has the data and the starting model can `verify`.

        It holds the model as it was certified, and no example.
        """
        if not isinstance(path, str | os.PathLike):
            raise InputError(f"path must name a file, and not be a {type(path).__name__}")
        files.write(Path(path).expanduser(), self.saved())

    def saved(self) -> files.Saved:
        """The contents of its file."""
        if not self.ingredients:
            raise InputError("only a whole certificate that genbounds has made can be saved")
        arrays = {}
        if self._certified is not None:
            from genbounds.families.certificates.checking.weights import arrays_of

            arrays = arrays_of(self._certified, self.message, self.compression_set)
        earlier = self.earlier.saved() if self.earlier else None
        if earlier:
            arrays |= {files.EARLIER + name: array for name, array in earlier.arrays.items()}
        claim = files.Claim(
            value=self.value,
            delta=self.ingredients.options.get("delta", self.delta),
            tried=self.tried,
            loss=self.quantity.loss,
            counts=dict(self.counts),
            subgroups={name: part.value for name, part in self.subgroups.items()},
            assumptions=self.assumptions,
            evidence=self.ingredients,
            earlier=earlier.claim if earlier else None,
        )
        return files.Saved(claim, arrays)

    def __str__(self) -> str:
        return "\n".join(self._paragraphs())

    def _repr_markdown_(self) -> str:
        sentence, *rest = map(wording.escaped, self._paragraphs())
        return "\n\n".join([f"**{sentence}**", *rest])

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        printer.text(str(self))

    def _paragraphs(self) -> list[str]:
        trusted = "This assumes what genbounds could not check:"
        subgroups = [wording.of_subgroup(name, part) for name, part in self.subgroups.items()]
        lists = {
            "The same probability covers all these subgroups at once:": subgroups,
            "Verified:": self.confirmed,
            "Not verified:": self.unconfirmed,
            "This rests on the author's word:" if self.confirmed else trusted: self.assumptions,
        }
        paragraphs = [wording.sentence(self), *self.remarks]
        for title, lines in lists.items():
            paragraphs += [title, "\n".join(f"- {line}" for line in lines)] if lines else []
        return paragraphs
