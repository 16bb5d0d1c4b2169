"""Fingerprints examples, and records on a model the fingerprints that genbounds trained it on.

A fingerprint is a 64-bit number, which is the same for an example's copies in any set or process.

The record is an attribute of the model's layers, so it goes with any copy or part of the model.
Weights that this process has recently trained are also recognised in another model, as after
`load_state_dict`.
"""

from collections import deque
from functools import lru_cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from genbounds.core.data.examples import Examples
from genbounds.core.data.inputs import Inputs, Tree, pieces, tensors_of
from genbounds.core.data.labels import IGNORE_INDEX

LABEL_STREAM = 0
RECORD_ATTRIBUTE = "_genbounds_trained_on"
SAMPLED_WEIGHTS = 64
MIN_DISTINCT_VALUES = 4
"""A tensor with fewer distinct values, such as one of zeros, could be any model's."""

_recently_trained: deque[tuple[set[int], np.ndarray]] = deque(maxlen=100)
"""The signatures of each model's trained tensors, with its record."""


def fingerprints(examples: Examples) -> np.ndarray:
    """Fingerprints each example's inputs together with its label."""
    return with_labels(input_fingerprints(examples.x), examples.y)


def with_labels(input_prints: np.ndarray, y: Tensor) -> np.ndarray:
    is_sequence = y.ndim == 2 and not y.is_floating_point()
    return input_prints + _hashed(y * (y != IGNORE_INDEX) if is_sequence else y, LABEL_STREAM)


def input_fingerprints(x: Inputs) -> np.ndarray:
    found = np.zeros(len(x), np.uint64)
    for positions, batch in pieces(x):
        for stream, tensor in enumerate(_with_zeros_for_padding(batch), LABEL_STREAM + 1):
            found[positions.numpy()] += _hashed(tensor, stream)
    return found


def at_two_precisions(x: Inputs) -> np.ndarray:
    """Fingerprints the inputs in two rows: as float32, and at their own precision."""
    found = np.tile(input_fingerprints(x), (2, 1))
    for positions, batch in pieces(x):
        for stream, tensor in enumerate(_with_zeros_for_padding(batch), LABEL_STREAM + 1):
            if tensor.dtype in (torch.float64, torch.int64, torch.int32):
                rows = tensor.detach().reshape(len(tensor), -1).to("cpu", torch.float64)
                words = rows.where(rows != rows.float(), 0).contiguous().numpy().view(np.uint32)
                found[1, positions.numpy()] += _hashed_words(words, stream)
    return found


def comparable(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Picks, from two sets' fingerprints at two precisions, those at the one that both have."""
    row = int(all((prints[0] != prints[1]).any() for prints in (first, second)))
    return first[row], second[row]


def record_training_inputs(model: Any, inputs: np.ndarray, start: Any = None) -> Any:
    """Adds the inputs, by their fingerprints, to those that the model is known to have seen.

    With its `start`, the tensors that training changed can be told from the others.
    """
    inputs = _with_two_rows(inputs)
    earlier = seen_by(model if start is None else start)
    seen = np.hstack([*(one[:, ~np.isin(one[1], inputs[1])] for one in earlier), inputs])
    for layer in _parts(model):
        if layer is model or any(weight.requires_grad for weight in layer.parameters(False)):
            vars(layer)[RECORD_ATTRIBUTE] = seen
    if start is not None:
        _recently_trained.append((_signatures(model) - _signatures(start), seen))
    return model


def seen_by(model: Any) -> list[np.ndarray]:
    """Returns the distinct records of training inputs that the model and its parts have."""
    records = [vars(layer).get(RECORD_ATTRIBUTE) for layer in _parts(model)]
    signatures = _signatures(model)
    records += [seen for trained, seen in _recently_trained if trained & signatures]
    distinct = {id(record): record for record in records if record is not None}
    return [_with_two_rows(record) for record in distinct.values()]


def _with_zeros_for_padding(batch: Tree) -> list[Tensor]:
    tensors = tensors_of(batch)
    if not isinstance(batch, dict) or (mask := batch.get("attention_mask")) is None:
        return tensors
    return [x.masked_fill(mask == 0, 0) if x.shape == mask.shape else x for x in tensors]


def _hashed(tensor: Tensor, stream: int) -> np.ndarray:
    """Hashes each row by a random linear function of its bits as float32, modulo 2⁶⁴.

    So an example keeps its number in another precision, and under any padding with zeros.
    """
    rows = tensor.detach().reshape(len(tensor), -1).to("cpu", torch.float32).contiguous()
    return _hashed_words(rows.numpy().view(np.uint32), stream)


def _hashed_words(words: np.ndarray, stream: int) -> np.ndarray:
    return np.einsum("ij,j->i", words, _multipliers(stream, words.shape[1]))


@lru_cache(maxsize=16)
def _multipliers(stream: int, count: int) -> np.ndarray:
    return np.random.PCG64(stream).random_raw(count) | np.uint64(1)


def _with_two_rows(prints: np.ndarray) -> np.ndarray:
    """Uses one row of fingerprints for both precisions, as suits a study's float32 inputs."""
    return prints if prints.ndim == 2 else np.tile(prints, (2, 1))


def _parts(model: Any) -> list[Any]:
    """Lists the objects that can hold a record: a network's modules, or a learner itself."""
    if isinstance(model, nn.Module):
        return list(model.modules())
    return [model] if hasattr(model, "__dict__") else []


def _signatures(model: Any) -> set[int]:
    """Hashes a sample of each weight tensor, so that it can be recognised in another model."""
    signatures = set()
    for weight in model.parameters() if isinstance(model, nn.Module) else ():
        sample = weight.detach().reshape(-1)[:: max(1, weight.numel() // SAMPLED_WEIGHTS)].cpu()
        if len(set(sample.tolist())) >= MIN_DISTINCT_VALUES:
            signatures.add(int(input_fingerprints(sample[None])[0]))
    return signatures
