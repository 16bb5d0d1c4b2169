"""Builds a study's certificates from its jobs' counts, saves them, and verifies the files.

A file holds the settings from which `genbounds verify` rebuilds its data and its initial model.
"""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import nn

from genbounds.core.data.pool import Pool
from genbounds.core.data.rows import categories_of
from genbounds.core.data.sample import Sample
from genbounds.core.devices import resolve_device
from genbounds.core.errors import InputError
from genbounds.core.intervals import Estimate, proportion_estimate
from genbounds.core.models.weights import frozen_parameters
from genbounds.core.settings.base import Count, Settings, check
from genbounds.core.settings.problem import SOURCES, TITLES, Problem
from genbounds.engine.cache.job import Job
from genbounds.engine.config.study_files import configured_runtime
from genbounds.engine.config.user_files import Finder
from genbounds.engine.planning.plan import Plan
from genbounds.engine.stages import worker
from genbounds.engine.stages.load_artifacts import initial_model, load_pool
from genbounds.families.certificates import certificate_file, quantities, stages, wording
from genbounds.families.certificates.certificate import Certificate, Confidence, Evidence, certify
from genbounds.families.certificates.digests import ingredients_of
from genbounds.families.certificates.plan import FAMILY, Planned
from genbounds.families.certificates.settings import OPTIONS
from genbounds.families.certificates.stages import load_stored_model
from genbounds.families.certificates.verification import verify_on_sample

SEEDED = "the starting model was drawn from its seed, so it knows nothing of the examples"
CPU = torch.device("cpu")


@dataclass(frozen=True)
class StudyCertificate:
    """One method's certificate in a study, with the jobs that it was computed from."""

    method: str
    certificate: Certificate
    """The certificate, without its model."""
    subject: Job
    """The job that scored the certified model on the held-out examples."""
    earlier: "StudyCertificate | None" = None

    @property
    def jobs(self) -> list[Job]:
        return [self.subject, *(self.earlier.jobs if self.earlier else ())]

    @property
    def counts(self) -> dict[str, Any]:
        return {**(self.earlier.counts if self.earlier else {}), **self.certificate.counts}

    @property
    def is_ordinary(self) -> bool:
        return "model" in self.subject.inputs

    @property
    def model(self) -> Path:
        return self.subject.inputs.get("model", [self.subject])[0].path

    @property
    def learner(self) -> str:
        return self.subject.settings.learner() if self.is_ordinary else self.subject.rule

    def measured(self) -> tuple[int, Estimate]:
        """Reads the number of training examples and the test error."""
        stored = self.subject.read("n", "predictions", "test_errors")
        return stored["n"], proportion_estimate(stored["test_errors"], len(stored["predictions"]))


def certificates_of(planned: Planned) -> Iterator[StudyCertificate]:
    confidence = Confidence(planned.experiment.delta, planned.experiment.tried)
    return (
        _certificate_of(method, planned, confidence)
        for method in planned.experiment.chosen_methods()
    )


def _certificate_of(method: str, planned: Planned, confidence: Confidence) -> StudyCertificate:
    job = planned.jobs.get(method) or planned.jobs["predict"]
    names = ("n", "compression_set", "picks", "counts", "message", "errors", "predictions")
    stored = job.read(*names, "test_errors")
    has_groups, repeats = bool(job.settings.groups), job.settings.repeats
    assumptions = wording.training_assumptions(has_groups, repeats, planned.experiment.pretrained)
    assumptions += wording.backbone_assumptions(job.settings)
    earlier = None
    n = {"certified_on": stored["n"]}
    match method:
        case "pick_to_learn":
            quantity = quantities.PICK_TO_LEARN
            counts = {"picks": stored["picks"], "k": len(stored["compression_set"]), **n}
        case "pac_bayes":
            quantity = (
                quantities.LEARNED_PRIOR if job.settings.prior_share else quantities.DATA_FREE
            )
            counts = stored["counts"]
        case "compression":
            quantity = quantities.COMPRESSION
            counts = {"bits": 8 * len(stored["message"]), "errors": stored["errors"], **n}
        case "hold_out":
            quantity = quantities.HOLD_OUT
            counts = {"errors": stored["test_errors"], "certified_on": len(stored["predictions"])}
        case _:  # the two terms get half of δ each
            quantity = quantities.DISAGREEMENT
            assumptions = wording.disagreement_assumptions(has_groups, repeats)
            confidence = replace(confidence, delta=confidence.delta / 2)
            earlier = _certificate_of("pick_to_learn", planned, confidence)
            differ = stored["predictions"] != earlier.subject.read("predictions")["predictions"]
            counts = {"disagreements": int(np.sum(differ)), "unlabelled": len(differ)}
    evidence = Evidence(quantity, counts, has_groups, assumptions)
    return StudyCertificate(
        method,
        certify(evidence, confidence, earlier.certificate if earlier else None),
        job,
        earlier,
    )


def save(found: StudyCertificate, pretrained: bool, path: Path) -> None:
    """Writes the certificate's file, with the settings that rebuild its data and initial model."""
    saved = _with_model(found, pretrained).saved()
    study = {"settings": _recipe(found), "earlier": found.earlier and _recipe(found.earlier)}
    certificate_file.write(
        path, replace(saved, claim=saved.claim.model_copy(update={"study": study}))
    )


def _recipe(found: StudyCertificate) -> dict[str, Any]:
    settings = found.subject.settings
    own = {"n"}
    if found.is_ordinary:  # a built-in criterion may decide the shape of the outputs
        own = {"criterion"} - found.subject.files.keys()
    return {k: v for k, v in settings.non_defaults().items() if k in {*Problem.model_fields, *own}}


def _with_model(found: StudyCertificate, pretrained: bool) -> Certificate:
    """Completes a certificate with its stored model and its digests, so that it can be saved."""
    job = found.subject
    pool = load_pool(job.input("data").path)
    model = load_stored_model(found.model, initial_model(job.settings, pool, job.files))
    stored = job.read("message", "predictions", "arithmetic")
    options: dict[str, Any]
    if found.is_ordinary:
        start = model
        sample = stages.held_out_sample(job.settings, pool, CPU, is_labelled=not found.earlier)
        options = {"predictions": categories_of(stored["predictions"], "predictions")}
        options |= {"delta": found.earlier.certificate.delta} if found.earlier else {}
    else:
        start = initial_model(job.settings, pool, job.files)
        sample = stages.certified_sample(job.settings, pool, CPU)
        settings = job.settings.project_to(OPTIONS[found.method]).non_defaults()
        options = {"settings": settings, "pretrained": pretrained}
    ingredients = ingredients_of(found.method, start, sample, **options)
    arithmetic = (
        certificate_file.Arithmetic(**stored["arithmetic"]) if "arithmetic" in stored else None
    )
    return replace(
        found.certificate,
        model=model,
        message=stored["message"].tobytes() if "message" in stored else None,
        ingredients=ingredients.model_copy(update={"arithmetic": arithmetic}),
        earlier=_with_model(found.earlier, pretrained) if found.earlier else None,
    )


def verify_study(
    saved: certificate_file.Saved,
    data: str | None,
    data_dir: Path | None,
    results_dir: Path | None,
    device: str,
    may_run_code: bool,
) -> Certificate:
    """Verifies a file that a study saved. No cache is used unless one is named."""
    with tempfile.TemporaryDirectory() as empty:
        folders = data_dir or configured_runtime().data_dir, results_dir or Path(empty)
        return Verifier(data, *folders, resolve_device(device), may_run_code).verify(saved)


class Recipe(Problem):
    """The settings that rebuild a certificate's data and initial model."""

    n: Count | None = None
    criterion: Literal["cross_entropy", "logistic", "squared"] = "cross_entropy"


class Origin(Settings):
    """The entry `study` of a certificate's file."""

    model_config = Settings.model_config | {"extra": "ignore"}

    settings: Recipe
    earlier: Recipe | None = None


@dataclass(frozen=True)
class Verifier:
    """Verifies a study's certificate file on the data and the model that its recipe rebuilds."""

    data: str | None
    data_dir: Path
    results_dir: Path
    device: torch.device
    may_run_code: bool

    def verify(self, saved: certificate_file.Saved) -> Certificate:
        if saved.claim.study is None:
            raise InputError(
                "it was saved from Python, so it does not say how to build its model and data; "
                "check it with genbounds.certificates.verify(path, model, data)"
            )
        origin = check(Origin, saved.claim.study, "study")
        return self._verify(saved, origin.settings, origin.earlier)

    def _verify(
        self, saved: certificate_file.Saved, recipe: Recipe, of_earlier: Recipe | None = None
    ) -> Certificate:
        evidence = saved.claim.evidence
        model, pool = self._rebuild(recipe)
        is_seeded = ":" not in recipe.model
        if evidence.method not in ("hold_out", "disagreement"):
            sample = stages.certified_sample(recipe, pool, self.device)
            found = verify_on_sample(saved, model, sample, is_untrained=is_seeded)
            return _with_study(found, recipe, is_seeded)
        _load_weights(model, saved)
        earlier: tuple[Certificate, Sample] | None = None
        if saved.claim.earlier and of_earlier:
            inputs = stages.held_out_sample(of_earlier, pool, self.device, is_labelled=False)
            earlier = (
                replace(self._verify(saved.earlier(), of_earlier), has_groups=False),
                inputs,
            )
        sample = stages.held_out_sample(recipe, pool, self.device, is_labelled=not earlier)
        return _with_study(verify_on_sample(saved, model, sample, earlier=earlier), recipe, False)

    def _rebuild(self, recipe: Recipe) -> tuple[nn.Module, Pool]:
        """Rebuilds the initial model and the data by planning a study and running its data job."""
        data_dir = self.data_dir
        if self.data and recipe.dataset in TITLES and Path(self.data).is_dir():
            data_dir = Path(self.data)
        elif self.data:
            is_known = recipe.source != "official"
            recipe = recipe.with_changes(**{"source" if is_known else "dataset": self.data})
        self._check_references(recipe)
        base = recipe.project_to(Problem).non_defaults() | {"criterion": recipe.criterion}
        study = {
            "preset": "custom",
            "data_dir": data_dir,
            "results_dir": self.results_dir,
            "certificates": {"verified": {"base": base, "methods": ["hold_out"]}},
        }
        plan = Plan(study, {"certificates": FAMILY}, [Path.cwd()])
        (job,) = plan.targets["certificates"].reads
        worker.complete(job.input("data"), self.device)
        pool = load_pool(job.input("data").path)
        return initial_model(recipe, pool, job.files).to(self.device), pool

    def _check_references(self, recipe: Recipe) -> None:
        """Refuses code that the user has not agreed to run, and data that cannot be found.

        A study file beside the certificate is no consent, as its author may have sent both.
        """
        finder = Finder([Path.cwd()])
        for reference in (recipe.dataset, recipe.source, recipe.model):
            if ".py:" in reference and reference != self.data and not self.may_run_code:
                raise InputError(
                    f"the certificate was made with the function {reference}. Put that file in "
                    "this folder, read it, and add --run-code to let it run"
                )
        for reference in {recipe.dataset, recipe.source} - {*TITLES, *SOURCES}:
            finder.require(reference, "its data", "give the path of your copy with --data")


def _load_weights(model: Any, saved: certificate_file.Saved) -> None:
    try:
        model.load_state_dict(frozen_parameters(model) | saved.weights())
    except RuntimeError as error:
        raise InputError("the weights in the file do not fit the model that it names") from error


def _with_study(found: Certificate, recipe: Recipe, is_seeded: bool) -> Certificate:
    """Adds what the study's settings say of the examples, and what is known of a seeded start."""
    sample = wording.sample_assumptions("examples", bool(recipe.groups), recipe.repeats)
    known = wording.sample_assumptions("examples", found.has_groups, recipe.repeats)
    confirmed = found.confirmed
    if is_seeded:
        known += [wording.UNSEEN_BY_THE_START, wording.DECLARED_PRETRAINED]
        confirmed += (SEEDED,)
    others = [line for line in found.assumptions if line not in known]
    assumptions = (*sample, *others, *wording.backbone_assumptions(recipe))
    return replace(
        found, has_groups=bool(recipe.groups), assumptions=assumptions, confirmed=confirmed
    )
