"""A result is reused if all that its job has read is still the same, and only then."""

import dataclasses
import shutil

import numpy as np
import pytest

from genbounds import load_cell
from genbounds.core.errors import InputError
from genbounds.engine.cache.job import with_ancestors
from genbounds.engine.running import checking
from genbounds.engine.running.checking import CheckProcess
from knobs import BASE, FUNCTIONS, TOP, turn, with_knobs
from lab import Lab, cells_of, checked, compute, study

pytestmark = pytest.mark.long


@pytest.fixture(scope="module", autouse=True)
def one_start_of_torch():
    with CheckProcess() as process, pytest.MonkeyPatch.context() as patch:
        patch.setattr(checking, "CheckProcess", lambda: Shared(process))
        yield


class Shared:
    def __init__(self, process):
        self.process = process

    def __enter__(self):
        return self.process

    def __exit__(self, *error):
        pass


def begun(lab, **overrides):
    plan = checked(lab.plan(**overrides))
    plan.lookup.save(plan.lookup.facts)
    return plan


def finished(plan):
    compute(*plan.targets["tables"].reads)
    for job in with_ancestors(plan.targets["tables"].reads):
        if job.base:
            plan.lookup.copy_to_summaries(job.base, job.key, job.path)
    return plan


def pending(plan):
    (cell,) = cells_of(plan)
    jobs = [cell.trainings[0].input("data"), *cell.trainings, *cell.user_bounds.values()]
    return {job.rule for job in jobs if not job.path.exists()}


EVERYTHING = {"prepare", "train", "user_bound"}


TRAINING = {"train", "user_bound"}


@pytest.mark.parametrize(
    ("change", "rules"),
    [
        ({"first_value": 1.001}, EVERYTHING),
        ({"activation": "Sigmoid"}, TRAINING),
        ({"late_factor": 2}, TRAINING),
        ({"factor": 1.01}, {"user_bound"}),
        *(
            pytest.param({name: 0.3}, TRAINING, marks=pytest.mark.slow)
            for name in ("momentum", "smoothing", "dropout", "clip", "floor", "power")
        ),
    ],
)
def test_a_change_computes_again_and_undoing_it_computes_nothing(lab, change, rules):
    finished(begun(with_knobs(lab)))
    assert pending(begun(lab)) == set()
    changed = begun(turn(lab, **change))
    assert pending(changed) == rules
    named = {str(read) for reads in changed.lookup.changes.values() for read in reads}
    assert f"site/{min(change)}.json" in named
    finished(changed)
    assert pending(begun(lab)) == set()
    assert pending(begun(turn(lab))) == set()


def test_a_variable_counts_and_its_value_is_not_stored(lab, monkeypatch):
    monkeypatch.setenv("LATE_FACTOR", "1.2345678")
    finished(begun(with_knobs(lab)))
    files = [path for path in lab.folder.glob("results/**/*") if path.is_file()]
    assert any(b"LATE_FACTOR" in path.read_bytes() for path in files)
    assert not any(b"1.2345678" in path.read_bytes() for path in files)
    monkeypatch.setenv("NEVER_READ", "1")
    assert pending(begun(lab)) == set()
    monkeypatch.delenv("LATE_FACTOR")
    assert pending(begun(lab)) == TRAINING


@pytest.mark.parametrize(
    "factor",
    [
        'os.path.exists(Path(__file__).with_name("flag"))',
        'Path(__file__).with_name("flag").is_file()',
        'any(name == "FLAG" for name, _ in os.environ.items())',
        '"FLAG" in os.environ.copy()',
    ],
)
def test_a_file_or_a_variable_counts_by_being_there(lab, monkeypatch, factor):
    code = FUNCTIONS.replace('knob("factor")', f"(1 + ({factor}))")
    (with_knobs(lab).folder / "mine.py").write_text(code)
    finished(begun(lab))
    assert pending(begun(lab)) == set()
    (lab.folder / "flag").touch()
    monkeypatch.setenv("FLAG", "")
    assert pending(begun(lab)) == {"user_bound"}


def test_a_log_of_the_users_code_is_no_input(lab):
    logging = """
def bound(cell):
    log = Path(__file__).with_name("logs") / "calls.txt"
    if not log.parent.exists():
        log.parent.mkdir()
    log.write_text((log.read_text() if log.exists() else "") + "called")
    return 1
"""
    (with_knobs(lab).folder / "mine.py").write_text(FUNCTIONS + logging)
    finished(begun(lab))
    assert pending(begun(lab)) == set()


@pytest.mark.parametrize(
    "reading",
    [
        'file.exists() or file.write_text("1"); return float(file.read_text())',
        'file.exists() or file.write_text("1"); return float(file.open("r+").read())',
        "os.path.exists('long' * 999 + chr(0)); return len(os.listdir(file.parent))",
    ],
)
def test_defaults_that_the_code_wrote_and_the_list_of_the_studys_folder_count(lab, reading):
    bound = f"def bound(cell):\n    file = Path(__file__).with_name('factor.txt'); {reading}\n"
    (with_knobs(lab).folder / "mine.py").write_text(FUNCTIONS + bound)
    finished(begun(lab))
    assert pending(begun(lab)) == set()
    (lab.folder / "factor.txt").write_text("2")
    assert pending(begun(lab)) == {"user_bound"}


def test_a_package_counts_by_its_version(lab, monkeypatch):
    (with_knobs(lab).folder / "mine.py").write_text(f"import psutil\n{FUNCTIONS}")
    finished(begun(lab))
    assert pending(begun(lab)) == set()
    monkeypatch.setattr("genbounds.engine.cache.reads.version_of", lambda name: "0.1")
    assert pending(begun(lab)) >= TRAINING


def test_a_study_that_is_copied_keeps_its_results_and_follows_its_own_files(lab, tmp_path):
    finished(begun(with_knobs(lab)))
    copy = Lab(tmp_path / "elsewhere")
    shutil.copytree(lab.folder, copy.folder, dirs_exist_ok=True)
    turn(lab, momentum=0.5)
    assert pending(begun(copy)) == set()
    assert pending(begun(turn(copy, momentum=0.5))) == TRAINING


def test_lost_records_lose_no_result_and_hide_no_change(lab):
    finished(begun(with_knobs(lab)))
    shutil.rmtree(lab.results / "summaries" / "reads")
    assert pending(begun(lab)) == set()
    assert pending(begun(turn(lab, momentum=0.5))) == TRAINING


def test_weights_from_a_reader_that_cannot_be_recorded_count_by_their_values(lab):
    from safetensors.numpy import save_file

    def store(value):
        save_file({"start": np.float32([value])}, lab.folder / "start.safetensors")

    reading = 'load_file(str(Path(__file__).with_name("start.safetensors")))["start"].item()'
    code = FUNCTIONS.replace('knob("start")', reading)
    (with_knobs(lab).folder / "mine.py").write_text(
        f"from safetensors.numpy import load_file\n{code}"
    )
    store(1)
    finished(begun(lab))
    store(1 + 3e-7)
    assert pending(begun(lab)) == set()
    store(2)
    assert pending(begun(lab)) == TRAINING


def test_functions_are_given_only_the_studys_own_settings(lab):
    reading = "self.steps, _ = 0, ({20: 0}[settings.batch_size], 1 / settings.n)\n        "
    code = FUNCTIONS.replace("self.keeps =", f"{reading}self.keeps =")
    (with_knobs(lab, n=40).folder / "mine.py").write_text(code)
    finished(begun(lab))
    assert pending(begun(lab)) == set()


def test_data_that_never_repeats_itself_is_refused(lab):
    unseeded = FUNCTIONS.replace('np.random.default_rng(knob("seed"))', "np.random")
    (with_knobs(lab).folder / "mine.py").write_text(unseeded)
    with pytest.raises(InputError, match=r"mine.py:load gives something new each time"):
        begun(lab)


def test_old_weights_are_not_put_into_a_new_network(lab):
    (cell,) = cells_of(finished(begun(with_knobs(lab))))
    assert load_cell(lab.folder / "results", cell.cell_id).models
    turn(lab, activation="Sigmoid")
    with pytest.raises(InputError, match=r"has changed since these weights were trained"):
        load_cell(lab.folder / "results", cell.cell_id)


def test_an_edit_between_two_jobs_of_a_run_is_refused(lab):
    (cell,) = cells_of(begun(with_knobs(lab)))
    compute(*cell.trainings)
    turn(lab, activation="Sigmoid")
    with pytest.raises(InputError, match=r"activation.json changed after this run began"):
        compute(cell.traces[0])


SKIPPING = """
class Skipping(nn.Linear):
    def forward(self, x):
        is_skipped = self.training and (random.random() < 0.05 or np.random.rand() < 0.3)
        return super().forward(x) * (not is_skipped)

def build(shape, classes):
    return nn.Sequential(Skipping(shape[0], 6), nn.Linear(6, classes))
"""


def test_a_model_that_trains_on_pythons_and_numpys_random_numbers_repeats_itself(lab):
    (with_knobs(lab).folder / "mine.py").write_text(f"import random\n{FUNCTIONS}{SKIPPING}")
    training = cells_of(begun(lab))[0].trainings[0]
    states = []
    for seed in range(2):
        training.path.unlink(missing_ok=True)
        compute(dataclasses.replace(training, key=str(seed)))
        states.append(training.read("state"))
    np.testing.assert_equal(*states)


def test_data_that_torch_draws_is_the_same_when_it_is_prepared_again(lab):
    drawn = FUNCTIONS.replace('knob("seed")', "torch.randint(10**9, ()).item()")
    (with_knobs(lab).folder / "mine.py").write_text(drawn)
    preparation = cells_of(finished(begun(lab)))[0].trainings[0].input("data")
    first = preparation.read("pool")["pool"]["x_train"]
    preparation.path.unlink()
    assert "train" not in pending(begun(lab))
    compute(preparation)
    assert (preparation.read("pool")["pool"]["x_train"] == first).all()


def test_a_deleted_result_of_a_changed_bound_leaves_no_old_summary_in_use(lab):
    (cell,) = cells_of(finished(begun(with_knobs(lab))))
    cell.user_bounds["mine"].path.unlink()
    assert not cells_of(begun(turn(lab, factor=2)))[0].summary.path.exists()


def test_another_machines_summary_stands_only_if_the_same_was_read(lab, tmp_path):
    there = with_knobs(Lab(tmp_path / "there"))
    finished(begun(there))
    with_knobs(lab).write(study(top=TOP | {"summaries": str(there.results)}, **BASE))
    assert cells_of(begun(lab))[0].given_summary
    assert not cells_of(begun(turn(lab, seed=1)))[0].given_summary


def test_a_function_that_fails_is_reported_by_the_jobs_that_need_it(lab):
    plan = begun(turn(with_knobs(lab), activation="Relu"))
    training = cells_of(plan)[0].trainings[0]
    with pytest.raises(InputError, match=r"mine.py, line \d+: AttributeError.*Relu"):
        compute(training)
