"""Follows each tutorial as a reader would, in an empty folder."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from lab import ROOT

pytestmark = pytest.mark.long

PAGES = sorted((ROOT / "docs" / "tutorials").glob("*.md"))
TUTORIALS = [page for page in PAGES if "cd examples/" not in page.read_text(encoding="utf-8")]
"""The others need the reader's own data, and `test_examples.py` runs them on made-up data."""
BLOCK = re.compile(r"(?:Save this as `(?P<name>.+)`:\n\n)?```(?P<kind>\w+)\n(?P<text>[\s\S]*?)```")


@pytest.mark.parametrize("page", TUTORIALS, ids=lambda page: page.stem)
def test_a_tutorial_runs_and_makes_the_files_that_it_names(page, tmp_path):
    text = page.read_text(encoding="utf-8")
    search_path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    outputs = []
    for block in BLOCK.finditer(text):
        if block["name"]:
            (tmp_path / block["name"]).write_text(block["text"], encoding="utf-8")
            continue
        assert block["kind"] == "sh", "a reader would not know what to do with this block"
        done = subprocess.run(
            ["bash", "-e", "-c", block["text"]],
            cwd=tmp_path,
            env=os.environ | {"PATH": search_path, "OMP_NUM_THREADS": "1"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert done.returncode == 0, done.stdout
        outputs.append(done.stdout)

    assert outputs
    assert all("of which 0 train" in output for output in outputs[1:])
    for name in re.findall(r"`(results/.+?)`", text):
        assert (tmp_path / name).is_file(), name
