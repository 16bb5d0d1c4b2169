"""What a user may declare of a certificate's data and start: repeats, groups and pretraining."""

import numpy as np
import pandas as pd
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from genbounds.core.errors import InputError
from random_labels import (
    DATA,
    FRESH,
    METHODS,
    SEEN,
    TRUE_ERROR,
    certified_in_a_study,
    easy,
    from_a_memoriser,
    network,
    noise,
    repeated,
)


def test_the_groups_are_needed():
    assert METHODS["pac_bayes"](network(), repeated(jitter=0.01)).value < TRUE_ERROR


def test_a_start_that_was_trained_on_other_data_is_taken_once_declared():
    start = METHODS["pick_to_learn"](network(), easy(1000)).model
    data = easy(1000)
    with pytest.raises(InputError, match="pretrained=True"):
        METHODS["pac_bayes"](start, data)
    certificate = METHODS["pac_bayes"](start, data, pretrained=True)
    assert certificate.value < 0.3
    assert "pretrained only on unrelated data" in str(certificate)
    assert all(
        one in str(certificate) and one in repr(certificate) for one in certificate.assumptions
    )


def test_declarations_in_a_study_run_no_job_again(lab):
    base = from_a_memoriser(lab.folder, noise(100, seed=2), FRESH)
    plain = certified_in_a_study(lab, base)
    trained = {
        path: path.stat().st_mtime_ns for path in lab.artifacts() if "check" not in str(path)
    }
    declared = certified_in_a_study(lab, base | {"repeats": "keep"}, pretrained=True)
    assert {path: path.stat().st_mtime_ns for path in trained} == trained
    assert len(lab.artifacts()) - len(lab.artifacts("preflight")) == len(trained)
    assert declared.certificate.equals(plain.certificate)
    assert declared.assumptions.str.contains("pretrained only on unrelated data").all()


@pytest.mark.parametrize("levels", [2, 4, 12])
def test_data_of_few_values_is_certified_once_its_repeats_are_declared(levels):
    def draw():
        x = torch.randint(levels, (1000, 3))
        return x.float(), (x[:, 0] >= levels / 2).long()

    data = draw()
    with pytest.raises(InputError, match='repeats="keep"'):
        METHODS["pick_to_learn"](nn.Linear(3, 2), data)
    certified = METHODS["pick_to_learn"](nn.Linear(3, 2), data, repeats="keep")
    assert certified.counts["certified_on"] == 1000
    assert METHODS["hold_out"](certified.model, draw(), repeats="keep").counts["errors"] < 500
    with pytest.raises(InputError, match=SEEN):
        METHODS["hold_out"](certified.model, data, repeats="keep")


def test_the_compression_set_of_groups_gives_the_same_model():
    x, y = easy(300)
    groups = np.array([f"patient {number % 97}" for number in range(300)])
    start = network()
    whole = METHODS["pick_to_learn"](start, (x, y), groups=groups)
    rows = whole.compression_set[torch.randperm(len(whole.compression_set))]
    assert whole.counts["certified_on"] == 97 > len(set(groups[rows])) == whole.counts["k"]
    again = METHODS["pick_to_learn"](start, (x[rows], y[rows]), groups=list(groups[rows]))
    assert all(map(torch.equal, again.model.parameters(), whole.model.parameters()))


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (DATA, {"groups": range(399)}, "one label for each of the 400"),
        (DATA, {"groups": [None, *range(399)]}, "example 0 has no value"),
        (DATA, {"repeats": "ignore"}, "repeats"),
        (DATA, {"groups": "patient"}, "not the name of a column"),
        ((pd.DataFrame(DATA[0].numpy()), DATA[1]), {}, "to_numpy"),
        (DataLoader(TensorDataset(*DATA), 50, True), {"groups": range(400)}, "shuffles"),
    ],
)
def test_mistaken_declarations_are_named(data, options, message):
    with pytest.raises(InputError, match=message):
        METHODS["hold_out"](network(), data, **options)
