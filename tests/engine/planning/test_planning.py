"""Dry runs, and mistakes that must stop a run before it trains."""

import itertools

import pytest

from genbounds.engine.running import gpus
from genbounds.families.sgd.summaries.summary import Keys
from lab import cells_of, study


@pytest.mark.slow
def test_paper_is_planned_without_torch_and_warns_without_a_gpu(lab):
    (lab.folder / "torch.py").write_text("raise ImportError('a dry run imported torch')")
    lab.environment |= {"PYTHONPATH": str(lab.folder), "CUDA_VISIBLE_DEVICES": ""}
    lab.write("preset: paper")
    pending = lab.pending()
    assert {"figure_1", "figure_c9", "table_1", "claims", "sgld", "extensions"} < set(pending)
    output = lab.run("figure_1", "--dry-run", "--quiet", "rules")
    assert "preset=demo or --config preset=laptop" in output
    assert "ihvp" not in output
    stages = ["train", "hessian_trace", "cross_losses", "ihvp", "bound", "real_noise"]
    each = dict.fromkeys(stages, 25 * 6)
    once = dict.fromkeys(["prepare", "preflight", "figure_3"], 1)
    assert lab.pending("figure_3") == once | each | {"summary": 25}


def test_the_workstation_has_the_papers_mnist_cells_and_starts_with_the_bases_and_grids(lab):
    def mnist_keys(plan):
        return [Keys.of(jobs) for jobs in cells_of(plan) if jobs.cell.dataset == "mnist"]

    workstation = lab.write("").plan(preset="workstation")
    assert len(mnist_keys(workstation)) == 51
    assert mnist_keys(workstation) == mnist_keys(lab.plan(preset="paper"))

    priority = workstation.graph.priorities
    cells = sorted(cells_of(workstation), key=lambda jobs: -priority[jobs.bounds[0].key])
    sweeps = [name for name, _ in itertools.groupby(jobs.sweeps[0] for jobs in cells)]
    assert sweeps[:4] == ["cifar10/base", "mnist/base", "cifar10/grid", "mnist/grid"]


@pytest.mark.slow
def test_cells_finish_in_the_order_of_their_priority(lab):
    lab.write(study({"momentum": [0.5], "grid": {"lr": [0.02]}}))
    lab.genbounds("run", "summaries", "--cores", "1")
    base, sweep, grid = cells_of(lab.plan())
    for earlier, later in itertools.pairwise([base, grid, sweep]):
        next_training = min(job.path.stat().st_mtime_ns for job in later.trainings)
        assert earlier.summary.path.stat().st_mtime_ns < next_training


def test_one_cell_can_be_asked_for(lab):
    pending = lab.write("").pending("cell", "--config", "preset=demo", "cell={lr: 1e-3}")
    assert (pending["train"], pending["bound"], pending["cell"]) == (6, 6, 1)


@pytest.mark.parametrize(
    ("arguments", "settings", "message"),
    [
        (["--config", "sed=1"], study(), "genbounds: sed: unknown key; did you mean 'seed'?"),
        (["figure_3"], study(), "genbounds: this study (preset custom) has nothing for figure_3"),
        (["--config", "device=cuda:99"], study(), "device: cuda:99 is not available"),
        ([], study(train_size=121), "train_size: 121 is more than the data's 120"),
    ],
)
def test_mistakes_stop_the_run_before_any_training(lab, arguments, settings, message):
    output = lab.write(settings).run(*arguments, ok=False)
    assert message in output
    assert "Traceback" not in output
    assert not lab.artifacts("train")


def test_init_writes_a_study_that_plans_and_overwrites_nothing(lab):
    assert "exists already" in lab.genbounds("init", ".", ok=False)
    lab.genbounds("init", "new study")
    assert lab.pending("--directory", "new study")["train"] == 18


@pytest.mark.parametrize("jobs_per_gpu", [1, 2])
@pytest.mark.slow
def test_local_jobs_wait_for_a_card(lab, jobs_per_gpu):
    """Stand-ins list one card, pass its probe, and give the jobs the CPU in its place."""
    (lab.folder / "sitecustomize.py").write_text(f"""
import os, sys
if {gpus.PROBE!r} in sys.orig_argv:
    os._exit(0)
if "multiprocessing.forkserver" in sys.orig_argv[-1]:
    from genbounds.engine.stages import worker
    worker._device_of = lambda job, is_given_gpu: worker.torch.device("cpu")
""")
    lab.environment["PYTHONPATH"] = str(lab.folder)
    program = lab.folder / "nvidia-smi"
    program.write_text("#!/bin/sh\necho GPU-none\n")
    program.chmod(0o755)
    lab.environment["PATH"] = f"{lab.folder}:{lab.environment['PATH']}"
    lab.environment.pop("CUDA_VISIBLE_DEVICES", None)
    lab.write(study(top={"jobs_per_gpu": jobs_per_gpu}, model="cnn", epochs=1, max_probes=2))
    output = lab.run("cell", "--until", "train")
    assert len(lab.artifacts("train")) == 2
    assert ("Execute 2 jobs" in output) == (jobs_per_gpu == 2)


def test_threads_reach_the_scheduler(lab):
    assert "cpus_per_task=5" in lab.write(study(threads=5)).run("cell", "--dry-run")


@pytest.mark.slow
def test_the_scheduler_wakes_only_when_a_job_ends(lab):
    output = lab.write(study({"lr": [0.05, 0.02, 0.01]}, epochs=500)).run("tables", "--verbose")
    assert 0 < output.count("Resources before job selection") <= output.count("Finished jobid")
