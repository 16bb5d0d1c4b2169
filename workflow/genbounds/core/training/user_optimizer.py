"""Takes training steps with a torch optimiser that the user has written or named."""

import inspect
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from genbounds.core.criteria.base import Criterion
from genbounds.core.errors import InputError, suggest
from genbounds.core.models.calling import without_checkpoints
from genbounds.core.settings.training import TORCH_OPTIM, Training
from genbounds.core.training.object_state import ObjectState
from genbounds.core.training.steps import Step
from genbounds.core.user_code import UserCode


class TorchOptimizer:
    """Makes the class of `torch.optim` that a study names, as the user's own function would."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __str__(self) -> str:
        return self._name

    def __call__(self, parameters: list[Tensor], settings: Training, **arguments: Any) -> Any:
        """Build it with the cell's learning rate, and its momentum and decay if it takes them."""
        classes = {
            f"{TORCH_OPTIM}{name}": kind
            for name, kind in vars(torch.optim).items()
            if isinstance(kind, type) and issubclass(kind, torch.optim.Optimizer)
        }
        kinds = [kind for name, kind in classes.items() if name.lower() == self._name.lower()]
        if not kinds:
            raise InputError(f"optimizer: unknown {self._name!r}; {suggest(self._name, classes)}")
        accepted = inspect.signature(kinds[0]).parameters
        defaults: dict[str, Any] = {"lr": settings.lr}
        if settings.weight_decay or "weight_decay" in accepted:
            defaults["weight_decay"] = settings.weight_decay
        if "momentum" in accepted:
            defaults["momentum"] = settings.momentum
        elif "betas" in accepted:
            defaults["betas"] = settings.momentum, accepted["betas"].default[1]
        with self.reraise_as_user_error():
            return kinds[0](parameters, **defaults | arguments)

    @contextmanager
    def reraise_as_user_error(self) -> Iterator[None]:
        try:
            yield
        except (TypeError, ValueError) as error:
            raise InputError(f"{self}: {error}") from error


class UserOptimizerStep(Step):
    """A training step by the user's optimiser.

    The gradient is already computed when `step(closure)` is called, as SAM expects. The closure
    recomputes it only if the optimiser has moved the weights, so that one which calls it first, as
    torch's do, pays for one pass and sees one draw of dropout.

    An optimiser with `train` and `eval`, such as a schedule-free one, is in `train` only during a
    step. So the recorded updates are those of the weights that are measured.
    """

    def __init__(
        self,
        model: nn.Module,
        settings: Training,
        criterion: Criterion,
        make: UserCode | TorchOptimizer,
    ) -> None:
        super().__init__(model, settings, criterion)
        self._factory = make
        self.optimizer = make(list(self.weights.parameters), settings, **settings.optimizer_args)
        if not all(hasattr(self.optimizer, name) for name in ("step", "param_groups")):
            raise InputError(f"{make} must return a torch optimiser, not {self.optimizer!r:.60}")
        self._takes_closure = bool(inspect.signature(self.optimizer.step).parameters)
        self._is_scheduled = bool(settings.warmup) or settings.schedule != "constant"
        self._graph_needed = torch.tensor(math.nan)
        """Whether the optimiser needs the gradient's graph: 1, 0, or NaN before any update."""
        self._base_rates = [group.get("lr") for group in self.optimizer.param_groups]

    def state(self) -> dict[str, Tensor]:
        return {"graph_needed": self._graph_needed}

    def __call__(self, x: Tensor, y: Tensor, t: int, lr: float) -> Tensor:
        before = self.weights.vector.clone()
        self._switch_to("train")
        outputs = self._evaluate(x, y)
        self.observe(lr)
        if self._is_scheduled:
            for group, rate in zip(self.optimizer.param_groups, self._base_rates, strict=True):
                group["lr"] = rate * (lr / self.settings.lr)
        with self._factory.reraise_as_user_error():
            update = self._first_update if self._graph_needed.isnan() else self._update
            update(x, y, outputs)
        self._switch_to("eval")
        torch.sub(self.weights.vector, before, out=self.direction)
        return outputs

    def differentiate(self, x: Tensor, y: Tensor) -> Tensor:
        if self._graph_needed != 1:
            return super().differentiate(x, y)
        parameters = self.weights.parameters
        with sdpa_kernel(SDPBackend.MATH), without_checkpoints():
            outputs, loss = self.evaluate(x, y)
        pieces = torch.autograd.grad(loss, parameters, create_graph=True, materialize_grads=True)
        for view, piece in zip(self.gradients, pieces, strict=True):
            view.copy_(piece.detach())
        factor = self.clipping()
        self.gradient *= factor
        for parameter, piece in zip(parameters, pieces, strict=True):
            parameter.grad = factor * piece
        return outputs

    def update_factor(self, lr: float) -> float:
        return 1

    def _switch_to(self, mode: str) -> None:
        if has_modes(self.optimizer):
            with self._factory.reraise_as_user_error():
                getattr(self.optimizer, mode)()
        self.weights.reclaim()

    def _update(self, x: Tensor, y: Tensor, outputs: Tensor) -> None:
        self.optimizer.step(*([self._closure(x, y, outputs)] if self._takes_closure else []))

    def _first_update(self, x: Tensor, y: Tensor, outputs: Tensor) -> None:
        """Update. If that fails, undo it and retry with the gradient's graph, for AdaHessian."""
        saver = ObjectState(self.weights.parameters)
        initial_state = saver.saved(self.optimizer)
        start = self.weights.vector.clone()
        self._graph_needed.fill_(0)
        try:
            self._update(x, y, outputs)
        except Exception:
            self._graph_needed.fill_(1)
            self.weights.reclaim()
            self.weights.vector.copy_(start)
            getattr(self.optimizer, "state", {}).clear()
            saver.restored(initial_state, self.optimizer)
            self._update(x, y, self._evaluate_again(x, y))

    def _evaluate(self, x: Tensor, y: Tensor) -> Tensor:
        self.weights.reclaim()
        self.attach_gradients()
        self.gradient.zero_()
        with torch.enable_grad():
            return self.differentiate(x, y)

    def _evaluate_again(self, x: Tensor, y: Tensor) -> Tensor:
        """Recompute the gradient, but keep batch norm's statistics from the first pass."""
        buffers = [buffer.clone() for buffer in self.model.buffers()]
        outputs = self._evaluate(x, y)
        for buffer, kept in zip(self.model.buffers(), buffers, strict=True):
            buffer.data.copy_(kept)  # through `data`, which leaves the graph valid
        return outputs

    def _closure(self, x: Tensor, y: Tensor, outputs: Tensor) -> Callable[[], Any]:
        start = self.weights.vector.clone()
        first_gradient = self.gradient.clone()

        def closure() -> Tensor:
            self.weights.reclaim()
            if self._graph_needed == 1 or not torch.equal(self.weights.vector, start):
                return self.criterion.mean(self._evaluate_again(x, y).float(), y)
            self.attach_gradients()
            self.gradient.copy_(first_gradient)
            return self.criterion.mean(outputs.float(), y)

        return closure


def has_modes(optimizer: Any) -> bool:
    return all(callable(getattr(optimizer, mode, None)) for mode in ("train", "eval"))
