"""The certified model, as a certificate and its file keep it."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from genbounds.core.models.calling import in_evaluation_mode
from genbounds.core.models.copying import private_copy
from genbounds.core.models.unchanged import frozen_parameters
from genbounds.families.certificates.checking.files import COMPRESSION_SET, MESSAGE, SCALES
from genbounds.families.certificates.stochastic import StochasticModel


def finished_copy(model: Any) -> Any:
    if not isinstance(model, nn.Module):
        return copy.deepcopy(model)
    copied = in_evaluation_mode(private_copy(model))
    copied.zero_grad()
    return copied


def arrays_of(model: Any, message: bytes | None, compression_set: Any) -> dict[str, Tensor]:
    """The arrays of a certificate's file. A message stands for the weights."""
    if message:
        return {MESSAGE: torch.tensor(list(message), dtype=torch.uint8)}
    kept = {} if compression_set is None else {COMPRESSION_SET: compression_set}
    return _weights_of(model) | kept


def _weights_of(model: Any) -> dict[str, Tensor]:
    """Without a frozen base, which the start's digest covers. A learner has none to store."""
    if isinstance(model, StochasticModel):
        return _weights_of(model.mean) | {SCALES + k: v for k, v in model.scales.items()}
    if not isinstance(model, nn.Module):
        return {}
    has_base = any(weight.requires_grad for weight in model.parameters())
    base = frozen_parameters(model) if has_base else {}
    return {
        name: tensor
        for name, tensor in model.state_dict().items()
        if isinstance(tensor, Tensor) and not tensor.is_quantized and name not in base
    }
