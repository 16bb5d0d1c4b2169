"""A random linear sketch of a run's updates, for Proposition 1.

Its Σ_t Var(W_t − W_{t−1}) is a variance across runs at every step, yet the runs are separate jobs.
Runs that share a seed apply the same sketch, which keeps squared distances in expectation: at each
step it takes fresh coordinates of every parameter tensor, scales them by √(size / COORDINATES),
gives them random signs and adds them to one of ROWS rows.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from genbounds.digest import subseed
from genbounds.errors import InputError
from genbounds.models.weights import weights_of

ROWS = 64
COORDINATES = 128


class Sketch:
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
        """The coordinates of the flat weights that a step samples."""
        if step // ROWS != self._block:
            self._draw(step // ROWS)
        return self._indices[step % ROWS]

    def add(self, step: int, sampled: Tensor, scale: float = 1.0) -> None:
        """Adds scale × the update's values at `indices(step)`."""
        self._rows[step % ROWS].addcmul_(sampled, self._gains[step % ROWS], value=scale)

    def _draw(self, block: int) -> None:
        generator = torch.Generator().manual_seed(subseed(self.seed, "sketch", block))
        bits = torch.randint(2**62, self.table.shape, generator=generator)
        gains = (2 * (bits & 1) - 1) * (self.sizes / COORDINATES).sqrt()
        self._indices = (self.offsets + (bits >> 1) % self.sizes).to(self.table.device).unbind()
        self._gains = gains.to(self.table).unbind()
        self._block = block


class UpdateRecorder:
    """Sketches a model's updates in your own training loop, for `estimate_bounds`.

    Create one per model, once it is on its device, and call `step` after each `optimizer.step()`.
    """

    def __init__(self, model: nn.Module, seed: int = 0) -> None:
        self._weights = weights_of(model)
        self._sketch = Sketch(self._weights, seed)
        self._offsets = self._sketch.offsets.to(self._weights[0].device)
        self.steps = 0
        self._before = self._sample()

    def step(self) -> None:
        self._sketch.add(self.steps, self._sample() - self._before)
        self.steps += 1
        self._before = self._sample()

    @staticmethod
    def variance(recorders: Sequence["UpdateRecorder"]) -> float:
        """Σ_t Var(W_t − W_{t−1}) across the recorded runs: the `update_variance`."""
        kinds = {(r.steps, r._sketch.seed, *r._sketch.sizes.tolist()) for r in recorders}
        if len(recorders) < 2 or len(kinds) > 1 or not recorders[0].steps:
            raise InputError(
                "a variance needs at least 2 recorders with one seed, models of one shape and "
                f"the same number of steps; their steps are {[r.steps for r in recorders]}"
            )
        tables = torch.stack([recorder._sketch.table.cpu().double() for recorder in recorders])
        return tables.var(0).sum().item()

    def _sample(self) -> Tensor:
        indices = (self._sketch.indices(self.steps) - self._offsets).split(COORDINATES)
        pairs = zip(self._weights, indices, strict=True)
        return torch.cat([weight.detach().take(index) for weight, index in pairs]).to(
            self._sketch.table
        )
