"""One split's training, an epoch to a round.

The mean loss and accuracy over the batches of an epoch.

The user's trackers, which see every step of a training.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from genbounds.core.criteria.base import Criterion
from genbounds.core.criteria.user_criterion import job_criterion
from genbounds.core.data.augmentation import apply_crops, draw_crops
from genbounds.core.data.examples import Examples
from genbounds.core.data.groups import Members
from genbounds.core.data.labels import LEFT_OUT
from genbounds.core.data.pool import known_count
from genbounds.core.devices import seed_global_generators
from genbounds.core.digest import subseed
from genbounds.core.errors import InputError
from genbounds.core.models.calling import in_training_mode
from genbounds.core.models.weights import Beginning
from genbounds.core.settings.training import TORCH_OPTIM, TRACKER, Training
from genbounds.core.training import steps
from genbounds.core.training.object_state import ObjectState
from genbounds.core.training.recorder import Sketch
from genbounds.core.training.steps import schedule_of
from genbounds.core.training.user_optimizer import OwnStep, TorchOptimizer
from genbounds.core.user_code import UserCode

MOST_KEPT = 2**22
"""Outputs are scored many batches at a time, which is faster, but no more than so many numbers."""

NO_FILES: Mapping[str, UserCode] = {}


class Tally:
    def __init__(self, criterion: Criterion, labels: Tensor) -> None:
        """The labels are in the order in which their outputs will come."""
        self._criterion = criterion
        self._labels = labels
        self._added = 0
        self._kept: list[Tensor] = []
        self.means: dict[str, float] = defaultdict(float)
        """Complete once every example has been added."""

    def add(self, outputs: Tensor) -> None:
        self._kept.append(outputs)
        self._added += len(outputs)
        if self._added == len(self._labels) or len(self._kept) * outputs.numel() > MOST_KEPT:
            self._score(torch.cat(self._kept).float())
            self._kept.clear()

    def _score(self, outputs: Tensor) -> None:
        labels = self._labels[self._added - len(outputs) : self._added]
        share = len(outputs) / len(self._labels)
        self.means["loss"] += share * self._criterion.mean(outputs, labels).item()
        if (hits := self._criterion.hits(outputs, labels)) is not None:
            counted = hits[labels.reshape(-1) != LEFT_OUT]
            self.means["accuracy"] += share * counted.float().mean().item()


class Trackers:
    """`make(settings)` gives an object with `step(weights, gradient, lr)` and `result()`."""

    def __init__(self, settings: Training, files: Mapping[str, UserCode]) -> None:
        self._files = {name: files[TRACKER + name] for name in settings.trackers}
        self.objects = {name: make(settings) for name, make in self._files.items()}
        for name, tracker in self.objects.items():
            if not all(callable(getattr(tracker, method, None)) for method in ("step", "result")):
                raise InputError(
                    f"{self._files[name]} must return an object with the methods "
                    "step(weights, gradient, lr) and result()"
                )

    def step(self, weights: Tensor, gradient: Tensor, lr: float) -> None:
        """Each gets copies, to keep or to change."""
        for name, tracker in self.objects.items():
            with self._files[name].reraise_as_user_error():
                tracker.step(weights.clone(), gradient.clone(), lr)

    def results(self) -> dict[str, Any]:
        results = {}
        for name, tracker in self.objects.items():
            with self._files[name].reraise_as_user_error():
                results[name] = _storable(tracker.result())
        return results

    def numbers(self) -> dict[str, float]:
        """The results that are single numbers, as `tracker` or `tracker.entry`."""
        flat: dict[str, Any] = {}
        for name, result in self.results().items():
            entries = result if isinstance(result, dict) else {"": result}
            flat |= {f"{name}.{entry}".rstrip("."): value for entry, value in entries.items()}
        return {name: value for name, value in flat.items() if isinstance(value, int | float)}


def _storable(result: Any) -> Any:
    if isinstance(result, Mapping):
        return {str(name): _storable(value) for name, value in result.items()}
    if isinstance(result, list | tuple):
        result = [_storable(item) for item in result]
    array = np.array(
        result.detach().cpu().double().numpy() if isinstance(result, Tensor) else result
    )
    if array.dtype.kind not in "biuf":
        raise TypeError(
            f"result() must give numbers, arrays or a dictionary of them: {result!r:.60}"
        )
    return array if array.ndim else array.item()


class Trainer:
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

    def attachments(self) -> tuple[list[Any], ObjectState]:
        """What else a checkpoint must hold, and what saves it."""
        optimizer = self.step.optimizer if isinstance(self.step, OwnStep) else None
        objects = [optimizer, self.trackers.objects, self.snapshots]
        if self._is_own_model:
            objects.append(self.model)
        return objects, ObjectState(self.step.weights.parameters)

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
