"""The job that writes a target's figures and tables."""

import platform
from importlib.metadata import version

from genbounds.core.errors import InputError
from genbounds.core.files import write_text
from genbounds.engine.cache import stamps
from genbounds.engine.cache.artifacts import package_versions
from genbounds.engine.cache.job import Job, resolve, warnings_of
from genbounds.engine.config import yaml_files
from genbounds.engine.planning.family import Report
from genbounds.engine.planning.plan import headlines_of
from genbounds.report.appearance import using
from genbounds.report.page import Section, page_text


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
    stamps.write(job.path, headline if isinstance(headline, str) else "", job.settings.report.paths)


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
    further = {name: version(name) for name in ("scipy", "snakemake")}
    text = page_text(
        title=f"genbounds report: the preset {report.preset}",
        note=report.note,
        headlines=headlines_of(job for _, job in report.contents.drawn),
        warnings=warnings_of([job for target, _ in report.contents.drawn for job in target.reads]),
        sections=sections,
        settings=yaml_files.dump(report.contents.settings),
        versions=package_versions() | further | {"Python": platform.python_version()},
    )
    write_text(report.paths[0], text)
