"""The examples that a study's certificates are about."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from genbounds.core.data.groups import Groups
from genbounds.core.data.pool import Pool, random_order
from genbounds.core.data.sample import Sample
from genbounds.core.data.tensors import Examples
from genbounds.core.settings.problem import Problem


def certified_rows(settings: Any, pool: Pool) -> Tensor:
    """The first n examples, which are those of a cell's first split if that has as many."""
    return random_order(len(pool.y_train), settings.seed, "splits")[: settings.n]


def certified(settings: Problem, pool: Pool, device: torch.device) -> Sample:
    """Those that a method both trains and certifies on."""
    rows = certified_rows(settings, pool)
    members = pool.members(rows, settings, device)
    if members is None:
        return _sample(pool.training(rows, settings, device), settings)
    groups = Groups(torch.arange(len(members.examples.y)), members.sizes)
    return replace(_sample(members.examples, settings), fixed_groups=groups)


def held_out(settings: Problem, pool: Pool, device: torch.device, is_labelled: bool) -> Sample:
    x, y = pool.held_out(settings, device)
    return _sample(Examples(x, y if is_labelled else torch.zeros_like(y)), settings)


def _sample(examples: Examples, settings: Problem) -> Sample:
    """The study has dealt with any repeats."""
    return Sample(examples, repeats="keep" if settings.repeats == "keep" else None)
