"""The job that trains on a few masks of one supersample, and records what each run predicts."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from genbounds.core.criteria.built_in import class_logits
from genbounds.core.curvature.checks.outputs import evaluating
from genbounds.core.data.pool import random_order
from genbounds.core.digest import subseed
from genbounds.core.errors import InputError
from genbounds.core.models.calling import forward
from genbounds.core.training.loop import run
from genbounds.core.training.object_state import ObjectState
from genbounds.core.training.trainer import Trainer
from genbounds.engine.cache.checkpoint import Checkpoint
from genbounds.engine.cache.job import Job
from genbounds.engine.stages.checks import check_trainings
from genbounds.engine.stages.load_artifacts import initial_model, load_pool
from genbounds.families.cmi.plan import MASKS_PER_JOB, SUPERSAMPLE_STRIDE

EXAMPLES_PER_ROUND = 20_000
"""The least work in a round. Tiny epochs share one, since each round prepares a checkpoint."""
EVALUATION_BATCH = 256


def supersample(job: Job, device: torch.device) -> None:
    checkpoint = Checkpoint(job)
    runs = MaskedRuns(job, device)
    run(runs, checkpoint)
    job.write(
        masks=runs.masks.byte().numpy(),
        labels=runs.data.y.view(-1, 2).cpu().numpy(),
        epochs=runs.recorded_epochs,
        predictions=runs.predictions.numpy(),
        diverged=runs.diverged.numpy(),
    )
    checkpoint.discard()


def check_runs(jobs: Sequence[Job], device: torch.device) -> None:
    for job in jobs:
        if not load_pool(job.input("data").path).has_classes:
            raise InputError(
                f"cmi: needs classes, one for each example, which {job.settings.dataset} lacks"
            )
    check_trainings(jobs, device)


class MaskedRuns:
    """A job's trainings, one after another, all from the same start and random numbers."""

    def __init__(self, job: Job, device: torch.device) -> None:
        settings = job.settings
        number, block = divmod(job.part, SUPERSAMPLE_STRIDE)
        pool = load_pool(job.input("data").path)
        order = random_order(len(pool.y_train), settings.seed, "supersample", number)
        self._rows = order[: 2 * settings.n]
        self.data = pool.training(self._rows, settings, device)
        runs = range(block * MASKS_PER_JOB, (block + 1) * MASKS_PER_JOB)
        self.masks = torch.stack([_mask(settings.n, settings.seed, number, one) for one in runs])
        self.recorded_epochs = sorted({*(settings.snapshots or ()), settings.epochs})
        shape = (len(self.recorded_epochs), MASKS_PER_JOB, settings.n, 2)
        self.predictions = torch.zeros(shape, dtype=torch.int32)
        self.diverged = torch.zeros(MASKS_PER_JOB, dtype=torch.bool)
        self._job = job
        self._pool = pool
        self._device = device
        self._epoch_blocks = torch.arange(settings.epochs).split(
            math.ceil(EXAMPLES_PER_ROUND / settings.n)
        )
        self.rounds = MASKS_PER_JOB * len(self._epoch_blocks)
        self._trainer = self._new_trainer()

    def state(self) -> dict[str, Tensor]:
        return self._trainer.state() | {"predictions": self.predictions, "diverged": self.diverged}

    def attachments(self) -> tuple[list[Any], ObjectState]:
        return self._trainer.attachments()

    def advance(self, index: int) -> dict[str, float]:
        """Trains one block of epochs. A run that diverges is still a learner, and counts."""
        position, epoch_block = divmod(index, len(self._epoch_blocks))
        if index and not epoch_block:
            self._trainer = self._new_trainer()
        selected = 2 * torch.arange(self.masks.shape[1]) + self.masks[position]
        self._trainer.data = self.data.rows(selected)
        self._trainer.members = self._pool.members(
            self._rows[selected], self._job.settings, self._device
        )
        for epoch in self._epoch_blocks[epoch_block].tolist():
            loss = self._trainer.advance(epoch)["loss"]
            if epoch + 1 in self.recorded_epochs:
                self.predictions[self.recorded_epochs.index(epoch + 1), position] = self._predict()
        self.diverged[position] = not math.isfinite(loss)
        return {"loss": loss if math.isfinite(loss) else 0.0}

    def _new_trainer(self) -> Trainer:
        job = self._job
        settings = job.settings.model_copy(update={"snapshots": None})
        model = initial_model(settings, self._pool, job.files).to(self._device)
        return Trainer(model, self.data.rows(slice(settings.n)), settings, 0, job.files)

    @torch.no_grad()
    def _predict(self) -> Tensor:
        model = self._trainer.model
        with evaluating(model):
            outputs = torch.cat([forward(model, x) for x in self.data.x.split(EVALUATION_BATCH)])
        return class_logits(outputs).argmax(1).view(-1, 2).cpu()


def _mask(n: int, seed: int, supersample_number: int, run_number: int) -> Tensor:
    generator = torch.Generator().manual_seed(subseed(seed, "mask", supersample_number, run_number))
    return torch.randint(2, (n,), generator=generator)
