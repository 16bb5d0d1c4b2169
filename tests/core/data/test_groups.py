"""Related examples in a study's own data."""

import numpy as np
import pandas as pd
import pytest
import torch

from genbounds import load_cell
from genbounds.core.data.user_data import load_own
from genbounds.core.errors import InputError
from genbounds.core.settings.problem import Source
from genbounds.core.training.steps import DenseStep
from genbounds.engine.config.user_files import UserFile
from lab import cells_of, compute, study

PATIENTS = np.random.RandomState(0).randint(120, size=500)
X = np.stack([PATIENTS / 100, np.arange(500) / 500], 1).astype(np.float32)
Y = PATIENTS % 3
FUNCTION = """
import numpy as np

def load():
    stored = np.load(__file__.replace("data.py", "data.npz"))
    whole = {"x": stored["x"], "labels": stored["y"], "patient": stored["patient"]}
    is_test = stored["patient"] < 30
    return [{name: part[rows] for name, part in whole.items()} for rows in (~is_test, is_test)]
"""


def patients_of(x):
    return (100 * np.asarray(x)[:, 0]).round().astype(int).tolist()


def table(folder, patients=PATIENTS, name="data.csv"):
    pd.DataFrame(X).assign(Patient=patients, y=Y).to_csv(folder / name, index=False)
    return UserFile.at(folder / name)


def test_no_split_parts_a_group_and_training_sees_every_member(lab, monkeypatch):
    table(lab.folder)
    settings = study(dataset="data.csv", label="y", groups="patient", splits=3, epochs=80)
    (jobs,) = cells_of(lab.write(settings).plan())
    seen = []

    def step(self, x, *others, original=DenseStep.__call__):
        seen[-1].update(map(tuple, x.tolist()))
        return original(self, x, *others)

    monkeypatch.setattr(DenseStep, "__call__", step)
    for training in jobs.trainings:
        seen.append(set())
        compute(training)
    compute(*jobs.traces)
    cell = load_cell(lab.folder / "results", jobs.cell_id)
    sets = [patients_of(x) for x, _ in (*cell.train_sets, cell.validation, cell.probe, cell.test)]
    everyone = [patient for patients in sets for patient in patients]
    assert len(everyone) == len(set(everyone)) > 110 and cell.n == len(sets[0])
    for patients, rows in zip(sets, seen, strict=False):
        assert rows == set(map(tuple, X[np.isin(PATIENTS, patients)].tolist()))


def test_every_kind_of_file_gives_the_same_groups(tmp_path):
    np.savez(tmp_path / "data.npz", x=X, y=Y, Patient=PATIENTS)
    right = vars(load_own(UserFile.at(tmp_path / "data.npz"), Source(groups="patient")))
    mixed = [f"{patient}.0" if row % 2 else str(patient) for row, patient in enumerate(PATIENTS)]
    for patients in (PATIENTS, mixed):
        found = load_own(table(tmp_path, patients), Source(label="y", groups="PATIENT"))
        np.testing.assert_equal(vars(found), right)
    (tmp_path / "data.py").write_text(FUNCTION.replace('stored["patient"]', 'stored["Patient"]'))
    pool = load_own(
        UserFile.at(tmp_path / "data.py", "load"), Source(groups="patient", classes=[0, 2])
    )
    assert sorted(patients_of(pool.x_test)) == sorted(set(PATIENTS[(PATIENTS < 30) & (Y != 1)]))
    assert torch.tensor(pool.grouped["sizes"]).sum() == ((PATIENTS >= 30) & (Y != 1)).sum()


@pytest.mark.parametrize(
    ("patients", "groups", "message"),
    [
        (PATIENTS, "patinet", "groups: .* has no column 'patinet'; did you mean 'patient'"),
        ([None, *PATIENTS[1:]], "patient", "row 2, column Patient: the value is missing"),
        (0, "patient", "there are only 1"),
    ],
)
def test_mistakes_are_named(tmp_path, patients, groups, message):
    with pytest.raises(InputError, match=message):
        load_own(table(tmp_path, patients), Source(label="y", groups=groups))
