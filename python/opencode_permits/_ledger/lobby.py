"""Waiters that keep no seat anywhere, because an earlier waiter is next in one of their pools.

The lobby's job is to find who may join the lines now, without looking at everyone. A *lane* holds
waiters that all need some pools. When one of those holds back the first of the lane, it holds back
the rest. So only the first is *parked* at that pool, and is looked at again when the pool moves.

Parking every waiter would be simpler. But with two pools that take turns at being full, as a
model's requests and tokens do, each hand-off would then move the whole queue from one to the other.
A lane for each set of pools would do the same where every session has a pool of its own as well.
So a waiter's lane goes by the pool that holds it back, and those of its pools with long queues.
"""

from typing import Generic

from .entry import E
from .pool import Pool, Queue, new_queue

_LONG_QUEUE = 32


class Lobby(Generic[E]):
    def __init__(self) -> None:
        self._lanes: dict[frozenset[Pool[E]], Queue[E]] = {}
        self._lane_of: dict[E, frozenset[Pool[E]]] = {}
        self._parked: dict[Pool[E], Queue[E]] = {}
        self._parked_at: dict[E, Pool[E]] = {}

    def __contains__(self, waiter: E) -> bool:
        return waiter in self._lane_of

    def add(self, waiter: E, pools: list[Pool[E]], held_back_by: Pool[E]) -> None:
        key = frozenset(p for p in pools if p is held_back_by or p.waiting >= _LONG_QUEUE)
        if (lane := self._lanes.get(key)) is None:
            lane = self._lanes[key] = new_queue()
        # Its lane's own key is reused, since a set for each waiter would add up.
        self._lane_of[waiter] = self._lane_of[lane[0]] if lane else key
        lane.add(waiter)
        if lane[0] is waiter:
            if len(lane) > 1:
                self._unpark(lane[1])
            self._park(waiter, held_back_by)

    def remove(self, waiter: E) -> None:
        """The caller must look at the waiter's pools again, since its follower takes its place."""
        key = self._lane_of.pop(waiter)
        lane = self._lanes[key]
        lane.remove(waiter)
        if waiter in self._parked_at:
            if lane:
                self._park(lane[0], self._parked_at[waiter])
            self._unpark(waiter)
        if not lane:
            del self._lanes[key]

    def first_parked_at(self, pool: Pool[E]) -> E | None:
        return self._parked[pool][0] if pool in self._parked else None

    def _park(self, waiter: E, pool: Pool[E]) -> None:
        if pool not in self._parked:
            self._parked[pool] = new_queue()
        self._parked[pool].add(waiter)
        self._parked_at[waiter] = pool

    def _unpark(self, waiter: E) -> None:
        pool = self._parked_at.pop(waiter)
        self._parked[pool].remove(waiter)
        if not self._parked[pool]:
            del self._parked[pool]
