"""What a cluster is asked for, and how its answers are read."""

import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest

from genbounds.engine.adapter import slurm
from genbounds.engine.adapter.slurm import Policy
from genbounds.engine.running.resources import batches_of
from lab import BASE, ROOT, cells_of, checked, study

DAY = 24 * 60


def distinct_batches(plan, has_gpus=True, limit=DAY):
    found = batches_of(plan.graph, plan.stages, has_gpus, limit)
    return list({batch.name: batch for batch in found.values()}.values())


@pytest.mark.parametrize(("has_gpus", "limit"), [(True, DAY), (False, DAY), (True, 15), (True, 1)])
def test_no_batch_of_the_paper_is_over_the_limit(lab, has_gpus, limit):
    plan = lab.write("").plan(self_certified=True)
    for batch in distinct_batches(plan, has_gpus, limit):
        assert len({job.device for job in batch.seconds}) == 1
        for attempt in (1, 4):
            minutes = [batch.minutes(job, attempt, limit) for job in batch.seconds]
            assert min(minutes) >= 1 and sum(minutes) <= limit


def test_a_solves_time_and_memory_follow_its_iterations(lab):
    def request(**changes):
        plan = lab.write(study(dataset="cifar10", model="resnet", width=1, **changes)).plan()
        solve = cells_of(plan)[0].bounds[0].input("solve")
        return solve.cost.gpu_seconds * solve.cost.stretch, solve.cost.megabytes

    seconds, megabytes = request()
    assert request(max_iterations=41)[0] == pytest.approx(2 * seconds)
    assert request(tolerance=1e-4)[1] > megabytes


SUBMISSIONS = """
import json, os, sys
from snakemake.cli import main
from snakemake.scheduling.job_scheduler import JobScheduler
import snakemake_executor_plugin_slurm as plugin

def count(scheduler):
    dag = scheduler.workflow.dag
    jobs = {dag.get_job_group(job) or job for job in dag.needrun_jobs() if not job.is_local}
    plugin.Executor.run_jobs = lambda self, jobs: None
    scheduler._executor.run_jobs(list(jobs))
    words = dict.fromkeys(["run_uuid", "slurm_logfile", "comment_str", "workdir"], "x")
    asked = []
    for job in jobs:
        places = {k: f"--{k}={job.resources.get('slurm_' + k)}" for k in ("account", "partition")}
        asked.append(plugin.get_submit_command(job, words | places) + plugin.set_gres_string(job))
    with open("asked.json", "w") as file:
        json.dump(asked, file)
    os._exit(0)

JobScheduler.schedule = count
main(sys.argv[1:])
"""


def sbatch_commands(lab, monkeypatch, *arguments):
    """Those that the plugin would write, for a cluster with GPUs."""
    pytest.importorskip("snakemake_executor_plugin_slurm")
    commands = {"sinfo": "echo 'small*|(null)'; echo 'cards|gpu:a100:4'", "squeue": "true"}
    for name, script in commands.items():
        (lab.folder / name).write_text(f"#!/bin/sh\n{script}")
        (lab.folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{lab.folder}:{os.environ['PATH']}")
    usual = [f"--snakefile={ROOT / 'Snakefile'}", f"--profile={ROOT / 'slurm'}", "--quiet=all"]
    usual += ["--default-resources", "slurm_partition=small", "gpu_partition=cards"]
    subprocess.run([sys.executable, "-c", SUBMISSIONS, *usual, *arguments], cwd=lab.folder)
    return json.loads((lab.folder / "asked.json").read_text())


def minutes_of(command):
    return int(re.search(r" -t (\d+)", command)[1])


@pytest.mark.slow
def test_snakemake_makes_at_most_1000_submissions_of_the_paper(lab, monkeypatch):
    asked = sbatch_commands(lab.write("preset: paper"), monkeypatch)
    assert 100 < len(asked) <= 1000 and max(map(minutes_of, asked)) <= DAY
    assert {("--gpus=1" in one, "=cards" in one) for one in asked} == {(False, False), (True, True)}


@pytest.mark.parametrize(
    ("word", "flag"),
    [
        ("gres='gpu:a100:1'", "--gres=gpu:a100:1"),
        pytest.param("gpu_model=a100", "--gpus=a100:1", marks=pytest.mark.slow),
    ],
)
def test_the_words_for_gpus_reach_only_gpu_jobs_and_none_is_over_the_limit(
    lab, monkeypatch, word, flag
):
    experiments = {name: {"base": BASE | {"model": name}} for name in ("mlp", "cnn")}
    lab.write({"preset": "custom", "experiments": experiments})
    words = [word, "cpus_per_gpu=6", "slurm_account=7", "gpu_account=12", "gpu_qos=fast"]
    limits = ["max_minutes=240", "--set-resources", "train:runtime=200"]
    asked = sbatch_commands(lab, monkeypatch, *words, *limits)
    of_gpus = [one for one in asked if "--partition=cards" in one]
    assert 0 < len(of_gpus) < len(asked) and max(map(minutes_of, asked)) == 240
    for one in asked:
        if one in of_gpus:
            assert {flag, "--cpus-per-task=6", "--account=12", "--qos=fast"} <= set(one.split())
            assert one.count("gpu") == 1
        else:
            assert "gpu" not in one and "qos" not in one and "--cpus-per-task=1" in one


def test_other_generic_resources_go_to_every_job():
    assert Policy(60).request({"gres": "scratch:10G"}) == {"gres": "scratch:10G", "runtime": 60}


OWN_RESNET = """
from torch import nn
from genbounds.core.models.build import resnet
def build(shape, classes, activation):
    return resnet(shape[0], classes, 1, 1, getattr(nn, activation), True)
"""


def test_time_and_memory_follow_the_users_model_and_the_trace(lab):
    images = np.random.default_rng(0).integers(256, size=(40, 32, 32, 3), dtype=np.uint8)
    np.savez(lab.folder / "tiny.npz", x=images, y=np.arange(40) % 10)
    (lab.folder / "mine.py").write_text(OWN_RESNET)
    own = {"model": "mine.py:build", "width": None}
    bases = {
        "built_in": {"model": "resnet", "width": 1},
        "own": own | {"model_args": {"activation": "ReLU"}},
        "smooth": own | {"model_args": {"activation": "GELU"}},
        "by_pyhessian": {"model": "resnet", "width": 1, "trace": "pyhessian"},
    }
    experiments = {name: {"base": BASE | base} for name, base in bases.items()}
    plan = lab.write({"preset": "custom", "experiments": experiments}).plan()
    plan = checked(plan)
    built_in, own, smooth, by_pyhessian = cells_of(plan)
    ours, theirs = own.trainings[0].cost, built_in.trainings[0].cost
    assert ours.seconds == pytest.approx(theirs.seconds, rel=0.05)
    assert ours.megabytes == pytest.approx(theirs.megabytes, rel=0.01)
    seconds = [cell.traces[0].cost.seconds for cell in (own, smooth, by_pyhessian)]
    assert seconds[2] > 3 * seconds[1] and seconds[1] > 1.1 * seconds[0]


def test_a_job_is_over_at_the_second_look_unless_it_is_requeued(monkeypatch):
    listings = iter(
        [
            "1|PREEMPTED\n2|NODE_FAIL\n3|RUNNING\n",
            None,
            "1|PENDING\n2|NODE_FAIL\n3|RUNNING\n",
        ]
    )
    monkeypatch.setattr(slurm, "_ask", lambda *command: next(listings))
    queue = slurm.Queue("run")
    looks = [queue.ended(["1", "2", "3", "4"]) for _ in range(3)]
    assert looks == [{}, {}, {"2": "NODE_FAIL", "4": slurm.GONE}]


@pytest.mark.parametrize(("storage", "expected"), [("slurmdbd", True), ("none", False)])
def test_accounting_is_read_from_the_configuration(monkeypatch, storage, expected):
    settings = f"AccountingStorageType   = accounting_storage/{storage}\nSlurmUser = slurmdbd\n"
    monkeypatch.setattr(slurm, "_ask", lambda *command: settings)
    assert slurm.has_accounting() == expected


@pytest.mark.parametrize("limit", [DAY, 8])
def test_real_noise_joins_its_cells_estimates_only_if_they_are_one_submission(lab, limit):
    """Two submissions that each held some of it would wait for each other."""
    plan = lab.write(study(splits=3)).plan()
    (cell,) = cells_of(plan)
    batches = batches_of(plan.graph, plan.stages, False, limit)
    of_bounds, of_noise = (
        {batches[job.path].name for job in jobs} for jobs in (cell.bounds, cell.real_noise)
    )
    assert (len(of_bounds) == 1) == (limit == DAY)
    assert of_noise == of_bounds if limit == DAY else not of_noise & of_bounds
