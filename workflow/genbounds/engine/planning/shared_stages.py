"""The stages that all families share."""

from genbounds.core.settings.base import Settings
from genbounds.core.settings.problem import Source
from genbounds.core.settings.training import Training
from genbounds.engine.planning.costs import features_cost, preparation_cost, training_cost
from genbounds.engine.planning.family import Stage

PREPARE = Stage(
    "prepare",
    Source,
    "genbounds.engine.stages.preparation:prepare",
    parts_follow_settings=True,
    cost=preparation_cost,
)
FEATURES = Stage(
    "features",
    Source,
    "genbounds.engine.stages.preparation:features",
    cost=features_cost,
    parts_follow_settings=True,
)
DATA_RULES = (PREPARE.name, FEATURES.name)
"""The stages whose jobs can be the input `data` of a later job."""
PREFLIGHT = Stage(
    "preflight", Settings, "genbounds.engine.stages.checks:preflight", parts_follow_settings=True
)
TRAIN = Stage(
    "train",
    Training,
    "genbounds.engine.stages.training:train",
    cost=training_cost,
    check="genbounds.engine.stages.checks:check_trainings",
    trains=True,
    ignores=["heldout_size", "splits"],
    parts_follow_settings=True,
)
STAGES = (PREPARE, FEATURES, PREFLIGHT, TRAIN)
