import shutil
import subprocess

import pytest

import local_slurm
from installing import build_wheel, install
from lab import EXAMPLE_FAMILY, Lab, cells_of, study

ON_SLURM = ("--profile", "slurm", "--slurm-init-seconds-before-status-checks", "2")


@pytest.fixture
def slurm(lab):
    if reason := local_slurm.obstacle():
        pytest.skip(reason)
    with local_slurm.cluster() as variables:
        lab.environment |= variables

        def ask(*command):
            return subprocess.check_output(command, env=lab.environment, text=True).split()

        yield ask


def local_table(folder, settings):
    lab = Lab(folder, settings)
    lab.run("tables")
    return lab.table()


def test_one_cell_runs_and_an_edit_meanwhile_does_not_reach_it(lab, slurm, tmp_path):
    process = lab.start("tables", *ON_SLURM)
    local_slurm.wait_for(lambda: slurm("squeue", "--noheader") or process.poll() is not None)
    lab.write(study(lr=0.01))
    assert process.wait(600) == 0, (lab.folder / "output.txt").read_text()
    assert lab.table().equals(local_table(tmp_path / "local", study()))
    # One check, two trainings, and each split's four short stages as one job.
    assert slurm("squeue", "--noheader", "--states=all", "--format=%T") == ["COMPLETED"] * 5


@pytest.mark.slow
def test_the_example_family_runs_from_an_installed_package(lab, slurm, tmp_path):
    site = install(build_wheel(tmp_path), tmp_path / "site")
    lab.environment["PYTHONPATH"] = str(site)
    shutil.copytree(EXAMPLE_FAMILY.parent, lab.folder, dirs_exist_ok=True)
    config = lab.folder / "config.yaml"
    config.write_text(config.read_text().replace("[20, 60, 180]", "[60]"))
    assert str(site / "genbounds" / "_workflow") in lab.run(*ON_SLURM)
    # Two checks, then three splits, each trained and measured.
    assert slurm("squeue", "--noheader", "--states=all", "--format=%T") == ["COMPLETED"] * 8
    assert "Nothing to be done" in lab.run(*ON_SLURM)
    on_slurm = lab.table("quantities.csv").value

    shutil.rmtree(lab.folder / "results")
    lab.run()
    assert lab.table("quantities.csv").value.tolist() == on_slurm.tolist()
    assert "Nothing to be done" in lab.run()


@pytest.mark.slow
def test_cancelled_training_resumes_with_more_memory(lab, slurm, tmp_path):
    settings = study({"lr": [0.05, 0.02]}, {"checkpoint_seconds": 0.2}, epochs=4000)
    process = lab.write(settings).start("tables", *ON_SLURM)
    local_slurm.wait_for(lambda: list(lab.folder.glob("results/cache/*/train-*/*.checkpoint")))
    slurm("scancel", "--state=RUNNING", "--partition=main")
    assert process.wait(900) == 0, (lab.folder / "output.txt").read_text()
    assert any(
        "resuming" in log.read_text() for log in lab.folder.glob("results/cache/*/train-*/*.log")
    )
    jobs = slurm("squeue", "--noheader", "--states=all", "--format=%T/%m")
    assert {"CANCELLED/2500M", "COMPLETED/5000M"} <= set(jobs)
    assert lab.table().equals(local_table(tmp_path / "local", settings))


def test_gpus_go_only_where_they_help(lab):
    def devices(device):
        cells = cells_of(lab.write("").plan(device=device))
        return {
            (jobs.cell.model, job.device) for jobs in cells for job in jobs.trainings + jobs.bounds
        }

    assert devices("auto") == {("mlp", "cpu"), ("resnet", "auto")}
    assert devices("cpu") == {("mlp", "cpu"), ("resnet", "cpu")}
