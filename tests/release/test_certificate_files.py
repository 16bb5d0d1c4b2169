"""What commit 33f549c saved still verifies, and only the table that it misread trains again.

That commit wrote `certificates.tar.gz`, from `released_certificates.py` and the study in it. Never
write it again.
"""

import tarfile
from pathlib import Path

import pytest

from genbounds import InputError, certificates, cli
from genbounds.families.certificates import certificate_file
from released_certificates import CALLS, PEOPLE

pytestmark = pytest.mark.long


@pytest.fixture
def released(lab):
    with tarfile.open(Path(__file__).with_name("certificates.tar.gz")) as archive:
        archive.extractall(lab.folder, filter="data")
    return lab


@pytest.mark.parametrize("name", CALLS)
def test_a_file_verifies_to_its_value_and_says_if_it_cannot_identify_its_model(released, name):
    _, model, data, options = CALLS[name]
    path = released.folder / f"{name}.cert"
    for _ in range(2):  # and so does the same certificate in today's format
        stated = certificate_file.read(path).claim.value
        found = certificates.verify(path, model(), data, groups=options.get("groups"))
        assert found.value == pytest.approx(stated, rel=1e-6)
        is_unidentified = data is PEOPLE and path.stem != "again"
        assert ("cannot identify" in str(found)) == is_unidentified
        found.save(path := path.with_stem("again"))


def test_edited_data_is_never_said_to_match(released):
    (frame, labels), path, model = PEOPLE, released.folder / "fitted.cert", CALLS["fitted"][1]()
    with pytest.raises(InputError, match=r"not confirmed|not the data"):
        certificates.verify(path, model, (frame.assign(age=frame.age + 15), labels))
    found = certificates.verify(path, model, (frame.assign(age=frame.age + 1e-3), labels))
    assert "this is the author's data" in found.unconfirmed[0]
    assert not any("data matches" in line for line in found.confirmed)


def test_a_studys_file_gives_the_confidence_that_is_left(released, monkeypatch, capsys):
    monkeypatch.chdir(released.folder)
    cli.main(["verify", "results/custom/certificates/right/hold_out.cert"])
    said = capsys.readouterr().out
    assert "at least 96.5%" in said and "92.42%" in said and "12 candidates" in said


def test_only_a_table_that_was_misread_trains_again(released):
    before = {path: path.stat().st_mtime for path in released.artifacts("train")}
    assert "the way that misread.csv is read has changed" in released.genbounds("run", "-n")
    assert "of which 1 train" in released.genbounds("run")
    assert all(path.stat().st_mtime == time for path, time in before.items())
    (new,) = set(released.artifacts("train")) - before.keys()
    assert "misread" in str(new) and released.pending() == {}
