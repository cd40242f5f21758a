"""One pool: its limit, who holds its permits, and which waiters it keeps room for.

Think of a restaurant. Holders are eating. Waiters in the *line* are *seated* as far as the tables
go, and the first for whom there is no table is *next*. A waiter that needs several pools keeps
its seat in one while it is next in another, and is granted once it is seated in all. Nobody
stands in line behind the next: they wait in the lobby (lobby.py), where they keep no seat.

Plain first-come-first-served would be simpler, but there a waiter that is stuck on one pool stops
everyone behind it in its other pools, however much room those have. Seating every waiter does
much the same, since a long queue for one pool soon fills the seats of another. And letting later
waiters take whatever is free would starve heavy ones.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import chain
from typing import Generic, NamedTuple, TypeAlias

from sortedcontainers import SortedKeyList

from .entry import Claim, E, Entry, PoolKey, Rank

Queue: TypeAlias = "SortedKeyList[E, tuple[Rank, int]]"


def new_queue() -> "Queue[E]":
    return SortedKeyList(key=Entry.place)


class Room(NamedTuple):
    """What a pool has of its own, whoever claims it."""

    limit: int = 0
    """The limit of every claim that names none."""
    spent: int = 0
    """Permits that count as in use though nobody holds them, as in a quota for each minute."""
    ceiling: int | None = None
    """The most holders that there may be, whatever their limits are. 0 closes the pool."""
    note: str | None = None
    """Why there is a ceiling, for people."""
    opens_at: float | None = None
    """When the ceiling will be lifted, by the scheduler's clock. Only estimates go by it."""


class _Group(dict[Claim, set[E]]):
    """Entries filed by their claim, so that usage is derived from them without visiting each."""

    __slots__ = ()

    def add(self, entry: E, claim: Claim) -> None:
        self.setdefault(claim, set()).add(entry)

    def remove(self, entry: E, claim: Claim) -> None:
        self[claim].remove(entry)
        if not self[claim]:
            del self[claim]

    def counts(self) -> list[tuple[Claim, int]]:
        return [(claim, len(entries)) for claim, entries in self.items()]


@dataclass(eq=False, repr=False, slots=True)
class Pool(Generic[E]):
    """The ledger changes a pool; others may read it."""

    key: PoolKey
    room: Room
    override: int | None
    """A limit that a person set, which replaces all others."""
    ran_short: bool = False
    """Some waiter has found no room here since the grant before the latest."""
    _holders: _Group[E] = field(default_factory=_Group)
    _waiters: "Queue[E]" = field(default_factory=new_queue)  # those in line, and those in the lobby
    _line: "Queue[E]" = field(default_factory=new_queue)
    _seats: _Group[E] = field(default_factory=_Group)
    _seated: int = 0  # how many at the front of the line

    @property
    def used(self) -> int:
        weight = self.room.spent + sum(
            claim.weight * count for claim, count in self._holders.counts()
        )
        return max(weight, self.limit) if any(claim.alone for claim in self._holders) else weight

    @property
    def limit(self) -> int:
        """The limit that the next grant must keep."""
        first = self.first_waiter()
        return self._limit_of(
            [*self._holders, first.claim_on(self.key)] if first else self._holders
        )

    @property
    def waiting(self) -> int:
        return len(self._waiters)

    @property
    def empty(self) -> bool:
        return not self._holders and not self._waiters

    @property
    def has_next(self) -> bool:
        return self._seated < len(self._line)

    def holders(self) -> list[E]:
        return sorted(chain.from_iterable(self._holders.values()), key=Entry.place)

    def first_waiter(self) -> E | None:
        return self._waiters[0] if self._waiters else None

    def waiters(self) -> Iterator[E]:
        return iter(self._waiters)

    def waiters_between(self, low: Rank, high: Rank, *, reverse: bool = False) -> Iterator[E]:
        return self._waiters.irange_key((low, 0), (high, 0), reverse=reverse)

    def line(self) -> Iterator[E]:
        """The seated waiters, and then the next."""
        return iter(self._line)

    def ahead_of(self, waiter: E) -> int:
        return self._waiters.bisect_key_left(waiter.place())

    def has_seat(self, waiter: E) -> bool:
        return waiter in self._seats.get(waiter.claim_on(self.key), ())

    def is_closed_to(self, waiter: E) -> bool:
        """True if an earlier waiter is next here, so that this one may not join the line."""
        return self.has_next and self._line[self._seated].place() < waiter.place()

    def would_fit(self, entries: Iterable[E]) -> bool:
        """Whether these entries could all hold the pool at once, if nobody else did."""
        return self._fits([(entry.claim_on(self.key), 1) for entry in entries])

    def add(self, entry: E) -> None:
        if entry.granted is None:
            self._waiters.add(entry)
        else:
            self._holders.add(entry, entry.claim_on(self.key))

    def remove(self, entry: E) -> None:
        """A waiter must have left the line."""
        if entry.granted is None:
            self._waiters.remove(entry)
        else:
            self._holders.remove(entry, entry.claim_on(self.key))

    def join_line(self, waiter: E) -> None:
        if self._seated and waiter.place() < self._line[self._seated - 1].place():
            # It outranks a seated waiter. If the pool is now too full, `settle` unseats the last.
            self._seats.add(waiter, waiter.claim_on(self.key))
            self._seated += 1
        self._line.add(waiter)

    def leave_line(self, waiter: E) -> None:
        if self.has_seat(waiter):
            self._seats.remove(waiter, waiter.claim_on(self.key))
            self._seated -= 1
        self._line.remove(waiter)

    def settle(self) -> list[E]:
        """Seat the longest front of the line that fits. Returns the newly seated."""
        while self._seated and not self._fits(self._load()):
            self._seated -= 1
            last = self._line[self._seated]
            self._seats.remove(last, last.claim_on(self.key))
        newly = []
        while self._seated < len(self._line):
            first = self._line[self._seated]
            claim = first.claim_on(self.key)
            if not self._fits([*self._load(), (claim, 1)]):
                self.ran_short = True
                break
            self._seats.add(first, claim)
            self._seated += 1
            newly.append(first)
        return newly

    def behind_the_next(self) -> list[E]:
        """Waiters that were overtaken, or unseated, and so belong in the lobby."""
        return self._line[self._seated + 1 :] if len(self._line) > self._seated + 1 else []

    def _load(self) -> list[tuple[Claim, int]]:
        return self._holders.counts() + self._seats.counts()

    def _fits(self, load: list[tuple[Claim, int]]) -> bool:
        entries, weight, alone = 0, self.room.spent, False
        for claim, count in load:
            entries += count
            weight += claim.weight * count
            alone = alone or claim.alone
        if self.room.ceiling is not None and entries > self.room.ceiling:
            return False
        if entries == 1 and not self.room.spent:
            return True  # even if it is heavier than the whole pool, or it could never run
        limit = self._limit_of(claim for claim, _ in load)
        return not (alone and entries > 1) and (not limit or weight <= limit)

    def _limit_of(self, claims: Iterable[Claim]) -> int:
        if self.override is not None:
            return self.override
        limits = (self.room.limit if claim.limit is None else claim.limit for claim in claims)
        return min(filter(None, limits), default=0)
