"""Who goes first. It gives every waiter its rank, and has no clock.

Theory of operation: a session tree's waiters for the same pools are a *party*. Only its *leader*
has a place among other waiters; the rest come after all of their priority. When a tree gets a
grant in a pool that is short of room, its parties there get a *mark*: a ticket just behind the last
leader of anybody else. So trees go round, and a newcomer waits for each of them once. Work of no
session is a party of one, and stands at its ticket.

Fair queueing usually ranks each waiter once, on arrival, by a virtual time that advances with the
grants. But one such time cannot serve a pool that grants every second and one that grants every
hour, and with a time for each pool, a waiter for both has no rank that is fair in both. Marks are
tickets, which mean the same everywhere. A mark only ever sets a party back, so idling earns
nothing. Whoever is set back lands behind all who wait now, so a heavy waiter does not starve.

A lower priority is passed nine times in a pool. Then its first waiter is *due*, and goes before
every priority until it is granted. That count is not stored, so it starts again with each sidecar.
"""

from collections.abc import Callable, Container, Iterator
from math import inf, nextafter

from .._ledger import Claims, Ledger, Pool, PoolKey, Rank
from .._recent import Recent
from .lending import Lending
from .party import DUE, Party, Tree, seniority
from .ranks import Tier, priority_of, tier_of
from .work import Priority, Stage

MOST_PASSES = 9


class Marks:
    """Each tree's mark in each pool, for its parties that have yet to form."""

    def __init__(self) -> None:
        self.by_name: Recent[str, float] = Recent()
        self.on_change: Callable[[str, float | None], None] = lambda name, mark: None

    def get(self, tree: Tree, pool: PoolKey) -> float:
        return self.by_name.get(_name(tree, pool), -inf) if self.by_name else -inf

    def set(self, tree: Tree, pool: PoolKey, mark: float) -> None:
        name = _name(tree, pool)
        if mark > -inf:
            self.by_name[name] = mark
            self.on_change(name, mark)
        elif self.by_name.pop(name, None) is not None:
            self.on_change(name, None)


class Order:
    def __init__(self, ledger: Ledger[Stage], lending: Lending) -> None:
        self.marks = Marks()
        self._ledger = ledger
        self._lending = lending
        self._party_of: dict[Stage, Party] = {}
        self._parties: dict[tuple[Tree, PoolKey], dict[frozenset[PoolKey], Party]] = {}
        self._passes: Recent[tuple[PoolKey, int, int], int] = Recent()

    def rank(self, stage: Stage, claims: Claims, *, held: bool) -> Rank:
        """The rank to give a stage with these claims. Others of its party are amended to suit."""
        work = stage.work
        tier, priority = tier_of(work, self._lending), priority_of(work, self._lending)
        if stage.shared:  # the server orders these
            self._leave(stage)
            tier = Tier.CLEARED if stage.cleared else tier
            return Rank(tier, priority, work.ticket, False, work.ticket)
        if held or not claims or work.about.root is None:
            self._leave(stage)
            return Rank(tier, DUE if stage.due else priority, work.ticket, False, work.ticket)
        tree, pools = Tree(tier, priority, work.about.root), frozenset(c.pool for c in claims)
        party = self._party_of.get(stage)
        if party is None or (party.tree, party.pools) != (tree, pools):
            party = self._join(stage, tree, pools)
        return party.rank(stage)

    def granted(self, stage: Stage) -> None:
        """Call before the ledger grants another, since this may change whose turn it is."""
        party = self._part_from(stage)
        if short := [pool for pool in self._ledger.pools_of(stage) if pool.ran_short]:
            if party:
                self._set_back(party.tree, stage, short)
            self._count_passes(stage, short)
        if party and party.waiters:
            self._amend(party.leader)
        self._forget_passes(stage)

    def dropped(self, stage: Stage) -> None:
        """Call once the ledger has released it."""
        self._leave(stage)
        self._forget_passes(stage)

    # Parties

    def _join(self, waiter: Stage, tree: Tree, pools: frozenset[PoolKey]) -> Party:
        before = self._leave(waiter)
        party = self._parties.get((tree, next(iter(pools))), {}).get(pools)
        if party is None:
            party = Party(tree, pools, {pool: self.marks.get(tree, pool) for pool in pools})
            for pool in pools:
                self._parties.setdefault((tree, pool), {})[pools] = party
        if before:
            # A change to what a waiter claims must not cost it its place.
            kept = max(before.marks.values())
            party.marks = {
                pool: min(mark, kept) if party.waiters else before.marks.get(pool, kept)
                for pool, mark in party.marks.items()
            }
        leader = party.leader if party.waiters else None
        party.add(waiter)
        self._party_of[waiter] = party
        if leader:
            self._amend(leader)
        return party

    def _leave(self, waiter: Stage) -> Party | None:
        party = self._part_from(waiter)
        if party and party.waiters:
            self._amend(party.leader)
        return party

    def _part_from(self, waiter: Stage) -> Party | None:
        if (party := self._party_of.pop(waiter, None)) is None:
            return None
        party.remove(waiter)
        if not party.waiters:
            for pool in party.pools:
                parties = self._parties[party.tree, pool]
                del parties[party.pools]
                if not parties:
                    del self._parties[party.tree, pool]
        return party

    def _set_back(self, tree: Tree, granted: Stage, pools: list[Pool[Stage]]) -> None:
        # A waiter that its own tree has just passed stays where it is. Otherwise the tree's grants
        # in a fast pool would keep it for ever at the back of a slow one.
        parties = {
            party: None
            for pool in pools
            for party in self._parties.get((tree, pool.key), {}).values()
            if seniority(party.leader) > seniority(granted)
        }
        last = max(self._last_place(pool, tree, but=parties) for pool in pools)
        mark = nextafter(last, inf) if last > -inf else last
        for pool in pools:
            self.marks.set(tree, pool.key, mark)
        for party in parties:
            party.marks |= {pool.key: mark for pool in pools if pool.key in party.pools}
            leader, spared = party.leader, party.passed_by(granted)
            self._amend(leader)
            if spared:
                self._amend(spared)

    def _last_place(self, pool: Pool[Stage], tree: Tree, but: Container[Party | None]) -> float:
        for waiter in _leaders(pool, tree.tier, tree.priority, reverse=True):
            if self._party_of.get(waiter) not in but:
                return waiter.rank.place
        return -inf

    # Priorities

    def _count_passes(self, granted: Stage, pools: list[Pool[Stage]]) -> None:
        tier = granted.rank.tier
        for lower in range(priority_of(granted.work, self._lending) + 1, Priority.LOW + 1):
            for pool in pools:
                if _first_leader(pool, tier, lower):
                    key = pool.key, tier, lower
                    self._passes[key] = self._passes.get(key, 0) + 1
            for pool in pools:
                passed_enough = self._passes.get((pool.key, tier, lower), 0) >= MOST_PASSES
                if passed_enough and (waiter := _first_leader(pool, tier, lower)):
                    for claim in waiter.claims:
                        self._passes.pop((claim.pool, tier, lower), None)
                    waiter.due = True  # it leads its party already, so that stays sorted
                    self._amend(waiter)

    def _forget_passes(self, gone: Stage) -> None:
        """Reset the count of passes once this priority has no waiters."""
        tier, priority = gone.rank[:2]
        for claim in gone.claims:
            if (claim.pool, tier, priority) in self._passes:
                pool = self._ledger.pools.get(claim.pool)
                if pool is None or not _first_leader(pool, tier, priority):
                    del self._passes[claim.pool, tier, priority]

    def _amend(self, waiter: Stage) -> None:
        party = self._party_of.get(waiter)
        rank = party.rank(waiter) if party else self.rank(waiter, waiter.claims, held=False)
        self._ledger.amend(waiter, waiter.claims, rank, withheld=waiter.withheld)


def _leaders(pool: Pool[Stage], tier: int, priority: int, reverse: bool = False) -> Iterator[Stage]:
    front, back = Rank(tier, priority, -inf), Rank(tier, priority, inf)
    return pool.waiters_between(front, back, reverse=reverse)


def _first_leader(pool: Pool[Stage], tier: int, priority: int) -> Stage | None:
    return next(_leaders(pool, tier, priority), None)


def _name(tree: Tree, pool: PoolKey) -> str:
    return f"{tree.tier:d} {tree.priority:d} {tree.root} {pool}"
