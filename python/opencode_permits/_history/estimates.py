"""About how long waiters have left. With no basis it gives no figure, since a wrong one misleads.

Theory of operation: each pool's line is played forward. Holders end when their features expect them
to (`Work.timing`), and waiters take their places in order and then run for their own usual time.
Work whose time is unknown is taken never to end. While that holds at most half of the permits in
use, the line moves at most twice as fast as we reckon. Beyond that, the estimates stop.
"""

from collections.abc import Iterator
from heapq import heappop, heappush
from itertools import islice
from math import inf, log

from .._ledger import Pool
from .._scheduler import Scheduler, Stage

# Of a very long line only so many get an estimate, so that working them out delays no grant.
_MOST_WAITERS = 200
_SOON = 10
_STEPS = 15, 20, 30, 45, *(60 * minutes for minutes in (1, 2, 3, 5, 7, 10, 15, 20, 30, 45, 60))


def roughly(seconds: float) -> str:
    """In few and coarse steps, so that a line on a screen seldom changes."""
    if seconds < _SOON:
        return f"under {_SOON} s"
    step = min(_STEPS, key=lambda step: abs(log(step / seconds)))
    if step < 60:
        return f"about {step} s"
    return f"about {step // 60} min" if step < 3600 else f"about {round(seconds / 3600)} h"


class Estimates:
    """Plays each line only once, and only as far as it is asked. Make a new one each time."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._now = scheduler.clock.now()
        self._lines: dict[Pool[Stage], tuple[list[float], Iterator[float]]] = {}
        self._playing: set[Pool[Stage]] = set()

    def of(self, waiter: Stage) -> float | None:
        """The seconds until it is granted."""
        waits = (self._wait_in(pool, waiter) for pool in self._scheduler.blocked_by(waiter))
        seconds = max(waits, default=inf)
        # A waiter that we would let in now is held up by something that we know nothing of.
        return seconds if 0 < seconds < inf else None

    def _wait_in(self, pool: Pool[Stage], waiter: Stage) -> float:
        if pool in self._playing:  # Its holders wait for each other in a circle.
            return inf
        if (place := pool.ahead_of(waiter)) >= _MOST_WAITERS:
            return inf
        starts, later = self._lines.setdefault(pool, ([], self._starts(pool)))
        self._playing.add(pool)
        starts += islice(later, max(place + 1 - len(starts), 0))
        self._playing.remove(pool)
        return starts[place] if place < len(starts) else inf

    def _starts(self, pool: Pool[Stage]) -> Iterator[float]:
        """In how many seconds each waiter starts, for as many of them as we can tell."""
        room, limit, at = pool.room, pool.limit or inf, 0.0
        most = inf if room.ceiling is None else room.ceiling
        if room.opens_at is not None:
            at, most = max(room.opens_at - self._now, 0), inf
        elif pool.key.shared:  # Other machines have holders and waiters too.
            return
        users = _Users()
        for lease in pool.holders():
            users.add(self._ends_in(lease), _weight(lease, pool))
        for waiter in pool.waiters():
            weight = _weight(waiter, pool)
            while users.count >= most or room.spent + users.weight + weight > limit:
                if users.count == 0 and most and (pool.key.gives_way or not room.spent):
                    break  # It is too heavy to fit, and runs by itself.
                if not users.are_known:
                    return
                at = max(at, users.end_next())
            yield at
            users.add(at + _runs_for(waiter), weight)

    def _ends_in(self, lease: Stage) -> float:
        """A holder may itself be waiting, as a call does for memory with its step in hand."""
        seconds, wait = _runs_for(lease), lease.work.wait
        return seconds + (self.of(wait.stage) or inf) if wait and seconds < inf else seconds


class _Users:
    """Those who would hold a pool at some later time, by when they would end."""

    def __init__(self) -> None:
        self.weight = 0
        self._unknown_weight = 0
        self._ends: list[tuple[float, int]] = []

    @property
    def count(self) -> int:
        return len(self._ends)

    @property
    def are_known(self) -> bool:
        return 0 < self.weight >= 2 * self._unknown_weight

    def add(self, end: float, weight: int) -> None:
        heappush(self._ends, (end, weight))
        self.weight += weight
        self._unknown_weight += weight if end == inf else 0

    def end_next(self) -> float:
        end, weight = heappop(self._ends)
        self.weight -= weight
        return end


def _weight(stage: Stage, pool: Pool[Stage]) -> int:
    claim = stage.claim_on(pool.key)
    return max(claim.weight, pool.limit) if claim.alone else claim.weight


def _runs_for(stage: Stage) -> float:
    timing = stage.work.timing()
    return inf if timing is None or timing.left is None else timing.left
