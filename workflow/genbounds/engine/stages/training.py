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
from genbounds.engine.stages.load_artifacts import initial_model, load_pool

DIVERGENCE_FACTOR = 10
"""A loss without a usual cap has diverged if it ends at this many times its first epoch's."""


def train(job: Job, device: torch.device) -> None:
    """Trains one split's model, and stores its weights, snapshots and curves.

    Divergence is recorded and is no failure, since one failed job would block every figure.
    """
    cell = job.settings
    pool = load_pool(job.input("data").path)
    checkpoint = Checkpoint(job)
    indices = assign(cell, len(pool.y_train), job.part).train
    model = initial_model(cell, pool, job.files).to(device)
    data = pool.training(indices, cell, device)
    # A twin's examples outside U are blanked, which sampling from their groups would undo.
    members = None if cell.design in ("prior", "twin") else pool.members(indices, cell, device)
    trainer = Trainer(model, data, cell, job.part, job.files, members)
    curves = run(trainer, checkpoint)

    def outcome(record: dict[str, Any], epoch: int) -> dict[str, Any]:
        losses = curves["loss"][:epoch]
        has_cap = TARGETS.get(cell.criterion) == "classes"
        ceiling = default_cap(pool.classes) if has_cap else DIVERGENCE_FACTOR * abs(losses[0])
        names = [name for name, weight in model.named_parameters() if weight.requires_grad]
        is_finite = all(np.isfinite(record["state"][name]).all() for name in names)
        is_stable = is_finite and math.isfinite(losses[-1]) and losses[-1] <= ceiling
        return record | {"steps": epoch * trainer.steps_per_epoch, "diverged": not is_stable}

    final = trainer.record()
    fields = outcome(final, cell.epochs)
    for epoch in set(cell.snapshots or ()) - {cell.epochs}:
        snapshot = outcome(trainer.snapshots.get(epoch, final), epoch)  # which may have diverged
        fields |= {f"{name}@{epoch}": value for name, value in snapshot.items()}
    job.write(curves=curves, indices=indices.numpy(), **fields)
    checkpoint.discard()
