import contextlib
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from genbounds.cli import main
from genbounds.core.curvature import gauss_newton, lanczos, probes
from genbounds.core.curvature.hessian import Hessian
from genbounds.core.curvature.risk import Risk
from genbounds.core.training.trainer import Trainer
from genbounds.doctor import checks, report, speed
from genbounds.doctor import report as fully
from genbounds.doctor.comparing import stage_checks
from genbounds.families.sgd.formulas import split
from second_device import second_device

WITHOUT_SNAKEMAKE = """
import sys
sys.modules["snakemake"] = None
from genbounds.cli import main
main(["doctor"])
"""


@pytest.mark.slow
def test_it_passes_and_projects_without_snakemake_or_data(tmp_path):
    command = [sys.executable, "-c", WITHOUT_SNAKEMAKE]
    output = subprocess.check_output(command, cwd=tmp_path, text=True)
    assert re.search(r"torch 2\.\d+", output)
    assert "Device: " in output and "None of the 31 checks failed" in output
    for preset in ("demo", "laptop", "workstation", "paper"):
        assert re.search(rf"{preset} +[\d.]+ (s|min|h) of", output)
    assert not list(tmp_path.iterdir())


@pytest.mark.long
def test_it_passes_on_the_simulated_device(capsys):
    with second_device():
        main(["doctor", "--device", "cuda:1", "--no-speeds"])
    assert "Device: cuda:1" in capsys.readouterr().out


def scaled(function, factor):
    return lambda *arguments, **options: factor * function(*arguments, **options)


def scaled_draws(probe, factor):
    return lambda *arguments: scaled(probe(*arguments), factor)


BREAKAGES = {
    "exact trace": (gauss_newton, "exact_per_example", scaled, 1.001),
    "trace by output probes": (probes, "output_probe", scaled_draws, 1.25),
    "Hessian product": (Hessian, "__call__", scaled, 1.001),
    "Lanczos solve": (lanczos.ShiftedSolutions, "vector", scaled, 1.001),
    "Theorem 2": (split, "information_factor", scaled, 1.1),
}


@pytest.mark.parametrize("name", BREAKAGES)
def test_it_fails_on_a_broken_estimator(monkeypatch, capsys, name):
    owner, attribute, wrapper, factor = BREAKAGES[name]
    monkeypatch.setattr(owner, attribute, wrapper(getattr(owner, attribute), factor))
    chosen = [one for one in checks.checks() if one.name in (name, "loss")]
    monkeypatch.setattr(report, "checks", lambda: chosen)
    with pytest.raises(SystemExit) as ended:
        main(["doctor", "--device", "cpu"])
    assert ended.value.code == 1
    assert re.findall(r"FAIL (.*?) +b?float", capsys.readouterr().out) == [name, name]


def test_a_device_that_is_not_there_is_named():
    with pytest.raises(SystemExit, match="cuda:99 is not available"):
        main(["doctor", "--device", "cuda:99"])


SMALL_CELL = ["width=0.05", "depth=0.5", "splits=2", "epochs=3", "batch_size=6", "max_probes=2"]


@pytest.fixture
def full(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    images = np.random.default_rng(0).integers(256, size=(48, 32, 32, 3), dtype=np.uint8)
    np.savez("images.npz", x=images, y=np.arange(48) % 3)
    cell = [*SMALL_CELL, "max_iterations=2", "noise_draws=1", "precision=float32"]
    return ["doctor", "--full", "--images", "images.npz", "--cell", *cell]


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_the_full_one_ends_with_a_summary_that_merges(full, device, monkeypatch):
    monkeypatch.setitem(sys.modules, "snakemake", None)
    monkeypatch.setitem(speed.EXAMPLES, "cuda", 16)
    with second_device() if device == "cuda" else contextlib.nullcontext():
        main([*full, "--device", device])
    said = Path("doctor/report.txt").read_text()
    assert "FAIL" not in said and "Finished" in said and said.count("PyHessian: ") == 2
    for stage in ("train", "bound", "langevin", "pick_to_learn", "compression"):
        assert f"ok   the stage {stage} " in said
    main(["merge", "doctor/paper", "-o", "merged"])
    assert set(pd.read_csv("merged/bounds.csv").width) == {0.05}


def test_the_full_one_keeps_to_its_time_and_goes_on(full, monkeypatch, capsys):
    """The time runs out in the first training's third epoch."""
    calls = []

    def counted(device):
        calls.append("check")
        return 0

    def advance(self, epoch, original=Trainer.advance):
        calls.append(epoch)
        if epoch == 2:
            signal.raise_signal(signal.SIGTERM)
        return original(self, epoch)

    monkeypatch.setattr(fully, "checks", lambda: [checks.Check("counted", "float32", 1, counted)])
    monkeypatch.setattr(fully, "stage_checks", lambda *_: [])
    monkeypatch.setattr(speed, "benchmarks", lambda *_: ["  timed"])
    monkeypatch.setattr(Trainer, "advance", advance)
    for _ in range(2):
        with pytest.raises(SystemExit, match=str(fully.UNFINISHED)):
            main([*full, "--device", "cpu"])
        assert "Stopped at the time limit, with 1 of" in capsys.readouterr().out
    assert calls == ["check", 0, 1, 2, 2]
    assert "ok   counted" in Path("doctor/report.txt").read_text()


def test_the_timer_stops_work_that_has_no_checkpoint():
    with pytest.raises(fully.TimeIsUp), fully._stopped_after(0.01):
        for _ in range(60_000):
            time.sleep(0.001)


def test_a_stage_that_differs_on_the_device_fails(tmp_path, monkeypatch):
    def loss_of(self, original=Risk.losses):
        return original(self) * (1.01 if self.network.device.type == "cuda" else 1)

    monkeypatch.setattr(Risk, "losses", loss_of)
    card = torch.device("cuda")
    with second_device():
        found = {one.name: one for one in stage_checks(tmp_path, card)}
        assert (
            found["the stage train"].error(card) <= 1 < found["the stage hessian_trace"].error(card)
        )
