"""Briefly trained models of the kinds that users bring, with their data."""

import copy
from functools import cache
from typing import Any, NamedTuple

import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from benchmarks.harness import Bench
from genbounds.core.data.official import load_official
from genbounds.core.models.build import build_model
from genbounds.core.settings.problem import Problem

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
TOKENS = 16
BATCH = 50


class Trained(NamedTuple):
    model: nn.Module
    start: nn.Module
    train: tuple[Tensor, Tensor]
    test: tuple[Tensor, Tensor]


class RowTransformer(nn.Module):
    """One layer, which reads an image as a sequence of its rows."""

    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Linear(28, 64)
        self.positions = nn.Parameter(torch.zeros(28, 64))
        self.encode = nn.TransformerEncoderLayer(64, 4, 128, 0, "gelu", batch_first=True)
        self.head = nn.Linear(64, 10)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.encode(self.embed(x[:, 0]) + self.positions).mean(1))


class Adapted(nn.Module):
    """A small pretrained encoder with LoRA, for sentences that are cut to one length."""

    def __init__(self) -> None:
        from peft import LoraConfig, get_peft_model
        from transformers import AutoModelForSequenceClassification

        super().__init__()
        encoder = AutoModelForSequenceClassification.from_pretrained(ENCODER)
        self.encoder = get_peft_model(encoder, LoraConfig(task_type="SEQ_CLS"))

    def forward(self, tokens: Tensor) -> Tensor:
        return self.encoder(input_ids=tokens).logits


@cache
def trained(bench: Bench, kind: str) -> Trained:
    """After one epoch of Adam: on 20,000 images of MNIST, or on 2,000 sentences of SST-2."""
    torch.manual_seed(0)
    train, test = _sentences(bench) if kind == "LoRA" else _digits(bench)
    start = _built(kind).to(bench.device)
    model = copy.deepcopy(start)
    optimizer = torch.optim.Adam(weight for weight in model.parameters() if weight.requires_grad)
    for x, y in zip(train[0].split(BATCH), train[1].split(BATCH), strict=True):
        optimizer.zero_grad()
        F.cross_entropy(model(x), y).backward()
        optimizer.step()
    return Trained(model.eval(), start.eval(), train, test)


@torch.no_grad()
def forward_pass(model: nn.Module, x: Tensor) -> None:
    for batch in x.split(128):
        model(batch)


def _built(kind: str) -> nn.Module:
    if kind in ("transformer", "LoRA"):
        return RowTransformer() if kind == "transformer" else Adapted()
    settings = {"MLP": {}, "CNN": {"model": "cnn"}, "GELU network": {"activation": "gelu"}}[kind]
    return build_model(Problem(init="torch", **settings), (1, 28, 28), 10)


def _digits(bench: Bench) -> Any:
    arrays = load_official("mnist", bench.data_dir)
    for part in ("train", "test"):
        x, y = (torch.tensor(arrays[f"{z}_{part}"][:20_000], device=bench.device) for z in "xy")
        yield x.view(-1, 1, 28, 28) / 255, y.long()


def _sentences(bench: Bench) -> Any:
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(ENCODER)
    for part in ("train", "test"):
        table = pd.read_csv(bench.data_dir / "sst2" / f"{part}.csv").sample(frac=1, random_state=0)
        table["ids"] = tokenizer(table.text.tolist(), truncation=True, max_length=TOKENS).input_ids
        table = table[table.ids.map(len) == TOKENS][:2000]
        yield tuple(torch.tensor([*table[name]], device=bench.device) for name in ("ids", "label"))
