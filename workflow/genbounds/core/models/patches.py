"""The patches of an input that a convolution multiplies by its filters."""

import torch.nn.functional as F
from torch import Tensor, nn

Convolution = nn.Conv1d | nn.Conv2d | nn.Conv3d


def patches_of(layer: Convolution, x: Tensor) -> Tensor:
    """The zero-padded patches, indexed by (example, *position, channel, *offset in the filter)."""
    x = F.pad(x, layer._reversed_padding_repeated_twice).movedim(1, -1).contiguous()
    geometry = zip(layer.kernel_size, layer.stride, layer.dilation, strict=True)
    for axis, (size, stride, gap) in enumerate(geometry, 1):
        x = x.unfold(axis, gap * (size - 1) + 1, stride)[..., ::gap]
    return x
