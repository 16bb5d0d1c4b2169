"""Groups related examples, such as one patient's, so that they count as one.

One member of each group, drawn at random, stands for it wherever examples are counted or scored.
So results are about a random member of a new group. Training may use every member.
"""

import hashlib
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from genbounds.core.data.examples import Examples


@dataclass(frozen=True)
class Groups:
    """Where the members of each group lie among the examples."""

    rows: Tensor
    """The members' positions, one group after another. Each group's representative comes first."""
    sizes: Tensor

    @classmethod
    def of(cls, labels: np.ndarray, prints: np.ndarray) -> Self:
        """Builds the groups from each example's group label and fingerprint.

        A group's order depends only on its own label and members, as Pick-to-Learn needs.
        """
        numbers, names = pd.factorize(labels)
        in_order = np.lexsort((prints, numbers))
        sizes = np.bincount(numbers)
        rows = []
        for name, members in zip(names, np.split(in_order, sizes.cumsum()[:-1]), strict=True):
            digest = hashlib.sha256(name.encode() + prints[members].tobytes()).digest()
            first = int.from_bytes(digest) % len(members)
            rows += [members[first:], members[:first]]
        return cls(torch.from_numpy(np.concatenate(rows)), torch.from_numpy(sizes))

    @property
    def starts(self) -> Tensor:
        return self.sizes.cumsum(0) - self.sizes

    @property
    def representatives(self) -> Tensor:
        return self.rows[self.starts]

    def only(self, groups: Tensor) -> Self:
        """Selects those groups, in that order."""
        sizes = self.sizes[groups]
        shifts = self.starts[groups] - (sizes.cumsum(0) - sizes)
        places = torch.arange(int(sizes.sum())) + shifts.repeat_interleave(sizes)
        return type(self)(self.rows[places], sizes)


class Members:
    """Every member of a training set's groups, for training to draw from."""

    def __init__(self, examples: Examples, sizes: Tensor) -> None:
        """Takes the examples in order, one group after another."""
        self.examples = examples
        self.sizes = sizes
        self._starts = sizes.cumsum(0) - sizes

    def draw(self, groups: Tensor, generator: torch.Generator) -> Examples:
        """Draws a random member of each of those groups."""
        offsets = torch.randint(2**62, groups.shape, generator=generator) % self.sizes[groups]
        return self.examples.rows(self._starts[groups] + offsets)
