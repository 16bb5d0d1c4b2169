"""Adds a run's results to the published ones, and redraws the figures and pages.

The run may leave out any family that is already published, so that it needs no cache of it.
"""

import argparse
import shutil
from pathlib import Path

import pandas as pd
import redraw
from redraw import FULL_WIDTH, FULL_WIDTH_OUTPUT, OUTPUT, PUBLISHED

from genbounds.core.system import write_text

WHOLE_TABLES = [
    "audit.csv",
    "snapshots.csv",
    "certificates/certificates.csv",
    "cmi/cmi.csv",
    "compare/ranking.csv",
    "extensions/corollaries.csv",
    "extensions/rates.csv",
    "measures/measures.csv",
    "sgld/curves.csv",
    "sgld/held_out.csv",
]
TABLES_OF_EVERY_FAMILY = ["quantities.csv", "compare/bounds.csv"]


def add_summaries(run: Path) -> None:
    """Without the run's study.json, which lists only the cells that it planned."""
    for path in run.glob("summaries/**/*-*.json"):
        published = PUBLISHED / path.relative_to(run)
        if not published.exists():
            shutil.copy(path, published)


def replace_tables(run: Path) -> None:
    for name in WHOLE_TABLES:
        if (run / name).exists():
            (PUBLISHED / name).parent.mkdir(exist_ok=True)
            shutil.copy(run / name, PUBLISHED / name)


def update_rows(run: Path, name: str) -> None:
    """A row without a time comes from a summary, and yields to the published one."""
    published, found = (
        pd.read_csv(folder / name, dtype=str).set_index(["family", "cell"], drop=False)
        for folder in (PUBLISHED, run)
    )
    taken = found[found.seconds.notna() | ~found.index.isin(published.index)]
    kept = published[~published.index.isin(taken.index)]
    write_text(PUBLISHED / name, pd.concat([kept, taken]).to_csv(index=False))


def replace_redrawn_files() -> None:
    """Only those that are published, which leaves out the PDFs."""
    for redrawn, folder in [(OUTPUT, PUBLISHED), (FULL_WIDTH_OUTPUT, FULL_WIDTH)]:
        for path in redrawn.rglob("*.*"):
            published = folder / path.relative_to(redrawn)
            if published.exists():
                shutil.copy(path, published)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", type=Path, help="such as results/workstation")
    run = parser.parse_args().run
    add_summaries(run)
    replace_tables(run)
    for name in TABLES_OF_EVERY_FAMILY:
        update_rows(run, name)
    redraw.draw_all()
    replace_redrawn_files()
