"""Runs a job of an earlier release again, or the start of a training, to see what it reads."""

import pickle
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from genbounds.core.data.backbones import loaded, with_features
from genbounds.core.data.designs import assign
from genbounds.core.errors import InputError
from genbounds.core.models.calling import forward
from genbounds.core.settings.training import Training
from genbounds.core.training.sgd import Descent
from genbounds.engine.cache.artifacts import PROVENANCE
from genbounds.engine.cache.job import Job, resolve
from genbounds.engine.cache.reads import Read
from genbounds.engine.cache.recorder import RECORDER
from genbounds.engine.planning.shared_stages import FEATURES
from genbounds.engine.stages import worker
from genbounds.engine.stages.opening import initial_model, open_pool, weights_read
from genbounds.engine.stages.preparation import read_pool

CPU = torch.device("cpu")
MOST_BATCHES = 50
GIVES_STORED_LOSSES = "genbounds.families.sgd.study.stages.reproducing:gives_stored_losses"


def reads_of(pickled_request: bytes) -> list[Read] | None:
    """None if the job fails here. If its result no longer holds, one read says so for good."""
    torch.set_num_threads(1)
    RECORDER.start()
    job, trace = pickle.loads(pickled_request)
    try:
        if job.rule == FEATURES.name:
            holds = _gives_the_same_features(job)
        elif job.trains:
            holds = "family" in job.files or _begin_training(job, trace)
        else:
            holds = _gives_the_same(job)
    except (Exception, SystemExit):
        return None
    names = ", ".join(dict.fromkeys(map(str, job.files.values())))
    if job.rule == FEATURES.name:
        names = f"how the backbone {job.settings.backbone} is run"
    return job.entry().reads if holds else [Read(kind="outdated", name=names, digest="")]


def _begin_training(job: Job, trace: Job | None) -> bool:
    """Returns whether the model and the criterion still give the losses that the `trace` stored."""
    data = job.input("data")
    pool = open_pool(data.path) if data.path.exists() else read_pool(data)[0]
    settings = job.settings
    model = initial_model(settings, pool, job.files)
    if "model" in job.files:
        RECORDER.add(weights_read(model, job.files["model"]))
    if isinstance(settings, Training):
        rows = assign(settings, len(pool.y_train), 0).train[: MOST_BATCHES * settings.batch_size]
        Descent(model, pool.training(rows, settings, CPU), settings, 0, job.files).advance(0)
    else:
        forward(model, pool.training(torch.arange(2), settings, CPU).x)
    return trace is None or resolve(GIVES_STORED_LOSSES)(trace.path, job.files, pool)


def _gives_the_same_features(job: Job) -> bool:
    """On a few examples. A backbone that is now refused does not."""
    data = job.input("data")
    pool = open_pool(data.path) if data.path.exists() else read_pool(data)[0]
    few = replace(pool, x_train=pool.x_train[:2], x_test=pool.x_test[:2], grouped=None)
    name = str(job.files["backbone"].path) if job.files else job.settings.backbone
    loaded("AutoConfig", name)  # which fails if the backbone is not to be had here
    try:
        now = with_features(few, job.settings, name, CPU).x_test
    except InputError:
        return False
    before = open_pool(job.path).x_test[:2]
    return now.shape == before.shape and np.allclose(now, before, atol=1e-2)


def _gives_the_same(job: Job) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        again = replace(job, path=Path(folder, job.path.name))
        worker.call(again, CPU)
        before, now = job.read(), again.read()
    return all(
        _are_alike(before[name], now[name]) for name in (now.keys() & before) - {*PROVENANCE}
    )


def _are_alike(before: object, now: object) -> bool:
    """The stored numbers may come from a GPU."""
    if isinstance(before, dict) and isinstance(now, dict):
        return before.keys() == now.keys() and all(_are_alike(before[k], now[k]) for k in now)
    if isinstance(before, list) and isinstance(now, list):
        return len(before) == len(now) and all(map(_are_alike, before, now))
    if isinstance(before, float | np.ndarray) and isinstance(now, float | np.ndarray):
        is_shaped_alike = np.shape(before) == np.shape(now)
        return is_shaped_alike and np.allclose(before, now, rtol=1e-3, equal_nan=True)
    return before == now
