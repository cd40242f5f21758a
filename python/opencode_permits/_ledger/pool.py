"""One pool: who holds its permits, and which waiters there is room for.

Think of a restaurant. Holders are eating. The front of the line is *seated* as far as the
tables go, and the rest stand. A waiter that needs several pools keeps its seat in one while it
stands in another, and is granted once it is seated in all.

Plain first-come-first-served would be simpler, but there a waiter stuck on one pool stops
everyone behind it in its other pools, however much room they have. Letting later waiters take
whatever is free would starve heavy ones. A seat lets others pass only into room that nobody
ahead of them needs.
"""

from collections.abc import Iterator

from sortedcontainers import SortedKeyList

from .entry import Claim, Entry


class _Group:
    """Entries filed by their claim, so that usage is derived from them without visiting each."""

    __slots__ = ("by_claim",)

    def __init__(self) -> None:
        self.by_claim: dict[Claim, set[Entry]] = {}

    def add(self, entry: Entry, claim: Claim) -> None:
        self.by_claim.setdefault(claim, set()).add(entry)

    def remove(self, entry: Entry, claim: Claim) -> None:
        self.by_claim[claim].remove(entry)
        if not self.by_claim[claim]:
            del self.by_claim[claim]

    def has(self, entry: Entry, claim: Claim) -> bool:
        return entry in self.by_claim.get(claim, ())


class Pool:
    """The ledger changes a pool; others may read it."""

    __slots__ = ("_holders", "_line", "_seats", "name", "override", "seated")

    def __init__(self, name: str, override: int | None) -> None:
        self.name = name
        self.override = override
        self._holders = _Group()
        self._seats = _Group()
        self._line: SortedKeyList[Entry, tuple[float, int]] = SortedKeyList(key=Entry.place)
        self.seated = 0  # how many at the front of the line

    @property
    def used(self) -> int:
        return sum(claim.weight * len(held) for claim, held in self._holders.by_claim.items())

    @property
    def limit(self) -> int:
        """The limit that the next grant must keep."""
        if self.override is not None:
            return self.override
        claims = [*self._holders.by_claim, *(e.claims[self.name] for e in self._line.islice(0, 1))]
        return min((claim.limit for claim in claims if claim.limit), default=0)

    @property
    def waiting(self) -> int:
        return len(self._line)

    @property
    def empty(self) -> bool:
        return not self._holders.by_claim and not self._line

    def holders(self) -> list[Entry]:
        held = (entry for entries in self._holders.by_claim.values() for entry in entries)
        return sorted(held, key=Entry.place)

    def waiters(self, stop: int | None = None) -> Iterator[Entry]:
        return self._line.islice(0, stop)

    def ahead_of(self, waiter: Entry) -> int:
        return self._line.bisect_key_left(waiter.place())

    def has_seat(self, waiter: Entry) -> bool:
        return self._seats.has(waiter, waiter.claims[self.name])

    def add(self, entry: Entry) -> None:
        claim = entry.claims[self.name]
        if entry.granted is not None:
            self._holders.add(entry, claim)
            return
        if self.seated and self.ahead_of(entry) < self.seated:
            # An early ticket. If this overfills the pool, `settle` stands the last ones up.
            self._seats.add(entry, claim)
            self.seated += 1
        self._line.add(entry)

    def remove(self, entry: Entry) -> None:
        claim = entry.claims[self.name]
        if entry.granted is not None:
            self._holders.remove(entry, claim)
            return
        if self._seats.has(entry, claim):
            self._seats.remove(entry, claim)
            self.seated -= 1
        self._line.remove(entry)

    def settle(self) -> list[Entry]:
        """Seat the longest front of the line that fits. Returns the newly seated."""
        while self.seated and not self._fits():
            self.seated -= 1
            last = self._line[self.seated]
            self._seats.remove(last, last.claims[self.name])
        newly = []
        while self.seated < len(self._line):
            first = self._line[self.seated]
            if not self._fits(first.claims[self.name]):
                break
            self._seats.add(first, first.claims[self.name])
            self.seated += 1
            newly.append(first)
        return newly

    def _fits(self, extra: Claim | None = None) -> bool:
        count, weight, limit = (1, extra.weight, extra.limit) if extra else (0, 0, 0)
        for group in (self._holders, self._seats):
            for claim, entries in group.by_claim.items():
                count += len(entries)
                weight += claim.weight * len(entries)
                if claim.limit and not 0 < limit <= claim.limit:
                    limit = claim.limit
        if self.override is not None:
            limit = self.override
        # One request always fits: if it is heavier than the pool, it runs alone.
        return not limit or weight <= limit or count == 1
