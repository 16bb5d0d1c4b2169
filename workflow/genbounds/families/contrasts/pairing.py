"""Means over seeds, and differences from a baseline that are paired by seed."""

import math
from typing import Any

import pandas as pd

from genbounds.core.intervals import Estimate, mean_over_seeds

SERIES = ["quantity", "variant", "label"]


def contrast_table(
    numbers: pd.DataFrame, across: str, baseline: Any, others: list[str]
) -> pd.DataFrame:
    """A row for each quantity, each value of `across` and each choice of the `others`.

    `numbers` has those columns, a `seed` and an estimate for each cell. Two cells with one seed
    share their examples and their order, and their initial weights if their models are the same.
    Student's t on their differences is free of all that they share.
    """
    rows = []
    for _, group in numbers.groupby([*SERIES, *others], sort=False, dropna=False):
        reference = group[group[across] == baseline].set_index("seed").value
        for value, cells in group.groupby(across, sort=False, dropna=False):
            done = cells.dropna(subset="value")
            found = Estimate.in_columns(
                done if len(done) > 1 else cells.iloc[cells.value.notna().argmax()]
            )
            row = cells.iloc[0][[*SERIES, across, *others]].to_dict() | {"seeds": len(done)}
            row |= (mean_over_seeds(found) if len(done) > 1 else found).columns()
            differences = (done.set_index("seed").value - reference).dropna()
            is_paired = value != baseline and len(differences) > 0
            difference = Estimate.of_mean(differences) if is_paired else Estimate(math.nan)
            row |= difference.columns("difference")
            rows.append(row | {"pairs": len(differences) if is_paired else 0})
    return pd.DataFrame(rows)
