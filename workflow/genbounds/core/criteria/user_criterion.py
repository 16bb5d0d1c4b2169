"""Turns the user's `criterion`, a built-in name or a function, into a `Criterion`."""

import itertools
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from genbounds.core.criteria.base import AutogradCurvature, Criterion, Curvature
from genbounds.core.criteria.built_in import CrossEntropy, Logistic, NextToken, PerToken, Squared
from genbounds.core.errors import InputError, suggest
from genbounds.core.user_code import UserCode

BUILT_IN = {kind.name: kind for kind in (CrossEntropy, Logistic, Squared, NextToken, PerToken)}


def criterion_of(given: Any) -> Criterion:
    if isinstance(given, type):
        raise InputError(f"criterion: is a class; pass {given.__name__}(reduction='none')")
    if callable(given):
        return UserCriterion(given)
    name = str(given).strip().lower().replace("-", "_")
    if name not in BUILT_IN:
        raise InputError(f"criterion: unknown {given!r}; {suggest(name, BUILT_IN)}")
    return BUILT_IN[name]()


def job_criterion(settings: Any, files: Mapping[str, UserCode]) -> Criterion:
    """Return a job's criterion, which is the cross-entropy if its settings have no such field."""
    return criterion_of(files.get("criterion") or getattr(settings, "criterion", "cross_entropy"))


class Form(NamedTuple):
    """How outputs and labels are converted for the user's function. The defaults change nothing."""

    dtype: torch.dtype
    converts_labels: bool = False
    """Whether integer labels become floats, or the reverse."""
    turns_outputs: bool = False
    """Whether the shape (examples,) becomes (examples, 1), or the reverse."""
    turns_labels: bool = False


class UserCriterion(Criterion):
    """The user's loss function of outputs and labels.

    It is called as a training loop would call it. That may fail, since a study's data and built-in
    models come with no loop. Other dtypes and shapes are then tried, and the first `Form` is kept
    in which each example's loss has a gradient and does not depend on the rest of its batch.
    """

    def __init__(self, function: Callable[[Tensor, Tensor], Tensor]) -> None:
        self.name = getattr(function, "__name__", "loss")
        self.needs_gradient = True
        self.function = function
        self._forms: dict[object, Form] = {}

    def losses(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return self._call(outputs, labels, self.form(outputs, labels))

    def curvature(self, outputs: Tensor, labels: Tensor) -> Curvature:
        return AutogradCurvature(outputs, lambda moved: self.losses(moved, labels))

    def check(self, outputs: Tensor, labels: Tensor, every_label: Tensor, name: str) -> None:
        self.form(outputs, labels, name)

    def form(self, outputs: Tensor, labels: Tensor, name: str = "the model") -> Form:
        is_autocast = torch.is_autocast_enabled(outputs.device.type)
        kind = (outputs.dtype, outputs.ndim, labels.dtype, labels.ndim, is_autocast)
        if kind not in self._forms:
            self._forms[kind] = self._find_form(outputs, labels, name)
        return self._forms[kind]

    def _find_form(self, outputs: Tensor, labels: Tensor, name: str) -> Form:
        errors = []
        for form in _candidate_forms(outputs, labels):
            try:
                self._validate_form(outputs, labels, form)
            except Exception as error:
                errors.append(error)
            else:
                return form
        raise InputError(
            f"the criterion must give each example's own loss, from the outputs of {name}, of "
            f"shape {tuple(outputs.shape)}, and labels of shape {tuple(labels.shape)}: {errors[0]}"
        ) from errors[0]

    @torch.enable_grad()
    def _validate_form(self, outputs: Tensor, labels: Tensor, form: Form) -> None:
        """Raise if the form fails on two batches of real examples, which have one in common."""
        last = len(labels) - 1
        shared_losses = []
        broadcasts = []
        for rows in ([last, 0, last // 2], [last, last]):
            given = outputs[rows].detach().requires_grad_()
            with warnings.catch_warnings(action="ignore"), _BroadcastDetector(len(rows)) as mode:
                losses = self._call(given, labels[rows], form)
            if losses.requires_grad:
                torch.autograd.grad(losses.sum(), given)
            elif self.needs_gradient:
                raise InputError("it has no gradient; remove any detach, item or argmax from it")
            shared_losses.append(losses[0].detach())
            broadcasts.append(mode.has_broadcast)
        first, second = shared_losses
        tolerance = max(1e-4, 8 * torch.finfo(first.dtype).eps)
        if not torch.allclose(first, second, tolerance, tolerance**2, equal_nan=True):
            raise InputError("an example's loss depends on the rest of its batch")
        # Equal labels would hide broadcasting from the test above.
        if all(broadcasts) and _is_one_per_example(labels):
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
            _toggle_column_axis(outputs) if form.turns_outputs else outputs,
            _toggle_column_axis(labels) if form.turns_labels else labels,
        )
        shape = tuple(losses.shape) if isinstance(losses, Tensor) else type(losses).__name__
        if shape not in ((len(labels),), (len(labels), 1)):
            raise InputError(
                f"it returned {shape} for {len(labels)} examples; use reduction='none', and then "
                "sum or average over every axis but the first"
            )
        return losses.reshape(-1) if losses.is_floating_point() else losses.reshape(-1).double()


def _candidate_forms(outputs: Tensor, labels: Tensor) -> Iterator[Form]:
    dtypes = dict.fromkeys([outputs.dtype, torch.float32, torch.float64])
    turns = ([False, True] if _is_one_per_example(one) else [False] for one in (labels, outputs))
    for converts, dtype, of_labels, of_outputs in itertools.product([False, True], dtypes, *turns):
        yield Form(dtype, converts, of_outputs, of_labels)


def _is_one_per_example(values: Tensor) -> bool:
    return values.shape[1:] in ((), (1,))


def _toggle_column_axis(values: Tensor) -> Tensor:
    return values[:, None] if values.ndim == 1 else values[:, 0]


class _BroadcastDetector(TorchFunctionMode):
    """Detects any operation that broadcasts a batch's examples against each other."""

    def __init__(self, examples: int) -> None:
        super().__init__()
        self._square = (examples, examples)
        self.has_broadcast = False

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        self.has_broadcast |= isinstance(result, Tensor) and result.shape == self._square
        return result
