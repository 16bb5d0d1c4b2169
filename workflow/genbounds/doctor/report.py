"""Runs `genbounds doctor`, and prints what a bug report should contain.

With `--full` it runs the checks, the benchmarks and one of the paper's cells, in turn. All that is
finished is kept in the output folder, so the same command resumes where it stopped.
"""

import platform
import signal
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import torch
from pydantic import Field

from genbounds import families
from genbounds.core.devices import (
    has_fast_bfloat16,
    repeatable,
    resolve_device,
    seed_global_generators,
    why_unusable,
)
from genbounds.core.errors import InputError, Stopped
from genbounds.core.records import Record
from genbounds.core.settings.base import check
from genbounds.core.settings.training import Training
from genbounds.core.system import write_text
from genbounds.doctor import speed
from genbounds.doctor.checks import Check, checks
from genbounds.doctor.comparing import stage_checks
from genbounds.engine.cache import record_files
from genbounds.engine.cache.job import Job, with_ancestors
from genbounds.engine.config.study import Runtime
from genbounds.engine.config.study_files import merged_settings
from genbounds.engine.console.progress import duration
from genbounds.engine.planning.plan import Plan, headlines_of
from genbounds.engine.stages import worker

PACKAGES = (
    *("genbounds", "torch", "torchvision", "numpy", "pandas"),
    *("snakemake", "snakemake-executor-plugin-slurm"),
)
CHECKS_TITLE = "Errors against dense float64 on the CPU; relative, or in standard errors if random:"
PRESET = "paper"
SECONDS_TO_SAVE = 5
PASSED, FAILED, UNFINISHED = 0, 1, 3
"""Exit statuses. A wrong command line has 2."""


def prepare_device(device_name: str) -> torch.device:
    """Resolves the device, and sets this process up as a job's is."""
    device = resolve_device(check(Runtime, {"device": device_name}).device)
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    return device


def examine(device: torch.device, with_speeds: bool = True) -> bool:
    """Runs the quick checks, then times the presets. Returns whether every check passed."""
    _say("\n".join([*machine(device), "", CHECKS_TITLE]))
    failures = []
    with repeatable(device):
        for one in checks():
            _say(line := run_check(one, device))
            failures.append(is_failure(line))
        if with_speeds and not any(failures):
            _report_speeds(device)
    _say(f"\n{sum(failures) or 'None'} of the {len(failures)} checks failed.")
    return not any(failures)


def examine_fully(
    device: torch.device,
    folder: Path = Path("doctor"),
    images: Path | None = None,
    minutes: float = 10,
    changes: Sequence[str] = (),
) -> int:
    """Runs `genbounds doctor --full` for at most `minutes`, and returns the exit status."""
    if not 0 < minutes < 1e6:
        raise InputError("--minutes: must be a number above 0")
    if malformed := [one for one in changes if "=" not in one]:
        raise InputError(f"--cell: {malformed[0]!r} is not of the form setting=value")
    base: dict[str, Any] = {} if has_fast_bfloat16(device) else {"precision": "float32"}
    base |= dict(one.split("=", 1) for one in changes)
    plan = _plan(device, folder, images, base)
    changed = ", with " + ", ".join(f"{k}={v}" for k, v in base.items()) if base else ""
    if images:
        changed += f", on {images}"
    examination = Examination(device, folder, plan, changed)
    seconds = 60 * minutes
    return examination.run(max(seconds - SECONDS_TO_SAVE, seconds / 2))


class TimeIsUp(BaseException):
    """Raised at the time limit. As with Ctrl-C, no handler of ordinary errors catches it."""


class Progress(Record):
    """The report lines of the finished steps, as saved in progress.json."""

    machine: list[str]
    """The description of the machine and the cell. Saved lines count only while it is the same."""
    lines: dict[str, list[str]] = Field(default={})


class Examination:
    """One run of `genbounds doctor --full`, which skips the steps that an earlier one finished."""

    def __init__(self, device: torch.device, folder: Path, plan: Plan, changes: str) -> None:
        self._device = device
        self._folder = folder
        self._plan = plan
        self._report_lines: list[str] = []
        self._is_checked = False
        described = [*machine(device), f"Cell: the paper's base CIFAR-10 cell{changes}"]
        earlier = Progress.at(folder / "progress.json")
        self._progress = (
            earlier if earlier and earlier.machine == described else Progress(machine=described)
        )
        (cell,) = plan.targets["tables"].contents.cells
        self._settings = cell.cell.project_to(Training)
        self._jobs = _in_order(plan, with_ancestors([cell.summary]))

    def run(self, seconds: float) -> int:
        """Runs the steps within the time limit, writes the report, and returns the exit status."""
        self._say(*self._progress.machine)
        try:
            with _stopped_after(seconds):
                return PASSED if self._run_steps() else FAILED
        except (Stopped, TimeIsUp):
            done = sum(job.path.exists() for job in self._jobs)
            reached = f"with {done} of the cell's {len(self._jobs)} jobs done"
            if not self._is_checked:
                reached = "before all the checks had run"
            self._say(
                f"\nStopped at the time limit, {reached}. The same command goes on from here. "
                "If it gets no further, raise --minutes."
            )
            return FAILED if any(map(is_failure, self._report_lines)) else UNFINISHED
        finally:
            write_text(self._folder / "report.txt", "\n".join(self._report_lines) + "\n")
            print(f"This report is in {self._folder / 'report.txt'}")

    def _run_steps(self) -> bool:
        worker.complete(self._jobs[0], self._device)  # missing images show at once
        with tempfile.TemporaryDirectory() as scratch:
            self._say(f"\n{CHECKS_TITLE}")
            have_passed = self._run_checks(checks())
            self._say("\nEach stage against the CPU; the largest difference, over its tolerance:")
            if self._device.type == "cpu":
                self._say("The device is the CPU, so this shows only that each stage repeats.")
            have_passed &= self._run_checks(stage_checks(Path(scratch), self._device))
        self._is_checked = True
        if not have_passed:
            self._say("\nSome checks failed, so nothing else is run. Please report them.")
            return False
        self._say("\nBenchmarks:")
        self._run_step("benchmarks", partial(speed.benchmarks, self._settings, self._device))
        self._say("\nThe cell:")
        self._run_cell()
        return True

    def _run_checks(self, some: Iterable[Check]) -> bool:
        """Runs each check as a step, and returns whether all passed."""

        def lines(one: Check) -> list[str]:
            return [run_check(one, self._device)]

        found = [self._run_step(f"{one.name} {one.precision}", partial(lines, one)) for one in some]
        return not any(is_failure(line) for (line,) in found)

    def _run_step(self, name: str, work: Callable[[], Iterable[str]]) -> list[str]:
        """Runs a step, or reprints its saved lines. A failed one is not saved, so it is retried."""
        kept = self._progress.lines
        with repeatable(self._device):
            lines = kept.get(name) or [*work()]
        if name not in kept and not any(map(is_failure, lines)):
            kept[name] = lines
            write_text(self._folder / "progress.json", self._progress.model_dump_json())
        self._say(*lines)
        return lines

    def _run_cell(self) -> None:
        for action in self._plan.graph.on_start:
            action()
        for job in self._jobs:
            if not job.path.exists():
                print(f"  running {job.rule} {job.part}", flush=True)
                worker.complete(job, self._device)
        for rule in dict.fromkeys(job.rule for job in self._jobs if job.folder):
            records = [record_files.read_timing(job.path) for job in self._jobs if job.rule == rule]
            whole = [one.seconds for one in records if one and one.seconds >= 0]
            each = f"{sum(whole) / len(whole):,.1f} s" if whole else "not timed, as each resumed"
            self._say(f"  {rule}: {len(records)} × {each}")
        tables = self._plan.reports["tables"]
        worker.complete(tables, self._device)
        self._say(*(f"  {line}" for line in headlines_of([tables])))
        self._say(f"\nFinished. `genbounds merge {self._plan.folder} -o FOLDER` takes its summary.")

    def _say(self, *lines: str) -> None:
        self._report_lines += lines
        print(*lines, sep="\n", flush=True)


def _plan(device: torch.device, folder: Path, images: Path | None, base: dict[str, Any]) -> Plan:
    """Plans the paper's base cell. `images` is its `data_dir` if a folder, else its `source`."""
    study: dict[str, Any] = {"preset": PRESET, "results_dir": str(folder), "device": str(device)}
    if images and not images.exists():
        raise InputError(f"--images: there is no {images}")
    if images and images.is_dir():
        study["data_dir"] = str(images)
    elif images:
        base = {"source": str(images)} | base
    experiments = {"mnist": None, "cifar10": {"base": base, "sweeps": {}}}
    study |= {"experiments": experiments, "sgld": None, "extensions": None}
    settings = merged_settings([], study) | {"default_targets": ["tables"]}
    return Plan(settings, families.built_in(), [Path.cwd()])


def _in_order(plan: Plan, jobs: Sequence[Job]) -> list[Job]:
    """Sorts the jobs as they were planned, which puts each after its inputs."""
    return [job for job in plan.every_job() if job in jobs]


@contextmanager
def _stopped_after(seconds: float) -> Iterator[None]:
    """Stops the block after `seconds` by SIGTERM, on which a training saves its checkpoint."""

    def stop(*_: object) -> None:
        raise TimeIsUp

    before = signal.signal(signal.SIGTERM, stop)
    timer = threading.Timer(seconds, signal.raise_signal, [signal.SIGTERM])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        signal.signal(signal.SIGTERM, before)


def run_check(one: Check, device: torch.device) -> str:
    """Runs one check, and returns its line of the report."""
    seed_global_generators(0, device)
    try:
        error = one.error(device)
    except Stopped:
        raise
    except Exception as fault:
        cause = f"{type(fault).__name__}: {fault}".splitlines()[0]
        return f"  FAIL {one.name:<38} {one.precision:<9} {cause}"
    verdict = "ok" if error <= one.limit else "FAIL"
    return f"  {verdict:<4} {one.name:<38} {one.precision:<9} {error:.1e}  (limit {one.limit:g})"


def is_failure(line: str) -> bool:
    return line.startswith("  FAIL")


def machine(device: torch.device) -> list[str]:
    return [
        f"Python {platform.python_version()} on {platform.platform()}",
        ", ".join(f"{name} {_version(name)}" for name in PACKAGES),
        f"Device: {_description(device)}",
    ]


def _version(package: str) -> str:
    try:
        return version(package)
    except PackageNotFoundError:
        return "not installed"


def _description(device: torch.device) -> str:
    bfloat16 = "with" if has_fast_bfloat16(device) else "without"
    if device.type == "cpu":
        why = why_unusable(torch.device("cuda"))
        unused = f"; no GPU is used, since {why}" if why else ""
        kernels = torch.backends.cpu.get_cpu_capability()
        return f"cpu ({kernels}, {bfloat16} instructions for bfloat16){unused}"
    if device.type != "cuda" or not torch.cuda.is_available():
        return f"{device}, of which the driver tells nothing"
    gpu = torch.cuda.get_device_properties(device)
    return (
        f"{device} ({gpu.name}, {gpu.total_memory / 2**30:.0f} GiB, {bfloat16} instructions for "
        f"bfloat16); CUDA {torch.version.cuda}, cuDNN {torch.backends.cudnn.version()}"
    )


def _report_speeds(device: torch.device) -> None:
    speeds = speed.Speeds(device)
    projections = {preset: speeds.project(preset) for preset in speed.PRESETS}
    _say("\nExamples trained per second:")
    for name, rate in speeds.examples_per_second.items():
        _say(f"  {rate:>10,.0f}  {name}")
    _say("\nRough times that these project for the default targets:")
    for preset, seconds in projections.items():
        places = {"cuda": "this GPU", "mps": "this GPU", "cpu": "one core"}
        shares = [f"{duration(amount)} of {places[kind]}" for kind, amount in seconds.items()]
        _say(f"  {preset:<12} {' and '.join(shares)}")


def _say(line: str) -> None:
    print(line, flush=True)
