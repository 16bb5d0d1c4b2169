"""The jobs that train: SGD for one split, and one run of Langevin dynamics."""

import torch

from genbounds.bounds.formulas import default_cap
from genbounds.cache.checkpoint import Checkpoint
from genbounds.cache.job import Job
from genbounds.data.designs import assign
from genbounds.data.pool import random_order
from genbounds.models.build import build_model
from genbounds.stages.opening import open_pool
from genbounds.training.langevin import Trajectory
from genbounds.training.loop import run, to_arrays
from genbounds.training.sgd import Descent


def train(job: Job, device: torch.device) -> None:
    """Divergence is an outcome, not a failure: one failed job would block every figure."""
    cell, pool, checkpoint = job.settings, open_pool(job.input("data").path), Checkpoint(job)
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


def langevin(job: Job, device: torch.device) -> None:
    settings, pool, checkpoint = job.settings, open_pool(job.input("data").path), Checkpoint(job)
    inner, outer = divmod(job.part, job.settings.INNER_STRIDE)
    indices = random_order(len(pool.y_train), settings.seed, "sample", outer)[: settings.n]
    model = build_model(settings, pool.shape, pool.classes, job.files.get("model")).to(device)
    data = pool.training(indices, settings, device), pool.held_out(settings, device)
    trajectory = Trajectory(model, *data, settings, outer, inner)
    curves = run(trajectory, checkpoint)
    job.write(
        curves=curves,
        pointwise=trajectory.pointwise.cpu().numpy(),
        indices=indices.numpy(),
        test_size=len(data[1].y),
        dimension=len(trajectory.weights.vector),
    )
    checkpoint.discard()
