"""The job that trains one split's model."""

import math
from typing import Any

import numpy as np
import torch

from genbounds.core.data.pool import assign
from genbounds.core.settings.problem import default_cap
from genbounds.core.settings.training import TARGETS
from genbounds.core.training.loop import run
from genbounds.core.training.trainer import Trainer
from genbounds.engine.cache.checkpoint import Checkpoint
from genbounds.engine.cache.job import Job
from genbounds.engine.stages.load_artifacts import initial_model, open_pool

BLOW_UP = 10
"""A loss without a usual cap has diverged if it ends at this many times its first epoch's."""


def train(job: Job, device: torch.device) -> None:
    """Divergence is an outcome, not a failure: one failed job would block every figure."""
    cell = job.settings
    pool = open_pool(job.input("data").path)
    checkpoint = Checkpoint(job)
    indices = assign(cell, len(pool.y_train), job.part).train
    model = initial_model(cell, pool, job.files).to(device)
    data = pool.training(indices, cell, device)
    # A twin's examples outside U are blanked, which drawing their members would undo.
    members = None if cell.design in ("prior", "twin") else pool.members(indices, cell, device)
    descent = Trainer(model, data, cell, job.part, job.files, members)
    curves = run(descent, checkpoint)

    def outcome(record: dict[str, Any], epoch: int) -> dict[str, Any]:
        losses = curves["loss"][:epoch]
        has_cap = TARGETS.get(cell.criterion) == "classes"
        ceiling = default_cap(pool.classes) if has_cap else BLOW_UP * abs(losses[0])
        names = [name for name, weight in model.named_parameters() if weight.requires_grad]
        is_finite = all(np.isfinite(record["state"][name]).all() for name in names)
        has_settled = is_finite and math.isfinite(losses[-1]) and losses[-1] <= ceiling
        return record | {"steps": epoch * descent.steps_per_epoch, "diverged": not has_settled}

    final = descent.record()
    fields = outcome(final, cell.epochs)
    for epoch in set(cell.snapshots or ()) - {cell.epochs}:
        snapshot = outcome(descent.snapshots.get(epoch, final), epoch)  # which may have diverged
        fields |= {f"{name}@{epoch}": value for name, value in snapshot.items()}
    job.write(curves=curves, indices=indices.numpy(), **fields)
    checkpoint.discard()
