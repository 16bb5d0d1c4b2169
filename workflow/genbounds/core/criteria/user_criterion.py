"""The user's own function of outputs and labels.

The criterion that a name or a function stands for.
"""

import itertools
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from genbounds.core.criteria.base import ByAutograd, Criterion, Curvature
from genbounds.core.criteria.built_in import CrossEntropy, Logistic, NextToken, PerToken, Squared
from genbounds.core.errors import InputError, suggest
from genbounds.core.user_code import UserCode

BUILT_IN = {kind.name: kind for kind in (CrossEntropy, Logistic, Squared, NextToken, PerToken)}


class Form(NamedTuple):
    """How the function is called. The defaults leave everything as it is."""

    dtype: torch.dtype
    converts_labels: bool = False
    """Whole numbers become real ones, or the reverse."""
    turns_outputs: bool = False
    """The shape (examples,) becomes (examples, 1), or the reverse."""
    turns_labels: bool = False


class Own(Criterion):
    """It is called as a training loop would call it, unless that fails.

    A study's data and built-in models come with no loop. So other forms are then tried, and the
    first is kept in which each example's loss is its own and has a gradient.
    """

    def __init__(self, function: Callable[[Tensor, Tensor], Tensor]) -> None:
        self.name = getattr(function, "__name__", "loss")
        self.needs_gradient = True
        self.function = function
        self._forms: dict[object, Form] = {}

    def losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return self._call(outputs, labels, self.form(outputs, labels))

    def curvature(self, outputs: Tensor, labels: Tensor) -> Curvature:
        return ByAutograd(outputs, lambda moved: self.losses(moved, labels))

    def check(self, outputs: Tensor, labels: Tensor, every_label: Tensor, name: str) -> None:
        self.form(outputs, labels, name)

    def form(self, outputs: Tensor, labels: Tensor, name: str = "the model") -> Form:
        is_autocast = torch.is_autocast_enabled(outputs.device.type)
        kind = (outputs.dtype, outputs.ndim, labels.dtype, labels.ndim, is_autocast)
        if kind not in self._forms:
            self._forms[kind] = self._first_that_works(outputs, labels, name)
        return self._forms[kind]

    def _first_that_works(self, outputs: Tensor, labels: Tensor, name: str) -> Form:
        faults = []
        for form in _forms(outputs, labels):
            try:
                self._try(outputs, labels, form)
            except Exception as error:
                faults.append(error)
            else:
                return form
        raise InputError(
            f"the criterion must give each example's own loss, from the outputs of {name}, of "
            f"shape {tuple(outputs.shape)}, and labels of shape {tuple(labels.shape)}: {faults[0]}"
        ) from faults[0]

    @torch.enable_grad()
    def _try(self, outputs: Tensor, labels: Tensor, form: Form) -> None:
        """On two batches of the real outputs and labels, which have one example in common."""
        last = len(labels) - 1
        found = []
        squares = []
        for rows in ([last, 0, last // 2], [last, last]):
            given = outputs[rows].detach().requires_grad_()
            with warnings.catch_warnings(action="ignore"), _Squares(len(rows)) as watch:
                losses = self._call(given, labels[rows], form)
            if losses.requires_grad:
                torch.autograd.grad(losses.sum(), given)
            elif self.needs_gradient:
                raise InputError("it has no gradient; remove any detach, item or argmax from it")
            found.append(losses[0].detach())
            squares.append(watch.has_seen_one)
        tolerance = max(1e-4, 8 * torch.finfo(found[0].dtype).eps)
        if not torch.allclose(found[0], found[1], tolerance, tolerance**2, equal_nan=True):
            raise InputError("an example's loss depends on the rest of its batch")
        if all(squares) and _is_lone(labels):  # which equal labels would hide from the test above
            raise InputError("it broadcasts, so that each output meets every label of the batch")

    def _call(self, outputs: Tensor, labels: Tensor, form: Form) -> Tensor:
        if labels.is_floating_point() != form.converts_labels:
            labels = labels.to(torch.promote_types(form.dtype, torch.float32), copy=True)
        elif form.converts_labels and labels.frac().any():
            raise InputError("the criterion takes whole numbers, and some labels are not")
        else:
            labels = labels.to(torch.long, copy=True)
        outputs = outputs.to(form.dtype, copy=True)
        losses = self.function(
            _turned(outputs) if form.turns_outputs else outputs,
            _turned(labels) if form.turns_labels else labels,
        )
        shape = tuple(losses.shape) if isinstance(losses, Tensor) else type(losses).__name__
        if shape not in ((len(labels),), (len(labels), 1)):
            raise InputError(
                f"it returned {shape} for {len(labels)} examples; use reduction='none', and then "
                "sum or average over every axis but the first"
            )
        return losses.reshape(-1) if losses.is_floating_point() else losses.reshape(-1).double()


def _forms(outputs: Tensor, labels: Tensor) -> Iterator[Form]:
    dtypes = dict.fromkeys([outputs.dtype, torch.float32, torch.float64])
    turns = ([False, True] if _is_lone(one) else [False] for one in (labels, outputs))
    for converts, dtype, of_labels, of_outputs in itertools.product([False, True], dtypes, *turns):
        yield Form(dtype, converts, of_outputs, of_labels)


def _is_lone(values: Tensor) -> bool:
    """Whether there is one number for each example."""
    return values.shape[1:] in ((), (1,))


def _turned(values: Tensor) -> Tensor:
    return values[:, None] if values.ndim == 1 else values[:, 0]


class _Squares(TorchFunctionMode):
    """Notices any operation that broadcasts a batch's examples against each other."""

    def __init__(self, examples: int) -> None:
        super().__init__()
        self._square = (examples, examples)
        self.has_seen_one = False

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        self.has_seen_one |= isinstance(result, Tensor) and result.shape == self._square
        return result


def criterion_of(given: Any) -> Criterion:
    if isinstance(given, type):
        raise InputError(f"criterion: is a class; pass {given.__name__}(reduction='none')")
    if callable(given):
        return Own(given)
    name = str(given).strip().lower().replace("-", "_")
    if name not in BUILT_IN:
        raise InputError(f"criterion: unknown {given!r}; {suggest(name, BUILT_IN)}")
    return BUILT_IN[name]()


def job_criterion(settings: Any, files: Mapping[str, UserCode]) -> Criterion:
    """A training without the setting has the cross-entropy."""
    return criterion_of(files.get("criterion") or getattr(settings, "criterion", "cross_entropy"))
