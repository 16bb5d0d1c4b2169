"""The covariance Σ of Proposition 2's noise, shaped by the curvature and by the weights' spread.

Let the weights have the variance c_j, and the loss the curvature h_j, along the direction j. To
second order the bound is sqrt(R² Σ_j (c_j / σ_j²) / n) + Σ_j h_j σ_j² / 2, which is least for

    σ_j² ∝ sqrt(c_j / h_j).

Any Σ gives a valid bound, provided that it does not depend on the models that it is measured on.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from genbounds.core.curvature.gauss_newton import Block, add_curvature
from genbounds.core.curvature.risk import Risk
from genbounds.core.models.weights import flatten

DAMPING = 0.1
"""The share of its mean that is added to each c and h. A direction in which a few models neither
vary nor curve, such as that of a dead unit, may still do so in the next model."""


@dataclass(frozen=True)
class Part:
    """The noise on one parameter, seen as a matrix with a row for each output."""

    scales: Tensor
    """The standard deviation along the outer product of each column of U with each of V."""
    U: Tensor | None = None
    V: Tensor | None = None
    """U and V are orthogonal bases of the rows and columns. None stands for the identity."""

    def in_basis(self, matrix: Tensor) -> Tensor:
        matrix = matrix.reshape(self.scales.shape)
        matrix = matrix if self.U is None else self.U.T @ matrix
        return matrix if self.V is None else matrix @ self.V

    def times_root(self, matrix: Tensor) -> Tensor:
        matrix = self.scales * self.in_basis(matrix)
        matrix = matrix if self.U is None else self.U @ matrix
        return matrix if self.V is None else matrix @ self.V.T


@dataclass(frozen=True)
class Covariance:
    """Σ, with one block for each parameter. Its methods take flat vectors of all the weights."""

    parts: Sequence[Part]

    def times_root(self, vector: Tensor) -> Tensor:
        """Computes Σ^½ v, which turns a draw of N(0, I) into one of N(0, Σ).

        The root is the symmetric one, so a draw does not depend on the signs of the eigenvectors.
        """
        return flatten(part.times_root(piece) for part, piece in self._pieces(vector))

    def squared_norm(self, vector: Tensor) -> float:
        """Computes vᵀ Σ⁻¹ v."""
        whitened = (part.in_basis(piece) / part.scales for part, piece in self._pieces(vector))
        return sum(piece.double().square().sum().item() for piece in whitened)

    def normalised(self, deviations: Sequence[Tensor]) -> "Covariance":
        """Rescales Σ so that these vectors are as long under Σ⁻¹ as under the identity.

        Noise of one size then has about the same information term in any shape, so one grid of
        sizes serves all shapes.
        """
        if plain := sum(one.double().square().sum().item() for one in deviations):
            factor = math.sqrt(sum(map(self.squared_norm, deviations)) / plain)
        else:
            factor = flatten(part.scales for part in self.parts).pow(-2).mean().sqrt().item()
        return Covariance([replace(part, scales=factor * part.scales) for part in self.parts])

    def _pieces(self, vector: Tensor) -> Iterable[tuple[Part, Tensor]]:
        sizes = [part.scales.numel() for part in self.parts]
        return zip(self.parts, vector.to(self.parts[0].scales).split(sizes), strict=True)


def fit_covariance(risks: Iterable[Risk], seed: int) -> Covariance:
    """Fits Σ to some models, each given as its loss on examples of its own training set."""
    generator = torch.Generator().manual_seed(seed)
    blocks: list[Block] = []
    weights = []
    for risk in risks:
        network = risk.network
        blocks = blocks or [Block() for _ in network.parameters]
        with network.full_precision():
            add_curvature(blocks, risk, generator)
        weights.append(network.weights())
    deviations = deviations_of(weights)
    by_parameter = zip(*map(network.unflatten, deviations), strict=True)
    bases, curvatures, spreads = zip(*map(_directions, blocks, by_parameter), strict=True)
    parts = [
        Part((spread / curvature) ** 0.25, *basis)
        for basis, spread, curvature in zip(
            bases, _damped(spreads), _damped(curvatures), strict=True
        )
    ]
    return Covariance(parts).normalised(deviations)


def deviations_of(weights: Sequence[Tensor]) -> list[Tensor]:
    """Subtracts the mean of all the models from each model's weights."""
    mean = torch.stack([*weights]).mean(0)
    return [one - mean for one in weights]


def _directions(
    block: Block, deviations: Sequence[Tensor]
) -> tuple[tuple[Tensor | None, Tensor | None], Tensor, Tensor]:
    """Returns one parameter's bases U and V, and its curvature and spread along each direction.

    The spread has one factor for each row and one for each column. A value for each direction, or
    bases that are taken from the spread itself, would overfit so few models.
    """
    first = torch.atleast_1d(deviations[0])
    ones = first.new_ones(len(first), first[0].numel())
    heights, U = _eigenvectors(block.outputs)
    widths, V = _eigenvectors(block.inputs)
    squares = torch.stack([Part(ones, U, V).in_basis(one) for one in deviations]).square().mean(0)
    curvature = block.trace / ones.numel() * ones
    spread = squares.mean() * ones
    if heights is not None:
        curvature *= heights[:, None]
        spread *= _relative(squares.mean(1, keepdim=True))
    if widths is not None:
        curvature *= widths
        spread *= _relative(squares.mean(0))
    return (U, V), curvature, spread


def _eigenvectors(factor: Tensor | None) -> tuple[Tensor | None, Tensor | None]:
    """Returns the eigenvalues divided by their mean, and the eigenvectors."""
    if factor is None:
        return None, None
    values, vectors = torch.linalg.eigh(factor.double())
    return _relative(values.clamp(min=0)).to(factor), vectors.to(factor)


def _relative(values: Tensor) -> Tensor:
    """Divides the values by their mean. If all are 0, they count as equal."""
    return (values / values.mean()).nan_to_num(1)


def _damped(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Divides the values by their mean across all the parameters, and keeps them away from 0."""
    relative = _relative(flatten(tensors)).split([tensor.numel() for tensor in tensors])
    return [
        (one + DAMPING * (one.mean() + DAMPING**2)).view(tensor.shape)
        for one, tensor in zip(relative, tensors, strict=True)
    ]
