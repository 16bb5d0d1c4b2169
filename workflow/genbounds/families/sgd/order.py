"""The order of the work, which lets an unfinished run answer as much as it can."""

from collections.abc import Iterable, Sequence

from genbounds.families.sgd.cells import CellJobs

FIRST_SWEEPS = ("base", "grid")


def priorities(cells: Sequence[CellJobs]) -> dict[str, int]:
    """By each stage's key. One cell ends before the next: the bases, the grids, then the rest."""
    ordered = sorted(cells, key=lambda cell: _urgency(cell.sweeps))
    by_key: dict[str, int] = {}
    for position, cell in enumerate(ordered):
        for job in (*cell.trainings, *cell.artifacts()):
            for stage in (job, *job.inputs.get("solve", ())):
                by_key.setdefault(stage.key, len(ordered) - position)
    return by_key


def _urgency(sweeps: Iterable[str]) -> int:
    names = {sweep.partition("/")[2] for sweep in sweeps}
    return next((i for i, name in enumerate(FIRST_SWEEPS) if name in names), len(FIRST_SWEEPS))
