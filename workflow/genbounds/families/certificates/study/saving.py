"""A study's certificates as files that `genbounds verify` takes."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from genbounds.core.data.categories import categories_of
from genbounds.core.settings.problem import Problem
from genbounds.engine.stages.opening import initial_model, open_pool
from genbounds.families.certificates.certificate import Certificate
from genbounds.families.certificates.checking import files
from genbounds.families.certificates.checking.digests import ingredients_of
from genbounds.families.certificates.settings import OPTIONS
from genbounds.families.certificates.study import samples
from genbounds.families.certificates.study.found import Found
from genbounds.families.certificates.study.stages import stored_model

CPU = torch.device("cpu")


def save(found: Found, pretrained: bool, path: Path) -> None:
    saved = _with_model(found, pretrained).saved()
    study = {"settings": _recipe(found), "earlier": found.earlier and _recipe(found.earlier)}
    files.write(path, replace(saved, claim=saved.claim.model_copy(update={"study": study})))


def _recipe(found: Found) -> dict[str, Any]:
    settings = found.subject.settings
    own = {"n"}
    if found.is_ordinary:  # a built-in criterion may decide the shape of the outputs
        own = {"criterion"} - found.subject.files.keys()
    return {k: v for k, v in settings.changed().items() if k in {*Problem.model_fields, *own}}


def _with_model(found: Found, pretrained: bool) -> Certificate:
    job = found.subject
    pool = open_pool(job.input("data").path)
    model = stored_model(found.model, initial_model(job.settings, pool, job.files))
    stored = job.read("message", "predictions", "arithmetic")
    options: dict[str, Any]
    if found.is_ordinary:
        start = model
        sample = samples.held_out(job.settings, pool, CPU, is_labelled=not found.earlier)
        options = {"predictions": categories_of(stored["predictions"], "predictions")}
        options |= {"delta": found.earlier.certificate.delta} if found.earlier else {}
    else:
        start = initial_model(job.settings, pool, job.files)
        sample = samples.certified(job.settings, pool, CPU)
        settings = job.settings.keeping(OPTIONS[found.method]).changed()
        options = {"settings": settings, "pretrained": pretrained}
    ingredients = ingredients_of(found.method, start, sample, **options)
    arithmetic = files.Arithmetic(**stored["arithmetic"]) if "arithmetic" in stored else None
    return replace(
        found.certificate,
        model=model,
        message=stored["message"].tobytes() if "message" in stored else None,
        ingredients=ingredients.model_copy(update={"arithmetic": arithmetic}),
        earlier=_with_model(found.earlier, pretrained) if found.earlier else None,
    )
