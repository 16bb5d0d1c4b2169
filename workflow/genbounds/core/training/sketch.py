"""A random linear sketch of a run's updates, for Proposition 1.

Its Σ_t Var(W_t − W_{t−1}) is a variance across runs at every step, yet the runs are separate jobs.
Runs that share a seed apply the same sketch, which keeps squared distances in expectation: at each
step it takes fresh coordinates of every parameter tensor, scales them by √(size / COORDINATES),
gives them random signs and adds them to one of ROWS rows.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from genbounds.core.digest import subseed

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
        self.indices(step)  # a later step's block may have been drawn since
        self._rows[step % ROWS].addcmul_(sampled, self._gains[step % ROWS], value=scale)

    def _draw(self, block: int) -> None:
        generator = torch.Generator().manual_seed(subseed(self.seed, "sketch", block))
        bits = torch.randint(2**62, self.table.shape, generator=generator)
        gains = (2 * (bits & 1) - 1) * (self.sizes / COORDINATES).sqrt()
        self._indices = (self.offsets + (bits >> 1) % self.sizes).to(self.table.device).unbind()
        self._gains = gains.to(self.table).unbind()
        self._block = block
