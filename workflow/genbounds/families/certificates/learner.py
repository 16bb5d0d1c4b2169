"""Trains a classifier by Adam, optionally on distorted images, for Pick-to-Learn and PAC-Bayes."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from genbounds.core.criteria.built_in import class_logits
from genbounds.core.curvature.checks.validate_model import validate_model
from genbounds.core.curvature.network import Network
from genbounds.core.data.examples import Examples
from genbounds.core.data.groups import Members
from genbounds.core.data.inputs import Inputs, few_of
from genbounds.core.devices import seed_global_generators
from genbounds.core.digest import subseed
from genbounds.core.errors import InputError
from genbounds.core.models.calling import frozen_statistics
from genbounds.core.predicting.networks import Logits, predictions, validated_classifier
from genbounds.core.settings.training import Training
from genbounds.core.training.steps import AdamWStep
from genbounds.families.certificates.settings import Learning

ROTATION = math.radians(15)
ZOOM = 0.15
SHEAR = 0.2
SHIFT = 0.15
WARP = 0.12
"""The largest distortion of each kind at strength 1. An image runs from −1 to 1."""
WARP_POINTS = 5


class AdamTrainer(AdamWStep):
    """Trains a network by Adam. Its layers must already be in the modes to train in."""

    def __init__(self, network: Network, learning: Learning, members: Members | None) -> None:
        super().__init__(network.model, Training(optimizer="adamw"))
        self.network = network
        self.learning = learning
        self.members = members
        self.steps = torch.zeros((), dtype=torch.long)

    def state(self) -> dict[str, Tensor]:
        model = {f"model.{name}": tensor for name, tensor in self.model.state_dict().items()}
        return model | super().state() | {"steps": self.steps}

    def differentiate(self, x: Inputs, y: Tensor) -> Tensor:
        loss = F.cross_entropy(class_logits(self.network(x)), y.to(self.network.device))
        loss.backward()
        self.weights.reclaim()
        return loss.detach()

    def generator(self, *purpose: object) -> torch.Generator:
        """Makes a seeded generator, and also seeds the global ones, which dropout uses."""
        seed = subseed(self.learning.seed, *purpose)
        seed_global_generators(seed + 1, self.network.device)
        return torch.Generator().manual_seed(seed)

    def train(
        self,
        data: Examples,
        batches: Iterable[Tensor],
        steps: int,
        generator: torch.Generator,
        stretch: tuple[float, float] = (0, 1),
    ) -> float:
        """Steps on each batch, and returns the mean loss. `stretch` is as for `cosine_decay`."""
        total: Any = 0
        for rows, phase in zip(batches, cosine_decay(stretch, steps), strict=True):
            x, y = self.members.draw(rows, generator) if self.members else data.rows(rows)
            if self.learning.distortion:
                x = distorted(x, self.learning.distortion, generator)
            total += self(x, y, int(self.steps), self.learning.lr * phase)
            self.steps += 1
        return float(total) / steps


def cosine_decay(stretch: tuple[float, float], steps: int) -> Iterator[float]:
    """Yields each step's learning-rate factor, over that stretch of a cosine decay from 1 to 0."""
    start, end = stretch
    return ((1 + math.cos(math.pi * (start + (end - start) * t / steps))) / 2 for t in range(steps))


def ready_to_train(model: nn.Module, data: Examples, name: str) -> Network:
    """Returns a validated copy in training mode. Statistics that the model has frozen stay so."""
    network, _ = validate_model(model, [data], name, 0, Logits())
    frozen = frozen_statistics(model)
    network.model.train()
    for layer_name, layer in model.named_modules():
        if layer in frozen:
            network.model.get_submodule(layer_name).eval()
    return network


def check_trained(network: Network, data: Examples, name: str) -> None:
    """Validates the model again, since training may have brought out a fault.

    A model that diverged is let through, as it makes only mistakes.
    """
    if (predictions(network, few_of(data.x)) >= 0).all():
        validated_classifier(network.model, data, name)


def mistakes(network: Network, data: Examples) -> Tensor:
    return predictions(network, data.x) != data.y.cpu()


def check_distortion(learning: Learning, x: Inputs) -> None:
    are_images = isinstance(x, Tensor) and x.ndim == 4 and x.is_floating_point()
    if learning.distortion and not are_images:
        raise InputError("distortion: needs real images, as (examples, channels, height, width)")


def distorted(images: Tensor, strength: float, generator: torch.Generator) -> Tensor:
    """Randomly rotates, zooms, shears, shifts and warps images, as suits handwriting.

    Pixels from outside an image are zero.
    """

    def uniform(limit: float, *shape: int) -> Tensor:
        return strength * limit * (2 * torch.rand(len(images), *shape, generator=generator) - 1)

    angle = uniform(ROTATION)
    rotation = torch.stack([angle.cos(), -angle.sin(), angle.sin(), angle.cos()], 1).view(-1, 2, 2)
    stretch = torch.diag_embed(uniform(ZOOM, 2).exp())
    stretch[:, 0, 1] = uniform(SHEAR)
    affine = torch.cat([rotation @ stretch, uniform(SHIFT, 2, 1)], 2).to(images)
    grid = F.affine_grid(affine, list(images.shape), align_corners=False)
    coarse = uniform(WARP, 2, WARP_POINTS, WARP_POINTS).to(images)
    warp = F.interpolate(coarse, images.shape[2:], mode="bilinear", align_corners=True)
    return F.grid_sample(images, grid + warp.permute(0, 2, 3, 1), align_corners=False)
