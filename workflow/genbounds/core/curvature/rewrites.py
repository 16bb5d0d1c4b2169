"""Replaces some of torch's operations while a model runs, so that it can be differentiated twice.

- `Rewriting` writes out the operations whose second derivative torch lacks or gets wrong. One that
  it misses is caught by `checks.derivatives`, and the model is refused.
- `FastSecondDerivatives` has convolutions use only the kernels that training uses. Torch's own
  second derivative takes a whole feature map as a filter, which oneDNN and cuDNN handle badly.
- `Widening` runs a model in a higher precision than the one that its code names.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

Geometry = tuple[Any, ...]
"""The arguments of `aten.convolution` that follow the bias."""

HALVES = (torch.float16, torch.bfloat16)
CASTS = {Tensor.float: torch.float32, Tensor.half: torch.float16, Tensor.bfloat16: torch.bfloat16}


def _weight_norm(v: Tensor, g: Tensor, dim: int = 0) -> Tensor:
    return v * (g / torch.norm_except_dim(v, 2, dim))


def _hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    result = F.relu6(input + 3) / 6
    return input.copy_(result) if inplace else result


def _embedding(input: Tensor, weight: Tensor, **options: Any) -> Tensor:
    return F.embedding(input, weight, **options | {"sparse": False})


def _embedding_bag(
    input: Tensor,
    weight: Tensor,
    *,
    offsets: Tensor | None,
    mode: str,
    per_sample_weights: Tensor | None,
    include_last_offset: bool,
    padding_idx: int | None,
    **options: Any,
) -> Tensor:
    """Looks up each index, and reduces the rows that share a bag."""
    indices = input.flatten()
    if offsets is None:
        offsets = torch.arange(len(input), device=input.device) * input.shape[1]
    elif include_last_offset:
        offsets = offsets[:-1]
    positions = torch.arange(len(indices), device=input.device)
    bags = torch.bucketize(positions, offsets, right=True) - 1
    rows = _embedding(indices, weight, **options)
    if per_sample_weights is not None:
        rows = rows * per_sample_weights.reshape(-1, 1)
    if padding_idx is not None:
        is_real = indices != padding_idx % len(weight)
        rows = rows[is_real]
        bags = bags[is_real]
    empty = rows.new_zeros(len(offsets), weight.shape[1])
    reduction = "amax" if mode == "max" else mode
    return empty.scatter_reduce(
        0, bags[:, None].expand_as(rows), rows, reduction, include_self=False
    )


REWRITES: dict[Callable[..., Any], Callable[..., Tensor]] = {
    torch._weight_norm: _weight_norm,
    F.hardsigmoid: _hardsigmoid,
    F.embedding: _embedding,
    F.embedding_bag: _embedding_bag,
}


class Rewriting(TorchFunctionMode):
    """Runs the plainer forms, and records the operations that they stood in for."""

    def __init__(self) -> None:
        super().__init__()
        self.rewritten: set[str] = set()

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        if func not in REWRITES or (func is F.embedding and not kwargs["sparse"]):
            return func(*args, **kwargs)
        self.rewritten.add(func.__name__)
        return REWRITES[func](*args, **kwargs)


class _Convolution(torch.autograd.Function):
    """y = x ∗ w."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, w: Tensor, geometry: Geometry) -> Tensor:
        ctx.save_for_backward(x, w)
        ctx.geometry = geometry
        return torch.convolution(x, w, None, *geometry)

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> Any:
        wanted = ctx.needs_input_grad[:2]
        return *_Gradients.apply(dy, *ctx.saved_tensors, ctx.geometry, wanted), None


class _Gradients(torch.autograd.Function):
    """The gradients of ⟨dy, x ∗ w⟩ in x and in w.

    Their inner product with (u, v) is ⟨dy, u ∗ w + x ∗ v⟩, which is made of convolutions again.
    """

    @staticmethod
    def forward(
        ctx: Any, dy: Tensor, x: Tensor, w: Tensor, geometry: Geometry, wanted: tuple[bool, bool]
    ) -> Any:
        ctx.save_for_backward(dy, x, w)
        ctx.set_materialize_grads(False)
        ctx.geometry = geometry
        return _gradients(dy, x, w, geometry, wanted)

    @staticmethod
    def backward(ctx: Any, u: Tensor | None, v: Tensor | None) -> Any:
        dy, x, w = ctx.saved_tensors
        pairs = [(a, b) for a, b in [(u, w), (x, v)] if a is not None and b is not None]
        terms = [torch.convolution(a, b, None, *ctx.geometry) for a, b in pairs]
        in_dy = terms[0].add_(terms[1]) if len(terms) == 2 else next(iter(terms), None)
        wanted = (v is not None and x.requires_grad, u is not None and w.requires_grad)
        moved = x if u is None else u, w if v is None else v
        return in_dy, *_gradients(dy, *moved, ctx.geometry, wanted), None, None


def _gradients(
    dy: Tensor, x: Tensor, w: Tensor, geometry: Geometry, wanted: tuple[bool, bool]
) -> tuple[Tensor | None, Tensor | None]:
    if not any(wanted):
        return None, None
    found = torch.ops.aten.convolution_backward(dy, x, w, None, *geometry, (*wanted, False))
    return found[0] if wanted[0] else None, found[1] if wanted[1] else None


def _convolve(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
) -> Tensor | None:
    if isinstance(padding, str) or input.ndim != weight.ndim:
        return None
    axes = weight.ndim - 2
    sizes = [[one] * axes if isinstance(one, int) else one for one in (stride, padding, dilation)]
    output = _Convolution.apply(input, weight, (*sizes, False, [0] * axes, groups))
    return output if bias is None else output + bias.view(-1, *[1] * axes)


def _batch_norm(
    input: Tensor,
    running_mean: Tensor,
    running_var: Tensor,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor | None:
    """Computes batch norm with fixed statistics as one multiplication and one addition."""
    if training:
        return None
    scale = (running_var + eps).rsqrt() * (1 if weight is None else weight)
    shift = (0 if bias is None else bias) - running_mean * scale
    shape = -1, *[1] * (input.ndim - 2)
    return torch.addcmul(shift.view(shape), input, scale.view(shape))


FAST_FORMS: dict[Callable[..., Any], Callable[..., Tensor | None]] = {
    F.conv1d: _convolve,
    F.conv2d: _convolve,
    F.conv3d: _convolve,
    F.batch_norm: _batch_norm,
}
"""Each returns None for a call that it leaves to torch."""


class FastSecondDerivatives(TorchFunctionMode):
    """Runs the fast forms, for a forward pass that will be differentiated twice."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        output = FAST_FORMS[func](*args, **kwargs) if func in FAST_FORMS else None
        return func(*args, **kwargs) if output is None else output


class Widening(TorchFunctionMode):
    """Gives this dtype to every narrower tensor that the model makes or casts."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__()
        self._dtype = dtype
        self._narrow = {*HALVES, torch.float32} - {dtype}

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if CASTS.get(func) in self._narrow:
            return args[0].to(self._dtype)
        result = func(*self._widened(args), **self._widened(kwargs or {}))
        return self._widened(result) if isinstance(result, Tensor) else result

    def _widened(self, value: Any) -> Any:
        if type(value) in (tuple, list):
            return type(value)(map(self._widened, value))
        if type(value) is dict:
            return {name: self._widened(item) for name, item in value.items()}
        if isinstance(value, Tensor) and value.dtype in self._narrow:
            return value.to(self._dtype)
        return self._dtype if isinstance(value, torch.dtype) and value in self._narrow else value


def has_half_precision(model: torch.nn.Module) -> bool:
    return any(parameter.dtype in HALVES for parameter in model.parameters())
