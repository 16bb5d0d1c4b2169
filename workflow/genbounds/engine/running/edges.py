"""Which of a job's needs Snakemake is told about."""

from collections.abc import Collection, Iterable, Sequence
from functools import cache

from genbounds.engine.cache.job import Job
from genbounds.engine.planning.graph import Graph, Inputs
from genbounds.engine.planning.shared_stages import PREFLIGHT


class Edges:
    """Sees each file as it was when first asked about, which is while Snakemake plans."""

    def __init__(self, graph: Graph, scratch_rules: Collection[str]) -> None:
        self._graph = graph
        self._scratch_rules = scratch_rules
        self.is_finished = cache(lambda job: job.path.exists() and not graph.runs_again(job))
        self._implied_by = cache(self._waited_for)
        self._lost_behind = cache(self._missing_ancestors)

    def of(self, job: Job) -> Inputs:
        """A finished job asks for nothing that may have been deleted or may be new."""
        needs = self._graph.needs(job)
        if not self.is_finished(job):
            return self.without_implied(needs)
        return {
            name: [need for need in jobs if need.rule != PREFLIGHT.name and self.is_finished(need)]
            for name, jobs in needs.items()
        }

    def without_implied(self, needs: Inputs) -> Inputs:
        """Leaves out what another pending need waits for anyway, which shortens the planning."""
        implied: set[Job] = set()
        for jobs in needs.values():
            implied.update(*map(self._implied_by, jobs))
        return {name: [job for job in jobs if job not in implied] for name, jobs in needs.items()}

    def missing_behind(self, jobs: Iterable[Job]) -> list[Job]:
        """What the finished ones among these jobs rest on, and is not there.

        That is an artifact that was deleted, or a check that has yet to be made.
        """
        lost = frozenset().union(*map(self._lost_behind, jobs))
        return sorted(lost, key=lambda job: job.path)

    def is_whole(self, jobs: Sequence[Job]) -> bool:
        return all(map(self.is_finished, jobs)) and not self.missing_behind(jobs)

    def _missing_ancestors(self, job: Job) -> frozenset[Job]:
        earlier = job.earlier()
        lost = frozenset().union(*map(self._lost_behind, earlier))
        if not self.is_finished(job):
            return lost
        if check := self._graph.vouching.get(job.key):
            earlier.append(check)
        lasting = (need for need in earlier if need.rule not in self._scratch_rules)
        return lost.union(need for need in lasting if not self.is_finished(need))

    def _waited_for(self, job: Job) -> frozenset[Job]:
        """All that exists by the time a pending job is done. Scratch may be gone by then."""
        if self.is_finished(job):
            return frozenset()
        needs = [need for jobs in self._graph.needs(job).values() for need in jobs]
        lasting = frozenset(need for need in needs if need.rule not in self._scratch_rules)
        return lasting.union(*map(self._implied_by, needs))
