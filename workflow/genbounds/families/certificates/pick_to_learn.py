"""Pick-to-Learn (Paccagnan, Campi and Garatti 2023): a model trains only on mistakes that it picks.

Its certificate rests on one property. Given only the picks and the final mistakes, or any set
between those and the whole, it returns the same model, bit for bit. So nothing here may depend on
an example's position, on the number of examples, or on an example that is not picked.
"""

import hashlib
import itertools
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from genbounds.core.curvature.network import Network
from genbounds.core.data.examples import Examples
from genbounds.core.data.groups import Members
from genbounds.core.data.inputs import check_one_shape, pieces, tensors_of
from genbounds.core.data.rows import Rows
from genbounds.core.data.sample import Sample
from genbounds.core.devices import bit_for_bit
from genbounds.core.errors import InputError
from genbounds.core.predicting.learners import (
    checked_predictions,
    differ,
    fitted,
    fitted_to_some_classes,
    predicted,
)
from genbounds.core.predicting.networks import EVALUATION_BATCH
from genbounds.core.progress import progress
from genbounds.families.certificates.learner import AdamTrainer, check_distortion, mistakes
from genbounds.families.certificates.settings import Picking

SLICES = 10
"""Round t looks only at the examples whose keys lie in slice t mod 10 of their range."""
EMPTY = -1
DRAWN_AT_ONCE = 2**18
PREDICTION_BATCH = 512


class Picker:
    """Runs Pick-to-Learn on a torch model.

    Each round picks the first mistakes in key order, and then trains. The last one only trains.
    """

    def __init__(
        self, network: Network, data: Examples, settings: Picking, members: Members | None = None
    ) -> None:
        check_distortion(settings, data.x)
        self.network = network
        self.data = data
        self.settings = settings
        self.rounds = settings.rounds + 1
        self._learner = AdamTrainer(network, settings, members)
        self._picks = torch.full((settings.rounds, settings.picks), EMPTY)
        slices = slices_of(example_keys(data, settings.seed))
        self._slices = [torch.tensor(positions, dtype=torch.long) for positions in slices]

    def state(self) -> dict[str, Tensor]:
        return self._learner.state() | {"picks": self._picks}

    @property
    def picks(self) -> Tensor:
        """The positions of the picked examples, in the order in which they were picked."""
        return self._picks[self._picks != EMPTY]

    def advance(self, index: int) -> dict[str, float]:
        with bit_for_bit(self.network.device):
            return self._round(index)

    def compression_set(self) -> Tensor:
        """Returns the picks, followed by the model's mistakes among the other examples."""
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
        """Draws batches of the picks, several at a time as the rows of a matrix."""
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


def example_keys(data: Examples, seed: int) -> list[bytes]:
    """Hashes each example's inputs and label with the seed. Its key is the same in any set."""
    check_one_shape(data.x)
    ((_, batch),) = pieces(data.x)
    tensors = [*tensors_of(batch), data.y]
    columns = [tensor.cpu().reshape(len(tensor), -1).contiguous() for tensor in tensors]
    rows = np.hstack([column.view(torch.uint8).numpy() for column in columns])
    salt = str(seed).encode()
    return [hashlib.sha256(salt + row.tobytes()).digest() for row in rows]


def slices_of(keys: Sequence[bytes]) -> list[list[int]]:
    """Splits the keys' positions into `SLICES` slices of the keys' range, each sorted by key."""
    slices: list[list[int]] = [[] for _ in range(SLICES)]
    for position in sorted(range(len(keys)), key=keys.__getitem__):
        slices[int.from_bytes(keys[position][:4]) * SLICES >> 32].append(position)
    return slices


class Outcome(NamedTuple):
    model: Any
    picks: list[int]
    mistakes: list[int]
    """The final mistakes among the units that were not picked."""


def pick_and_replay(learner: Any, sample: Sample, settings: Picking) -> Outcome:
    """Runs Pick-to-Learn on a learner with `fit` and `predict`, fitting it anew in each round.

    The compression set must give the same model as all the data. That depends on the learner, so it
    is tested by running again on the compression set alone.
    """
    refitter = _Refitter(learner, sample, settings)
    all_units = range(sample.size)
    with warnings.catch_warnings(action="ignore"):  # of fits to a handful of examples
        model, picks = refitter.run(list(all_units), "Pick-to-Learn")
        wrong = set(refitter.mistakes(model, list(all_units)))
        mistakes = sorted(wrong - set(picks))
        again, picks_again = refitter.run([*picks, *mistakes], "Replaying it")
        is_same = refitter.have_same_keys(picks, picks_again)
        if not is_same or set(refitter.mistakes(again, list(all_units))) != wrong:
            raise InputError(
                "the learner does not give the same model when it is fitted to the same examples "
                "again, and Pick-to-Learn's certificate rests on that. Fix its seed, as with "
                "random_state=0, in every step of it"
            )
    right = [unit for unit in all_units if unit not in wrong]
    if right:
        checked_predictions(model, refitter.examples.take(right), "the fitted learner")
    return Outcome(model, picks, mistakes)


class _Refitter:
    def __init__(self, learner: Any, sample: Sample, settings: Picking) -> None:
        units = sample.representatives()
        assert sample.rows and units.rows
        self._learner = learner
        self._sample = sample
        self._rows = sample.rows
        self._settings = settings
        self.examples = units.rows
        salt = str(settings.seed).encode()
        prints = units.prints[0]
        self._keys = [hashlib.sha256(salt + one.tobytes()).digest() for one in prints]

    def run(self, among: list[int], description: str) -> tuple[Any, list[int]]:
        """Picks among those units. Until the learner can be fitted, every example is a mistake."""
        slices = [[among[i] for i in one] for one in slices_of([self._keys[u] for u in among])]
        picks: list[int] = []
        model = None
        for index in progress(description, range(self._settings.rounds)):
            picked = set(picks)
            candidates = [unit for unit in slices[index % SLICES] if unit not in picked]
            wrong = iter(candidates) if model is None else self.mistakes(model, candidates)
            if found := list(itertools.islice(wrong, self._settings.picks)):
                picks += found
                try:
                    model = self._fitted_to(picks)
                except InputError:
                    model = None
        if model is None:
            model = self._fitted_to(picks, fitted_to_some_classes) if picks else None
        if model is None:
            raise InputError("Pick-to-Learn found no example to pick; give it more, or more rounds")
        return model, picks

    def mistakes(self, model: Any, units: list[int]) -> Iterator[int]:
        """Yields the mistakes in order. An example that raises, as for a new word, is one."""
        for start in range(0, len(units), PREDICTION_BATCH):
            yield from self._mistakes_in_batch(model, units[start : start + PREDICTION_BATCH])

    def have_same_keys(self, units: list[int], others: list[int]) -> bool:
        return [self._keys[unit] for unit in units] == [self._keys[unit] for unit in others]

    def _fitted_to(self, picks: list[int], fit: Callable[[Any, Rows], Any] = fitted) -> Any:
        positions = self._sample.positions(torch.tensor(picks))
        model = fit(self._learner, self._rows.take(positions))
        predicted(model, self.examples.take(picks[:1]), "the fitted learner")
        return model

    def _mistakes_in_batch(self, model: Any, units: list[int]) -> Iterator[int]:
        batch = self.examples.take(units)
        try:
            guesses = predicted(model, batch)
        except InputError:
            if len(units) == 1:
                yield from units
                return
            for half in np.array_split(units, 2):
                yield from self._mistakes_in_batch(model, half.tolist())
        else:
            yield from itertools.compress(units, differ(guesses, batch.y))
