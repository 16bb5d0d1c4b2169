"""The tables of the corollaries and of the convex problems."""

import itertools
from collections.abc import Iterable, Sequence

import pandas as pd

from genbounds.cache.job import Job
from genbounds.families.sgd.cells import CellJobs
from genbounds.families.sgd.formulas.rows import COLUMNS
from genbounds.families.sgd.stages.measured import Measured


def rates_table(jobs: Sequence[Job]) -> pd.DataFrame:
    """One row per problem, n and quantity."""
    return pd.DataFrame([row for job in jobs for row in job.read()["rows"]])


def corollaries_table(cells: Iterable[CellJobs]) -> pd.DataFrame:
    """One row per (result, λ) and one for ΔG = 0. Corollary D.1 is a mean over its cells."""
    frames = []
    for (result,), group in itertools.groupby(cells, lambda jobs: jobs.sweeps):
        members = list(group)
        measured = list(map(Measured.of, members))
        head = {"result": result, "dataset": members[0].cell.dataset, "n": measured[0].n}
        if any(one.diverged for one in measured):
            frames.append(pd.DataFrame([head | {"status": "diverged"}]))
            continue
        rows = [
            one.ensemble.row(bound)
            for one in measured
            for bound in (one.ensemble.unperturbed(), *one.omniscient())
        ]
        same = pd.DataFrame(rows).groupby(["bound", "lam"], dropna=False, sort=False)
        means = same.mean().assign(converged=same.converged.all())
        if len(members) > 1:  # the gap keeps its error: the cells share one test set
            means = means.assign(stderr=same.value.sem())
        frames.append(means.reset_index().assign(**head, status="ok"))
    columns = ["result", "dataset", "n", "status", *COLUMNS[: COLUMNS.index("converged") + 1]]
    return pd.concat(frames, ignore_index=True).reindex(columns=columns)
