import subprocess
import sys

import pytest

from lab import ROOT

pytestmark = pytest.mark.slow


def pip(*arguments):
    options = ["--no-deps", "--no-build-isolation", "--no-index"]
    subprocess.run([sys.executable, "-m", "pip", *arguments, *options], check=True)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_package_draws_the_demo_outside_the_checkout(lab, tmp_path, source):
    requirement = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        pip("wheel", ROOT, "--wheel-dir", tmp_path)
        (requirement,) = tmp_path.glob("*.whl")
    pip("install", requirement, "--target", tmp_path / "site")
    lab.environment["PYTHONPATH"] = str(tmp_path / "site")
    (lab.folder / "config.yaml").unlink()
    output = lab.genbounds("run", "--cores", "all", "--config", "preset=demo")
    assert str(tmp_path / "site" / "genbounds" / "_workflow" / "Snakefile") in output
    drawn = {path.stem for path in lab.folder.glob("results/demo/figures/*.png")}
    assert drawn >= {f"figure_c{number}" for number in (2, 3, 4, 5, 9)}
