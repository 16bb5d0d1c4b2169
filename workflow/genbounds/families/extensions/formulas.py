"""Simulates Theorems 3 to 5 of Peng et al. on convex problems, in NumPy.

Theorems 3 and 4 are about convex 1-Lipschitz losses on a ball of diameter D. With T = n² steps of
projected subgradient descent at η = D/n^1.5, Theorem 3 says

    gap  ≤  (2/n) Σ_i E‖W − E[W | Z_−i]‖  ≤  8η√T + 8Tη/n = 16 D/√n

Theorem 5, through Propositions 3 and 4, is about SGD on realisable least squares, where ℓ = ⟨w −
w*, x⟩²/2. The features are x_j = ±σ_j with σ_j ∝ 1/j and ‖x‖ = 1, so β = 1. SGD draws single
examples with replacement, from W₀ = 0, with η = 1/(2β) and T = n.

The examples are exchangeable, so a mean over the index i is taken at the last one.
"""

import math
from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize_scalar

HINGE_DIMENSION = 10
HINGE_DIAMETER = 8.0
HINGE_FLIPS = 0.1
REDRAWS = 6
"""How often Z_i is drawn for each Z_−i."""

DIMENSION = 50
BETA = 1.0
ETA = 0.5
PAIRS = 40
"""How many pairs of runs that differ in one example make one repeat."""
SCALES = 1 / np.arange(1, DIMENSION + 1)
SCALES /= np.linalg.norm(SCALES)
TARGET = np.sqrt(SCALES / SCALES.sum())
"""The true weights w*."""

Mean = tuple[float, float]
"""A value and its standard error."""


def hinge(n: int, repeats: int, rng: np.random.Generator) -> dict[str, Mean]:
    """Simulates Theorem 3 on the hinge loss.

    ℓ = max(0, 1 − ⟨w, yx⟩), with x uniform on the sphere and y = sign x₁, at times flipped.
    """

    def draw(*shape: int) -> np.ndarray:
        x = rng.normal(size=(*shape, HINGE_DIMENSION))
        y = np.sign(x[..., :1]) * np.where(rng.random((*shape, 1)) < HINGE_FLIPS, -1, 1)
        return y * x / np.linalg.norm(x, axis=-1, keepdims=True)

    shared = draw(repeats, n - 1)
    redrawn = draw(repeats, REDRAWS)

    def subgradient(w: np.ndarray) -> np.ndarray:
        active = (w @ shared.mT < 1).astype(float)
        return -(active @ shared + ((w * redrawn).sum(-1, keepdims=True) < 1) * redrawn) / n

    W = descend(subgradient, np.zeros_like(redrawn), n, HINGE_DIAMETER)
    others = (W.sum(1, keepdims=True) - W) / (REDRAWS - 1)
    # One redraw's Z_i is fresh for the others' models, so the gap needs no test set.
    losses = np.maximum(0, 1 - W @ redrawn.mT)
    seen = np.einsum("raa->ra", losses)
    return {
        "gap": mean((losses.sum(2) - seen) / (REDRAWS - 1) - seen),
        "omniscient": mean(2 * np.linalg.norm(W - others, axis=-1)),
        "worst_case": worst_case(n, HINGE_DIAMETER),
    }


def linear(n: int, repeats: int, rng: np.random.Generator) -> dict[str, Mean]:
    """Simulates Theorem 3 on the hard instance.

    Each Z_i gives another W, so I(W; Z_i | Z_−i) = ln d, and D √(2I) is the bound at ΔG = 0.
    """
    measured = _averaged(lambda: HardInstance(n, rng, exact_minimiser=False).theorem_3(), repeats)
    unperturbed = math.sqrt(2 * math.log(2 * n**2))
    return measured | {"worst_case": worst_case(n, 1), "unperturbed": (unperturbed, 0.0)}


def erm(n: int, repeats: int, rng: np.random.Generator) -> dict[str, Mean]:
    """Simulates Theorem 4 on the hard instance, with the exact empirical risk minimiser."""
    return _averaged(lambda: HardInstance(n, rng, exact_minimiser=True).theorem_4(), repeats)


def smooth(n: int, repeats: int, rng: np.random.Generator) -> dict[str, Mean]:
    """Simulates Theorem 5 on least squares."""
    gap, stability, train_loss, excess = np.array(
        [_smooth_repeat(n, rng) for _ in range(repeats)]
    ).T
    _, stderr = mean(np.vectorize(proposition_3)(stability, train_loss))
    return {
        "gap": mean(gap),
        "proposition_3": (proposition_3(stability.mean(), train_loss.mean()), stderr),
        "stability": mean(stability),
        "excess_risk": mean(excess),
        "proposition_4": (proposition_4(n, n, TARGET @ TARGET), 0.0),
    }


class HardInstance:
    """The problem ℓ = −⟨w, z⟩ with z uniform over d = 2n² basis vectors, on a ball of diameter 1.

    Given the counts c of Z_−i, the sample with Z_i = e_k gives W_k = ρ_k (c + e_k). Each attribute
    has one entry for each k, so conditional means are exact.
    """

    def __init__(self, n: int, rng: np.random.Generator, exact_minimiser: bool) -> None:
        self.n = n
        self.d = 2 * n**2
        self.counts = c = np.bincount(rng.integers(self.d, size=n - 1), minlength=self.d)
        squared = c @ c + 2 * c + 1
        # The gradient is constant: descent ends at Tη = √n times the sample mean, projected.
        self.rho = rho = np.minimum(
            math.inf if exact_minimiser else n**-0.5, 0.5 / np.sqrt(squared)
        )
        self.centre = m = rho.mean() * c + rho / self.d
        self.distance = np.sqrt(np.maximum(rho**2 * squared - 2 * rho * (c @ m + m) + m @ m, 0))
        self.own_loss = -rho * (c + 1)
        self.train_loss = -rho * squared / n
        self.risk = -rho * n / self.d

    def theorem_3(self) -> dict[str, np.ndarray]:
        return {"gap": self.risk - self.own_loss, "omniscient": 2 * self.distance}

    def theorem_4(self) -> dict[str, np.ndarray]:
        """mean_i E|ℓ(m_i, Z_i) − ℓ(W, Z_i)| + E|L_μ(m_i) − L_μ(W)|. Eq. (D.6) has L_S for ℓ."""
        m = self.centre
        population = np.abs(-m.mean() - self.risk)
        return {
            "gap": self.risk - self.own_loss,
            "omniscient": np.abs(-m - self.own_loss) + population,
            "printed_d6": np.abs(-(self.counts @ m + m) / self.n - self.train_loss) + population,
            "excess_risk": self.risk + 0.5 / math.sqrt(self.d),
        }


def _averaged(draw: Callable[[], dict[str, np.ndarray]], repeats: int) -> dict[str, Mean]:
    draws = [{name: values.mean() for name, values in draw().items()} for _ in range(repeats)]
    return {name: mean(np.array([draw[name] for draw in draws])) for name in draws[0]}


def descend(
    subgradient: Callable[[np.ndarray], np.ndarray], start: np.ndarray, n: int, diameter: float
) -> np.ndarray:
    """Takes n² steps of projected subgradient descent."""
    w = start
    for _ in range(n**2):
        w = project(w - diameter / n**1.5 * subgradient(w), diameter)
    return w


def project(w: np.ndarray, diameter: float) -> np.ndarray:
    return w / np.maximum(1, np.linalg.norm(w, axis=-1, keepdims=True) / (diameter / 2))


def worst_case(n: int, diameter: float) -> Mean:
    return 16 * diameter / math.sqrt(n), 0.0


def _smooth_repeat(n: int, rng: np.random.Generator) -> list[float]:
    """Returns one repeat's mean gap, stability, training loss and excess risk."""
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


def sgd(x: np.ndarray, picks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the last and averaged iterates less w*. `x` is (runs, n, d), `picks` (T, runs)."""
    error = np.tile(-TARGET, (len(x), 1))
    total = error.copy()
    for pick in picks:
        example = x[np.arange(len(x)), pick]
        error = error - ETA * (error * example).sum(1, keepdims=True) * example
        total += error
    return error, total / (len(picks) + 1)


def proposition_3(stability: float, train_loss: float, beta: float = BETA) -> float:
    """Minimises (2β L_S/γ + (β + γ) ε/2) / (1 − β/γ) over γ > β, with ε = E‖W − W′‖²."""
    return 1.5 * beta * stability + math.sqrt(
        2 * stability * (2 * beta * train_loss + beta**2 * stability)
    )


def proposition_4(n: int, steps: int, squared_target: float) -> float:
    """Bounds the averaged iterate's excess risk when L_μ(w*) = 0, at the best γ > β."""

    def bound(gamma: float) -> float:
        stability = (1 + steps / n) / n * 4 * math.e * gamma * BETA * ETA
        optimisation = (0.5 + BETA * ETA) / ((steps + 1) * ETA)
        return (gamma + BETA) / (gamma - BETA) * (stability + optimisation) * squared_target

    return minimize_scalar(bound, bounds=(1.001 * BETA, 1000 * BETA)).fun


def mean(samples: np.ndarray) -> Mean:
    """Averages the independent repeats along the first axis. Other axes are averaged first."""
    repeats = samples.reshape(len(samples), -1).mean(1)
    return float(repeats.mean()), float(repeats.std(ddof=1) / math.sqrt(len(repeats)))


def fitted_slope(n: np.ndarray, value: np.ndarray, stderr: np.ndarray) -> Mean:
    """Fits log value to log n by least squares, over the positive values, and returns the slope."""
    kept = value > 0
    if kept.sum() < 2:
        return math.nan, math.nan
    x = np.log(n[kept]) - np.log(n[kept]).mean()
    weights = x / (x @ x)
    return weights @ np.log(value[kept]), float(
        np.linalg.norm(weights * stderr[kept] / value[kept])
    )
