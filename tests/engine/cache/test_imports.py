"""An edit of any local module that the user's code runs reaches the keys."""

import sys

import pytest

from genbounds.core.errors import InputError
from genbounds.engine.config.user_files import Finder
from lab import cells_of, compute, study

BUILD = """
from torch import nn
def build(shape, classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, size()), nn.ReLU(), nn.Linear(size(), classes))
"""
LIBRARY = "str(Path(__file__).parents[1] / 'library')"
VISIBLE = {
    "beside it": ("models/layers.py", "from layers import size"),
    "by its package": ("models/layers.py", "from models.layers import size"),
    "at the root": ("layers.py", "from layers import size"),
    "without __init__": ("models/parts/sizes.py", "import parts.sizes\nsize = parts.sizes.size"),
}
HIDDEN = {
    "sys.path": ("library/layers.py", f"sys.path.append({LIBRARY})\nfrom layers import size"),
    "importlib": ("models/layers.py", "size = lambda: importlib.import_module('layers').size()"),
    "runpy": ("library/layers.py", f"size = runpy.run_path({LIBRARY} + '/layers.py')['size']"),
}


@pytest.fixture(autouse=True)
def forgotten_modules(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for name in ("layers", "models", "models.layers", "parts", "parts.sizes"):
        sys.modules.pop(name, None)


def arrange(lab, helper, importing, code=BUILD):
    header = "import importlib, runpy, sys\nfrom pathlib import Path\n"
    for name, text in {"models/net.py": header + importing + code, helper: ""}.items():
        (lab.folder / name).parent.mkdir(parents=True, exist_ok=True)
        (lab.folder / name).write_text(text)
    lab.write(study(model="models/net.py:build", width=None))
    return lambda size: (lab.folder / helper).write_text(f"def size(): return {size}")


def training(lab):
    return cells_of(lab.plan())[0].trainings[0]


@pytest.mark.parametrize("how", VISIBLE)
def test_an_edit_trains_again_and_undoing_it_does_not(lab, how):
    set_size = arrange(lab, *VISIBLE[how])
    set_size(3)
    first = training(lab)
    compute(first)
    assert training(lab).path == first.path
    set_size(4)
    assert not training(lab).path.exists()
    set_size(3)
    assert training(lab).path == first.path


FAMILY = """
from genbounds import Family, Settings, Stage, Target
def run(job, device):
    job.write(size=size())
STAGE = Stage("measure", Settings, run)
def plan(planner, settings):
    return [Target("sizes", planner.jobs(STAGE, settings, parts=[0, 1]))]
family = Family(Settings, plan, [STAGE])
"""


def family_jobs(lab):
    return lab.plan().targets["sizes"].reads


def arrange_family(lab, how):
    set_size = arrange(lab, *HIDDEN[how], code=FAMILY)
    lab.write({"preset": "custom", "families": {"mine": "models/net.py:family"}})
    return set_size


@pytest.mark.parametrize("how", HIDDEN)
def test_a_familys_keys_follow_a_module_that_only_its_job_saw(lab, how):
    set_size = arrange_family(lab, how)
    set_size(3)
    first, _ = family_jobs(lab)
    lab.run("sizes")  # in this process, planning has already run the family's imports
    assert family_jobs(lab)[0].path == first.path
    set_size(4)
    assert not family_jobs(lab)[0].path.exists()
    set_size(3)
    assert family_jobs(lab)[0].path == first.path


@pytest.mark.parametrize("how", HIDDEN)
def test_a_training_follows_a_module_that_only_its_job_saw(lab, how):
    set_size = arrange(lab, *HIDDEN[how])
    set_size(3)
    compute(training(lab))
    assert training(lab).path.exists()
    set_size(4)
    assert not training(lab).path.exists()


def test_a_family_follows_a_data_file_whose_path_is_a_setting(lab):
    code = FAMILY.replace("size()", "int(Path(job.settings.path).read_text())").replace(
        "STAGE = ", "class Settings(Settings):\n    path: str\nSTAGE = ", 1
    )
    arrange(lab, "size.txt", "", code)
    path = lab.folder / "size.txt"
    families = {"mine": "models/net.py:family"}
    lab.write({"preset": "custom", "families": families, "mine": {"path": str(path)}})
    path.write_text("3")
    compute(*family_jobs(lab))
    assert family_jobs(lab)[0].path.exists()
    path.write_text("4")
    assert not family_jobs(lab)[0].path.exists()


def test_an_edit_during_the_run_is_refused(lab):
    set_size = arrange_family(lab, "importlib")
    set_size(3)
    first, second = family_jobs(lab)
    compute(first)
    set_size(44)
    del sys.modules["layers"]
    with pytest.raises(InputError, match=r"layers.py changed after this run began"):
        compute(second)


@pytest.mark.slow
def test_a_model_follows_an_installed_package_and_a_new_cap_meets_no_old_weights(lab):
    set_size = arrange(lab, "site/layers.py", "from layers import size")
    lab.environment["PYTHONPATH"] = str(lab.folder / "site")
    set_size(3)
    lab.run("tables")
    assert "Nothing to be done" in lab.run("tables")
    set_size(44)
    output = lab.genbounds("run", "cell", "--config", "cell={loss_cap: 2}")
    assert "site/layers.py has changed" in output and "of which 2 train" in output


def test_the_first_releases_key_that_left_a_module_out_stays(lab, monkeypatch):
    arrange(lab, *VISIBLE["at the root"])(3)
    with monkeypatch.context() as as_released:
        as_released.syspath_prepend(lab.folder)
        as_released.setattr(
            "genbounds.engine.config.user_files.Finder.__init__", looking_only_beside()
        )
        as_released.setattr(
            "genbounds.engine.cache.job._file_fields", lambda f: {"digest": f.digest}
        )
        released = training(lab)
        compute(released)
    assert training(lab).path == released.path


def looking_only_beside():
    original = Finder.__init__
    return lambda self, folders, *ignored: original(self, folders)
