import numpy as np
import pytest
import torch

from genbounds import certificates, cli, load_training
from genbounds.core.errors import InputError
from genbounds.engine.stages.load_artifacts import load_pool
from genbounds.families.certificates.compression import Compressor
from genbounds.families.certificates.pac_bayes import PosteriorTraining
from genbounds.families.certificates.pick_to_learn import Picker
from genbounds.families.certificates.quantities import in_per_cent
from lab import BASE, Lab, compute, tiny_data
from plots import saved_figures

EXPERIMENT = {
    "base": BASE,
    "delta": 0.04,
    "tried": 4,
    "pick_to_learn": {"rounds": 6, "steps": 3, "final_steps": 5, "lr": 0.02, "distortion": 0.2},
    "pac_bayes": {"model": "cnn", "width": 4, "prior_epochs": 2, "epochs": 2, "passes": 2},
    "compression": {"epochs": 4, "batch_size": 30},
}


def study(**changes):
    return {"preset": "custom", "certificates": {"toy": EXPERIMENT | changes}}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("made"), study())
    plan = lab.plan()
    with saved_figures() as lab.figures:
        checks = [job for job in plan.graph.jobs.values() if job.rule == "preflight"]
        compute(*checks, *plan.targets["certificates"].reads, *plan.reports.values())
    lab.rows = lab.table("certificates/certificates.csv").set_index("method")
    return lab


def test_each_certificate_follows_from_its_counts_and_pays_for_the_tuning(made):
    picked, drawn, compressed, by_disagreement, held_out = made.rows.itertuples()
    assert compressed.certificate == pytest.approx(
        certificates.occam_bound(compressed.errors / 120, compressed.bits, 120, 0.01)
    )
    assert picked.certificate == pytest.approx(certificates.compression_bound(picked.k, 120, 0.01))
    assert (drawn.certified_on, drawn.draws) == (60, 120)
    counts = drawn.errors / 120, drawn.kl, 60, 120
    assert drawn.certificate == pytest.approx(
        certificates.pac_bayes_bound(*counts, 0.05 / 7, 0.02 / 7)
    )
    assert held_out.certificate == pytest.approx(
        certificates.binomial_bound(held_out.errors, 60, 0.01)
    )
    both = certificates.compression_bound(picked.k, 120, 0.005)
    both += certificates.binomial_bound(by_disagreement.disagreements, 60, 0.005)
    assert by_disagreement.certificate == pytest.approx(min(both, 1))


def test_the_figure_and_quantities_show_the_table(made):
    (ax,) = made.figures["certificates"].axes
    assert [bar.get_width() for bar in ax.patches] == pytest.approx(made.rows.certificate.tolist())
    assert ax.lines[0].get_xdata().tolist() == pytest.approx(made.rows.test_error.tolist())
    printed = np.array([float(text.get_text().rstrip("%")) / 100 for text in ax.texts])
    assert (printed - made.rows.certificate).between(0, 1e-4).all()
    numbers = made.table("quantities.csv")
    assert numbers.value.tolist() == made.rows.certificate.tolist()
    assert set(numbers.kind) == {"high_probability"} and set(numbers.delta) == {0.04}
    assert (numbers.held_out == "none").tolist() == [True, False, True, True, False]


def test_the_certified_models_load(made):
    picking, _, _, ordinary = made.plan().targets["certificates"].reads
    pool = load_pool(picking.input("data").path)
    held_out = {
        "pick_to_learn": pool.held_out(picking.settings, "cpu"),
        "compression": pool.held_out(picking.settings, "cpu"),
        "hold_out": load_training(ordinary.input("model")).held_out,
    }
    for method, (x, y) in held_out.items():
        model = certificates.load_model(made.folder / "results" / made.rows.model[method])
        error = (model(x).argmax(1) != y).double().mean().item()
        assert error == pytest.approx(made.rows.test_error[method])
    drawn = certificates.load_model(made.folder / "results" / made.rows.model["pac_bayes_learned"])
    assert not torch.equal(drawn(x), drawn(x))


def test_every_saved_file_verifies_to_the_value_in_the_table(made, monkeypatch, capsys):
    monkeypatch.chdir(made.folder)
    for row in made.rows.itertuples():
        cli.main(["verify", str(made.results / row.file)])
        said = capsys.readouterr().out
        assert "at least 96%" in said and f"at most {in_per_cent(row.certificate)}" in said
        assert "those in the file" in said and "at most 4 settings" in said
        assert "trained here" not in said


def test_a_file_is_verified_elsewhere_and_runs_no_code_unasked(lab, tmp_path, monkeypatch, capsys):
    code = (
        "from torch.nn import *\nbuild = lambda _, count: Sequential(Flatten(), Linear(64, count))"
    )
    (lab.folder / "mine.py").write_text(code)
    data = tiny_data()
    groups = {"patient_train": np.arange(120) // 2, "patient_test": 100 + np.arange(60) // 2}
    np.savez(lab.folder / "tiny.npz", **data, **groups)
    base = {"dataset": "tiny.npz", "model": "mine.py:build", "groups": "patient"}
    plan = lab.write(study(base=base, methods=["pick_to_learn"])).plan()
    compute(*plan.targets["certificates"].reads, plan.reports["certificates"])
    command = ["verify", str(lab.results / "certificates" / "toy" / "pick_to_learn.cert")]
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(code)
    np.savez("copy.npz", **data, **groups)
    np.savez("other.npz", **data | {"y_train": data["y_train"][::-1]}, **groups)
    (tmp_path / "config.yaml").write_text("# The author sent this too: mine.py:build")
    mistakes = {
        "add --run-code": [],
        "there is no 'tiny.npz'.* with --data": ["--run-code"],
        "not the data": ["--run-code", "--data", "other.npz"],
    }
    for message, more in mistakes.items():
        with pytest.raises(SystemExit, match=message):
            cli.main([*command, *more])
    cli.main([*command, "--run-code", "--data", "copy.npz"])
    assert "those in the file" in capsys.readouterr().out
    with pytest.raises(SystemExit, match=r"no file absent\.cert"):
        cli.main(["verify", "absent.cert", command[1], "--run-code", "--data", "copy.npz"])
    assert "those in the file" in capsys.readouterr().out


def test_the_ordinary_model_trains_on_all_the_data_unless_told_otherwise(made, lab):
    assert made.rows.share_of_data["hold_out"] == 0.5
    plan = lab.write(study(base={"dataset": "tiny.npz", "epochs": 1}, methods="hold_out")).plan()
    compute(*plan.targets["certificates"].reads, plan.reports["certificates"])
    (row,) = lab.table("certificates/certificates.csv").itertuples()
    assert (row.n, row.share_of_data) == (120, 1)


def test_another_delta_runs_no_job(made):
    plan = made.plan(certificates={"toy": {"delta": 0.01, "tried": 9}})
    assert all(job.path.exists() for job in plan.targets["certificates"].reads)


@pytest.mark.parametrize(
    ("index", "kind", "killed_at"),
    [(0, Picker, 4), (1, PosteriorTraining, 3), (1, PosteriorTraining, 5), (2, Compressor, 2)],
)
def test_a_killed_job_resumes_to_the_same_result(made, lab, monkeypatch, index, kind, killed_at):
    monkeypatch.setattr("genbounds.engine.cache.checkpoint.SHARE_OF_TIME", np.inf)
    job = lab.write(study()).plan(checkpoint_seconds=0).targets["certificates"].reads[index]
    rounds = []

    def advance(self, number, original=kind.advance):
        rounds.append(number)
        if rounds.count(killed_at) == 1 and number == killed_at:
            raise KeyboardInterrupt
        return original(self, number)

    monkeypatch.setattr(kind, "advance", advance)
    with pytest.raises(KeyboardInterrupt):
        compute(job)
    compute(job)
    assert rounds.count(0) == 1
    fields = ("state", "compression_set", "counts", "predictions")
    whole = made.plan().targets["certificates"].reads[index]
    np.testing.assert_equal(job.read(*fields), whole.read(*fields))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"base": {}, "pac_bayes": {"normalise": True}}, "fitted to the certified examples"),
        ({"pac_bayes": {"dataset": "mnist"}}, "pac_bayes.dataset: is the same for every method"),
        ({"pick_to_learn": {"round": 3}}, "did you mean 'rounds'"),
        ({"delta": 3.5}, "certificates.toy.delta"),
    ],
)
def test_mistakes_are_named(lab, changes, message):
    with pytest.raises(InputError, match=message):
        lab.write(study(**changes)).plan()
