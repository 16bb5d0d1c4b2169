"""Augments images by a random resized crop and a horizontal flip, drawn for each example."""

import math

import torch
from torch import Tensor

AREA = (0.08, 1.0)
RATIO = (3 / 4, 4 / 3)
ATTEMPTS = 10


def draw_crops(count: int, height: int, width: int, generator: torch.Generator) -> Tensor:
    """Draws rows (top, left, height, width, flip), as torchvision's RandomResizedCrop would."""

    def uniform(low: float, high: float, *shape: int) -> Tensor:
        return torch.empty(count, *shape).uniform_(low, high, generator=generator)

    area = height * width * uniform(*AREA, ATTEMPTS)
    ratio = uniform(math.log(RATIO[0]), math.log(RATIO[1]), ATTEMPTS).exp()
    sizes = torch.stack([(area / ratio).sqrt(), (area * ratio).sqrt()], 2).round()
    whole = torch.tensor([height, width]).float()
    sizes = torch.cat([sizes, whole.expand(count, 1, 2)], 1)  # for when no attempt fits
    fits = ((sizes > 0) & (sizes <= whole)).all(2)
    size = sizes[torch.arange(count), fits.byte().argmax(1)]
    corner = (uniform(0, 1, 2) * (whole - size + 1)).floor()
    return torch.cat([corner, size, uniform(0, 1, 1).round()], 1)


def apply_crops(images: Tensor, crops: Tensor) -> Tensor:
    """Crops, resizes and flips a whole batch of images.

    Bilinear resizing is separable, so it is one small matrix on each side of an image.
    """
    top, left, height, width, flip = crops.to(images).T[:, :, None]
    rows = _interpolation(top, height, images.shape[2])
    columns = _interpolation(left, width, images.shape[3])
    columns = torch.where(flip[:, :, None] > 0, columns.flip(1), columns)
    return rows[:, None] @ images @ columns[:, None].mT


def _interpolation(start: Tensor, length: Tensor, size: int) -> Tensor:
    pixels = torch.arange(size, device=start.device)
    source = start + ((pixels + 0.5) * length / size - 0.5).clamp(min=0).minimum(length - 1)
    return (1 - (source[:, :, None] - pixels).abs()).clamp_(min=0)
