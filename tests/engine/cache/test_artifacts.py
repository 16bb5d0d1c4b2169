import math
import re

import numpy as np
import pytest
import safetensors.numpy

from genbounds.core.errors import InputError
from genbounds.core.system import atomic
from genbounds.engine.cache import artifacts
from genbounds.engine.console.progress import describe


def test_round_trip(tmp_path):
    matrix = np.arange(6.0).reshape(2, 3).T
    artifacts.write(tmp_path / "a", {"deep": [{"m": matrix, "0d": np.array(3)}], "x": math.inf})
    stored = artifacts.read(tmp_path / "a")
    assert np.array_equal(stored["deep"][0]["m"], matrix)
    assert stored["deep"][0]["0d"].shape == ()
    assert set(stored["packages"]) == {"genbounds", "torch", "numpy"}
    assert artifacts.read(tmp_path / "a", "x") == {"x": math.inf}


@pytest.mark.parametrize("kept", [0, 5, 100, -1])
def test_truncated_artifact_names_the_file_and_the_remedy(tmp_path, kept):
    path = tmp_path / "a"
    artifacts.write(path, {"x": np.zeros(100)})
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match=f"{re.escape(str(path))} is truncated.*delete it"):
        artifacts.read(path, "packages")


def test_no_flipped_bit_changes_what_is_read(tmp_path):
    path = tmp_path / "a"
    artifacts.write(path, {"state": {"w": np.arange(6.0).reshape(2, 3)}, "steps": 17})
    right = artifacts.read(path)
    whole = path.read_bytes()
    for position in range(len(whole)):
        damaged = bytearray(whole)
        damaged[position] ^= 1 << position % 8
        path.write_bytes(damaged)
        try:
            np.testing.assert_equal(artifacts.read(path), right)
        except InputError as error:
            assert str(path) in str(error)


def test_unknown_format_names_the_file_and_the_remedy(tmp_path):
    safetensors.numpy.save_file({}, tmp_path / "a", {"format": "99"})
    with pytest.raises(InputError, match=r"/a has format version 99.*upgrade"):
        artifacts.read(tmp_path / "a")


def test_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "a"
    path.write_text("old")
    with pytest.raises(InputError, match="No space left"), atomic(path) as temporary:
        temporary.write_text("ne")
        raise OSError(28, "No space left on device")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_progress_line():
    assert describe(1, 4, 600) == "25% of the work is done after 10 min; about 30 min left"
    assert describe(0, 4, 30) == "0% of the work is done after 30 s"
