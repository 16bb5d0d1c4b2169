"""The criterion that a name or a function stands for."""

from collections.abc import Mapping
from typing import Any

from genbounds.core.criteria.base import Criterion
from genbounds.core.criteria.classes import CrossEntropy, Logistic
from genbounds.core.criteria.own import Own
from genbounds.core.criteria.squared import Squared
from genbounds.core.criteria.tokens import NextToken, PerToken
from genbounds.core.errors import InputError, suggest
from genbounds.core.user_code import UserCode

BUILT_IN = {kind.name: kind for kind in (CrossEntropy, Logistic, Squared, NextToken, PerToken)}


def criterion_of(given: Any) -> Criterion:
    if isinstance(given, type):
        raise InputError(f"criterion: is a class; pass {given.__name__}(reduction='none')")
    if callable(given):
        return Own(given)
    name = str(given).strip().lower().replace("-", "_")
    if name not in BUILT_IN:
        raise InputError(f"criterion: unknown {given!r}; {suggest(name, BUILT_IN)}")
    return BUILT_IN[name]()


def job_criterion(settings: Any, files: Mapping[str, UserCode]) -> Criterion:
    """A training without the setting has the cross-entropy."""
    return criterion_of(files.get("criterion") or getattr(settings, "criterion", "cross_entropy"))
