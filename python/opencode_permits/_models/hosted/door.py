"""Holds back single requests before their model's pools: for a stated wait, or after a refusal.

To close the pools themselves would be simpler. But then no request could pass the others to test
the wait, and the first in line would keep a seat in its provider's pool that other models need.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from math import inf

from ..._ledger import Claim, Claims, PoolKey, Room
from ..._pools import Closed, Retry, parse
from ..._scheduler import Alarm, Scheduler, Work
from .gate import Crowd, Gate
from .stated_wait import Caller
from .wording import closed

# No timer of ours tells of a sleep of the machine, so a long wait is looked at this often.
_LOOK_EVERY = 5.0


@dataclass
class _Visit:
    caller: Caller
    pools: Callable[[], list[PoolKey]]
    crowd: Crowd | None
    held_in: PoolKey | None = None


class Door:
    def __init__(
        self,
        scheduler: Scheduler,
        gates: dict[str, Gate],
        review: Callable[[], None],
        tests_early: Callable[[Gate], None],
    ) -> None:
        """`review` is to bring the gates up to date, and then call the door's own."""
        self._scheduler = scheduler
        self._clock = scheduler.clock
        self._gates = gates
        self._review_all = review
        self._tests_early = tests_early
        self._visits: dict[Work, _Visit] = {}
        self._next_review: Alarm | None = None

    async def wait(
        self, work: Work, caller: Caller, pools: Callable[[], list[PoolKey]], crowd: Crowd | None
    ) -> None:
        """Returns when the request may queue. `pools` gives those of its model's gates."""
        visit = _Visit(caller, pools, crowd)
        if work.already_running or self._hold(work, visit) is None:
            return

        def claims() -> Claims:
            return (Claim(visit.held_in, 0),) if visit.held_in else ()

        self._visits[work] = visit
        try:
            self._review_all()
            self._scheduler.drop(await self._scheduler.take(work, claims))
        finally:
            del self._visits[work]
            if not self._visits:
                self.review()

    def is_open(self, work: Work, caller: Caller, pools: Callable[[], list[PoolKey]]) -> bool:
        """Ask after a wait in the pools, since a provider may have stated one meanwhile."""
        return work.already_running or self._hold(work, _Visit(caller, pools, None)) is None

    def review(self) -> None:
        if not (self._visits or self._next_review):
            return
        rooms: dict[PoolKey, Room] = {}
        moved, now = [], self._clock.now()
        for work, visit in self._visits.items():
            if work.outcome:
                continue
            pool, room = self._hold(work, visit) or (None, Room())
            if pool:
                rooms[pool] = room
            if pool != visit.held_in:
                visit.held_in = pool
                moved.append(work)
        self._clock.cancel(self._next_review)
        self._next_review = None
        if rooms:
            when = min(self._changes(now), default=inf)
            self._next_review = self._clock.call_at(min(when, now + _LOOK_EVERY), self._review_all)
        self._scheduler.set_rooms(self, rooms, moved)

    def _hold(self, work: Work, visit: _Visit) -> tuple[PoolKey, Room] | None:
        now = self._clock.now()
        if visit.crowd and visit.crowd.is_in_the_way(now):
            note = "which has just refused it"
            return Retry(_subject(visit.crowd.gate)), Room(ceiling=0, note=note)
        visit.crowd = None
        for gate in filter(None, map(self._gates.get, visit.pools())):
            wait, was_testing = gate.wait, gate.wait.tester is visit.caller
            if not wait.lets_through(visit.caller, now):
                opens_at = wait.until if now < wait.until else None
                note = closed(wait.until - now, self._clock.wall())
                return Closed(_subject(gate)), Room(ceiling=0, note=note, opens_at=opens_at)
            if wait.tester is visit.caller and not was_testing:
                work.resent = True  # the others wait for it, so it goes to the front
                if now < wait.until:
                    self._tests_early(gate)
        return None

    def _changes(self, now: float) -> Iterable[float]:
        yield from filter(None, (gate.wait.next_change(now) for gate in self._gates.values()))
        crowds = (visit.crowd for visit in self._visits.values())
        yield from (crowd.until for crowd in crowds if crowd and crowd.until > now)


def _subject(gate: Gate) -> str:
    return parse(gate.pool).unshared.partition(":")[2]
