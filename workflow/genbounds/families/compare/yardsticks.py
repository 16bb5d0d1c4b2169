"""What it takes to compare a base cell's SGD bounds with the others.

That is the plain hold-out estimate, and each bound as one on the 0-1 error. A mistake has a
cross-entropy of at least ln 2, so  E[test error] ≤ (E[training loss] + bound on the gap) / ln 2.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from genbounds.families.sgd.cells import CellJobs
from genbounds.families.sgd.formulas import gaps
from genbounds.families.sgd.quantities import QUANTITIES, loss_name
from genbounds.families.sgd.stages.measured import Measured
from genbounds.intervals import Estimate, error_of_share
from genbounds.scheduling.family import Number, Quantity, Report

HOLD_OUT = Quantity("hold_out_estimate", "Hold-out estimate", "expected", "0-1 error", "probe")


def numbers(report: Report) -> Iterator[Number]:
    for cell in report.contents.cells:
        measured = Measured.of(cell)
        if not measured.diverged:
            errors = pd.DataFrame(report.contents.measured[cell.cell_id].errors())
            yield from _of_cell(cell, measured, errors)


def _of_cell(cell: CellJobs, measured: Measured, errors: pd.DataFrame) -> Iterator[Number]:
    settings = cell.cell
    number = partial(
        Number,
        dataset=settings.data_name(),
        n=measured.n,
        cell=cell.cell_id,
        learner=settings.learner(),
    )
    on_probe = gaps.on_probe_set(measured.trained)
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
    of_probe_set = error_of_share(errors.probe.mean(), probe_size)
    of_test_set = error_of_share(errors.test.mean(), errors.test_size[0])
    yield number(
        HOLD_OUT,
        **Estimate.of_mean(errors.probe - errors.train, of_probe_set).columns(),
        **Estimate.of_mean(errors.test - errors.train, of_test_set).columns("measured"),
        variant="0-1",
        jobs=cell.trainings,
    )
    is_cross_entropy = (
        settings.criterion in ("cross_entropy", "logistic") and settings.loss == "capped"
    )
    if is_cross_entropy and (settings.loss_cap or 1) >= math.log(2):
        test_error = Estimate.of_mean(errors.test, of_test_set).columns("measured")
        yield from _on_the_error(cell, measured, partial(number, **test_error))


def _on_the_error(cell: CellJobs, measured: Measured, number: partial[Number]) -> Iterator[Number]:
    train_loss = Estimate.of_mean([model.point.train_loss for model in measured.trained])
    quantities = {quantity.name: quantity for quantity in QUANTITIES}
    for bound in [*measured.baselines(), measured.omniscient()[-1]]:
        gap = Estimate.in_columns(measured.ensemble.row(bound))
        # Errors and ends are added, which holds whatever the two terms' correlation.
        risk = Estimate(*np.add(train_loss, gap))
        is_omniscient = bound.name == "omniscient"
        quantity = quantities[bound.name]
        held_out = cell.cell.held_out_sets() if is_omniscient else quantity.held_out
        yield number(
            replace(quantity, loss="0-1 error", about="test error", held_out=held_out),
            **risk.scaled(1 / math.log(2)).columns(),
            variant=f"lam={bound.lam:g}" if is_omniscient else "",
            converged=bound.converged,
            jobs=cell.bounds if is_omniscient else cell.traces,
        )
