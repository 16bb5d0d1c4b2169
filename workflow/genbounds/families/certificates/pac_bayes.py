"""PAC-Bayes with a diagonal Gaussian posterior, trained as by Pérez-Ortiz et al. 2021.

The prior is N(μ₀, σ₀²I). The posterior has the mean μ₀ + σ₀u and the scales σ₀e^ρ, so that

    KL = ½ Σ (u² + e^(2ρ) − 1 − 2ρ)
"""

import math
from collections import Counter
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from genbounds.core.criteria.built_in import class_logits
from genbounds.core.curvature.network import Network, logits_on
from genbounds.core.curvature.structure import parameter_uses
from genbounds.core.data.examples import Examples
from genbounds.core.data.groups import Members
from genbounds.core.data.inputs import Inputs, check_one_shape, take, tensors_of
from genbounds.core.data.pool import random_order
from genbounds.core.errors import InputError
from genbounds.core.models.calling import logits_of
from genbounds.core.models.weights import flatten
from genbounds.families.certificates.formulas import confidence_term
from genbounds.families.certificates.learner import (
    AdamTrainer,
    check_distortion,
    check_trained,
    cosine_decay,
)
from genbounds.families.certificates.settings import Posterior

MOST_DRAWN = 2**23
"""The most weights that are drawn at a time."""
MOST_EXAMPLES = 256
LEAST_PROBABILITY = 1e-4
"""Bounds the cross-entropy of the objective."""
OBJECTIVE_DELTA = 0.025
"""The δ of the training objective. It is fixed, so that another δ needs no new training."""
MOMENTUM = 0.9
STABILITY = 50
"""The rate in u and ρ is at most n divided by this, or the KL term alone would be unstable."""
PASS_BATCH = 1024


class StochasticModel(nn.Module):
    """A model whose weights are drawn anew, from a diagonal Gaussian, for every example.

    It takes what the mean model takes, gives logits, and always runs in evaluation mode. A dense
    layer that an example passes once has Gaussian outputs, which are drawn in place of its weights.
    Any other weight is shared by several positions, so it is really drawn.
    """

    def __init__(self, mean: nn.Module, scales: Mapping[str, Tensor]) -> None:
        """`scales` has the standard deviations of each random parameter, by its name."""
        super().__init__()
        self.mean = mean
        self.scales = dict(scales)
        self._dense: list[str] | None = None
        self._can_stack = True
        self.train(False)

    def train(self, mode: bool = True) -> "StochasticModel":
        return super().train(False)

    def forward(self, *args: Any, **kwargs: Any) -> Tensor:
        batch = (args, kwargs)
        count = len(tensors_of(batch)[0])
        if self._dense is None:
            self._dense = self._dense_layers(take(batch, [0, 0, 0]))
        local = {
            f"{layer}.{name}".lstrip(".") for layer in self._dense for name in ("weight", "bias")
        }
        drawn = [name for name in self.scales if name not in local]
        with ExitStack() as hooks:
            for name in self._dense:
                layer = self.mean.get_submodule(name)
                noisy = partial(self._with_noise, name)
                hooks.enter_context(layer.register_forward_hook(noisy, prepend=True))
            if not drawn:
                return logits_of(self.mean(*args, **kwargs), count)
            size = sum(self.scales[name].numel() for name in drawn)
            at_once = min(MOST_EXAMPLES, max(1, MOST_DRAWN // size))
            chunks = torch.arange(count).split(at_once)
            return torch.cat(
                [self._forward_per_example(drawn, take(batch, rows)) for rows in chunks]
            )

    def _scale(self, name: str) -> Tensor:
        return self.scales[name].to(self.mean.get_parameter(name))

    def _with_noise(self, name: str, layer: nn.Linear, inputs: Any, output: Tensor) -> Tensor:
        prefix = f"{name}." if name else ""
        bias = None if layer.bias is None else self._scale(f"{prefix}bias").square()
        variance = F.linear(inputs[0].square(), self._scale(f"{prefix}weight").square(), bias)
        return output + variance.sqrt() * torch.randn_like(output)

    def _forward_per_example(self, names: list[str], batch: Any) -> Tensor:
        """Runs each example with its own draw of the named parameters."""
        count = len(tensors_of(batch)[0])
        weights = {}
        for name in names:
            scale = self._scale(name)
            noise = scale.new_empty(count, *scale.shape).normal_()
            weights[name] = self.mean.get_parameter(name).addcmul(scale, noise)

        def one(own_weights: dict[str, Tensor], example: Any) -> Tensor:
            args, kwargs = pytree.tree_map_only(Tensor, lambda x: x[None].clone(), example)
            output = torch.func.functional_call(self.mean, own_weights, args, kwargs)
            return logits_of(output, 1)[0]

        if self._can_stack:
            try:
                return torch.vmap(one, randomness="different")(weights, batch)
            except (RuntimeError, ValueError):  # as with an LSTM
                self._can_stack = False
        return torch.stack([one(take(weights, row), take(batch, row)) for row in range(count)])

    @torch.inference_mode(False)
    @torch.enable_grad()
    def _dense_layers(self, three_examples: Any) -> list[str]:
        """Finds the plain linear layers that see one row per example, and share no weight."""
        layers = {
            name: layer
            for name, layer in self.mean.named_modules()
            if type(layer) is nn.Linear and not layer._forward_pre_hooks
        }
        calls: Counter[nn.Module] = Counter()
        other_shapes = set()

        def note(count: int, layer: nn.Module, inputs: Any, output: Tensor) -> None:
            calls[layer] += 1
            if not inputs or output.shape[:-1] != (count,):
                other_shapes.add(layer)

        for count in (2, 3):
            with ExitStack() as hooks:
                for layer in layers.values():
                    hooks.enter_context(layer.register_forward_hook(partial(note, count)))
                args, kwargs = take(three_examples, list(range(count)))
                uses = parameter_uses(logits_of(self.mean(*args, **kwargs), count))
        return [
            name
            for name, layer in layers.items()
            if calls[layer] == 2 and layer not in other_shapes
            if all(uses[id(weight)] == 1 for weight in layer.parameters())
        ]


class PosteriorTraining:
    """Trains the prior, then the posterior, then counts its errors. A round is an epoch or pass."""

    def __init__(
        self, network: Network, data: Examples, settings: Posterior, members: Members | None = None
    ) -> None:
        check_distortion(settings, data.x)
        check_one_shape(data.x)
        check_rate(settings, len(data.y))
        self.network = network
        self.data = data
        self.settings = settings
        order = random_order(len(data.y), settings.seed, "prior")
        cut = math.floor(settings.prior_share * len(order))
        self._prior_rows = order[:cut]
        self.certified_rows = order[cut:]
        self._prior_epochs = settings.prior_epochs if cut else 0
        self.rounds = self._prior_epochs + settings.epochs + settings.passes
        self._learner = AdamTrainer(network, settings, members)
        self._offsets = network.zeros().repeat(2, 1)
        """u and ρ."""
        self._velocity = torch.zeros_like(self._offsets)
        self._tally = torch.zeros(2, dtype=torch.long)
        """The numbers of errors and of draws."""

    def state(self) -> dict[str, Tensor]:
        own = {"offsets": self._offsets, "velocity": self._velocity, "tally": self._tally}
        return self._learner.state() | own

    def advance(self, index: int) -> dict[str, float]:
        generator = self._learner.generator("round", index)
        epoch = index - self._prior_epochs
        if epoch < 0:
            batches = self._batches(self._prior_rows, generator)
            stretch = (index / self._prior_epochs, (index + 1) / self._prior_epochs)
            return {
                "loss": self._learner.train(self.data, batches, len(batches), generator, stretch)
            }
        if epoch == 0:
            check_trained(self.network, self.data, "the prior's model")
        if epoch < self.settings.epochs:
            return {"loss": self._train_posterior(epoch, generator)}
        certified = self.data.rows(self.certified_rows)
        errors = sampled_errors(self.model(), self.network, certified)
        self._tally += torch.tensor([errors, len(certified.y)])
        return {"loss": errors / len(certified.y)}

    def counts(self) -> dict[str, Any]:
        """Returns what the certificate is computed from. A diverged training has no draws."""
        errors, draws = self._tally.tolist()
        kl = gaussian_kl(*self._offsets.double()).item()
        return {
            "errors": errors,
            "draws": draws,
            "kl": kl,
            "certified_on": len(self.certified_rows),
        }

    def model(self) -> StochasticModel:
        """Builds the posterior's model. Its buffers, as of batch norm, are the prior's."""
        u, rho = self._offsets
        scale = self.settings.prior_scale
        mean = self.network.at(self.network.weights() + scale * u).model
        names = [name for name, weight in mean.named_parameters() if weight.requires_grad]
        scales = self.network.unflatten(scale * rho.exp())
        return StochasticModel(mean, dict(zip(names, scales, strict=True)))

    def _batches(self, rows: Tensor, generator: torch.Generator) -> list[Tensor]:
        """Shuffles rows into nearly equal batches, as batch norm cannot train on one example."""
        shuffled = rows[torch.randperm(len(rows), generator=generator)]
        return list(shuffled.tensor_split(max(1, len(rows) // self.settings.batch_size)))

    def _train_posterior(self, epoch: int, generator: torch.Generator) -> float:
        """Runs an epoch of SGD, with one draw of the weights for each batch.

        The objective is (√(L + c) + √c)², with c = (KL + ln(2√n/δ))/(2n).
        """
        settings = self.settings
        n = len(self.certified_rows)
        prior_mean = self.network.weights()
        drawn = self.network.at(prior_mean)
        batches = self._batches(self.certified_rows, generator)
        stretch = (epoch / settings.epochs, (epoch + 1) / settings.epochs)
        rate = min(settings.posterior_lr / settings.prior_scale**2, n / STABILITY)
        objectives = []
        for rows, phase in zip(batches, cosine_decay(stretch, len(batches)), strict=True):
            offsets = self._offsets.detach().requires_grad_()
            u, rho = offsets
            weights = prior_mean + settings.prior_scale * (u + rho.exp() * torch.randn_like(u))
            loss, loss_gradient = _bounded_loss(drawn, weights.detach(), self.data.rows(rows))
            loss = loss + (weights - weights.detach()) @ loss_gradient
            c = (gaussian_kl(u, rho) + confidence_term(n, OBJECTIVE_DELTA)) / (2 * n)
            objective = ((loss + c).sqrt() + c.sqrt()).square()
            (gradient,) = torch.autograd.grad(objective, offsets)
            self._velocity.mul_(MOMENTUM).add_(gradient)
            self._offsets.sub_(self._velocity, alpha=rate * phase)
            objectives.append(objective.detach())
        return torch.stack(objectives).mean().item()


def check_rate(settings: Posterior, examples: int) -> None:
    """Refuses an unstable `posterior_lr` that the user chose. The default is lowered instead."""
    certified_on = examples - math.floor(settings.prior_share * examples)
    max_rate = certified_on * settings.prior_scale**2 / STABILITY
    if (
        settings.epochs
        and "posterior_lr" in settings.non_defaults()
        and settings.posterior_lr > max_rate * (1 + 1e-5)
    ):
        raise InputError(
            f"posterior_lr: {settings.posterior_lr:g} would be unstable. With {certified_on:,} "
            f"certified examples and this prior_scale, it may be at most {max_rate:g}"
        )


def gaussian_kl(u: Tensor, rho: Tensor) -> Tensor:
    return (u.square() + (2 * rho).expm1() - 2 * rho).sum() / 2


def _bounded_loss(network: Network, weights: Tensor, batch: Examples) -> tuple[Tensor, Tensor]:
    """Computes a cross-entropy that is capped and scaled to [0, 1], and its gradient."""
    network.move_to(weights)
    with network.plain_recurrence():
        logits = class_logits(network(batch.x))
    losses = F.cross_entropy(logits, batch.y.to(network.device), reduction="none")
    cap = -math.log(LEAST_PROBABILITY)
    loss = losses.clamp(max=cap).mean() / cap
    gradient = torch.autograd.grad(loss, network.parameters, materialize_grads=True)
    return loss.detach(), flatten(gradient)


@torch.no_grad()
def sampled_predictions(model: StochasticModel, like: Network, x: Inputs) -> Tensor:
    """Predicts with one draw per example. `like` is a network with the same form of inputs."""
    batches = torch.arange(len(x)).split(PASS_BATCH)
    logits = class_logits(
        torch.cat([logits_on(model, x[rows], like.convention) for rows in batches])
    )
    logits = logits.cpu()
    return torch.where(logits.isfinite().all(1), logits.argmax(1), -1)


def sampled_errors(model: StochasticModel, like: Network, data: Examples) -> int:
    return int((sampled_predictions(model, like, data.x) != data.y.cpu()).sum())
