"""A finished result is never lost before its replacement exists."""

import os
import shutil
import signal
import time

import psutil
import pytest

from genbounds.engine.cache import artifacts
from genbounds.engine.running.results_folder import restore_held
from lab import Lab, cells_of, compute, study
from local_slurm import wait_for


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("original"))
    lab.run("tables")
    return lab


@pytest.fixture
def finished(original, lab):
    shutil.copytree(original.folder, lab.folder, dirs_exist_ok=True)
    return lab


def contents(lab):
    return {path: path.read_bytes() for path in lab.artifacts()}


def test_a_forced_run_that_fails_keeps_every_result(finished):
    before = contents(finished)
    for log in finished.folder.glob("results/cache/*/train-*/*.log"):
        log.with_suffix(".checkpoint").mkdir()  # which no training can read
    finished.run("tables", "--forcerun", "train", ok=False)
    assert contents(finished) == before


def test_a_killed_runs_results_are_put_back_unless_their_inputs_are_new(lab):
    plan = lab.plan()
    (cell,) = cells_of(plan)
    compute(*cell.traces)
    jobs = [*cell.trainings, *cell.traces]

    def hold():
        for job in jobs:
            artifacts.set_aside(job.path, artifacts.HELD)

    hold()
    restore_held(plan)
    assert [job.path.exists() for job in jobs] == [True] * 4
    hold()
    compute(cell.trainings[0])
    restore_held(plan)
    assert [job.path.exists() for job in jobs] == [True, True, False, False]


@pytest.mark.parametrize(
    ("options", "named"),
    [
        (["--delete-all-output"], "--delete-all-output"),
        (["--summary"], "--summary"),
        (["--list-changes", "params"], "--list-changes"),
        (["--sdm", "conda"], "--sdm"),
    ],
)
def test_an_option_that_cannot_work_is_refused_by_name(finished, options, named):
    before = contents(finished)
    said = finished.genbounds("run", *options, ok=False)
    assert "does not work with" in said and named in said and "Traceback" not in said
    assert contents(finished) == before


STORAGE_PLUGIN = """
from snakemake_interface_storage_plugins.storage_object import StorageObjectRead, StorageObjectWrite
from snakemake_interface_storage_plugins.storage_provider import (
    StorageProviderBase, StorageQueryValidationResult,
)

class StorageProvider(StorageProviderBase):
    is_valid_query = classmethod(lambda cls, query: StorageQueryValidationResult(query, True))

class StorageObject(StorageObjectRead, StorageObjectWrite):
    pass

StorageProvider.__abstractmethods__ = frozenset()
"""


def test_a_storage_plugin_is_refused_by_name(lab):
    package = lab.folder / "plugins" / "snakemake_storage_plugin_shelf"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text(STORAGE_PLUGIN)
    paths = [str(package.parent), *lab.environment.get("PYTHONPATH", "").split(os.pathsep)]
    lab.environment["PYTHONPATH"] = os.pathsep.join(filter(None, paths))
    options = ["--default-storage-provider", "shelf", "--default-storage-prefix", "shelf://a"]
    said = lab.write(study()).genbounds("run", *options, ok=False)
    assert "does not work with" in said and "--default-storage-provider" in said
    assert "Traceback" not in said and not lab.artifacts()


def test_ctrl_c_while_the_jobs_server_starts_prints_no_traceback(finished):
    before = contents(finished)
    process = finished.start("tables", "--forcerun", "train", is_verbose=False)

    def has_server():
        children = psutil.Process(process.pid).children()
        return any("forkserver" in " ".join(child.cmdline()) for child in children)

    wait_for(has_server)
    time.sleep(0.5)
    os.killpg(process.pid, signal.SIGINT)
    assert process.wait(60)
    said = (finished.folder / "output.txt").read_text()
    assert "stopped" in said and "Traceback" not in said and "EOFError" not in said
    assert contents(finished) == before
