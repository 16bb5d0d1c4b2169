import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from genbounds import load_cell
from lab import ROOT, cells_of, compute
from plots import saved_figures

pytestmark = pytest.mark.long


def copied(lab, name):
    shutil.copytree(ROOT / "examples" / name, lab.folder, dirs_exist_ok=True)
    return lab


def make_figures(lab, **changes):
    """Stage by stage, in this process."""
    plan = lab.plan(**changes)
    checks = plan.graph.preflights[cells_of(plan)[0].trainings[0].key]
    with saved_figures() as figures:
        for name in plan.targets["figures"].includes:
            compute(*checks, *plan.targets[name].reads, plan.reports[name])
    return figures


def test_snapshots_and_a_tracker(lab):
    base = {"source": "tiny.npz", "width": 6, "splits": 2, "epochs": 3, "snapshots": [1, 3]}
    figures = make_figures(copied(lab, "trackers"), experiments={"travel": {"base": base}})
    assert set(figures) == {"finding", "figure_travel_momentum", "figure_snapshots"}
    last = lab.table("snapshots.csv").query("epoch == 3").set_index("bound").value
    assert (last["path.length"].to_numpy() > last["path.distance"].to_numpy()).all()
    assert last["path.length"].nunique() == 3


def test_regression_on_a_csv(lab):
    subprocess.run(
        [sys.executable, "make_data.py"], cwd=copied(lab, "regression").folder, check=True
    )
    small = {"base": {"epochs": 20, "splits": 2}, "sweeps": {"size": {"n": [72], "seed": [0, 1]}}}
    make_figures(lab, experiments={"cars": small})
    assert lab.table("splits.csv").test_loss.max() < 0.5  # the mileage has a variance of about 1


def people():
    rng = np.random.RandomState(0)
    table = pd.DataFrame({"wealth": rng.lognormal(10, 0.3, 900), "job": rng.choice([*"abc"], 900)})
    is_rich = (table.wealth > 22_000) & (table.job != "a")
    return table.assign(income=np.where(is_rich, ">50K", "<=50K"))


def test_a_mixed_table(lab):
    study = (copied(lab, "table").folder / "config.yaml").read_text().partition("\n")[2]
    assert study in (ROOT / "docs/tutorials/table.md").read_text(encoding="utf-8")
    people().to_csv(lab.folder / "adult.csv")
    small = {"base": {"splits": 2, "epochs": 30}, "sweeps": {"n": [300]}}
    assert "figure_census_n" in make_figures(lab, experiments={"census": small})
    assert lab.table().test_accuracy.min() > 0.9


def test_the_commands_of_the_audit(lab):
    people().assign(sex=["Female", "Male"] * 450).to_csv(lab.folder / "adult.csv", index=False)
    subprocess.run([sys.executable, "predict.py"], cwd=copied(lab, "audit").folder, check=True)
    lines = (ROOT / "docs/tutorials/audit.md").read_text(encoding="utf-8").splitlines()
    commands = [shlex.split(line)[1:] for line in lines if re.match("genbounds [cv]er", line)]
    certified, verified = (lab.genbounds(*command) for command in commands)
    assert "- Female: at most" in certified and certified.splitlines()[0] in verified


def test_lora_on_a_text_file(lab, monkeypatch):
    """With a tiny random model, on random words."""
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast

    words = Tokenizer(models.WordLevel({str(word): word for word in range(50)}, "0"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    monkeypatch.chdir(copied(lab, "lora").folder)
    PreTrainedTokenizerFast(tokenizer_object=words).save_pretrained("tiny")
    shape = GPT2Config(vocab_size=50, n_embd=8, n_layer=1, n_head=1, n_positions=16)
    GPT2LMHeadModel(shape).save_pretrained("tiny")
    Path("text.txt").write_text(" ".join(map(str, torch.randint(50, (4000,)).tolist())))
    monkeypatch.setattr(sys, "argv", ["lora.py", "text.txt", "--model", "tiny", "--models", "2"])
    runpy.run_path("lora.py")
    bounds = pd.read_csv("bounds.csv").set_index("quantity")
    assert bounds.value["wang_mao_exact"] > bounds.measured["wang_mao_exact"]
    assert set(bounds.loss) == {"capped cross-entropy per token"} and Path("bounds.png").exists()


def test_a_pretrained_model_from_a_folder(lab, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    from transformers import ResNetConfig, ResNetForImageClassification

    shape = ResNetConfig(embedding_size=4, hidden_sizes=[8, 8], depths=[1, 2], num_labels=5)
    original = ResNetForImageClassification(shape)
    original.save_pretrained(lab.folder / "tiny_resnet")
    base = {"model_args": {"name": lab.folder / "tiny_resnet"}, "train_size": 40, "splits": 2}
    base |= {"heldout_size": 30, "epochs": 2, "snapshots": [2], "max_probes": 4}
    make_figures(copied(lab, "pretrained"), experiments={"resnet": {"base": base}})
    assert np.isfinite(lab.table().value).all()
    tuned = load_cell(lab.folder / "results", lab.table().cell_id[0]).models[0].model.state_dict()
    before = original.resnet.state_dict()
    changed = [name for name in before if not torch.equal(before[name], tuned[f"resnet.{name}"])]
    assert changed and all(name.startswith("encoder.stages.1.layers.1.") for name in changed)


@pytest.mark.slow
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


def test_gradient_boosting_on_a_table(lab, monkeypatch):
    monkeypatch.chdir(copied(lab, "boosting").folder)
    people().to_csv("people.csv", index=False)
    monkeypatch.setattr(sys, "argv", ["boosting.py", "people.csv", "income"])
    monkeypatch.setattr("joblib.cpu_count", lambda: 1)
    names = runpy.run_path("boosting.py")
    assert names["picked"].value < names["through"].value < 1
    assert (names["bounds"].value >= names["bounds"].measured).all()


def test_sam_against_sgd(lab):
    study = (copied(lab, "sam").folder / "config.yaml").read_text().partition("\n")[2]
    assert study in (ROOT / "docs/tutorials/sam.md").read_text(encoding="utf-8")
    base = {"source": "tiny.npz", "width": 6, "splits": 2, "epochs": 3}
    sweeps = {"main": {"batch_size": [25], "seed": [0, 1]}}
    plan = lab.plan(experiments={"optimisers": {"base": base, "sweeps": sweeps}})
    for name in plan.targets["contrasts"].includes:
        compute(*plan.targets[name].reads, plan.reports[name])
    table = lab.table("contrasts/flatness.csv")
    assert set(table.arm) == {"SGD", "Adam", "SAM"} and table.quantity.nunique() == 3
    assert (table.query("arm == 'SAM'").difference.abs() > 0).all()
