"""The settings of one SGLD experiment."""

import math
from typing import Annotated, ClassVar, Self

from pydantic import Field, model_validator

from genbounds.core.settings.base import Count, NonNegative, Positive, Settings
from genbounds.core.settings.problem import Problem
from genbounds.core.settings.training import MAX_STEPS


class Dynamics(Problem):
    """What one trajectory depends on."""

    INNER_STRIDE: ClassVar[int] = 1000
    """The factor in a run's number, outer + inner × stride. Adding either renumbers no run."""

    n: Annotated[Count, Field(ge=3)] = 20_000
    """The number of training examples. Each run draws its own."""
    batch_size: Annotated[Count, Field(ge=3)] | None = None
    """The number of examples in each step. By default, all n."""
    steps: Annotated[Count, Field(le=MAX_STEPS)] = 900
    """The number of steps."""
    records: Annotated[Count, Field(le=1000)] = 30
    """How often the errors and the bounds are recorded during a run."""
    clip_norm: Positive | None = None
    """The largest norm of each example's gradient. By default it is not clipped."""
    momentum: NonNegative = 0.0
    """Must be 0, since the bounds do not hold with momentum."""

    lr: Positive = 0.06
    """The initial step size η."""
    lr_decay: Annotated[Positive, Field(le=1)] = 1.0
    """The factor by which η is multiplied after every `period` steps."""
    period: Count = 50
    """The number of steps between two decays of η or of the noise."""

    # The temperature is set either through β or through the noise variance v = 2η/β.
    beta: Positive | None = None
    """The initial inverse temperature β. Give either this or `noise`."""
    beta_max: Positive | None = None
    """The limit up to which β grows. By default it stays constant."""
    beta_time: Positive = 100.0
    """The number of steps over which β grows by a factor of e."""
    noise: NonNegative | None = None
    """The initial variance 2η/β of the noise in each step."""
    noise_final: NonNegative | None = None
    """The variance toward which the noise decays. By default it stays constant."""
    noise_decay: NonNegative = 0.5
    """After each `period`, the distance to `noise_final` is multiplied by exp(−`noise_decay`)."""

    @model_validator(mode="after")
    def _keeps_the_bounds_valid(self) -> Self:
        if self.momentum:
            raise ValueError("momentum voids the bounds: a step may depend on one batch only")
        if self.model in ("resnet", "bn_cnn", "strided_cnn"):
            raise ValueError(
                f"the {self.model}'s batch norm voids the bounds: it couples the examples"
            )
        if 0 in (self.noise, self.noise_final):
            raise ValueError("zero noise voids the bounds: each step's divergence is infinite")
        if (self.beta is None) == (self.noise is None):
            raise ValueError("set the temperature with either beta or noise")
        if (self.noise and self.beta_max) or (self.beta and self.noise_final):
            raise ValueError("beta_max goes with beta, and noise_final with noise")
        if self.batch > self.n:
            raise ValueError(f"batch_size cannot exceed n = {self.n}")
        return self

    def check_sizes(self, train: int, held_out: int) -> None:
        super().check_sizes(train, held_out)
        if self.n > train:
            raise ValueError(f"n: {self.n} is more than the data's {train} examples")

    @property
    def batch(self) -> int:
        return self.batch_size or self.n

    def eta(self, t: int) -> float:
        """η_t = η₀ r^⌊t/P⌋."""
        return self.lr * self.lr_decay ** (t // self.period)

    def inverse_temperature(self, t: int) -> float:
        """β_t = min(β₀ e^(t/Q), β_max), or 2η_t/v_t with v_t = v_∞ + (v₀ − v_∞) e^(−c⌊t/P⌋)."""
        if self.beta:
            rise = math.log((self.beta_max or self.beta) / self.beta)
            return self.beta * math.exp(min(t / self.beta_time, rise))
        assert self.noise
        final = self.noise_final or self.noise
        excess = (self.noise - final) * math.exp(-self.noise_decay * (t // self.period))
        return 2 * self.eta(t) / (final + excess)


class Repeats(Settings):
    runs: Annotated[Count, Field(le=1000)] = 4
    """The number of independent runs. An interval needs at least two."""
    inner_runs: Annotated[Count, Field(le=100)] = 1
    """How often each run is repeated with the same examples and batches, but new noise."""


class Langevin(Dynamics, Repeats):
    """One entry under `sgld`."""
