"""Scores each number by how well it ranks an experiment's cells by their gaps.

It also yields the plain hold-out estimate of each base cell's gap. Any bound that reads held-out
labels should be judged against that estimate.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from genbounds.core.intervals import Estimate, error_of_mean, error_of_proportion
from genbounds.engine.planning.family import Report
from genbounds.families.sgd.experiment_link import LinkedCells
from genbounds.families.sgd.figures import selection, tables
from genbounds.families.sgd.formulas.rows import gap_on_probe_set
from genbounds.families.sgd.jobs import CellJobs
from genbounds.families.sgd.quantities import IN_ERROR, loss_name
from genbounds.families.sgd.stages.summarising import Measured, summarise
from genbounds.families.sgd.summaries.summary import PlacedCell, Results
from genbounds.report.quantities import ERROR, Number, Quantity
from genbounds.report.statistics import Configuration, correlations, kendall_interval, sign_errors

HOLD_OUT = Quantity("hold_out_estimate", "Hold-out estimate", "expected", ERROR, "probe")

DRAWS = 200
IDENTITY = ["family", "quantity", "variant", "label", "kind", "held_out"]
COLUMNS = [
    *("experiment", *IDENTITY, "cells", "tau", "tau_low", "tau_high", "psi"),
    *("loss_tau", "loss_tau_low", "loss_tau_high", "loss_psi"),
    *("environments", "sign_error_max", "sign_error_mean", "sign_error_p90"),
]


def ranking_table(compared: LinkedCells, numbers: pd.DataFrame) -> pd.DataFrame:
    """Scores every number in every experiment, best first.

    τ and Ψ are with the gap in 0-1 error, and under `loss_` with the gap in the loss. Both gaps are
    measured on the other models' training sets, which is more precise than the test set.
    """
    rows = []
    placed = [
        PlacedCell(summarise(cell), cell.sweeps, cell.min_accuracy) for cell in compared.cells
    ]
    if placed:
        results = Results(placed, "", "")
        table = tables.bounds_table(results)
        in_error = table[table.bound.isin(IN_ERROR)].drop_duplicates("cell_id").set_index("cell_id")
        table = table.drop_duplicates("cell_id")
        for name in ("cross_gap", "cross_gap_stderr"):
            table[f"error_{name}"] = table.cell_id.map(in_error[name])
        splits = tables.splits_table(results).query("lam != lam")
        errors = {name: pd.DataFrame(one.errors()) for name, one in compared.measured.items()}
        for experiment in selection.experiments_of(table):
            cells = _ranked_cells(table, experiment)
            cells = cells[cells.index.isin(errors)]
            for naming, values, stderrs in _candidates(cells.index, numbers, errors, splits):
                scores = _scores(cells.loc[list(values)], values, stderrs, errors)
                rows.append({"experiment": experiment, **naming, "cells": len(values), **scores})
    ranking = pd.DataFrame(rows)
    ranking = ranking.reindex(columns=[*COLUMNS, *ranking.columns.drop(COLUMNS, errors="ignore")])
    return ranking.sort_values(["experiment", "tau", "loss_tau"], ascending=[True, False, False])


def _ranked_cells(table: pd.DataFrame, experiment: str) -> pd.DataFrame:
    """Returns the experiment's usable cells that have the base cell's loss, indexed by id."""
    sweeps = [name for name in selection.sweeps_of(table) if name.startswith(f"{experiment}/")]
    cells = pd.concat(
        [selection.usable(selection.sweep_rows(table, name), name) for name in sweeps]
    )
    cells = cells.drop_duplicates("cell_id")
    for name in table.columns.intersection(["loss", "criterion", "loss_cap"]):
        base = selection.experiment_rows(table, experiment)[name].iloc[0]
        cells = cells[cells[name] == base]
    return selection.typed(cells).set_index("cell_id", drop=False)


def _candidates(
    cell_ids: pd.Index,
    numbers: pd.DataFrame,
    errors: Mapping[str, pd.DataFrame],
    splits: pd.DataFrame,
) -> Iterator[tuple[dict[str, str], dict[str, np.ndarray], list[float]]]:
    """Yields each number's names, its values by cell (per model, or one) and standard errors."""
    if len(cell_ids) < 2:
        return
    ours = numbers[numbers.cell.isin(cell_ids) & (numbers.family != "compare")].dropna(
        subset="value"
    )
    for _, rows in ours.groupby(IDENTITY[:3], sort=False):
        values = {row.cell: np.array(row.per_model or [row.value]) for row in rows.itertuples()}
        if len(values) > 1:
            yield (
                rows[IDENTITY].iloc[0].to_dict(),
                values,
                list(rows.drop_duplicates("cell").stderr),
            )
    naming = {
        "family": "compare",
        "quantity": HOLD_OUT.name,
        "kind": HOLD_OUT.kind,
        "held_out": "probe",
    }
    by_cell = splits[splits.cell_id.isin(cell_ids)].groupby("cell_id")
    in_loss = {name: (rows.probe_loss - rows.train_loss).to_numpy() for name, rows in by_cell}
    yield naming | {"variant": "", "label": f"{HOLD_OUT.label} in loss"}, in_loss, _stderrs(in_loss)
    if not any(errors[name].empty for name in cell_ids):
        in_error = {name: (errors[name].probe - errors[name].train).to_numpy() for name in cell_ids}
        naming |= {"variant": "0-1", "label": f"{HOLD_OUT.label} in 0-1 error"}
        yield naming, in_error, _stderrs(in_error)


def _stderrs(values: Mapping[str, np.ndarray]) -> list[float]:
    return [error_of_mean(per_model).stderr for per_model in values.values()]


def _scores(
    cells: pd.DataFrame,
    values: Mapping[str, np.ndarray],
    stderrs: list[float],
    errors: Mapping[str, pd.DataFrame],
) -> dict[str, Any]:
    """Computes one number's rank correlations, and its sign errors if there are 0-1 errors."""
    settings = cells[selection.swept(cells)]
    means = np.array([per_model.mean() for per_model in values.values()])
    means = np.nan_to_num(means, posinf=float(np.finfo("f").max))  # an infinite bound comes last
    with_loss = correlations(settings, means, cells.cross_gap.to_numpy(float))
    scores: dict[str, Any] = {"loss_tau": with_loss["tau"], "loss_psi": with_loss["psi"]}
    scores |= _tau_interval("loss_tau", (means, stderrs), (cells.cross_gap, cells.cross_gap_stderr))
    if any(errors[name].empty for name in values):
        return scores
    configurations = []
    for name, per_model in values.items():
        gaps = (errors[name].test - errors[name].train).to_numpy()
        runs = np.broadcast_to(per_model, gaps.shape)
        configurations.append(Configuration(runs, gaps, errors[name].test_size[0]))
    gaps, gap_stderrs = cells.error_cross_gap.to_numpy(float), cells.error_cross_gap_stderr
    if np.isnan(gaps).any():  # a summary without exact bounds has only the test set's
        on_test = {name: one.gaps for name, one in zip(values, configurations, strict=True)}
        gaps, gap_stderrs = np.array([one.mean() for one in on_test.values()]), _stderrs(on_test)
    scores |= _tau_interval("tau", (means, stderrs), (gaps, gap_stderrs))
    return scores | correlations(settings, means, gaps) | sign_errors(settings, configurations)


def _tau_interval(name: str, *estimates: tuple[Any, Any]) -> dict[str, float]:
    """Returns τ's interval, if each cell's number and gap vary by their standard errors."""
    generator = np.random.default_rng(0)
    draws = []
    for values, stderrs in estimates:
        noise = generator.standard_normal((1 + DRAWS, len(values))) * np.nan_to_num(stderrs)
        noise[0] = 0
        draws.append(np.asarray(values, float) + noise)
    _, low, high = kendall_interval(*draws)
    return {f"{name}_low": low, f"{name}_high": high}


def numbers(report: Report) -> Iterator[Number]:
    """Yields the hold-out estimates of each cell that has not diverged."""
    for cell in report.contents.cells:
        measured = Measured.of(cell)
        if not measured.diverged:
            errors = pd.DataFrame(report.contents.measured[cell.cell_id].errors())
            yield from _hold_out_estimates(cell, measured, errors)


def _hold_out_estimates(
    cell: CellJobs, measured: Measured, errors: pd.DataFrame
) -> Iterator[Number]:
    settings = cell.cell
    number = partial(
        Number,
        dataset=settings.data_name(),
        n=measured.n,
        cell=cell.cell_id,
        learner=settings.learner(),
    )
    on_probe = gap_on_probe_set(measured.trained)
    gap = measured.ensemble.gaps()
    yield number(
        replace(HOLD_OUT, loss=loss_name(settings.loss, settings.criterion)),
        **on_probe.estimate().columns(),
        **Estimate.in_columns(gap, "cross_gap").columns("measured"),
        jobs=cell.trainings,
    )
    if errors.empty:
        return
    probe_size = len(measured.trained[0].point.probe_losses)
    of_probe_set = error_of_proportion(errors.probe.mean(), probe_size)
    of_test_set = error_of_proportion(errors.test.mean(), errors.test_size[0])
    yield number(
        HOLD_OUT,
        **Estimate.of_mean(errors.probe - errors.train, of_probe_set).columns(),
        **Estimate.of_mean(errors.test - errors.train, of_test_set).columns("measured"),
        variant="0-1",
        jobs=cell.trainings,
    )
