"""Proposition 2 with its prior centred on the initial weights, not on the other models' mean."""

import numpy as np
from torch.nn.utils import parameters_to_vector

from genbounds import hessian_trace


def bound(cell):
    start = parameters_to_vector(cell.initial_model.parameters())
    distances, traces = [], []
    for model, data in zip(cell.models, cell.train_sets, strict=True):
        distances.append((parameters_to_vector(model.parameters()) - start).square().sum().item())
        traces.append(hessian_trace(model, data, trace_tolerance=0.2).value)
    A = np.sqrt((cell.loss_cap / 2) ** 2 * np.mean(distances) / (cell.n * cell.steps))
    B = cell.steps * abs(np.mean(traces)) / 2
    sigma = np.cbrt(A / (2 * B))
    return {"value": A / sigma + sigma**2 * B, "trajectory": A, "flatness": B, "sigma2": sigma**2}
