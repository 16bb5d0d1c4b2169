"""What `genbounds run` and `genbounds status` say."""

import os
import pty
import re
import shlex
import signal
import subprocess
import termios

import pytest

from fragile import counts, fragile
from genbounds import cli
from lab import Lab, study
from local_slurm import wait_for

MARKUP = '<script>alert("note")</script> & [bold]'


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    settings = study({"lr": [0.05, 0.02]}, {"note": MARKUP})
    lab = Lab(tmp_path_factory.mktemp("finished"), settings)
    return lab, lab.genbounds("run", "report")


def test_a_piped_run_says_little_and_ends_with_the_results(finished):
    lab, output = finished
    assert len(output.splitlines()) <= 25
    assert "\x1b" not in output
    assert "of which 4 train" in output
    base = lab.table().query("lr == 0.05").iloc[0]
    gap = float(re.search(r"gap (?:is )?(-?[\d.]+)", output)[1])
    assert gap == pytest.approx(base.cross_gap, rel=0.01)
    exact = lab.table().query("lr == 0.05 and bound == 'neu_isotropic_exact'").value.item()
    assert float(re.search(r"Prop. 2: ([\d.]+)", output)[1]) == pytest.approx(exact, rel=0.01)
    assert output.endswith("open results/custom/report.html\n")
    assert counts(lab.genbounds("status"), "toy/lr") == (2, 0, 0)


def test_the_report_stands_alone_and_keeps_text_as_text(finished):
    lab, _ = finished
    page = (lab.results / "report.html").read_text(encoding="utf-8")
    assert "<script" not in page
    assert "&lt;script&gt;alert(" in page
    assert page.count("<img ") == page.count("<figcaption>") == len([*lab.results.rglob("*.png")])
    opening = page.partition("<details")[0]
    assert 'id="target-figure_toy_lr"' in opening and opening.count("<img ") == 1
    assert "What does Theorem 2 measure?" in page.removeprefix(opening)
    assert all(re.match("data:|#", link) for link in re.findall(r'(?:src|href)="([^"]*)"', page))
    assert all(f'id="{part}"' in page for part in ("target-tables", "settings", "versions"))


def test_a_terminal_gets_a_bar_that_goes_when_the_run_ends(finished):
    lab, piped = finished
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (24, 80))
    command = lab.command("run", "report")
    environment = lab.environment | {"TERM": "xterm"}
    subprocess.run(command, cwd=lab.folder, env=environment, stderr=terminal, check=True)
    shown = os.read(screen, 100_000).decode()
    assert "Nothing to be done" in shown
    assert piped.splitlines()[-1] in shown
    assert "| planning" in shown and "| planning" not in shown.rpartition("\r")[2]


@pytest.mark.slow
def test_a_failure_names_its_cell_and_leaves_the_others(lab):
    output = fragile(lab, "broken").genbounds("run", "--keep-going", ok=False)
    assert output.count("train failed for") == 1
    assert re.search(r"train failed for .*size=2", output)
    assert re.search(r"net\.py, line 10", output)
    assert not re.search("Traceback|site-packages|genbounds/", output)
    assert (lab.folder / re.search(r"log: (.*)", output)[1]).exists()

    status = lab.genbounds("status")
    assert counts(status, "toy/size") == (1, 0, 1)
    assert "net.py, line 10" in status

    lab.genbounds(*shlex.split(output.splitlines()[-1])[1:])
    assert len(set(lab.table("partial/bounds.csv").cell_id)) == 1
    table_1 = (lab.results / "partial" / "table_1.md").read_text()
    assert "1 of 2 cells are done" in table_1
    assert "Cells in each column: 1." in table_1


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_stop_is_no_failure_and_status_works_meanwhile(lab, number):
    def logs():
        return [log.read_text() for log in lab.folder.glob("results/cache/*/train-*/*.log")]

    process = fragile(lab, "slow").start("tables", is_verbose=False)
    try:
        wait_for(lambda: sum("round 1 of" in log for log in logs()) == 2)
        assert f"A run is going on (process {process.pid}" in lab.genbounds("run", ok=False)
        assert counts(lab.genbounds("status"), "toy/size") == (0, 2, 0)
    finally:
        os.killpg(process.pid, number)
    assert process.wait(60) == 1

    output = (lab.folder / "output.txt").read_text()
    assert "stopped. The same command goes on from here" in output
    assert not re.search("Traceback|failed", output)
    status = lab.genbounds("status")
    assert "interrupted" in status
    assert counts(status, "toy/size") == (0, 2, 0)


def test_ctrl_c_before_the_run_has_begun_shows_no_traceback(monkeypatch):
    monkeypatch.setattr(cli, "run", lambda arguments: signal.raise_signal(signal.SIGINT))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(SystemExit, match="stopped"):
        cli.main(["run"])
    signal.signal(signal.SIGINT, previous)
