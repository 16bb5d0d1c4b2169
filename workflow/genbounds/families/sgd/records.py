"""The records that pass the estimators' measurements from stage to stage."""

import math

import numpy as np

from genbounds.core.records import Record, Trace


class Point(Record):
    """Losses and curvature at one point of weight space, on the training and probe sets."""

    train_loss: float
    train_accuracy: float | None
    probe_losses: np.ndarray
    train_trace: Trace
    probe_trace: Trace


class Trained(Record):
    """The measurements at the trained weights W."""

    point: Point
    test_losses: np.ndarray
    test_accuracy: float | None
    deviation: float
    """‖ν‖², the squared distance to the other models' mean."""


class AtWeights(Record):
    """What the stage `hessian_trace` stores. If a training diverged, only the sizes count."""

    n: int
    steps: int
    diverged: bool
    trained: Trained | None = None
    update_deviation: float = math.nan
    """The squared distance of the model's updates from the other models' mean, over all steps."""
    factor: float = math.nan
    """R²/n."""


class Solve(Record):
    """One λ's solution of (αI + H) r = Hν − J, without the vector r."""

    lam: float
    shift: float
    squared_norm: float
    iterations: int
    residual: float
    converged: bool


class Perturbed(Record):
    """The measurements at W + ΔG for one λ."""

    solve: Solve
    point: Point


class CrossLosses(Record):
    """The losses that compare one model's split with the other splits."""

    other_sets: list[float]
    """The model's loss on each of the other training sets, in the order of their splits."""
    centre_train_loss: float
    """L_S(m), where m has the other models' mean weights and buffers."""
    centre_probe_losses: np.ndarray


class Curve(Record):
    """Losses with noise of each scale on one point of weight space.

    Arrays are indexed by (scale, loss), and those of the probe set by example too. The losses are
    the cell's own and, for a classifier, the 0-1 error.
    """

    scales: list[float]
    train_rise: np.ndarray
    probe_rise: np.ndarray
    """The two rises are the noisy loss minus the trained model's loss."""
    train_above_centre: np.ndarray
    probe_above_centre: np.ndarray
    """These two are the noisy loss minus that of the other models' mean, under the same noise."""


class UnderNoise(Record):
    """What the stage `real_noise` stores."""

    at_weights: Curve
    perturbed: list[Curve]
    """The curve at W + ΔG, for each λ."""
    fresh_error: float | None
    """A classifier's 0-1 error on a share of the other training sets."""


class ShapedNoise(Record):
    """What the stage `shaped_noise` stores."""

    losses: UnderNoise
    variance: float
    """Half the squared distance under Σ⁻¹ from the next model. Σ depends on neither of the two."""


class Spread(Record):
    """A mean, with each split's and each probe block's share of its error."""

    mean: float
    splits: list[float]
    blocks: list[float]


class Terms(Record):
    """The means from which one bound of one cell is computed. `factor` is R²/n."""

    factor: float
    steps: int
    variance: Spread
    trace: Spread
    penalty: Spread
    penalty_less_gap: Spread
    cross_gap: Spread
