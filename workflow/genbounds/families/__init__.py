"""The built-in families. Each folder holds one family's mathematics and its part of a study."""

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
    """Returns each `Family` by name. Only this imports the modules that need the engine."""
    return {name: import_module(f"{__name__}.{name}.plan").FAMILY for name in NAMES}
