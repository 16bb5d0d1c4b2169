"""Every stage on a simulated GPU, and what real GPUs are known to do differently."""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from torch import nn

from every_stage import gpu_jobs
from genbounds import hessian_trace
from genbounds.core.curvature.hessian import Hessian
from genbounds.core.curvature.lanczos import solve_shifted
from genbounds.core.curvature.network import Network
from genbounds.core.curvature.risk import Loss, Risk
from genbounds.core.data.examples import Examples
from genbounds.core.devices import fastest_products, repeatable
from genbounds.core.errors import InputError
from genbounds.core.models.build import build_model
from genbounds.core.settings.training import Training
from genbounds.core.training.trainer import Trainer
from genbounds.doctor.comparing import stored_numbers
from genbounds.engine.stages import checks, worker
from genbounds.families.sgld.dynamics import Trajectory
from genbounds.families.sgld.settings import Dynamics
from lab import Lab, cells_of, compute, study
from second_device import second_device

GPU = torch.device("cuda:1")


def test_every_stage_that_can_use_a_gpu_gives_the_cpus_numbers_on_it(lab):
    for job in gpu_jobs(lab, GPU):
        compute(job)
        on_cpu = stored_numbers(job.read())
        with second_device():
            worker.run(job, GPU)
        on_gpu = stored_numbers(job.read())
        np.testing.assert_allclose(on_gpu, on_cpu, 1e-3, 1e-6, err_msg=job.rule)


def examples(count):
    return Examples(torch.randn(count, 1, 8, 8).to(GPU), torch.randint(3, (count,)).to(GPU))


def waits(action):
    with second_device() as gpu:
        work = action()
        before = gpu.syncs.total()
        work()
        return gpu.syncs.total() - before


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"optimizer": "adamw", "clip_norm": 1, "precision": "bfloat16"},
        {"model": "resnet", "width": 0.05, "depth": 0.5, "augment": True},
        {"design": "prior", "momentum": 0, "clip_norm": 1},
        {"design": "twin", "momentum": 0, "clip_norm": 1},
    ],
    ids=["dense", "adamw", "resnet", "prior", "twin"],
)
def test_a_training_step_never_waits_for_the_device(changes):
    settings = Training(**{"width": 4, "batch_size": 2} | changes)

    def epoch(steps):
        model = build_model(settings, (1, 8, 8), 3).to(GPU)
        descent = Trainer(model, examples(2 * steps), settings, split=0)
        return lambda: descent.advance(0)

    assert waits(lambda: epoch(2)) == waits(lambda: epoch(6)) <= 8


def test_a_langevin_step_waits_only_for_its_batch():
    def run(steps):
        settings = Dynamics(width=4, n=8, batch_size=4, steps=steps, records=1, beta=99)
        model = build_model(settings, (1, 8, 8), 3).to(GPU)
        trajectory = Trajectory(model, examples(8), examples(8), settings)
        return lambda: trajectory.advance(0)

    assert waits(lambda: run(6)) - waits(lambda: run(2)) <= 4


def test_a_lanczos_iteration_waits_once():
    def solve(iterations):
        network = Network(build_model(Training(width=4), (1, 8, 8), 3).to(GPU))
        hessian = Hessian(Risk(network, examples(12), Loss(100), batch_size=4), budget=0)
        return lambda: solve_shifted(hessian, network.weights(), [1e-3], 0, iterations)

    assert waits(lambda: solve(7)) - waits(lambda: solve(2)) == 5


class Flattening(nn.Linear):
    """Moves its weights to new memory in every call, as an RNN's `flatten_parameters` does."""

    def forward(self, x):
        self.weight.data = self.weight.data.clone()
        return super().forward(x)


def test_weights_that_the_model_moves_still_train():
    data = Examples(torch.randn(8, 4), torch.randint(3, (8,)))
    plain = nn.Linear(4, 3)
    moving = Flattening(4, 3)
    moving.load_state_dict(plain.state_dict())
    for model in (plain, moving):
        Trainer(model, data, Training(batch_size=2), split=0).advance(0)
    assert torch.equal(moving.weight, plain.weight)


def test_dropout_is_seeded_on_every_card(monkeypatch):
    seeds = []
    monkeypatch.setattr(torch.cuda, "manual_seed_all", seeds.append)
    with second_device():
        model = build_model(Training(width=4), (1, 8, 8), 3).to(GPU)
        descent = Trainer(model, examples(4), Training(), split=0)
        for epoch in (0, 1, 0):
            descent.advance(epoch)
    assert seeds[-3] == seeds[-1] != seeds[-2]


def switches():
    cudnn = torch.backends.cudnn
    return {
        "tf32": (torch.backends.cuda.matmul.allow_tf32, cudnn.allow_tf32),
        "precision": torch.get_float32_matmul_precision(),
        "deterministic": (cudnn.deterministic, torch.are_deterministic_algorithms_enabled()),
    }


@pytest.fixture
def older_tf32():
    torch.backends.cuda.matmul.allow_tf32 = True
    yield switches()
    torch.backends.cuda.matmul.allow_tf32 = False


def test_a_gpu_job_is_deterministic_and_without_tf32(older_tf32, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    with repeatable(GPU):
        exact = {"tf32": (False, False), "precision": "highest", "deterministic": (True, True)}
        assert switches() == exact
    assert switches() == older_tf32


def test_a_model_may_read_the_older_tf32_switches(older_tf32):
    seen = []
    model = nn.Linear(4, 3)
    model.register_forward_pre_hook(lambda *_: seen.append(switches()["tf32"]))
    hessian_trace(model, (torch.randn(8, 4), torch.randint(3, (8,))))
    assert set(seen) == {(False, False)}
    assert switches() == older_tf32


@pytest.mark.parametrize("shape", [(60, 784, 512), (1000, 512, 10), (1, 4096, 1024)])
def test_the_fastest_products_keep_float32_and_leave_the_switches(shape, older_tf32):
    rows, inputs, outputs = shape
    layer = nn.Linear(inputs, outputs)
    x = torch.randn(rows, inputs, requires_grad=True)
    with fastest_products(layer, rows):
        found = layer(x)
        (gradient,) = torch.autograd.grad(found, x, found)
    assert switches() == older_tf32
    exact = layer.double()(x.double())
    for ours, truth in [(found, exact), (gradient, exact @ layer.weight)]:
        assert (ours - truth).norm() < 1e-5 * truth.norm()  # bfloat16 would give 2e-3


def test_a_job_that_was_given_a_gpu_does_not_run_without_one(lab, monkeypatch):
    monkeypatch.setattr(torch.version, "cuda", None)
    job = cells_of(lab.write(study(model="cnn")).plan())[0].trainings[0]
    assert worker._device_of(job, is_given_gpu=False).type == "cpu"
    with pytest.raises(InputError, match=r"was given a GPU, but torch .* is built without CUDA"):
        worker._device_of(job, is_given_gpu=True)


def preflight_of(lab: Lab):
    plan = lab.plan()
    return plan.graph.preflights[cells_of(plan)[0].trainings[0].key][0]


def test_preflight_warns_of_emulated_bfloat16(lab, monkeypatch):
    monkeypatch.setattr(checks, "has_fast_bfloat16", lambda device: False)
    job = preflight_of(lab.write(study(precision="bfloat16")))
    compute(job)
    assert "bfloat16 will be much slower" in job.read()["notes"][0]


FAILS_IN_TRAINING = """
import torch
from torch import nn
class Net(nn.Linear):
    def forward(self, x):
        assert not ({condition}), "cannot"
        return super().forward(x.flatten(1))
def build(shape, classes):
    return Net(64, classes)
"""


@pytest.mark.parametrize(
    ("condition", "changes"),
    [
        ("torch.is_autocast_enabled('cpu')", {"precision": "bfloat16"}),
        ("self.training and len(x) == 1", {"batch_size": 59}),
    ],
)
def test_preflight_takes_a_training_step(lab, condition, changes):
    (lab.folder / "net.py").write_text(FAILS_IN_TRAINING.format(condition=condition))
    compute(preflight_of(lab.write(study(model="net.py:build", width=None))))
    with pytest.raises(InputError, match=r"fails in a training step.*net.py, line 6"):
        compute(preflight_of(lab.write(study(model="net.py:build", width=None, **changes))))
