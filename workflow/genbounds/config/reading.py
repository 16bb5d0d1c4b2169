"""Reads study files and lays them over a preset."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import yaml

from genbounds.config.checking import check
from genbounds.config.study import Preset, Runtime
from genbounds.errors import InputError

PRESETS = Path(__file__).with_name("presets")
MAX_BYTES = 100_000


class _Loader(yaml.SafeLoader):
    """Leaves scalars as text for the settings to type: YAML would read `010` as 8."""

    yaml_implicit_resolvers: ClassVar[Any] = {  # type: ignore[misc]
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith(":merge")]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if (name := str(key.value).lower()) in seen:
                raise yaml.MarkedYAMLError(None, None, f"{name} is given twice", key.start_mark)
            seen.add(name)
        return super().construct_mapping(node, deep)


def read_file(path: Path) -> dict[str, Any]:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: a study file may have up to {MAX_BYTES:,} bytes")
    try:
        contents = yaml.load(path.read_bytes(), _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line}: {error.problem}") from None
    except yaml.YAMLError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    if contents and not isinstance(contents, dict):
        raise InputError(f"{path} should hold `key: value` pairs")
    return _tidy(contents or {})


def study_files(given: Sequence[str | Path] = ()) -> list[Path]:
    """config.yaml, if the current folder has one, and then the given files."""
    return [*filter(Path.is_file, [Path("config.yaml")]), *map(Path, given)]


def configured_results_dir() -> Path:
    given = merged_settings(study_files(), {}).get("results_dir", "results")
    return check(Runtime, {"results_dir": given}).results_dir


def merged_settings(files: Sequence[Path], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """The preset, then each file, then the overrides."""
    layers = [*map(read_file, files), _tidy(dict(overrides))]
    named = [layer["preset"] for layer in layers if layer.get("preset") is not None]
    preset = check(Preset, named[-1] if named else "paper", "preset")
    merged = read_file(PRESETS / f"{preset}.yaml")
    for layer in filter(None, layers):
        merged = _merge(merged, layer)
    return merged | {"preset": preset}


def _tidy(value: Any, parent: str = "") -> Any:
    """Lowers the keys' case, drops keys with nothing after them, and turns `null` into None.

    The sweep `lr: [1, 2]` is short for `lr: {lr: [1, 2]}`.
    """
    if isinstance(value, list):
        return [_tidy(item) for item in value]
    if not isinstance(value, dict):
        return None if value is None or str(value).lower() in ("null", "~") else str(value)
    tidy = {}
    for key, given in value.items():
        head, dot, argument = str(key).partition(".")
        name = str(key) if parent == "model_args" else head.strip().lower() + dot + argument
        if (item := _tidy(given, name)) == "":
            continue
        if parent == "sweeps" and not isinstance(item, dict | None):
            name, item = name.removeprefix("model_args.").lower(), {name: item}
        tidy[name] = item
    return tidy


def _merge(base: Any, change: dict[str, Any]) -> dict[str, Any]:
    """Mappings merge, and anything else replaces. `null` removes a key; `{}` empties a mapping."""
    merged = dict(base) if isinstance(base, dict) and change else {}
    for key, value in change.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = _merge(merged.get(key), value) if isinstance(value, dict) else value
    return merged
