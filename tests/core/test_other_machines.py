"""Cards that do not work or are large, Apple's GPUs, macOS and Windows. All are simulated."""

import os
import pickle
import re
import subprocess
import sys

import pytest
import torch
from torch import nn

import genbounds
import oracle
from genbounds import InputError, certificates
from genbounds.core import devices, system
from genbounds.core.curvature.hessian import Hessian
from genbounds.core.curvature.network import Network
from genbounds.core.curvature.risk import Loss, Risk
from genbounds.core.data.examples import Examples
from genbounds.core.models.build import build_model
from genbounds.engine.running import gpus, processes
from genbounds.engine.stages import worker
from genbounds.families.sgld.dynamics import Trajectory
from genbounds.families.sgld.settings import Dynamics
from lab import ROOT, cells_of, study
from second_device import second_device

GPU = torch.device("cuda:0")
MPS = torch.device("mps:0")


def halves(device, n=60, shape=(4,)):
    x = torch.randn(n, *shape)
    return x.to(device), (x.flatten(1)[:, 0] > 0).long().to(device)


@pytest.mark.parametrize(
    "fault", ["CUDA error: no kernel image is available", "The NVIDIA driver is too old"]
)
def test_a_card_that_torch_cannot_use_does_not_count(monkeypatch, fault):
    def fail(*arguments):
        raise RuntimeError(f"{fault}\nMore lines.")

    with second_device():
        assert devices.resolve_device("auto").type == "cuda"
        monkeypatch.setattr(torch, "conv2d", fail)
        assert devices.resolve_device("auto").type == "cpu"
        with pytest.raises(InputError, match=f"{fault}. Install a build"):
            devices.resolve_device("cuda")


def test_the_scheduler_learns_from_torch_whether_a_device_works():
    assert gpus.why_unusable("cpu", None) == ""
    assert re.search("without CUDA|finds 0 CUDA devices", gpus.why_unusable("cuda", ""))


def test_jobs_take_turns_only_on_the_cards_that_work(lab, monkeypatch):
    monkeypatch.setattr(gpus, "listed", lambda: ["old", "new"])
    monkeypatch.setattr(gpus, "why_unusable", lambda device, card: "too old" * (card == "old"))
    monkeypatch.setattr(os, "environ", dict(os.environ))
    plan = lab.write(study(model="cnn")).plan()
    pool = processes.Processes(plan.graph.runtime, on_cluster=False)
    assert pool.takes_slot(cells_of(plan)[0].trainings[0])
    assert pool._free.get() == "new" and pool._free.empty()


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_run_says_why_a_listed_card_is_left_out_and_uses_every_core(lab):
    listing = lab.folder / "nvidia-smi"
    listing.write_text("#!/bin/sh\necho GPU-listed")
    listing.chmod(0o755)
    lab.environment["PATH"] = f"{lab.folder}:{lab.environment['PATH']}"
    plan = lab.write(study(model="cnn", epochs=1)).plan(results_dir="results")
    said = lab.run(cells_of(plan)[0].trainings[0].path)
    assert "gpu_slots=0" in said and "gpu_slots=1" not in said.partition("rule prepare")[2]
    assert said.index("every job runs on the CPU, because torch") < said.index("rule prepare")


class Watched(nn.Linear):
    seen = []  # noqa: RUF012

    def forward(self, x):
        if self.training:
            is_strict = not torch.is_deterministic_algorithms_warn_only_enabled()
            is_fused = torch.backends.cuda.mem_efficient_sdp_enabled()
            self.seen.append((torch.are_deterministic_algorithms_enabled(), is_strict, is_fused))
        return super().forward(x)


class Unrepeatable(nn.Linear):
    def forward(self, x):
        if self.training and torch.are_deterministic_algorithms_enabled():
            raise RuntimeError("pool_backward_cuda does not have a deterministic implementation")
        return super().forward(x)


def test_pick_to_learn_on_a_card_is_deterministic_or_refused():
    options = {"delta": 0.05, "rounds": 3, "steps": 1, "final_steps": 1, "pretrained": True}
    with second_device():
        certificates.pick_to_learn(Watched(4, 2).to(GPU), halves(GPU), **options)
        with pytest.raises(InputError, match=r"bit for bit.*pool_backward_cuda\. Use the CPU"):
            certificates.pick_to_learn(Unrepeatable(4, 2).to(GPU), halves(GPU), **options)
    assert set(Watched.seen) == {(True, True, False)}
    assert not torch.are_deterministic_algorithms_enabled()


class AsUnderCudnn(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(4, 2, batch_first=True)

    def forward(self, x):
        outputs = self.lstm(x)[0][:, -1]
        if outputs.requires_grad and torch.backends.cudnn.enabled and not self.training:
            outputs.register_hook(lambda _: pytest.fail("cudnn RNN backward needs training mode"))
        return outputs


@pytest.mark.parametrize("method", ["pac_bayes", "by_compression"])
def test_a_recurrent_model_is_differentiated_without_cudnn(method):
    data = halves("cpu", shape=(3, 4))
    certify = getattr(certificates, method)
    assert certify(AsUnderCudnn(), data, delta=0.05, epochs=1, pretrained=True).value <= 1


class RarelyRandom(nn.Linear):
    """Its generator is not the CPU's, as a card's is not."""

    calls = 0

    def forward(self, x):
        RarelyRandom.calls += 1
        return super().forward(x) * (RarelyRandom.calls % 25 > 0)


def test_rare_dropout_is_found_on_a_card():
    with second_device(), pytest.raises(InputError, match="another output each time"):
        certificates.hold_out(RarelyRandom(4, 2).to(GPU), halves(GPU), delta=0.05)


def test_a_hessians_batches_follow_the_memory_and_its_product_does_not():
    model = oracle.Residual().double()
    data = Examples(*oracle.examples(200, (1, 4, 4)))
    found = {}
    for free in (1e5, 2e6, 80e9):
        with second_device(memory=free):
            network = Network(model.to(GPU))
            hessian = Hessian(Risk(network, data, Loss(99)))
            found[free] = len(hessian.risk.batches), hessian(network.weights()).cpu()
            model.cpu()
    assert found[1e5][0] > found[2e6][0] > found[80e9][0] == 1
    network = Network(model)
    on_cpu = Hessian(Risk(network, data, Loss(99)))(network.weights())
    for _, product in found.values():
        torch.testing.assert_close(product, on_cpu)


def test_langevins_chunks_follow_the_memory_and_its_sums_do_not():
    settings = Dynamics(model="cnn", width=4, n=1100, steps=2, records=1, beta=99)
    found = {}
    for free in (1e6, 80e9):
        torch.manual_seed(0)
        with second_device(memory=free):
            data = Examples(*halves(GPU, 1100, (1, 4, 4)))
            model = build_model(settings, (1, 4, 4), 2).to(GPU)
            trajectory = Trajectory(model, data, data, settings, candidates=data.rows([7, 8]))
            curves = trajectory.advance(0)
            sums = torch.cat([trajectory.pointwise[0], trajectory.slot_sums[0]]).cpu()
            found[trajectory.chunk >= 1100] = curves, sums
    assert found[True][0] == pytest.approx(found[False][0], rel=1e-4)
    torch.testing.assert_close(found[True][1], found[False][1], rtol=1e-3, atol=1e-9)


def test_work_halves_until_it_fits_on_the_card():
    model = nn.Sequential(nn.Linear(4, 500), nn.ReLU(), nn.Linear(500, 2))
    data = halves("cpu", 2000)
    right = genbounds.hessian_trace(model, data).value
    with second_device(memory=1e9, largest=1e6):
        assert genbounds.hessian_trace(model.to(GPU), data).value == pytest.approx(right, rel=1e-5)
        assert devices.free_gpu_bytes(GPU) == 1e9


def test_work_that_cannot_be_made_smaller_is_not_tried_again():
    calls = []

    @devices.retry_on_oom
    def train():
        calls.append(1)
        raise torch.OutOfMemoryError

    with pytest.raises(torch.OutOfMemoryError):
        train()
    assert len(calls) == 1


def test_models_and_data_on_apples_gpu_give_the_cpus_numbers():
    def results(device):
        torch.manual_seed(0)
        models = oracle.jittered(nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 2)), 3)
        models = [model.to(device) for model in models]
        *sets, validation, probe, test = [halves(device, 30) for _ in range(6)]
        held_out = {"validation": validation, "probe": probe, "test": test}
        options = {"steps": 2, "lambdas": 1e3, "max_probes": 2, "noise_draws": 1}
        found = certificates.by_compression(models[0], test, delta=0.1, epochs=1, pretrained=True)
        return [
            *genbounds.estimate_bounds(models, sets, **held_out, **options).value,
            *genbounds.complexity_measures(models[0], sets[0], initial_model=models[1]).value,
            certificates.hold_out(models[0], test, delta=0.05).value,
            found.value,
        ]

    on_cpu = results("cpu")
    with second_device():
        assert results(MPS) == pytest.approx(on_cpu, nan_ok=True)


def test_a_study_trains_on_apples_gpu_and_estimates_on_the_cpu(lab):
    plan = lab.write(study(model="cnn", epochs=1, augment=True)).plan(device="mps")
    assert {job.rule for job in plan.graph.jobs.values() if job.device == "mps"} == {
        "preflight",
        "train",
    }
    job = cells_of(plan)[0].trainings[0]
    with second_device():
        for one in (*plan.graph.preflights[job.key], job):
            worker.complete(one, MPS)
    assert job.read("steps")["steps"] == 3


def test_macos_counts_memory_in_bytes_and_forks_no_job(lab, monkeypatch):
    on_linux = system.peak_megabytes()
    runtime = lab.plan().graph.runtime
    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setattr(sys, "platform", "darwin")
    assert system.peak_megabytes() == pytest.approx(on_linux / 1024, rel=0.1)
    assert processes.Processes(runtime, False)._context.get_start_method() == "spawn"


ON_WINDOWS = """
import os, sys, torch, torch._dynamo, pandas, scipy.stats, matplotlib.pyplot, seaborn, joblib
sys.platform = "win32"
sys.modules.update(dict.fromkeys(["fcntl", "resource", "pwd", "termios"]))
del os.fork, os.killpg
import genbounds, genbounds.cli, genbounds.doctor.report
import genbounds.families.certificates.study_files
for name in genbounds.__all__:
    getattr(genbounds, name)
x = torch.randn(50, 3)
print(genbounds.certificates.hold_out(torch.nn.Linear(3, 2), (x, x[:, 0] > 0), delta=0.1))
for call in (lambda: genbounds.run({}), lambda: genbounds.cli.main(["run"])):
    try:
        call()
    except (genbounds.InputError, SystemExit) as error:
        print(error)
"""


def test_on_windows_the_functions_work_and_the_workflow_asks_for_wsl(tmp_path):
    said = subprocess.check_output([sys.executable, "-c", ON_WINDOWS], text=True, cwd=tmp_path)
    assert "With probability" in said and said.count("the workflow needs WSL") == 2


def test_snakemake_has_no_complaint(lab):
    command = [sys.executable, "-m", "snakemake", "--lint", "--snakefile", ROOT / "Snakefile"]
    done = subprocess.run(command, cwd=lab.folder, capture_output=True, text=True)
    assert done.returncode == 0 and "Lints" not in done.stderr, done.stderr


@pytest.mark.parametrize(
    "message",
    [
        "CUDA error: out of memory",
        "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
        "GET was unable to find an engine to execute this computation",
    ],
)
def test_each_librarys_words_for_a_full_card_halve_the_work(message):
    rooms = []

    @devices.retry_on_oom
    def work():
        rooms.append(devices.free_gpu_bytes(GPU))
        if len(rooms) == 1:
            raise RuntimeError(message)

    with second_device():
        work()
    assert rooms[1] == pytest.approx(rooms[0] / 2)


def test_torch_lists_the_cards_where_there_is_no_nvidia_smi(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(gpus, "DRIVERS", [tmp_path / "kfd"])
    (tmp_path / "torch.py").write_text("class cuda: device_count = lambda: 2")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    assert gpus.listed.__wrapped__() == []
    (tmp_path / "kfd").touch()
    assert gpus.listed.__wrapped__() == ["0", "1"]


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_job_fails_if_its_card_has_stopped_working(lab):
    """The card passes the run's first look at it, as one does that fills up later."""
    plan = lab.write(study(model="cnn")).plan()
    (check,) = plan.graph.preflights[cells_of(plan)[0].trainings[0].key]
    script = """
from pathlib import Path
from genbounds.engine.running import gpus, processes
import pickle
if __name__ == "__main__":
    gpus.listed, gpus.why_unusable = lambda: ["0"], lambda device, gpu: ""
    job = pickle.loads(Path("job").read_bytes())
    processes.Processes(job.runtime, on_cluster=False).run(job)
"""
    (lab.folder / "job").write_bytes(pickle.dumps(check))
    done = subprocess.run([sys.executable, "-c", script], cwd=lab.folder, capture_output=True)
    assert done.returncode and b"lower jobs_per_gpu" in done.stderr


def test_a_narrow_resnet_is_planned_at_the_time_of_its_launches(lab):
    narrow = study(model="resnet", width=0.1, n=60, epochs=1000)
    training = cells_of(lab.write(narrow).plan())[0].trainings[0]
    assert training.cost.gpu_seconds > 3000 * 0.01
