"""Quotas for each minute, which the user sets or the provider's headers state.

A request in flight holds its estimate as permits. When it ends, what it really used is *spent*: it
stays counted in the pool until a minute after the provider received it.
"""

import time
from collections.abc import Iterable, Mapping
from typing import Annotated, NamedTuple

from pydantic import Field

from ..._ledger import Claims, PoolKey, Room
from ..._outcome import Outcome
from ..._pools import RequestsPerMinute, TokensPerMinute, is_within
from ..._scheduler import Alarm, Scheduler, Work
from ..._store.store import Store
from ..._text import ago
from ..claims import stated_quota_claims, used_by
from .adaptive import LASTS
from .headers import stated_quotas
from .per_minute import MINUTE, Window


class _Stated(NamedTuple):
    limit: Annotated[int, Field(ge=1)]
    at: float


class Quotas:
    def __init__(self, scheduler: Scheduler, store: Store) -> None:
        self._scheduler = scheduler
        self._clock = scheduler.clock
        self._store = store
        self._windows: dict[PoolKey, Window] = {}
        self._next_review: Alarm | None = None
        self._disproved: set[PoolKey] = set()
        self._stated = {
            PoolKey(name): _Stated(stated.limit, stated.at + shift)
            for name, stated, shift in store.recall("quota", _Stated)
        }
        for name, spends, shift in store.recall("spent", list[tuple[float, int]]):
            window = self._windows[PoolKey(name)] = Window()
            for until, weight in spends:
                window.spend(weight, until + shift)
        self._review()

    def stated_claims(self, key: str, given: Claims, tokens: int) -> Claims:
        """On the quotas that headers have stated, but for a kind that the user has `given`."""
        return tuple(c for c in stated_quota_claims(key, given, tokens) if c.pool in self._stated)

    def learn(self, key: str, headers: Mapping[str, str], works: Iterable[Work]) -> bool:
        """`works` may claim these quotas, once they are known. True if anything was kept."""
        now, is_new, kept = self._clock.now(), False, False
        pools = RequestsPerMinute(key), TokensPerMinute(key)
        found = zip(pools, stated_quotas(headers, time.time()), strict=True)
        quotas = {pool: quota for pool, quota in found if quota and pool not in self._disproved}
        for pool, quota in quotas.items():
            before = self._stated.get(pool)
            is_new = is_new or before is None
            if before is None or before.limit != quota.limit or now - before.at > LASTS / 2:
                self._stated[pool], kept = _Stated(quota.limit, now), True
                self._store.keep("quota", pool, self._stated[pool], lasts=LASTS)
            if before is None or before.limit != quota.limit:
                self._store.learnt(pool, quota.limit, "the provider's headers")
        if quotas:
            self._review(refresh=works if is_new else ())
        for pool, quota in quotas.items():
            # The provider has counted more than we have: another user of the key, or its own rules.
            if quota.remaining is not None and (live := self._scheduler.pools.get(pool)):
                others = quota.limit - quota.remaining - live.used
                self._spend(pool, others, until=now + min(quota.reset or MINUTE, MINUTE))
        return kept

    def settle(
        self, claims: Claims, outcome: Outcome, received: float, works: Iterable[Work]
    ) -> None:
        for claim in claims:
            weight, least = used_by(claim, outcome)
            stated = self._stated.get(claim.pool) if claim.limit is None else None
            if stated and least > stated.limit:
                # It served more in one request than the header allows, so we misread that.
                self._disproved.add(claim.pool)
                self.forget(claim.pool, works)
            else:
                self._spend(claim.pool, weight, until=received + MINUTE)

    def notes(self) -> dict[str, str]:
        now = self._clock.now()
        return {
            pool: f"{limit} a minute, learnt {ago(now - at)} from the provider's headers"
            for pool, (limit, at) in self._stated.items()
        }

    def forget(self, name: str, works: Iterable[Work]) -> None:
        for pool in [pool for pool in self._stated if is_within(pool, name)]:
            del self._stated[pool]
            self._store.forget("quota", pool)
        self._review(refresh=works)

    def _spend(self, pool: PoolKey, weight: int, until: float) -> None:
        if weight > 0 and until > self._clock.now():
            window = self._windows.setdefault(pool, Window())
            window.spend(weight, until)
            self._store.keep("spent", pool, list(window.spends), lasts=MINUTE)
            self._review()

    def _review(self, refresh: Iterable[Work] = ()) -> None:
        now = self._clock.now()
        self._stated = {pool: s for pool, s in self._stated.items() if now < s.at + LASTS}
        self._windows = {pool: w for pool, w in self._windows.items() if w.spent(now)}
        rooms = {pool: Room(stated.limit) for pool, stated in self._stated.items()}
        for pool, window in self._windows.items():
            rooms[pool] = rooms.get(pool, Room())._replace(spent=window.spent(now))
        self._clock.cancel(self._next_review)
        if self._windows:
            when = min(window.next_change() for window in self._windows.values())
            self._next_review = self._clock.call_at(when, self._review)
        self._scheduler.set_rooms(self, rooms, refresh)
