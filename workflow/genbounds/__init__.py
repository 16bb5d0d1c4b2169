"""Information-theoretic generalization bounds for SGD and SGLD.

The public names load on first use, so that planning a workflow never imports torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from genbounds.api import estimate_bounds, hessian_trace
    from genbounds.stages.cached_cell import load_cell
    from genbounds.training.sketch import UpdateRecorder

__all__ = ["UpdateRecorder", "estimate_bounds", "hessian_trace", "load_cell"]

_MODULES = {
    "UpdateRecorder": "training.sketch",
    "estimate_bounds": "api",
    "hessian_trace": "api",
    "load_cell": "stages.cached_cell",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
