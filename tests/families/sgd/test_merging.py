"""Summaries stand for their cells: in `genbounds merge`, and in a study that skips them."""

import json
import re
import shutil

import pandas as pd
import pytest

from genbounds import cli
from genbounds.core.errors import InputError
from genbounds.engine.cache import record_files
from genbounds.families.sgd.summaries.merging import merge
from genbounds.families.sgd.summaries.summary import Outline, Summary
from lab import Lab, cells_of, study

TABLES = ("bounds.csv", "splits.csv", "table_1.csv", "claims.md")


def grid_study(rates=(0.05, 0.1, 100), **top):
    """The last rate diverges."""
    top = {"lambdas": [1, 1e9], "self_certified": True, **top}
    return study({"grid": {"lr": list(rates), "batch_size": [20, 30]}}, top, splits=3)


def run_and_drop_the_cache(folder, settings, *targets):
    lab = Lab(folder, settings)
    lab.run(*targets)
    shutil.rmtree(folder / "results" / "cache")
    return lab.results


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("whole")
    return run_and_drop_the_cache(folder, grid_study(), "figures", "claims")


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    """Both have the base cell."""
    return [
        run_and_drop_the_cache(tmp_path_factory.mktemp("part"), grid_study(rates), "summaries")
        for rates in ([0.1], [0.05, 100])
    ]


@pytest.fixture
def copy(whole, tmp_path):
    return shutil.copytree(whole / "summaries", tmp_path / "copied summaries")


def summary_path(folder, cell="lr0.1_b20"):
    (path,) = folder.glob(f"*{cell}*.json")
    return path


def tables(folder):
    return {name: (folder / name).read_text(encoding="utf-8") for name in TABLES}


def figures(folder):
    return {path.name: path.read_bytes() for path in folder.glob("figures/*.png")}


@pytest.mark.slow
def test_studies_run_apart_merge_into_the_study_run_whole(whole, parts, tmp_path, capsys):
    cli.main(["merge", *map(str, parts), "--output", str(tmp_path)])
    assert capsys.readouterr().err == ""
    assert tables(tmp_path) == tables(whole)
    assert figures(whole) and figures(whole).items() <= figures(tmp_path).items()
    assert "holds" in tables(whole)["claims.md"]
    assert set(pd.read_csv(whole / "bounds.csv").status) == {"ok", "diverged"}


@pytest.mark.parametrize("finished", ["lr0.05_b20", "lr0.1_b30", "lr100_b20", "lr0.1"])
def test_an_unfinished_run_merges_and_says_so(whole, copy, tmp_path, capsys, finished):
    for path in copy.glob("tiny*.json"):
        if finished not in path.name:
            path.unlink()
    cli.main(["merge", str(copy), "--output", str(tmp_path)])
    table = pd.read_csv(tmp_path / "bounds.csv")
    remark = f"Unfinished: {table.cell_id.nunique()} of 6 cells"
    assert remark in capsys.readouterr().err
    assert remark in (tmp_path / "claims.md").read_text(encoding="utf-8")
    everything = pd.read_csv(whole / "bounds.csv")
    expected = everything[everything.cell_id.str.contains(finished, regex=False)]
    assert table.value.tolist() == pytest.approx(expected.value.tolist(), nan_ok=True, rel=0)


@pytest.mark.slow
def test_a_study_skips_the_cells_that_it_has_summaries_of(whole, parts, lab):
    lab.write(grid_study(summaries=[str(parts[1])]))
    output = lab.run("figures", "claims")
    assert "4 of 6 cells are skipped" in output
    assert len(lab.artifacts("train")) == 2 * 3
    assert tables(lab.results) == tables(whole)
    assert len(merge([lab.results]).results.cells) == 6
    assert lab.pending("figures", "claims") == {}


@pytest.mark.parametrize("change", [{"seed": 1}, {"lambdas": [2]}], ids=str)
def test_a_summary_stands_only_for_the_very_same_results(whole, lab, change):
    def skipped(**top):
        plan = lab.write(grid_study(summaries=str(whole), **top)).plan()
        return [bool(cell.given_summary) for cell in cells_of(plan)]

    assert skipped() == skipped(self_certified=False) == [True] * 6
    assert skipped(**change) == [False] * 6


def with_value(path, factor):
    summary = record_files.read(path, Summary)
    first, *others = summary.bounds
    numbers = first.numbers | {"value": factor * first.numbers["value"]}
    changed = first.model_copy(update={"numbers": numbers})
    record_files.write(path, summary.model_copy(update={"bounds": [changed, *others]}))


def test_two_summaries_that_disagree_are_merged_only_once_one_is_chosen(whole, copy, lab):
    path = summary_path(copy)
    with_value(path, 1 + 1e-7)
    assert merge([whole, copy]).warnings == []

    with_value(path, 1.01)
    with pytest.raises(InputError, match=r"wang_mao has the value.*--prefer") as refusal:
        merge([whole, copy])
    assert all(str(one) in str(refusal.value) for one in (path, whole / "summaries" / path.name))
    for preferred in (whole, copy):
        assert merge([whole, copy], preferred) == merge([preferred])

    folders = [str(whole), str(copy)]
    with pytest.raises(InputError, match=r"disagree.*prefer_summaries"):
        lab.write(grid_study(summaries=folders)).plan()
    plan = lab.write(grid_study(summaries=folders, prefer_summaries=str(copy))).plan()
    assert path in [cell.given_summary for cell in cells_of(plan)]


def test_equal_settings_on_other_data_are_one_cell_that_disagrees(whole, copy):
    """Other bytes in the data file give every cell another id."""
    for path in copy.glob("*.json"):
        kind = Outline if path.name == "study.json" else Summary
        text = record_files.read(path, kind).model_dump_json().replace("tiny_mlp", "else_mlp")
        record_files.write(path, kind.model_validate_json(text))
    assert merge([whole, copy]) == merge([whole])
    with_value(summary_path(copy), 1.01)
    with pytest.raises(InputError, match="disagree"):
        merge([whole, copy])


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text[: len(text) // 2], "is damaged"),
        (lambda text: "", "is damaged"),
        (lambda text: "[]", "is damaged"),
        (lambda text: "[" * 100_000, "is damaged"),
        (lambda text: text.replace('"n": 40', '"n": 41'), "is damaged"),
        (lambda text: text.replace('"format": 1', '"format": 2'), "has format version 2"),
    ],
    ids=["cut short", "empty", "a list", "nested", "edited", "newer"],
)
def test_a_bad_summary_is_refused_by_name(copy, lab, edit, message):
    path = summary_path(copy)
    path.write_text(edit(path.read_text()))
    with pytest.raises(InputError, match=re.escape(f"{path} {message}")):
        merge([copy])
    with pytest.raises(InputError, match=re.escape(f"{path} {message}")):
        lab.write(grid_study(summaries=[str(copy)])).plan()


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: json.dumps(json.loads(text), indent=4, sort_keys=True).encode(),
    ],
    ids=["from Windows", "UTF-16", "reformatted"],
)
def test_saved_forms_read_alike(whole, copy, save):
    for path in copy.rglob("*.json"):
        path.write_bytes(save(path.read_text()))
    assert merge([copy]) == merge([whole])


def test_mistaken_folders_are_named(whole, copy, tmp_path):
    with pytest.raises(InputError, match=r"there is no folder .*nowhere"):
        merge([tmp_path / "nowhere"])
    with pytest.raises(InputError, match=re.escape(f"name {whole}")):
        merge([whole.parent])
    for path in copy.glob("tiny*.json"):
        path.unlink()
    with pytest.raises(InputError, match="is finished yet"):
        merge([copy])


def test_studies_whose_names_mean_different_things_are_not_merged(whole, lab):
    for action in lab.write(grid_study(lambdas=[2])).plan().graph.on_start:
        action()
    with pytest.raises(InputError, match="they have different lambdas"):
        merge([whole, lab.results])
