"""Checks each kind of training and each estimator on a device, against a reference.

The references are for tiny models: dense, in float64, on the CPU, and by torch's own tools alone.
"""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from genbounds.core.curvature.hessian import Hessian
from genbounds.core.curvature.lanczos import solve_shifted
from genbounds.core.curvature.network import Network
from genbounds.core.curvature.risk import Loss, Risk
from genbounds.core.data.augmentation import apply_crops, draw_crops
from genbounds.core.data.examples import Examples
from genbounds.core.settings.training import Training
from genbounds.core.training.loop import run
from genbounds.core.training.trainer import Trainer
from genbounds.families.sgd.api import estimate_bounds, hessian_trace
from genbounds.families.sgld.dynamics import Trajectory
from genbounds.families.sgld.settings import Dynamics

EXAMPLES = 24
CAP = 1000.0
"""A loss cap that no loss here reaches."""
FLOAT32_LIMIT = 1e-4
"""The relative error allowed. TF32 would be off by about 1e-3."""
BFLOAT16_LIMIT = 0.2
STANDARD_ERRORS = 5


@dataclass(frozen=True)
class Check:
    """One comparison, which passes if its error is at most its limit."""

    name: str
    precision: str
    limit: float
    error: Callable[[torch.device], float]
    """Measures the error: relative to the reference, or in standard errors if it is random."""


def checks() -> Iterator[Check]:
    for precision, limit in {"float32": FLOAT32_LIMIT, "bfloat16": BFLOAT16_LIMIT}.items():
        for name, (build, optimizer) in TRAININGS.items():
            yield Check(
                name, precision, limit, partial(_training_error, build, optimizer, precision)
            )
        yield Check("the same training twice", precision, 0, partial(_repetition_error, precision))
    yield Check(
        "SGD on an LSTM",
        "float32",
        FLOAT32_LIMIT,
        partial(_training_error, _Recurrent, "sgd", "float32"),
    )
    yield Check("augmentation", "float32", FLOAT32_LIMIT, _augmentation_error)
    yield Check("SGLD's gradient variance", "float32", FLOAT32_LIMIT, _langevin_error)
    # Weights in bfloat16 are estimated in float32, so the limits are the same.
    for precision in ("float32", "bfloat16"):
        for name, (limit, error) in ESTIMATORS.items():
            yield Check(name, precision, limit, partial(error, getattr(torch, precision)))


def _training_error(
    build: Callable[[], nn.Module], optimizer: str, precision: str, device: torch.device
) -> float:
    """Measures the error of the change in the weights over ten steps."""
    given = {"optimizer": optimizer, "precision": precision, "batch_size": EXAMPLES, "epochs": 10}
    settings = Training.model_validate(given)
    model = build()
    data = _examples()
    start = weights(model)
    reference = reference_weights(model, data, settings)
    return _relative_error(_trained(model, data, settings, device) - start, reference - start)


def _repetition_error(precision: str, device: torch.device) -> float:
    given = {"model": "cnn", "precision": precision, "augment": True, "batch_size": 8, "epochs": 3}
    settings = Training.model_validate(given)
    model = nn.Sequential(nn.Dropout(), _convolutional())
    data = _examples()
    first = _trained(model, data, settings, device)
    return _relative_error(_trained(model, data, settings, device), first)


def _augmentation_error(device: torch.device) -> float:
    images = torch.randn(EXAMPLES, 3, 8, 8)
    crops = draw_crops(EXAMPLES, 8, 8, torch.default_generator)
    reference = []
    for image, (top, left, height, width, flip) in zip(images, crops.int().tolist(), strict=True):
        window = image[None, :, top : top + height, left : left + width].double()
        resized = nn.functional.interpolate(window, (8, 8), mode="bilinear")
        reference.append(resized.flip(3) if flip else resized)
    return _relative_error(apply_crops(images.to(device), crops.to(device)), torch.cat(reference))


def _langevin_error(device: torch.device) -> float:
    """Measures the error of β η V at the first step."""
    model = _convolutional(norm=False)
    data = _examples()
    variance = Dense(model).example_gradients(data).var(0, correction=0).sum()
    settings = Dynamics(n=EXAMPLES, steps=1, lr=0.1, beta=10)
    trajectory = Trajectory(
        model.to(device), _to_device(device, data), _to_device(device, data), settings
    )
    return _relative_error(trajectory.advance(0)["variance"], variance)


def _trace_error(
    build: Callable[[], nn.Module], method: str, dtype: torch.dtype, device: torch.device
) -> float:
    model = build().to(dtype)
    data = _examples()
    reference = Dense(model).hessian(weights(model), data).trace().item()
    asked = "auto" if method in ("exact", "output_probes") else method
    found = hessian_trace(model.to(device), _to_device(device, data), loss_cap=CAP, trace=asked)
    if found.method != method:
        raise RuntimeError(f"the trace was taken by {found.method}")
    return abs(found.value - reference) / (found.stderr or reference)


def _curvature_error(
    build: Callable[[], nn.Module], quantity: str, dtype: torch.dtype, device: torch.device
) -> float:
    model = build().to(dtype)
    data = _examples()
    oracle = Dense(model)
    w = oracle.weights
    H = oracle.hessian(w, data)
    network = Network(model.to(device))
    with network.full_precision():
        risk = Risk(network, _to_device(device, data), Loss(CAP), batch_size=10)
        if quantity == "loss":
            return _relative_error(risk.value(), oracle.loss(w, data))
        if quantity == "gradient":
            return _relative_error(risk.gradient(), oracle.gradient(data))
        if quantity == "product":
            return _relative_error(Hessian(risk)(network.weights()), H @ w)
        shift = H.norm().item()
        solved = solve_shifted(Hessian(risk), network.weights(), [shift], 1e-6, 40)
    return _relative_error(solved.vector(0), torch.linalg.solve(H + shift * torch.eye(len(w)), w))


def _theorem_2_error(dtype: torch.dtype, device: torch.device) -> float:
    models = [_mlp().to(dtype) for _ in range(3)]
    *train_sets, validation, probe, test = [_examples() for _ in range(6)]
    reference = reference_theorem_2(models, train_sets, validation, probe, CAP, lam=0.1)
    table = estimate_bounds(
        [model.to(device) for model in models],
        [_to_device(device, data) for data in train_sets],
        validation=_to_device(device, validation),
        probe=_to_device(device, probe),
        test=_to_device(device, test),
        steps=10,
        lambdas=[0.1],
        loss_cap=CAP,
        tolerance=1e-6,
    )
    return _relative_error(table.set_index("bound").value["omniscient"], reference)


class Dense:
    """A model's mean cross-entropy, as a function of its weights."""

    def __init__(self, model: nn.Module) -> None:
        self._model = copy.deepcopy(model).double().eval()
        self.weights = weights(model)

    def losses(self, w: Tensor, data: Examples) -> Tensor:
        shapes = {name: parameter.shape for name, parameter in self._model.named_parameters()}
        pieces = w.split([shape.numel() for shape in shapes.values()])
        named = {name: piece.view(shapes[name]) for name, piece in zip(shapes, pieces, strict=True)}
        logits = torch.func.functional_call(self._model, named, data.x.double())
        return F.cross_entropy(logits, data.y, reduction="none")

    def loss(self, w: Tensor, data: Examples) -> Tensor:
        return self.losses(w, data).mean()

    def example_gradients(self, data: Examples) -> Tensor:
        return torch.autograd.functional.jacobian(lambda w: self.losses(w, data), self.weights)

    def gradient(self, data: Examples) -> Tensor:
        return self.example_gradients(data).mean(0)

    def hessian(self, w: Tensor, data: Examples) -> Tensor:
        return torch.autograd.functional.hessian(lambda w: self.loss(w, data), w, vectorize=True)


def reference_weights(model: nn.Module, data: Examples, settings: Training) -> Tensor:
    """Trains a float64 copy by one full-batch step in each epoch, and returns its weights."""
    model = copy.deepcopy(model).double().train()
    optimizer: torch.optim.Optimizer
    if settings.optimizer == "adamw":
        optimizer = torch.optim.AdamW(model.parameters(), settings.lr, weight_decay=0)
    else:
        optimizer = torch.optim.SGD(model.parameters(), settings.lr, settings.momentum)
    for _ in range(settings.epochs):
        optimizer.zero_grad()
        F.cross_entropy(model(data.x.double()), data.y).backward()
        optimizer.step()
    return weights(model)


def reference_theorem_2(
    models: Sequence[nn.Module],
    train_sets: Sequence[Examples],
    validation: Examples,
    probe: Examples,
    cap: float,
    lam: float,
) -> float:
    """Solves Eq. (B.5) for each model's ΔG, and returns P + (3/2) (R² ‖ν + ΔG‖² |τ| / n)^(1/3)."""
    factor = (cap / 2) ** 2 / len(train_sets[0].y)
    total = sum(map(weights, models))
    terms = []
    for model, train in zip(models, train_sets, strict=True):
        dense = Dense(model)
        w = dense.weights
        deviation = w - (total - w) / (len(models) - 1)
        H = dense.hessian(w, train)
        J = dense.gradient(train) - dense.gradient(validation)
        alpha = 3 * lam * math.cbrt(factor * abs(H.trace()))
        move = -torch.linalg.solve(H + alpha * torch.eye(len(w)), alpha * deviation + J)
        moved = w + move
        rise = dense.loss(moved, train) - dense.loss(w, train)
        held_out_rise = dense.loss(moved, probe) - dense.loss(w, probe)
        trace = dense.hessian(moved, train).trace() - dense.hessian(moved, probe).trace()
        terms.append([rise - held_out_rise, (deviation + move).square().sum(), trace])
    penalty, squared_norm, tau = torch.tensor(terms).mean(0).tolist()
    return penalty + 1.5 * math.cbrt(factor * squared_norm * abs(tau))


def weights(model: nn.Module) -> Tensor:
    flat = [parameter.detach().cpu().double().reshape(-1) for parameter in model.parameters()]
    return torch.cat(flat)


def _trained(model: nn.Module, data: Examples, settings: Training, device: torch.device) -> Tensor:
    model = copy.deepcopy(model).to(device)
    run(Trainer(model, _to_device(device, data), settings, split=0))
    return weights(model)


def _relative_error(found: Tensor | float, reference: Tensor | float) -> float:
    reference = torch.as_tensor(reference, dtype=torch.float64)
    difference = torch.as_tensor(found).cpu() - reference
    return (difference.norm() / reference.norm()).item()


def _mlp() -> nn.Module:
    return nn.Sequential(nn.Flatten(), nn.Linear(16, 4), nn.ReLU(), nn.Linear(4, 3))


def _convolutional(activation: type[nn.Module] = nn.ReLU, norm: bool = True) -> nn.Module:
    middle = [nn.BatchNorm2d(4)] if norm else []
    convolution = nn.Conv2d(1, 4, 3, bias=not norm)
    return nn.Sequential(convolution, *middle, activation(), nn.Flatten(), nn.Linear(16, 3))


def _smooth() -> nn.Module:
    return _convolutional(nn.Tanh)


class _Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(4, 4, batch_first=True)
        self.head = nn.Linear(4, 3)

    def forward(self, x: Tensor) -> Tensor:
        self.lstm.flatten_parameters()
        return self.head(self.lstm(x[:, 0])[0][:, -1])


def _examples() -> Examples:
    x = torch.randn(EXAMPLES, 1, 4, 4)
    return Examples(x, x.flatten(1)[:, :3].argmax(1))


def _to_device(device: torch.device, data: Examples) -> Examples:
    return Examples(data.x.to(device), data.y.to(device))


TRAININGS: dict[str, tuple[Callable[[], nn.Module], str]] = {
    "SGD on an MLP": (_mlp, "sgd"),
    "SGD with convolutions and batch norm": (_convolutional, "sgd"),
    "AdamW": (partial(_convolutional, nn.Tanh, norm=False), "adamw"),
}
ESTIMATORS: dict[str, tuple[float, Callable[[torch.dtype, torch.device], float]]] = {
    "loss": (FLOAT32_LIMIT, partial(_curvature_error, _smooth, "loss")),
    "gradient": (FLOAT32_LIMIT, partial(_curvature_error, _smooth, "gradient")),
    "Hessian product": (FLOAT32_LIMIT, partial(_curvature_error, _smooth, "product")),
    "Hessian product of an LSTM": (FLOAT32_LIMIT, partial(_curvature_error, _Recurrent, "product")),
    "Lanczos solve": (FLOAT32_LIMIT, partial(_curvature_error, _smooth, "solve")),
    "exact trace": (FLOAT32_LIMIT, partial(_trace_error, _mlp, "exact")),
    "trace by output probes": (
        STANDARD_ERRORS,
        partial(_trace_error, _convolutional, "output_probes"),
    ),
    "trace by Hutchinson's method": (STANDARD_ERRORS, partial(_trace_error, _smooth, "hutchinson")),
    "trace by PyHessian": (STANDARD_ERRORS, partial(_trace_error, _mlp, "pyhessian")),
    "Theorem 2": (FLOAT32_LIMIT, _theorem_2_error),
}
