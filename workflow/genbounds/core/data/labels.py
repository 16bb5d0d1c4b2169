"""Validates labels (classes, tokens or any numbers), and joins their batches into one tensor."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from genbounds.core.data.inputs import MASK, Inputs, Tree, padded, pieces
from genbounds.core.errors import InputError
from genbounds.core.settings.problem import TOKENS

IGNORE_INDEX = -100
"""The label of a token that does not count, as in torch and Hugging Face."""

COPIED_SHARE = 0.9
"""If this share of the labels equals some of the inputs, they were copied from those."""
PADDED_SHARE = 0.1


def joined_labels(batches: Sequence[Tensor], targets: str, name: str) -> Tensor:
    """Concatenates batches of labels of the kind `targets`. Whole numbers become int64."""
    if targets in TOKENS:
        if any(batch.ndim != 2 or batch.is_floating_point() for batch in batches):
            raise InputError(
                f"{name} needs a row of integer labels for each example, one for each token; its "
                f"labels are {batches[0].dtype} of shape {tuple(batches[0].shape)}"
            )
        return padded([batch.long() for batch in batches], IGNORE_INDEX)
    if len({batch.shape[1:] for batch in batches}) > 1:
        raise InputError(
            f"the labels in {name} have different lengths; pad them to one length, or set "
            "criterion to next_token or per_token"
        )
    labels = torch.cat(list(batches))
    if targets == "classes" and labels.shape[1:] in ((), (1,)):
        if (wrong := (labels != labels.long()) | (labels.long() < 0)).any():
            raise InputError(
                f"{name} has the label {labels[wrong][0].item()}; labels are whole numbers from 0, "
                "so turn −1 and 1 into 0 and 1. Other labels need a criterion for regression"
            )
        return labels.reshape(-1).long()
    return labels if labels.is_floating_point() else labels.long()


def aligned(x: Tree, y: Tensor, name: str, config: Any) -> tuple[Tree, Tensor]:
    """Moves one batch's padding to the end. `config` is a Hugging Face model's, or None."""
    if getattr(config, "is_encoder_decoder", False) and isinstance(x, dict):
        # Given its labels, such a model makes its decoder's inputs itself.
        x = x if "decoder_input_ids" in x else x | {"labels": y.long()}
    is_decoder = isinstance(x, dict) and bool(x.keys() & {"labels", "decoder_input_ids"})
    mask = x.get(f"decoder_{MASK}" if is_decoder else MASK) if isinstance(x, dict) else None
    if mask is None or mask.shape != y.shape:
        return x, y
    if (y[mask == 0] != IGNORE_INDEX).any():
        raise InputError(
            f"the labels in {name} would count the padding as text; set them to {IGNORE_INDEX} "
            "where the attention_mask is 0"
        )
    if is_decoder or not (mask[:, 1:] > mask[:, :-1]).any():
        return x, y
    rows, order = torch.arange(len(y))[:, None], (mask == 0).byte().argsort(stable=True).cpu()
    along = [entry for entry, part in x.items() if part is not None and part.shape[:2] == y.shape]
    return x | {entry: x[entry][rows, order] for entry in along}, y[rows, order]


def check_labels(x: Inputs, y: Tensor, targets: str, name: str, config: Any) -> None:
    """Refuses labels that the criterion would pair with the wrong positions, or padding."""
    if targets == "next tokens" and getattr(config, "is_encoder_decoder", False):
        raise InputError(
            "criterion: a model with an encoder and a decoder shifts its labels itself; set "
            "criterion to per_token"
        )
    same, following = (share_copied(x, y, ahead) for ahead in (0, 1))
    if targets == "next tokens" and following > max(COPIED_SHARE, same):
        raise InputError(
            f"the labels in {name} are already the next tokens, and next_token would shift them "
            "again; set criterion to per_token"
        )
    has_entries = not isinstance(x, Tensor) and isinstance(x.groups[0], dict)
    if targets == "tokens" and same == 1 > following and (config or has_entries):
        raise InputError(
            f"each label in {name} is the very token that the model is given at that position. To "
            "predict the next token, set criterion to next_token; to fill in gaps, mask the inputs"
        )
    _refuse_counted_padding(x, y, name, config)


def share_copied(x: Inputs, y: Tensor, ahead: int) -> float:
    """Returns the share of the labels that equal the input token `ahead` places after them."""
    equal = counted = 0
    for positions, batch in pieces(x):
        if (ids := token_ids(batch)) is not None and ids.shape[1] <= y.shape[1]:
            ids = ids[:, ahead:]
            labels = y[positions, : ids.shape[1]].to(ids.device)
            equal += int((labels == ids).sum())
            counted += int((labels != IGNORE_INDEX).sum())
    return equal / max(counted, 1)


def token_ids(batch: Tree) -> Tensor | None:
    """Returns the inputs at the positions of the outputs, or None if they are not tokens."""
    if isinstance(batch, dict):
        batch = (
            None if "labels" in batch else batch.get("decoder_input_ids", batch.get("input_ids"))
        )
    elif isinstance(batch, tuple):
        batch = batch[0]
    are_tokens = isinstance(batch, Tensor) and batch.ndim == 2 and not batch.is_floating_point()
    return batch if are_tokens else None


def _refuse_counted_padding(x: Inputs, y: Tensor, name: str, config: Any) -> None:
    """Refuses labels that count padding, seen as the model's pad token repeated at either end."""
    pad = getattr(config, "pad_token_id", None)
    is_text = getattr(config, "is_encoder_decoder", False) or share_copied(x, y, 0) > COPIED_SHARE
    if isinstance(pad, int) and is_text and y.shape[1] > 2:
        is_padded = (y[:, -2:] == pad).all(1) | (y[:, :2] == pad).all(1)
        if is_padded.sum() > max(PADDED_SHARE * len(y), 1):
            raise InputError(
                f"the labels in {name} would count the padding, token {pad}, as text; set them to "
                f"{IGNORE_INDEX} there, and give the inputs an attention_mask"
            )
