"""Replaces images or texts by the features that a frozen, pretrained network gives them.

An example's features depend on that example alone. Nothing is fitted to the data, so the examples
stay independent.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor

from genbounds.core.data.pool import Pool
from genbounds.core.data.texts import as_texts
from genbounds.core.errors import InputError
from genbounds.core.settings.problem import Source

BATCH = 32
USUAL_PIXELS = 224
MOST_TOKENS = 512

Encoder = Callable[[np.ndarray], Tensor]


def with_features(pool: Pool, source: Source, name: str, device: torch.device) -> Pool:
    """`name` is that of a model on the Hugging Face hub, or a folder that holds one."""
    if not source.text and not (pool.has_pixels and pool.shape[0] in (1, 3)):
        raise InputError(
            f"backbone: takes grey or colour images, or the column of a table that text names. "
            f"{source.dataset} has neither"
        )
    model = loaded("AutoModel", name, use_safetensors=True).float().eval().to(device)
    if (model.main_input_name == "input_ids") != bool(source.text):
        raise InputError(
            f"backbone: {name} is not a model of {'text' if source.text else 'images'}"
        )
    if source.text:
        encode = _of_texts(model, loaded("AutoTokenizer", name))
    else:
        processor = loaded("AutoImageProcessor", name)
        encode = _of_images(model, processor, source.backbone_pixels or USUAL_PIXELS)

    @torch.no_grad()
    def features(x: np.ndarray) -> np.ndarray:
        found = encode(x)
        return F.layer_norm(found, found.shape[1:]).numpy()

    grouped = pool.grouped and {**pool.grouped, "x": features(pool.grouped["x"])}
    x_train, x_test = features(pool.x_train), features(pool.x_test)
    return replace(pool, x_train=x_train, x_test=x_test, grouped=grouped, are_deep_pixels=False)


def loaded(kind: str, name: str, **options: Any) -> Any:
    try:
        import transformers
    except ImportError:
        raise InputError(
            "backbone: needs the package transformers; install genbounds with its extra pretrained"
        ) from None
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        return getattr(transformers, kind).from_pretrained(name, trust_remote_code=False, **options)
    except (OSError, ValueError, ImportError) as error:
        raise InputError(
            f"backbone: cannot load {name}, which must be a model on the Hugging Face hub or a "
            f"folder that holds one: {str(error).strip().splitlines()[0]}"
        ) from error


def _of_images(model: Any, processor: Any, pixels: int) -> Encoder:
    mean, std = (
        torch.tensor(one, device=model.device).view(-1, 1, 1)
        for one in (processor.image_mean, processor.image_std)
    )
    has_class_token = any("cls_token" in name for name, _ in model.named_parameters())

    def of_batch(images: Tensor) -> Tensor:
        images = images.to(model.device).float().expand(-1, 3, -1, -1) / 255
        images = F.interpolate(images, (pixels, pixels), mode="bicubic", antialias=True)
        images = ((images.clamp(0, 1) - mean) / std).contiguous(memory_format=torch.channels_last)
        try:
            states = model(images).last_hidden_state
        except ValueError as error:
            raise InputError(f"backbone_pixels: {error}") from error
        if states.ndim == 4:
            return states.mean((2, 3))
        return states[:, 0] if has_class_token else states.mean(1)

    return lambda x: torch.cat([of_batch(part).cpu() for part in torch.from_numpy(x).split(BATCH)])


def _of_texts(model: Any, tokenizer: Any) -> Encoder:
    """The mean over a text's tokens. Texts of one length share a batch, so none is padded."""
    most = min(tokenizer.model_max_length, MOST_TOKENS)

    def encode(x: np.ndarray) -> Tensor:
        tokens = tokenizer(as_texts(x), truncation=True, max_length=most)["input_ids"]
        lengths = pd.Series(map(len, tokens))
        rows, features = [], []
        for alike in lengths.groupby(lengths).indices.values():
            for batch in torch.from_numpy(alike).split(BATCH):
                ids = torch.tensor([tokens[row] for row in batch], device=model.device)
                features.append(model(ids).last_hidden_state.mean(1).cpu())
                rows.append(batch)
        return torch.cat(features)[torch.cat(rows).argsort()]

    return encode
