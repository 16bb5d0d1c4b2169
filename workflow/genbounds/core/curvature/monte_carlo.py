"""Averages of random draws, with a standard error and a stopping rule."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

MIN_DRAWS = 16
"""With fewer, the standard error is itself too noisy to stop on."""


class Average(NamedTuple):
    value: float
    stderr: float
    draws: int

    @classmethod
    def of(cls, samples: list[float]) -> "Average":
        stderr = np.std(samples, ddof=1) / math.sqrt(len(samples))
        return cls(float(np.mean(samples)), float(stderr), len(samples))

    def within(self, tolerance: float) -> bool:
        return self.stderr <= tolerance * abs(self.value)


class Term(NamedTuple):
    """One term of a sum, known by unbiased random draws."""

    draw: Callable[[], float]
    cost: float = 1


def average(terms: Sequence[Term], tolerance: float, limit: int) -> Average:
    """Estimates the sum, until its relative standard error is within the tolerance.

    Each round draws from the term whose variance falls fastest for its cost. It also stops once
    that term has had `limit` draws.
    """
    samples = [[term.draw() for _ in range(min(MIN_DRAWS, limit))] for term in terms]
    while True:
        values, stderrs, draws = np.array([Average.of(each) for each in samples]).reshape(-1, 3).T
        total = Average(float(values.sum()), math.hypot(*stderrs), int(draws.max(initial=0)))
        if total.within(tolerance) or not math.isfinite(total.value):
            return total
        best = int(np.argmax(stderrs**2 / draws / [term.cost for term in terms]))
        drawn = len(samples[best])
        if drawn == limit:
            return total
        samples[best] += [terms[best].draw() for _ in range(min(1 + drawn // 20, limit - drawn))]


def random_signs(like: Tensor, generator: torch.Generator) -> Tensor:
    """Entries of ±1. They are drawn on the CPU, so that every device gets the same ones."""
    count = like.numel()
    octets = torch.randint(256, (math.ceil(count / 8),), generator=generator, dtype=torch.uint8)
    bits = torch.from_numpy(np.unpackbits(octets.numpy(), count=count))
    return bits.view(like.shape).to(like).mul_(2).sub_(1)
