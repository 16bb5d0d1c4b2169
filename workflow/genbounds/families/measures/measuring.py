"""Takes every measure of one model."""

import itertools
import math
from functools import partial

import torch
from torch import Tensor

from genbounds.core.criteria.classes import class_logits
from genbounds.core.curvature.batching import evaluation_batch
from genbounds.core.curvature.network import Network
from genbounds.core.data.inputs import Inputs
from genbounds.core.data.tensors import Examples
from genbounds.core.errors import InputError
from genbounds.families.measures.folding import Folded
from genbounds.families.measures.formulas import Ingredients, margin, measures

ACCURACY_COST = 0.1
DRAWS = 8
HALVINGS = 10
"""Of the range of log σ, which leaves σ within about one per cent."""
SIGMA_RANGE = (1e-4, 1e1)
"""Relative to the root mean square of the largest layer's weights."""
EXAMPLES_PER_DRAW = 250
"""Each draw has its own, since the draws differ more than samples of this size do."""


def measures_of(
    network: Network, initial: Network | None, data: Examples, has_classes: bool, seed: int
) -> dict[str, tuple[float, str]]:
    """Each measure's value, or NaN with the reason."""
    with network.full_precision():
        folded = _folded(network, data.x)
        matrices = folded.matrices()
        if not matrices:
            raise InputError("the model has no weight matrix, and the measures are norms of those")
        at_start = _folded(initial, data.x).matrices() if initial else matrices
        initial_matrices = [matrix.to(network.device) for matrix in at_start]
        if [m.shape for m in matrices] != [m.shape for m in initial_matrices]:
            raise InputError(
                "initial_model must have the model's weight matrices, in the same shapes"
            )
        lacking = {} if initial else {"start": "the initial weights are not known"}
        gamma = sigma = path_norm = math.nan
        if has_classes:
            data = Examples(data.x, data.y.reshape(-1))
            labels = data.y.to(network.device)
            gamma = margin(logits_of_all(network, data.x), labels)
            sigma = _borne_noise(folded, data, seed, evaluation_batch(network, data.x))
        else:
            lacking["margin"] = lacking["sigma"] = "the labels are no classes"
        if has_classes and math.isnan(sigma):
            lacking["sigma"] = f"no noise in the range tried costs just {ACCURACY_COST} in accuracy"
        if not folded.is_chain:
            lacking["chain"] = "products over layers need a plain chain, without skips or attention"
        if folded.has_paths and isinstance(data.x, Tensor) and data.x.is_floating_point():
            wide = Network(network.model, network.habits)
            wide.model.double()  # since squares of squares overflow
            path_norm = _folded(wide, data.x).path_norm(torch.ones_like(data.x[:1]))
        else:
            lacking["path"] = "the path norm needs real inputs, linear layers and ReLU or its like"
    given = Ingredients(matrices, initial_matrices, len(data.y), gamma, path_norm, sigma, lacking)
    return measures(given)


@torch.no_grad()
def logits_of_all(network: Network, x: Inputs) -> Tensor:
    batches = torch.arange(len(x)).split(evaluation_batch(network, x))
    return class_logits(torch.cat([network(x[rows]) for rows in batches]))


def _folded(network: Network, x: Inputs) -> Folded:
    whole = Network(network.model, network.habits)
    whole.model.requires_grad_()
    whole.parameters = list(whole.model.parameters())
    return Folded(whole, x[[0, 0]])


def _borne_noise(folded: Folded, data: Examples, seed: int, batch: int) -> float:
    """The largest σ that costs at most 0.1 in mean accuracy, by bisection on the same draws."""
    generator = torch.Generator().manual_seed(seed)
    order = torch.randperm(len(data.y), generator=generator)
    places = torch.arange(DRAWS * min(EXAMPLES_PER_DRAW, len(order))).view(DRAWS, -1)
    samples = order[places % len(order)]
    matrices = folded.matrices()
    draws = [
        [torch.randn(m.shape, generator=generator).half() for m in matrices] for _ in range(DRAWS)
    ]

    def hits(weights: list[Tensor], rows: Tensor) -> Tensor:
        logits = folded.with_matrices(weights, (data.x[part] for part in rows.split(batch)))
        return (class_logits(logits).argmax(1).cpu() == data.y[rows].cpu()).double()

    def accuracy(sigma: float, noise: list[Tensor], rows: Tensor) -> float:
        noisy = [m.add(piece.to(m), alpha=sigma) for m, piece in zip(matrices, noise, strict=True)]
        return hits(noisy, rows).mean().item()

    def is_borne(sigma: float) -> bool:
        """It stops once the draws so far have lost more than all of them may."""
        totals = itertools.accumulate(map(partial(accuracy, sigma), draws, samples))
        return all(
            (total + (DRAWS - done)) / DRAWS >= least for done, total in enumerate(totals, 1)
        )

    used, positions = samples.unique(return_inverse=True)
    least = hits(matrices, used)[positions].mean().item() - ACCURACY_COST
    size = max(matrix.square().mean().sqrt().item() for matrix in matrices)
    low, high = ends = [size * factor for factor in SIGMA_RANGE]
    for _ in range(HALVINGS):
        middle = math.sqrt(low * high)
        if is_borne(middle):
            low = middle
        else:
            high = middle
    return math.nan if low == ends[0] or high == ends[1] else low
