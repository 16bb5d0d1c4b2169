"""Image folders and arrays as people lay them out."""

import re

import numpy as np
import pytest
import torch
from PIL import Image

from genbounds.core.data.user_data import load_own
from genbounds.core.errors import InputError
from genbounds.core.settings.problem import Source
from genbounds.core.settings.training import Training
from genbounds.engine.config.user_files import UserFile
from lab import study, tiny_data


def read(path):
    remarks = []
    return load_own(UserFile.at(path), Source(repeats="keep"), remarks.append), " ".join(remarks)


def fill(root, *parts, classes=("cat", "dog"), count=4):
    """Each class has its shade, and each image of it a slightly different one."""
    for part in parts:
        for label, name in enumerate(classes):
            (root / part / name).mkdir(parents=True)
            for i in range(count):
                Image.new("L", (5, 4), 100 * label + i).save(root / part / name / f"{i}.png")
    return root


def inputs(pool):
    every = torch.arange(len(pool.y_train))
    return pool.training(every, Training(dataset="own"), torch.device("cpu")).x


@pytest.mark.parametrize(
    "parts",
    [
        ("train", "val"),
        ("Train", "TEST"),
        ("training", "validation"),
        ("seg_train", "seg_test"),
        ("archive/train", "archive/valid"),
        ("train", "val", "test", "__MACOSX/train"),
    ],
    ids=str,
)
def test_the_usual_names_are_parts(tmp_path, parts):
    pool, remarks = read(fill(tmp_path, *parts))
    assert pool.y_train.tolist() == pool.y_test.tolist() == [0] * 4 + [1] * 4
    assert pool.x_train[:, 0, 0, 0].tolist() == [0, 1, 2, 3, 100, 101, 102, 103]
    assert "the classes are cat, dog" in remarks
    assert ("not read: val/" in remarks) == (len(parts) > 2)


@pytest.mark.parametrize("part", [".", "train"])
def test_a_train_can_be_a_class_and_litter_is_none(tmp_path, part):
    fill(tmp_path, part, classes=("__MACOSX", "car", "test", "train"))
    pool, _ = read(tmp_path)
    assert (pool.classes, len(pool.y_train), len(pool.y_test)) == (3, 9, 3)


def test_every_image_is_read_and_every_other_file_is_named(tmp_path):
    fill(tmp_path, "train", "test")
    Image.new("L", (5, 4), 77).save(tmp_path / "train" / "cat" / "9.GIF")
    (tmp_path / "train" / "dog" / "Thumbs.db").write_text("")
    pool, remarks = read(tmp_path)
    assert pool.x_train[4, 0, 0, 0] == 77
    assert "train/dog/Thumbs.db" in remarks


def test_sixteen_bits_keep_their_range_and_their_depth(tmp_path):
    shallow, _ = read(fill(tmp_path / "8", "train", "test"))
    for path in fill(tmp_path / "16", "train", "test").glob("train/*/*.png"):
        Image.fromarray(np.asarray(Image.open(path)).astype(np.uint16) * 257 + 1).save(path)
    deep, _ = read(tmp_path / "16")
    assert (inputs(deep) - inputs(shallow)).numpy() == pytest.approx(4 / 65535, rel=0.01)


@pytest.mark.parametrize(
    ("prepare", "message"),
    [
        (lambda root: fill(root, "fold_a", "fold_b"), "its classes are unclear"),
        (lambda root: fill(root, "test", "val"), "should have one train/"),
        (lambda root: fill(root, ".", classes=["cat"]), "at least two classes"),
        (lambda root: fill(fill(root, "train"), "val", classes="ab"), "the same class folders"),
        (lambda root: (fill(root, ".") / "empty").mkdir(), "empty holds no image"),
        (lambda root: (fill(root, ".") / "cat" / "5.jpg").write_text("?"), "5.jpg cannot be read"),
        (
            lambda root: Image.new("F", (5, 4)).save(fill(root, ".") / "cat" / "5.tif"),
            "5.tif has pixels with no known range",
        ),
    ],
    ids=range(7),
)
def test_an_unclear_folder_is_refused(tmp_path, prepare, message):
    prepare(tmp_path)
    with pytest.raises(InputError, match=re.escape(message)):
        read(tmp_path)


@pytest.mark.parametrize("labels", [[1, 2, 3], [4, 7, 9]], ids=str)
def test_labels_are_numbered_from_zero(tmp_path, labels):
    data = tiny_data()
    named = {name: np.array(labels)[data[name]] for name in ("y_train", "y_test")}
    np.savez(tmp_path / "data.npz", **data | named)
    pool, remarks = read(tmp_path / "data.npz")
    assert (pool.classes, pool.y_test.tolist()) == (3, data["y_test"].tolist())
    assert f"its 3 labels, from {labels[0]} to {labels[-1]}" in remarks


@pytest.mark.parametrize("dtype", [np.uint8, np.float32, np.float64, np.int64])
@pytest.mark.parametrize("side", [4, 32])
@pytest.mark.parametrize("axes", [(0, 1, 2, 3), (0, 2, 3, 1)], ids=["first", "last"])
def test_channels_come_first_however_they_are_stored(tmp_path, dtype, side, axes):
    x = np.random.default_rng(0).integers(256, size=(4, 3, side, side)).astype(dtype)
    stored = x.transpose(axes)
    np.savez(tmp_path / "a.npz", x_train=stored, y_train=[0, 1] * 2, x_test=stored, y_test=[0] * 4)
    assert np.array_equal(read(tmp_path / "a.npz")[0].x_train, x)


@pytest.mark.slow
def test_each_run_says_what_was_read(lab):
    line = "tiny.npz: 120 training and 60 held-out examples, 3 classes, shape 1×8×8, pixels from 0"
    for rate in (0.05, 0.02):
        assert lab.write(study(lr=rate)).run("cell", "--until", "train").count(line) == 1


@pytest.mark.parametrize("ink", [0, 255])
@pytest.mark.parametrize("mode", ["RGBA", "LA"])
def test_a_drawing_on_a_transparent_ground_can_be_seen(tmp_path, ink, mode):
    drawing = np.full((4, 5, len(mode)), ink, np.uint8)
    drawing[..., -1] = 255 * np.eye(4, 5)
    Image.fromarray(drawing).save(fill(tmp_path, "train", "test") / "train/cat/0.png")
    assert (read(tmp_path)[0].x_train[0] == np.where(np.eye(4, 5), ink, 255 - ink)).all()


def test_a_photograph_is_turned_as_its_camera_says(tmp_path):
    upright = np.zeros((4, 5), np.uint8)
    upright[:2] = 255
    exif = Image.Exif()
    exif[0x0112] = 6  # the orientation: turn it clockwise
    path = fill(tmp_path, "train", "test") / "train/cat/00.jpg"
    Image.fromarray(np.rot90(upright)).save(path, exif=exif, quality=100)
    np.testing.assert_allclose(read(tmp_path)[0].x_train[1, 0], upright, atol=3)
