"""Computes one model's measures of Jiang et al. 2019, in the form of Dziugaite et al. 2020.

F and S are each weight matrix's squared Frobenius and spectral norms, δF and δS those of its change
since the start, γ the margin, σ the weight noise that the model tolerates, and m the number of
examples.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from genbounds.core.criteria.built_in import class_logits
from genbounds.core.curvature.network import Network
from genbounds.core.curvature.risk import evaluation_batch
from genbounds.core.data.examples import Examples
from genbounds.core.data.inputs import Inputs
from genbounds.core.errors import InputError
from genbounds.families.measures.folding import Folded
from genbounds.families.measures.quantities import LABELS

NEEDS = {
    "start": [name for name in LABELS if "dist" in name or "init" in name],
    "margin": [name for name in LABELS if name.endswith(("margin", "main"))],
    "chain": [name for name in LABELS if name.startswith("log_")],
    "path": ["path_norm", "path_norm_over_margin"],
    "sigma": [name for name in LABELS if name.startswith("pacbayes")],
}
"""The measures that are blank without each ingredient."""

ACCURACY_COST = 0.1
DRAWS = 8
HALVINGS = 10
"""The bisection steps on log σ, which leave σ within about one per cent."""
SIGMA_RANGE = (1e-4, 1e1)
"""The range searched for σ, relative to the largest root mean square of a layer's weights."""
EXAMPLES_PER_DRAW = 250
"""The size of each noise draw's own sample. The draws differ more than such samples do."""


@dataclass(frozen=True)
class Ingredients:
    """What the measures are computed from."""

    matrices: Sequence[Tensor]
    initial_matrices: Sequence[Tensor]
    m: int
    margin: float
    path_norm: float
    sigma: float
    lacking: Mapping[str, str]
    """Why an ingredient is missing, by its name in NEEDS."""


def measures_of(
    network: Network, initial: Network | None, data: Examples, has_classes: bool, seed: int
) -> dict[str, tuple[float, str]]:
    """Gathers a network's ingredients, and returns each measure's value, or NaN with the reason."""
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
            sigma = _tolerated_noise(folded, data, seed, evaluation_batch(network, data.x))
        else:
            lacking["margin"] = lacking["sigma"] = "the labels are no classes"
        if has_classes and math.isnan(sigma):
            lacking["sigma"] = f"no noise in the range tried costs just {ACCURACY_COST} in accuracy"
        if not folded.is_chain:
            lacking["chain"] = "products over layers need a plain chain, without skips or attention"
        if folded.has_paths and isinstance(data.x, Tensor) and data.x.is_floating_point():
            wide = Network(network.model, network.convention)
            wide.model.double()  # since squares of squares overflow
            path_norm = _folded(wide, data.x).path_norm(torch.ones_like(data.x[:1]))
        else:
            lacking["path"] = "the path norm needs real inputs, linear layers and ReLU or its like"
    given = Ingredients(matrices, initial_matrices, len(data.y), gamma, path_norm, sigma, lacking)
    return measures(given)


def measures(given: Ingredients) -> dict[str, tuple[float, str]]:
    """Computes each measure's value from the ingredients, or gives NaN with the reason."""
    results = {}
    for name, log_m in _log_measures(given).items():
        reasons = [why for ingredient, why in given.lacking.items() if name in NEEDS[ingredient]]
        log_value = (log_m - math.log(given.m)) / 2
        value = float(log_value if name.startswith("log_") else np.exp(log_value))
        if not reasons and not math.isfinite(value):
            reasons = ["a norm or the margin in it is 0"]
        results[name] = (math.nan, reasons[0]) if reasons else (value, "")
    return {name: results[name] for name in LABELS}


@np.errstate(all="ignore")
def _log_measures(given: Ingredients) -> dict[str, float]:
    """Computes log M for each measure M, since the products themselves overflow."""
    F, S = _squared_norms(given.matrices)
    pairs = zip(given.matrices, given.initial_matrices, strict=True)
    delta_F, delta_S = _squared_norms([now - before for now, before in pairs])
    d = len(F)
    log_margin = 2 * np.log(given.margin)
    sigma = np.float64(given.sigma)
    constant = np.log(given.m / sigma) + 10
    plain = {
        "params": sum(matrix.numel() for matrix in given.matrices),
        "param_norm": F.sum(),
        "fro_dist": delta_F.sum(),
        "dist_spec_init": delta_S.sum(),
        "fro_over_spec": (F / S).sum(),
        "path_norm": given.path_norm,
        "pacbayes_flatness": 1 / sigma**2,
        "pacbayes_orig": F.sum() / (4 * sigma**2) + constant,
        "pacbayes_init": delta_F.sum() / (4 * sigma**2) + constant,
    }
    logs = {name: np.log(value) for name, value in plain.items()}
    logs["inverse_margin"] = -log_margin
    logs["path_norm_over_margin"] = logs["path_norm"] - log_margin
    for kind, norms in {"spec": S, "fro": F}.items():
        for suffix, divisor in {"": 0, "_over_margin": log_margin}.items():
            product = np.log(norms).sum() - divisor
            logs[f"log_prod_of_{kind}{suffix}"] = product
            logs[f"log_sum_of_{kind}{suffix}"] = math.log(d) + product / d
    spectral = logs["log_prod_of_spec_over_margin"]
    logs["log_spec_orig_main"] = spectral + np.log((F / S).sum())
    logs["log_spec_init_main"] = spectral + np.log((delta_F / S).sum())
    return logs


def _squared_norms(matrices: Sequence[Tensor]) -> tuple[np.ndarray, np.ndarray]:
    """Computes each matrix's F and S, from the smaller of its two Gram matrices."""
    frobenius = []
    spectral = []
    for matrix in matrices:
        rows = matrix.cpu().double().flatten(1)
        gram = rows @ rows.T if len(rows) < rows.shape[1] else rows.T @ rows
        frobenius.append(gram.trace().item())
        spectral.append(torch.linalg.eigvalsh(gram)[-1].item())
    return np.array(frobenius), np.array(spectral)


def margin(logits: Tensor, labels: Tensor) -> float:
    """Computes |the ⌊m/10⌋-th smallest margin of the true logit over the best other|."""
    true = logits.gather(1, labels[:, None])[:, 0]
    best_other = logits.scatter(1, labels[:, None], -math.inf).amax(1)
    return abs((true - best_other).kthvalue(max(len(labels) // 10, 1)).values.item())


@torch.no_grad()
def logits_of_all(network: Network, x: Inputs) -> Tensor:
    batches = torch.arange(len(x)).split(evaluation_batch(network, x))
    return class_logits(torch.cat([network(x[rows]) for rows in batches]))


def _folded(network: Network, x: Inputs) -> Folded:
    whole = Network(network.model, network.convention)
    whole.model.requires_grad_()
    whole.parameters = list(whole.model.parameters())
    return Folded(whole, x[[0, 0]])


def _tolerated_noise(folded: Folded, data: Examples, seed: int, batch: int) -> float:
    """Finds the largest σ that costs at most 0.1 in mean accuracy, by bisection on fixed draws."""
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

    def is_tolerated(sigma: float) -> bool:
        """Tests σ, and stops once the draws so far have lost more than all of them may."""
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
        if is_tolerated(middle):
            low = middle
        else:
            high = middle
    return math.nan if low == ends[0] or high == ends[1] else low
