"""Whatever has happened to a study, a run gives the tables that an empty cache would give."""

import os
import random
import shutil
import time

import pandas as pd
import psutil
import pytest

from genbounds.families.sgd.figures.tables import bounds_table
from genbounds.families.sgd.summaries.merging import merge
from knobs import BASE, FUNCTIONS, TOP, turn, with_knobs
from lab import Lab, study

TURNS = [
    {"seed": 1},
    {"activation": "Tanh"},
    {"dropout": 0.3},
    {"momentum": 0.5},
    {"smoothing": 0.1},
    {"factor": 2},
    {"late_factor": 2},
]
EDITS = [{"lr": 0.02}, {"loss_cap": 2}, {"epochs": 5}, {"heldout_size": 48}]
REFUSALS = {
    "gives something new each time": ('default_rng(knob("seed"))', "default_rng()"),
    "AttributeError": ("nn.Dropout", "nn.Dropuot"),
}


class History:
    def __init__(self, lab, seed):
        self.lab = with_knobs(lab)
        self.rng = random.Random(seed)
        self.knobs, self.settings, self.refusal = {}, {}, ""
        self.variables = {}

    def write(self, lab):
        turn(with_knobs(lab), **self.knobs).write(study(top=TOP, **BASE | self.settings))
        text = FUNCTIONS.replace(*REFUSALS[self.refusal]) if self.refusal else FUNCTIONS
        (lab.folder / "mine.py").write_text(text)
        lab.environment = os.environ | self.variables
        return lab

    def toggle(self, state, choices):
        ((name, value),) = self.rng.choice(choices).items()
        if state.pop(name, None) is None:
            state[name] = value
        self.write(self.lab)
        return name

    def turn_a_knob(self):
        return self.toggle(self.knobs, TURNS)

    def set_a_variable(self):
        return self.toggle(self.variables, [{"LATE_FACTOR": "3"}])

    def edit_the_study(self):
        return self.toggle(self.settings, EDITS)

    def break_the_code(self):
        self.refusal = self.rng.choice(list(REFUSALS))
        self.write(self.lab)

    def some_file(self):
        files = [path for path in self.lab.folder.glob("results/**/*") if path.is_file()]
        newest = sorted(files, key=lambda path: path.stat().st_mtime)[-60:]
        return self.rng.choice(sorted(path for path in newest if path.suffix != ".log"))

    def delete(self):
        path = self.some_file()
        if self.rng.random() < 0.3:
            shutil.rmtree(path := path.parent)
        else:
            path.unlink()
        return path

    def damage(self):
        path = self.some_file()
        contents = bytearray(path.read_bytes() or b"\0")
        place = self.rng.randrange(len(contents))
        contents[place] ^= 1 << self.rng.randrange(8)
        path.write_bytes(contents if self.rng.random() < 0.5 else contents[:place])
        return path

    def kill_a_run(self):
        self.turn_a_knob()
        enough = len(self.lab.artifacts()) + self.rng.randint(1, 8)
        process = self.lab.start()
        while len(self.lab.artifacts()) < enough and process.poll() is None:
            time.sleep(0.01)
        if process.poll() is None:
            family = psutil.Process(process.pid).children(recursive=True)
            process.kill()
            process.wait()
            psutil.wait_procs(family, timeout=5)

    def clean(self):
        return self.lab.genbounds("clean", "--delete", "--all", ok=None)


ACTIONS = ["turn_a_knob", "edit_the_study", "delete", "damage", "kill_a_run"] * 2
ACTIONS += ["break_the_code", "clean", "set_a_variable"]


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "rounds"), [(0, 1), (1, 3), (2, 3), (3, 3), (4, 3)])
def test_any_history_gives_fresh_tables_or_a_reason(lab, tmp_path, seed, rounds):
    history = History(lab, seed)
    lab.genbounds("run")
    for index in range(rounds):
        for action in history.rng.sample(ACTIONS, 4):
            print(action, getattr(history, action)())
        if history.refusal:
            assert history.refusal in lab.genbounds("run", ok=False)
            history.refusal = ""
        history.write(lab).genbounds("run")
        fresh = history.write(Lab(tmp_path / f"fresh {index}"))
        fresh.genbounds("run")
        for name in ("bounds.csv", "splits.csv", "noise.csv"):
            # A cell's id ends in its key, which also tells it from the cell's earlier results.
            tables = (one.table(name).drop(columns="cell_id") for one in (lab, fresh))
            pd.testing.assert_frame_equal(*tables)
        merged = bounds_table(merge([lab.results]).results)
        assert merged.value.tolist() == pytest.approx(fresh.table().value.tolist())
