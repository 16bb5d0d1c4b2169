"""Draws Figure 2, which is computed on a quadratic loss in two dimensions."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from genbounds.report import style

HESSIAN = np.diag([0.25, 4.0])
SHIFT = 0.5
RUNS = 150
STEPS = 40
RATE = 0.1
CAPTION = (
    "This is an illustration, and no experiment. Theorem 2 shifts the trained weights toward their "
    "mean. That is cheap where the runs differ along a flat direction of the loss, as in (b), and "
    "expensive where they differ along a sharp one, as in (c)."
)


def draw_schematic(title: str, paths: Sequence[Path]) -> None:
    footer = (
        f"Computed from {RUNS} runs of gradient descent on a quadratic with curvatures 0.25 and 4, "
        f"with α = {SHIFT}. Grey lines are level sets of the loss. The shift removes variance "
        "along the flat direction at little cost, and leaves it along the sharp one."
    )
    rng = np.random.default_rng(0)
    with style.canvas(paths, 1, 3, title, footer, caption=CAPTION) as axes:
        aligned = trajectories([1.1, 0.1], rng)
        misaligned = trajectories([0.16, 0.6], rng)
        _three_trajectories(axes[0, 0], trajectories([1.1, 0.3], rng), rng)
        _covariance(axes[0, 1], aligned[:, -1], "(b) Aligned")
        _covariance(axes[0, 2], misaligned[:, -1], "(c) Misaligned")
        axes[0, 0].set_ylabel("sharp direction")


def trajectories(spread: Sequence[float], rng: np.random.Generator) -> np.ndarray:
    """Runs gradient descent on (w − z)ᵀH(w − z)/2, where each run's sample moves its minimum z."""
    minima = rng.normal(size=(RUNS, 2)) * spread
    path = [np.tile([-2.6, 1.3], (RUNS, 1))]
    for _ in range(STEPS):
        path.append(path[-1] - RATE * (path[-1] - minima) @ HESSIAN)
    return np.stack(path, 1)


def perturbation(final: np.ndarray) -> np.ndarray:
    """Computes ΔG = −(αI + H)⁻¹ α ν, which is Eq. (B.5) with J = 0."""
    return -np.linalg.solve(SHIFT * np.eye(2) + HESSIAN, SHIFT * (final - final.mean(0)).T).T


def _three_trajectories(ax: Axes, runs: np.ndarray, rng: np.random.Generator) -> None:
    run = np.argmax(runs[:, -1] @ [1, -2])
    share = np.linspace(0, 1, STEPS + 1)[:, None]
    omniscient = runs[run] + share * perturbation(runs[:, -1])[run]
    noisy = omniscient + np.cumsum(rng.normal(0, 0.08, omniscient.shape) * (share > 0), 0)
    for path, colour, label in [
        (runs[run], style.ORANGE, "Trained weights W"),
        (omniscient, style.BLUE, "After Theorem 2's shift: W + ΔG"),
        (noisy, style.GREEN, "With noise added"),
    ]:
        ax.plot(*path.T, color=colour, label=label, linewidth=1.2, marker="o", markevery=[-1])
    ax.annotate("start", runs[run, 0], (4, 2), textcoords="offset points")
    _level_sets(ax, runs[:, -1].mean(0))
    ax.set_title("(a) The three trajectories")


def _covariance(ax: Axes, final: np.ndarray, heading: str) -> None:
    moved = final + perturbation(final)
    ax.scatter(final[:, 0], final[:, 1], s=7, color=style.ORANGE, linewidths=0, zorder=2)
    ax.scatter(moved[:, 0], moved[:, 1], s=7, color=style.BLUE, linewidths=0, zorder=3)
    _level_sets(ax, final.mean(0))
    ax.set_title(f"{heading}: {moved.var(0).sum() / final.var(0).sum():.0%} of variance left")


def _level_sets(ax: Axes, centre: np.ndarray) -> None:
    x, y = np.meshgrid(np.linspace(-3.4, 1.6, 120), np.linspace(-2.3, 2.3, 120))
    loss = (HESSIAN[0, 0] * (x - centre[0]) ** 2 + HESSIAN[1, 1] * (y - centre[1]) ** 2) / 2
    ax.contour(x, y, loss, [0.05, 0.2, 0.6, 1.5, 3, 5], colors="0.82", linewidths=0.7, zorder=0)
    ax.set(xlabel="flat direction", xticks=[], yticks=[])
