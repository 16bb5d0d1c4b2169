"""Tracks the independent units of a sample, which a guarantee counts, and checks it for leaks."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from scipy.special import chdtrc
from torch import Tensor
from torch.utils.data import DataLoader

from genbounds.core.data import independence
from genbounds.core.data.examples import Examples, as_examples, as_inputs
from genbounds.core.data.fingerprints import at_two_precisions, comparable, seen_by, with_labels
from genbounds.core.data.groups import Groups, Members
from genbounds.core.data.inputs import check_one_shape, has_mask
from genbounds.core.data.loaders import refuse_shuffling
from genbounds.core.data.rows import Rows, as_pandas, categories_of, is_learner, one_class_each
from genbounds.core.data.tables.features import is_id
from genbounds.core.errors import InputError
from genbounds.core.settings.base import check
from genbounds.core.settings.problem import Repeats

FLOAT32_BITS = 24
"""The bits of a whole number that float32 holds exactly."""
SPARSE_PROJECTIONS = 4

REPEATS_REMEDY = (
    'If they are copies, pass repeats="drop" to keep one of each. If they '
    'are independent draws that happen to be equal, pass repeats="keep". In a study, set '
    "repeats: drop or repeats: keep beside the dataset"
)
SIGNIFICANCE = 1e-3
"""The level of the test that dropped examples have other classes than the rest."""


@dataclass(frozen=True)
class Sample:
    """Examples, divided into independent units: their groups or, without groups, themselves."""

    given: Examples
    group_labels: np.ndarray | None = None
    repeats: Repeats | None = None
    dropped: np.ndarray | None = None
    """The positions in `given` of the copies that do not count."""
    rows: Rows | None = None
    """The data as a learner takes it. `given` then only stands for it in the checks."""
    is_padded_by_batch: bool = False
    """Whether it comes from a loader, with no mask that tells an example from its padding."""
    fixed_groups: Groups | None = None
    """The groups of a study's data, whose members are already in order."""

    @classmethod
    def read(
        cls, data: Any, name: str, model: Any, repeats: Any, groups: Any, targets: str | None
    ) -> Self:
        """Reads data in the form that the model takes. Without `targets`, every label is 0."""
        rows = None
        if is_learner(model):
            rows = Rows.of(data, name) if targets else Rows.unlabelled(data, name)
            given = row_hashes(rows, getattr(model, "feature_names_in_", ()))
        elif targets:
            given = as_examples(data, name, targets=targets, model=model)
        else:
            x = as_inputs(data, name)
            given = Examples(x, torch.zeros(len(x), dtype=torch.long))
        if groups is not None:
            refuse_shuffling(data, name)
            groups = np.asarray(categories_of(groups, "groups", len(given.y)))
        is_padded = isinstance(data, DataLoader) and not has_mask(given.x)
        repeats = check(Repeats | None, repeats, "repeats")
        return cls(given, groups, repeats, None, rows, is_padded).independent(name)

    def independent(self, name: str) -> Self:
        """Drops the copies or refuses the repeats, as `repeats` says."""
        if self.repeats == "drop":
            kept = independence.without_copies(self.prints, self.input_fingerprints, name)
            return replace(self, dropped=np.setdiff1d(np.arange(len(self.given.y)), kept))
        if self.repeats is None:
            count = independence.count_repeats(self.prints[:, self.draws])
            where = f"different groups of {name}" if self.has_groups else name
            independence.refuse_repeats(count, len(self.draws), where, REPEATS_REMEDY)
        return self

    def apart_from(self, train: "Sample", name: str, of_train: str) -> Self:
        """Refuses a test set that shares groups or examples with a training set.

        If the repeats are declared to be copies, the shared examples are dropped instead.
        """
        if self.group_labels is not None and train.group_labels is not None:
            self._refuse_common_groups(set(self.group_labels) & set(train.group_labels))
        ours: Sample = self
        theirs = train
        columns = column_names(train.rows.x) if train.rows else []
        if self.rows and train.rows and columns != column_names(self.rows.x):
            ours, theirs = (Sample(row_hashes(one, columns)) for one in (self.rows, train.rows))
        if self.repeats == "drop":
            shared = np.flatnonzero(np.isin(*comparable(ours.prints, theirs.prints)))
            found = replace(self, dropped=np.union1d(shared, self._dropped))
            if not len(found.kept):
                raise InputError(
                    f"every example of {name} is in {of_train} too; give examples that were held "
                    "out from training"
                )
            self._refuse_class_shift(found.kept, name, of_train)
            return found
        if count := independence.count_leaked(
            ours.prints, theirs.prints, ours.given.x, self.repeats
        ):
            remedy = "Divide the data before you copy or oversample any of it"
            remedy += "" if self.repeats else f". {REPEATS_REMEDY}"
            raise InputError(
                f"{name} shares {count:,} examples with {of_train}, so gaps and bounds would be "
                f"too small. {remedy}"
            )
        return self

    def refuse_if_seen_by(self, model: Any, model_name: str, name: str) -> None:
        """Refuses a sample that overlaps the inputs on which genbounds trained the model."""
        for seen in seen_by(model):
            prints, x = (
                self.input_fingerprints[:, self.draws],
                self.given.x[torch.from_numpy(self.draws)],
            )
            if count := independence.count_leaked(prints, seen, x, self.repeats):
                raise InputError(
                    f"{count:,} of the {name} are among those that genbounds trained {model_name} "
                    "on, so a certificate would be false; use examples that it has never seen"
                )

    def refuse_padding_by_batch(self) -> None:
        if self.is_padded_by_batch:
            check_one_shape(self.given.x)

    @cached_property
    def input_fingerprints(self) -> np.ndarray:
        """The fingerprints of the inputs, at two precisions."""
        return at_two_precisions(self.given.x)

    @cached_property
    def prints(self) -> np.ndarray:
        """The fingerprints of the inputs with their labels, at two precisions."""
        return with_labels(self.input_fingerprints, self.given.y)

    @cached_property
    def kept(self) -> np.ndarray:
        return np.delete(np.arange(len(self.given.y)), self._dropped)

    @cached_property
    def draws(self) -> np.ndarray:
        """The kept positions, without the repeats within a group, which are no further draws."""
        if self.group_labels is None:
            return self.kept
        pairs = pd.MultiIndex.from_arrays([self.group_labels, self.prints[-1]])
        return self.kept[~pairs[self.kept].duplicated()]

    @cached_property
    def groups(self) -> Groups:
        """The units, as positions in `given`. Without groups, each example is a group of one."""
        kept = torch.from_numpy(self.kept)
        if self.group_labels is None:
            return self.fixed_groups or Groups(kept, torch.ones_like(kept))
        found = Groups.of(self.group_labels[self.kept], self.prints[0, self.kept])
        return Groups(kept[found.rows], found.sizes)

    @property
    def has_groups(self) -> bool:
        return self.group_labels is not None or self.fixed_groups is not None

    @property
    def size(self) -> int:
        """The number of units."""
        return len(self.groups.sizes)

    def take(self, positions: Any) -> "Sample":
        """Selects the examples at those positions in `given`, with their group labels."""
        positions = np.asarray(positions)
        if np.array_equal(positions, np.arange(len(self.given.y))):
            return Sample(self.given, self.group_labels, self.repeats, rows=self.rows)
        labels = None if self.group_labels is None else self.group_labels[positions]
        rows = self.rows.take(positions) if self.rows else None
        (x, y), indices = self.given, torch.from_numpy(positions)
        x = x.index_select(0, indices.to(x.device)) if isinstance(x, Tensor) else x[indices]
        return Sample(Examples(x, y[indices]), labels, self.repeats, rows=rows)

    def representatives(self) -> "Sample":
        """Selects the example that stands for each unit."""
        return self.take(self.groups.representatives)

    def all_members(self) -> "Sample":
        """Selects all the members of each unit, one unit after another."""
        return self.take(self.groups.rows)

    @property
    def labels(self) -> np.ndarray:
        """The class of each example, as the caller has it."""
        return one_class_each(self.rows.y) if self.rows else self.given.y.cpu().numpy().reshape(-1)

    def members(self) -> Members | None:
        return Members(self.all_members().given, self.groups.sizes) if self.has_groups else None

    def positions(self, units: Tensor) -> Tensor:
        """Returns the positions of all those units' members in the caller's data."""
        return self.groups.only(units).rows

    def _refuse_class_shift(self, left: np.ndarray, name: str, of_train: str) -> None:
        """Refuses a test set whose class shares change when its shared examples are dropped.

        They do if some classes were copied more than others.
        """
        labels = self.given.y.cpu().reshape(len(self.given.y), -1)[:, 0].double().numpy()[self.kept]
        if len(np.unique(labels)) > len(labels) / 10:  # numbers, of which ranges serve as classes
            labels = np.digitize(labels, np.quantile(labels, [0.1, 0.5, 0.9]))
        counts = pd.crosstab(np.isin(self.kept, left), labels)
        expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / len(labels)
        chi_squared = ((counts.to_numpy() - expected) ** 2 / expected).sum()
        if min(counts.shape) > 1 and chdtrc(counts.shape[1] - 1, chi_squared) < SIGNIFICANCE:
            raise InputError(
                f"the examples that {name} shares with {of_train} are more often of some classes, "
                "as after oversampling, so the rest would not be a random sample. Divide the data "
                "first, and oversample only the training part"
            )

    @property
    def _dropped(self) -> np.ndarray:
        return np.zeros(0, int) if self.dropped is None else self.dropped

    @staticmethod
    def _refuse_common_groups(common: set[str]) -> None:
        if common:
            raise InputError(
                f"{len(common):,} groups, such as {min(common)!r}, have examples in both the "
                "training set and the test set; put each group wholly in one of them"
            )


def row_hashes(rows: Rows, columns: Iterable[Any]) -> Examples:
    """Encodes a learner's rows as numbers, for the checks for repeats and leaks.

    Equal rows get equal numbers, in any set. Ids are left out, as copies do not share them.
    """
    names, x = as_numbers(rows.x, columns)
    is_feature = [not is_id(name) for name in names]
    x = x[:, is_feature] if any(is_feature) and not all(is_feature) else x
    labels = _column_as_numbers(pd.Series(one_class_each(rows.y)))[:, 0]
    return Examples(torch.from_numpy(x), torch.from_numpy(labels))


def column_names(x: Any) -> list[Any]:
    """Returns a data frame's column names, or an empty list for other data."""
    return list(getattr(x, "column_names", None) or getattr(x, "columns", ()))


def as_numbers(x: Any, columns: Iterable[Any]) -> tuple[list[str], np.ndarray]:
    """Converts x to a matrix, with a name for each of its columns if x is a data frame.

    If x has any of `columns`, only those are kept.
    """
    x = as_pandas(x)
    if sparse.issparse(x):
        return [], _finite(x @ np.random.RandomState(0).rand(x.shape[1], SPARSE_PROJECTIONS))
    if isinstance(x, np.ndarray) and x.dtype.kind in "biuf":
        return [], _finite(x.reshape(len(x), -1))
    if isinstance(x, pd.DataFrame) and (known := [name for name in columns if name in x]):
        x = x[known]
    table = pd.DataFrame(x.reshape(len(x), -1) if isinstance(x, np.ndarray) else x).infer_objects()
    parts = [(str(name), _column_as_numbers(column)) for name, column in table.items()]
    names = [name for name, part in parts for _ in part.T] if isinstance(x, pd.DataFrame) else []
    return names, np.hstack([part for _, part in parts])


def _column_as_numbers(column: pd.Series) -> np.ndarray:
    """Converts a column to floats. Anything but a number becomes two columns of hash bits."""
    if isinstance(column.dtype, pd.CategoricalDtype) or column.dtype == object:
        column = column.astype(object).infer_objects()
    if column.dtype.kind in "biuf":
        return _finite(column.to_numpy(float, na_value=np.nan))[:, None]
    hashes = pd.util.hash_array(column.astype(object).map(str).to_numpy(object))
    return (np.stack([hashes, hashes >> FLOAT32_BITS], 1) % 2**FLOAT32_BITS).astype(np.float32)


def _finite(values: np.ndarray) -> np.ndarray:
    """Replaces infinities, and NaN, which many learners take as one more value, by numbers."""
    most = float(np.finfo(np.float32).max)
    values = values.astype(np.result_type(values, np.float32))
    return np.nan_to_num(values, copy=False, nan=-(2.0**-FLOAT32_BITS), posinf=most, neginf=-most)
