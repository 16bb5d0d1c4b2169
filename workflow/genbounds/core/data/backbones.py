"""Replaces images or texts by the features that a frozen, pretrained network gives them.

An example's features depend on that example alone. Nothing is fitted to the data, so the examples
stay independent.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor

from genbounds.core.data.pool import Pool
from genbounds.core.errors import InputError
from genbounds.core.settings.problem import Source

MAX_CHARACTERS = 4000
"""The length at which a text is cut. A backbone reads no more than about this many."""

BATCH = 32
DEFAULT_PIXELS = 224
MAX_TOKENS = 512
UNUSED_WEIGHTS = re.compile(r"pooler|mask_token|num_batches_tracked")
"""Weights that play no part in the features."""
WITHOUT_RESIZING = {
    "do_resize": False,
    "do_center_crop": False,
    "input_data_format": "channels_first",
    "return_tensors": "pt",
}

Encoder = Callable[[np.ndarray], Tensor]


def with_features(pool: Pool, source: Source, name: str, device: torch.device) -> Pool:
    """Replaces the pool's inputs by the features of `name`, a Hugging Face hub model or folder."""
    if not source.text and not (pool.has_pixels and pool.shape[0] in (1, 3)):
        raise InputError(
            f"backbone: takes grey or colour images, or the column of a table that text names. "
            f"{source.dataset} has neither"
        )
    model = _load_encoder(name, bool(source.text)).float().eval().to(device)
    if source.text:
        encode = _text_encoder(model, load_pretrained("AutoTokenizer", name))
    else:
        processor = load_pretrained("AutoImageProcessor", name)
        encode = _image_encoder(model, processor, source.backbone_pixels or _pixels_of(processor))

    @torch.no_grad()
    def features(x: np.ndarray) -> np.ndarray:
        found = encode(x)
        return F.layer_norm(found, found.shape[1:]).numpy()

    if not np.allclose(features(pool.x_train[:2]), features(pool.x_train[:2]), atol=1e-4):
        raise InputError(f"backbone: {name} gives an example other features each time; use another")
    grouped = pool.grouped and {**pool.grouped, "x": features(pool.grouped["x"])}
    x_train, x_test = features(pool.x_train), features(pool.x_test)
    return replace(pool, x_train=x_train, x_test=x_test, grouped=grouped, are_deep_pixels=False)


def download(source: Source) -> None:
    """Fills Hugging Face's cache with all that `with_features` loads from the hub."""
    assert source.backbone
    _load_encoder(source.backbone, bool(source.text))
    load_pretrained("AutoTokenizer" if source.text else "AutoImageProcessor", source.backbone)


def as_code_points(texts: Sequence[str]) -> np.ndarray:
    """Encodes texts as zero-padded rows of code points, to store and compare like any inputs."""
    cut = np.array([" ".join(text.split())[:MAX_CHARACTERS] for text in texts], dtype=str)
    return cut.view(np.int32).reshape(len(texts), -1)


def as_texts(rows: np.ndarray) -> list[str]:
    return np.ascontiguousarray(rows, np.int32).view(f"U{rows.shape[1]}")[:, 0].tolist()


def load_pretrained(kind: str, name: str, **options: Any) -> Any:
    """Calls `from_pretrained` of the transformers class `kind`. `name` may end in `@revision`."""
    try:
        import transformers
    except ImportError:
        raise InputError(
            "backbone: needs the package transformers; install genbounds with its extra pretrained"
        ) from None
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if "@" in name and not Path(name).exists():
        name, _, options["revision"] = name.rpartition("@")
    try:
        return getattr(transformers, kind).from_pretrained(name, trust_remote_code=False, **options)
    except (OSError, ValueError, ImportError, RuntimeError) as error:
        raise InputError(
            f"backbone: cannot load {name}, which must be a model on the Hugging Face hub or a "
            f"folder that holds one: {str(error).strip().splitlines()[0]}"
        ) from error


def _load_encoder(name: str, is_text: bool) -> Any:
    """Loads the part of a model that encodes texts or images, and refuses missing weights."""
    model, report = load_pretrained(
        "AutoModel", name, use_safetensors=True, output_loading_info=True
    )
    whole = model
    tower = "text_model" if is_text else "vision_model"
    if hasattr(model, tower):  # as in CLIP
        model = getattr(model, tower)
    elif model.config.is_encoder_decoder and is_text:
        model = model.get_encoder()
    elif (model.main_input_name == "input_ids") != is_text:
        raise InputError(f"backbone: {name} is not a model of {'text' if is_text else 'images'}")
    used = set(map(id, model.state_dict(keep_vars=True).values()))
    weights = whole.state_dict(keep_vars=True)
    missing = [key for key in report["missing_keys"] if id(weights.get(key)) in used]
    if missing := sorted(key for key in missing if not UNUSED_WEIGHTS.search(key)):
        raise InputError(
            f"backbone: the files of {name} lack {len(missing):,} of its weights, such as "
            f"{missing[0]}, so its features would be random. Save it with save_pretrained"
        )
    return model


def _pixels_of(processor: Any) -> int:
    """Returns the side length of the images that the processor gives."""
    is_cropped = getattr(processor, "do_center_crop", False)
    size = dict(getattr(processor, "crop_size" if is_cropped else "size", None) or {})
    return size.get("height") or size.get("shortest_edge") or DEFAULT_PIXELS


def _image_encoder(model: Any, processor: Any, pixels: int) -> Encoder:
    """Builds an encoder that resizes each image whole, and lets the processor scale its pixels."""
    has_class_token = any(
        "cls_token" in name or "class_emb" in name for name, _ in model.named_parameters()
    )
    if hasattr(model.config, "mask_ratio"):  # as in ViT-MAE, which drops patches at random
        model.config.mask_ratio = 0.0

    def encode_batch(images: Tensor) -> Tensor:
        images = images.to(model.device).float().expand(-1, 3, -1, -1) / 255
        images = F.interpolate(images, (pixels, pixels), mode="bicubic", antialias=True)
        images = processor(list(255 * images.clamp(0, 1).cpu()), **WITHOUT_RESIZING)["pixel_values"]
        images = images.to(model.device).contiguous(memory_format=torch.channels_last)
        try:
            states = model(images).last_hidden_state
        except ValueError as error:
            raise InputError(f"backbone_pixels: {error}") from error
        if states.ndim == 4:
            return states.mean((2, 3))
        return states[:, 0] if has_class_token else states.mean(1)

    return lambda x: torch.cat(
        [encode_batch(part).cpu() for part in torch.from_numpy(x).split(BATCH)]
    )


def _text_encoder(model: Any, tokenizer: Any) -> Encoder:
    """Builds an encoder that averages over tokens. It batches by length, so no text is padded."""
    max_length = min(tokenizer.model_max_length, MAX_TOKENS)

    def encode(x: np.ndarray) -> Tensor:
        tokens = tokenizer(as_texts(x), truncation=True, max_length=max_length)["input_ids"]
        lengths = pd.Series(map(len, tokens))
        rows, features = [], []
        for same_length in lengths.groupby(lengths).indices.values():
            for batch in torch.from_numpy(same_length).split(BATCH):
                ids = torch.tensor([tokens[row] for row in batch], device=model.device)
                features.append(model(ids).last_hidden_state.mean(1).cpu())
                rows.append(batch)
        return torch.cat(features)[torch.cat(rows).argsort()]

    return encode
