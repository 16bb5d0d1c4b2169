"""Whether sets of examples were drawn apart from each other."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np
import torch

from genbounds.data.tensors import Examples

TOLERATED_SHARE = 0.01
"""Real data sets hold a few duplicates."""


def are_disjoint(train_sets: Sequence[Examples], held_out: Sequence[Examples]) -> bool:
    """False if the training sets share clearly more examples than independent draws would.

    Discrete data repeats by chance. The held-out examples show how often.
    """
    sets = [_fingerprints(examples) for examples in train_sets]
    fresh = [fingerprint for examples in held_out for fingerprint in _fingerprints(examples)]
    sets_holding = Counter(fingerprint for one_set in sets for fingerprint in set(one_set))
    for one_set in sets:
        in_other_sets = sets_holding - Counter(set(one_set))
        repeated = np.mean([fingerprint in in_other_sets for fingerprint in one_set])
        by_chance = np.mean([fingerprint in in_other_sets for fingerprint in fresh])
        rate = (repeated + by_chance) / 2
        noise = math.sqrt(rate * (1 - rate) * (1 / len(one_set) + 1 / len(fresh)))
        if repeated - by_chance > TOLERATED_SHARE + (4 * noise if by_chance else 0):
            return False
    return True


def _fingerprints(examples: Examples) -> list[int]:
    rows = examples.x.cpu().reshape(len(examples.y), -1).contiguous().view(torch.uint8).numpy()
    labels = examples.y.tolist()
    return [hash((row.tobytes(), label)) for row, label in zip(rows, labels, strict=True)]
