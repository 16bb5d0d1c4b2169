"""A folder with tiny generated data and a study, run through Snakemake or stage by stage."""

import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import yaml

from genbounds import families
from genbounds.engine.config.study_files import merged_settings
from genbounds.engine.migrations import upgrade
from genbounds.engine.planning.plan import Plan
from genbounds.engine.running import checking
from genbounds.engine.stages import worker

ROOT = Path(__file__).parents[1]
EXAMPLE_FAMILY = ROOT / "examples" / "own_family" / "sharpness.py"
BASE = {"dataset": "tiny.npz", "width": 6, "splits": 2, "epochs": 4, "batch_size": 20, "lr": 0.05}


def tiny_data(side=8, train=120, test=60):
    """Three classes of noisy images, each around its own pattern."""
    rng = np.random.RandomState(0)
    patterns, y = rng.randint(64, 192, (3, side, side)), rng.randint(3, size=train + test)
    x = (patterns[y] + rng.normal(0, 80, (len(y), side, side))).clip(0, 255).astype(np.uint8)
    return {"x_train": x[:train], "y_train": y[:train], "x_test": x[train:], "y_test": y[train:]}


def study(sweeps=None, top=None, **base):
    experiment = {"base": BASE | base, "sweeps": sweeps or {}}
    return {"preset": "custom", "experiments": {"toy": experiment}, **(top or {})}


def family_study(**options):
    """A study of the example's family alone."""
    options = {"base": BASE, "batch_sizes": [20, 30], **options}
    families = {"sharpness": "sharpness.py:family"}
    return {"preset": "custom", "families": families, "sharpness": options}


def compute(*jobs):
    """Runs jobs and their missing inputs in this process."""
    for job in jobs:
        worker.complete(job, torch.device("cpu"))


def checked(plan):
    """The plan that a run would go by, once it has read the user's data and built their models."""
    with checking.CheckProcess() as checks:
        plan = checking.checked(plan, checks, upgrade.unrecorded_data(plan))
        return upgrade.record_reads(plan, checks)


def cells_of(plan):
    """The jobs of each cell of the study's experiments."""
    return plan.targets["tables"].contents.cells


class Lab:
    def __init__(self, folder, settings=None):
        self.folder, self.results = folder, folder / "results" / "custom"
        self.environment = dict(os.environ)
        folder.mkdir(parents=True, exist_ok=True)
        np.savez(folder / "tiny.npz", **tiny_data())
        self.write(settings or study())

    def write(self, settings):
        text = settings if isinstance(settings, str) else yaml.safe_dump(settings, sort_keys=False)
        (self.folder / "config.yaml").write_text(text, encoding="utf-8", newline="")
        return self

    def plan(self, **overrides):
        overrides = {"results_dir": self.folder / "results", **overrides}
        settings = merged_settings([self.folder / "config.yaml"], overrides)
        return Plan(settings, families.built_in(), [self.folder])

    def command(self, *arguments):
        return [sys.executable, "-m", "genbounds", *map(str, arguments)]

    def genbounds(self, *arguments, ok=True, **options):
        done = subprocess.run(
            self.command(*arguments),
            cwd=self.folder,
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=1200,
            **options,
        )
        assert ok is None or (done.returncode == 0) == ok, done.stdout[-6000:]
        return done.stdout

    def run(self, *arguments, **options):
        """With Snakemake's own output."""
        return self.genbounds("run", *arguments, "--cores", "2", "--verbose", **options)

    def start(self, *arguments, is_verbose=True):
        arguments += ("--verbose",) * is_verbose
        with (self.folder / "output.txt").open("a") as output:
            return subprocess.Popen(
                self.command("run", *arguments, "--cores", "2"),
                cwd=self.folder,
                env=self.environment,
                stdout=output,
                stderr=output,
                # As under a shell, so that it can be sent a Ctrl-C.
                process_group=0,
                preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            )

    def pending(self, *arguments):
        """How many jobs of each rule a dry run plans."""
        output = self.run(*arguments, "--dry-run", "--quiet", "rules")
        counts = {rule: int(n) for rule, n in re.findall(r"^(\w+) +(\d+)$", output, re.M)}
        assert counts or "Nothing to be done" in output, output
        return {rule: n for rule, n in counts.items() if rule not in ("all", "total")}

    def table(self, name="bounds.csv"):
        return pd.read_csv(self.results / name)

    def artifacts(self, rule="*"):
        return sorted((self.folder / "results" / "cache").glob(f"*/{rule}-*/*.safetensors"))
