"""Divides a study's own data into a training part and a test part of independent examples."""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from genbounds.core.data import independence
from genbounds.core.data.examples import Examples
from genbounds.core.data.pool import Pool
from genbounds.core.data.sample import REPEATS_REMEDY, Sample
from genbounds.core.errors import InputError, Say

HELD_OUT_SHARE = 0.25
"""The share that is held out of data that comes as a single set."""


def train_and_test(parts: list[Sample], name: str, say: Say) -> list[Sample]:
    """Drops any copies. Then divides a single set, or checks that the two given ones are apart."""
    given = sum(len(part.given.y) for part in parts)
    if parts[0].repeats == "drop":
        parts = [part.independent(name) for part in parts]
    if len(parts) > 1:
        parts[1] = parts[1].apart_from(parts[0], f"the test part of {name}", "the training part")
    if parts[0].repeats == "drop":
        say(f"{given - sum(len(part.kept) for part in parts):,} repeated examples are dropped")
    parts = [part.take(part.kept) for part in parts]
    return parts if len(parts) > 1 else _divided(parts[0])


def in_groups(pool: Pool, train: np.ndarray, test: np.ndarray, say: Say) -> Pool:
    """Keeps one representative of each group. `train` and `test` have each example's group."""
    train_groups, test_groups = (
        replace(part, group_labels=labels).groups
        for part, labels in zip(_parts_of(pool), (train, test), strict=True)
    )
    members = train_groups.rows.numpy()
    train_rows = train_groups.representatives.numpy()
    test_rows = test_groups.representatives.numpy()
    say(
        f"its {len(train) + len(test):,} examples are in {len(train_rows) + len(test_rows):,} "
        "groups, each of which counts as one example"
    )
    return replace(
        pool,
        x_train=pool.x_train[train_rows],
        y_train=pool.y_train[train_rows],
        x_test=pool.x_test[test_rows],
        y_test=pool.y_test[test_rows],
        grouped={
            "x": pool.x_train[members],
            "y": pool.y_train[members],
            "sizes": train_groups.sizes.numpy(),
        },
    )


def check_independence(pool: Pool, repeats: str | None, name: str) -> None:
    """Refuses stored data whose parts overlap more than a random split's, or that has repeats."""
    train, test = _parts_of(pool)
    replace(test, repeats="keep").apart_from(train, f"the test part of {name}", "the training part")
    if repeats is None:
        prints = np.hstack([train.prints, test.prints])
        count = independence.count_repeats(prints)
        count = count if pool.repeats is None else min(count, pool.repeats)
        independence.refuse_repeats(count, prints.shape[1], name, REPEATS_REMEDY)


def _divided(whole: Sample) -> list[Sample]:
    """Holds out a share of the examples or, if they have groups, of the groups."""
    if whole.group_labels is None:
        rows = np.random.RandomState(0).permutation(len(whole.kept))
        held_out = round(HELD_OUT_SHARE * len(rows))
    else:
        groups, names = pd.factorize(whole.group_labels)
        places = np.random.RandomState(0).permutation(len(names)).argsort()[groups]
        rows = places.argsort(kind="stable")
        if not (held_out := int((places < round(HELD_OUT_SHARE * len(names))).sum())):
            raise InputError(f"groups: there are only {len(names)}, and each counts as one example")
    test, train = np.split(rows, [held_out])
    return [whole.take(train), whole.take(test)]


def _parts_of(pool: Pool) -> list[Sample]:
    pairs = [(pool.x_train, pool.y_train), (pool.x_test, pool.y_test)]
    return [Sample(Examples(*map(torch.from_numpy, pair))) for pair in pairs]
