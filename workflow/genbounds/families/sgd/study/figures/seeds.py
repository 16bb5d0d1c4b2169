"""Averages the cells of a figure that differ only in their seed."""

import numpy as np
import pandas as pd

from genbounds.core.intervals import Estimate, mean_over_seeds
from genbounds.families.sgd.study.figures import selection

NOTE = "Points are means over seeds, whose error includes what the seeds share."
AVERAGED = ("value", "gap", "trajectory", "flatness", "penalty")


def has_repeats(rows: pd.DataFrame) -> bool:
    """A sweep of the seed alone has it for its axis."""
    settings = selection.swept(rows)
    return "seed" in settings and len(settings) > 1


def averaged(rows: pd.DataFrame, sweep: str) -> pd.DataFrame:
    """One row for each bound and choice of the other settings, from the cells that are usable."""
    if not has_repeats(rows):
        return rows
    settings = [name for name in selection.swept(rows) if name != "seed"]
    keys = [rows[name].astype(str).fillna("") for name in (*settings, "bound", "lam")]
    means = []
    for _, group in rows.groupby(keys, sort=False):
        kept = selection.usable(group, sweep)
        mean = (kept if len(kept) else group).iloc[:1].copy()
        for name in AVERAGED if len(kept) > 1 else ():
            mean = mean.assign(**mean_over_seeds(Estimate.in_columns(kept, name)).columns(name))
        if "vacuous" in kept and len(kept):
            mean["vacuous"] = kept.vacuous.all() or np.isinf(kept.value).any()
        means.append(mean)
    return pd.concat(means).assign(seed=rows.seed.iloc[0])
