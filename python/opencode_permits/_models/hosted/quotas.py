"""Quotas for each minute, which the user sets or the provider's headers state.

A request in flight holds its estimate as permits. When it ends, what it really used is *spent*: it
stays counted in the pool until a minute after the provider received it. For a shared pool the
server does that counting, and stores the limit.
"""

import time
from collections.abc import Iterable, Mapping
from typing import Annotated, NamedTuple

from pydantic import Field

from ..._ledger import Claim, Claims, PoolKey, Room
from ..._outcome import Outcome
from ..._pools import Shared, is_within, parse
from ..._relay import Learnt, News, Relay
from ..._scheduler import Alarm, Scheduler, Work
from ..._store.store import Store
from ..._text import ago
from ..claims import used_by
from .adaptive import LASTS
from .headers import stated_quotas
from .per_minute import MINUTE, Window

_DISPROVED = Learnt(limit=0, proven=0, age=0, cause="headers")


class _Stated(NamedTuple):
    limit: Annotated[int, Field(ge=1)]
    at: float


class Quotas:
    def __init__(self, scheduler: Scheduler, store: Store, relay: Relay) -> None:
        self._scheduler = scheduler
        self._clock = scheduler.clock
        self._store = store
        self._relay = relay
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

    def may_limit(self, pool: PoolKey) -> bool:
        """Whether headers may have stated this quota. A server may know that before we do."""
        return pool.shared or pool in self._stated

    def learn(
        self, pools: Iterable[PoolKey], headers: Mapping[str, str], works: Iterable[Work]
    ) -> bool:
        """`pools` are for requests and for tokens, and `works` may claim them once they are known.

        Returns whether anything was stored.
        """
        now, is_new, kept = self._clock.now(), False, False
        found = zip(pools, stated_quotas(headers, time.time()), strict=True)
        quotas = {pool: quota for pool, quota in found if quota and pool not in self._disproved}
        for pool, quota in quotas.items():
            before = self._stated.get(pool)
            is_new = is_new or before is None
            if before is None or before.limit != quota.limit or now - before.at > LASTS / 2:
                self._stated[pool], kept = _Stated(quota.limit, now), True
                self._keep(pool, is_changed=before is None or before.limit != quota.limit)
        if quotas:
            self._review(refresh=works if is_new else ())
        for pool, quota in quotas.items():
            # The provider has counted more than we have: another user of the key, or its own rules.
            if quota.remaining is None:
                continue
            used, lasts = quota.limit - quota.remaining, min(quota.reset or MINUTE, MINUTE)
            if pool.shared:
                self._relay.top_up(pool, used, lasts)
            elif live := self._scheduler.pools.get(pool):
                self._spend(Claim(pool, None, used - live.used), until=now + lasts)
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
                if claim.pool.shared:
                    self._relay.keep(claim.pool, _DISPROVED, LASTS)
            else:
                self._spend(claim._replace(weight=weight), until=received + MINUTE)

    def hear(self, news: News) -> None:
        if news.complete:
            prefix = news.sharing.prefix
            self._stated = {p: s for p, s in self._stated.items() if parse(p).prefix != prefix}
        for name, learnt in news.learnt.items():
            if not parse(name).kind.endswith("-per-minute"):
                continue
            self._stated.pop(pool := Shared(PoolKey(name), news.sharing), None)
            self._disproved.discard(pool)
            if learnt and learnt.limit:
                self._stated[pool] = _Stated(learnt.limit, self._clock.now() - learnt.age)
            elif learnt:
                self._disproved.add(pool)

    def notes(self) -> dict[str, str]:
        now = self._clock.now()
        return {
            pool: f"{limit} a minute, learnt {ago(now - at)} from the provider's headers"
            for pool, (limit, at) in self._stated.items()
            if not pool.shared
        }

    def forget(self, name: str, works: Iterable[Work]) -> None:
        for pool in [pool for pool in self._stated if is_within(pool, name)]:
            del self._stated[pool]
            self._store.forget("quota", pool)
        self._review(refresh=works)

    def _keep(self, pool: PoolKey, *, is_changed: bool) -> None:
        stated = self._stated[pool]
        if pool.shared:
            self._relay.keep(pool, Learnt(stated.limit, stated.limit, 0, "headers"), LASTS)
            return
        self._store.keep("quota", pool, stated, lasts=LASTS)
        if is_changed:
            self._store.learnt(pool, stated.limit, "the provider's headers")

    def _spend(self, claim: Claim, until: float) -> None:
        if claim.weight <= 0 or (lasts := until - self._clock.now()) <= 0:
            return
        if claim.pool.shared:
            self._relay.spend(claim, lasts)
            return
        window = self._windows.setdefault(claim.pool, Window())
        window.spend(claim.weight, until)
        self._store.keep("spent", claim.pool, list(window.spends), lasts=MINUTE)
        self._review()

    def _review(self, refresh: Iterable[Work] = ()) -> None:
        now = self._clock.now()
        self._stated = {pool: s for pool, s in self._stated.items() if now < s.at + LASTS}
        self._windows = {pool: w for pool, w in self._windows.items() if w.spent(now)}
        rooms = {
            pool: Room(stated.limit) for pool, stated in self._stated.items() if not pool.shared
        }
        for pool, window in self._windows.items():
            rooms[pool] = rooms.get(pool, Room())._replace(spent=window.spent(now))
        self._clock.cancel(self._next_review)
        if self._windows:
            when = min(window.next_change() for window in self._windows.values())
            self._next_review = self._clock.call_at(when, self._review)
        self._scheduler.set_rooms(self, rooms, refresh)
