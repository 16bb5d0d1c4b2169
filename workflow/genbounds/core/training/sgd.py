"""One split's training, an epoch to a round."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from genbounds.core.criteria.choosing import job_criterion
from genbounds.core.data.augmentation import apply_crops, draw_crops
from genbounds.core.data.designs import known_count
from genbounds.core.data.groups import Members
from genbounds.core.data.labels import LEFT_OUT
from genbounds.core.data.tensors import Examples
from genbounds.core.devices import seed_global_generators
from genbounds.core.digest import subseed
from genbounds.core.models.calling import in_training_mode
from genbounds.core.models.unchanged import Beginning
from genbounds.core.settings.training import TORCH_OPTIM, Training
from genbounds.core.training import steps
from genbounds.core.training.memory import Memory
from genbounds.core.training.own_optimizer import OwnStep, TorchOptimizer
from genbounds.core.training.schedules import schedule_of
from genbounds.core.training.sketch import Sketch
from genbounds.core.training.tally import Tally
from genbounds.core.training.trackers import Trackers
from genbounds.core.user_code import UserCode

NO_FILES: Mapping[str, UserCode] = {}


class Descent:
    def __init__(
        self,
        model: nn.Module,
        data: Examples,
        settings: Training,
        split: int,
        files: Mapping[str, UserCode] = NO_FILES,
        members: Members | None = None,
    ) -> None:
        """With `members`, each epoch puts a random one of its group in each example's place."""
        self.members = members
        self._is_own_model = "model" in files
        self.model = in_training_mode(model)
        self._frozen = Beginning.of_frozen(model)
        self.data = data
        self.settings = settings
        self.split = split
        self.rounds = settings.epochs
        self.steps_per_epoch = math.ceil(len(data.y) / settings.batch_size)
        self.steps = self.rounds * self.steps_per_epoch
        self._rate = schedule_of(settings, self.steps_per_epoch, files.get("schedule"))
        self.criterion = job_criterion(settings, files)
        seed_global_generators(subseed(settings.seed, "start", split), data.y.device)
        self.step = self._step(files.get("optimizer"))
        self.trackers = Trackers(settings, files)
        if settings.trackers:
            self.step.observer = self.trackers.step
        self.snapshots: dict[int, dict[str, Any]] = {}
        self.sketch = Sketch(self.step.weights.parameters, settings.seed)

    def state(self) -> dict[str, Tensor]:
        model = {f"model.{name}": tensor for name, tensor in self.model.state_dict().items()}
        return model | self.step.state() | {"sketch": self.sketch.table}

    def attachments(self) -> tuple[list[Any], Memory]:
        """What else a checkpoint must hold, and what saves it."""
        optimizer = self.step.optimizer if isinstance(self.step, OwnStep) else None
        objects = [optimizer, self.trackers.objects, self.snapshots]
        if self._is_own_model:
            objects.append(self.model)
        return objects, Memory(self.step.weights.parameters)

    def record(self) -> dict[str, Any]:
        """The model and what has been gathered so far, as arrays that nothing will change.

        Frozen weights are left out, since building the model gives them again.
        """
        tensors = {
            "sketch": self.sketch.table,
            "state": self._frozen.changed(self.model.state_dict()),
        }
        arrays = pytree.tree_map_only(Tensor, _fixed_copy, tensors)
        return arrays | {"tracked": self.trackers.results()}

    def learning_rate(self, t: int) -> float:
        return self._rate(t)

    def advance(self, index: int) -> dict[str, float]:
        """The loss and accuracy are running means over the epoch's (augmented) batches."""
        settings = self.settings
        seed = subseed(settings.seed, "epoch", self.split, settings.index, index)
        generator = torch.Generator().manual_seed(seed)
        x, y = self.data
        if self.members:
            x, y = self.members.draw(torch.arange(len(y)), generator)
        seed_global_generators(seed + 1, x.device)
        order = torch.randperm(len(y), generator=generator).to(x.device)
        if settings.augment:
            crops = draw_crops(len(y), x.shape[2], x.shape[3], generator).to(x.device)
        labels = y[order]
        tally = Tally(self.criterion, labels)
        batches = zip(
            order.split(settings.batch_size), labels.split(settings.batch_size), strict=True
        )
        for t, (rows, batch_labels) in enumerate(batches, index * self.steps_per_epoch):
            inputs = x.index_select(0, rows)
            lr = self.learning_rate(t)
            if settings.augment:
                inputs = apply_crops(inputs, crops[rows])
            tally.add(self.step(inputs, batch_labels, t, lr))
            sampled = self.step.direction.take(self.sketch.indices(t))
            self.sketch.add(t, sampled, self.step.update_factor(lr))
        if index + 1 in (settings.snapshots or ()) and index + 1 < self.rounds:
            self.snapshots[index + 1] = self.record()
        return self.trackers.numbers() | tally.means

    def _step(self, own_optimizer: UserCode | None) -> steps.Step:
        model = self.model
        settings = self.settings
        if settings.design == "twin":
            m = known_count(len(self.data.y))
            x, y = self.data
            self.data = Examples(x.clone(), y.clone())
            self.data.x[m:] = 0
            self.data.y[m:] = LEFT_OUT
            return steps.TwinStep(model, settings, self.data.rows(slice(m)))
        if settings.design == "prior":
            return steps.ClippedStep(model, settings)
        if own_optimizer:
            return OwnStep(model, settings, self.criterion, own_optimizer)
        if settings.optimizer.startswith(TORCH_OPTIM):
            return OwnStep(model, settings, self.criterion, TorchOptimizer(settings.optimizer))
        if settings.optimizer == "adamw":
            return steps.AdamWStep(model, settings, self.criterion)
        if steps.DenseStep.fits(model, settings):
            return steps.DenseStep(model, settings)
        return steps.Step(model, settings, self.criterion)


def _fixed_copy(tensor: Tensor) -> np.ndarray:
    array = tensor.detach().to("cpu", copy=True).numpy()
    array.flags.writeable = False
    return array
