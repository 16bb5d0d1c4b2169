"""Decides whether examples are independent draws: the one policy on repeats and leaks.

Real data holds a few duplicates, and those are left in. More of them are copies or coincidences.
A random split divides both alike, so they count as coincidences only if the caller says so, with
`repeats`, or if the columns have so few values that they explain the number.

A set is given by its fingerprints at two precisions: see `fingerprints.at_two_precisions`.
"""

import numpy as np
import pandas as pd
import torch
from scipy.special import bdtrc

from genbounds.core.data.fingerprints import comparable
from genbounds.core.data.inputs import Inputs, pieces, tensors_of
from genbounds.core.errors import InputError

TOLERATED_SHARE = 0.01
"""The share of a set that may be copied or leaked. It moves a result by about that share."""
TOLERATED_COUNT = 2
SIGNIFICANCE = 1e-5
"""The level of the tests here. It is small, since a call compares dozens of pairs of sets."""
SAMPLED_ROWS = 1000


def count_repeats(prints: np.ndarray) -> int:
    """Counts the examples that equal an earlier one."""
    return prints.shape[1] - len(pd.unique(prints[-1]))


def refuse_repeats(count: int, size: int, name: str, remedy: str) -> None:
    """Refuses a set of `size` examples if `count` repeats are too many to leave in."""
    if count > max(TOLERATED_COUNT, TOLERATED_SHARE * size):
        raise InputError(
            f"{count:,} of the {size:,} examples in {name} are exact repeats of others, and a "
            f"bound needs independent examples. {remedy}"
        )


def without_copies(prints: np.ndarray, inputs: np.ndarray, name: str) -> np.ndarray:
    """Finds each example's first position. `inputs` are the fingerprints without labels."""
    is_repeat = pd.Series(prints[-1]).duplicated().to_numpy()
    distinct = pd.Series(inputs[-1, ~is_repeat])
    disputed = int(np.isin(inputs[-1, is_repeat], distinct[distinct.duplicated()]).sum())
    if disputed > max(TOLERATED_COUNT, TOLERATED_SHARE * len(is_repeat), is_repeat.sum() / 2):
        raise InputError(
            f"repeats: {disputed:,} of the repeats in {name} have inputs that also come with "
            "another label, so they are independent draws and not copies. Dropping them would hide "
            "how common those inputs are; set repeats to keep"
        )
    return np.flatnonzero(~is_repeat)


def count_leaked(first: np.ndarray, second: np.ndarray, x: Inputs, repeats: str | None) -> int:
    """Counts the first set's examples that the second has too; 0 if they are few, or coincidences.

    `x` are the first set's inputs.
    """
    first, second = comparable(first, second)
    count = int(np.isin(first, second).sum())
    size = min(len(first), len(second))
    if count <= max(TOLERATED_SHARE * size, min(TOLERATED_COUNT, size / 10)):
        return 0
    may_coincide = repeats == "keep" or could_be_chance(count, x, len(second))
    return 0 if may_coincide and _are_exchangeable(first, second) else count


def could_be_chance(count: int, x: Inputs, others: int) -> bool:
    """Whether `count` of the inputs could each equal one of so many `others`, drawn independently.

    The chance that two inputs are equal is taken as the product of their columns' chances.
    """
    rows = torch.linspace(0, len(x) - 1, min(len(x), SAMPLED_ROWS)).long()
    _, batch = max(pieces(x[rows]), key=lambda piece: len(piece[0]))
    table = torch.cat([one.cpu().reshape(len(one), -1).double() for one in tensors_of(batch)], 1)
    columns = table.T.contiguous()
    in_order = columns.sort().values
    equals = torch.searchsorted(in_order, columns, right=True)
    equals -= torch.searchsorted(in_order, columns)
    # A row's own copies do not show that its real numbers are common.
    _, places, copies = table.unique(dim=0, return_inverse=True, return_counts=True)
    own = torch.where(columns.frac().any(1, keepdim=True), copies[places], 1)
    chances = ((equals - own).double() / (len(table) - own).clamp(min=1)).prod(0)
    share = (others * chances).clamp(max=1).mean().item()
    return bool(bdtrc(count - 1, len(x), share) > SIGNIFICANCE)


def _are_exchangeable(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether a new random split of all the examples could leave as many values in both sets."""
    (ours, our_counts), (theirs, their_counts) = (
        np.unique(prints, return_counts=True) for prints in (first, second)
    )
    if np.array_equal(ours, theirs) and np.array_equal(our_counts, their_counts):
        # Each count but the last would match with a chance of about 1/√(π count).
        return bool(np.prod((np.pi * our_counts[1:]) ** -0.5) > SIGNIFICANCE)
    counts = np.unique(np.concatenate([first, second]), return_counts=True)[1]
    in_both = len(ours) + len(theirs) - len(counts)
    counts = counts[counts > 1]
    share = len(first) / (len(first) + len(second))
    chances = 1 - share**counts - (1 - share) ** counts
    return bool(bdtrc(in_both - 1, len(counts), chances.mean()) > SIGNIFICANCE)
