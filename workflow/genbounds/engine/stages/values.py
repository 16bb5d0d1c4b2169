"""The two checks of real values: the examples of a data set, and the initial state of a model.

They catch what the recorder cannot see, such as a Parquet file or pretrained weights.
"""

import pickle
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import torch

from genbounds.core.curvature.structure import is_piecewise_linear
from genbounds.core.data.inputs import few_of
from genbounds.core.data.pool import Pool
from genbounds.core.errors import InputError
from genbounds.core.models.calling import forward, in_evaluation_mode
from genbounds.engine.cache.job import Job
from genbounds.engine.cache.lookup import Entry
from genbounds.engine.cache.reads import Read
from genbounds.engine.cache.recorder import RECORDER
from genbounds.engine.config.size import Size
from genbounds.engine.stages.opening import initial_model, open_pool, weights_read
from genbounds.engine.stages.preparation import are_alike, examples_read, read_pool


class Found(NamedTuple):
    """`values` and `sizes` are by the jobs' `value`."""

    values: dict[str, Read]
    sizes: dict[str, Size]
    entries: list[Entry]
    examples: int = 0
    error: str = ""
    """Why the data could not be read. The job that prepares it will say so too."""


def check_values(pickled_request: bytes) -> Found:
    """Reads one data set if it may have changed, and builds each of the user's models for it."""
    torch.set_num_threads(1)
    np.random.seed()  # noqa: NPY002  # or every fork would draw alike, and seem to be seeded
    RECORDER.start()
    data, trainings, sizes, is_doubtful = pickle.loads(pickled_request)
    may_differ = is_doubtful or any(file.function for file in data.files.values())
    is_known = data.path.exists() and not may_differ
    try:
        pool = open_pool(data.path) if is_known else read_pool(data)[0]
    except (Exception, SystemExit) as error:
        return Found({}, {}, [], error=str(error))
    found = Found({}, {}, [], len(pool.y_train))
    if data.base and not is_known:
        found.values[data.value] = examples_read(pool, data)
        RECORDER.add(found.values[data.value])
        found.entries.extend(_entries_for(data, pool))
    RECORDER.stop()
    for job in trainings:
        with suppress(Exception, SystemExit):  # a job will report it, unless it needs a GPU
            model = initial_model(job.settings, pool, job.afresh().files)
            found.values[job.value] = weights_read(model, job.files["model"])
            size = sizes.get(job.value)  # profiling takes seconds
            if not size or size.weights + size.frozen != sum(map(torch.numel, model.parameters())):
                found.sizes[job.value] = _size_of(in_evaluation_mode(model.cpu()), job, pool)
    return found


def _entries_for(data: Job, pool: Pool) -> list[Entry]:
    """Says which prepared copy in the cache has these very examples, if one has."""
    entry = data.entry()
    copies = sorted(data.path.parents[1].glob(f"{data.rule}-*/{data.path.name}"))
    entries: list[Entry] = []
    for path in sorted(copies, key=data.path.__ne__):
        with suppress(InputError):  # it is damaged
            copy = open_pool(path)
            if are_alike(pool, copy):
                return [*entries, entry.model_copy(update={"key": path.parent.name[-12:]})]
            if path == data.path:  # an earlier release may have left it without an entry
                file = data.files["data"]
                misread = Read(kind="outdated", name=f"the way that {file} is read", digest="")
                read = examples_read(copy, data) if file.function else misread
                entries.append(entry.model_copy(update={"reads": [read]}))
    if data.files["data"].function and not are_alike(pool, read_pool(data.afresh())[0]):
        raise data.files["data"].unrepeatable()
    return entries


def _size_of(model: torch.nn.Module, job: Job, pool: Pool) -> Size:
    x, _ = pool.training(few_of(torch.arange(len(pool.y_train))), job.settings, torch.device("cpu"))
    with torch.profiler.profile(with_flops=True) as profile:
        logits = forward(model, x)
    operations = sum(event.flops or 0 for event in profile.events())
    weights = sum(weight.numel() for weight in model.parameters() if weight.requires_grad)
    return Size(
        weights=weights,
        frozen=sum(weight.numel() for weight in model.parameters()) - weights,
        multiplications=max(operations / 2 / len(x), weights),
        is_piecewise_linear=is_piecewise_linear(logits),
    )
