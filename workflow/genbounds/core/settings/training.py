"""The settings of a training, by default those of Peng et al. on MNIST, and of a Hessian trace."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from genbounds.core.digest import key
from genbounds.core.settings.base import (
    Count,
    Name,
    NonNegative,
    Positive,
    Settings,
    ValueSet,
    Whole,
    Word,
    check,
)
from genbounds.core.settings.problem import Arguments, Problem, name_or_function

MAX_STEPS = 10_000_000
"""The limit on a training whose length is given in steps."""
TRACKER = "tracker."
"""The prefix of a tracker's name among a job's files."""
TORCH_OPTIM = "torch.optim."
MAX_SPLITS = 200
TARGETS = {
    "cross_entropy": "classes",
    "logistic": "classes",
    "squared": "numbers",
    "next_token": "next tokens",
    "per_token": "tokens",
}
"""The built-in criteria, with what they take the labels for."""

SAMPLING_SETTINGS = {
    *("source", "train_size", "heldout_size", "data_usage", "splits", "n"),
    *("seed", "threads", "snapshots", "trackers", "repeats", "depends_on"),
}
"""The settings that say which examples are drawn and what is recorded, not how they are learnt."""

Epochs = Annotated[ValueSet[Count], Field(max_length=100)]


class StepDecay(Settings):
    every: Positive | None = None
    """The epochs between decays. By default, a third of all epochs."""
    factor: Annotated[Positive, Field(le=1)] = 0.1


class Training(Problem):
    """The data, the model and the training of a cell, as the reference of settings lists them."""

    train_size: Count | None = None
    """How many examples of the training data to use. By default, all."""
    n: Annotated[Count, Field(ge=2)] | None = None
    """The number of training examples for each model. By default, the data is divided evenly among
    the splits."""
    data_usage: Annotated[Positive, Field(le=1)] = 1.0
    """The share of `train_size` that is divided among the splits. Give either this or `n`."""
    splits: Annotated[Whole, Field(ge=2, le=MAX_SPLITS)] = 6
    """The number of models, each of which trains on its own part of the data."""
    augment: bool = False
    """Whether training images get a random crop and a random flip."""
    criterion: Annotated[str, name_or_function(*TARGETS)] = "cross_entropy"
    """The loss: `cross_entropy`, `logistic`, `squared`, `next_token`, `per_token`, or your own
    `file.py:function`."""
    optimizer: Annotated[str, name_or_function("sgd", "adamw", module=TORCH_OPTIM)] = "sgd"
    """`sgd`, `adamw`, a class of torch such as `torch.optim.Adam`, or your own
    `file.py:function`."""
    optimizer_args: Arguments = Field(default={})
    """Keyword arguments for a class of torch, or for your own optimiser."""
    lr: Positive = 0.01
    """The learning rate."""
    momentum: Annotated[NonNegative, Field(lt=1)] = 0.9
    """The optimiser's momentum or, if it has none, its β₁."""
    weight_decay: NonNegative = 0.0
    """The coefficient of weight decay."""
    batch_size: Count = 60
    """The number of examples in each step."""
    epochs: Annotated[Count, Field(le=100_000)] = 500
    """The number of passes over the training set."""
    warmup: NonNegative = 0.0
    """For how many epochs the learning rate rises linearly at the start."""
    schedule: Annotated[str, name_or_function("constant", "cosine", "step")] = "constant"
    """The learning rate after the warm-up: `constant`, `cosine`, `step`, or your own
    `file.py:function`."""
    schedule_args: Arguments = Field(default={})
    """Keyword arguments for the schedule. `step` takes `every`, in epochs, and `factor`."""
    clip_norm: Positive | None = None
    """The largest norm of a batch's gradient. By default it is not clipped."""
    precision: Word[Literal["float32", "bfloat16"]] = "float32"
    """`float32` or `bfloat16`, for training. The bounds are always estimated in float32."""
    snapshots: Epochs | None = None
    """Epochs after which the bounds are estimated too, as in `[1, 3, 10]`."""
    trackers: dict[Name, str] = Field(default={})
    """Your own objects that watch the training, each as `name: file.py:function`."""
    # Which examples each split trains on; see genbounds.core.data.pool.
    design: Word[Literal["disjoint", "individual", "supersample", "prior", "twin"]] = "disjoint"
    index: Annotated[Whole, Field(ge=0)] = 0

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.warmup > self.epochs:
            raise ValueError(f"warmup is counted in epochs, and cannot exceed {self.epochs}")
        per_example = self.optimizer == "sgd" and not self.momentum and not self.augment
        if self.design == "prior" and not (per_example and self.clip_norm):
            raise ValueError("Corollary D.3 needs SGD with a clip_norm, no momentum and no augment")
        if self.design == "prior" and self.criterion != "cross_entropy":
            raise ValueError("Corollary D.3 is computed only for the cross-entropy")
        if self.snapshots and self.snapshots[-1] > self.epochs:
            raise ValueError(
                f"snapshots are counted in epochs, and cannot exceed {self.epochs}; change this "
                "entry's snapshots, or remove the entry by setting it to null"
            )
        if self.n and self.data_usage != 1:
            raise ValueError("n and data_usage both set the examples for each model; give one")
        needed = TARGETS.get(self.criterion, "numbers")
        if needed != "numbers" and self.targets not in (None, needed):
            raise ValueError(f"the criterion {self.criterion} needs {needed} for its targets")
        return self

    @model_validator(mode="after")
    def _check_arguments_are_used(self) -> Self:
        if self.optimizer_args and self.optimizer in ("sgd", "adamw"):
            raise ValueError("optimizer_args are for your own optimizer, or a class of torch.optim")
        if self.schedule == "step":
            check(StepDecay, self.schedule_args, "schedule_args")
        elif self.schedule_args and ":" not in self.schedule:
            raise ValueError("schedule_args are for the schedule step, or for your own")
        return self

    def kind_of_targets(self) -> str:
        return self.targets or TARGETS.get(self.criterion, "either")

    def learner(self) -> str:
        """Returns a key for the model and the training rule, whatever the sample of the data."""
        rule = self.project_to(Training).non_defaults()
        return key({name: value for name, value in rule.items() if name not in SAMPLING_SETTINGS})

    def functions(self) -> dict[str, str]:
        """Returns the user's functions, except the model, by their names among a job's files."""
        named = {name: getattr(self, name) for name in ("criterion", "optimizer", "schedule")}
        own = {name: reference for name, reference in named.items() if ":" in reference}
        return own | {TRACKER + name: reference for name, reference in self.trackers.items()}

    def examples(self, available: int) -> int:
        """Returns n, the number of examples for each model."""
        if self.n:
            return self.n
        return math.floor(round((self.train_size or available) * self.data_usage, 6)) // self.splits

    def check_sizes(self, train: int, held_out: int) -> None:
        super().check_sizes(train, held_out)
        if (self.train_size or 0) > train:
            raise ValueError(f"train_size: {self.train_size} is more than the data's {train}")
        if (self.n or 0) * self.splits > (available := self.train_size or train):
            raise ValueError(
                f"n: {self.splits} splits of {self.n} need more than {available} examples"
            )
        if self.examples(train) < max(2, self.index + 1):
            raise ValueError("train_size × data_usage leaves too few examples for the splits")


class TraceSettings(Settings):
    trace: Word[Literal["auto", "exact", "output_probes", "hutchinson", "pyhessian"]] = "auto"
    """How Hessian traces are computed. `auto` takes the fastest method that is right for the model.
    `exact` and `output_probes` are refused where they would be wrong; `hutchinson` and `pyhessian`
    suit any model."""
    trace_tolerance: Positive = 0.02
    """A random estimate of a trace stops at this relative standard error."""
    max_probes: Annotated[Count, Field(ge=2, le=1_000_000)] = 1000
    """It also stops after this many random vectors, and is then marked as not converged."""
    evaluation_batch: Count | None = None
    """The number of examples in one pass of an estimator. On a CPU, the default is between 64 and
    1,000 by the model's size, and fewer if that would need over 500 MB. On a GPU, it follows the
    free memory."""
