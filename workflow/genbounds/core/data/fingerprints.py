"""A 64-bit number for each example, which is the same for its copies in any set or process."""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from genbounds.core.data.inputs import Inputs, Tree, pieces, tensors_of
from genbounds.core.data.labels import LEFT_OUT
from genbounds.core.data.tensors import Examples

LABEL_STREAM = 0


def fingerprints(examples: Examples) -> np.ndarray:
    """Of the inputs together with the label."""
    return with_labels(input_fingerprints(examples.x), examples.y)


def with_labels(of_inputs: np.ndarray, y: Tensor) -> np.ndarray:
    is_sequence = y.ndim == 2 and not y.is_floating_point()
    return of_inputs + _hashed(y * (y != LEFT_OUT) if is_sequence else y, LABEL_STREAM)


def input_fingerprints(x: Inputs) -> np.ndarray:
    found = np.zeros(len(x), np.uint64)
    for positions, batch in pieces(x):
        for stream, tensor in enumerate(_with_zeros_for_padding(batch), LABEL_STREAM + 1):
            found[positions.numpy()] += _hashed(tensor, stream)
    return found


def at_two_precisions(x: Inputs) -> np.ndarray:
    """Two rows of fingerprints of the inputs: as float32, and at their own precision."""
    found = np.tile(input_fingerprints(x), (2, 1))
    for positions, batch in pieces(x):
        for stream, tensor in enumerate(_with_zeros_for_padding(batch), LABEL_STREAM + 1):
            if tensor.dtype in (torch.float64, torch.int64, torch.int32):
                rows = tensor.detach().reshape(len(tensor), -1).to("cpu", torch.float64)
                words = rows.where(rows != rows.float(), 0).contiguous().numpy().view(np.uint32)
                found[1, positions.numpy()] += _hashed_words(words, stream)
    return found


def comparable(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of two sets' fingerprints at two precisions, those at the precision that both sets have."""
    row = int(all((prints[0] != prints[1]).any() for prints in (first, second)))
    return first[row], second[row]


def _with_zeros_for_padding(batch: Tree) -> list[Tensor]:
    tensors = tensors_of(batch)
    if not isinstance(batch, dict) or (mask := batch.get("attention_mask")) is None:
        return tensors
    return [x.masked_fill(mask == 0, 0) if x.shape == mask.shape else x for x in tensors]


def _hashed(tensor: Tensor, stream: int) -> np.ndarray:
    """A random linear function of each row's bits as float32, modulo 2⁶⁴.

    So an example keeps its number in another precision, and under any padding with zeros.
    """
    rows = tensor.detach().reshape(len(tensor), -1).to("cpu", torch.float32).contiguous()
    return _hashed_words(rows.numpy().view(np.uint32), stream)


def _hashed_words(words: np.ndarray, stream: int) -> np.ndarray:
    return np.einsum("ij,j->i", words, _multipliers(stream, words.shape[1]))


@lru_cache(maxsize=16)
def _multipliers(stream: int, count: int) -> np.ndarray:
    return np.random.PCG64(stream).random_raw(count) | np.uint64(1)
