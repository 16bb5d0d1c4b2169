"""`genbounds.run`, and the example notebook in a fresh kernel."""

import sys
from pathlib import Path

import nbclient
import nbformat
import numpy as np
import pytest

import genbounds
from genbounds import InputError
from lab import BASE, ROOT

pytestmark = pytest.mark.long


def test_the_example_notebook_shows_bars_sentences_and_figures(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=":")
    notebook = nbformat.read(ROOT / "examples" / "notebook" / "tour.ipynb", 4)
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    shown = [output.data for output in outputs if "data" in output]
    assert sum("image/png" in data for data in shown) == 2
    assert any("**With probability at least 95%" in data.get("text/markdown", "") for data in shown)
    assert any("Running the study: 100%|" in output.get("text", "") for output in outputs)
    assert not [output.text for output in outputs if output.get("name") == "stderr"]


def test_a_dictionary_stands_alone_and_shares_the_cache(lab, capsys):
    (lab.folder / "config.yaml").write_text("preset: custom\nlambdas: [7]\nseed: 5")
    base = BASE | {"dataset": Path("tiny.npz"), "epochs": np.int64(1)}
    study = {"experiments": {"toy": {"base": base}}, "lambdas": np.array([1e3])}
    first = genbounds.run(study, folder=lab.folder)
    assert set(first.table("bounds").seed) == {0} and "of which 2 train" in capsys.readouterr().out
    with pytest.raises(InputError, match=r"no table 'bonds' \(did you mean 'bounds'"):
        first.table("bonds")
    with pytest.raises(InputError, match="no figure 'noise'"):
        first.figure("noise")
    again = genbounds.run(study, "tables", folder=lab.folder)
    assert again == first and "Nothing to be done" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("study", "targets", "message"),
    [
        ({"experiments": {"a": {"base": {"epoch": 1, "widht": 2}}}}, ["tables"], "did you mean"),
        (
            {"experiments": {"a": {"base": BASE | {"dataset": "broken.npz"}}}},
            ["tables"],
            "prepare failed",
        ),
        ({"experiments": {"a": {"base": {"model": print}}}}, ["tables"], "file.py:function"),
        ("config.yaml", ["--delete-all-output"], "targets"),
        ("absent.yaml", ["tables"], "there is no file"),
    ],
)
def test_errors_arrive_as_exceptions(lab, study, targets, message):
    (lab.folder / "broken.npz").write_text("no archive")
    with pytest.raises(InputError, match=message):
        genbounds.run(study, targets, folder=lab.folder)
