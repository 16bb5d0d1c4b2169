"""Killed runs and full disks."""

import random
import resource
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

from lab import Lab, study, tiny_data

STUDY = study({"lr": [0.05, 0.02]}, {"checkpoint_seconds": 0.05}, epochs=300)


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("uninterrupted"), STUDY)
    lab.run("tables")
    return lab


def times(lab):
    return {path: path.stat().st_mtime_ns for path in lab.artifacts()}


@pytest.mark.parametrize(
    "seed", [1, *(pytest.param(s, marks=pytest.mark.slow) for s in (0, *range(2, 20)))]
)
def test_kill_and_restart_gives_the_same_results(lab, uninterrupted, seed):
    """The kill follows a random number of finished jobs. Odd seeds kill Snakemake alone."""
    rng, process = random.Random(seed), lab.write(STUDY).start("tables")
    finished = rng.randint(2, 5) if seed % 4 < 2 else rng.randint(0, 14)
    while len(lab.artifacts()) < finished:
        assert process.poll() is None
        time.sleep(0.01)
    time.sleep(rng.uniform(0, 0.2) if finished else rng.uniform(1, 5))
    children = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    for child in [] if seed % 2 else children:
        subprocess.run(["kill", "-9", str(child.pid)], check=False, capture_output=True)
    assert process.wait() == -9
    _, orphans = psutil.wait_procs(children, timeout=20)
    assert all(orphan.status() == psutil.STATUS_ZOMBIE for orphan in orphans)

    before = times(lab)
    if before:
        assert "killed. The same command goes on" in lab.genbounds("status")
    lab.run("tables")
    assert lab.table().equals(uninterrupted.table())
    assert before.items() <= times(lab).items()


KILLED_WHILE_SENDING = """
import os
from genbounds.engine.cache.job import Job
from genbounds.engine.config.study import Runtime
from genbounds.engine.running import processes

class Fatal:
    def __reduce__(self):
        os.kill(os.getpid(), 9)

processes.pickled = lambda job: Fatal()
runtime = Runtime(device="cpu")
job = Job("rates", "key", "out", None, runtime, "module:function")
processes.Processes(runtime, on_cluster=True).run(job)
"""


def test_a_process_that_has_no_job_yet_ends_with_its_parent(tmp_path):
    """The output stays open for as long as any descendant lives."""
    command = [sys.executable, "-c", KILLED_WHILE_SENDING]
    assert subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=60).returncode == -9


@pytest.mark.slow
def test_a_refused_write_loses_no_finished_artifact(lab, uninterrupted):
    lab.write(STUDY).run("cell")
    before = times(lab)

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    assert "cannot write" in lab.run("tables", ok=False, preexec_fn=limit)
    lab.run("tables")
    assert lab.table().equals(uninterrupted.table())
    assert before.items() <= times(lab).items()


@pytest.mark.slow
def test_a_full_disk_loses_no_finished_artifact(lab, uninterrupted):
    disk = lab.write(STUDY).folder / "results"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=600k", "tmpfs", disk]).returncode:
        pytest.skip("cannot mount a small disk here")
    try:
        assert "No space left" in lab.run("tables", ok=False)
        before = times(lab)
        assert lab.artifacts("train")
        subprocess.run(["mount", "-o", "remount,size=50m", disk], check=True)
        lab.run("tables")
        assert lab.table().equals(uninterrupted.table())
        assert before.items() <= times(lab).items()
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.long
def test_a_cell_that_is_too_large_fails_alone_and_is_named(lab):
    """On inputs of MNIST's size, the wide model would be within the limit."""
    np.savez(lab.folder / "tiny.npz", **tiny_data(side=200, train=40, test=12))
    lab.write(study({"width": [6, 60_000]}))
    said = lab.genbounds("run", "tables", "--keep-going", ok=False)
    assert "train failed for toy (width=60000" in said and "2,400,180,000 weights" in said
    assert len(lab.artifacts("real_noise")) == 2
