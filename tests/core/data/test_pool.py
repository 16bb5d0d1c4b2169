import re

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from genbounds.core.data.pool import Pool, assign
from genbounds.core.data.user_data import load_own
from genbounds.core.errors import InputError
from genbounds.core.settings.problem import Source
from genbounds.core.settings.training import Training
from genbounds.engine.config.user_files import UserFile
from lab import tiny_data

CPU = torch.device("cpu")


def own(path, function=""):
    return load_own(UserFile.at(path, function), Source())


def numbered(size=3000):
    """Each example is its own index, and the labels are in order."""
    x, y = np.arange(size, dtype=np.float32)[:, None], np.arange(size) * 10 // size
    return Pool(x, y, x, y)


def test_held_out_sets_are_shuffled_disjoint_and_whole():
    sets = numbered().held_out_sets(Training(dataset="x"), CPU)
    assert [len(y) for _, y in sets] == [990, 990, 1020]
    assert sorted(torch.cat([x for x, _ in sets]).flatten().tolist()) == list(range(3000))
    assert all(y.float().mean() == pytest.approx(4.5, abs=0.3) for _, y in sets)


def test_label_noise_redraws_uniformly_in_every_set():
    pool, settings = numbered(), Training(dataset="x", label_noise=0.5)
    for x, y in (pool.training(torch.arange(3000), settings, CPU), pool.held_out(settings, CPU)):
        assert (y != x[:, 0].long() // 300).float().mean() == pytest.approx(0.45, abs=0.03)


def test_pixels_are_normalised_per_channel():
    x = np.full((4, 2, 2, 3), [125, 186, 47], np.uint8)
    pool = Pool.of({"x_train": x, "y_train": np.arange(4), "x_test": x, "y_test": np.arange(4)}, "")
    pixel = pool.held_out(Training(dataset="cifar10"), CPU).x[0, :, 0, 0]
    assert pixel.tolist() == pytest.approx([-0.3 / 63, 63 / 62.1, -66.9 / 66.7], abs=1e-5)


@given(
    st.integers(0, 99), st.integers(2, 7), st.integers(100, 500), st.sampled_from([0.29, 0.5, 1])
)
def test_splits_are_disjoint_and_equal(seed, k, available, usage):
    settings = Training(dataset="x", seed=seed, splits=k, data_usage=usage)
    indices = torch.stack([assign(settings, available, split).train for split in range(k)])
    assert indices.shape[1] == available * round(100 * usage) // (100 * k)
    assert len(indices.unique()) == indices.numel()


def test_designs():
    def splits(**settings):
        return [assign(Training(dataset="x", splits=3, **settings), 60, i) for i in range(3)]

    a, b, _ = splits(design="individual", index=4)
    assert (a.train != b.train).nonzero().tolist() == [[4]]
    assert a.subject == a.train[4]
    assert len(a.train.unique()) == 20
    a, b, _ = splits(design="supersample")
    pairs = [torch.stack([s.train, s.unselected]).sort(0).values for s in (a, b)]
    assert torch.equal(*pairs)
    assert len(pairs[0].unique()) == 40
    assert 3 < (a.train != b.train).sum() < 17


def test_one_set_is_divided_and_keys_may_have_any_case(tmp_path):
    data = tiny_data()
    np.savez(tmp_path / "one.npz", X=data["x_train"] / 2, Y=data["y_train"][:, None].astype(float))
    pool = own(tmp_path / "one.npz")
    assert (len(pool.y_train), len(pool.y_test), pool.classes) == (90, 30, 3)
    assert (pool.shape, pool.x_train.dtype) == ((8, 8), np.float32)


def test_folder_of_images(tmp_path):
    for part in ("train", "test"):
        for shade, name in enumerate(["cat", "dog", ".ipynb_checkpoints"]):
            (tmp_path / part / name).mkdir(parents=True)
            for i in range(3):
                Image.new("L", (5, 4), 10 * shade + (part == "train")).save(
                    tmp_path / part / name / f"{i}.PNG"
                )
    (tmp_path / "train" / "cat" / "._0.png").write_bytes(b"not an image")
    pool = own(tmp_path)
    assert pool.shape == (3, 4, 5)
    assert pool.x_test[:, 0, 0, 0].tolist() == (10 * pool.y_test).tolist() == [0] * 3 + [10] * 3
    Image.new("L", (5, 5)).save(tmp_path / "test" / "dog" / "odd.png")
    with pytest.raises(InputError, match=r"odd\.png has the size"):
        own(tmp_path)


def test_function_that_returns_data_sets(tmp_path):
    (tmp_path / "mine.py").write_text(
        "import torch\n"
        "def load():\n"
        "    pair = torch.ones(8, 2), torch.arange(8) % 2\n"
        "    return torch.utils.data.TensorDataset(*pair), pair\n"
    )
    assert own(tmp_path / "mine.py", "load").x_train.shape == (8, 2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x_test": np.full((60, 8, 8), np.nan)}, "bad.npz (test) has NaN"),
        ({"y_train": np.zeros(119)}, "bad.npz (train) needs one label per example"),
        ({"y_train": np.full(120, -1)}, "has the label -1"),
        ({"y_train": np.array(["cat"] * 120)}, "must be a numeric pair"),
        ({"y_test": np.full(60, 3)}, "the test label 3 is out of range"),
        ({"y_train": np.arange(120) * 1000}, "119000, is out of range"),
        ({"x_test": np.zeros((60, 9, 9), np.uint8)}, "but test examples are"),
        ({"y_test": None}, "it has x_train, y_train, x_test"),
    ],
)
def test_mistakes_in_data_are_named(tmp_path, change, message):
    arrays = {name: array for name, array in (tiny_data() | change).items() if array is not None}
    np.savez(tmp_path / "bad.npz", **arrays)
    with pytest.raises(InputError, match=re.escape(message)):
        own(tmp_path / "bad.npz")
