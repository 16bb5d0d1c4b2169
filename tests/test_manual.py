"""The manual's examples run, its links lead somewhere, and its numbers are the published ones.

`workflow/test_tutorials.py` follows the tutorials, and `make docs` checks the links' anchors.
"""

import importlib.util
import re
import shlex
import shutil

import numpy as np
import pandas as pd
import pytest
import yaml

from genbounds import cli, families
from genbounds.engine.config.study_files import merged_settings
from genbounds.engine.planning.plan import Plan
from genbounds.families.certificates.quantities import in_per_cent
from genbounds.families.sgd.figures.exact_bounds import NAMES
from genbounds.report.tables import number_text
from lab import ROOT

PUBLISHED = ROOT / "results" / "published"
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*/*.md"), PUBLISHED / "README.md"])
GUIDES = [page for page in PAGES if page.parent.name != "tutorials"]


def text(page):
    return (ROOT / page).read_text(encoding="utf-8")


def blocks(page, kind):
    return re.findall(rf"```{kind}\n(.*?)```", text(page), re.S)


def each_page_with(kind):
    pages = [page for page in GUIDES if blocks(page, kind)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: str(page.relative_to(ROOT)))


@each_page_with("python")
def test_the_python_of_a_page_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(blocks(page, "python")), names)
    assert names.keys() & {"genbounds", "certificates", "bound"}


def test_the_readme_starts_with_a_short_certificate():
    names = {}
    exec(first := blocks("README.md", "python")[0], names)
    values = names["table"].set_index("quantity").value
    assert values["test_error"] < values["hold_out"] < 0.05
    assert len(first.splitlines()) <= 10


@each_page_with("yaml")
def test_the_study_files_of_a_page_can_be_planned(page, tmp_path, monkeypatch):
    """Planning reads no data and calls no function, so stand-ins for the named files will do."""
    monkeypatch.chdir(tmp_path)
    for block in blocks(page, "yaml"):
        for name, function in re.findall(r"(\w+\.(?:csv|parquet|py))(?::(\w+))?", block):
            (tmp_path / name).write_text(f"def {function}(): ..." if function else "a\n")
        shutil.copy(ROOT / "examples" / "own_family" / "sharpness.py", tmp_path)
        study = yaml.safe_load(block)
        if "base" in study:
            study = {"experiments": {"mine": study}}
        study = {"preset": "demo"} | study
        assert Plan(merged_settings([], study), families.built_in(), [tmp_path]).targets


def test_every_command_has_options_and_targets_that_exist():
    demo = Plan(merged_settings([], {"preset": "demo"}), families.built_in(), [])
    lines = [line for page in PAGES for block in blocks(page, "sh") for line in block.splitlines()]
    commands = [
        shlex.split(line.rstrip("\\"), True)[1:] for line in lines if line[:10] == "genbounds "
    ]
    assert len(commands) > 20
    for command in commands:
        if command[0] != "run":
            cli._parser().parse_args(command)
            continue
        targets = re.split(" --", " ".join(command))[0].split()[1:]
        assert {*targets} <= {*demo.targets, "report", "TARGETS"}, command
        assert all(word in f"{cli.RUN_HELP} --rulegraph" for word in command if word[:2] == "--")


def test_every_link_leads_to_a_file():
    for page in PAGES:
        for target in re.findall(r"\]\((?!https://)([^)#]+)[^)]*\)", text(page)):
            assert (page.parent / target).is_file(), (page, target)


def test_the_reference_of_settings_is_that_of_the_code():
    spec = importlib.util.spec_from_file_location("listing", ROOT / "docs" / "list_settings.py")
    spec.loader.exec_module(listing := importlib.util.module_from_spec(spec))
    assert listing.page() == text(listing.PAGE), "run python docs/list_settings.py"


def test_the_main_table_of_results_is_the_published_one():
    found = pd.read_csv(PUBLISHED / "workstation" / "finding.csv")
    assert len(found) == 16
    for row in found.itertuples():
        name = (
            f"{NAMES[row.bound]}, {'with' if row.form == 'full' else 'without'} the held-out term"
        )
        (line,) = [
            one for one in text("docs/results/paper.md").splitlines() if f"| {name} |" in one
        ]
        cell = line.split("|")[2 if row.experiment == "mnist" else 4]
        stated = np.array(re.findall(r"[\d.]+", cell), float)
        assert list(stated) == [float(number_text(x)) for x in (row.value, row.low, row.high)]


def test_the_table_of_records_is_the_published_one():
    page = text("docs/results/records.md")
    for row in pd.read_csv(PUBLISHED / "records" / "certificates.csv").itertuples():
        assert re.search(rf"{in_per_cent(row.certificate)}\** \| {row.test_error:.2%}", page), row
