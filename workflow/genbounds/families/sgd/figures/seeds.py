"""Averages the cells of a figure that differ only in their seed."""

import numpy as np
import pandas as pd

from genbounds.families.sgd.figures import selection
from genbounds.intervals import Estimate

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
        means.append(mean)
    return pd.concat(means).assign(seed=rows.seed.iloc[0])


def mean_over_seeds(seeds: Estimate) -> Estimate:
    """Seeds draw on the same examples, so a part of each one's error does not average out.

    If the seeds differ by less than their own standard errors suggest, the rest of that variance is
    taken to be shared by all of them.
    """
    values, stderrs, _, highs = np.array(np.broadcast_arrays(*seeds), float)
    between = Estimate.of_mean(values)
    if np.isnan(stderrs).all():
        return between
    own = np.nanmean(np.square(stderrs))
    shared = max(own - values.var(ddof=1), 0)
    shared_half_width = np.sqrt(shared / own * np.nanmean(np.square(highs - values))) if own else 0
    half_width = np.hypot(between.high - between.value, shared_half_width)
    stderr = np.sqrt(between.stderr**2 + shared)
    return Estimate(between.value, stderr, between.value - half_width, between.value + half_width)
