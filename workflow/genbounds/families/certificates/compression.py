"""Trains a model that a short message describes (Zhou et al. 2019; Lotfi et al. 2022).

The weights are θ = θ₀ + P w, for a short vector w and a matrix P that follows from a seed. The
message encodes the quantised w. The bound is for the model that `decode_network` makes of
the message, so nothing in the training can make it false.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import constriction
import numpy as np
import torch
import torch.nn.functional as F
from scipy import special
from torch import Tensor

from genbounds.core.curvature.network import Network
from genbounds.core.curvature.risk import MEMORY_BUDGET, example_bytes
from genbounds.core.data.examples import Examples
from genbounds.core.data.sample import Sample
from genbounds.core.digest import subseed
from genbounds.core.errors import InputError
from genbounds.core.models.weights import flatten
from genbounds.families.certificates.formulas import kl_inverse
from genbounds.families.certificates.learner import cosine_decay
from genbounds.families.certificates.losses import BoundedLoss
from genbounds.families.certificates.settings import Compressing

MOST_DIMENSIONS = 2**18
MOST_REACH = 15
"""The levels are the whole numbers from −reach to reach."""
SPACINGS = range(-256, 256)
"""The exponents e that a message can hold. The spacing is 2^(e / `PER_DOUBLING`)."""
PER_DOUBLING = 16
LENGTH_BYTES = 2
WORD = np.dtype("<u4")

VECTOR_SCALE = 0.25
"""The scale of a bias or a gain in P. A matrix has 1/√(its inputs), as at initialisation."""

EXAMPLES_PER_DIMENSION = 4
"""Sets the default dimension. Most entries end at the level 0, which costs little."""
WARMUP_SHARE = 0.1
"""The share of the training over which the price of a bit rises from 0."""
UNROUNDED_SHARE = 0.4
"""The share of the training before the rounding begins."""
SPACING_RATE = 0.1
"""The learning rate of the spacing's logarithm, relative to that of the levels."""
LEAST_SLOPE = 0.5
"""Keeps the price of the first bits finite."""
LEAST_BITS = 1
LEAST_FIRST_BITS = 3
"""Training charges at least this for moving up a level, and for leaving 0. If all levels were
equally common they would cost the same, and nothing would draw the entries back to 0."""
BETAS = (0.9, 0.999)


class Compressor:
    """Trains w, one epoch a round, with the network in evaluation mode throughout.

    It minimises the loss plus the price of the bits, at the rate at which the bound itself trades
    one for the other. The entries of w are first real, and then rounded to their levels, with the
    gradient passed straight through the rounding.
    """

    def __init__(
        self, start: Network, sample: Sample, loss: BoundedLoss, settings: Compressing
    ) -> None:
        self.rounds = settings.epochs
        self._settings = settings
        self._loss = loss
        self._data = sample.representatives().given
        self._group_sampler = sample.members()
        self._origin = start.weights()
        self._network = start.at(self._origin)
        self._n = len(self._data.y)
        self._chunk_size = max(1, MEMORY_BUDGET // example_bytes(start, self._data.x))
        wanted = settings.dimension or max(1, self._n // EXAMPLES_PER_DIMENSION)
        dimension = min(wanted, start.size, MOST_DIMENSIONS)
        shapes = [weight.shape for weight in start.parameters]
        self._subspace = Subspace(shapes, dimension, settings.seed, start.device)
        self._reach = settings.levels // 2
        self._trained = self._origin.new_zeros(dimension + 1)
        """w in units of the spacing, and then the spacing's logarithm."""
        self._trained[-1] = math.log(settings.spacing)
        self._moments = self._origin.new_zeros(2, dimension + 1)
        self._steps = torch.zeros((), dtype=torch.long)
        self._last_loss = torch.full((), 0.5, dtype=torch.float64)
        """The mean loss over the last epoch, as a share of its range."""

    def state(self) -> dict[str, Tensor]:
        names = ("trained", "moments", "steps", "last_loss")
        return {name: getattr(self, f"_{name}") for name in names}

    def advance(self, index: int) -> dict[str, float]:
        generator = torch.Generator().manual_seed(subseed(self._settings.seed, "epoch", index))
        batches = torch.randperm(self._n, generator=generator).split(self._settings.batch_size)
        rates = cosine_decay((index / self.rounds, (index + 1) / self.rounds), len(batches))
        price = self._price_of_a_bit()
        losses = []
        for step, (rows, rate) in enumerate(zip(batches, rates, strict=True)):
            done = (index + step / len(batches)) / self.rounds
            batch = (
                self._group_sampler.draw(rows, generator)
                if self._group_sampler
                else self._data.rows(rows)
            )
            gradient, loss = self._gradient(batch, price * min(done / WARMUP_SHARE, 1), done)
            self._adam_step(gradient.nan_to_num(0, 0, 0), self._settings.lr * rate)
            losses.append(loss * len(rows))
        self._last_loss.fill_(torch.stack(losses).sum().nan_to_num(self._n).item() / self._n)
        return {"loss": self._last_loss.item(), "bits": 8 * len(self.message())}

    def message(self) -> bytes:
        exponent = round(self._trained[-1].item() / math.log(2) * PER_DOUBLING)
        levels = self._trained[:-1].round().long().cpu().numpy()
        return encode(Quantised(levels, min(max(exponent, SPACINGS[0]), SPACINGS[-1])))

    def _price_of_a_bit(self) -> float:
        """Computes the fall in the loss that offsets one more bit in the bound.

        kl(q‖p) = c keeps p where it is if q falls by dc / (logit p − logit q).
        """
        q = min(max(self._last_loss.item(), 1 / self._n), 0.5)
        p = kl_inverse(q, 8 * len(self.message()) * math.log(2) / self._n)
        slope = max(special.logit(min(p, 0.99)) - special.logit(q), LEAST_SLOPE)
        return self._settings.bit_price * math.log(2) / self._n / slope

    def _gradient(self, batch: Examples, price: float, done: float) -> tuple[Tensor, Tensor]:
        """Computes the objective's gradient, and the batch's true loss."""
        trained = self._trained.detach().requires_grad_()
        w, spacing = trained[:-1], trained[-1].exp()
        used = w + (w.round() - w).detach() if done >= UNROUNDED_SHARE else w
        weights = self._origin + self._subspace(used) * spacing
        network = self._network
        network.move_to(weights.detach())
        slopes = network.zeros()
        loss = slopes.new_zeros(())
        for rows in torch.arange(len(batch.y)).split(self._chunk_size):
            x, y = batch.rows(rows)
            with network.plain_recurrence():
                smooth, true = self._loss.surrogate(network(x), y.to(network.device))
            parts = torch.autograd.grad(smooth, network.parameters, materialize_grads=True)
            slopes += flatten(parts) * (len(y) / len(batch.y))
            loss += true * (len(y) / len(batch.y))
        (gradient,) = torch.autograd.grad(weights, trained, slopes)
        gradient[:-1] += price * self._bits_gradient(w.detach())
        return gradient, loss

    def _bits_gradient(self, w: Tensor) -> Tensor:
        """Differentiates the code length, interpolating it between neighbouring levels."""
        sizes = w.abs()
        levels = torch.arange(self._reach + 1, device=w.device)
        counts = (sizes.round() == levels[:, None]).sum(1) + 1.0
        counts[1:] /= 2  # for each sign
        steps = (-counts.log2()).diff().clamp(min=LEAST_BITS)
        steps[0].clamp_(min=LEAST_FIRST_BITS)
        return steps[sizes.long().clamp(max=self._reach - 1)] * w.sign()

    def _adam_step(self, gradient: Tensor, rate: float) -> None:
        self._steps += 1
        mean, square = self._moments
        mean.lerp_(gradient, 1 - BETAS[0])
        square.lerp_(gradient.square(), 1 - BETAS[1])
        first, second = (1 - beta ** int(self._steps) for beta in BETAS)
        step = rate * mean / first / ((square / second).sqrt() + 1e-12)
        step[-1] *= SPACING_RATE
        self._trained -= step
        self._trained[:-1].clamp_(-self._reach, self._reach)


def decode_network(start: Network, message: bytes, seed: int) -> Network:
    """Builds the network that a message describes. Buffers, as of batch norm, are the start's."""
    vector = decode(message)
    if len(vector.levels) > start.size:
        raise InputError("the message has more entries than the model has weights")
    shapes = [weight.shape for weight in start.parameters]
    subspace = Subspace(shapes, len(vector.levels), seed, torch.device("cpu"))
    shift = subspace(torch.from_numpy(vector.levels).double()) * vector.spacing
    return start.at(start.weights() + shift.to(start.device, start.dtype))


class Subspace:
    """The random matrix P, which maps w to a change of all the weights.

    A dense P would have d × D entries. This one folds w into a square W, takes R₁ W R₂ᵀ with random
    signs R, and shuffles the result (Lotfi et al. 2022). Every weight depends on all of w. With as
    many dimensions as weights, P is diagonal.

    Stored certificates rest on this very P. So it comes from the raw bits of a generator whose
    stream is fixed, and whole numbers pass through it without rounding on any machine.
    """

    def __init__(
        self, shapes: Sequence[torch.Size], dimension: int, seed: int, device: torch.device
    ) -> None:
        scales = [torch.full((s.numel(),), _scale(s), dtype=torch.float64) for s in shapes]
        self._scales = torch.cat(scales).to(device)
        self._size = len(self._scales)
        self._is_diagonal = dimension == self._size
        if self._is_diagonal:
            return
        bits = np.random.PCG64(subseed(seed, "subspace"))
        self._side = math.isqrt(dimension - 1) + 1
        long_side = math.isqrt(self._size - 1) + 1
        signs = bits.random_raw((2, long_side, self._side)) % 2 * 2.0 - 1
        self._left, self._right = torch.from_numpy(signs).to(device)
        order = bits.random_raw(long_side**2).argsort(kind="stable")[: self._size]
        self._order = torch.from_numpy(order).to(device)
        self._scales /= math.sqrt(dimension)

    def __call__(self, w: Tensor) -> Tensor:
        """Computes P w, in the precision of w."""
        if not self._is_diagonal:
            square = F.pad(w, (0, self._side**2 - len(w))).view(self._side, self._side)
            w = (self._left.to(w) @ square @ self._right.to(w).T).flatten()[self._order]
        return w * self._scales.to(w)


def _scale(shape: torch.Size) -> float:
    return 1 / math.sqrt(shape[1:].numel()) if len(shape) > 1 else VECTOR_SCALE


@dataclass(frozen=True, eq=False)
class Quantised:
    """The vector `spacing × levels`."""

    levels: np.ndarray
    exponent: int

    @property
    def spacing(self) -> float:
        return 2 ** (self.exponent / PER_DOUBLING)


def encode(vector: Quantised) -> bytes:
    """Writes a quantised vector as a message.

    A message begins with its own length, so the code is prefix-free, as the Occam bound needs. A
    range coder then writes the dimension, the number of levels, their spacing, how often each
    occurs, and last the level of each entry.
    """
    encoder = constriction.stream.queue.RangeEncoder()

    def write(number: int, choices: int) -> None:
        if choices > 1:
            encoder.encode(int(number), constriction.stream.model.Uniform(choices))

    remaining = len(vector.levels)
    reach = int(np.abs(vector.levels).max())
    write(remaining - 1, MOST_DIMENSIONS)
    write(reach, MOST_REACH + 1)
    write(SPACINGS.index(vector.exponent), len(SPACINGS))
    counts = np.bincount(vector.levels + reach, minlength=2 * reach + 1)
    for count in counts[:-1].tolist():
        write(count, remaining + 1)
        remaining -= count
    if reach:
        encoder.encode((vector.levels + reach).astype(np.int32), _entropy_model(counts))
    words = encoder.get_compressed().astype(WORD)
    return len(words).to_bytes(LENGTH_BYTES) + words.tobytes()


def decode(message: bytes) -> Quantised:
    length, body = int.from_bytes(message[:LENGTH_BYTES]), message[LENGTH_BYTES:]
    if not length or len(body) != length * WORD.itemsize:
        raise InputError("the message does not have the length that it states")
    decoder = constriction.stream.queue.RangeDecoder(np.frombuffer(body, WORD).astype(np.uint32))

    def read(choices: int) -> int:
        return decoder.decode(constriction.stream.model.Uniform(choices)) if choices > 1 else 0

    try:
        dimension = read(MOST_DIMENSIONS) + 1
        reach = read(MOST_REACH + 1)
        exponent = SPACINGS[read(len(SPACINGS))]
        counts: list[int] = []
        for _ in range(2 * reach):
            counts.append(read(dimension - sum(counts) + 1))
        counts.append(dimension - sum(counts))
        symbols = (
            decoder.decode(_entropy_model(counts), dimension) if reach else np.zeros(dimension)
        )
    except AssertionError as error:  # the coder's, for bits that no encoder writes
        raise InputError("the message cannot be decoded") from error
    return Quantised(symbols.astype(np.int64) - reach, exponent)


def _entropy_model(counts: Any) -> Any:
    return constriction.stream.model.Categorical(np.asarray(counts, float), perfect=False)
