"""Makes room for queued commands that would otherwise wait for too long, or for ever."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from heapq import merge
from itertools import count

from .._ledger import Pool, PoolKey, Room
from .._pools import MACHINE_POOLS
from .._scheduler import Scheduler, Stage
from .commands import Commands
from .patience import Patience, Shortage

Rooms = Mapping[PoolKey, Room]
_PLENTY = 10**12


class Impasse:
    def __init__(self, scheduler: Scheduler, commands: Commands) -> None:
        self._scheduler = scheduler
        self._commands = commands
        self._patience = Patience()
        self._shortages: dict[PoolKey, Shortage] = defaultdict(Shortage)

    def sample(self, rooms: Rooms, at: float) -> None:
        for pool in MACHINE_POOLS:
            self._shortages[pool].sample(rooms[pool].spent, at)

    def ways_out(self, rooms: Rooms) -> Iterator[Rooms]:
        """Call often. Each is to be put in force before the next is asked for. The last is none."""
        if stuck := self._first_stuck():
            yield from self._without_idle_seats(rooms)
            yield {}
            stuck = self._first_stuck()  # That may have let it start.
        if stuck is None:
            self._patience.reset()
        elif self._has_waited_enough(stuck):
            yield from self._one_more()
            yield {}

    def _without_idle_seats(self, rooms: Rooms) -> Iterator[Rooms]:
        """Room that is kept for a command in the queue of a named pool may lie unused for long.

        That command does not starve: once the named pool has a seat for it, it is passed no more.
        """
        before: dict[PoolKey, int] = {}
        while (idle := self._idle_seats()) and idle != before:
            before = idle
            yield {key: rooms[key]._replace(spent=rooms[key].spent - n) for key, n in idle.items()}

    def _idle_seats(self) -> dict[PoolKey, int]:
        weights: dict[PoolKey, int] = Counter()
        for pool in self._pools():
            for waiter in filter(self._waits_elsewhere, pool.line()):
                weights[pool.key] += waiter.claim_on(pool.key).weight
        return weights

    def _one_more(self) -> Iterator[Rooms]:
        """Seat waiters one by one, whatever they weigh, until one of them is granted."""
        held = {pool.key: len(pool.holders()) for pool in self._pools()}
        for seats in count(1):
            yield {key: Room(spent=-_PLENTY, ceiling=n + seats) for key, n in held.items()}
            pools = self._pools()
            granted = any(len(pool.holders()) > held[pool.key] for pool in pools)
            if granted or not any(pool.has_next for pool in pools):
                return

    def _has_waited_enough(self, stuck: Stage) -> bool:
        now = self._scheduler.clock.now()
        holders = {lease.work for pool in self._pools() for lease in pool.holders()}
        # A holder cannot be expected to end before a queued command that it has started.
        parents = {id for c in self._commands if c.run is None for id in c.work.ancestors or ()}
        others = [self._commands.of(work) for work in holders if work.id not in parents]
        idle_times = [other.run.idle_for(now) if other and other.run else 0 for other in others]
        # What a call has only just left running may well end soon.
        lingers = any(c.over_at is not None and c.is_heavy for c in self._commands.started.values())
        in_vain = not lingers and (len(others) < len(holders) or self._is_long_short(stuck, now))
        return self._patience.has_run_out(idle_times, now, in_vain=in_vain)

    def _pools(self) -> list[Pool[Stage]]:
        return [pool for key in MACHINE_POOLS if (pool := self._scheduler.pools.get(key))]

    def _first_stuck(self) -> Stage | None:
        """The first waiter that only the machine holds up."""
        for waiter in merge(*(pool.waiters() for pool in self._pools()), key=Stage.place):
            keys = (pool.key for pool in self._scheduler.blocked_by(waiter))
            if any(key in MACHINE_POOLS for key in keys) and not self._waits_elsewhere(waiter):
                return waiter
        return None

    def _waits_elsewhere(self, waiter: Stage) -> bool:
        return not all(pool.key.gives_way for pool in self._scheduler.blocked_by(waiter))

    def _is_long_short(self, waiter: Stage, now: float) -> bool:
        """The waiter would not have fitted at any time in the last minute."""
        return any(
            0 < pool.limit < waiter.claim_on(pool.key).weight + shortage.lasting(now)
            for pool in self._scheduler.blocked_by(waiter)
            if (shortage := self._shortages.get(pool.key))
        )
