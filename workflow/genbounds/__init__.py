"""Information-theoretic generalization bounds for SGD and SGLD.

The public names load on first use, so that planning a workflow never imports torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from genbounds import certificates
    from genbounds.api import estimate_bounds, hessian_trace, load_cell
    from genbounds.cache.job import Cost
    from genbounds.config.training import Training
    from genbounds.config.types import Settings
    from genbounds.plotting import plot
    from genbounds.rivals import complexity_measures, supersample_bounds
    from genbounds.scheduling.family import Family, Number, Quantity, Stage, Target
    from genbounds.stages.opening import load_training
    from genbounds.training.recorder import UpdateRecorder

__all__ = [
    "Cost",
    "Family",
    "Number",
    "Quantity",
    "Settings",
    "Stage",
    "Target",
    "Training",
    "UpdateRecorder",
    "certificates",
    "complexity_measures",
    "estimate_bounds",
    "hessian_trace",
    "load_cell",
    "load_training",
    "plot",
    "supersample_bounds",
]

_MODULES = {
    **dict.fromkeys(["estimate_bounds", "hessian_trace", "load_cell"], "api"),
    **dict.fromkeys(["Family", "Number", "Quantity", "Stage", "Target"], "scheduling.family"),
    **dict.fromkeys(["complexity_measures", "supersample_bounds"], "rivals"),
    "plot": "plotting",
    "Cost": "cache.job",
    "Settings": "config.types",
    "Training": "config.training",
    "UpdateRecorder": "training.recorder",
    "load_training": "stages.opening",
}


def __getattr__(name: str) -> Any:
    if name == "certificates":
        return import_module(f"{__name__}.{name}")
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
