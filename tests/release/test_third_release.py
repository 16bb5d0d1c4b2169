"""What commit 33f549c stored with the user's functions opens, and follows later changes.

That commit wrote `functions.tar.gz` from `knobs.with_knobs`, less its logs. Never write it again.
"""

import tarfile
from pathlib import Path

import pandas as pd
import pytest

from knobs import turn

pytestmark = pytest.mark.long


@pytest.fixture
def released(lab):
    with tarfile.open(Path(__file__).with_name("functions.tar.gz")) as archive:
        archive.extractall(lab.folder, filter="data")
    return lab


def test_nothing_is_computed_again_until_something_changes(released):
    before = released.table()
    stored = {path: path.stat().st_mtime for path in released.artifacts()}
    released.run()
    assert {path: path.stat().st_mtime for path in released.artifacts()} == stored
    pd.testing.assert_series_equal(released.table().value, before.value)
    assert turn(released, momentum=0.5).pending()["train"] == 2
    assert turn(released).pending() == {}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "rule"),
    [({"seed": 1}, "train"), ({"activation": "Tanh"}, "train"), ({"factor": 2}, "user_bound")],
)
def test_a_result_that_no_longer_held_at_the_upgrade_is_computed_again(released, change, rule):
    assert rule in turn(released, **change).pending()


@pytest.mark.slow
def test_its_summaries_stand_for_their_cell(released):
    (released.results / "summaries").rename(released.folder / "theirs")
    arguments = ["--config", "summaries=theirs", "results_dir=empty"]
    assert "train" not in released.pending(*arguments)
