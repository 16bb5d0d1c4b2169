"""Trains one split's model epoch by epoch, and measures it along the way."""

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
from genbounds.core.data.labels import IGNORE_INDEX
from genbounds.core.data.pool import known_count
from genbounds.core.devices import fastest_products, seed_global_generators
from genbounds.core.digest import subseed
from genbounds.core.errors import InputError
from genbounds.core.models.calling import in_training_mode
from genbounds.core.models.weights import InitialChecksums
from genbounds.core.settings.training import TORCH_OPTIM, TRACKER, Training
from genbounds.core.training import steps
from genbounds.core.training.object_state import ObjectState
from genbounds.core.training.recorder import Sketch
from genbounds.core.training.steps import schedule_of
from genbounds.core.training.user_optimizer import TorchOptimizer, UserOptimizerStep
from genbounds.core.user_code import UserCode

MAX_PENDING_NUMBERS = 2**22
"""How many numbers of outputs may wait to be scored. Scoring many batches at once is faster."""
NO_FILES: Mapping[str, UserCode] = {}


class Trainer:
    """One split's training, which `loop.run` advances by an epoch in each round.

    With `members`, each epoch replaces every example by a random member of its group.
    """

    def __init__(
        self,
        model: nn.Module,
        data: Examples,
        settings: Training,
        split: int,
        files: Mapping[str, UserCode] = NO_FILES,
        members: Members | None = None,
    ) -> None:
        self.members = members
        self._is_user_model = "model" in files
        self.model = in_training_mode(model)
        self._frozen = InitialChecksums.of_frozen(model)
        self.data = data
        self.settings = settings
        self.split = split
        self.rounds = settings.epochs
        self.steps_per_epoch = math.ceil(len(data.y) / settings.batch_size)
        self.steps = self.rounds * self.steps_per_epoch
        self._schedule = schedule_of(settings, self.steps_per_epoch, files.get("schedule"))
        self.criterion = job_criterion(settings, files)
        seed_global_generators(subseed(settings.seed, "start", split), data.y.device)
        self.step = self._make_step(files.get("optimizer"))
        self.trackers = Trackers(settings, files)
        if settings.trackers:
            self.step.observer = self.trackers.step
        self.snapshots: dict[int, dict[str, Any]] = {}
        self.sketch = Sketch(self.step.weights.parameters, settings.seed)

    def state(self) -> dict[str, Tensor]:
        model = {f"model.{name}": tensor for name, tensor in self.model.state_dict().items()}
        return model | self.step.state() | {"sketch": self.sketch.table}

    def attachments(self) -> tuple[list[Any], ObjectState]:
        """Return what a checkpoint holds besides `state`, and what saves it."""
        optimizer = self.step.optimizer if isinstance(self.step, UserOptimizerStep) else None
        objects = [optimizer, self.trackers.objects, self.snapshots]
        if self._is_user_model:
            objects.append(self.model)
        return objects, ObjectState(self.step.weights.parameters)

    def record(self) -> dict[str, Any]:
        """Copy the model, the sketch and the trackers' results into arrays that will not change.

        Frozen weights are left out, since building the model gives them again.
        """
        tensors = {
            "sketch": self.sketch.table,
            "state": self._frozen.changed(self.model.state_dict()),
        }
        arrays = pytree.tree_map_only(Tensor, _read_only_copy, tensors)
        return arrays | {"tracked": self.trackers.results()}

    def learning_rate(self, t: int) -> float:
        return self._schedule(t)

    def advance(self, index: int) -> dict[str, float]:
        """Train one epoch. The loss and accuracy are running means over its (augmented) batches."""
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
        metrics = EpochMetrics(self.criterion, labels)
        batches = zip(
            order.split(settings.batch_size), labels.split(settings.batch_size), strict=True
        )
        with fastest_products(self.model, settings.batch_size):
            for t, (rows, batch_labels) in enumerate(batches, index * self.steps_per_epoch):
                inputs = x.index_select(0, rows)
                lr = self.learning_rate(t)
                if settings.augment:
                    inputs = apply_crops(inputs, crops[rows])
                metrics.add(self.step(inputs, batch_labels, t, lr))
                sampled = self.step.direction.take(self.sketch.indices(t))
                self.sketch.add(t, sampled, self.step.update_factor(lr))
        if index + 1 in (settings.snapshots or ()) and index + 1 < self.rounds:
            self.snapshots[index + 1] = self.record()
        return self.trackers.numbers() | metrics.means

    def _make_step(self, optimizer_code: UserCode | None) -> steps.Step:
        model = self.model
        settings = self.settings
        if settings.design == "twin":
            m = known_count(len(self.data.y))
            x, y = self.data
            self.data = Examples(x.clone(), y.clone())
            self.data.x[m:] = 0
            self.data.y[m:] = IGNORE_INDEX
            return steps.TwinStep(model, settings, self.data.rows(slice(m)))
        if settings.design == "prior":
            return steps.ClippedStep(model, settings)
        if optimizer_code:
            return UserOptimizerStep(model, settings, self.criterion, optimizer_code)
        if settings.optimizer.startswith(TORCH_OPTIM):
            return UserOptimizerStep(
                model, settings, self.criterion, TorchOptimizer(settings.optimizer)
            )
        if settings.optimizer == "adamw":
            return steps.AdamWStep(model, settings, self.criterion)
        if steps.DenseStep.fits(model, settings):
            return steps.DenseStep(model, settings)
        return steps.Step(model, settings, self.criterion)


def _read_only_copy(tensor: Tensor) -> np.ndarray:
    array = tensor.detach().to("cpu", copy=True).numpy()
    array.flags.writeable = False
    return array


class EpochMetrics:
    """An epoch's mean loss and accuracy. `means` is complete once every example has been added."""

    def __init__(self, criterion: Criterion, labels: Tensor) -> None:
        """Take the labels in the order in which their outputs will come."""
        self._criterion = criterion
        self._labels = labels
        self._added = 0
        self._pending: list[Tensor] = []
        self.means: dict[str, float] = defaultdict(float)

    def add(self, outputs: Tensor) -> None:
        self._pending.append(outputs)
        self._added += len(outputs)
        if (
            self._added == len(self._labels)
            or len(self._pending) * outputs.numel() > MAX_PENDING_NUMBERS
        ):
            self._score(torch.cat(self._pending).float())
            self._pending.clear()

    def _score(self, outputs: Tensor) -> None:
        labels = self._labels[self._added - len(outputs) : self._added]
        share = len(outputs) / len(self._labels)
        self.means["loss"] += share * self._criterion.mean(outputs, labels).item()
        if (hits := self._criterion.hits(outputs, labels)) is not None:
            counted = hits[labels.reshape(-1) != IGNORE_INDEX]
            self.means["accuracy"] += share * counted.float().mean().item()


class Trackers:
    """The user's trackers, each built by `make(settings)`, which see every step of a training."""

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
        """Pass each tracker its own copies, which it may keep or change."""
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
        """Return the results that are single numbers, named `tracker` or `tracker.entry`."""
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
