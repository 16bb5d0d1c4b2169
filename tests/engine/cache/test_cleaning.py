"""Each study has a folder of its own, and `clean` takes only what is ours and no study's."""

import os

import pytest

from genbounds import cli
from genbounds.engine.cache.study_folder import StudyFolder


class Project:
    def __init__(self, folder):
        self.folder, self.results = folder, folder / "results"

    def home(self, *names):
        for name in names:
            (self.folder / name).parent.mkdir(exist_ok=True)
            (self.folder / name).touch()
        return StudyFolder(self.results, "custom", [self.folder / name for name in names])

    def artifact(self, letter):
        path = self.results / "cache" / "toy" / f"train-{letter * 12}" / "0.safetensors"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        return path

    def run(self, file, letters, overrides="", succeeds=True):
        home = self.home(file)
        for is_complete in (False, succeeds):
            home.record(overrides, map(self.artifact, letters), is_complete)
        return home.folder.name

    def after_clean(self, *options):
        cli.main(["clean", str(self.results), "--delete", *options])
        return "".join(sorted(path.parent.name[-1] for path in self.results.rglob("*.safetensors")))


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Project(tmp_path)


def test_each_study_file_keeps_its_folder_and_its_artifacts(project):
    names = ["a.yaml", "b {1}.yaml", "other/b {1}.yaml"]
    folders = [project.run(name, letter) for name, letter in zip(names, "abc", strict=True)]
    assert folders[:2] == ["custom", "custom-b_1_"] and len(set(folders)) == 3
    assert [project.home(name).folder.name for name in names] == folders
    assert project.after_clean("--all") == "abc"


def test_a_study_without_a_file_is_the_one_that_gains_a_config_yaml(project):
    project.home().record("", [], is_complete=True)
    assert project.home("config.yaml").folder.name == "custom"
    assert project.home("a.yaml").folder.name == "custom-a"


def test_a_renamed_file_keeps_the_folder_and_loses_no_artifact(project):
    project.run("old.yaml", "a")
    (project.folder / "old.yaml").unlink()
    assert project.run("new.yaml", "b") == "custom"
    assert project.after_clean() == "ab"


def test_only_a_successful_run_of_an_edited_study_supersedes(project):
    project.run("a.yaml", "ab")
    project.run("a.yaml", "bc", succeeds=False)
    assert project.after_clean() == "abc"
    project.run("a.yaml", "bc")
    assert project.after_clean() == "bc"


def test_what_one_study_drops_another_keeps(project):
    project.run("a.yaml", "ab")
    project.run("b.yaml", "b")
    project.run("a.yaml", "c")
    assert project.after_clean() == "bc"


def test_a_run_with_other_overrides_supersedes_nothing(project, capsys):
    project.run("a.yaml", "abc")
    project.run("a.yaml", "d", "another seed")
    project.run("a.yaml", "a", "narrower")
    assert project.after_clean() == "abcd"
    assert "Kept: 1 more" in capsys.readouterr().out
    assert project.after_clean("--all") == "abc"


def test_what_an_earlier_release_stored_is_kept(project):
    listed, _ = map(project.artifact, "ab")
    (project.results / "demo").mkdir()
    (project.results / "demo" / "manifest.txt").write_text(f"cache/toy/{listed.parent.name}\n")
    assert project.after_clean() == "ab"
    assert project.after_clean("--all") == "a"


def test_other_peoples_files_stay(project):
    project.run("a.yaml", "ab")
    project.run("a.yaml", "c")
    cache = project.results / "cache"
    theirs = [
        cache / "hub" / "models--bert-base" / "0.log",
        cache / "toy" / "my-notes" / "0.log",
        cache / "toy" / f"train-{'a' * 12}" / "notes.txt",
        project.folder / "elsewhere" / "0.log",
    ]
    for path in theirs:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    (cache / "toy" / f"link-{'d' * 12}").symlink_to(project.folder / "elsewhere")
    assert project.after_clean("--all") == "c"
    assert all(path.exists() for path in theirs)
    assert not (cache / "toy" / f"train-{'b' * 12}").exists()


def test_files_set_aside_or_long_abandoned_go(project):
    project.run("a.yaml", "a")
    folder = project.artifact("a").parent
    names = ["0.safetensors.damaged", ".0.checkpoint.old.partial", ".1.safetensors.new.partial"]
    for name in names:
        (folder / name).touch()
    os.utime(folder / names[1], (0, 0))
    project.after_clean()
    assert {path.name for path in folder.iterdir()} == {"0.safetensors", names[2]}
