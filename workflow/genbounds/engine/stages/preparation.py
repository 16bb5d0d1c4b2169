"""Converts a data set to the cache's form, so that no other job needs torchvision or a network."""

import hashlib
import logging
import pickle
from pathlib import Path

import numpy as np
import torch

from genbounds.core.data.backbones import download, with_features
from genbounds.core.data.pool import Pool
from genbounds.core.data.user_data import load_own, refuse_columns
from genbounds.core.digest import key, subseed
from genbounds.core.errors import InputError
from genbounds.core.settings.problem import Source
from genbounds.core.user_code import images_key
from genbounds.engine.cache.job import Job
from genbounds.engine.cache.reads import RECORDER, Read
from genbounds.engine.stages.load_artifacts import load_pool

log = logging.getLogger(__name__)


def prepare(job: Job, device: torch.device) -> None:
    pool, notes = read_pool(job)
    file = job.files.get("data")
    if job.base:
        RECORDER.add(examples_read(pool, job))
    for note in notes:
        log.info("%s", note)
    images = (
        images_key(file.path) if file and file.path.is_dir() and not job.settings.label else None
    )
    job.write(pool=vars(pool), notes=notes, images=images)


def features(job: Job, device: torch.device) -> None:
    folder = job.files.get("backbone")
    name = str(folder.path) if folder else job.settings.backbone
    pool = with_features(load_pool(job.input("data").path), job.settings, name, device)
    job.write(pool=vars(pool))


def download_backbone(pickled_source: bytes) -> None:
    download(pickle.loads(pickled_source))


def read_pool(job: Job) -> tuple[Pool, list[str]]:
    """Loads the job's data, and returns it with notes for the user on what was read."""
    remarks: list[str] = []
    file = job.files.get("data")
    settings = job.settings
    name = str(file or settings.dataset)
    if file:
        torch.manual_seed(subseed(0, job.value, 0))  # the same, whatever its key has become
        pool = load_own(file, settings, remarks.append)
    else:
        pool = _built_in_pool(settings, job.runtime.data_dir)
    return pool, [f"{name}: {remark}" for remark in (_description(pool, settings), *remarks)]


def examples_read(pool: Pool, job: Job) -> Read:
    arrays, texts = _contents(pool)
    hashes = [hashlib.sha256(np.ascontiguousarray(array).data).hexdigest() for array in arrays]
    return Read(kind="examples", name=str(job.files["data"]), digest=key(texts, hashes))


def are_alike(pool: Pool, copy: Pool) -> bool:
    """Whether two pools hold the same examples, up to rounding relative to a feature's spread."""
    stored, stored_texts = _contents(copy)
    present, present_texts = _contents(pool)
    return stored_texts == present_texts and all(
        np.allclose(now, before, rtol=3e-7, atol=1e-5 * before.std(0))
        if before.dtype.kind == "f"
        else np.array_equal(now, before)
        for now, before in zip(present, stored, strict=True)
    )


def _contents(pool: Pool) -> tuple[list[np.ndarray], str]:
    """Returns a pool's arrays, and a key over their types, shapes and layout."""
    arrays = [pool.x_train, pool.y_train, pool.x_test, pool.y_test, *(pool.grouped or {}).values()]
    return arrays, key([[array.dtype.str, array.shape] for array in arrays], pool.layout)


def _built_in_pool(settings: Source, data_dir: Path) -> Pool:
    from genbounds.core.data.official import (  # torchvision takes seconds
        load_mlxtend,
        load_official,
    )

    name = settings.dataset
    refuse_columns(settings, name)
    if settings.groups or settings.repeats == "drop":
        raise InputError(f"groups and repeats are for data of your own, which {name} is not")
    is_bundled = settings.source == "mlxtend"
    pool = Pool.of(load_mlxtend() if is_bundled else load_official(name, data_dir), name)
    return pool.with_only(settings.classes) if settings.classes else pool


def _description(pool: Pool, settings: Source) -> str:
    low = min(pool.x_train.min(), pool.x_test.min())
    high = max(pool.x_train.max(), pool.x_test.max())
    labels = "classes" if pool.has_classes else "classes of token"
    if pool.y_train.dtype.kind == "f":
        labels = "real-valued targets" if pool.classes > 1 else "real-valued target"
    inputs = (
        f"shape {'×'.join(map(str, pool.shape))}, "
        f"{'pixels' if pool.has_pixels else pool.x_train.dtype} from {low:.4g} to {high:.4g}"
    )
    return (
        f"{len(pool.y_train):,} training and {len(pool.y_test):,} held-out examples, "
        f"{pool.classes} {labels}, {'texts' if settings.text else inputs}"
    )
