"""The jobs that write figures and tables."""

import torch

from genbounds.cache.artifacts import write_text
from genbounds.cache.job import Job
from genbounds.cache.results import Report
from genbounds.stages.rows import bounds_table, splits_table


def report(job: Job, device: torch.device) -> None:
    """Older stamps go first and the new one comes last, so no stamp outlives what it stood for."""
    for stale in job.path.parent.iterdir():
        if stale != job.log:
            stale.unlink()
    globals()[job.settings.kind](job.settings)
    write_text(job.path, "")


def tables(report: Report) -> None:
    for path, table in zip(
        report.outputs, (bounds_table(report), splits_table(report.cells)), strict=True
    ):
        write_text(path, table.to_csv(index=False))
