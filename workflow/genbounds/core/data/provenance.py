"""Which inputs a model was trained on, if genbounds trained it.

The record is an attribute of the model's layers, so it goes with any copy or part of the model.
The weights that this process has lately trained are also recognised in another model, as after
`load_state_dict`.
"""

from collections import deque
from typing import Any

import numpy as np
from torch import nn

from genbounds.core.data.fingerprints import input_fingerprints

ATTRIBUTE = "_genbounds_trained_on"
SAMPLED_WEIGHTS = 64
FEWEST_VALUES = 4
"""A tensor with fewer distinct values, such as one of zeros, could be any model's."""

_lately_trained: deque[tuple[set[int], np.ndarray]] = deque(maxlen=100)
"""The signatures of each model's trained tensors, with its record."""


def remember(model: Any, inputs: np.ndarray, start: Any = None) -> Any:
    """Adds the inputs, by their fingerprints, to those that the model is known to have seen.

    With its `start`, the tensors that training changed can be told from the others.
    """
    inputs = _with_two_rows(inputs)
    earlier = seen_by(model if start is None else start)
    seen = np.hstack([*(one[:, ~np.isin(one[1], inputs[1])] for one in earlier), inputs])
    for layer in _parts(model):
        if layer is model or any(weight.requires_grad for weight in layer.parameters(False)):
            vars(layer)[ATTRIBUTE] = seen
    if start is not None:
        _lately_trained.append((_signatures(model) - _signatures(start), seen))
    return model


def seen_by(model: Any) -> list[np.ndarray]:
    """The distinct records of the model and its parts."""
    records = [vars(layer).get(ATTRIBUTE) for layer in _parts(model)]
    signatures = _signatures(model)
    records += [seen for trained, seen in _lately_trained if trained & signatures]
    distinct = {id(record): record for record in records if record is not None}
    return [_with_two_rows(record) for record in distinct.values()]


def _with_two_rows(prints: np.ndarray) -> np.ndarray:
    """A study's inputs are float32, so one row of fingerprints serves for both precisions."""
    return prints if prints.ndim == 2 else np.tile(prints, (2, 1))


def _parts(model: Any) -> list[Any]:
    """Those that can hold a record. A learner has only itself."""
    if isinstance(model, nn.Module):
        return list(model.modules())
    return [model] if hasattr(model, "__dict__") else []


def _signatures(model: Any) -> set[int]:
    signatures = set()
    for weight in model.parameters() if isinstance(model, nn.Module) else ():
        sample = weight.detach().reshape(-1)[:: max(1, weight.numel() // SAMPLED_WEIGHTS)].cpu()
        if len(set(sample.tolist())) >= FEWEST_VALUES:
            signatures.add(int(input_fingerprints(sample[None])[0]))
    return signatures
