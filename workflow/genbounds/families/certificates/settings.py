"""The settings of each certificate method. No default depends on the data, or on its size."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from genbounds.core.settings.base import Count, NonNegative, Positive, Seed, Settings, Whole
from genbounds.core.settings.training import MAX_STEPS


def _below_a_half(delta: float) -> float:
    if delta >= 0.5:
        raise ValueError(
            f"{delta:g} is the chance that the certificate is false, and must be below 0.5; for a "
            "confidence of 95%, give 0.05"
        )
    return delta


Method = Literal["pick_to_learn", "pac_bayes", "compression", "disagreement", "hold_out"]
Chance = Annotated[Positive, AfterValidator(_below_a_half)]
Tried = Annotated[Count, Field(le=10**15)]
Rounds = Annotated[Whole, Field(ge=0, le=100_000)]


class Learning(Settings):
    """The settings of a training by Adam."""

    lr: Positive = 0.002
    """Adam's learning rate, which decays along a cosine."""
    batch_size: Annotated[Count, Field(le=1_000_000)] = 64
    """The number of examples in each step."""
    distortion: Annotated[NonNegative, Field(le=3)] = 0.0
    """The strength of random rotations, zooms, shifts and warps of images. 1 suits handwriting."""
    seed: Seed = 0
    """Overrides the study's seed."""


class Picking(Learning):
    """The settings of Pick-to-Learn."""

    rounds: Annotated[Count, Field(le=100_000)] = 100
    """How often some of the model's mistakes are added to the examples that it trains on."""
    picks: Annotated[Count, Field(le=10_000)] = 5
    """How many mistakes each round adds."""
    steps: Count = 20
    """The training steps after each round."""
    final_steps: Count = 500
    """The training steps after the last round."""

    @model_validator(mode="after")
    def _ends(self) -> Self:
        if (total := self.rounds * self.steps + self.final_steps) > MAX_STEPS:
            raise ValueError(
                f"rounds × steps + final_steps is {total:,}, and the limit is {MAX_STEPS:,}"
            )
        return self


class Posterior(Learning):
    """The settings of PAC-Bayes."""

    prior_share: Annotated[NonNegative, Field(lt=1)] = 0.5
    """The share of the data that trains the prior. With 0, the prior is centred on the initial
    weights."""
    prior_epochs: Rounds = 10
    """The epochs of the prior's training."""
    prior_scale: Positive = 0.01
    """The prior's standard deviation."""
    epochs: Rounds = 2
    """The epochs of the posterior's training, by SGD with momentum."""
    posterior_lr: Positive = 0.002
    """Its learning rate. With n certified examples it is stable up to n × `prior_scale`² / 50. The
    default is lowered to that limit, and any other value above it is refused."""
    passes: Annotated[Count, Field(le=20)] = 5
    """The passes over the data in which the posterior's errors are counted."""


class Compressing(Settings):
    """The settings of the compression method."""

    dimension: Annotated[Count, Field(le=2**18)] | None = None
    """The dimension of the random subspace in which the weights move. By default it is a quarter of
    the number of examples, and it is never more than the number of weights."""
    levels: Annotated[Whole, Field(ge=3, le=31)] = 7
    """How many evenly spaced values each coordinate may take; an odd number."""
    spacing: Annotated[Positive, Field(ge=1e-4, le=1e4)] = 2.0
    """The distance between two levels when training begins."""
    bit_price: NonNegative = 1.0
    """Above 1, training prefers a shorter message; below 1, a smaller loss."""
    epochs: Annotated[Count, Field(le=100_000)] = 30
    """The epochs of the training, by Adam."""
    lr: Annotated[Positive, Field(le=10)] = 0.1
    """Adam's learning rate, in units of the spacing."""
    batch_size: Annotated[Count, Field(le=1_000_000)] = 128
    """The number of examples in each step."""
    seed: Seed = 0
    """Overrides the study's seed."""

    @model_validator(mode="after")
    def _has_a_level_at_zero(self) -> Self:
        if self.levels % 2 == 0:
            raise ValueError("levels must be an odd number, so that one of them is 0")
        return self


OPTIONS: dict[str, type[Settings]] = {
    "pick_to_learn": Picking,
    "pac_bayes": Posterior,
    "compression": Compressing,
}
"""The settings class of each method that trains its model."""
