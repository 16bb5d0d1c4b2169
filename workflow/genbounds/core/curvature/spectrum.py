"""The largest eigenvalues of a symmetric operator, and the distribution of all of them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from genbounds.core.curvature.lanczos import Operator, lanczos, norm, orthogonalised, quadrature

CHANCE_OF_A_MISS = 0.01
"""That the search for a further copy of a repeated eigenvalue overlooks one."""
SMALLEST_SCALE = 1e-3
"""An eigenvalue below this share of the largest one is found to the same absolute error as that."""


class Eigenpair(NamedTuple):
    value: float
    error: float
    """The norm of the residual. The operator has an eigenvalue within it of `value`."""
    vector: Tensor


class Run(NamedTuple):
    """The space that a Lanczos run has seen, with its Ritz values and their residuals."""

    basis: list[Tensor]
    values: np.ndarray
    errors: np.ndarray
    residual: Tensor
    """The direction that all those residuals share."""


class Search:
    """Lanczos runs from random starts. `like` is a vector of the operator's size and type."""

    def __init__(self, product: Operator, like: Tensor, seed: int) -> None:
        self._product = product
        self._like = like
        self._generator = torch.Generator().manual_seed(seed)
        self.products = 0

    def largest(self, count: int, tolerance: float, limit: int) -> tuple[list[Eigenpair], bool]:
        """Finds the largest eigenvalues in descending order, and says whether they converged.

        One run sees a repeated eigenvalue only once. So each is followed by a search in the
        directions that it has not seen, and by another run if that shows a further one.
        """
        found: list[Eigenpair] = []
        while len(found) < len(self._like) and self.products < limit:
            locked = [pair.vector for pair in found]
            pairs, run, is_converged = self._run(found, count, tolerance, limit - self.products)
            found = sorted(found + pairs, key=lambda pair: -pair.value)
            if not is_converged:
                break
            if len(found) >= count:
                least = found[count - 1].value
                above = least + tolerance * max(abs(least), SMALLEST_SCALE * abs(found[0].value))
                if self._has_no_more_above(above, run, locked, limit - self.products):
                    return found[:count], True
        return found[:count], len(found) == len(self._like)

    def density(self, known: Sequence[Eigenpair], nodes: int) -> tuple[np.ndarray, np.ndarray]:
        """Estimates the distribution of the eigenvalues from one random vector, as weighted points.

        Each known eigenvalue has its exact weight, and the vector probes only the rest.
        """
        size = len(self._like)
        values, weights = [pair.value for pair in known], [1 / size] * len(known)
        if size > len(known):
            vectors = [pair.vector for pair in known]
            rest = quadrature(self._counted, self._start(vectors, signs=True), nodes, vectors)
            values, weights = [*values, *rest[0]], [*weights, *rest[1] * (1 - len(known) / size)]
        return np.array(values), np.array(weights)

    def _run(
        self, found: list[Eigenpair], count: int, tolerance: float, limit: int
    ) -> tuple[list[Eigenpair], Run, bool]:
        """Finds the further pairs that belong among the largest, and says if they converged."""
        locked = [pair.vector for pair in found]
        earlier = np.array([pair.value for pair in found])
        steps = lanczos(self._counted, self._start(locked), limit, locked)
        for basis, projection, residual in steps:  # noqa: B007
            values, vectors = (part[..., ::-1] for part in np.linalg.eigh(projection[:-1]))
            errors = np.abs(projection[-1, -1] * vectors[-1])
            ranks = np.arange(len(values)) + (earlier > values[:, None]).sum(1)
            wanted = max(int((ranks < count).sum()), 1)
            scales = np.maximum(np.abs(values), SMALLEST_SCALE * np.abs([*values, *earlier]).max())
            is_converged = bool((errors <= tolerance * scales)[:wanted].all())
            if is_converged and len(basis) > count:
                break
        pairs = []
        for value, error, shares in zip(values[:wanted], errors, vectors.T, strict=False):
            vector = torch.zeros_like(self._like)
            for direction, share in zip(basis, shares, strict=True):
                vector.add_(direction, alpha=float(share))
            pairs.append(Eigenpair(float(value), float(error), vector))
        return pairs, Run(basis, values, errors, residual), is_converged

    def _has_no_more_above(self, point: float, run: Run, locked: list[Tensor], limit: int) -> bool:
        """Whether the operator has no more eigenvalues above the point than the run has found.

        Any others are those of the Schur complement on the unseen directions, which the run's
        residuals raise along one vector (Haynsworth). A start's weight above the point is at most
        1 / Σ p(point)², over its orthonormal polynomials p (Markov and Stieltjes), and a random
        start gives each eigenvector the weight χ² / size.
        """
        seen = locked + run.basis
        if len(seen) >= len(self._like):
            return True
        if limit < 1:
            return False
        is_below = run.values < point
        rise = float((run.errors[is_below] ** 2 / (point - run.values[is_below])).sum())

        def complement(vector: Tensor) -> Tensor:
            return self._counted(vector) + rise * torch.dot(run.residual, vector) * run.residual

        least_weight = math.pi / 2 * CHANCE_OF_A_MISS**2 / len(self._like)
        polynomials = [1.0]
        for _, projection, _ in lanczos(complement, self._start(seen), limit, seen):
            if np.linalg.eigvalsh(projection[:-1])[-1] > point:
                return False
            if not projection[-1, -1]:
                return True
            following = point * polynomials[-1] - projection[:-1, -1] @ polynomials
            polynomials.append(following / projection[-1, -1])
            if least_weight * np.square(polynomials).sum() > 1:
                return True
        return len(polynomials) <= limit  # the space stopped growing

    def _start(self, against: Sequence[Tensor], signs: bool = False) -> Tensor:
        drawn = torch.randn(len(self._like), generator=self._generator)
        start, _ = orthogonalised((drawn.sign() if signs else drawn).to(self._like), against)
        return start / norm(start)

    def _counted(self, vector: Tensor) -> Tensor:
        self.products += 1
        return self._product(vector)
