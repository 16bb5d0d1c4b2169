"""`genbounds verify`: builds a certificate's data and start again, as its file says."""

import tempfile
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import torch
from torch import nn

from genbounds.core.data.pool import Pool
from genbounds.core.data.sample import Sample
from genbounds.core.devices import resolve_device
from genbounds.core.errors import InputError
from genbounds.core.models.unchanged import frozen_parameters
from genbounds.core.settings.checking import check
from genbounds.core.settings.problem import SOURCES, Problem
from genbounds.core.settings.sources import TITLES
from genbounds.core.settings.types import Count, Settings
from genbounds.engine.config.reading import configured_runtime
from genbounds.engine.config.user_files import Finder
from genbounds.engine.planning.plan import Plan
from genbounds.engine.stages import worker
from genbounds.engine.stages.opening import initial_model, open_pool
from genbounds.families.certificates import assumptions
from genbounds.families.certificates.certificate import Certificate
from genbounds.families.certificates.checking import files
from genbounds.families.certificates.checking.verifying import verified_on
from genbounds.families.certificates.study import samples
from genbounds.families.certificates.study.plan import FAMILY

SEEDED = "the starting model was drawn from its seed, so it knows nothing of the examples"


class Recipe(Problem):
    n: Count | None = None
    criterion: Literal["cross_entropy", "logistic", "squared"] = "cross_entropy"


class Origin(Settings):
    """A file's entry `study`."""

    model_config = Settings.model_config | {"extra": "ignore"}

    settings: Recipe
    earlier: Recipe | None = None


@dataclass(frozen=True)
class Verifier:
    data: str | None
    data_dir: Path
    results_dir: Path
    device: torch.device
    may_run_code: bool

    def verify(self, saved: files.Saved) -> Certificate:
        if saved.claim.study is None:
            raise InputError(
                "it was saved from Python, so it does not say how to build its model and data; "
                "check it with genbounds.certificates.verify(path, model, data)"
            )
        origin = check(Origin, saved.claim.study, "study")
        return self._verified(saved, origin.settings, origin.earlier)

    def _verified(
        self, saved: files.Saved, recipe: Recipe, of_earlier: Recipe | None = None
    ) -> Certificate:
        evidence = saved.claim.evidence
        model, pool = self._built(recipe)
        is_seeded = ":" not in recipe.model
        if evidence.method not in ("hold_out", "disagreement"):
            sample = samples.certified(recipe, pool, self.device)
            found = verified_on(saved, model, sample, is_untrained=is_seeded)
            return _with_study(found, recipe, is_seeded)
        _load_weights(model, saved)
        earlier: tuple[Certificate, Sample] | None = None
        if saved.claim.earlier and of_earlier:
            inputs = samples.held_out(of_earlier, pool, self.device, is_labelled=False)
            earlier = replace(self._verified(saved.earlier(), of_earlier), has_groups=False), inputs
        sample = samples.held_out(recipe, pool, self.device, is_labelled=not earlier)
        return _with_study(verified_on(saved, model, sample, earlier=earlier), recipe, False)

    def _built(self, recipe: Recipe) -> tuple[nn.Module, Pool]:
        """Through the plan of a study with those settings, whose data jobs run here."""
        data_dir = self.data_dir
        if self.data and recipe.dataset in TITLES and Path(self.data).is_dir():
            data_dir = Path(self.data)
        elif self.data:
            is_known = recipe.source != "official"
            recipe = recipe.with_changes(**{"source" if is_known else "dataset": self.data})
        self._check_references(recipe)
        base = recipe.keeping(Problem).changed() | {"criterion": recipe.criterion}
        study = {
            "preset": "custom",
            "data_dir": data_dir,
            "results_dir": self.results_dir,
            "certificates": {"verified": {"base": base, "methods": ["hold_out"]}},
        }
        plan = Plan(study, {"certificates": FAMILY}, [Path.cwd()])
        (job,) = plan.targets["certificates"].reads
        worker.complete(job.input("data"), self.device)
        pool = open_pool(job.input("data").path)
        return initial_model(recipe, pool, job.files).to(self.device), pool

    def _check_references(self, recipe: Recipe) -> None:
        """A study file beside the certificate is no consent, as its author may have sent both."""
        finder = Finder([Path.cwd()])
        for reference in (recipe.dataset, recipe.source, recipe.model):
            if ".py:" in reference and reference != self.data and not self.may_run_code:
                raise InputError(
                    f"the certificate was made with the function {reference}. Put that file in "
                    "this folder, read it, and add --run-code to let it run"
                )
        for reference in {recipe.dataset, recipe.source} - {*TITLES, *SOURCES}:
            finder.require(reference, "its data", "give the path of your copy with --data")


def verify_study(
    saved: files.Saved,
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


def _load_weights(model: Any, saved: files.Saved) -> None:
    try:
        model.load_state_dict(frozen_parameters(model) | saved.weights())
    except RuntimeError as error:
        raise InputError("the weights in the file do not fit the model that it names") from error


def _with_study(found: Certificate, recipe: Recipe, is_seeded: bool) -> Certificate:
    """Adds what the study's settings say of the examples, and what is known of a seeded start."""
    sample = assumptions.of_sample("examples", bool(recipe.groups), recipe.repeats)
    known = assumptions.of_sample("examples", found.has_groups, recipe.repeats)
    confirmed = found.confirmed
    if is_seeded:
        known += [assumptions.UNSEEN_BY_THE_START, assumptions.DECLARED_PRETRAINED]
        confirmed += (SEEDED,)
    others = [line for line in found.assumptions if line not in known]
    taken = (*sample, *others, *assumptions.of_backbone(recipe))
    return replace(found, has_groups=bool(recipe.groups), assumptions=taken, confirmed=confirmed)
