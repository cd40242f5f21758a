"""Finds a queued command that would wait for too long, or for ever, if it had to fit."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from heapq import merge

from ..._ledger import Pool, PoolKey, Room
from ..._limits.machine import Patience, Shortage
from ..._policy.pools import MACHINE_POOLS
from ..._scheduler import Scheduler, Stage, Work
from .commands import Commands


class Impasse:
    def __init__(self, scheduler: Scheduler, commands: Commands) -> None:
        self._scheduler = scheduler
        self._commands = commands
        self._patience = Patience()
        self._shortages: dict[PoolKey, Shortage] = defaultdict(Shortage)

    def sample(self, rooms: Mapping[PoolKey, Room], at: float) -> None:
        for pool in MACHINE_POOLS:
            self._shortages[pool].sample(rooms[pool].spent, at)

    def waiters_to_excuse(self) -> list[Work]:
        """Call often. One of these should start now: the first that its named pools allow."""
        first = next(self._stuck(), None)
        if first is None:
            self._patience.reset()
            return []
        now = self._scheduler.clock.now()
        holders = {lease.work for pool in self._pools() for lease in pool.holders()}
        # A holder cannot be expected to end before a queued command that it has started.
        parents = {id for c in self._commands if c.run is None for id in c.work.ancestors or ()}
        others = [self._commands.of(work) for work in holders if work.id not in parents]
        idle_times = [other.run.idle_for(now) if other and other.run else 0 for other in others]
        # What a call has only just left running may well end soon.
        lingers = any(c.over_at is not None and c.is_heavy for c in self._commands.started.values())
        in_vain = not lingers and (len(others) < len(holders) or self._is_long_short(first, now))
        if self._patience.has_run_out(idle_times, now, in_vain=in_vain):
            return [waiter.work for waiter in self._stuck()]
        return []

    def _pools(self) -> list[Pool[Stage]]:
        return [pool for key in MACHINE_POOLS if (pool := self._scheduler.pools.get(key))]

    def _stuck(self) -> Iterator[Stage]:
        """The waiters that only the machine holds up, in order."""
        for waiter in merge(*(pool.waiters() for pool in self._pools()), key=Stage.place):
            blocked_by = self._scheduler.blocked_by(waiter)
            if blocked_by and all(pool.key.gives_way for pool in blocked_by):
                yield waiter

    def _is_long_short(self, waiter: Stage, now: float) -> bool:
        """The waiter would not have fitted at any time in the last minute."""
        return any(
            0 < pool.limit < waiter.claim_on(pool.key).weight + shortage.lasting(now)
            for pool in self._scheduler.blocked_by(waiter)
            if (shortage := self._shortages.get(pool.key))
        )
