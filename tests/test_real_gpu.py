"""What only a real GPU can show. None of it needs Snakemake."""

import copy

import numpy as np
import pytest
import torch

from every_stage import gpu_jobs
from genbounds.cli import main
from genbounds.core.curvature.hessian import Hessian
from genbounds.core.curvature.network import Network
from genbounds.core.curvature.risk import Loss, Risk
from genbounds.core.curvature.trace import trace
from genbounds.core.data.examples import Examples
from genbounds.core.data.pool import Pool
from genbounds.core.devices import repeatable
from genbounds.core.models.build import build_model
from genbounds.core.models.weights import InitialChecksums, flatten
from genbounds.core.settings.training import Training
from genbounds.core.training.loop import checkpoint_contents, restore, run
from genbounds.core.training.trainer import Trainer
from genbounds.doctor.comparing import DrawsOnTheCpu, stored_numbers
from genbounds.engine.stages import worker
from genbounds.families.sgd.settings import Estimation
from lab import compute

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

GPU = torch.device("cuda:0")
CPU = torch.device("cpu")
SHAPE = (3, 32, 32)
RESNET = {"model": "resnet", "width": 1, "augment": True}
TRAININGS = {
    "dense": {"weight_decay": 0.01, "schedule": "cosine"},
    "resnet": RESNET,
    "cnn": {"model": "cnn", "clip_norm": 1, "criterion": "squared"},
    "adamw": {"model": "bn_cnn", "optimizer": "adamw", "lr": 1e-3},
    "prior": {"design": "prior", "momentum": 0, "clip_norm": 1},
    "twin": {"design": "twin", "momentum": 0, "clip_norm": 1},
}
IN_BFLOAT16 = {"resnet in bfloat16": RESNET | {"precision": "bfloat16"}}


def test_the_doctor_passes(capsys):
    main(["doctor", "--device", str(GPU), "--no-speeds"])
    assert "None of the" in capsys.readouterr().out


def test_every_stage_gives_the_cpus_numbers(lab):
    differing = {}
    for job in gpu_jobs(lab, GPU):
        compute(job)
        on_cpu = np.array(stored_numbers(job.read()))
        with DrawsOnTheCpu():
            worker.run(job, GPU)
        on_gpu = np.array(stored_numbers(job.read()))
        assert on_gpu.shape == on_cpu.shape, job.rule
        is_close = np.isclose(on_gpu, on_cpu, 1e-3, 1e-6, equal_nan=True)
        if not is_close.all():
            differing[job.rule, job.folder] = on_gpu[~is_close][:5], on_cpu[~is_close][:5]
    assert not differing


@pytest.mark.parametrize("normalise", [False, True])
def test_pixels_have_the_cpus_bits(normalise):
    """Pick-to-Learn, and the check that a model has not seen its test set, hash them."""
    pixels = np.arange(256, dtype=np.uint8).reshape(4, 1, 8, 8)
    pool = Pool(pixels, np.arange(4), pixels, np.arange(4))
    settings = Training(normalise=normalise)
    on_gpu, on_cpu = (pool.training(torch.arange(4), settings, one).x for one in (GPU, CPU))
    assert torch.equal(on_gpu.cpu(), on_cpu)


def examples(count, device, dtype=torch.float32):
    generator = torch.Generator().manual_seed(0)
    x = torch.randn(count, *SHAPE, generator=generator)
    y = torch.randint(10, (count,), generator=generator)
    return Examples(x.to(device, dtype), y.to(device))


def descent(changes, device=GPU, dtype=torch.float32):
    """Its epochs end in a smaller batch."""
    settings = Training(**{"batch_size": 8, "epochs": 3} | changes)
    model = build_model(settings, SHAPE, 10).to(device, dtype)
    return Trainer(model, examples(21, device, dtype), settings, 0)


def relative_error(found, right):
    return ((found.cpu().double() - right).norm() / right.norm()).item()


@pytest.mark.parametrize("name", TRAININGS)
def test_a_training_follows_the_cpus(name):
    """In float64, since a ReLU that rounds to the other side of 0 would set the two apart."""
    moves = []
    for device in (GPU, CPU):
        process = descent(TRAININGS[name], device, torch.float64)
        start = flatten(process.model.parameters()).detach()
        with repeatable(device):
            run(process)
        moves.append(flatten(process.model.parameters()).detach() - start)
    assert relative_error(*moves) < 1e-6


@pytest.mark.parametrize("name", TRAININGS | IN_BFLOAT16)
def test_resuming_changes_no_bit(name):
    changes = (TRAININGS | IN_BFLOAT16)[name]
    with repeatable(GPU):
        whole = descent(changes)
        run(whole)
        interrupted = descent(changes)
        interrupted.advance(0)
        resumed = descent(changes)
        restore(resumed, checkpoint_contents(interrupted, [], InitialChecksums({}))())
        for epoch in (1, 2):
            resumed.advance(epoch)
    np.testing.assert_equal(resumed.record(), whole.record())


def test_the_papers_resnet_has_the_cpus_curvature():
    """With a smooth activation, against float64. The traces have the same random draws."""
    model = build_model(Training(model="resnet", activation="gelu"), SHAPE, 10)
    found = {}
    for device, dtype in ((GPU, torch.float32), (CPU, torch.float64)):
        network = Network(copy.deepcopy(model).to(device, dtype))
        risk = Risk(network, examples(6, device), Loss(1000), batch_size=4)
        with repeatable(device), network.full_precision():
            found[device] = {
                "losses": torch.tensor(risk.losses()),
                "gradient": risk.gradient(),
                "product": Hessian(risk)(network.weights()),
                "trace": torch.tensor(trace(risk, Estimation(max_probes=2), 0).value),
            }
    errors = {name: relative_error(found[GPU][name], right) for name, right in found[CPU].items()}
    assert max(errors.values()) < 1e-4, errors
