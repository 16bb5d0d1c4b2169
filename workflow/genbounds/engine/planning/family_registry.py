"""Loads a study's families: the built-in ones, and plugins from the user's files and packages."""

import inspect
import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from importlib.metadata import entry_points
from typing import Any

from pydantic import create_model

from genbounds.core.errors import InputError
from genbounds.core.settings.base import Name, check
from genbounds.engine.cache.job import Function, resolve
from genbounds.engine.config.study import Study
from genbounds.engine.config.user_files import Finder, InstalledFile, UserFile
from genbounds.engine.planning.family import Family, Stage

ENTRY_POINTS = "genbounds.families"


@dataclass(frozen=True)
class RegisteredFamily:
    """A built-in family, under its key in the study file."""

    name: str
    family: Family
    usable_stages: Sequence[Stage]
    """Its own stages, and those of the built-in families."""

    @property
    def origin(self) -> str:
        """Where the family's code is, for messages."""
        return f"the family {self.name}"

    def reraise_as_user_error(self) -> AbstractContextManager[None]:
        """Reports a fault in the family's code."""
        return nullcontext()

    def bound(self, function: Function) -> Function:
        """Wraps one of the family's functions for a job to call."""
        return function

    def files(self, function: Function | None) -> Mapping[str, UserFile]:
        """Returns the user's files behind one of the family's functions, for its key."""
        return {}

    def check_of(self, stage: Stage) -> Function | None:
        return stage.check


@dataclass(frozen=True)
class PluginFamily(RegisteredFamily):
    """A family from the user's file or package. Its keys cover its code, and its faults name it."""

    file: UserFile
    finder: Finder

    @property
    def origin(self) -> str:
        return str(self.file.path)

    def reraise_as_user_error(self) -> AbstractContextManager[None]:
        return self.file.reraise_as_user_error()

    def bound(self, function: Function) -> Function:
        return partial(_call, self.file, self._locate(function))

    def files(self, function: Function | None) -> Mapping[str, UserFile]:
        found = function and self._locate(function)
        return {"family": self.file} | ({"function": found} if isinstance(found, UserFile) else {})

    def check_of(self, stage: Stage) -> Function:
        """Returns a check that loads the stage before any training, then runs `stage.check`."""
        own_check = stage.check and self._locate(stage.check)
        return partial(_call, self.file, partial(_check_stage, self._locate(stage.run), own_check))

    def check_call(self, function: Function, *arguments: str) -> None:
        """Refuses a function that cannot take these arguments. One given by name is not loaded."""
        if callable(found := self._locate(function)) and not isinstance(found, UserFile):
            _check_signature(found, *arguments)

    def _locate(self, function: Function) -> Function:
        if isinstance(function, str):
            if isinstance(self.file, InstalledFile):
                return function
            return self.finder.function(function, str(self.file.path))
        module = sys.modules.get(getattr(function, "__module__", ""))
        if getattr(module, getattr(function, "__qualname__", ""), None) is not function:
            raise TypeError(f"{function!r} must be a function defined at the top level of a file")
        return function


def registered_families(
    settings: Mapping[str, Any], built_in: Mapping[str, Family], finder: Finder
) -> list[RegisteredFamily]:
    """Lists the built-in families and the plugins. An installed one needs its key in the study."""
    stages = [stage for family in built_in.values() for stage in family.stages]
    registry = [RegisteredFamily(name, family, stages) for name, family in built_in.items()]
    taken = {*built_in, *study_type(registry).model_fields}
    references = check(dict[Name, str], settings.get("families", {}), "families")
    if unknown := settings.keys() - taken - references.keys():
        installed = entry_points(group=ENTRY_POINTS)
        references |= {point.name: point.value for point in installed if point.name in unknown}
    for name, reference in references.items():
        if name in taken:
            raise InputError(f"families.{name}: that name is taken by a key of the study")
        registry.append(_load_plugin(name, reference, stages, finder))
    return registry


def study_type(registry: Sequence[RegisteredFamily]) -> type[Study]:
    """Builds the study's class with every family's keys, so that a misspelt key is recognised."""
    top_level = [one.family.settings for one in registry if one.family.is_top_level]
    keys: dict[str, Any] = {r.name: (Any, None) for r in registry if not r.family.is_top_level}
    return create_model("Study", __base__=(*top_level, Study), **keys)


def _load_plugin(
    name: str, reference: str, built_in_stages: Sequence[Stage], finder: Finder
) -> PluginFamily:
    where = f"families.{name}"
    if ".py:" in reference or ":" not in reference:
        file = finder.function(reference, where)
    else:
        file = InstalledFile.named(reference, where)
    family = file.value()
    if not isinstance(family, Family):
        raise InputError(f"{file.path}: {file.function} should be a genbounds.Family")
    if family.is_top_level:
        raise InputError(f"{file.path}: only a built-in family can have top-level keys")
    beside_file = finder.beside(file)
    return PluginFamily(name, family, [*family.stages, *built_in_stages], file, beside_file)


def _call(file: UserFile, function: Function, *arguments: Any) -> Any:
    with file.reraise_as_user_error():
        result = resolve(function)(*arguments)
        return list(result) if inspect.isgenerator(result) else result


def _check_stage(run: Function, own_check: Function | None, *arguments: Any) -> None:
    loaded = run.load() if isinstance(run, UserFile) else resolve(run)
    _check_signature(loaded, "job", "device")
    if own_check:
        resolve(own_check)(*arguments)


def _check_signature(function: Any, *arguments: str) -> None:
    try:
        inspect.signature(function).bind(*arguments)
    except TypeError:
        raise TypeError(f"{function.__name__} must take ({', '.join(arguments)})") from None
