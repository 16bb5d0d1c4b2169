"""The job that trains one split's model."""

import torch

from genbounds.cache.checkpoint import Checkpoint
from genbounds.cache.job import Job
from genbounds.config.problem import default_cap
from genbounds.data.designs import assign
from genbounds.models.build import build_model
from genbounds.stages.opening import open_pool
from genbounds.training.loop import run, to_arrays
from genbounds.training.sgd import Descent


def train(job: Job, device: torch.device) -> None:
    """Divergence is an outcome, not a failure: one failed job would block every figure."""
    cell = job.settings
    pool = open_pool(job.input("data").path)
    checkpoint = Checkpoint(job)
    indices = assign(cell, len(pool.y_train), job.part).train
    model = build_model(cell, pool.shape, pool.classes, job.files.get("model")).to(device)
    descent = Descent(model, pool.training(indices, cell, device), cell, job.part)
    curves = run(descent, checkpoint)
    settled = curves["loss"][-1] <= default_cap(pool.classes)
    job.write(
        state=to_arrays(model.state_dict()),
        sketch=descent.sketch.table.cpu().numpy(),
        curves=curves,
        indices=indices.numpy(),
        steps=descent.steps,
        diverged=not (settled and descent.step.weights.vector.isfinite().all()),
    )
    checkpoint.discard()
