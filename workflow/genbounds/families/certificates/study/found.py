"""Turns the jobs' counts into certificates."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from genbounds.core.intervals import Estimate, share_of
from genbounds.engine.cache.job import Job
from genbounds.families.certificates import assumptions, quantities
from genbounds.families.certificates.certificate import Certificate
from genbounds.families.certificates.evidence import Confidence, Evidence, certify
from genbounds.families.certificates.study.plan import Planned


@dataclass(frozen=True)
class Found:
    method: str
    certificate: Certificate
    """Without its model."""
    subject: Job
    """The job that scored the certified model on the held-out examples."""
    earlier: "Found | None" = None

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
        """n, and the test error."""
        stored = self.subject.read("n", "predictions", "test_errors")
        return stored["n"], share_of(stored["test_errors"], len(stored["predictions"]))


def certificates_of(planned: Planned) -> Iterator[Found]:
    confidence = Confidence(planned.experiment.delta, planned.experiment.tried)
    return (_found(method, planned, confidence) for method in planned.experiment.chosen_methods())


def _found(method: str, planned: Planned, confidence: Confidence) -> Found:
    job = planned.jobs.get(method) or planned.jobs["predict"]
    names = ("n", "compression_set", "picks", "counts", "message", "errors", "predictions")
    stored = job.read(*names, "test_errors")
    sample = (bool(job.settings.groups), job.settings.repeats)
    taken = assumptions.of_training(*sample, planned.experiment.pretrained)
    taken += assumptions.of_backbone(job.settings)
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
            quantity, taken = quantities.DISAGREEMENT, assumptions.of_disagreement(*sample)
            confidence = replace(confidence, delta=confidence.delta / 2)
            earlier = _found("pick_to_learn", planned, confidence)
            differ = stored["predictions"] != earlier.subject.read("predictions")["predictions"]
            counts = {"disagreements": int(np.sum(differ)), "unlabelled": len(differ)}
    evidence = Evidence(quantity, counts, sample[0], taken)
    return Found(
        method,
        certify(evidence, confidence, earlier.certificate if earlier else None),
        job,
        earlier,
    )
