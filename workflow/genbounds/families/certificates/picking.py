"""Pick-to-Learn (Paccagnan, Campi and Garatti 2023): a model trains only on mistakes that it picks.

Its certificate rests on one property. Given only the picks and the final mistakes, or any set
between those and the whole, it returns the same model, bit for bit. So nothing here may depend on
an example's position, on the number of examples, or on an example that is not picked.
"""

import hashlib
import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from genbounds.core.curvature.network import Network
from genbounds.core.data.groups import Members
from genbounds.core.data.inputs import check_one_shape, pieces, tensors_of
from genbounds.core.data.tensors import Examples
from genbounds.core.devices import bit_for_bit
from genbounds.core.predicting.networks import EVALUATION_BATCH
from genbounds.families.certificates.learner import Learner, check_distortion, mistakes
from genbounds.families.certificates.settings import Picking

SLICES = 10
"""Round t looks only at the examples whose keys lie in slice t mod 10 of their range."""
EMPTY = -1
DRAWN_AT_ONCE = 2**18


def example_keys(data: Examples, seed: int) -> list[bytes]:
    """A seeded hash of each example's inputs and label, which stays with it in any set."""
    check_one_shape(data.x)
    ((_, batch),) = pieces(data.x)
    tensors = [*tensors_of(batch), data.y]
    columns = [tensor.cpu().reshape(len(tensor), -1).contiguous() for tensor in tensors]
    rows = np.hstack([column.view(torch.uint8).numpy() for column in columns])
    salt = str(seed).encode()
    return [hashlib.sha256(salt + row.tobytes()).digest() for row in rows]


def slices_of(keys: Sequence[bytes]) -> list[list[int]]:
    """The positions of the keys in each slice, in the keys' order."""
    slices: list[list[int]] = [[] for _ in range(SLICES)]
    for position in sorted(range(len(keys)), key=keys.__getitem__):
        slices[int.from_bytes(keys[position][:4]) * SLICES >> 32].append(position)
    return slices


class Picker:
    """Each round picks the first mistakes in key order, then trains. The last one only trains."""

    def __init__(
        self, network: Network, data: Examples, settings: Picking, members: Members | None = None
    ) -> None:
        check_distortion(settings, data.x)
        self.network = network
        self.data = data
        self.settings = settings
        self.rounds = settings.rounds + 1
        self._learner = Learner(network, settings, members)
        self._picks = torch.full((settings.rounds, settings.picks), EMPTY)
        slices = slices_of(example_keys(data, settings.seed))
        self._slices = [torch.tensor(positions, dtype=torch.long) for positions in slices]

    def state(self) -> dict[str, Tensor]:
        return self._learner.state() | {"picks": self._picks}

    @property
    def picks(self) -> Tensor:
        """In the order in which they were picked."""
        return self._picks[self._picks != EMPTY]

    def advance(self, index: int) -> dict[str, float]:
        with bit_for_bit(self.network.device):
            return self._round(index)

    def compression_set(self) -> Tensor:
        """The picks, then the model's mistakes among the other examples."""
        is_wrong = mistakes(self.network, self.data)
        is_wrong[self.picks] = False
        return torch.cat([self.picks, is_wrong.nonzero()[:, 0]])

    def _round(self, index: int) -> dict[str, float]:
        settings = self.settings
        is_last = index == settings.rounds
        if not is_last:
            found = self._first_mistakes(self._slices[index % SLICES])
            self._picks[index, : len(found)] = found
        picks = self.picks
        if not len(picks):
            return {"loss": 0.0, "picks": 0}
        generator = self._learner.generator("round", index)
        steps = settings.final_steps if is_last else settings.steps
        # The batches have the generator's first numbers, and all else follows them.
        batches = self._batches(picks, steps, generator.clone_state())
        for _ in self._batches(picks, steps, generator):
            pass
        each = itertools.chain.from_iterable(batches)
        return {"loss": self._learner.train(self.data, each, steps, generator), "picks": len(picks)}

    def _batches(self, picks: Tensor, steps: int, generator: torch.Generator) -> Iterator[Tensor]:
        """Draws a few of them at a time, each as a row."""
        at_once = max(1, DRAWN_AT_ONCE // self.settings.batch_size)
        for start in range(0, steps, at_once):
            shape = (min(at_once, steps - start), self.settings.batch_size)
            yield picks[torch.randint(len(picks), shape, generator=generator)]

    def _first_mistakes(self, candidates: Tensor) -> Tensor:
        unpicked = candidates[~torch.isin(candidates, self.picks)]
        found = unpicked[:0]
        for start in range(0, len(unpicked), EVALUATION_BATCH):
            rows = unpicked[start : start + EVALUATION_BATCH]
            found = torch.cat([found, rows[mistakes(self.network, self.data.rows(rows))]])
            if len(found) >= self.settings.picks:
                break
        return found[: self.settings.picks]
