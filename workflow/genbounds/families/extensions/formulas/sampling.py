"""Means of simulated quantities, and the power of n that they follow."""

import math

import numpy as np

Mean = tuple[float, float]
"""A value and its standard error."""


def mean(samples: np.ndarray) -> Mean:
    """Over independent repeats along the first axis. Other axes are averaged first."""
    repeats = samples.reshape(len(samples), -1).mean(1)
    return float(repeats.mean()), float(repeats.std(ddof=1) / math.sqrt(len(repeats)))


def fitted_slope(n: np.ndarray, value: np.ndarray, stderr: np.ndarray) -> Mean:
    """Least squares of log value on log n, over the positive values."""
    kept = value > 0
    if kept.sum() < 2:
        return math.nan, math.nan
    x = np.log(n[kept]) - np.log(n[kept]).mean()
    weights = x / (x @ x)
    return weights @ np.log(value[kept]), float(
        np.linalg.norm(weights * stderr[kept] / value[kept])
    )
