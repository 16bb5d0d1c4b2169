"""Joins the summaries of studies that ran apart, finished or not, into the results of one."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from genbounds.core.digest import key
from genbounds.core.errors import InputError
from genbounds.engine.cache import record_files
from genbounds.engine.cache.summaries import OUTLINE, Collection, Stored, summaries_folder
from genbounds.families.sgd.cell_settings import DEFAULTS
from genbounds.families.sgd.summaries.lookup import (
    KIND,
    find,
    lacking_exact_bounds,
    with_only,
)
from genbounds.families.sgd.summaries.summary import Outline, PlacedCell, Results, Summary, Sweep


class Merged(NamedTuple):
    results: Results
    warnings: list[str]


def merge(folders: Sequence[Path], preferred: Path | None = None) -> Merged:
    """Merges the summaries in these folders into one study's results.

    Whatever qualifies the results is a warning, and also goes into their note. Where two summaries
    of a cell disagree, the one in the `preferred` folder counts.
    """
    outlines = {folder: _outline(folder) for folder in folders}
    _check_compatible(outlines)
    studies = list(outlines.values())
    collection = Collection(KIND, folders, preferred, "add --prefer and its folder")
    candidates = _candidates(studies, collection)
    further_bounds = _distinct(name for study in studies for name in study.further_bounds)
    summaries = {
        cell_id: collection.chosen(with_only(found, further_bounds)).summary
        for cell_id, found in candidates.items()
        if found
    }
    if not summaries:
        names = " or ".join(map(str, folders))
        raise InputError(f"no cell of the study that last ran in {names} is finished yet")
    sweeps = _sweeps(studies, summaries)

    remarks = _mixed_settings(sweeps, summaries)
    if len(summaries) < len(candidates):
        done = len({summary.cell_id for summary in summaries.values()})
        count = f"{done} of {done + len(candidates) - len(summaries)} cells"
        remarks.append(f"Unfinished: {count} are done, so these results are partial")
    notes = _distinct(study.note.rstrip(".") for study in studies if study.note) + remarks
    lacking = {one.cell_id: None for one in summaries.values() if not one.keys.has_exact_bounds()}
    warnings = remarks + lacking_exact_bounds(lacking)
    if strays := len(collection.by_cell.keys() - candidates.keys()):
        warnings.append(
            f"Left out, as their cells are in no study's sweeps: {strays} of the summaries"
        )

    preset = " and ".join(_distinct(study.preset for study in studies))
    planned = [cell for study in studies for cell in study.cells if cell.cell_id in summaries]
    arms = {summaries[cell.cell_id].cell_id: cell.arm for cell in planned if cell.arm}
    cells = [c._replace(arm=arms.get(c.summary.cell_id, "")) for c in _placed(sweeps, summaries)]
    return Merged(Results(cells, preset, ". ".join(notes)), warnings)


def _outline(folder: Path) -> Outline:
    path = summaries_folder(folder) / OUTLINE
    if not path.exists():
        raise InputError(
            f"{folder} has no summaries/{OUTLINE}. Name a <results_dir>/<preset>, and if its "
            "study ran before there were summaries, run its target `summaries` first"
        )
    return record_files.read(path, Outline)


def _check_compatible(outlines: Mapping[Path, Outline]) -> None:
    """Raises if one name would mean two things in the merged tables."""
    seen: dict[str, tuple[Path, object]] = {}
    for folder, outline in outlines.items():
        meanings: dict[str, object] = {"lambdas": outline.lambdas}
        meanings |= {f"code for the bound {n}": code for n, code in outline.further_bounds.items()}
        for sweep in outline.sweeps:
            meanings[f"min_accuracy for {sweep.name}"] = sweep.min_accuracy
        for name, meaning in meanings.items():
            first_folder, first_meaning = seen.setdefault(name, (folder, meaning))
            if meaning != first_meaning:
                raise InputError(
                    f"{first_folder} and {folder} cannot be merged, since they have different "
                    f"{name}: {first_meaning} and {meaning}"
                )


def _candidates(studies: Sequence[Outline], collection: Collection) -> dict[str, list[Stored]]:
    """Finds every planned cell's summaries, in any folder. One with more bounds goes first."""
    candidates: dict[str, dict[Path, Stored]] = {}
    for study in studies:
        for cell in study.cells:
            found = candidates.setdefault(cell.cell_id, {})
            found.update((one.path, one) for one in find(collection, cell.cell_id, cell.keys))
    wanted = {name for study in studies for name in study.further_bounds}

    def missing_bounds(stored: Stored) -> int:
        keys = stored.summary.keys
        return len(wanted - keys.further_bounds.keys()) - len(keys.stages)

    alike = _with_equal_settings(studies, candidates)
    return {name: sorted(found, key=missing_bounds) for name, found in alike.items()}


def _with_equal_settings(
    studies: Sequence[Outline], candidates: Mapping[str, Mapping[Path, Stored]]
) -> dict[str, list[Stored]]:
    """Pools the summaries of an experiment's cells that have equal settings but different ids.

    An id also covers the user's data and code, which may not be the same on two machines.
    """
    groups = {cell_id: list(found.values()) for cell_id, found in candidates.items()}
    first_ids: dict[str, str] = {}
    for sweep in (sweep for study in studies for sweep in study.sweeps):
        for cell_id in filter(candidates.get, sweep.cell_ids):
            settings = DEFAULTS | next(iter(candidates[cell_id].values())).summary.settings
            first = first_ids.setdefault(key(sweep.name.partition("/")[0], settings), cell_id)
            if groups[cell_id] is not groups[first]:
                groups[first] += groups[cell_id]
                groups[cell_id] = groups[first]
    return groups


def _sweeps(studies: Sequence[Outline], summaries: Mapping[str, Summary]) -> list[Sweep]:
    """Lists each sweep with its finished cells, one experiment after another."""
    parts: dict[str, list[Sweep]] = {}
    for study in studies:
        for sweep in study.sweeps:
            parts.setdefault(sweep.name, []).append(sweep)
    experiments = _distinct(name.partition("/")[0] for name in parts)
    names = sorted(parts, key=lambda name: experiments.index(name.partition("/")[0]))
    return [_joined(parts[name], summaries) for name in names]


def _joined(parts: Sequence[Sweep], summaries: Mapping[str, Summary]) -> Sweep:
    """Joins the parts of a sweep. One that was divided among studies is sorted by its values."""
    varies = _distinct(name for part in parts for name in part.varies)
    finished = [cell for part in parts for cell in part.cell_ids if cell in summaries]
    cell_ids = _distinct(summaries[cell].cell_id for cell in finished)

    def values(cell_id: str) -> list[tuple[float, str]]:
        return [_sort_key(summaries[cell_id].settings.get(name)) for name in varies]

    if any(part.cell_ids != parts[0].cell_ids for part in parts):
        cell_ids.sort(key=values)
    return parts[0].model_copy(update={"varies": varies, "cell_ids": cell_ids})


def _sort_key(setting: object) -> tuple[float, str]:
    """Sorts numbers by size, and anything else by its text."""
    return (setting, "") if isinstance(setting, int | float) else (0, str(setting))


def _placed(sweeps: Sequence[Sweep], summaries: Mapping[str, Summary]) -> list[PlacedCell]:
    placed: dict[str, PlacedCell] = {}
    for sweep in sweeps:
        for cell_id in sweep.cell_ids:
            cell = placed.get(cell_id, PlacedCell(summaries[cell_id], [], 0))
            threshold = sweep.min_accuracy if sweep.name.endswith("/grid") else cell.min_accuracy
            placed[cell_id] = PlacedCell(cell.summary, [*cell.sweeps, sweep.name], threshold)
    return list(placed.values())


def _mixed_settings(sweeps: Sequence[Sweep], summaries: Mapping[str, Summary]) -> list[str]:
    """Names the settings that differ within a sweep only because the studies' bases differ."""
    mixed: dict[str, set[str]] = {}
    for sweep in (sweep for sweep in sweeps if "arm" not in sweep.varies):
        cells = [DEFAULTS | summaries[cell_id].settings for cell_id in sweep.cell_ids]
        differing = {name for cell in cells for name in cell if cell[name] != cells[0].get(name)}
        if "model" in sweep.varies:  # each model has its own default width
            differing.discard("width")
        mixed.setdefault(sweep.name.partition("/")[0], set()).update(differing - {*sweep.varies})
    return [
        f"The experiment {experiment} joins studies that differ in {', '.join(sorted(settings))}"
        for experiment, settings in mixed.items()
        if settings
    ]


def _distinct(names: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(names))
