"""The job that makes one run of Langevin dynamics."""

from collections.abc import Sequence

import torch

from genbounds.core.data.pool import random_order
from genbounds.core.training.loop import run
from genbounds.engine.cache.checkpoint import Checkpoint
from genbounds.engine.cache.job import Job
from genbounds.engine.stages.checks import try_example_gradients, try_models
from genbounds.engine.stages.load_artifacts import initial_model, load_pool
from genbounds.families.sgld.dynamics import Trajectory, slot_count


def langevin(job: Job, device: torch.device) -> None:
    settings = job.settings
    pool = load_pool(job.input("data").path)
    checkpoint = Checkpoint(job)
    inner, outer = divmod(job.part, job.settings.INNER_STRIDE)
    order = random_order(len(pool.y_train), settings.seed, "sample", outer)
    indices = order[: settings.n]
    model = initial_model(settings, pool, job.files).to(device)
    train = pool.training(indices, settings, device)
    test = pool.held_out(settings, device)
    candidates = None
    if settings.batch == settings.n:  # from the rest of the training set, if that has enough
        count = slot_count(settings.n)
        spare = order[settings.n :][:count]
        has_enough = len(spare) == count
        candidates = (
            pool.training(spare, settings, device) if has_enough else test.rows(slice(count))
        )
    trajectory = Trajectory(model, train, test, settings, outer, inner, candidates)
    curves = run(trajectory, checkpoint)
    job.write(
        curves=curves,
        pointwise=trajectory.pointwise.cpu().numpy(),
        slot_sums=trajectory.slot_sums.cpu().numpy(),
        indices=indices.numpy(),
        test_size=len(test.y),
        dimension=len(trajectory.weights.vector),
    )
    checkpoint.discard()


def check_runs(jobs: Sequence[Job], device: torch.device) -> None:
    try_models(jobs, device, try_example_gradients)
