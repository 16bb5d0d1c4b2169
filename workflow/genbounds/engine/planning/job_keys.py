"""The keys under which a job's results are cached."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from genbounds.core.digest import key
from genbounds.core.settings.problem import Architecture, Problem, Source
from genbounds.core.settings.types import Settings
from genbounds.engine.config.user_files import UserFile
from genbounds.engine.planning.family import Stage
from genbounds.engine.planning.graph import Inputs
from genbounds.engine.planning.shared_stages import FEATURES, PREPARE

BACKBONE_SETTINGS = ("backbone", "backbone_pixels")

Files = Mapping[str, UserFile]


def job_key_of(
    stage: Stage, folder: str, settings: Settings, files: Files, inputs: Inputs, identity: object
) -> str:
    """Data and the user's files count by their contents, never by their names."""
    declared = settings.declarations()
    keyed = {name: value for name, value in settings.changed().items() if name not in declared}
    if isinstance(settings, Source) and (stage is PREPARE or "data" in inputs):
        keyed = {name: keyed[name] for name in keyed.keys() - {"dataset", "source", *files}}
        if stage is not FEATURES:  # the key of its data covers them
            keyed = {name: keyed[name] for name in keyed.keys() - {*BACKBONE_SETTINGS}}
    digests = {name: file.identity for name, file in files.items()}
    earlier: dict[str, Any]
    if stage.parts_follow_settings:
        earlier = {name: sorted({job.key for job in jobs}) for name, jobs in inputs.items()}
    else:
        earlier = {name: [[job.key, job.part] for job in jobs] for name, jobs in inputs.items()}
    return key(stage.name, stage.version, folder, keyed, digests, earlier, identity)


def value_key_of(
    stage: Stage, folder: str, settings: Settings, files: Files, inputs: Inputs, identity: object
) -> str:
    """Names the real values that are checked for a job: its examples, or its model's start."""
    if stage is PREPARE:
        plain = {name: replace(file, released_digest="") for name, file in files.items()}
        return job_key_of(stage, folder, settings, plain, inputs, identity)
    if "model" not in files or "data" not in inputs or not isinstance(settings, Problem):
        return ""
    has_one_logit = getattr(settings, "criterion", "") == "logistic"
    architecture = settings.keeping(Architecture).changed()
    return key(
        files["model"].digest, inputs["data"][0].value, architecture, settings.seed, has_one_logit
    )
