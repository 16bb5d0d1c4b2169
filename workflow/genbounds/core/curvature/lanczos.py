"""Lanczos methods for a symmetric operator H that is given by its matrix-vector product.

They solve (αI + H) x = b for many α at once, evaluate quadratures, and find the largest eigenvalues
and the distribution of all of them.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from genbounds.core.errors import InputError

MISS_PROBABILITY = 0.01
"""The probability that the search for a further copy of a repeated eigenvalue overlooks one."""
SMALLEST_SCALE = 1e-3
"""An eigenvalue below this share of the largest one is found to the same absolute error as that."""

Operator = Callable[[Tensor], Tensor]


def lanczos(
    product: Operator, start: Tensor, limit: int, against: Sequence[Tensor] = ()
) -> Iterator[tuple[list[Tensor], np.ndarray, Tensor]]:
    """Yield V_j, T_j and the next basis vector after each product.

    It ends at the limit, or when the space stops growing. The space stays orthogonal to the
    orthonormal vectors `against`, as the start must be.
    """
    basis = [start]
    limit = min(limit, len(start) - len(against))
    projection = np.zeros((limit + 1, limit))
    for j in range(1, limit + 1):
        w = product(basis[-1])
        before = _norm_on_device(w)
        w, removed = orthogonalised(w, [*against, *basis])
        # This is the iteration's only synchronisation with a GPU.
        size, *overlaps, remainder = torch.stack([before, *removed, _norm_on_device(w)]).tolist()
        if not math.isfinite(size):
            raise InputError(
                "the curvature is NaN or infinite on some example; scale the inputs down, or pass "
                "the model in float64"
            )
        projection[:j, j - 1] = np.reshape(overlaps, (2, -1)).sum(0)[len(against) :]
        projection[j, j - 1] = remainder
        w /= remainder or 1
        yield basis, projection[: j + 1, :j], w
        if remainder <= torch.finfo(start.dtype).eps * size:
            return
        basis = [*basis, w]


@dataclass(frozen=True)
class ShiftedSolutions:
    """The solutions of (αI + H) x = b for several shifts α, in one Krylov basis."""

    basis: list[Tensor]
    coefficients: np.ndarray
    """The solutions' coordinates in the basis, one row per shift."""
    residuals: np.ndarray
    """‖b − (αI + H) x‖ / ‖b‖ for each shift."""
    iterations: int

    def vector(self, index: int) -> Tensor:
        """Form the solution for one shift. It is not stored, since it is as large as a model."""
        total = torch.zeros_like(self.basis[0])
        for direction, coefficient in zip(self.basis, self.coefficients[index], strict=True):
            total.add_(direction, alpha=float(coefficient))
        return total


def solve_shifted(
    product: Operator, b: Tensor, shifts: Sequence[float], tolerance: float, max_iterations: int
) -> ShiftedSolutions:
    """Solve (αI + H) x = b for each shift α over one Krylov space, until all meet the tolerance.

    H is symmetric and may be indefinite. Lanczos gives H V_j = V_{j+1} T_j with orthonormal V, and
    a shift changes only T_j's diagonal. So x = V_j y, where y minimises ‖‖b‖e₁ − (T_j + αI) y‖.
    """
    scale = norm(b)
    if scale == 0:
        return ShiftedSolutions([b], np.zeros((len(shifts), 1)), np.zeros(len(shifts)), 0)
    rounding = torch.finfo(b.dtype).eps
    for basis, projection, _ in lanczos(product, b / scale, max_iterations):  # noqa: B007
        coefficients, residuals = _least_squares(projection, shifts)
        if residuals.max() <= max(tolerance, rounding):
            break
    return ShiftedSolutions(
        basis, scale * coefficients, np.maximum(residuals, rounding), len(basis)
    )


def _least_squares(T: np.ndarray, shifts: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
    e1 = np.eye(len(T))[0]
    systems = [T + shift * np.eye(*T.shape) for shift in shifts]
    solutions = [np.linalg.lstsq(system, e1)[0] for system in systems]
    residuals = [np.linalg.norm(A @ y - e1) for A, y in zip(systems, solutions, strict=True)]
    return np.array(solutions), np.array(residuals)


def quadrature(
    product: Operator, start: Tensor, nodes: int, against: Sequence[Tensor] = ()
) -> tuple[np.ndarray, np.ndarray]:
    """Return the Gauss nodes and weights of a unit vector's distribution over the eigenvalues."""
    *_, (_, projection, _) = lanczos(product, start, nodes, against)
    values, vectors = np.linalg.eigh(projection[:-1])
    return values, vectors[0] ** 2


def absolute_form(product: Operator, v: Tensor, nodes: int) -> float:
    """Estimate vᵀ|H|v by Lanczos quadrature. |H| has the absolute values of H's eigenvalues."""
    scale = norm(v)
    if scale == 0:
        return 0.0
    values, weights = quadrature(product, v / scale, nodes)
    return float(scale**2 * weights @ np.abs(values))


class Eigenpair(NamedTuple):
    value: float
    error: float
    """The norm of the residual. The operator has an eigenvalue within it of `value`."""
    vector: Tensor


class Run(NamedTuple):
    """The Krylov space of a Lanczos run, with its Ritz values and their residuals."""

    basis: list[Tensor]
    values: np.ndarray
    errors: np.ndarray
    residual: Tensor
    """The direction that all those residuals share."""


class EigenvalueSearch:
    """An eigenvalue search from random starts. `like` has the operator's size and type."""

    def __init__(self, product: Operator, like: Tensor, seed: int) -> None:
        self._product = product
        self._like = like
        self._generator = torch.Generator().manual_seed(seed)
        self.products = 0

    def largest(self, count: int, tolerance: float, limit: int) -> tuple[list[Eigenpair], bool]:
        """Find the largest eigenvalues in descending order, and say whether they converged.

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
        """Estimate the distribution of the eigenvalues from one random vector, as weighted points.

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
        """Find the further pairs that belong among the largest, and say if they converged."""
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

        least_weight = math.pi / 2 * MISS_PROBABILITY**2 / len(self._like)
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


def orthogonalised(w: Tensor, directions: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
    """Project the directions out in two Gram-Schmidt passes, and return each pass's overlaps too.

    The second pass restores orthogonality to rounding error.
    """
    w = w.clone()
    overlaps = []
    for direction in (*directions, *directions):
        overlaps.append(torch.dot(direction, w))
        w.addcmul_(direction, overlaps[-1], value=-1)
    return w, overlaps


def norm(vector: Tensor) -> float:
    """Return the Euclidean norm, accumulated in float64."""
    return _norm_on_device(vector).item()


def _norm_on_device(vector: Tensor) -> Tensor:
    return torch.linalg.vector_norm(vector, dtype=torch.float64)
