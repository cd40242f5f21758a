"""Follows the quotas that a provider's headers count down, so that nothing waits while it has room.

The provider counts for every user of the key, so its word replaces our own count with each answer,
and machines need not tell each other. A request holds its weight only until it is sent.
"""

from collections.abc import Collection, Mapping
from itertools import takewhile

from ..._ledger import Claim, Claims, PoolKey, Room
from ..._pools import TokensPerMinute, is_within
from ..._scheduler import Alarm, Scheduler, Work
from ..._store.store import Store
from .bucket import Bucket
from .headers import StatedQuota, stated_quotas
from .quotas import MINUTE

_REFILL_EVERY = 0.25
# A statement is about the next minute or so. After this it says nothing.
_STALE_AFTER = 180.0


class Buckets:
    def __init__(self, scheduler: Scheduler, store: Store, requests: Collection[Work]) -> None:
        """`requests` is a live view of those whose claims change when a quota is first stated."""
        self._scheduler = scheduler
        self._clock = scheduler.clock
        self._requests = requests
        self._buckets: dict[PoolKey, Bucket] = {}
        self._unanswered: dict[Work, tuple[float, Claims]] = {}  # in the order of their sending
        self._next_review: Alarm | None = None
        # Format 1 of the store may hold a quota's size. It stands until the next statement.
        now = self._clock.now()
        for name, (limit, _), _ in store.recall("quota", tuple[int, float]):
            quota = StatedQuota(limit, limit, MINUTE)
            self._buckets[PoolKey(name)] = Bucket(quota, sent_at=now, now=now)
        self.review()

    def known(self, claims: Claims) -> Claims:
        """While anything is left a request may go, since the provider knows its size better."""
        known = []
        for claim in claims:
            if bucket := self._buckets.get(claim.pool):
                left = bucket.left(self._clock.now())
                known.append(claim._replace(weight=min(claim.weight, left)) if left > 0 else claim)
        return tuple(known)

    def sent(self, work: Work, claims: Claims) -> None:
        now = self._clock.now()
        self._unanswered[work] = now, claims
        if known := [claim for claim in claims if claim.pool in self._buckets]:
            for claim in known:
                self._buckets[claim.pool].take(claim.weight, now)
            self.review(refresh=[work])

    def answered(self, work: Work, headers: Mapping[str, str]) -> None:
        """Call when the request ends, too, with the headers of a refusal or with none."""
        if work not in self._unanswered:
            return
        requests, tokens = stated_quotas(headers, self._clock.wall())
        later = self._sent_after(work) if requests or tokens else []
        sent_at, claims = self._unanswered.pop(work)
        is_new = moved = False
        for pool, *_ in claims:
            before = self._buckets.get(pool)
            quota = tokens if isinstance(pool, TokensPerMinute) else requests
            if quota and not (before and before.sent_at > sent_at):
                weight = sum(claim.weight for claim in later if claim.pool == pool)
                now = self._clock.now()
                self._buckets[pool] = Bucket(quota, sent_at=sent_at, now=now, later=weight)
                is_new, moved = is_new or not before, True
        if moved:
            self.review(refresh=self._requests if is_new else ())

    def notes(self) -> dict[str, str]:
        self.review()
        return {
            pool: f"{max(bucket.left(self._clock.now()), 0):,} left, by the provider's headers"
            for pool, bucket in self._buckets.items()
        }

    def forget(self, name: str) -> None:
        self._buckets = {p: each for p, each in self._buckets.items() if not is_within(p, name)}
        self.review(refresh=self._requests)

    def review(self, refresh: Collection[Work] = ()) -> None:
        """Call when a queue has changed, too: buckets refill only while somebody waits."""
        now, pools = self._clock.now(), self._scheduler.pools
        self._buckets = {p: b for p, b in self._buckets.items() if now < b.sent_at + _STALE_AFTER}
        rooms = {p: Room(b.limit, spent=b.limit - b.left(now)) for p, b in self._buckets.items()}
        self._scheduler.set_rooms(self, rooms, list(refresh))
        self._clock.cancel(self._next_review)
        if any(pool in pools and pools[pool].waiting for pool in rooms):
            self._next_review = self._clock.call_later(_REFILL_EVERY, self.review)

    def _sent_after(self, work: Work) -> list[Claim]:
        later = takewhile(lambda each: each is not work, reversed(self._unanswered))
        return [claim for each in later for claim in self._unanswered[each][1]]
