"""Runs the gates: gives them the time, passes on their limits, and keeps what they learn."""

import asyncio
from collections.abc import Iterable
from typing import Annotated, NamedTuple

from pydantic import Field

from ..._ledger import PoolKey, Room
from ..._outcome import Refusal, Resend
from ..._pools import is_within
from ..._scheduler import Alarm, Scheduler
from ..._shared.news import News
from ..._shared.relay import Relay
from ..._store.store import Store
from ..._text import ago, closed, duration
from .accounts import Accounts
from .adaptive import AdaptiveLimit
from .door import Door
from .fleet import Fleet
from .gate import Attempt, Gate, Sent
from .gates import Gates
from .stated_wait import Caller

# Less than this between our clock and the wall's is no sleep.
_DRIFT = 1.0


class _Learnt(NamedTuple):
    limit: Annotated[int, Field(ge=0)]
    learnt_at: float
    cause: str
    pause: float
    closed_until: float
    refused_size: float = 0


class Providers:
    def __init__(self, scheduler: Scheduler, store: Store, relay: Relay) -> None:
        self._scheduler = scheduler
        self._clock = scheduler.clock
        self._store = store
        self._gates = Gates()
        self._fleet = Fleet(self._gates, relay)
        self.accounts = Accounts(store)
        self.door = Door(scheduler, self._gates.by_pool, self)
        self._judged: dict[Attempt, asyncio.Event] = {}
        self._next_review: Alarm | None = None
        self._kept: dict[str, tuple[object, ...]] = {}
        self._wall_offset = self._clock.wall() - (now := self._clock.now())
        for name, learnt, shift in store.recall("gate", _Learnt):
            gate = self._gates.at(PoolKey(name))
            if learnt.limit:
                at = learnt.learnt_at + shift
                gate.limit = AdaptiveLimit(learnt.limit, at, learnt.cause, learnt.pause)
            if (left := learnt.closed_until + shift - now) > 0:
                gate.wait.state(left, now, test=True, size=learnt.refused_size)
            self._kept[name] = _state(gate)
        self.review()

    def send(self, pools: list[PoolKey], sent: Sent) -> Attempt:
        attempt = self._gates.send(pools, sent, self.now())
        self.review()
        return attempt

    def answering(self, attempt: Attempt) -> None:
        self._gates.answering(attempt, self.now())
        self.review()

    def end(self, caller: Caller, attempts: Iterable[Attempt], refusal: Refusal | None) -> None:
        """The request is over, whether or not it was sent."""
        now = self.now()
        for gate in self._gates.by_pool.values():
            gate.wait.left(caller, now, refused=refusal is not None)
        for attempt in attempts:
            self._gates.end(attempt, refusal, now)
            self._fleet.ended_here(attempt, now)
            if refusal and refusal.wait is not None and self.sits_out(caller, [attempt]):
                self._fleet.close(attempt.gates[0], now)
        self.review()

    def sits_out(self, caller: Caller, attempts: Iterable[Attempt]) -> bool:
        return all(each.gates[0].wait.is_sat_out(caller, self.now()) for each in attempts)

    def tests_early(self, gate: Gate) -> None:
        self._fleet.reopen_for_a_test(gate)

    def hear(self, news: News) -> None:
        self._fleet.hear(news, self.now())
        self.review()

    async def judged(self, attempts: Iterable[Attempt]) -> tuple[Attempt, bool]:
        """Waits while a refusal is in doubt. Then gives its attempt, and whether others succeed.

        If a request has both local and shared gates, the more hopeful verdict holds.
        """
        for attempt in attempts:
            if attempt.resend is None:
                await self._judged.setdefault(attempt, asyncio.Event()).wait()
        best = min(attempts, key=lambda a: (Resend.NOW, Resend.LATER, Resend.NO).index(a.resend))
        return best, self._gates.others_succeed(best, self.now())

    def notes(self) -> dict[str, str]:
        now, notes = self.now(), {}
        for name, gate in self._local_gates().items():
            limit, facts = gate.limit, []
            if limit.proven:
                when = ago(now - limit.learnt_at)
                facts.append(f"{limit.proven} at once, learnt {when} from {limit.cause}")
            if (left := gate.wait.until - now) > 0:
                facts.append(f"{closed(left, self._clock.wall())} (in {duration(left * 1000)})")
            if facts:
                notes[name] = "; ".join(facts)
        return notes

    def forget(self, name: str) -> None:
        for pool, gate in self._gates.by_pool.items():
            if is_within(pool, name):
                self._gates.forget(gate)
        self.review()

    def now(self) -> float:
        """Our clock stands still while the machine sleeps, so stated waits catch up here."""
        now = self._clock.now()
        if (slept := self._clock.wall() - now - self._wall_offset) > _DRIFT:
            self._gates.slept(slept, now)
        if abs(slept) > _DRIFT:
            self._wall_offset += slept
        return now

    def review(self) -> None:
        """Call when a queue has changed, too, since that may call for a probe."""
        now = self.now()
        review = self._gates.review(now, self._has_waiters)
        self._clock.cancel(self._next_review)
        if review.next_review is not None:
            self._next_review = self._clock.call_at(review.next_review, self.review)
        for attempt in review.judged:
            if judged := self._judged.pop(attempt, None):
                judged.set()
        self._keep(now)
        self._fleet.publish(now, self._has_waiters)
        rooms = {pool: Room(limit) for pool, limit in review.limits.items() if not pool.shared}
        self._scheduler.set_rooms(self, rooms)
        self.door.review()

    def _local_gates(self) -> dict[str, Gate]:
        """What shared gates have learnt is stored, enforced and shown by their server."""
        return {name: gate for name, gate in self._gates.by_pool.items() if not gate.pool.shared}

    def _has_waiters(self, key: PoolKey) -> bool:
        return key in self._scheduler.pools and self._scheduler.pools[key].waiting > 0

    def _keep(self, now: float) -> None:
        for name, gate in self._local_gates().items():
            if (state := _state(gate)) == (before := self._kept.get(name, _BLANK)):
                continue
            self._kept[name] = state
            limit, until = gate.limit.confirmed(), max(gate.wait.until, now)
            learnt_at = limit.learnt_at if limit.proven else now
            lasts = max(limit.lapses if limit.proven else now, until) - now
            learnt = limit.proven, learnt_at, limit.cause, limit.pause, until, gate.wait.size
            self._store.keep("gate", name, _Learnt(*learnt), lasts=lasts)
            self.accounts.keep(lasts)
            if limit.proven and limit.proven != before[0]:
                self._store.learnt(name, limit.proven, limit.cause)


def _state(gate: Gate) -> tuple[object, ...]:
    limit = gate.limit.confirmed()
    return limit.proven, limit.learnt_at, gate.wait.until


_BLANK = _state(Gate(PoolKey()))
