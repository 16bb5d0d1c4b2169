"""A private, evaluation-mode copy of a model whose weights are one vector."""

import itertools
import sys
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils import _pytree as pytree

from genbounds.core.curvature.rewrites import Rewriting, Widening, has_half_precision
from genbounds.core.data.inputs import Inputs, Tree, padded, pieces, take, tensors_of, unpadded
from genbounds.core.devices import override, with_float64, without_tf32
from genbounds.core.models.calling import in_evaluation_mode, logits_of, without_checkpoints
from genbounds.core.models.weights import flatten, private_copy

Pieces = Sequence[Tensor | None]
"""A vector as one tensor for each parameter. None stands for zeros."""


@dataclass
class CallConvention:
    """What has been learnt about how to call a model. Its copies at other weights share it."""

    integers_as: str = "given"
    """The dtype for integer inputs, such as uint8 pixels: `given`, `real` or `long`."""
    arguments: str = "spread"
    """How it takes a tuple or a dictionary of inputs.

    `spread` is as several arguments, and `whole` as one. `lone` passes a dictionary's only entry by
    position, for a model that has another name for it.
    """
    had_half_precision: bool = False
    goes_one_by_one: bool = False
    """Whether examples go in singly: a quantised model's rounding may depend on the batch."""
    drops_padding: bool = False
    """Whether each example goes in without its padding, which would change the outputs."""
    real_positions: slice | None = None
    """The outputs' positions of the real tokens, if prompt tuning puts virtual ones before them."""
    needs_two_rows: bool = False
    """Whether a single example goes in twice, since it squeezes a batch of one out of shape."""
    rewritten: set[str] | None = None
    """The operations that `Rewriting` replaces by plainer forms. None until the model has run."""
    trace_methods: dict[str, bool] = field(default_factory=dict)
    """Whether each fast method that has been tried agreed with the general one."""
    example_bytes: dict[str, int] = field(default_factory=dict)
    """The memory that one example needs, by the shapes of the inputs."""


class Network:
    """The copy of a model that estimators work on, so that they never change the caller's.

    The inputs are copied too. Half precision becomes float32, in frozen layers too. Sums of squares
    need its range, and the effect of a small change in the weights would be lost in rounding.
    """

    def __init__(self, model: nn.Module, convention: CallConvention | None = None) -> None:
        self.model = in_evaluation_mode(with_float64(private_copy(model)))
        self.convention = convention or CallConvention()
        if has_half_precision(self.model):
            self.convention.had_half_precision = True
            self.model.float()
        self.parameters = [weight for weight in self.model.parameters() if weight.requires_grad]
        self.device = _reference_tensor(self.model).device
        self.size = sum(parameter.numel() for parameter in self.parameters)

    @property
    def dtype(self) -> torch.dtype:
        return self.parameters[0].dtype

    def __call__(self, x: Inputs) -> Tensor:
        """Return the logits. The first call finds out if any operation needs a plainer form."""
        with Widening(torch.float32) if self.convention.had_half_precision else nullcontext():
            if self.convention.rewritten == set():
                return logits_on(self.model, x, self.convention)
            with Rewriting() as mode:
                logits = logits_on(self.model, x, self.convention)
        self.convention.rewritten = mode.rewritten | (self.convention.rewritten or set())
        return logits

    def weights(self) -> Tensor:
        return flatten(parameter.detach() for parameter in self.parameters)

    def zeros(self) -> Tensor:
        return torch.zeros(self.size, dtype=self.dtype, device=self.device)

    def unflatten(self, vector: Tensor) -> list[Tensor]:
        """Split the vector into views that are shaped like the parameters."""
        parts = vector.split([parameter.numel() for parameter in self.parameters])
        return [part.view(p.shape) for part, p in zip(parts, self.parameters, strict=True)]

    def product(self, gradient: Pieces, vector: Pieces, retain_graph: bool = False) -> Pieces:
        """Return the Hessian-vector product of a function whose gradient has kept its graph."""
        pairs = zip(gradient, vector, strict=True)
        live = [(g, v) for g, v in pairs if g is not None and g.requires_grad and v is not None]
        if not live:
            return [None] * len(self.parameters)
        slopes, directions = zip(*live, strict=True)
        return torch.autograd.grad(
            slopes, self.parameters, directions, retain_graph=retain_graph, allow_unused=True
        )

    def move_to(self, weights: Tensor) -> None:
        """Overwrite this network's weights."""
        for parameter, part in zip(self.parameters, self.unflatten(weights), strict=True):
            parameter.detach().copy_(part)

    def at(self, weights: Tensor, buffers: dict[str, Tensor] | None = None) -> "Network":
        """Return a copy with other weights and, if given, other buffers or frozen parameters."""
        moved = Network(self.model, self.convention)
        moved.move_to(weights)
        if buffers:
            held = dict([*moved.model.named_buffers(), *moved.model.named_parameters()])
            for name, value in buffers.items():
                held[name].copy_(value)
        return moved

    @contextmanager
    def full_precision(self) -> Iterator[None]:
        """Turn off autocast and TF32, and the fused kernels that lack second derivatives."""
        with ExitStack() as stack:
            stack.enter_context(torch.enable_grad())
            stack.enter_context(torch.autocast(self.device.type, enabled=False))
            stack.enter_context(sdpa_kernel(SDPBackend.MATH))
            # Without gradients, a transformer would treat padding in another way than with them.
            attention = torch.backends.mha
            stack.callback(attention.set_fastpath_enabled, attention.get_fastpath_enabled())
            attention.set_fastpath_enabled(False)
            stack.enter_context(without_tf32())
            stack.enter_context(self.plain_recurrence())
            yield

    @contextmanager
    def plain_recurrence(self) -> Iterator[None]:
        """Turn off cuDNN for a recurrent model: it refuses a backward pass in evaluation mode."""
        with ExitStack() as stack:
            if any(isinstance(module, nn.RNNBase) for module in self.model.modules()):
                override(stack, torch.backends.cudnn, "enabled", False)
            yield


def logits_on(model: nn.Module, x: Inputs, convention: CallConvention) -> Tensor:
    """Call the model on copies of the inputs, in its own dtype and on its own device."""
    if convention.goes_one_by_one and len(x) > 1:
        return padded([logits_on(model, x[[row]], convention) for row in range(len(x))], 0)
    x = unpadded(x) if convention.drops_padding else x
    like = _reference_tensor(model)
    positions = []
    logits = []
    with _uncompiled(), without_checkpoints():
        for rows, batch in pieces(x):
            is_alone = len(rows) == 1 and convention.needs_two_rows
            batch = _cast_inputs(take(batch, [0, 0]) if is_alone else batch, like, convention)
            output = _call(model, batch, convention)
            logits.append(logits_of(output, 2)[:1] if is_alone else logits_of(output, len(rows)))
            if convention.real_positions:
                logits[-1] = logits[-1][:, convention.real_positions]
            positions.append(rows)
    return logits[0] if len(logits) == 1 else padded(logits, 0)[torch.cat(positions).argsort()]


def _reference_tensor(model: nn.Module) -> Tensor:
    """Return a tensor of the model's dtype and device. A quantised model may have no parameter."""
    held = itertools.chain(model.parameters(), model.buffers(), [torch.zeros(())])
    return next(tensor for tensor in held if tensor.is_floating_point())


def _cast_inputs(batch: Tree, like: Tensor, convention: CallConvention) -> Tree:
    def place(x: Tensor) -> Tensor:
        dtype = like.dtype if x.is_floating_point() else x.dtype
        if not x.is_floating_point() and (x is batch or x.dtype == torch.uint8):
            dtype = {"given": dtype, "real": like.dtype, "long": torch.long}[convention.integers_as]
        return x.to(like.device, dtype, copy=True)

    return pytree.tree_map_only(Tensor, place, batch)


def _call(model: nn.Module, batch: Tree, convention: CallConvention) -> Any:
    if isinstance(batch, Tensor) or convention.arguments == "whole":
        return model(batch)
    if convention.arguments == "lone":
        (x,) = tensors_of(batch)
        return model(x)
    return model(**batch) if isinstance(batch, dict) else model(*batch)


def _uncompiled() -> AbstractContextManager[Any]:
    """Run any compiled code eagerly, for second derivatives. Without the compiler there is none."""
    if "torch._dynamo" in sys.modules:
        return torch.compiler.set_stance("force_eager")
    return nullcontext()
