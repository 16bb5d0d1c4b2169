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
"""Other processes take a second or two to import the learner."""

Run = Callable[[np.ndarray], np.ndarray]
"""From the positions to train on, to the predictions for the whole supersample."""


def sklearn_settings() -> dict[str, Any]:
    """The caller's, which another process does not inherit."""
    return sys.modules["sklearn"].get_config() if "sklearn" in sys.modules else {}


def of_learner(
    learner: Any, rows: Rows, settings: dict[str, Any], selected: np.ndarray
) -> np.ndarray:
    with import_module("sklearn").config_context(**settings) if settings else nullcontext():
        model = fitted_to_some_classes(learner, rows.take(selected))
        return checked_predictions(model, rows, "the fitted learner")


def predictions_of(
    run: Run, selections: np.ndarray, seed: int, cores: int | None, at_home: int
) -> list[np.ndarray]:
    """The first `at_home` runs are made in this process, one after another."""
    seeded = partial(_seeded, run, seed)

    def each() -> Iterator[np.ndarray]:
        for selected in selections[:at_home]:
            started = time.monotonic()
            yield seeded(selected)
        rest = selections[at_home:]
        is_quick = (time.monotonic() - started) * len(rest) < WORTH_STARTING_SECONDS
        count = cores or (1 if is_quick or _uses_gpu() else joblib.cpu_count())
        pool = joblib.Parallel(min(count, len(rest)), return_as="generator", batch_size=1)
        yield from pool(map(joblib.delayed(seeded), rest))

    try:
        return list(progress("Training on each mask", each(), total=len(selections)))
    except PicklingError as error:
        raise InputError("the learner cannot be sent to another process; pass cores=1") from error


def _seeded(run: Run, seed: int, selected: np.ndarray) -> np.ndarray:
    """Every run draws the same random numbers, so that runs differ only through their masks."""
    seed_everything(seed)
    return run(selected)


def _uses_gpu() -> bool:
    return "torch" in sys.modules and sys.modules["torch"].cuda.is_initialized()
