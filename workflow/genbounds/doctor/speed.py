"""Times models on made-up images, to project each preset's run time and to benchmark a device."""

import copy
import tempfile
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import pyhessian
import torch
import torch.nn.functional as F
from torch import nn

from genbounds import families
from genbounds.core.curvature.hessian import Hessian
from genbounds.core.curvature.network import Network
from genbounds.core.curvature.risk import Loss, Risk
from genbounds.core.data.examples import Examples
from genbounds.core.devices import device_of, has_fast_bfloat16, with_float64
from genbounds.core.models.build import build_model
from genbounds.core.settings.problem import Problem
from genbounds.core.settings.training import Training
from genbounds.core.training.trainer import Trainer
from genbounds.engine.cache.job import Job
from genbounds.engine.config.study_files import merged_settings
from genbounds.engine.planning import costs
from genbounds.engine.planning.plan import Plan
from genbounds.families.sgd.api import hessian_trace

PRESETS = ("demo", "laptop", "workstation", "paper")
MEASURING_SECONDS = 0.5
"""How long each model is timed, after its first round."""
CLASSES = 10

SHAPE = (3, 32, 32)
EXAMPLES = {"cpu": 16, "cuda": 256, "mps": 16}
STEPS = {"cpu": 2, "cuda": 30, "mps": 30}
PROBES = 16
TOLERANCE = 0.02


@dataclass(frozen=True)
class Workload:
    """One kind of model, with the device on which a run would train it."""

    settings: Training
    device: torch.device

    def __str__(self) -> str:
        settings = self.settings
        return (
            f"{settings.model} of width {settings.width:g} in {settings.precision} on {self.device}"
        )


@dataclass
class Speeds:
    """The training speeds on a device, each measured when a projection first needs it."""

    device: torch.device
    examples_per_second: dict[str, float] = field(default_factory=dict)

    def project(self, preset: str) -> dict[str, float]:
        """Projects the seconds of a preset's default targets on one GPU and one core, by device."""
        workloads: dict[tuple[str, str], Workload] = {}
        seconds: Counter[str] = Counter()
        for job in sorted(_default_jobs(preset), key=lambda job: not job.trains):
            device = torch.device("cpu") if job.device == "cpu" else self.device
            modelled = job.cost.seconds
            if isinstance(job.settings, Problem):
                kind = (job.settings.model, device.type)
                workload = workloads.setdefault(kind, _workload(job.settings, device))
                work = modelled - costs.OVERHEAD_SECONDS
                modelled = costs.OVERHEAD_SECONDS + work * self._slowdown(workload)
            seconds[device.type] += modelled  # type: ignore[assignment]
        return dict(seconds)

    def _slowdown(self, workload: Workload) -> float:
        """Returns how many times longer a training takes than the planner assumes of a CPU."""
        name = str(workload)
        if name not in self.examples_per_second:
            self.examples_per_second[name] = _training_speed(workload)
        examples = self.examples_per_second[name]
        passes = costs.PASSES_PER_STEP * examples
        return 1 / (costs.model_cost(workload.settings, passes).seconds - costs.OVERHEAD_SECONDS)


def _default_jobs(preset: str) -> list[Job]:
    """Lists the default targets' jobs in the plan's order, with a base cell before its sweeps."""
    with tempfile.TemporaryDirectory() as empty:
        settings = merged_settings([], {"preset": preset, "results_dir": empty, "data_dir": empty})
        plan = Plan(settings, families.built_in(), [Path(empty)])
    needed = plan.jobs_behind([])
    return [job for job in plan.graph.jobs.values() if job in needed]


def _workload(problem: Problem, device: torch.device) -> Workload:
    """Builds the workload, in float32 where bfloat16 would be emulated, as a user would."""
    names = ("dataset", "model", "width", "depth", "augment", "precision")
    given = {name: getattr(problem, name) for name in names if hasattr(problem, name)}
    if not has_fast_bfloat16(device):
        given["precision"] = "float32"
    return Workload(Training.model_validate(given), device)


def _training_speed(workload: Workload) -> float:
    """Measures the examples trained per second."""
    settings = workload.settings
    device = workload.device
    shape = (3, 32, 32) if settings.dataset == "cifar10" else (1, 28, 28)
    is_slow = device.type == "cpu" and settings.model != "mlp"
    count = settings.batch_size * (1 if is_slow else 20)
    x = torch.randn(count, *shape).to(device)
    y = torch.randint(CLASSES, (count,)).to(device)
    trainer = Trainer(build_model(settings, shape, CLASSES).to(device), Examples(x, y), settings, 0)
    trainer.advance(0)
    started = time.perf_counter()
    rounds = 0
    while (elapsed := time.perf_counter() - started) < MEASURING_SECONDS:
        trainer.advance(0)  # which ends by waiting for the device
        rounds += 1
    return rounds * count / elapsed


def benchmarks(settings: Training, device: torch.device) -> Iterator[str]:
    """Times the cell's model beside a plain loop and PyHessian, and yields report lines."""
    torch.manual_seed(0)
    model = build_model(settings, SHAPE, CLASSES).to(device)
    yield _training_benchmark(model, settings, device)
    device = device_of(with_float64(model))
    yield from _curvature_benchmarks(model.eval(), _examples(EXAMPLES[device.type], device))


def _training_benchmark(model: nn.Module, settings: Training, device: torch.device) -> str:
    steps = STEPS[device.type]
    data = _examples(steps * settings.batch_size, device)
    settings = settings.model_copy(update={"augment": False})
    trainer = Trainer(copy.deepcopy(model), data, settings, 0)
    plain = copy.deepcopy(model).train()
    optimizer = torch.optim.SGD(plain.parameters(), settings.lr, settings.momentum)

    def plain_loop() -> float:
        for rows in torch.randperm(len(data.y)).to(device).split(settings.batch_size):
            optimizer.zero_grad()
            with torch.autocast(device.type, torch.bfloat16, settings.precision == "bfloat16"):
                loss = F.cross_entropy(plain(data.x[rows]), data.y[rows])
            loss.backward()
            optimizer.step()
        return loss.item()

    ours, theirs = (_seconds(one) / steps for one in (lambda: trainer.advance(0), plain_loop))
    return _line(f"a training step in {settings.precision}", ours, "a plain loop", theirs)


def _curvature_benchmarks(model: nn.Module, data: Examples) -> Iterator[str]:
    """Times a Hessian product and a trace. PyHessian gets one batch, to keep its graph as we do."""
    count = len(data.y)
    network = Network(model)
    product = _product_seconds(network, data)
    started = time.perf_counter()
    found = hessian_trace(model, data, max_probes=2 * PROBES, trace_tolerance=1e-9)
    ours = (time.perf_counter() - started) * (found.stderr / found.value / TOLERANCE) ** 2

    with warnings.catch_warnings(action="ignore"):  # of its backward with create_graph
        peer = pyhessian.hessian(model, F.cross_entropy, data=tuple(data), cuda=data.x.is_cuda)
    peer.device = network.device
    draws: list[float] = []
    probe = _seconds(lambda: draws.extend(peer.trace(maxIter=1)), PROBES)
    model.zero_grad()
    theirs = probe * torch.tensor(draws).var().item() / (TOLERANCE * found.value) ** 2
    yield _line(f"a Hessian product on {count} examples", product, "PyHessian", probe)
    yield _line(f"a trace to {TOLERANCE:.0%}, scaled from a few probes", ours, "PyHessian", theirs)


def _product_seconds(network: Network, data: Examples) -> float:
    with network.full_precision():
        hessian = Hessian(Risk(network, data, Loss(torch.inf)))
        return _seconds(lambda: hessian(network.weights()).sum().item())


def _examples(count: int, device: torch.device) -> Examples:
    return Examples(
        torch.randn(count, *SHAPE).to(device), torch.randint(CLASSES, (count,)).to(device)
    )


def _seconds(work: Callable[[], object], repeats: int = 2) -> float:
    """Times the work after a warm-up call. It must end by reading a result, to wait for a GPU."""
    work()
    started = time.perf_counter()
    for _ in range(repeats):
        work()
    return (time.perf_counter() - started) / repeats


def _line(work: str, ours: float, peer: str, theirs: float) -> str:
    return f"  {work}: {ours:.3g} s; {peer}: {theirs:.3g} s, or {theirs / ours:,.2f}× as long"
