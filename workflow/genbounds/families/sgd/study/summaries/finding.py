"""Which summaries hold a cell's results, and whether two of them agree."""

from collections.abc import Iterable

from genbounds.engine.cache.summaries import Collection, Stored, SummaryKind, are_close
from genbounds.families.sgd.study.summaries.summary import Keys, Summary
from genbounds.migrations.intervals import read_summary

COMPARED = ("value", "gap", "cross_gap", "penalty", "trajectory", "flatness")
MOST_NAMED = 10


def first_difference(first: Summary, second: Summary) -> str:
    if first.diverged != second.diverged:
        return "only one diverged"
    second_rows = {(row.bound, row.lam): row for row in second.bounds}
    for row in first.bounds:
        other = second_rows.get((row.bound, row.lam), row)
        for column in COMPARED:
            one, two = (each.numbers.get(column, 0) for each in (row, other))
            if not are_close(one, two):
                return f"{row.bound} has the {column} {one:.6g} and {two:.6g}"
    return ""


KIND = SummaryKind("", read_summary, first_difference)


def find(collection: Collection, cell_id: str, keys: Keys) -> list[Stored]:
    """The summaries that hold these very results, in the order of their folders.

    Those with the results of more stages, such as the exact bounds, go first. Within a folder they
    replace the others, whose random traces may have been estimated again since.
    """
    found = [one for one in collection.by_cell.get(cell_id, []) if one.summary.keys.cover(keys)]
    exact = {one.path.parent for one in found if one.summary.keys.has_exact_bounds()}
    found = [
        one for one in found if one.summary.keys.has_exact_bounds() or one.path.parent not in exact
    ]
    return sorted(found, key=lambda one: -len(one.summary.keys.stages))


def with_only(found: Iterable[Stored], further_bounds: list[str]) -> list[Stored]:
    return [Stored(path, summary.with_only(further_bounds)) for path, summary in found]


def lacking_exact_bounds(cell_ids: Iterable[str]) -> list[str]:
    """A sentence that names those cells, or none."""
    if not (names := list(cell_ids)):
        return []
    more = f", and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
    return [
        f"{len(names)} of the cells have only the paper's approximations, since their summaries "
        f"are from before there were exact bounds: {', '.join(names[:MOST_NAMED])}{more}. The "
        "column warnings of bounds.csv marks them. To add the exact bounds, run the study again "
        "where its cache is; nothing is trained again"
    ]
