"""Records a run's updates as a random linear sketch, for Proposition 1.

That needs Σ_t Var(W_t − W_{t−1}), a variance across runs at every step, yet the runs are separate.
Runs that share a seed apply the same sketch, which keeps squared distances in expectation: at each
step it takes fresh coordinates of every parameter tensor, scales them by √(size / COORDINATES),
gives them random signs and adds them to one of ROWS rows.
"""

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.optimizer import (
    Optimizer,
    register_optimizer_step_post_hook,
    register_optimizer_step_pre_hook,
)
from torch.utils.hooks import RemovableHandle

from genbounds.core.digest import subseed
from genbounds.core.errors import InputError
from genbounds.core.models.weights import weights_of
from genbounds.core.settings.base import Seed, check

ROWS = 64
COORDINATES = 128


class Sketch:
    """The table of one run's sketched updates."""

    def __init__(self, weights: Sequence[Tensor], seed: int) -> None:
        self.seed = seed
        self.sizes = torch.tensor([w.numel() for w in weights]).repeat_interleave(COORDINATES)
        self.offsets = (self.sizes[::COORDINATES].cumsum(0)).repeat_interleave(
            COORDINATES
        ) - self.sizes
        dtype = torch.promote_types(weights[0].dtype, torch.float32)
        self.table = weights[0].new_zeros(ROWS, len(self.sizes), dtype=dtype)
        self._rows = self.table.unbind()
        self._block = -1

    def indices(self, step: int) -> Tensor:
        """Returns the coordinates of the flat weights that a step samples."""
        if step // ROWS != self._block:
            self._draw(step // ROWS)
        return self._indices[step % ROWS]

    def add(self, step: int, sampled: Tensor, scale: float = 1.0) -> None:
        """Adds scale × the update's values at `indices(step)`."""
        self.indices(step)  # a later step's block may have been drawn since
        self._rows[step % ROWS].addcmul_(sampled, self._gains[step % ROWS], value=scale)

    def _draw(self, block: int) -> None:
        generator = torch.Generator().manual_seed(subseed(self.seed, "sketch", block))
        bits = torch.randint(2**62, self.table.shape, generator=generator)
        gains = (2 * (bits & 1) - 1) * (self.sizes / COORDINATES).sqrt()
        self._indices = (self.offsets + (bits >> 1) % self.sizes).to(self.table.device).unbind()
        self._gains = gains.to(self.table).unbind()
        self._block = block


class UpdateRecorder:
    """Sketches a model's updates in your own training, for `estimate_bounds`.

    Create one for each model before it trains, and train inside its `with` block. It then records
    every step of any torch optimiser that holds the model's weights, also within Lightning or
    Hugging Face's Trainer. Optimisers that hold different weights make one step together, and
    layers may be unfrozen on the way. Pass them all as `recorders`. If you change the weights
    without an optimiser, leave the `with` out, and call `step` after each update.

    Args:
        model: the model that is about to train.
        seed: chooses the coordinates of the updates that are kept. All recorders need the same.

    Example:
        >>> import torch, genbounds
        >>> model = torch.nn.Linear(5, 2)
        >>> optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
        >>> with genbounds.UpdateRecorder(model) as recorder:
        ...     model(torch.randn(8, 5)).square().mean().backward()
        ...     optimizer.step()
        >>> recorder.steps
        1
    """

    def __init__(self, model: nn.Module, seed: int = 0) -> None:
        weights_of(model)  # which refuses a frozen one
        self._parameters = _parameters_of(model)
        """The frozen ones too, since a trainer may unfreeze them."""
        self._is_trained = torch.zeros(len(self._parameters), dtype=torch.bool)
        self._sketch = Sketch(self._parameters, check(Seed, seed, "seed"))
        self._offsets = self._sketch.offsets.to(self._parameters[0].device)
        self._hooks: list[RemovableHandle] = []
        self._follows_optimizers = False
        self._depth = 0
        self._recorded = 0
        self._stepped: set[int] = set()
        """The weights that optimisers have stepped in the update that is not yet recorded."""
        self._start = self._before = self._sample(self._parameters, 0)
        self._sample_weights()

    @property
    def steps(self) -> int:
        """The number of updates so far."""
        return self._recorded + bool(self._stepped)

    def __enter__(self) -> Self:
        if self._hooks:
            raise InputError("this recorder is in a with block already")
        self._depth = 0
        self._follows_optimizers = True
        self._hooks = [
            register_optimizer_step_pre_hook(partial(self._follow, 1)),
            register_optimizer_step_post_hook(partial(self._follow, -1)),
        ]
        return self

    def __exit__(self, failure: type | None, *details: object) -> None:
        """Stops recording. A later change, such as going back to the best weights, is a step."""
        while self._hooks:
            self._hooks.pop().remove()
        if self._stepped:
            self._record()
        if failure is None and not self.steps:
            raise InputError(
                "the recorder saw no step of an optimiser that holds this model's weights. Train "
                "this very model, in this process, inside the with block"
            )
        has_moved = self._sample(self._parameters, self.steps) != self._before
        if failure is None and has_moved.cpu()[self._trained_columns()].any():
            self.step()

    def step(self) -> None:
        """Records how the weights have changed since the last call. Not for a `with` block."""
        if self._hooks:
            raise InputError("inside its with block, a recorder steps by itself; remove this call")
        self._sample_weights()
        self._record()

    def _follow(self, change: int, optimizer: Optimizer, *arguments: object) -> None:
        """Notes that an optimiser's step begins (`change` is 1) or ends (−1).

        Optimisers that hold different weights make one update together. One optimiser may step
        another, as SAM does, and only the outermost step counts.
        """
        held = {id(weight) for group in optimizer.param_groups for weight in group["params"]}
        if not (ours := held.intersection(map(id, self._parameters))):
            return
        if change > 0 and not self._depth and ours & self._stepped:
            self._record()
        self._depth += change
        if not self._depth:
            self._stepped |= ours
            self._sample_weights()

    def _sample_weights(self) -> None:
        """Samples the weights as the end of this update, and as the start of the next."""
        self._is_trained |= torch.tensor([one.requires_grad for one in self._parameters])
        self._after = [self._sample(self._parameters, self._recorded + i) for i in (0, 1)]

    def _record(self) -> None:
        self._sketch.add(self._recorded, self._after[0] - self._before)
        self._recorded += 1
        self._before = self._after[1]
        self._stepped = set()

    @staticmethod
    def variance(recorders: Sequence["UpdateRecorder"]) -> float:
        """Returns Σ_t Var(W_t − W_{t−1}) across the recorded runs: the `update_variance`."""
        return _tables(recorders).var(0).sum().item()

    def _sample(self, parameters: Sequence[Tensor], step: int) -> Tensor:
        indices = (self._sketch.indices(step) - self._offsets).split(COORDINATES)
        pairs = zip(parameters, indices, strict=True)
        sampled = [one.detach().take(index.to(one.device)) for one, index in pairs]
        return torch.cat(sampled).to(self._sketch.table)

    def _trained_columns(self) -> Tensor:
        return self._is_trained.repeat_interleave(COORDINATES)

    def _ends_at(self, model: nn.Module) -> bool:
        """Whether the last recorded weights are the model's, perhaps in another precision."""
        parameters = _parameters_of(model)
        if [w.shape for w in parameters] != [w.shape for w in self._parameters]:
            return False
        both = (*weights_of(model), *itertools.compress(self._parameters, self._is_trained))
        precision = max(torch.finfo(w.dtype).eps for w in both)
        ours, theirs = (
            one.cpu()[self._trained_columns()]
            for one in (self._before, self._sample(parameters, self.steps))
        )
        return bool((theirs - ours).abs().max() <= precision * ours.abs().max())


def _parameters_of(model: nn.Module) -> list[nn.Parameter]:
    return [one for one in model.parameters() if one.is_floating_point() and one.numel()]


def update_deviations(
    recorders: Sequence[UpdateRecorder], models: Sequence[nn.Module]
) -> np.ndarray:
    """Returns the squared distance of each model's updates from the other models' mean."""
    tables = _tables(recorders)
    k = len(tables)
    if k != len(models):
        raise InputError(f"there are {k} recorders for {len(models)} models; give one for each")
    for i, (recorder, model) in enumerate(zip(recorders, models, strict=True)):
        is_moved = recorder._start.cpu() != recorders[0]._start.cpu()
        if is_moved[recorder._trained_columns()].any():
            raise InputError(
                f"recorders[{i}] and recorders[0] began at different weights; train copies of one "
                "model, and create each recorder before the first step"
            )
        if not recorder._ends_at(model):
            raise InputError(
                f"the last weights that recorders[{i}] saw are not those of models[{i}]; give "
                "each model once and both lists in the same order, and change the weights only "
                "inside the recorder's with block, or call its step after every change"
            )
    return ((tables - tables.mean(0)) * k / (k - 1)).square().sum((1, 2)).numpy()


def _tables(recorders: Sequence[UpdateRecorder]) -> Tensor:
    if not isinstance(recorders, Sequence) or any(
        not isinstance(recorder, UpdateRecorder) for recorder in recorders
    ):
        raise InputError("recorders must be a list with an UpdateRecorder for each model")
    if recorders and not any(recorder.steps for recorder in recorders):
        raise InputError(
            "the recorders saw no steps; train each model inside `with UpdateRecorder(model)`"
        )
    # A training that stopped early goes on with updates of zero. Calls of `step` must agree.
    kinds = {
        (r._follows_optimizers or r.steps, r._sketch.seed, *r._sketch.sizes.tolist())
        for r in recorders
    }
    if len(recorders) < 2 or len(kinds) > 1:
        raise InputError(
            "a variance needs at least 2 recorders with one seed, models of one shape and "
            f"the same number of steps; their steps are {[r.steps for r in recorders]}"
        )
    is_trained = torch.stack([recorder._trained_columns() for recorder in recorders]).any(0)
    return torch.stack([one._sketch.table.cpu().double()[:, is_trained] for one in recorders])
