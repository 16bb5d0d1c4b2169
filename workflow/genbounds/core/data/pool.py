"""Holds a study's data set in compact arrays, and assigns its examples to the splits.

The `design` decides how the training sets S differ, and which examples a bound is about:

| design      | result        | the splits differ in             | stands for S   |
|-------------|---------------|----------------------------------|----------------|
| disjoint    | Theorem 2     | all of S                         | S              |
| individual  | Corollary D.1 | one example, Z_index             | Z_index        |
| supersample | Corollary D.2 | their masks of one n × 2 array   | S              |
| prior       | D.3 and D.4   | all of S                         | S without U    |

A `twin` retrains a `prior` split from the half of S that is U.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from genbounds.core.data.examples import Examples
from genbounds.core.data.fingerprints import input_fingerprints
from genbounds.core.data.groups import Groups, Members
from genbounds.core.digest import subseed
from genbounds.core.errors import InputError
from genbounds.core.settings.problem import PIXEL_STATISTICS, WIDTHS, Problem
from genbounds.core.settings.training import Training

MAX_CLASSES = 100_000
CHANNELS = (1, 3, 4)


@dataclass(frozen=True)
class Pool:
    """A whole data set, as a training part and a test part.

    Inputs are uint8 pixels with the channels first, float32 features or int64 indices.
    """

    x_train: np.ndarray
    y_train: np.ndarray
    x_test: np.ndarray
    y_test: np.ndarray
    are_deep_pixels: bool = False
    """Whether the inputs are pixels of more than 8 bits, as float32 from 0 to 255."""
    layout: Sequence[Sequence[Any]] = ()
    """The key, shape and dtype of each tensor that is packed into a row: see `models.unpacking`."""
    grouped: Mapping[str, np.ndarray] | None = None
    """The `x` and `y` of all group members, one group after another, and the groups' `sizes`.
    None unless each training example stands for a group."""
    repeats: int | None = None
    """How many examples equalled an earlier one, before they were rounded to float32."""

    @classmethod
    def of(cls, arrays: dict[str, np.ndarray], name: str, are_deep_pixels: bool = False) -> "Pool":
        """Validates `x_train`, `y_train`, `x_test` and `y_test`, and converts their dtypes."""
        x_train = _compact(arrays["x_train"], are_deep_pixels)
        x_test = _compact(arrays["x_test"], are_deep_pixels)
        if (x_train.shape[1:], x_train.dtype) != (x_test.shape[1:], x_test.dtype):
            raise InputError(
                f"{name}: training examples are {x_train.dtype} of shape {x_train.shape[1:]}, "
                f"but test examples are {x_test.dtype} of shape {x_test.shape[1:]}"
            )
        dtype = np.float32 if arrays["y_train"].dtype.kind == "f" else np.int64
        y_train, y_test = (arrays[part].astype(dtype) for part in ("y_train", "y_test"))
        pool = cls(x_train, y_train, x_test, y_test, are_deep_pixels)
        if y_train.shape[1:] != y_test.shape[1:]:
            raise InputError(f"{name}: the training and test labels have different columns")
        if not pool.has_classes:
            return pool
        if not 2 <= pool.classes <= min(MAX_CLASSES, len(y_train)):
            raise InputError(f"{name}: its largest label, {pool.classes - 1}, is out of range")
        return pool

    @property
    def has_classes(self) -> bool:
        return self.y_train.dtype.kind != "f" and self.y_train.ndim == 1

    @property
    def classes(self) -> int:
        """The number of classes, also of per-token labels. For real labels, that of the columns."""
        labels = self.grouped["y"] if self.grouped else self.y_train
        if labels.dtype.kind == "f":
            return labels[0].size
        return int(max(labels.max(), self.y_test.max(initial=0))) + 1

    def with_only(self, classes: Sequence[int]) -> "Pool":
        """Keeps the examples of those classes, and renumbers the classes in order from 0."""
        absent = set(classes) - set(self.y_train.tolist()) if self.has_classes else set(classes)
        if absent:
            raise InputError(f"classes: the data has no class {min(absent)}")
        kept: dict[str, Any] = {}
        for part in ("train", "test"):
            y = getattr(self, f"y_{part}")
            rows = np.isin(y, classes)
            kept[f"x_{part}"] = getattr(self, f"x_{part}")[rows]
            kept[f"y_{part}"] = np.searchsorted(classes, y[rows])
        return replace(self, **kept)

    @property
    def has_pixels(self) -> bool:
        return self.are_deep_pixels or self.x_train.dtype == np.uint8

    @property
    def shape(self) -> tuple[int, ...]:
        return self.x_train.shape[1:]

    def training(self, indices: torch.Tensor, problem: Problem, device: torch.device) -> Examples:
        return self._examples("train", indices, problem, device)

    def members(
        self, indices: torch.Tensor, problem: Problem, device: torch.device
    ) -> Members | None:
        """Loads all members of the groups that those training examples stand for, if any."""
        if self.grouped is None:
            return None
        ungrouped, groups = self._members_of(indices)
        return Members(ungrouped.training(groups.rows, problem, device), groups.sizes)

    def input_fingerprints(self, indices: torch.Tensor, problem: Problem) -> np.ndarray:
        """Fingerprints every input that a training on those examples sees."""
        if self.grouped is None:
            return input_fingerprints(self.training(indices, problem, torch.device("cpu")).x)
        ungrouped, groups = self._members_of(indices)
        return np.unique(ungrouped.input_fingerprints(groups.rows, problem))

    def _members_of(self, indices: torch.Tensor) -> tuple["Pool", Groups]:
        assert self.grouped
        x, y, sizes = (self.grouped[name] for name in ("x", "y", "sizes"))
        groups = Groups(torch.arange(len(y)), torch.from_numpy(sizes))
        return replace(self, x_train=x, y_train=y, grouped=None), groups.only(indices)

    def held_out(self, problem: Problem, device: torch.device) -> Examples:
        """Loads the held-out examples, shuffled, since the official test sets are ordered."""
        if (problem.heldout_size or 0) > len(self.y_test):
            raise InputError(
                f"heldout_size: needs {problem.heldout_size} examples, "
                f"but {problem.dataset} has {len(self.y_test)}"
            )
        order = random_order(len(self.y_test), problem.seed, "held out")
        return self._examples("test", order[: problem.heldout_size], problem, device)

    def held_out_sets(self, problem: Problem, device: torch.device) -> list[Examples]:
        """Splits the held-out examples into validation, probe and test sets: 33%, 33% and 34%."""
        examples = self.held_out(problem, device)
        third = round(0.33 * len(examples.y))
        cuts = slice(third), slice(third, 2 * third), slice(2 * third, None)
        return [examples.rows(cut) for cut in cuts]

    def _examples(
        self, part: str, indices: torch.Tensor, problem: Problem, device: torch.device
    ) -> Examples:
        """Loads rows of the train or test part, scales their pixels and adds any label noise."""
        x, y = (torch.from_numpy(getattr(self, f"{letter}_{part}")) for letter in "xy")
        x = x.index_select(0, indices).to(device)
        if self.has_pixels:
            x = x.float()
            # CUDA would multiply by a plain number's reciprocal, and so round unlike the CPU.
            x.div_(x.new_tensor([255]))
            if problem.normalise:
                statistics = PIXEL_STATISTICS.get(problem.dataset, ([0.5], [0.25]))
                mean, std = (x.new_tensor(s).view(-1, *[1] * (x.ndim - 2)) for s in statistics)
                x.sub_(mean).div_(std)
        elif problem.model in WIDTHS:  # only the user's own models take indices
            x = x.float()
        if not self.has_classes:
            if problem.label_noise:
                raise InputError("label_noise: redraws classes, and these labels are none")
            return Examples(x, y[indices].to(device))
        # Every example keeps its draws, so a higher noise level only adds to the redrawn labels.
        generator = torch.Generator().manual_seed(subseed(problem.seed, "label noise", part))
        redrawn = torch.rand(len(y), generator=generator) < problem.label_noise
        y = torch.where(redrawn, torch.randint(self.classes, y.shape, generator=generator), y)
        return Examples(x, y[indices].to(device))


class Assignment(NamedTuple):
    """The examples of one split, as indices into the pool's training examples."""

    train: Tensor
    subject: Tensor
    """Those that the bound is about."""
    unselected: Tensor | None = None
    """The other example of each pair in a supersample."""


def assign(settings: Training, available: int, split: int) -> Assignment:
    """Chooses the examples that a split's model trains on, and those that its bound is about."""
    order = random_order(available, settings.seed, "splits")
    n = settings.examples(available)
    if settings.design == "individual":
        train = order[:n].clone()
        spare = order[n:]
        fresh = spare[(settings.index * settings.splits + split) % len(spare)]
        train[settings.index] = fresh
        return Assignment(train, fresh[None])
    if settings.design == "supersample":
        generator = torch.Generator().manual_seed(subseed(settings.seed, "mask", split))
        selected = 2 * torch.arange(n) + torch.randint(2, (n,), generator=generator)
        return Assignment(order[selected], order[selected], order[selected ^ 1])
    train = order[split * n : (split + 1) * n]
    return Assignment(train, train if settings.design == "disjoint" else train[known_count(n) :])


def known_count(n: int) -> int:
    """Returns m, the size of U. The examples are shuffled, so U is the first m of S."""
    return n // 2


def random_order(size: int, seed: int, *purpose: object) -> torch.Tensor:
    return torch.randperm(size, generator=torch.Generator().manual_seed(subseed(seed, *purpose)))


def _compact(x: np.ndarray, are_deep_pixels: bool) -> np.ndarray:
    """Gives the inputs one of the pool's types, and puts the channels of images first."""
    if x.ndim == 1:
        x = x[:, None]
    if x.dtype != np.uint8:
        x = x.astype(np.int64 if x.dtype.kind in "iu" else np.float32, copy=False)
    elif x.ndim == 3:
        return x[:, None]
    return x.transpose(0, 3, 1, 2) if are_deep_pixels or _has_channels_last(x) else x


def _has_channels_last(x: np.ndarray) -> bool:
    """Whether a batch of images has its channels on the last axis.

    If both ends could be channels, the image is taken to be square. Failing that, the dtype
    decides: bytes come from files, with the channels last, and other types from torch, with them
    first.
    """
    if x.ndim != 4 or x.shape[3] not in CHANNELS:
        return False
    _, first, middle, last = x.shape
    if first not in CHANNELS:
        return True
    if first != last and middle in (first, last):
        return middle == first
    return x.dtype == np.uint8
