"""The settings of a training by SGD or AdamW. By default, those of Peng et al. on MNIST."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from genbounds.config.problem import Problem
from genbounds.config.types import Count, NonNegative, Positive, Whole, Word


class Training(Problem):
    train_size: Count | None = None
    data_usage: Annotated[Positive, Field(le=1)] = 1.0
    splits: Annotated[Whole, Field(ge=2, le=200)] = 6
    augment: bool = False
    optimizer: Word[Literal["sgd", "adamw"]] = "sgd"
    lr: Positive = 0.01
    momentum: Annotated[NonNegative, Field(lt=1)] = 0.9
    weight_decay: NonNegative = 0.0
    batch_size: Count = 60
    epochs: Annotated[Count, Field(le=100_000)] = 500
    warmup: NonNegative = 0.0
    schedule: Word[Literal["constant", "cosine"]] = "constant"
    clip_norm: Positive | None = None
    precision: Word[Literal["float32", "bfloat16"]] = "float32"
    # Which examples each split trains on; see genbounds.data.designs.
    design: Word[Literal["disjoint", "individual", "supersample", "prior", "twin"]] = "disjoint"
    index: Annotated[Whole, Field(ge=0)] = 0

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.warmup > self.epochs:
            raise ValueError(f"warmup is counted in epochs, and cannot exceed {self.epochs}")
        per_example = self.optimizer == "sgd" and not self.momentum and not self.augment
        if self.design == "prior" and not (per_example and self.clip_norm):
            raise ValueError("Corollary D.3 needs SGD with a clip_norm, no momentum and no augment")
        return self

    def examples(self, available: int) -> int:
        """n, the number of examples for each model."""
        return math.floor(round((self.train_size or available) * self.data_usage, 6)) // self.splits

    def check_sizes(self, train: int, held_out: int) -> None:
        super().check_sizes(train, held_out)
        if (self.train_size or 0) > train:
            raise ValueError(f"train_size: {self.train_size} is more than the data's {train}")
        if self.examples(train) < max(2, self.index + 1):
            raise ValueError("train_size × data_usage leaves too few examples for the splits")
