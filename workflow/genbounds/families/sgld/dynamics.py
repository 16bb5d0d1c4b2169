"""Runs Langevin dynamics, and accumulates the sums that its bounds need.

    W_{t+1} = W_t − η_t ḡ_B + √(2η_t/β_t) ε_t

Each sum is over the steps so far, and each of its terms is weighted by β_t η_t.

Full batches also get the CMI bound of Haghifam et al. 2020. There, a slot is a place in the
training set that has two candidate examples. ζ_t is the unused one's gradient less the used one's,
ε_t the step's noise, and a_t the log-likelihood ratio of the unused one, from a_0 = 0:

    a_{t+1} = a_t − β_t η_t ‖ζ_t‖² / (4n²) − √(β_t η_t / 2) ⟨ζ_t, ε_t⟩ / n
    bound = E √(Σ_t β_t η_t ‖ζ_t‖² θ(a_t)²) / (√2 n),   θ(a) = (1 + erf a)/2
"""

import math

import torch
from torch import Tensor, nn

from genbounds.core.data.examples import Examples
from genbounds.core.devices import fastest_products, free_gpu_bytes
from genbounds.core.digest import subseed
from genbounds.core.models.calling import forward, in_evaluation_mode
from genbounds.core.models.weights import FlatWeights
from genbounds.core.training.per_example import ExampleGradients, gradient_bytes, gradient_layers
from genbounds.families.sgld.settings import Dynamics

TRACKED = 500
"""How many of the first examples of S serve as the held-out point j. Also the smallest chunk."""
CHUNK_MEMORY_SHARE = 1 / 3
"""The share of free GPU memory for one chunk. The previous one is still held meanwhile."""
EVALUATION_BATCH = 200
MOST_SLOTS = 500
EXAMPLES_PER_SLOT = 20
"""The training examples for each slot, enough to keep the slots' share of a step small."""


class Trajectory:
    """One run. Runs with the same `outer` index share S and the batches, and differ in noise."""

    def __init__(
        self,
        model: nn.Module,
        train: Examples,
        test: Examples,
        settings: Dynamics,
        outer: int = 0,
        inner: int = 0,
        candidates: Examples | None = None,
    ) -> None:
        """Sets up a run. `candidates` are the unused examples of a full batch's first slots."""
        self.model = in_evaluation_mode(model)
        self.train = train
        self.test = test
        self.settings = settings
        self.outer = outer
        self.inner = inner
        self.layers = gradient_layers(model)
        self.weights = FlatWeights(model)
        self.chunk = TRACKED
        """How many examples of a batch have their gradients computed together."""
        if (free := free_gpu_bytes(train.y.device)) is not None:
            fitting = CHUNK_MEMORY_SHARE * free / gradient_bytes(model, self.layers, train.x)
            self.chunk = max(TRACKED, int(fitting))
        self.rounds = min(settings.records, settings.steps)
        self.gradient = torch.zeros_like(self.weights.vector)
        self.gradients = self.weights.views(self.gradient)
        self.noise = torch.zeros_like(self.gradient)
        self.sums = self.gradient.new_zeros(3, dtype=torch.float64)
        self.variance, self.squared_gradient, self.largest_squared_norm = self.sums
        self.pointwise = self.sums.new_zeros(self.rounds, min(TRACKED, settings.n))
        self.candidates = candidates
        self.slots = self.sums.new_zeros(2, len(candidates.y) if candidates else 0)
        """Each slot's log-likelihood ratio (first row) and its sum (second row)."""
        self.slot_sums = self.sums.new_zeros(self.rounds, self.slots.shape[1])

    def state(self) -> dict[str, Tensor]:
        sums = {"sums": self.sums, "pointwise": self.pointwise}
        of_slots = {"slots": self.slots, "slot_sums": self.slot_sums}
        return {"weights": self.weights.vector, **sums, **of_slots}

    def advance(self, index: int) -> dict[str, float]:
        """Takes the steps up to the next record, and returns that record."""
        settings = self.settings
        batches = torch.Generator().manual_seed(
            subseed(settings.seed, "batches", self.outer, index)
        )
        noise = torch.Generator(self.gradient.device)
        noise.manual_seed(subseed(settings.seed, "noise", self.outer, self.inner, index))
        start, stop = (i * settings.steps // self.rounds for i in (index, index + 1))
        if index:
            self.pointwise[index] = self.pointwise[index - 1]
        with fastest_products(self.model, settings.batch):
            for t in range(start, stop):
                rows = torch.randperm(settings.n, generator=batches)[: settings.batch].sort().values
                loss = self.step(t, rows, noise, self.pointwise[index])
        self.slot_sums[index] = self.slots[1]
        return {
            "step": stop,
            "loss": loss.item(),
            "train_error": self._error(self.train),
            "test_error": self._error(self.test),
            "variance": self.variance.item(),
            "squared_gradient": self.squared_gradient.item(),
            "largest_norm": self.largest_squared_norm.sqrt().item(),
        }

    def step(self, t: int, rows: Tensor, noise: torch.Generator, pointwise: Tensor) -> Tensor:
        """Takes a step on the sorted batch `rows`, and returns its loss."""
        settings = self.settings
        b = len(rows)
        n = self.settings.n
        eta = settings.eta(t)
        beta = settings.inverse_temperature(t)
        tracked = int((rows < TRACKED).sum())
        rows = rows.to(self.gradient.device)
        self.gradient.zero_()
        losses = []
        norms = []
        for chunk in reversed(rows.split(self.chunk)):  # the tracked examples come last, after ḡ_B
            each = ExampleGradients(
                self.model, self.layers, *self.train.rows(chunk), settings.clip_norm
            )
            each.add_to(self.gradients, 1 / b)
            losses.append(each.loss)
            norms.append(each.squared_norms)
        squared_norms = torch.cat(norms).double()
        squared_mean = self.gradient.dot(self.gradient).double()
        scatter = (squared_norms.sum() - b * squared_mean).clamp(min=0)
        self.variance += beta * eta * gradient_variance(scatter, b, n)
        self.squared_gradient += beta * eta * squared_mean
        self.largest_squared_norm.clamp_(min=squared_norms.max())
        if tracked:
            products = each.dot(self.gradients, tracked).double()
            distances = each.squared_norms[:tracked] - 2 * products + squared_mean
            pointwise[rows[:tracked]] += (
                beta * eta * pointwise_incoherence(distances, scatter, b, n)
            )

        self.noise.normal_(generator=noise)
        if self.candidates:
            self._update_slots(each, self.candidates, beta * eta)
        self.weights.vector.add_(self.gradient, alpha=-eta)
        self.weights.vector.add_(self.noise, alpha=math.sqrt(2 * eta / beta))
        return torch.stack(losses).sum() / b

    def _update_slots(self, used: ExampleGradients, candidates: Examples, rate: float) -> None:
        count = len(candidates.y)
        unused = ExampleGradients(self.model, self.layers, *candidates, self.settings.clip_norm)
        squared = unused.squared_norms + used.squared_norms[:count] - 2 * used.paired(unused)
        noise = self.weights.views(self.noise)
        products = unused.dot(noise, count) - used.dot(noise, count)
        log_ratios, sums = self.slots
        squared = squared.double().clamp(min=0)
        add_step(log_ratios, sums, squared, products.double(), rate, self.settings.n)

    @torch.no_grad()
    def _error(self, data: Examples) -> float:
        batches = data.x.split(EVALUATION_BATCH * self.chunk // TRACKED)
        predictions = torch.cat([forward(self.model, x).argmax(1) for x in batches])
        return (predictions != data.y).double().mean().item()


def gradient_variance(scatter: Tensor, b: int, n: int) -> Tensor:
    """Estimates V_t = (1/n) Σ‖g_i − ḡ‖² without bias, from a batch's scatter Σ_B ‖g_i − ḡ_B‖²."""
    return (n - 1) / n * scatter / (b - 1)


def pointwise_incoherence(distances: Tensor, scatter: Tensor, b: int, n: int) -> Tensor:
    """Estimates ‖ξ_t‖² = ‖g_j − ḡ_{S∖j}‖² / b² for the batch's examples j, from their ‖g_j − ḡ_B‖².

    The rest of the batch stands in for S∖j. Its sampling variance, 0 for a full batch, is removed.
    """
    to_rest = distances * (b / (b - 1)) ** 2
    rest_variance = (scatter - distances * b / (b - 1)) / (b - 2)
    return (to_rest - rest_variance * (1 / (b - 1) - 1 / (n - 1))) / b**2


def slot_count(n: int) -> int:
    return min(MOST_SLOTS, math.ceil(n / EXAMPLES_PER_SLOT))


def add_step(
    log_ratios: Tensor, sums: Tensor, squared_norms: Tensor, products: Tensor, rate: float, n: int
) -> None:
    """Updates each slot's a and sum in place, from its ‖ζ‖² and ⟨ζ, ε⟩. `rate` is βη."""
    theta = torch.erfc(-log_ratios) / 2
    sums += rate * squared_norms * theta.square()
    log_ratios -= rate * squared_norms / (4 * n**2) + math.sqrt(rate / 2) * products / n
