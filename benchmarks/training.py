"""Training steps, against plain PyTorch."""

import copy
import math
from collections.abc import Callable, Iterable

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from benchmarks.harness import Bench, Rows, faster
from genbounds.core.data.examples import Examples
from genbounds.core.devices import fastest_products, repeatable
from genbounds.core.models.build import build_model
from genbounds.core.settings.problem import PIXEL_STATISTICS
from genbounds.core.training.trainer import Trainer
from genbounds.families.sgld.dynamics import Trajectory
from genbounds.families.sgld.settings import Dynamics


def _plain_epoch(
    model: nn.Module, optimizer: torch.optim.SGD, batches: Iterable[Iterable[Tensor]]
) -> None:
    device = next(model.parameters()).device
    for x, y in batches:
        optimizer.zero_grad()
        F.cross_entropy(model(x.to(device)), y.to(device)).backward()
        optimizer.step()


def _shuffled_batches(data: Examples) -> Iterable[Examples]:
    order = torch.randperm(len(data.y), device=data.y.device)
    return map(data.rows, order.split(60))


def _our_epoch(descent: Trainer) -> Callable[[], None]:
    """With the deterministic kernels of a job. The baselines keep torch's defaults."""

    def epoch() -> None:
        with repeatable(descent.data.y.device):
            descent.advance(0)

    return epoch


def mlp_step(bench: Bench) -> Rows:
    cell = bench.cell("mnist")
    data = cell.train_sets[0]
    plain = copy.deepcopy(cell.initial_model)
    descent = Trainer(copy.deepcopy(cell.initial_model), data, cell.settings, 0)
    optimizer = torch.optim.SGD(plain.parameters(), 0.01, 0.9)
    steps = descent.steps_per_epoch
    x = data.x[:60].flatten(1)
    weight = plain[1].weight.detach().clone()
    hidden = x @ weight.T
    gradient = torch.empty_like(weight)

    def products() -> None:
        with fastest_products(plain, len(x)):
            for _ in range(steps):
                torch.mm(x, weight.T, out=hidden)
                torch.mm(hidden.T, x, out=gradient)

    times = bench.medians(
        _our_epoch(descent),
        lambda: _plain_epoch(plain, optimizer, _shuffled_batches(data)),
        products,
        rounds=11,
    )
    ours, loop, bare = (1000 * seconds / steps for seconds in times)
    work = "MLP step at batch 60, with the sketch"
    yield work, f"{ours:.2f} ms", f"torch.optim.SGD: {loop:.2f} ms", faster(ours, loop)
    yield (
        work,
        f"{ours:.2f} ms",
        f"its two large products, by the faster library: {bare:.2f} ms",
        f"{ours / bare:.2f}× the time",
    )


class _Images(Dataset[tuple[Tensor, int]]):
    """Hands out images as torchvision's CIFAR10 does."""

    def __init__(self, data: Examples) -> None:
        mean, std = PIXEL_STATISTICS["cifar10"]
        pixels = data.x.cpu().permute(0, 2, 3, 1) * torch.tensor(std) + torch.tensor(mean)
        self.pixels = (255 * pixels).round().byte().numpy()
        self.labels = data.y.tolist()
        crop = transforms.RandomResizedCrop(32)
        flip = transforms.RandomHorizontalFlip()
        self.transform = transforms.Compose(
            [crop, flip, transforms.ToTensor(), transforms.Normalize(mean, std)]
        )

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        return self.transform(Image.fromarray(self.pixels[index])), self.labels[index]


def resnet_epoch(bench: Bench) -> Rows:
    cell = bench.cell("cifar10")
    settings = cell.settings
    data = Examples(*map(torch.cat, zip(*cell.train_sets[:3], strict=True)))
    model = build_model(settings, (3, 32, 32), 10).to(bench.device)
    plain = copy.deepcopy(model).to(memory_format=torch.contiguous_format)
    descent = Trainer(model, data, settings, 0)
    optimizer = torch.optim.SGD(plain.parameters(), 0.01, 0.9)
    loader = DataLoader(_Images(data), 60, shuffle=True)
    ours, theirs = bench.medians(
        _our_epoch(descent), lambda: _plain_epoch(plain, optimizer, loader)
    )
    work = f"ResNet-18 epoch, width {settings.width:g}, {len(data.y):,} augmented images"
    yield work, f"{ours:.2f} s", f"torchvision DataLoader: {theirs:.2f} s", faster(ours, theirs)
    if bench.device.type == "cuda":
        ours, theirs = bench.medians(
            _our_epoch(descent), lambda: _plain_epoch(plain, optimizer, _shuffled_batches(data))
        )
        baseline = f"data on the GPU, without augmentation: {theirs:.2f} s"
        yield work, f"{ours:.2f} s", baseline, faster(ours, theirs)


def sgld_step(bench: Bench) -> Rows:
    data = bench.cell("mnist").train_sets[0]
    for name, shape in {"MLP": {"width": 500, "depth": 2}, "CNN": {"model": "cnn"}}.items():
        settings = Dynamics(**shape, init="he", n=len(data.y), batch_size=100, lr=0.008, beta=1e4)
        ours, plain = _sgld_times(bench, settings, data)
        result = f"{ours / plain:.2f}× the time"
        yield (
            f"SGLD step with bookkeeping, {name}",
            f"{ours:.1f} ms",
            f"plain step: {plain:.1f} ms",
            result,
        )


def _sgld_times(bench: Bench, settings: Dynamics, data: Examples) -> list[float]:
    model = build_model(settings, data.x.shape[1:], 10).to(bench.device)
    trajectory = Trajectory(copy.deepcopy(model), data, data, settings)
    batches = [rows.sort().values for rows in torch.randperm(settings.n).split(100)[:10]]
    generator = torch.Generator(bench.device)

    def with_bookkeeping() -> None:
        for rows in batches:
            trajectory.step(0, rows, generator, trajectory.pointwise[0])

    def plain() -> None:
        for x, y in map(data.rows, batches):
            model.zero_grad()
            F.cross_entropy(model(x), y).backward()
            for p in model.parameters():
                noise = torch.randn(p.shape, device=p.device)
                p.data.add_(p.grad, alpha=-settings.lr).add_(
                    noise, alpha=math.sqrt(2 * settings.lr / 1e4)
                )

    return [100 * seconds for seconds in bench.medians(with_bookkeeping, plain, rounds=7)]
