"""A bad command line gets a cause and no traceback, and starts nothing."""

import re
import shlex

import pytest
from snakemake.logging import logger

from genbounds.engine.adapter.command_line import Listener, LogHandler

TENFOLD = "a0: &a0 [x]\n" + "".join(
    f"a{i}: &a{i} [{', '.join([f'*a{i - 1}'] * 10)}]\n" for i in range(1, 9)
)
MISTAKES = [
    ("run tabels", "unknown target 'tabels'; did you mean 'tables'?"),
    ("run results/custom/bounds.cvs", "unknown target"),
    ("run figure_c4", "has nothing for figure_c4"),
    ("run --no-such-flag", "unrecognized arguments: --no-such-flag"),
    ("run --cores many", "--cores"),
    ("run --config seed", "name=value pairs"),
    ("run --config seed=1 tables", "Put any targets before --config"),
    ("run --config sed=1", "sed: unknown key; did you mean 'seed'?"),
    (f"run --config 'cell={{{', '.join(TENFOLD.splitlines())}}}'", "once its aliases are written"),
    ("run --configfile absent.yaml", "there is no study file absent.yaml"),
    ("run --configfile tiny.npz", "tiny.npz is not UTF-8 text"),
    ("run --configfile tenfold.yaml", "once its aliases are written out"),
    ("run --configfile empty.yaml", "genbounds init"),
    ("run --config results_dir=tiny.npz", "tiny.npz"),
    ("run --profile absent", "absent"),
    ("run --executor absent", "absent"),
    ("run --forcerun trian", "trian"),
    ("run --resources mem_mb", "cannot use this command line"),
    ("run --set-threads train", "RULE=THREADS"),
    ("run --directory elsewhere", "genbounds init"),
    ("rnu", "invalid choice: 'rnu'"),
    ("status --configfile absent.yaml", "there is no study file absent.yaml"),
    ("clean absent", "no study has run in absent"),
    ("merge absent --output merged", "there is no folder absent"),
    ("plot absent.csv", "absent.csv"),
]


@pytest.mark.parametrize(("command", "cause"), MISTAKES, ids=[line[:35] for line, _ in MISTAKES])
def test_a_bad_command_line(lab, command, cause):
    (lab.folder / "tenfold.yaml").write_text(TENFOLD)
    (lab.folder / "empty.yaml").write_text("# later\n")
    output = lab.genbounds(*shlex.split(command), ok=False)
    assert cause in output
    assert not re.search(r'Traceback|File ".*", line', output) and len(output.splitlines()) <= 6
    assert not lab.artifacts()


@pytest.mark.parametrize("text", [None, "# preset: demo\n"], ids=["no file", "an empty file"])
def test_without_a_study_nothing_starts(lab, text):
    if text:
        lab.write(text)
    else:
        (lab.folder / "config.yaml").unlink()
    assert "`genbounds init FOLDER`" in lab.genbounds("run", "--config", "seed=1", ok=False)
    assert not (lab.folder / "results").exists()


def test_the_quiet_console_shows_an_error_that_it_has_never_seen(monkeypatch):
    said = []
    monkeypatch.setattr(LogHandler, "say", said.append)
    monkeypatch.setattr(LogHandler, "is_in_use", False)
    monkeypatch.setattr(logger, "handlers", [LogHandler(None, None)])
    monkeypatch.setattr(logger, "filters", [])
    Listener(lambda outputs, message: False, lambda: "")
    logger.error("a new kind of fault", extra={"event": "of_a_later_snakemake"})
    logger.error("At least one job did not complete successfully.", extra={"event": "error"})
    job = {"indent": False, "log": [], "rule_msg": None, "output": ["someone else's"]}
    logger.error("an unknown job failed", extra={"event": "job_error", **job})
    assert said == ["a new kind of fault", "an unknown job failed"]
