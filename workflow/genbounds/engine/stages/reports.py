"""The jobs that write a study's outputs: figures, tables, report.html and quantities.csv."""

import math
import platform
import re
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.metadata import version
from typing import Any

import pandas as pd

from genbounds.core.errors import InputError
from genbounds.core.intervals import Error, Estimate
from genbounds.core.system import write_text
from genbounds.engine.cache import record_files
from genbounds.engine.cache.artifacts import package_versions
from genbounds.engine.cache.job import Job, resolve, warnings_of, with_ancestors
from genbounds.engine.config import yaml_files
from genbounds.engine.planning.family import Report
from genbounds.engine.planning.plan import Numbers, headlines_of
from genbounds.engine.planning.shared_stages import PREPARE
from genbounds.report import tables
from genbounds.report.appearance import using
from genbounds.report.page import Section, page_text
from genbounds.report.quantities import Number, Quantity
from genbounds.report.tables import csv_text

STUDY_COLUMNS = ("dataset", "n", "cell", "converged", "seconds", "training_seconds", "learner")
COLUMNS = (*tables.COLUMNS, *STUDY_COLUMNS, "warnings")


def report(job: Job, device: object) -> None:
    """Draws a target. Its settings are a `Drawing`.

    Older stamps go first and the new one comes last, so no stamp outlives what it stood for.
    The stamp holds the target's headline.
    """
    for stale in job.path.parent.iterdir():
        if stale != job.log:
            stale.unlink()
    with using(job.settings.appearance):
        headline = resolve(job.settings.draw)(job.settings.report)
    if missing := [path for path in job.settings.report.paths if not path.exists()]:
        raise InputError(f"{job.settings.origin}: drawing {job.rule} did not write {missing[0]}")
    record_files.write_stamp(
        job.path, headline if isinstance(headline, str) else "", job.settings.report.paths
    )


def write_page(report: Report) -> None:
    """Writes report.html. The report's contents are a `Page`."""
    groups = report.contents.groups
    sections = [
        Section(
            target.name,
            target.caption,
            job.settings.report.paths,
            groups.get(target.name, ""),
            target.leads,
        )
        for target, job in report.contents.drawn
    ]
    other_versions = {name: version(name) for name in ("scipy", "snakemake")}
    text = page_text(
        title=f"genbounds report: the preset {report.preset}",
        note=report.note,
        headlines=headlines_of(job for _, job in report.contents.drawn),
        warnings=warnings_of([job for target, _ in report.contents.drawn for job in target.reads]),
        sections=sections,
        settings=yaml_files.dump(report.contents.settings),
        versions=package_versions() | other_versions | {"Python": platform.python_version()},
    )
    write_text(report.paths[0], text)


def write_quantities(report: Report) -> None:
    """Writes quantities.csv. The report's contents are the `Numbers` of each target with any."""
    write_text(report.paths[0], csv_text(quantities_table(report.contents)[list(COLUMNS)]))


def quantities_table(per_target: Sequence[Numbers]) -> pd.DataFrame:
    """Tabulates each number of any family, with one more column than the file: `per_model`."""
    times = Times()
    rows = [row for numbers in per_target for row in _rows(numbers, times)]
    return tables.results_table(rows, [*COLUMNS, "per_model"]).astype({"n": "Int64"})


class Times:
    """Adds up how long jobs took, from timing records, which outlive a deleted artifact."""

    def __init__(self) -> None:
        self._seconds = cache(seconds_of)

    def of(self, jobs: Sequence[Job]) -> tuple[float, float]:
        """Returns the seconds behind the jobs' results: all but training, and training."""
        if not jobs:
            return math.nan, math.nan
        behind = [job for job in with_ancestors(jobs) if job.rule != PREPARE.name]
        beyond_training = sum(self._seconds(job) for job in behind if not job.trains)
        training = sum(self._seconds(job) for job in behind if job.trains)
        return round(beyond_training, 2), round(training, 2)


def seconds_of(job: Job) -> float:
    """Returns the time that a job took, or NaN if it resumed from a checkpoint."""
    if timing := record_files.read_timing(job.path):
        return timing.seconds
    # Earlier releases recorded the time only in the log.
    log = job.log.read_text(encoding="utf-8") if job.log.exists() else ""
    times = re.findall(r" done in ([\d.]+) s", log)
    return float(times[-1]) if times and " resuming at " not in log else math.nan


def _rows(numbers: Numbers, times: Times) -> Iterator[dict[str, Any]]:
    declared = {quantity.name: quantity for quantity in numbers.quantities}
    found = resolve(numbers.function)(numbers.report)
    for number in [found] if isinstance(found, Number | None) else found:
        if not isinstance(number, Number):
            raise InputError(f"{numbers.origin}: numbers must yield Numbers, not {number!r:.60}")
        quantity = number.quantity
        if not isinstance(quantity, Quantity):
            if quantity not in declared:
                raise InputError(f"{numbers.origin}: {quantity!r} is not among its quantities")
            quantity = declared[quantity]
        row = tables.result_row(numbers.family, quantity, vars(number))
        row["seconds"], row["training_seconds"] = times.of(number.jobs)
        row["warnings"] = "; ".join(warnings_of(number.jobs))
        if len(number.per_model) > 1 and math.isnan(number.low):
            row |= Estimate.of(
                number.value, Error(number.stderr, len(number.per_model) - 1)
            ).columns()
        yield row
