"""Reads and writes the YAML of study files, with every scalar as text and limits on size."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar

import yaml

from genbounds.core.errors import InputError

MAX_BYTES = 100_000
MAX_VALUES = 100_000
MAX_DEPTH = 20
"""This limit and MAX_VALUES apply with every alias expanded."""


class Quoted(str):
    """Text that was written in quotation marks."""


def load(path: Path) -> Any:
    if not path.is_file():
        raise InputError(f"there is no study file {path}")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path}: a study file may have up to {MAX_BYTES:,} bytes")
    try:
        with path.open("rb") as file:
            return yaml.load(file, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{path}{line}: {error.problem}") from None
    except yaml.YAMLError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except RecursionError:
        raise _too_deep(str(path)) from None


def dump(settings: Mapping[str, Any]) -> str:
    as_text = json.loads(json.dumps(settings, default=str), parse_int=str, parse_float=str)
    return yaml.dump(as_text, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=80)


def check_size(root: Any, source: str) -> None:
    """Refuses YAML nodes or plain values that are too many or too deep. Stops at the limit."""
    waiting = [(root, 0)]
    count = 1
    while waiting:
        item, depth = waiting.pop()
        if depth > MAX_DEPTH:
            raise _too_deep(source)
        inside = [(part, depth + 1) for part in _parts(item)]
        count += len(inside)
        if count > MAX_VALUES:
            raise InputError(
                f"{source} has over {MAX_VALUES:,} keys and values once its aliases are written out"
            )
        waiting += inside


class _Loader(yaml.SafeLoader):
    """Leaves scalars as text for the settings to type: YAML would read `010` as 8."""

    yaml_implicit_resolvers: ClassVar[Any] = {  # type: ignore[misc]
        first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith(":merge")]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def construct_document(self, node: yaml.Node) -> Any:
        check_size(node, self.name)
        return super().construct_document(node)

    def construct_scalar(self, node: Any) -> Any:
        text = super().construct_scalar(node)
        return Quoted(text) if node.style else text

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> Any:
        seen = set()
        for key, _ in node.value:
            if (name := str(key.value).lower()) in seen:
                raise yaml.MarkedYAMLError(None, None, f"{name} is given twice", key.start_mark)
            seen.add(name)
        return super().construct_mapping(node, deep)


class _Dumper(yaml.SafeDumper):
    """Writes text without quotation marks, as `_Loader` reads it."""

    yaml_implicit_resolvers = _Loader.yaml_implicit_resolvers

    def represent_list(self, data: Any) -> yaml.SequenceNode:
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=True)


_Dumper.add_representer(list, _Dumper.represent_list)


def _parts(item: Any) -> Iterable[Any]:
    match item:
        case yaml.MappingNode():
            return (node for pair in item.value for node in pair)
        case yaml.SequenceNode():
            return item.value
        case Mapping():
            return (*item, *item.values())
        case list():
            return item
    return ()


def _too_deep(source: str) -> InputError:
    return InputError(
        f"{source} is nested over {MAX_DEPTH} levels deep, or has an alias that refers to itself"
    )
