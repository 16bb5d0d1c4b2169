"""Theorem 5, through Propositions 3 and 4: SGD on realisable least squares.

ℓ = ⟨w − w*, x⟩²/2. The features are x_j = ±σ_j with σ_j ∝ 1/j and ‖x‖ = 1, so β = 1. SGD draws
single examples with replacement, from W₀ = 0, with η = 1/(2β) and T = n.
"""

import math

import numpy as np
from scipy.optimize import minimize_scalar

from genbounds.families.extensions.formulas.sampling import Mean, mean

DIMENSION = 50
BETA = 1.0
ETA = 0.5
PAIRS = 40
"""Of runs that differ in one example, for each repeat."""
SCALES = 1 / np.arange(1, DIMENSION + 1)
SCALES /= np.linalg.norm(SCALES)
TARGET = np.sqrt(SCALES / SCALES.sum())


def proposition_3(stability: float, train_loss: float, beta: float = BETA) -> float:
    """The minimum over γ > β of (2β L_S/γ + (β + γ) ε/2) / (1 − β/γ), with ε = E‖W − W′‖²."""
    return 1.5 * beta * stability + math.sqrt(
        2 * stability * (2 * beta * train_loss + beta**2 * stability)
    )


def proposition_4(
    n: int, steps: int, squared_target: float, beta: float = BETA, eta: float = ETA
) -> float:
    """The bound on the averaged iterate's excess risk when L_μ(w*) = 0, at the best γ > β."""

    def bound(gamma: float) -> float:
        stability = (1 + steps / n) / n * 4 * math.e * gamma * beta * eta
        optimisation = (0.5 + beta * eta) / ((steps + 1) * eta)
        return (gamma + beta) / (gamma - beta) * (stability + optimisation) * squared_target

    return minimize_scalar(bound, bounds=(1.001 * beta, 1000 * beta)).fun


def sgd(x: np.ndarray, picks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each run's last and averaged iterates, less w*. `x` is (runs, n, d) and `picks` (T, runs)."""
    error = np.tile(-TARGET, (len(x), 1))
    total = error.copy()
    for pick in picks:
        example = x[np.arange(len(x)), pick]
        error = error - ETA * (error * example).sum(1, keepdims=True) * example
        total += error
    return error, total / (len(picks) + 1)


def _repeat(n: int, rng: np.random.Generator) -> list[float]:
    drawn = SCALES * (2 * rng.integers(2, size=(PAIRS, n + 1, DIMENSION)) - 1)
    x = drawn[:, :n]
    replaced = np.delete(drawn, n - 1, 1)
    picks = rng.integers(n, size=(n, PAIRS))
    W, averaged = sgd(x, picks)
    other, _ = sgd(replaced, picks)
    losses = np.einsum("rd,rnd->rn", W, x) ** 2 / 2
    unseen = (other * x[:, -1]).sum(1) ** 2 / 2  # W′ has not met Z_n, so this is a test loss
    excess = np.square(averaged * SCALES).sum(1) / 2
    stability = np.square(W - other).sum(1)
    return [part.mean() for part in (unseen - losses[:, -1], stability, losses, excess)]


def smooth(n: int, repeats: int, rng: np.random.Generator) -> dict[str, Mean]:
    gap, stability, train_loss, excess = np.array([_repeat(n, rng) for _ in range(repeats)]).T
    _, stderr = mean(np.vectorize(proposition_3)(stability, train_loss))
    return {
        "gap": mean(gap),
        "proposition_3": (proposition_3(stability.mean(), train_loss.mean()), stderr),
        "stability": mean(stability),
        "excess_risk": mean(excess),
        "proposition_4": (proposition_4(n, n, TARGET @ TARGET), 0.0),
    }
