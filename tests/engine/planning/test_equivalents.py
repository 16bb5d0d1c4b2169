"""A change that cannot alter the weights trains nothing."""

import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from genbounds import load_training
from genbounds.core.errors import InputError
from genbounds.core.settings.training import Training
from lab import cells_of, checked, compute, study, tiny_data

SGLD = {"dataset": "tiny.npz", "width": 6, "n": 30, "steps": 2, "beta": 99, "runs": 1}


def trainings(lab):
    return [job for job in lab.plan().graph.jobs.values() if job.trains]


def are_trained(lab):
    return [job.path.exists() for job in trainings(lab)]


@pytest.mark.slow
def test_renamed_data_keeps_its_trainings_through_a_clean(lab):
    lab.write(study(top={"sgld": {"toy": SGLD}})).run("tables", "sgld")
    before = lab.table().value
    (lab.folder / "tiny.npz").rename(lab.folder / "renamed.npz")
    renamed = {"dataset": "renamed.npz"}
    lab.write(study(top={"sgld": {"toy": SGLD | renamed}}, **renamed))
    assert "rule train" not in lab.run("tables")
    assert lab.table().value.equals(before)
    lab.genbounds("clean", "--delete")
    assert are_trained(lab) == [True] * 3


def test_heldout_size_shares_weights_but_not_keys_or_data(lab):
    compute(*trainings(lab))
    cells = cells_of(lab.write(study({"heldout_size": [12, 30, 61]})).plan())
    firsts = [cell.trainings[0] for cell in cells]
    assert len({job.path for job in firsts}) == 1 and len({job.key for job in firsts}) == 4
    assert [len(load_training(job).held_out.y) for job in firsts[:3]] == [60, 12, 30]
    with pytest.raises(InputError, match="heldout_size: needs 61 examples"):
        load_training(firsts[3])


def test_a_sweep_of_heldout_size_trains_once(lab):
    pending = lab.write(study({"heldout_size": [12, 30]})).pending("tables")
    assert (pending["train"], pending["hessian_trace"]) == (2, 6)


@pytest.mark.parametrize("changes", [{"seed": 1}, {"epochs": 5}, {"normalise": False}])
def test_any_other_setting_trains(lab, changes):
    compute(*trainings(lab))
    assert not any(are_trained(lab.write(study(heldout_size=12, **changes))))


def test_the_name_of_a_known_data_set_decides_its_scaling(lab):
    compute(*trainings(lab.write(study(dataset="mnist", source="tiny.npz"))))
    assert not any(are_trained(lab.write(study(dataset="fashion_mnist", source="tiny.npz"))))
    assert not any(are_trained(lab.write(study())))


def test_in_a_folder_only_the_images_count(lab):
    data = tiny_data(train=40, test=0)
    for index, (image, label) in enumerate(zip(data["x_train"], data["y_train"], strict=True)):
        (lab.folder / "images" / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(lab.folder / "images" / str(label) / f"{index}.png")
    (lab.folder / "images" / "README.txt").write_text("first")
    compute(*trainings(lab.write(study(dataset="images"))))

    (lab.folder / "images" / "README.txt").write_text("second")
    (lab.folder / "images" / "0" / "Thumbs.db").write_bytes(b"\0")
    (lab.folder / "images" / "__MACOSX").mkdir()
    assert all(are_trained(lab))
    Image.fromarray(np.zeros((8, 8), np.uint8)).save(lab.folder / "images" / "0" / "new.png")
    assert not any(are_trained(lab))


def test_more_splits_at_a_fixed_n_train_only_the_new_ones(lab):
    compute(*trainings(lab.write(study(n=20, splits=3))))
    more = trainings(lab.write(study(n=20, splits=6)))
    assert [job.path.exists() for job in more] == [True] * 3 + [False] * 3
    kept = [job.read("state", "indices") for job in more[:3]]
    shutil.rmtree(lab.folder / "results")
    afresh = trainings(lab)[:3]
    compute(*afresh)
    np.testing.assert_equal([job.read("state", "indices") for job in afresh], kept)


def test_more_splits_of_the_same_data_are_other_trainings(lab):
    compute(*trainings(lab.write(study(splits=3))))
    assert not any(are_trained(lab.write(study(splits=6))))


def test_data_that_reads_the_same_trains_nothing(lab):
    def are_kept(table, label="y", **options):
        table.to_csv(lab.folder / "table.csv", index=False, **options)
        plan = checked(lab.write(study(dataset="table.csv", label=label, ignore="note")).plan())
        plan.lookup.save(plan.lookup.facts)
        return all(job.path.exists() for job in plan.graph.jobs.values() if job.trains)

    table = pd.DataFrame(np.random.default_rng(0).normal(size=(120, 3)), columns=[*"abc"])
    table = table.assign(y=(table.a > 0).astype(int), note="first")
    assert not are_kept(table)
    compute(*trainings(lab))
    assert are_kept(table.assign(note="second"), "Y", lineterminator="\r\n")
    assert not are_kept(table.assign(b=-table.b))


def test_an_npz_that_is_saved_again_trains_nothing(lab):
    compute(*trainings(lab))
    np.savez_compressed(lab.folder / "tiny.npz", **tiny_data())
    assert all(job.path.exists() for job in checked(lab.plan()).graph.jobs.values() if job.trains)


@pytest.mark.parametrize("base", [{"seed": 0}, {"width": 1}, {"model": "cnn", "width": None}])
def test_an_entry_with_an_experiment_uses_its_models(lab, base):
    entry = {"experiment": "toy", "methods": ["hold_out"]}
    lab.write(study(top={"seed": 5, "certificates": {"c": entry}}, **base))
    plan = checked(lab.plan())
    paths = {job.path for job in plan.graph.jobs.values() if job.trains}
    assert paths == {job.path for job in cells_of(plan)[0].trainings}


def test_an_entry_with_another_model_does_not_inherit_the_width(lab):
    entry = {"experiment": "toy", "methods": ["hold_out"], "base": {"model": "cnn"}}
    jobs = trainings(lab.write(study(top={"certificates": {"c": entry}}, n=30)))
    (width,) = {job.settings.width for job in jobs if job.settings.model == "cnn"}
    assert width == Training(model="cnn").width
