"""Pick-to-Learn for a learner with `fit` and `predict`, which is fitted anew in each round.

As in `picking`, the model must be the same from the compression set as from all the data. Here that
rests on the learner, so it is tested by a replay.
"""

import hashlib
import itertools
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch

from genbounds.core.data.rows import Rows
from genbounds.core.data.sample import Sample
from genbounds.core.errors import InputError
from genbounds.core.predicting.learners import (
    checked_predictions,
    differ,
    fitted,
    fitted_to_some_classes,
    predicted,
)
from genbounds.core.progress import progress
from genbounds.families.certificates.picking import SLICES, slices_of
from genbounds.families.certificates.settings import Picking

BATCH = 512


class Outcome(NamedTuple):
    model: Any
    picks: list[int]
    mistakes: list[int]
    """Among the units that were not picked."""


def pick_and_replay(learner: Any, sample: Sample, settings: Picking) -> Outcome:
    refitter = _Refitter(learner, sample, settings)
    everyone = range(sample.size)
    with warnings.catch_warnings(action="ignore"):  # of fits to a handful of examples
        model, picks = refitter.run(list(everyone), "Pick-to-Learn")
        wrong = set(refitter.mistakes(model, list(everyone)))
        mistakes = sorted(wrong - set(picks))
        again, picks_again = refitter.run([*picks, *mistakes], "Replaying it")
        is_same = refitter.have_same_keys(picks, picks_again)
        if not is_same or set(refitter.mistakes(again, list(everyone))) != wrong:
            raise InputError(
                "the learner does not give the same model when it is fitted to the same examples "
                "again, and Pick-to-Learn's certificate rests on that. Fix its seed, as with "
                "random_state=0, in every step of it"
            )
    right = [unit for unit in everyone if unit not in wrong]
    if right:
        checked_predictions(model, refitter.examples.take(right), "the fitted learner")
    return Outcome(model, picks, mistakes)


class _Refitter:
    def __init__(self, learner: Any, sample: Sample, settings: Picking) -> None:
        units = sample.one_of_each()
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
        """Until the picks are enough to fit the learner, every example counts as a mistake."""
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
        """In order. An example on which the model fails, such as one with a new word, is one."""
        for start in range(0, len(units), BATCH):
            yield from self._mistakes_in_batch(model, units[start : start + BATCH])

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
