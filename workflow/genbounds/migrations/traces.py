"""Finds the stored traces whose standard error an earlier genbounds left incomplete."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from genbounds.core.errors import InputError
from genbounds.core.settings.training import TARGETS
from genbounds.engine.cache import artifacts
from genbounds.engine.cache.job import Job
from genbounds.engine.planning.graph import Graph

RULES = ("hessian_trace", "bound", "audit_split")


def set_aside_unresolved_traces(graph: Graph) -> None:
    """They are estimated again. See `curvature.trace.resolved`."""
    outdated = [job for job in graph.jobs.values() if _is_outdated(job)]
    for job in outdated:
        artifacts.set_aside(job.path, artifacts.SUPERSEDED)
    if outdated:
        graph.notices.append(
            f"{len(outdated)} estimates of an earlier genbounds are computed again, because their "
            "standard errors left out the probe set. Nothing is trained again"
        )


def _is_outdated(job: Job) -> bool:
    if job.rule not in RULES or TARGETS.get(job.settings.criterion) == "classes":
        return False
    with suppress(InputError):  # it is missing, or a job will report its damage
        traces = _probe_traces(job.read("trained", "perturbed"))
        return any(one["method"] != "exact" and not one.get("is_resolved") for one in traces)
    return False


def _probe_traces(stored: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for measured in filter(None, [stored.get("trained"), *stored.get("perturbed", [])]):
        yield measured["point"]["probe_trace"]
