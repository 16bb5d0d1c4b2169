"""Checks a sequence model: its padding, which tokens it can see, and the loss it trains on."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from genbounds.core.criteria.base import Criterion
from genbounds.core.criteria.built_in import CrossEntropy, NextToken, PerToken
from genbounds.core.curvature.checks.outputs import HALF_TOLERANCE, differ
from genbounds.core.curvature.network import Network
from genbounds.core.data.examples import Examples
from genbounds.core.data.inputs import MASK, few_of, has_mask, joined, pieces, take, unpadded
from genbounds.core.data.labels import COPIED_SHARE, IGNORE_INDEX, share_copied, token_ids
from genbounds.core.errors import InputError

LOSS_TOLERANCE = 1e-3


def align_virtual_tokens(network: Network, criterion: Criterion) -> None:
    """Skip the outputs for the virtual tokens of prompt tuning.

    The last of them predicts the first real token, as in peft's loss. So for `next_token`, the
    outputs are shifted here, and the labels no longer are.
    """
    model: Any = network.model
    adapter = getattr(model, "active_peft_config", None)
    if not (getattr(adapter, "is_prompt_learning", False) and isinstance(criterion, PerToken)):
        return
    if adapter and adapter.peft_type != "PREFIX_TUNING" and not model.config.is_encoder_decoder:
        shift = type(criterion).shift
        network.convention.real_positions = slice(
            adapter.num_virtual_tokens - shift, -shift or None
        )
        criterion.shift = 0


@torch.no_grad()
def settle_padding(
    network: Network, sets: Sequence[Examples], criterion: Criterion, is_quantised: bool
) -> bool:
    """Make the network drop the padding if padding changes its outputs. Return whether it does.

    The exception is a classifier of the caller's own whose inputs all have one length, as it may
    have been trained to expect that padding.
    """
    batches = [batch for data in sets if has_mask(data.x) for _, batch in pieces(data.x)]
    batches = [batch for batch in batches if not batch[MASK].all() and batch[MASK].any(1).all()]
    if not batches:
        return False
    is_ragged = len({batch[MASK].shape[1] for batch in batches}) > 1
    left_padded = max(batches, key=lambda batch: int((batch[MASK][:, 0] == 0).any()))
    x = joined([take(b, b[MASK].sum(1).argsort()[:2]) for b in (left_padded, batches[-1])])
    outputs = network(x)
    try:
        alone = network(unpadded(x))
    except Exception:  # it takes only one length
        return False
    if outputs.ndim > 2 and not isinstance(criterion, PerToken):
        return False
    if outputs.ndim > 2:
        is_real = alone.any(2, keepdim=True)
        outputs = outputs[:, : alone.shape[1]] * is_real
    is_hugging_face = any(hasattr(module, "config") for module in network.model.modules())
    expects_padding = not (is_hugging_face or is_ragged or isinstance(criterion, PerToken))
    network.convention.drops_padding = is_quantised or (
        differ(outputs, alone) and not expects_padding
    )
    return network.convention.drops_padding


@torch.no_grad()
def check_causal(network: Network, data: Examples, criterion: PerToken, name: str) -> None:
    """Refuse a model that is to predict the next token, and whose outputs depend on that token."""
    rows = few_of(torch.arange(len(data.y)))
    is_next = isinstance(criterion, NextToken)
    if not is_next and share_copied(*data.rows(rows), 1) <= COPIED_SHARE:
        return
    for row in rows.unique()[:2].tolist():
        ((_, batch),) = pieces(data.x[[row]])
        if (ids := token_ids(batch)) is None:
            return
        before = network(joined([batch]))
        length = ids.shape[1]
        labels = data.y[row, 1:length] if is_next else data.y[row, : length - 1]
        counted = (labels != IGNORE_INDEX).nonzero()
        for place in few_of(counted).unique().tolist() if len(counted) else ():
            token_id = ids[0, place + 1].item()
            ids[0, place + 1] = token_id - 1 if token_id else 1
            after = network(joined([batch]))
            ids[0, place + 1] = token_id
            output = place + 1 if is_next and not criterion.shift else place
            tolerance = HALF_TOLERANCE if network.convention.goes_one_by_one else None
            if differ(before[:, output], after[:, output], before, tolerance):
                raise InputError(
                    f"{name} sees the token that it is to predict, so its loss would be too small. "
                    "Give it a causal mask. For a model that fills in masked tokens, mask the "
                    "inputs and set criterion to per_token"
                )


@torch.no_grad()
def check_own_loss(network: Network, data: Examples, criterion: Criterion, name: str) -> None:
    """Refuse a built-in cross-entropy if a Hugging Face model computes another loss itself."""
    config = getattr(network.model, "config", None)
    kind = getattr(config, "problem_type", None) or ""
    if criterion.targets == "classes" and kind.startswith(("regression", "multi_label")):
        raise InputError(
            f"{name} was trained for {kind.replace('_', ' ')}, and not to give one class. Set "
            "criterion to squared for a regression, or else to a function that gives its loss"
        )
    x, y = data.rows([0])
    is_hugging_face = type(network.model).__module__.startswith(("transformers.", "peft."))
    if not (is_hugging_face and type(criterion) in (CrossEntropy, PerToken, NextToken)):
        return
    x = unpadded(x) if has_mask(x) and network.convention.drops_padding else x
    ((_, batch),) = pieces(x)
    outputs, y = network(x), y.to(network.device)
    if isinstance(batch, Tensor | tuple) or outputs[0].numel() == 1:
        return
    given = {k: v if v is None else v.to(network.device) for k, v in batch.items()}
    labels = y[:, : outputs.shape[1]].contiguous() if isinstance(criterion, PerToken) else y
    try:
        theirs = network.model(**given | {"labels": labels}).loss.item()
    except Exception:  # it has no loss of its own for these labels
        return
    ours = criterion.losses(outputs, y).item()
    is_shifted = type(criterion) is PerToken and share_copied(x, y, 1) == 1
    if abs(ours - theirs) > LOSS_TOLERANCE * max(1, ours) and not is_shifted:
        raise InputError(
            f"{name} computes the loss {theirs:.4g} for the first example, where {criterion.name} "
            f"gives {ours:.4g}. It pairs its outputs with its labels in another way, or adds a "
            "term such as a router's loss; choose the criterion that it trains on, or write one"
        )
