"""Trains a learner on each mask of a supersample, on several cores where that pays."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from importlib import import_module
from pickle import PicklingError
from typing import Any

import joblib
import numpy as np

from genbounds.core.data.rows import Rows
from genbounds.core.errors import InputError
from genbounds.core.predicting.learners import (
    checked_predictions,
    fitted_to_some_classes,
    seed_everything,
)
from genbounds.core.progress import progress

WORTH_STARTING_SECONDS = 4
"""The least work that goes to other processes, which take a second or two to import the learner."""

Run = Callable[[np.ndarray], np.ndarray]
"""One training: it maps the positions to train on to predictions for the whole supersample."""


def run_all_masks(
    run: Run, selections: np.ndarray, seed: int, cores: int | None, serial_runs: int
) -> list[np.ndarray]:
    """Runs every selection: the first `serial_runs` in this process, the rest maybe in parallel."""
    seeded = partial(_seeded, run, seed)

    def each() -> Iterator[np.ndarray]:
        for selected in selections[:serial_runs]:
            started = time.monotonic()
            yield seeded(selected)
        rest = selections[serial_runs:]
        is_quick = (time.monotonic() - started) * len(rest) < WORTH_STARTING_SECONDS
        count = cores or (1 if is_quick or _uses_gpu() else joblib.cpu_count())
        pool = joblib.Parallel(min(count, len(rest)), return_as="generator", batch_size=1)
        yield from pool(map(joblib.delayed(seeded), rest))

    try:
        return list(progress("Training on each mask", each(), total=len(selections)))
    except PicklingError as error:
        raise InputError("the learner cannot be sent to another process; pass cores=1") from error


def fit_and_predict(
    learner: Any, rows: Rows, settings: dict[str, Any], selected: np.ndarray
) -> np.ndarray:
    """Fits the learner to the selected rows, and predicts all rows."""
    with import_module("sklearn").config_context(**settings) if settings else nullcontext():
        model = fitted_to_some_classes(learner, rows.take(selected))
        return checked_predictions(model, rows, "the fitted learner")


def sklearn_settings() -> dict[str, Any]:
    """Returns the caller's scikit-learn configuration, which another process does not inherit."""
    return sys.modules["sklearn"].get_config() if "sklearn" in sys.modules else {}


def _seeded(run: Run, seed: int, selected: np.ndarray) -> np.ndarray:
    """Runs from the same seed every time, so that runs differ only through their masks."""
    seed_everything(seed)
    return run(selected)


def _uses_gpu() -> bool:
    return "torch" in sys.modules and sys.modules["torch"].cuda.is_initialized()
