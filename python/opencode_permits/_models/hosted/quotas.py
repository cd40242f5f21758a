"""Quotas for each minute, which the user sets or the provider's headers state.

A request in flight holds its estimate as permits. When it ends, what it really used is *spent*: it
stays counted in the pool until a minute after the provider received it. A count that began
afresh each minute would let twice the quota through at its edge. For a shared pool the server does
the counting, and stores the limit.
"""

import time
from collections.abc import Iterable, Mapping
from typing import Annotated, NamedTuple

from pydantic import Field

from ..._ledger import Claim, Claims, PoolKey, Room
from ..._outcome import Outcome
from ..._pools import is_within, parse
from ..._scheduler import Alarm, Scheduler, Work
from ..._shared.news import Learnt, News
from ..._shared.relay import Relay
from ..._store.store import Store
from ..._text import ago
from ..claims import used_by
from .adaptive import LASTS
from .headers import stated_quotas

MINUTE = 60.0
_DISPROVED = Learnt(limit=0, proven=0, age=0, cause="headers")


class _Stated(NamedTuple):
    limit: Annotated[int, Field(ge=1)]
    at: float


class Quotas:
    def __init__(
        self, scheduler: Scheduler, store: Store, relay: Relay, requests: Iterable[Work]
    ) -> None:
        """`requests` is a live view of those whose claims change when a quota comes or goes."""
        self._scheduler = scheduler
        self._clock = scheduler.clock
        self._store = store
        self._relay = relay
        self._requests = requests
        self._next_review: Alarm | None = None
        self._disproved: set[PoolKey] = set()
        self._stated = {
            PoolKey(name): _Stated(stated.limit, stated.at + shift)
            for name, stated, shift in store.recall("quota", _Stated)
        }
        # Until when each spend counts, and its weight.
        self._spends = {
            PoolKey(name): [(until + shift, weight) for until, weight in spends]
            for name, spends, shift in store.recall("spent", list[tuple[float, int]])
        }
        self._review()

    def may_limit(self, pool: PoolKey) -> bool:
        """Whether headers may have stated this quota. A server may know that before we do."""
        return pool.shared or pool in self._stated

    def learn(self, pools: Iterable[PoolKey], headers: Mapping[str, str]) -> bool:
        """`pools` are for requests and for tokens. Returns whether anything was stored."""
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
            self._review(refresh=self._requests if is_new else ())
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

    def settle(self, claims: Claims, outcome: Outcome, received: float) -> None:
        for claim in claims:
            weight, least = used_by(claim, outcome)
            stated = self._stated.get(claim.pool) if claim.limit is None else None
            if stated and least > stated.limit:
                # It served more in one request than the header allows, so we misread that.
                self._disproved.add(claim.pool)
                self.forget(claim.pool)
                if claim.pool.shared:
                    self._relay.keep(claim.pool, _DISPROVED, LASTS)
            else:
                self._spend(claim._replace(weight=weight), until=received + MINUTE)

    def hear(self, news: News) -> None:
        if news.complete:
            prefix = news.sharing.prefix
            self._stated = {p: s for p, s in self._stated.items() if parse(p).prefix != prefix}
        for pool, learnt in news.learnt.items():
            if not parse(pool).kind.endswith("-per-minute"):
                continue
            self._stated.pop(pool, None)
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

    def forget(self, name: str) -> None:
        for pool in [pool for pool in self._stated if is_within(pool, name)]:
            del self._stated[pool]
            self._store.forget("quota", pool)
        self._review(refresh=self._requests)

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
        spends = self._spends.setdefault(claim.pool, [])
        spends.append((until, claim.weight))
        self._store.keep("spent", claim.pool, list(spends), lasts=MINUTE)
        self._review()

    def _review(self, refresh: Iterable[Work] = ()) -> None:
        now = self._clock.now()
        self._stated = {pool: s for pool, s in self._stated.items() if now < s.at + LASTS}
        self._spends = {
            pool: current
            for pool, spends in self._spends.items()
            if (current := [(until, weight) for until, weight in spends if now < until])
        }
        rooms = {
            pool: Room(stated.limit) for pool, stated in self._stated.items() if not pool.shared
        }
        for pool, spends in self._spends.items():
            spent = sum(weight for _, weight in spends)
            rooms[pool] = rooms.get(pool, Room())._replace(spent=spent)
        self._clock.cancel(self._next_review)
        if self._spends:
            when = min(until for spends in self._spends.values() for until, _ in spends)
            self._next_review = self._clock.call_at(when, self._review)
        self._scheduler.set_rooms(self, rooms, refresh)
