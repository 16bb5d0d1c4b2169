"""The Lanczos method, and from one run of it (αI + H) x = b for many α, or a quadrature."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from genbounds.core.errors import InputError

Operator = Callable[[Tensor], Tensor]


def norm(vector: Tensor) -> float:
    """The Euclidean norm, accumulated in float64."""
    return _norm_on_device(vector).item()


def _norm_on_device(vector: Tensor) -> Tensor:
    return torch.linalg.vector_norm(vector, dtype=torch.float64)


@dataclass(frozen=True)
class ShiftedSolutions:
    basis: list[Tensor]
    coefficients: np.ndarray
    """One row per shift, in the basis."""
    residuals: np.ndarray
    """‖b − (αI + H) x‖ / ‖b‖ for each shift."""
    iterations: int

    def vector(self, index: int) -> Tensor:
        """The solution for one shift. It is formed on request, since it is as large as a model."""
        total = torch.zeros_like(self.basis[0])
        for direction, coefficient in zip(self.basis, self.coefficients[index], strict=True):
            total.add_(direction, alpha=float(coefficient))
        return total


def solve_shifted(
    product: Operator, b: Tensor, shifts: Sequence[float], tolerance: float, max_iterations: int
) -> ShiftedSolutions:
    """Minimises each shift's residual over one Krylov space, until all are within the tolerance.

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


def absolute_form(product: Operator, v: Tensor, nodes: int) -> float:
    """vᵀ|H|v, where |H| has the absolute values of H's eigenvalues, by Lanczos quadrature."""
    scale = norm(v)
    if scale == 0:
        return 0.0
    values, weights = quadrature(product, v / scale, nodes)
    return float(scale**2 * weights @ np.abs(values))


def quadrature(
    product: Operator, start: Tensor, nodes: int, against: Sequence[Tensor] = ()
) -> tuple[np.ndarray, np.ndarray]:
    """How a unit vector is distributed over the eigenvalues, as Gauss's points and weights."""
    *_, (_, projection, _) = lanczos(product, start, nodes, against)
    values, vectors = np.linalg.eigh(projection[:-1])
    return values, vectors[0] ** 2


def lanczos(
    product: Operator, start: Tensor, limit: int, against: Sequence[Tensor] = ()
) -> Iterator[tuple[list[Tensor], np.ndarray, Tensor]]:
    """Yields V_j, T_j and the next basis vector after each product.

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
        # The one wait for a GPU:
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


def orthogonalised(w: Tensor, directions: Sequence[Tensor]) -> tuple[Tensor, list[Tensor]]:
    """Takes the directions out by two Gram-Schmidt passes, and gives the overlaps in each.

    The second pass restores orthogonality to rounding error.
    """
    w = w.clone()
    overlaps = []
    for direction in (*directions, *directions):
        overlaps.append(torch.dot(direction, w))
        w.addcmul_(direction, overlaps[-1], value=-1)
    return w, overlaps


def _least_squares(T: np.ndarray, shifts: Sequence[float]) -> tuple[np.ndarray, np.ndarray]:
    e1 = np.eye(len(T))[0]
    systems = [T + shift * np.eye(*T.shape) for shift in shifts]
    solutions = [np.linalg.lstsq(system, e1)[0] for system in systems]
    residuals = [np.linalg.norm(A @ y - e1) for A, y in zip(systems, solutions, strict=True)]
    return np.array(solutions), np.array(residuals)
