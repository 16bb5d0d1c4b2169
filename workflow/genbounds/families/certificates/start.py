"""Tests whether the model that a certificate starts from has already learnt the data.

On easy data an untrained network can happen to be accurate, so no fixed threshold works. The
initial model is compared with networks of its own shape whose weights are drawn anew, with each
tensor's mean and spread. An untrained one is just such a draw, and seldom beats all the others.
"""

import math
from collections.abc import Callable
from contextlib import ExitStack

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from genbounds.core.criteria.built_in import class_logits
from genbounds.core.curvature.checks.outputs import evaluating
from genbounds.core.curvature.network import Network
from genbounds.core.data.examples import Examples
from genbounds.core.data.inputs import Inputs
from genbounds.core.data.pool import random_order
from genbounds.core.errors import InputError

EXAMPLES = 1000
BATCH = 250
MOST_FEATURES = 256
RIDGE = 0.05
DRAWS = 600
"""The number of redraws. An untrained network beats all with a chance of 1 in 601 per score."""
MARGIN = 0.01
"""The smallest lead in a score that counts."""
EARLY_DRAWS = 30
EARLY_DEVIATIONS = 12
EARLY_LEAD = 0.1
"""A model that leads the early draws by this, and by `EARLY_DEVIATIONS`, is refused at once."""


def refuse_learnt_start(network: Network, data: Examples, name: str, declaration: str) -> None:
    """Raises if the network has learnt the classes.

    `declaration` is how the caller would say that it was trained on other data.
    """
    if has_learnt(network, data):
        raise _refusal(name, declaration)


@torch.no_grad()
def has_learnt(network: Network, data: Examples) -> bool:
    sample = data.rows(random_order(len(data.y), 0, "start")[:EXAMPLES])
    # Most draws have a loss score of 0, so the spread of that one says little.
    return _beats_its_redraws(network, lambda one: _scores(one, sample), early_scores=2)


@torch.no_grad()
def refuse_low_loss(
    network: Network, data: Examples, loss_of: Callable[[Network, Examples], float]
) -> None:
    """Raises if the network has learnt labels that are not classes.

    The one score is the share of the loss that the network saves, relative to its loss when each
    example has another's label, since small outputs alone can make a loss low. Tokens are their own
    labels, so for them a network's score is the initial model's loss divided by its own.
    """
    sample = data.rows(random_order(len(data.y), 0, "start")[: EXAMPLES // data.y[0].numel() + 50])
    has_tokens = sample.y.ndim > 1 and not sample.y.is_floating_point()
    mismatched = sample._replace(y=sample.y.roll(1, 0))

    def scores(network: Network) -> np.ndarray:
        loss = loss_of(network, sample)
        if has_tokens:
            return np.nan_to_num([initial_loss / max(loss, 1e-30)])
        return np.nan_to_num([1 - loss / max(loss_of(network, mismatched), 1e-30)])

    initial_loss = loss_of(network, sample)
    if _beats_its_redraws(network, scores, early_scores=1):
        raise _refusal("the model", "pretrained=True")


def _refusal(name: str, declaration: str) -> InputError:
    return InputError(
        f"{name} already fits the data better than untrained networks of its shape do. If it "
        "was trained on any of these examples, a certificate would be false: start from an "
        f"untrained model. If it was trained only on other data, say so with {declaration}"
    )


def _beats_its_redraws(
    network: Network, scores: Callable[[Network], np.ndarray], early_scores: int
) -> bool:
    """Whether one of the network's scores is above that of every random redraw of its weights.

    The test ends early if the network has a wide lead in one of the first `early_scores` scores.
    """
    own = scores(network)
    is_ahead = own > MARGIN
    if not is_ahead.any():
        return False
    redrawn = Network(network.model, network.convention)
    generator = torch.Generator().manual_seed(0)
    drawn: list[np.ndarray] = []
    while is_ahead.any() and len(drawn) < DRAWS:
        for weight, like in zip(
            redrawn.model.parameters(), network.model.parameters(), strict=True
        ):
            weight.copy_(_redrawn(like, generator))
        drawn.append(scores(redrawn))
        is_ahead &= own > drawn[-1] + MARGIN
        if len(drawn) == EARLY_DRAWS:
            is_far_ahead = own > np.mean(drawn, 0) + EARLY_DEVIATIONS * np.std(drawn, 0)
            is_far_ahead &= own > np.max(drawn, 0) + EARLY_LEAD
            if (is_ahead & is_far_ahead)[:early_scores].any():
                return True
    return bool(is_ahead.any())


def _redrawn(weight: Tensor, generator: torch.Generator) -> Tensor:
    if weight.numel() < 2 or not weight.is_floating_point():
        return weight
    noise = torch.randn(weight.shape, generator=generator).to(weight)
    return weight.mean() + weight.std() * (noise - noise.mean()) / noise.std()


def _scores(network: Network, data: Examples) -> np.ndarray:
    """Scores what the network knows about the labels in three ways, each from 0 to 1.

    - The share of the labels' variance that a linear function of the outputs explains. It exposes
      a trained model even if its outputs were scaled or permuted.
    - The same for the last layer's inputs. It exposes a trained model with a new last layer.
    - How far the cross-entropy is below that of knowing only how common each class is.
    """
    features, logits = _features_and_logits(network, data.x)
    labels = data.y.cpu()
    classes = F.one_hot(labels.unique(return_inverse=True)[1]).double()
    if classes.shape[1] < 2 or not logits.isfinite().all():
        return np.zeros(3)
    shares = classes.mean(0)
    directions, sizes, _ = torch.linalg.svd(logits - logits.mean(0), full_matrices=False)
    directions = directions[:, sizes > 1e-6 * logits.norm()]  # the rest is rounding
    explained = (directions.T @ classes).square().sum() / (classes - shares).square().sum()
    gain = 1 - F.cross_entropy(logits, labels) / torch.special.entr(shares).sum()
    scores = torch.stack([explained, _predictable_share(features, classes - shares), gain])
    return scores.nan_to_num(neginf=0).clamp(min=0).numpy()


def _predictable_share(features: Tensor, labels: Tensor) -> Tensor:
    """Computes the leave-one-out R² of a ridge regression, in which width alone scores nothing."""
    features = features - features.mean(0)
    variances = features.square().sum(0)
    features = features[:, variances.topk(min(MOST_FEATURES, len(variances))).indices]
    gram = features.T @ features
    gram.diagonal().add_(RIDGE * gram.diagonal().mean())
    root, _ = torch.linalg.cholesky_ex(gram)
    whitened = torch.linalg.solve_triangular(root, features.T, upper=False)
    leverages = whitened.square().sum(0) + 1 / len(labels)
    residuals = (labels - whitened.T @ (whitened @ labels)) / (1 - leverages[:, None])
    return 1 - residuals.square().sum() / labels.square().sum()


def _features_and_logits(network: Network, x: Inputs) -> tuple[Tensor, Tensor]:
    """Computes the last dense layer's inputs (or, without one, the logits), and the logits."""
    given: list[Tensor] = []

    def keep(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        given[:] = inputs[:1]

    batches = []
    with evaluating(network.model), network.full_precision(), torch.no_grad(), ExitStack() as hooks:
        for layer in network.model.modules():
            if isinstance(layer, nn.Linear):
                hooks.enter_context(layer.register_forward_pre_hook(keep))
        for rows in torch.arange(len(x)).tensor_split(math.ceil(len(x) / BATCH)):
            logits = class_logits(network(x[rows]))
            has_rows = given and given[0].shape[:-1] == rows.shape
            batches.append((given[0] if has_rows else logits, logits))
    features, logits = (torch.cat(parts).cpu().double() for parts in zip(*batches, strict=True))
    return features, logits
