"""The quotas for each minute that the user has set.

A request in flight holds its estimate as permits. When it ends, what it really used is *spent*: it
stays counted in the pool until a minute after the provider received it. A count that began
afresh each minute would let twice the quota through at its edge. For a shared pool the server does
the counting.
"""

from ..._ledger import Claim, Claims, PoolKey, Room
from ..._outcome import Outcome
from ..._scheduler import Alarm, Scheduler
from ..._shared.relay import Relay
from ..._store.store import Store
from ..claims import used_by

MINUTE = 60.0


class Quotas:
    def __init__(self, scheduler: Scheduler, store: Store, relay: Relay) -> None:
        self._scheduler = scheduler
        self._clock = scheduler.clock
        self._store = store
        self._relay = relay
        self._next_review: Alarm | None = None
        # Until when each spend counts, and its weight.
        self._spends = {
            PoolKey(name): [(until + shift, weight) for until, weight in spends]
            for name, spends, shift in store.recall("spent", list[tuple[float, int]])
        }
        self._review()

    def settle(self, claims: Claims, outcome: Outcome, received: float) -> None:
        for claim in claims:
            self._spend(claim._replace(weight=used_by(claim, outcome)), until=received + MINUTE)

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

    def _review(self) -> None:
        now = self._clock.now()
        self._spends = {
            pool: current
            for pool, spends in self._spends.items()
            if (current := [(until, weight) for until, weight in spends if now < until])
        }
        self._clock.cancel(self._next_review)
        if self._spends:
            when = min(until for spends in self._spends.values() for until, _ in spends)
            self._next_review = self._clock.call_at(when, self._review)
        rooms = {p: Room(spent=sum(w for _, w in spends)) for p, spends in self._spends.items()}
        self._scheduler.set_rooms(self, rooms)
