"""The jobs that write figures and tables."""

import itertools
from collections.abc import Sequence

import pandas as pd
import torch

from genbounds.bounds.langevin import Runs
from genbounds.cache.artifacts import write_text
from genbounds.cache.job import Job
from genbounds.cache.results import Report
from genbounds.report.audit import write_audit
from genbounds.report.claims_page import claims_page
from genbounds.report.extensions import write_extensions
from genbounds.report.figures import draw
from genbounds.report.selection import origin
from genbounds.report.sgld import write_sgld
from genbounds.report.table_1 import write_table_1
from genbounds.report.tables import with_terms, write_tables
from genbounds.stages import rows
from genbounds.stages.auditing import audit_table


def report(job: Job, device: torch.device) -> None:
    """Older stamps go first and the new one comes last, so no stamp outlives what it stood for."""
    for stale in job.path.parent.iterdir():
        if stale != job.log:
            stale.unlink()
    WRITERS.get(job.settings.name, _figure)(job.settings)
    write_text(job.path, "")


def _figure(report: Report) -> None:
    draw(report.figure, rows.bounds_table(report), report.outputs)


def _table_1(report: Report) -> None:
    write_table_1(rows.bounds_table(report), report.outputs[0].parent)


def _tables(report: Report) -> None:
    write_tables(rows.results_of(report), *report.outputs)


def _claims(report: Report) -> None:
    write_text(report.outputs[0], claims_page(with_terms(rows.results_of(report))))


def _audit(report: Report) -> None:
    write_audit(audit_table(report), rows.bounds_table(report), report.outputs[0].parent)


def _sgld(report: Report) -> None:
    def runs(jobs: Sequence[Job]) -> Runs:
        settings = jobs[0].settings
        outer = itertools.groupby(jobs, lambda job: job.part % settings.INNER_STRIDE)
        return Runs.of(settings, [[job.read() for job in inner] for _, inner in outer])

    experiments = {name: runs(jobs) for name, jobs in report.groups.items()}
    write_sgld(experiments, report.outputs[0].parent, origin(report.preset, ""))


def _extensions(report: Report) -> None:
    rates = pd.DataFrame([row for job in report.groups["rates"] for row in job.read()["rows"]])
    corollaries = rows.corollaries_table(report.cells)
    write_extensions(corollaries, rates, report.outputs[0].parent, origin(report.preset, ""))


WRITERS = {
    "table_1": _table_1,
    "tables": _tables,
    "cell": _tables,
    "claims": _claims,
    "audit": _audit,
    "sgld": _sgld,
    "extensions": _extensions,
}
