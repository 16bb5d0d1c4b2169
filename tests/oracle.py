"""Dense float64 results, built from the definitions without the package's numerics."""

import copy
import math

import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel


def toy(activation=nn.Tanh):
    return nn.Sequential(nn.Linear(4, 5), activation(), nn.Linear(5, 3)).double()


def examples(n=23, shape=(4,), classes=3):
    return torch.randn(n, *shape, dtype=torch.float64), torch.randint(classes, (n,))


class Residual(nn.Module):
    """A small residual net with batch norm, for inputs of shape (1, 4, 4)."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(1, 2, 3, padding=1), nn.BatchNorm2d(2), nn.ReLU())
        self.branch = nn.Sequential(nn.Conv2d(2, 2, 3, padding=1, bias=False), nn.BatchNorm2d(2))
        self.head = nn.Sequential(nn.MaxPool2d(2), nn.Flatten(), nn.Linear(8, 3))
        self.double()(2 * torch.randn(16, 1, 4, 4, dtype=torch.float64))  # sets the statistics

    def forward(self, x):
        x = self.stem(x)
        return self.head(F.relu(x + self.branch(x)))


def jittered(model, k, scale=0.1):
    """k models near one start, as training would leave them."""
    models = [copy.deepcopy(model) for _ in range(k)]
    for copy_ in models:
        for tensor in copy_.state_dict().values():
            if tensor.is_floating_point():
                tensor += scale * torch.randn_like(tensor)
    return models


def case(model, shape=(4,), k=3):
    """The arguments of `estimate_bounds`."""
    held_out = {name: examples(19, shape) for name in ("validation", "probe", "test")}
    sets = [examples(13, shape) for _ in range(k)]
    return {"models": jittered(model, k), "train_sets": sets, **held_out, "steps": 50}


def approximations(table):
    """The paper's own rows of a table of bounds."""
    return table[table.kind == "approximation"].reset_index(drop=True)


def centre_of(models):
    """A model with the mean weights and statistics."""
    centre = copy.deepcopy(models[0])
    for name, tensor in centre.state_dict().items():
        if tensor.is_floating_point():
            tensor.copy_(torch.stack([model.state_dict()[name] for model in models]).mean(0))
    return centre


class Dense:
    """A model's mean capped loss on some data, as a function of one weight vector."""

    def __init__(self, model, data, cap=math.inf, filtered=False):
        self.model = copy.deepcopy(model).double().eval()
        self.named = {k: p for k, p in self.model.named_parameters() if p.requires_grad}
        self.w = torch.cat([p.detach().flatten() for p in self.named.values()])
        self.x, self.y = data[0].double() if data[0].is_floating_point() else data[0], data[1]
        self.cap, self.filtered = cap, filtered

    def losses(self, w):
        pieces = w.split([p.numel() for p in self.named.values()])
        state = {k: v.view_as(p) for (k, p), v in zip(self.named.items(), pieces, strict=True)}
        with sdpa_kernel(SDPBackend.MATH):
            logits = torch.func.functional_call(self.model, state, self.x)
        losses = logits.logsumexp(1) - logits[torch.arange(len(self.y)), self.y]
        losses = torch.where(losses < self.cap, losses, self.cap)
        return losses * (logits.argmax(1) == self.y) if self.filtered else losses

    def loss(self, w):
        return self.losses(w).mean()

    def gradient(self):
        return torch.autograd.functional.jacobian(self.loss, self.w)

    def hessian(self, w=None):
        return torch.autograd.functional.hessian(self.loss, self.w if w is None else w)

    def trace(self, w=None):
        return self.hessian(w).trace().item()


def root(factor, total_variance, tau):
    return 1.5 * (factor * total_variance * abs(tau)) ** (1 / 3)


def perturbation(
    model, centre, train, validation, probe, cap, factor, lam, buffers=None, **choices
):
    """(‖ν + ΔG‖², τ, P) of one model, with ΔG from Eq. (B.5) as printed."""
    S, V, Q = (Dense(model, data, cap) for data in (train, validation, probe))
    hessians = {"train": S.hessian()}
    if "difference" in (choices.get("flatness_hessian"), choices.get("penalty_hessian")):
        hessians["difference"] = hessians["train"] - V.hessian()
    J = S.gradient() - (0 if choices.get("gradient") == "train" else V.gradient())
    alpha = 2 * lam * root(factor, 1, hessians[choices.get("flatness_hessian", "train")].trace())
    H, nu = hessians[choices.get("penalty_hessian", "train")], S.w - centre
    step = -torch.linalg.solve(alpha * torch.eye(len(nu)).double() + H, alpha * nu + J)
    before = S.loss(S.w) - Q.loss(S.w)
    for dense in (S, Q):
        dense.model.load_state_dict(buffers or {}, strict=False)
    w = S.w + step
    penalty = S.loss(w) - Q.loss(w) - before
    return (nu + step).square().sum().item(), S.trace(w) - Q.trace(w), penalty.item()


def theorem_2(models, sets, validation, probe, cap, lam, absolute=False, buffers="keep", **choices):
    factor = (cap / 2) ** 2 / len(sets[0][1])
    terms = []
    for model, train in zip(models, sets, strict=True):
        others = [other for other in models if other is not model]
        centre = torch.stack([Dense(other, train).w for other in others]).mean(0)
        moved = {
            name: torch.stack([other.get_buffer(name) for other in others]).mean(0)
            for name, _ in model.named_buffers()
            if buffers == "average" and "running" in name
        }
        terms.append(
            perturbation(
                model, centre, train, validation, probe, cap, factor, lam, moved, **choices
            )
        )
    terms = torch.tensor(terms, dtype=torch.float64)
    r2, tau, penalty = (terms.abs() if absolute else terms).mean(0).tolist()
    return {"value": penalty + root(factor, r2, tau), "penalty": penalty, "r2": r2, "tau": tau}


def example_gradients(model, x, y):
    """One row for each example, from one backward pass each."""
    rows = []
    for i in range(len(y)):
        loss = F.cross_entropy(model(x[i : i + 1]), y[i : i + 1])
        rows.append(
            torch.cat([g.flatten() for g in torch.autograd.grad(loss, [*model.parameters()])])
        )
    return torch.stack(rows)


def trace_by_differences(model, data, call=None, step=1e-8):
    """From central differences of the float64 model's own gradients, with no copy of it."""
    x, y = data
    model.eval()
    weights = [weight for weight in model.parameters() if weight.requires_grad]

    def slope(weight, index):
        logits = call(model, x) if call else model(x.clone())
        loss = F.cross_entropy(logits, y, reduction="none")
        loss = loss.clamp(max=12 * math.log(logits.shape[1])).mean()
        (gradient,) = torch.autograd.grad(loss, weight, materialize_grads=True)
        return gradient.to_dense().flatten()[index].item()

    total = 0
    for weight in weights:
        flat = weight.data.view(-1)
        for index, value in enumerate(flat.tolist()):
            flat[index] = value + step
            after = slope(weight, index)
            flat[index] = value - step
            before = slope(weight, index)
            flat[index] = value
            total += (after - before) / (2 * step)
    return total
