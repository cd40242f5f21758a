"""Finds waiters that wait for each other, and chooses how to part them.

The order of stages rules out cycles among the work of one opencode. But a process asks for its
permits while its ancestors hold theirs, in whatever order a script has them, and an ancestor is
taken to end only after its descendants.

A cycle in the graph of waits is not yet a deadlock, because a pool with another holder will have
room when that one ends. So we start by calling every waiter stuck, and cross out each that would
fit if all that is not stuck went away. Whoever is left can never be granted.
"""

from collections import deque
from collections.abc import Collection, Iterable, Mapping
from itertools import pairwise
from typing import NamedTuple

from .._errors import Code
from .._ledger import Ledger, Pool, PoolKey
from .._outcome import RELEASED, Outcome
from .._text import duration, printable
from . import sharing
from .lending import Lending
from .sharing import ServerLimit
from .wording import name_of
from .work import Stage, Work

# An ancestor may end without its descendant after all, so a cycle gets this long to clear.
PATIENCE = 10.0

# For a waiter, the leases and seats that leave it no room. For a lease, the waiters it needs.
Graph = dict[Stage, list[Stage]]


class Remedy(NamedTuple):
    drop: Stage
    outcome: Outcome


class Cycles:
    def __init__(self, ledger: Ledger[Stage], lending: Lending) -> None:
        self._ledger = ledger
        self._lending = lending
        self._stuck_since: dict[Stage, float] = {}
        self.server_limits: dict[object, Mapping[PoolKey, ServerLimit]] = {}
        """By whoever heard them."""

    @property
    def found(self) -> bool:
        """The last search left waiters stuck, so another is due even if nothing changes."""
        return bool(self._stuck_since)

    def remedy(self, now: float) -> Remedy | None:
        """Call this soon after any change, and often while a cycle is `found`."""
        limits = {key: limit for said in self.server_limits.values() for key, limit in said.items()}
        waits = _Waits(self._ledger, self._lending, limits)
        graph = waits.stuck(waits.waiters) if waits.reaches_an_ancestor else {}
        self._stuck_since = {s: self._stuck_since.get(s, now) for s in graph if s.waiting}

        # A lease that nothing is using can be given back, and taken again later, at no loss.
        for lease in graph:
            idle = _awaited_by_parts(lease.work) if lease.held else []
            if idle and all(stage in graph for stage in idle) and _cycle_through(lease, graph):
                return Remedy(lease, RELEASED)

        old = {stage for stage, since in self._stuck_since.items() if now - since >= PATIENCE}
        if not (graph := waits.stuck(old)):
            return None
        # One failure should free as many as it can. Of equals, the latest has waited least.
        waiters = (stage for stage in _any_cycle(graph) if stage.waiting)
        victim = min(waiters, key=lambda w: (len(waits.stuck(old - {w})), -w.queued))
        return Remedy(victim, Outcome(Code.WEDGED, _explain(_cycle_through(victim, graph))))


class _Needs(NamedTuple):
    """The waiters that keep a lease from ending."""

    own_and_descendants: list[Stage]
    of_parts: list[Stage]

    def stuck_among(self, stuck: Collection[Stage]) -> list[Stage]:
        """Parts count only if all are stuck. Until then it is too soon to take the lease back."""
        parts = self.of_parts if all(waiter in stuck for waiter in self.of_parts) else []
        return [waiter for waiter in self.own_and_descendants if waiter in stuck] + parts


class _Waits:
    """The part of the ledger that waiters with a contended ancestor can be waiting for."""

    def __init__(
        self, ledger: Ledger[Stage], lending: Lending, server_limits: Mapping[PoolKey, ServerLimit]
    ) -> None:
        self._ledger = ledger
        self._lending = lending
        self._server_limits = server_limits
        self.waiters: set[Stage] = set()
        self.reaches_an_ancestor = False  # if not, there is no cycle
        self._needs: dict[Stage, _Needs] = {}
        self._in_the_way: dict[Pool[Stage], list[Stage]] = {}

        pending = [
            waiter
            for ancestor, descendants in lending.with_descendants()
            if any(pool.waiting for stage in ancestor.stages for pool in ledger.pools_of(stage))
            for waiter in _waiters_of(descendants)
        ]
        while pending:
            if (waiter := pending.pop()) not in self.waiters:
                self.waiters.add(waiter)
                for pool in ledger.pools_of(waiter):
                    pending += self._explore(pool)

    def stuck(self, waiters: Collection[Stage]) -> Graph:
        """Those of `waiters` that can never be granted, with the leases that are stuck on them."""
        while True:
            graph: Graph = {}
            for lease, needs in self._needs.items():
                if stuck := needs.stuck_among(waiters):
                    graph[lease] = stuck
            staying = {
                pool: [stage for stage in stages if stage in graph or stage in waiters]
                for pool, stages in self._in_the_way.items()
            }
            still = {w: found for w in waiters if (found := self._obstacles(w, staying))}
            if len(still) == len(waiters):
                return graph | still
            waiters = still

    def _explore(self, pool: Pool[Stage]) -> list[Stage]:
        """Note who might stay in a pool for ever. Returns the waiters on which that depends."""
        if pool in self._in_the_way:
            return []
        found = list(pool.line())
        self._in_the_way[pool] = list(found)
        for lease in pool.holders():
            of_descendants = _waiters_of(self._lending.descendants(lease.work))
            needs = _Needs(
                _waiters_of([lease.work]) + of_descendants, _awaited_by_parts(lease.work)
            )
            if needed := needs.own_and_descendants + needs.of_parts:
                self.reaches_an_ancestor |= bool(of_descendants)
                self._needs[lease] = needs
                self._in_the_way[pool].append(lease)
                found += needed
        return found

    def _obstacles(self, waiter: Stage, staying: dict[Pool[Stage], list[Stage]]) -> list[Stage]:
        obstacles = []
        for pool in self._ledger.pools_of(waiter):
            ahead = [s for s in staying[pool] if s.held or s.place() < waiter.place()]
            if ahead and not pool.key.gives_way and not self._fits(pool, ahead, waiter):
                obstacles += ahead
        return obstacles

    def _fits(self, pool: Pool[Stage], ahead: list[Stage], waiter: Stage) -> bool:
        if not pool.key.shared:
            return pool.would_fit([*ahead, waiter])
        said = self._server_limits.get(pool.key, ServerLimit())
        return waiter.cleared or sharing.would_fit(pool, [*ahead, waiter], said)


def _waiters_of(works: Iterable[Work]) -> list[Stage]:
    return [stage for work in works for stage in work.stages if stage.waiting]


def _awaited_by_parts(work: Work) -> list[Stage]:
    """Empty unless the work has parts and every one of them waits."""
    awaited = [part.wait.stage for part in work.parts if part.wait]
    return awaited if len(awaited) == len(work.parts) else []


def _any_cycle(graph: Graph) -> list[Stage]:
    """Everything in the graph waits for something else in it, so any walk comes round."""
    seen, stage = set(), min(graph, key=Stage.place)
    while stage not in seen:
        seen.add(stage)
        stage = graph[stage][0]
    return _cycle_through(stage, graph)


def _cycle_through(start: Stage, graph: Graph) -> list[Stage]:
    """The shortest path from `start` back to it, or an empty list."""
    paths, seen = deque([[start]]), set()
    while paths:
        path = paths.popleft()
        for stage in graph[path[-1]]:
            if stage is start:
                return [*path, start]
            if stage not in seen:
                seen.add(stage)
                paths.append([*path, stage])
    return []


def _explain(cycle: list[Stage]) -> str:
    clauses = []
    for stage, other in pairwise(cycle):
        who, whom = name_of(stage.work), name_of(other.work)
        if stage.waiting:
            theirs = {claim.pool for claim in other.claims}
            pool = printable(next(claim.pool for claim in stage.claims if claim.pool in theirs))
            how = "held by" if other.held else "kept for"
            clauses.append(f"{who} waits for pool {pool}, {how} {whom}")
        elif stage.work is not other.work:
            clauses.append(f"{who} started {whom}")
    return (
        f"gave up after {duration(PATIENCE * 1000)} in a deadlock: {'; '.join(clauses)}."
        " Try again, and take nested permits in the same order everywhere."
    )
