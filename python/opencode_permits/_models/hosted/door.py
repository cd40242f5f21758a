"""Holds back single requests before their model's pools: for a stated wait, or after a refusal.

To close the pools themselves would be simpler. But then no request could pass the others to test
the wait, and the first in line would keep a seat in its provider's pool that other models need.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from ..._ledger import Claim, Claims, PoolKey, Room
from ..._pools import Closed, Retry, parse
from ..._scheduler import Alarm, Scheduler, Work
from ..._text import closed
from .gate import Crowd, Gate
from .stated_wait import Caller

# No timer of ours tells of a sleep of the machine, so a long wait is looked at this often.
_LOOK_EVERY = 5.0
_JUST_REFUSED = Room(ceiling=0, note="which has just refused it")


class Keeper(Protocol):
    """Whoever runs the gates."""

    def now(self) -> float: ...

    def review(self) -> None:
        """Brings the gates up to date, and then calls the door's own."""

    def tests_early(self, gate: Gate) -> None: ...


@dataclass
class _Visit:
    caller: Caller
    pools: list[PoolKey]
    crowd: Crowd | None
    held_by: Gate | None = None
    """None once it may go on."""

    def claims(self) -> Claims:
        if self.held_by is None:
            return ()
        return (Claim(_waiting_room(self.held_by.pool, is_retry=self.crowd is not None), 0),)


class Door:
    def __init__(self, scheduler: Scheduler, gates: dict[str, Gate], keeper: Keeper) -> None:
        self._scheduler = scheduler
        self._clock = scheduler.clock
        self._gates = gates
        self._keeper = keeper
        self._visits: dict[Work, _Visit] = {}
        self._rooms: dict[PoolKey, Room] = {}
        self._next_review: Alarm | None = None

    async def wait(
        self, work: Work, caller: Caller, pools: list[PoolKey], crowd: Crowd | None
    ) -> None:
        """Returns when the request may queue. `pools` are those of its model's gates."""
        visit, now = _Visit(caller, pools, crowd), self._keeper.now()
        if self._admit(work, visit, now):
            return
        self._visits[work], caller.held_since = visit, now
        try:
            self._close_rooms([visit], now)
            self._scheduler.set_rooms(self, dict(self._rooms))
            self._scheduler.drop(await self._scheduler.take(work, visit.claims))
        finally:
            del self._visits[work]
            caller.waited, caller.held_since = caller.waited + self._clock.now() - now, None
            if not self._visits:
                self.review()

    def admit(self, work: Work, caller: Caller, pools: list[PoolKey]) -> bool:
        """Ask after a wait in the pools, since a provider may have stated one meanwhile."""
        return self._admit(work, _Visit(caller, pools, None), self._keeper.now())

    def review(self) -> None:
        if not (self._visits or self._rooms):
            return
        now, moved = self._clock.now(), []
        for work, visit in self._visits.items():
            before = visit.held_by, visit.crowd
            if visit.held_by and not work.outcome:
                self._admit(work, visit, now)
            if (visit.held_by, visit.crowd) != before:
                moved.append(work)
        self._clock.cancel(self._next_review)
        self._rooms, self._next_review = {}, None
        self._close_rooms(list(self._visits.values()), now)
        self._scheduler.set_rooms(self, dict(self._rooms), moved)

    def _admit(self, work: Work, visit: _Visit, now: float) -> bool:
        if work.already_running:
            visit.held_by = None
        elif visit.crowd and visit.crowd.is_in_the_way(now):
            visit.held_by = visit.crowd.gate
        else:
            gates = filter(None, map(self._gates.get, visit.pools))
            closing = (gate for gate in gates if not self._passes(work, visit.caller, gate, now))
            visit.held_by, visit.crowd = next(closing, None), None
        return visit.held_by is None

    def _passes(self, work: Work, caller: Caller, gate: Gate, now: float) -> bool:
        was_tester, passes = gate.wait.tester is caller, gate.wait.admit(caller, now)
        if gate.wait.tester is caller and not was_tester:
            work.resent = True  # the others wait for it, so it goes to the front
            if now < gate.wait.until:
                self._keeper.tests_early(gate)
        return passes

    def _close_rooms(self, visits: list[_Visit], now: float) -> None:
        """Give these visits somewhere to wait, and a time at which they are looked at again."""
        if not (held := {(each.held_by, bool(each.crowd)) for each in visits if each.held_by}):
            return
        for gate, is_retry in held:
            left = gate.wait.until - now
            note, opens_at = closed(left, self._clock.wall()), gate.wait.until if left > 0 else None
            room = _JUST_REFUSED if is_retry else Room(ceiling=0, note=note, opens_at=opens_at)
            self._rooms[_waiting_room(gate.pool, is_retry=is_retry)] = room
        when = min(each for each in _changes(visits, now) if each and each > now)
        if self._next_review is None or when < self._next_review.when:
            self._clock.cancel(self._next_review)
            self._next_review = self._clock.call_at(when, self._keeper.review)


def _changes(visits: list[_Visit], now: float) -> Iterator[float | None]:
    yield now + _LOOK_EVERY
    for gate in {visit.held_by for visit in visits if visit.held_by}:
        yield gate.wait.next_change(now)
    for visit in visits:
        yield visit.crowd.until if visit.crowd else visit.caller.told_until


def _waiting_room(pool: PoolKey, *, is_retry: bool) -> PoolKey:
    return (Retry if is_retry else Closed)(parse(pool).made_for)
