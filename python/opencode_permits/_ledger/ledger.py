"""The ledger: every pool, lease and waiter, and the deadlines that end leases.

Theory of operation: `add`, `release`, `amend`, `set_room` and `override` only record a change and
mark the pools that it touched. Nothing is granted until the caller calls `grant`. So several
changes can be made as one, and no permit is handed out between them. The caller passes the time
in, releases what has `lapsed`, and calls again by `next_deadline`.

`grant` gives the same answer as one pass over all waiters in the order of their ranks:

- if an earlier waiter is next in one of its pools, a waiter waits in the lobby and keeps no room;
- otherwise it joins the line of each pool, where it is seated if it fits and else is next;
- one that is seated everywhere is granted.

It gets there without the pass, by going over only the pools that were touched.
"""

from collections.abc import Iterator, Mapping
from heapq import heappop, heappush
from typing import Generic

from sortedcontainers import SortedList

from .entry import Claims, E, PoolKey, Rank
from .lobby import Lobby
from .pool import Pool, Room


class Ledger(Generic[E]):
    def __init__(self, overrides: Mapping[str, int] | None = None) -> None:
        self.pools: dict[str, Pool[E]] = {}
        self.entries: dict[int, E] = {}
        self.overrides = dict(overrides or {})
        self.paused_until: float | None = None
        self.rooms: dict[PoolKey, Room] = {}
        self._lobby: Lobby[E] = Lobby()
        self._deadlines: SortedList[tuple[float, int]] = SortedList()
        self._touched: set[Pool[E]] = set()
        self._candidates: set[E] = set()
        self._by_rank: list[tuple[Rank, int]] = []  # a heap of candidates, which `grant` empties

    def add(self, entry: E, *, now: float, held: bool = False) -> None:
        """Queue for all of an entry's claims at once. What is already `held` is counted instead."""
        self.entries[entry.serial] = entry
        if held:
            entry.granted = now
            self._schedule(entry, now + entry.ttl)
        self._join(entry)

    def force(self, waiter: E, *, now: float) -> None:
        """Turn a waiter into a lease whether or not it fits, as if it had been added as held."""
        self._leave(waiter)
        waiter.withheld = False
        self.add(waiter, now=now, held=True)

    def release(self, entry: E) -> None:
        """End a lease or withdraw a waiter. Does nothing the second time."""
        if self.entries.pop(entry.serial, None):
            self._schedule(entry, None)
            self._leave(entry)

    def renew(self, entry: E, *, now: float, ttl: float | None = None) -> None:
        """Start a lease's TTL again. A waiter's has not begun, so it is left as it is."""
        entry.ttl = ttl or entry.ttl
        if entry.deadline is None:
            return
        if now + entry.ttl < entry.deadline:
            self._schedule(entry, now + entry.ttl)
        else:
            # A lease is renewed many times in each TTL, so it is filed anew only when it falls due.
            entry.deadline = now + entry.ttl

    def amend(self, entry: E, claims: Claims, rank: Rank, *, withheld: bool = False) -> None:
        """Change what an entry claims, and its rank. A lease stays a lease."""
        changed = (claims, rank, withheld) != (entry.claims, entry.rank, entry.withheld)
        if changed and entry.serial in self.entries:
            self._leave(entry)
            entry.claims, entry.rank, entry.withheld = claims, rank, withheld
            self._join(entry)

    def set_room(self, key: PoolKey, room: Room) -> bool:
        """Move a pool's own limit, which lasts while the pool is empty too. True if it moved."""
        if room == self.rooms.get(key, Room()):
            return False
        if room == Room():
            del self.rooms[key]
        else:
            self.rooms[key] = room
        if pool := self.pools.get(key):
            pool.room = room
            self._touched.add(pool)
        return True

    def override(self, name: str, limit: int | None) -> None:
        """Replace every other limit of a pool, until reset with None."""
        if limit is None:
            self.overrides.pop(name, None)
        else:
            self.overrides[name] = limit
        if pool := self.pools.get(name):
            pool.override = limit
            self._touched.add(pool)

    def pause(self, until: float) -> None:
        """Grant nothing before `until`, so that running work can be counted first."""
        self.paused_until = until

    def lapsed(self, now: float) -> E | None:
        """A lease whose deadline has passed, for the caller to release before it asks again."""
        while self._deadlines and self._deadlines[0][0] <= now:
            entry = self.entries[self._deadlines[0][1]]
            if entry.deadline == entry.filed_under:
                return entry
            self._schedule(entry, entry.deadline)
        return None

    def grant(self, now: float) -> Iterator[E]:
        """Turn every waiter that is seated in all its pools into a lease, in the order of rank.

        Each is granted only when the caller asks for it, so a grant can change the others' ranks.
        """
        while entry := self._first_seated(now):
            # A seat becomes a lease of the same weight, so the pools stay settled.
            pools = self.pools_of(entry)
            for pool in pools:
                pool.leave_line(entry)
                pool.remove(entry)
            entry.granted = now
            for pool in pools:
                pool.add(entry)
            self._schedule(entry, now + entry.ttl)
            yield entry
            for pool in pools:
                pool.ran_short = pool.has_next

    def next_deadline(self) -> float | None:
        """No lease lapses, and no pause ends, before this."""
        first = self._deadlines[0][0] if self._deadlines else None
        if first is None or self.paused_until is None:
            return self.paused_until if first is None else first
        return min(first, self.paused_until)

    def pools_of(self, entry: E) -> list[Pool[E]]:
        return [self.pools[claim.pool] for claim in entry.claims]

    def blocked_by(self, waiter: E) -> list[Pool[E]]:
        """The pools that have no room for a waiter yet, or keep it for an earlier one."""
        if waiter.granted is not None:
            return []
        if waiter in self._lobby:
            return [pool for pool in self.pools_of(waiter) if pool.is_closed_to(waiter)]
        return [pool for pool in self.pools_of(waiter) if not pool.has_seat(waiter)]

    def _first_seated(self, now: float) -> E | None:
        # Settle every pool first: a seat in a pool that is not settled may be about to go.
        while self._touched:
            self._settle(self._touched.pop())
        if self.paused_until is not None and now < self.paused_until:
            return None
        self.paused_until = None
        for waiter in self._candidates:
            heappush(self._by_rank, waiter.place())
        self._candidates.clear()
        while self._by_rank:
            rank, serial = heappop(self._by_rank)
            entry = self.entries.get(serial)
            # One that has changed since it was filed here is a candidate again, if it can be.
            if entry is None or entry.rank != rank or entry.withheld:
                continue
            if all(pool.has_seat(entry) for pool in self.pools_of(entry)):
                return entry
        return None

    def _join(self, entry: E) -> None:
        for key, *_ in entry.claims:
            if key not in self.pools:
                self.pools[key] = Pool(key, self.rooms.get(key, Room()), self.overrides.get(key))
            self.pools[key].add(entry)
        if entry.granted is None:
            self._line_up(entry)
        else:
            self._touched.update(self.pools_of(entry))

    def _leave(self, entry: E) -> None:
        if entry in self._lobby:
            self._lobby.remove(entry)
        elif entry.granted is None:
            self._leave_lines(entry)
        for pool in self.pools_of(entry):
            pool.remove(entry)
            if pool.empty:
                del self.pools[pool.key]
                self._touched.discard(pool)
            else:
                self._touched.add(pool)

    def _settle(self, pool: Pool[E]) -> None:
        """Seat whoever fits, and then let one waiter in from the lobby or send some back to it."""
        self._candidates.update(pool.settle())
        for waiter in pool.behind_the_next():
            self._leave_lines(waiter)
            self._lobby.add(waiter, self.pools_of(waiter), held_back_by=pool)
        first = self._lobby.first_parked_at(pool)
        if first and not pool.is_closed_to(first):
            self._lobby.remove(first)
            self._line_up(first)
            self._touched.add(pool)

    def _line_up(self, waiter: E) -> None:
        """Into the line of each of its pools, or into the lobby if one of them is closed to it."""
        pools = self.pools_of(waiter)
        for pool in pools:
            if pool in self._touched:
                self._candidates.update(pool.settle())
            if pool.is_closed_to(waiter):
                self._lobby.add(waiter, pools, held_back_by=pool)
                return
        for pool in pools:
            pool.join_line(waiter)
        self._touched.update(pools)
        self._candidates.add(waiter)

    def _leave_lines(self, waiter: E) -> None:
        self._candidates.discard(waiter)
        for pool in self.pools_of(waiter):
            pool.leave_line(waiter)
            self._touched.add(pool)

    def _schedule(self, entry: E, deadline: float | None) -> None:
        if entry.filed_under is not None:
            self._deadlines.remove((entry.filed_under, entry.serial))
        entry.deadline = entry.filed_under = deadline
        if deadline is not None:
            self._deadlines.add((deadline, entry.serial))
