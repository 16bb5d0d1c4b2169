"""`genbounds.run`, which runs a study from Python."""

import json
import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from genbounds.core.digest import key
from genbounds.core.errors import InputError, suggest
from genbounds.core.progress import is_interactive, progress
from genbounds.core.settings.base import Count, Name, Values, check
from genbounds.core.system import refuse_windows, write_text
from genbounds.engine.config.study_files import FROM_PYTHON
from genbounds.engine.console.progress import EVENT, FOR_PYTHON

BAR_FORMAT = "{desc}: {percentage:3.0f}%|{bar}| {elapsed}"


@dataclass(frozen=True)
class Picture:
    """A figure that a study has drawn. A notebook shows it, and it serves as its file's path."""

    path: Path

    def __fspath__(self) -> str:
        return str(self.path)

    def _repr_png_(self) -> bytes:
        return self.path.read_bytes()


@dataclass(frozen=True)
class Results:
    """What the targets of a run have written.

    Attributes:
        folder: the study's own, which holds the files.
        tables: the path of each CSV file, by its name without the ending.
        figures: the same for each PNG file.
    """

    folder: Path
    tables: Mapping[str, Path] = field(repr=False)
    figures: Mapping[str, Path] = field(repr=False)

    def table(self, name: str) -> pd.DataFrame:
        """Reads a table, such as `bounds` or `quantities`."""
        return pd.read_csv(_file_named(name.removesuffix(".csv"), self.tables, "table"))

    def figure(self, name: str) -> Picture:
        """Gives a figure, such as `figure_1`."""
        return Picture(_file_named(name.removesuffix(".png"), self.figures, "figure"))

    def __repr__(self) -> str:
        return f"Results({str(self.folder)!r}, tables={[*self.tables]}, figures={[*self.figures]})"


def run(
    study: Mapping[str, Any] | str | os.PathLike[str],
    targets: Sequence[str] = ("tables",),
    *,
    folder: str | os.PathLike[str] = ".",
    cores: int | None = None,
) -> Results:
    """Runs a study as the command `genbounds run` does, with the same cache.

    Args:
        study: a study file, or a dictionary with the same keys. A dictionary stands alone, and its
            `preset` is `custom` unless it names another. A file is laid over any config.yaml in
            `folder`, as on the command line.
        targets: what to make, such as `tables`, `figures` or `quantities`.
        folder: where to run. The study's own files and its `results_dir` are looked for there.
        cores: how many jobs may run at once. By default, one on each core.

    Raises:
        InputError: with the run's own words, if the study is refused or a job fails. Whatever had
            finished stays in the cache.

    Example:
        >>> import genbounds
        >>> base = {"dataset": "tiny.npz", "width": 6, "splits": 2, "epochs": 4}
        >>> study = {"experiments": {"small": {"base": base}}, "results_dir": "small"}
        >>> results = genbounds.run(study)  # doctest: +ELLIPSIS
        genbounds: ...
        >>> "omniscient_exact" in results.table("bounds").bound.tolist()
        True
    """
    refuse_windows()
    names = check(Values[Name], targets, "targets")
    cores = check(Count | None, cores, "cores")
    folder = Path(folder).expanduser().absolute()
    file = _write_study(study, folder) if isinstance(study, Mapping) else _find_study(study, folder)
    command = [sys.executable, "-m", "genbounds", "run", *names, f"--cores={cores or 'all'}"]
    last_event = _run_command([*command, "--configfile", str(file)], folder)
    study_folder = folder / last_event["folder"]
    files = [study_folder / name for name in last_event["files"]]
    tables, figures = ({f.stem: f for f in files if f.suffix == end} for end in (".csv", ".png"))
    return Results(study_folder, tables, figures)


def _write_study(study: Mapping[str, Any], folder: Path) -> Path:
    """Writes a study as JSON, which is YAML too. Each gets its own file, and so its own folder."""
    has_preset = "preset" in map(str.lower, map(str, study))
    settings = {**study} if has_preset else {"preset": "custom", **study}
    try:
        text = json.dumps(settings, ensure_ascii=False, indent=1, default=_to_json)
    except (TypeError, ValueError) as error:
        raise InputError(f"study: {error}") from None
    path = folder / FROM_PYTHON / f"python-{key(text)[:8]}.yaml"
    write_text(path, text)
    return path


def _to_json(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping | range):
        return list(value) if isinstance(value, range) else dict(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(
        f"it holds a {type(value).__name__}, and its jobs run in other processes. Save data in a "
        "file and give its path; put a function in a file and name it as 'file.py:function'"
    )


def _find_study(study: Any, folder: Path) -> Path:
    if not isinstance(study, str | os.PathLike):
        raise InputError(f"study must be a dictionary or a file, not a {type(study).__name__}")
    places = [folder / Path(study).expanduser(), Path(study).absolute()]
    if not any(map(Path.is_file, places)):
        raise InputError(f"study: there is no file {places[0]}")
    return next(filter(Path.is_file, places))


def _run_command(command: list[str], folder: Path) -> dict[str, Any]:
    """Runs the command, shows its output and progress, and returns its last event."""
    folder.mkdir(parents=True, exist_ok=True)
    lines = []
    event: dict[str, Any] = {}
    with (
        progress(
            "Running the study", total=1, bar_format=BAR_FORMAT, disable=not is_interactive()
        ) as bar,
        subprocess.Popen(
            command,
            cwd=folder,
            env=os.environ | {FOR_PYTHON: "1", "PYTHONIOENCODING": "utf-8", "MPLBACKEND": "agg"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
            start_new_session=True,  # so that it gets an interruption once, from here
        ) as process,
    ):
        assert process.stdout
        try:
            for line in process.stdout:
                text, _, event_json = line.rstrip("\n").partition(EVENT)
                if event_json:
                    event = json.loads(event_json)
                    bar.update(event["share"] - bar.n)
                elif text:
                    lines.append(text)
                    bar.write(text)
        except KeyboardInterrupt:
            os.killpg(process.pid, signal.SIGINT)
            process.communicate()
            raise
    if process.returncode or "folder" not in event:
        first = next((i for i, line in enumerate(lines) if " failed for " in line), 0)
        raise InputError("\n".join(lines[first:]).removeprefix("genbounds: "))
    return event


def _file_named(name: str, files: Mapping[str, Path], kind: str) -> Path:
    if name not in files:
        hint = f" ({suggest(name, files)})" if files else ""
        raise InputError(
            f"this run has no {kind} {name!r}{hint}. To get another, add its target to the call, "
            'as in targets=["figures", "quantities"]'
        )
    return files[name]
