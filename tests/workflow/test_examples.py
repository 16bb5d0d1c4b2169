import re
import runpy
import shutil
import subprocess
import sys

from lab import ROOT


def test_own_model_data_and_bound(lab):
    shutil.copytree(ROOT / "examples" / "own_study", lab.folder, dirs_exist_ok=True)
    subprocess.run([sys.executable, "make_data.py"], cwd=lab.folder, check=True)
    lab.run("--config", "experiments={attention: {base: {splits: 2, train_size: 400}}}")
    table = lab.table().query("lam != lam").set_index(["bound", "model_args.size"])
    assert table.test_accuracy.min() > 0.6
    # The distance from the start includes the variance across models.
    assert (table.trajectory["distance"] > table.trajectory["neu_isotropic"] / 2**0.5).all()
    assert set(lab.table("splits.csv").trace_method) == {"hutchinson"}
    assert "distance" in (lab.results / "table_1.md").read_text()
    assert (lab.results / "figures" / "figure_attention_size.png").exists()


def test_readme_example(tmp_path):
    (code,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S)
    (tmp_path / "example.py").write_text(code)
    bounds = runpy.run_path(str(tmp_path / "example.py"))["bounds"].set_index("bound")
    assert bounds.value["wang_mao"] > bounds.value["omniscient"].iloc[-1] > 0
    assert bounds.converged.all()
