"""Turns a Hugging Face pipeline and its texts into a torch model and its tokens."""

from typing import Any

import torch
from torch.utils.data import Subset

from genbounds.core.data.categories import column_of
from genbounds.core.data.rows import is_learner
from genbounds.core.errors import InputError, some


def tokenised(model: Any, *sets: Any) -> tuple[Any, ...]:
    """The model and each set. Only a pipeline, or a pair `(model, tokenizer)`, is changed."""
    if isinstance(model, tuple) and len(model) == 2 and callable(model[1]):
        model, tokenizer = model[::-1] if isinstance(model[1], torch.nn.Module) else model
    elif is_learner(model) and type(model).__module__.startswith("transformers."):
        if not (tokenizer := model.tokenizer) or "text" not in type(model).__name__.lower():
            raise InputError(
                f"genbounds takes a pipeline that classifies or generates text, unlike "
                f"{type(model).__name__}; pass its .model, with inputs that you have prepared"
            )
        model = model.model
    else:
        return model, *sets
    return model, *(None if data is None else _examples(model, tokenizer, data) for data in sets)


def class_number(model: Any, label: Any) -> Any:
    """The number of the class that a Hugging Face classifier knows by this name."""
    names = getattr(getattr(model, "config", None), "id2label", None)
    return _number_of(label, names) if names and not str(label).isdecimal() else label


def _examples(model: Any, tokenizer: Any, data: Any) -> Subset[Any]:
    """Each text keeps its own length. One that is too long for the model is cut."""
    is_pair = isinstance(data, tuple | list) and len(data) == 2 and not isinstance(data[0], str)
    texts = column_of(data[0] if is_pair else data, "the texts").tolist()
    if not all(isinstance(text, str) for text in texts):
        raise InputError("a pipeline's data must be a list of texts, or a pair (texts, labels)")
    positions = getattr(model.config, "max_position_embeddings", None)
    options = {
        "truncation": True,
        "max_length": min(tokenizer.model_max_length, positions or 10**6),
    }
    columns = dict(tokenizer(texts, **options))
    if is_pair:
        labels = column_of(data[1], "the labels", len(texts)).tolist()
        if model.can_generate() and model.config.is_encoder_decoder:
            columns["labels"] = tokenizer(text_target=labels, **options)["input_ids"]
        else:
            columns["labels"] = [_number_of(label, model.config.id2label) for label in labels]
    rows = [{k: torch.tensor(v[i]) for k, v in columns.items()} for i in range(len(texts))]
    return Subset(rows, range(len(rows)))  # type: ignore[arg-type]


def _number_of(label: Any, names: dict[int, str]) -> Any:
    if not isinstance(label, str):
        return label
    for spelt in (str, str.casefold):
        for number, name in names.items():
            if spelt(name) == spelt(label.strip()):
                return number
    raise InputError(
        f"the label {label!r} is none of the model's classes, {some([*names.values()], 10)}; give "
        "those names, or their numbers from 0"
    )
