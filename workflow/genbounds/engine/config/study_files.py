"""Reads study files and merges them over a preset."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, FiniteFloat

from genbounds.core.errors import InputError
from genbounds.core.settings.base import Whole, check
from genbounds.engine.config import yaml_files
from genbounds.engine.config.study import Preset, Runtime, runtime_of
from genbounds.engine.config.yaml_files import Quoted
from genbounds.report.settings import Appearance

PRESETS = Path(__file__).with_name("presets")
DEFAULT_FILE = Path("config.yaml")
FROM_PYTHON = ".genbounds"
"""The folder in which `genbounds.run` keeps the dictionaries that it is given."""
ARGUMENTS = ("model_args", "optimizer_args", "schedule_args", "args")
"""The keys whose entries go to the user's function, which says nothing of their types."""

_Argument = Annotated[Whole | FiniteFloat | bool | str, Field(union_mode="left_to_right")]


def merged_settings(files: Sequence[Path], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Merges the preset, then each file, then the overrides."""
    layers = [*map(read_file, files), tidy_overrides(overrides)]
    named = [layer["preset"] for layer in layers if layer.get("preset") is not None]
    preset = check(Preset, named[-1] if named else "paper", "preset")
    merged = read_file(PRESETS / f"{preset}.yaml")
    for layer in filter(None, layers):
        merged = _merge(_without_dependants(merged, layer), layer)
    return merged | {"preset": preset}


def read_file(path: Path) -> dict[str, Any]:
    contents = yaml_files.load(path)
    if contents and not isinstance(contents, dict):
        raise InputError(f"{path} should hold `key: value` pairs")
    return _tidy(contents or {})


def study_files(given: Sequence[str | Path] = ()) -> list[Path]:
    """Lists a study's files: config.yaml, if the current folder has one, then the given ones.

    A study that was given in Python as a dictionary stands alone.
    """
    files = [*map(Path, given)]
    is_alone = any(file.parent.name == FROM_PYTHON for file in files)
    return files if is_alone or not DEFAULT_FILE.is_file() else [DEFAULT_FILE, *files]


def folders_of(files: Sequence[Path]) -> list[Path]:
    """Lists the folders in which a study's own files are looked for."""
    return [*(file.absolute().parent for file in reversed(files)), Path.cwd()]


def configured_runtime() -> Runtime:
    return runtime_of(merged_settings(study_files(), {}))


def configured_appearance() -> Appearance:
    return check(Appearance, merged_settings(study_files(), {}).get("style", {}), "style")


def tidy_overrides(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Normalises the values of --config into the form that `read_file` gives."""
    yaml_files.check_size(overrides, "--config")
    return _tidy(dict(overrides))


def require_study(files: Sequence[Path], overrides: Mapping[str, Any]) -> None:
    """Fails if no study is given, so that a command in the wrong folder does not run the paper."""
    if not (any(map(read_file, files)) or tidy_overrides(overrides).get("preset")):
        found = f"{files[-1]} has no settings" if files else f"{Path.cwd()} has no {DEFAULT_FILE}"
        raise InputError(
            f"there is no study here: {found}. `genbounds init FOLDER` writes a study file to "
            "edit, and `--config preset=demo` runs a small ready-made study"
        )


def _merge(base: Any, change: dict[str, Any]) -> dict[str, Any]:
    """Merges mappings and replaces other values. `null` removes a key; `{}` empties a mapping."""
    merged = dict(base) if isinstance(base, dict) and change else {}
    for key, value in change.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = _merge(merged.get(key), value) if isinstance(value, dict) else value
    return merged


def _without_dependants(settings: dict[str, Any], change: dict[str, Any]) -> dict[str, Any]:
    """Drops each family's entries that run on an experiment which the change removes."""
    experiments = change.get("experiments")
    if not isinstance(experiments, dict):
        return settings
    removed = [name for name, value in experiments.items() if value is None]

    kept = {}
    for family, entries in settings.items():
        changed = change.get(family)
        named = changed if isinstance(changed, dict) else {}  # these may be given another
        dropped = [
            name
            for name, entry in (entries.items() if isinstance(entries, dict) else ())
            if isinstance(entry, dict) and entry.get("experiment") in removed and name not in named
        ]
        if not dropped:
            kept[family] = entries
        elif remaining := {name: one for name, one in entries.items() if name not in dropped}:
            kept[family] = remaining
    return kept


def _tidy(value: Any, place: tuple[str, ...] = ()) -> Any:
    """Lowers the keys' case, drops keys with nothing after them, and turns `null` into None.

    The sweep `lr: [1, 2]` is short for `lr: {lr: [1, 2]}`.
    """
    if isinstance(value, list):
        return [_tidy(item, (*place, "")) for item in value]
    if not isinstance(value, dict):
        return _scalar(value, place)
    parent = place[-1] if place else ""
    tidy = {}
    for key, given in value.items():
        head, dot, argument = str(key).partition(".")
        name = str(key) if parent in ARGUMENTS else head.strip().lower() + dot + argument
        if parent == "arms":  # its name is the user's text, and its settings are no lists to sweep
            tidy[str(key).strip()] = {} if given == "" else _tidy(given, ("arm",))
            continue
        item = _tidy(given, (*place, name))
        if item == "" and not (isinstance(given, Quoted) and _is_argument((*place, name))):
            continue
        if parent == "sweeps" and not isinstance(item, dict | None):
            name, item = name.rpartition(".")[2].lower(), {name: item}
        tidy[name] = item
    return tidy


def _scalar(value: Any, place: tuple[str, ...]) -> Any:
    """Leaves a scalar as text for the settings to parse, but parses an unquoted argument here."""
    if isinstance(value, Quoted) and _is_argument(place):
        return str(value)
    if value is None or str(value).lower() in ("null", "~"):
        return None
    if not _is_argument(place) or value == "":
        return str(value)
    if "sweeps" in place and place[-1]:  # a list without its brackets
        return [check(_Argument, item.strip()) for item in str(value).split(",")]
    return check(_Argument, str(value))


def _is_argument(place: tuple[str, ...]) -> bool:
    return any(name.partition(".")[0] in ARGUMENTS for name in place)
