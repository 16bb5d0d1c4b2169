"""The built-in families. Each folder has a family's mathematics, and its `study` half."""

from importlib import import_module
from typing import Any

NAMES = (
    "sgd",
    "sgld",
    "extensions",
    "cmi",
    "measures",
    "curvature",
    "certificates",
    "compare",
    "contrasts",
)


def built_in() -> dict[str, Any]:
    """Each `Family`, by its name. Only this loads the families' halves that need the engine."""
    return {name: import_module(f"{__name__}.{name}.plan").FAMILY for name in NAMES}
