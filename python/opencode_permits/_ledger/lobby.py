"""Waiters that keep no seat anywhere, because an earlier waiter is next in one of their pools.

The lobby's job is to find who may join the lines now, without looking at everyone. Waiters that
need the same pools form a *lane*. Whatever holds back the first of a lane holds back the rest, so
only the first is *parked* at the pool that does so, and is looked at again when that pool moves.

Parking every waiter would be simpler. But with two pools that take turns at being full, as a
model's requests and tokens do, each hand-off would then move the whole queue from one to the other.
"""

from typing import Generic

from .entry import E, PoolKey
from .pool import Pool, Queue, new_queue


class Lobby(Generic[E]):
    def __init__(self) -> None:
        self._lanes: dict[frozenset[PoolKey], Queue[E]] = {}
        self._lane_of: dict[E, Queue[E]] = {}
        self._parked: dict[Pool[E], Queue[E]] = {}
        self._parked_at: dict[E, Pool[E]] = {}

    def __contains__(self, waiter: E) -> bool:
        return waiter in self._lane_of

    def add(self, waiter: E, held_back_by: Pool[E]) -> None:
        if (lane := self._lanes.get(pools := _pools_of(waiter))) is None:
            lane = self._lanes[pools] = new_queue()
        lane.add(waiter)
        self._lane_of[waiter] = lane
        if lane[0] is waiter:
            if len(lane) > 1:
                self._unpark(lane[1])
            self._park(waiter, held_back_by)

    def remove(self, waiter: E) -> None:
        """The caller must look at the waiter's pools again, since its follower takes its place."""
        lane = self._lane_of.pop(waiter)
        lane.remove(waiter)
        if waiter in self._parked_at:
            if lane:
                self._park(lane[0], self._parked_at[waiter])
            self._unpark(waiter)
        if not lane:
            del self._lanes[_pools_of(waiter)]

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


def _pools_of(waiter: E) -> frozenset[PoolKey]:
    return frozenset(claim.pool for claim in waiter.claims)
