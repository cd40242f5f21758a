"""The ledger: every pool, lease and waiter, and the deadlines that end them.

Theory of operation: `acquire`, `release`, `amend` and `override` only record a change and mark
the pools that it touched. Nothing is decided until the caller asks `expire` what has run out
and `grant` what may start. So several changes can be made as one, and no permit is handed out
between them. The caller passes the time in, and calls again by `next_deadline`.
"""

from collections.abc import Mapping
from itertools import count
from typing import NamedTuple

from sortedcontainers import SortedList

from .entry import Claims, Entry
from .pool import Pool


class Lapse(NamedTuple):
    """A lease that was not renewed, or a waiter that timed out standing in `blocked_by`."""

    entry: Entry
    blocked_by: list[Pool]


class Ledger:
    def __init__(self, overrides: Mapping[str, int] | None = None) -> None:
        self.pools: dict[str, Pool] = {}
        self.entries: dict[int, Entry] = {}
        self.overrides = dict(overrides or {})
        self.paused_until: float | None = None
        self._serials = count(1)
        self._deadlines: SortedList[tuple[float, int]] = SortedList()
        self._touched: set[Pool] = set()
        self._candidates: set[Entry] = set()

    def acquire(
        self,
        claims: Claims,
        *,
        now: float,
        ticket: float,
        ttl: float,
        timeout: float | None = None,
        held: bool = False,
    ) -> Entry:
        """Queue for all of `claims` at once. Work that is already `held` is counted instead."""
        entry = Entry(next(self._serials), ticket, {c.pool: c for c in claims}, ttl, now)
        self.entries[entry.serial] = entry
        if held:
            entry.granted = now
            self._schedule(entry, now + ttl)
        elif timeout is not None:
            self._schedule(entry, now + timeout)
        self._join(entry)
        return entry

    def release(self, entry: Entry) -> None:
        """End a lease or withdraw a waiter. Does nothing the second time."""
        if self.entries.pop(entry.serial, None):
            self._schedule(entry, None)
            self._leave(entry)

    def renew(self, entry: Entry, *, now: float, ttl: float | None = None) -> None:
        """Start a lease's TTL again. A waiter's has not begun, so it is left as it is."""
        entry.ttl = ttl or entry.ttl
        if entry.granted is not None and entry.serial in self.entries:
            self._schedule(entry, now + entry.ttl)

    def amend(self, entry: Entry, claims: Claims, ticket: float | None = None) -> None:
        """Change what an entry claims. A lease stays a lease, and a waiter keeps its ticket
        unless it is given another."""
        amended = {c.pool: c for c in claims}, entry.ticket if ticket is None else ticket
        if entry.serial in self.entries and amended != (entry.claims, entry.ticket):
            self._leave(entry)
            entry.claims, entry.ticket = amended
            self._join(entry)

    def override(self, name: str, limit: int | None) -> None:
        """Replace every limit that is named for a pool, until reset with None."""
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

    def expire(self, now: float) -> list[Lapse]:
        """Reclaim the leases, and withdraw the waiters, whose deadlines have passed."""
        lapses = []
        while self._deadlines and self._deadlines[0][0] <= now:
            entry = self.entries[self._deadlines[0][1]]
            lapses.append(Lapse(entry, self.blocked_by(entry)))
            self.release(entry)
        return lapses

    def grant(self, now: float) -> list[Entry]:
        """Turn every waiter that is seated in all its pools into a lease, in ticket order."""
        if self.paused_until is not None and now < self.paused_until:
            return []
        self.paused_until = None
        # Settle every pool first: a seat in a pool that is not settled may be about to go.
        for pool in self._touched:
            self._candidates.update(pool.settle())
        self._touched.clear()
        granted = [entry for entry in self._candidates if not self.blocked_by(entry)]
        self._candidates.clear()
        granted.sort(key=Entry.place)
        for entry in granted:
            # A seat becomes a lease of the same weight, so the pools stay settled.
            pools = [self.pools[name] for name in entry.claims]
            for pool in pools:
                pool.remove(entry)
            entry.granted = now
            for pool in pools:
                pool.add(entry)
            self._schedule(entry, now + entry.ttl)
        return granted

    def next_deadline(self) -> float | None:
        first = self._deadlines[0][0] if self._deadlines else None
        if first is None or self.paused_until is None:
            return self.paused_until if first is None else first
        return min(first, self.paused_until)

    def blocked_by(self, entry: Entry) -> list[Pool]:
        """The pools that have no room for a waiter yet."""
        if entry.granted is not None:
            return []
        return [pool for name in entry.claims if not (pool := self.pools[name]).has_seat(entry)]

    def _join(self, entry: Entry) -> None:
        for name in entry.claims:
            if name not in self.pools:
                self.pools[name] = Pool(name, self.overrides.get(name))
            self.pools[name].add(entry)
            self._touched.add(self.pools[name])
        if entry.granted is None:
            self._candidates.add(entry)

    def _leave(self, entry: Entry) -> None:
        self._candidates.discard(entry)
        for name in entry.claims:
            pool = self.pools[name]
            pool.remove(entry)
            if pool.empty:
                del self.pools[name]
                self._touched.discard(pool)
            else:
                self._touched.add(pool)

    def _schedule(self, entry: Entry, deadline: float | None) -> None:
        if entry.deadline is not None:
            self._deadlines.remove((entry.deadline, entry.serial))
        entry.deadline = deadline
        if deadline is not None:
            self._deadlines.add((deadline, entry.serial))
