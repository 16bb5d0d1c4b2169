"""Checks that a network's outputs are the caller's model's, and depend on each example alone."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from genbounds.core.criteria.base import Criterion
from genbounds.core.curvature.network import Network, logits_on
from genbounds.core.curvature.rewrites import Widening, has_half_precision
from genbounds.core.curvature.structure import parameter_uses, share_operations
from genbounds.core.data.examples import Examples
from genbounds.core.data.inputs import Inputs, few_of, has_one_shape
from genbounds.core.errors import InputError
from genbounds.core.models.weights import UNWRAPPED
from genbounds.core.settings.problem import TOKENS

TOLERANCES = {torch.float64: 1e-7, torch.float32: 1e-3}
"""How far two outputs may differ, relative to the largest output."""
HALF_TOLERANCE = 0.25
RANDOM_REPEATS = 30
"""How often a model that draws random numbers is rerun, since rare dropout may not show at once.

A GPU has a generator of its own, so there every model is rerun this often.
"""


class Float64Network(Network):
    """A float64 copy of a network, in which rounding cannot be mistaken for a fault."""

    def __init__(self, network: Network) -> None:
        super().__init__(network.model, network.convention)
        self.model.double()

    def __call__(self, x: Inputs) -> Tensor:
        with Widening(torch.float64):
            return super().__call__(x)


def check_outputs(outputs: Tensor, data: Examples, criterion: Criterion, name: str) -> None:
    """Refuse outputs, those of `few_of` the examples, that are not finite or do not fit labels."""
    if not outputs.isfinite().all():
        raise InputError(f"{name} returns NaN or infinity")
    criterion.check(outputs, few_of(data.y).to(outputs.device), data.y, name)
    if outputs.ndim > 2 and not has_one_shape(data.x) and criterion.targets not in TOKENS:
        raise InputError(
            f"{name} has outputs for each token, and the examples have different lengths; pad "
            "them to one length, or set criterion to next_token or per_token"
        )


def check_weights_are_its_own(network: Network, x: Inputs, logits: Tensor, name: str) -> None:
    """Refuse a copy that uses a trainable tensor outside its weights, or caches a value of them.

    A tensor that each call makes afresh, as gradient checkpointing does with embeddings, is
    allowed.
    """
    again = network(x)
    used = parameter_uses(logits).keys() & parameter_uses(again).keys()
    if used - set(map(id, network.parameters)):
        raise InputError(
            f"a copy of {name} computes with a trainable tensor that is not among its parameters. "
            "Hold every layer in the model itself or in an nn.ModuleList, and reach it through "
            "self; or freeze that tensor with requires_grad_(False)"
        )
    if share_operations(logits, again):
        raise InputError(
            f"{name} keeps a value that it computed from its weights, and would not follow a "
            "change of them; compute it in every call"
        )


@torch.no_grad()
def check_idle_weights(network: Network, x: Inputs, logits: Tensor, name: str) -> None:
    """Refuse a weight that affects the output but gets no gradient: the curvature would omit it.

    It is moved in training mode, since some adapters are merged into other weights by `eval()`.
    """
    used = parameter_uses(logits)
    named = network.model.named_parameters()
    idle = [k for k, weight in named if weight.requires_grad and id(weight) not in used]

    def have_an_effect(names: list[str]) -> bool:
        moved = Network(network.model, network.convention)
        moved.model.train()
        for weight in map(moved.model.get_parameter, names):
            weight.add_((weight.abs().mean() + 0.1) * torch.randn_like(weight))
        moved.model.eval()
        return differ(logits, moved(x), tolerance=1e-5)

    if idle and have_an_effect(idle):
        culprit = next((one for one in idle if have_an_effect([one])), idle[0])
        raise InputError(
            f"the parameter {culprit!r} of {name} changes its output but gets no gradient, so the "
            "curvature would leave it out. If it is not trained, set requires_grad_(False). "
            "Otherwise remove the detach, .data or no_grad around it, or turn off its merging"
        )


@torch.no_grad()
def check_deterministic(network: Network, x: Inputs, name: str) -> None:
    """Refuse a network that gives the same inputs different outputs."""
    random_state = torch.get_rng_state()
    first = network(x)
    is_random = not torch.equal(random_state, torch.get_rng_state())
    for _ in range(RANDOM_REPEATS if is_random or network.device.type != "cpu" else 1):
        if differ(first, network(x)):
            where = _first_difference(network, x, x, rows=slice(None))
            raise InputError(
                f"{name} gives an example another output each time, even in evaluation mode"
                f"{where}. Pass training=self.training to any functional dropout, and keep no "
                "state from one call to the next"
            )


@torch.no_grad()
def check_batch_independence(network: Network, x: Inputs, name: str) -> None:
    """Refuse a network whose outputs change with an example's place or its batch's size.

    Outputs for each token are padded to the longest example of their batch.
    """
    together = network(x)
    last = len(x) - 1
    for rows in ([last, 0], [last // 2] * 5):
        apart = network(x[rows])
        expected = together[rows][:, : apart.shape[1]] if apart.ndim > 2 else together[rows]
        if differ(expected, apart, together):
            where = _first_difference(network, x[[0, 0]], x[[0, last]], rows=slice(1))
            raise InputError(
                f"an example's output from {name} depends on the rest of its batch{where}. "
                "Give batch norm running statistics, set batch_first=True in recurrent and "
                "attention layers, and do not sum or average over the examples"
            )


@torch.no_grad()
def check_same_as(model: nn.Module, network: Network, x: Inputs, name: str) -> None:
    """Refuse a copy whose outputs differ from those of the caller's model in evaluation mode.

    The caller sets that mode. A model in half precision is excused if it overflows, or if it needs
    autocast to join layers of different precisions.
    """
    is_half = has_half_precision(model) or any(UNWRAPPED in vars(one) for one in model.modules())
    try:
        original = logits_on(model, x, network.convention).to(network.device)
    except RuntimeError:
        if is_half:
            return
        raise
    if is_half and not original.isfinite().all():
        return
    if differ(network(x), original, tolerance=HALF_TOLERANCE if is_half else None):
        raise InputError(
            f"a copy of {name} does not give its outputs; check that copy.deepcopy keeps all that "
            "its forward depends on"
        )


@contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    """Put the caller's model in evaluation mode, and restore each layer's mode afterwards."""
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        yield
    finally:
        model.train(modes[model])
        for module, training in modes.items():
            module.training = training


def differ(
    a: Tensor, b: Tensor, scale: Tensor | None = None, tolerance: float | None = None
) -> bool:
    size = (a if scale is None else scale).abs().max()
    tolerance = tolerance or TOLERANCES.get(a.dtype, HALF_TOLERANCE)
    return a.shape != b.shape or not (a - b).abs().max() <= tolerance * size


def _first_difference(network: Network, first: Inputs, second: Inputs, rows: slice) -> str:
    """Describe the first layer, if any, at which those rows differ between two runs."""
    runs = zip(_activations(network, first), _activations(network, second), strict=False)
    for (place, a), (_, b) in runs:
        has_rows = a.ndim > 0 and len(a) == len(first) and a.numel() > 0
        if has_rows and a.is_floating_point() and differ(a[rows], b[rows]):
            return f", {place}"
    return ""


def _activations(network: Network, x: Inputs) -> list[tuple[str, Tensor]]:
    """Record what goes into and comes out of each layer, in order."""
    seen: list[tuple[str, Tensor]] = []

    def keep(place: str, module: nn.Module, *values: Any) -> None:
        tensors = [leaf for leaf in pytree.tree_leaves(values[-1]) if isinstance(leaf, Tensor)]
        seen.extend((place, tensor.clone()) for tensor in tensors[:1])

    with ExitStack() as hooks:
        for name, module in network.model.named_modules():
            if name and not isinstance(module, torch.jit.ScriptModule):
                layer = f"the layer {name} ({type(module).__name__})"
                before = partial(keep, f"from just before {layer}")
                hooks.enter_context(module.register_forward_pre_hook(before))
                hooks.enter_context(module.register_forward_hook(partial(keep, f"in {layer}")))
        network(x)
    return seen
