"""Runs the gates: gives them the time, passes on their room, and keeps what they learn."""

import asyncio
import time
from collections.abc import Callable, Iterable
from typing import Annotated, NamedTuple

from pydantic import Field

from ..._ledger import PoolKey, Room
from ..._outcome import Refusal, Resend
from ..._pools import is_within
from ..._scheduler import Alarm, Scheduler, Work
from ..._shared.news import News
from ..._shared.relay import Relay
from ..._store.store import Store
from ..._text import ago
from .adaptive import LASTS, AdaptiveLimit
from .fleet import Fleet
from .gate import Attempt, Gate
from .gates import Gates


class _Learnt(NamedTuple):
    limit: Annotated[int, Field(ge=0)]
    learnt_at: float
    cause: str
    pause: float
    closed_until: float


class Providers:
    def __init__(
        self,
        scheduler: Scheduler,
        store: Store,
        relay: Relay,
        is_first_attempt: Callable[[Work], bool],
    ) -> None:
        self._scheduler = scheduler
        self._clock = scheduler.clock
        self._store = store
        self._is_first_attempt = is_first_attempt
        self._gates = Gates()
        self._fleet = Fleet(self._gates, relay)
        self._judged: dict[Attempt, asyncio.Event] = {}
        self._next_review: Alarm | None = None
        self._kept: dict[str, tuple[object, ...]] = {}
        self._first_accounts = {name: id for name, id, _ in store.recall("account", str)}
        for name, learnt, shift in store.recall("gate", _Learnt):
            gate = self._gates.at(PoolKey(name))
            if learnt.limit:
                at = learnt.learnt_at + shift
                gate.limit = AdaptiveLimit(learnt.limit, at, learnt.cause, learnt.pause)
            if (left := learnt.closed_until + shift - self._clock.now()) > 0:
                gate.wait.state(left, self._clock.now(), test=True)
            self._kept[name] = _state(gate)
        self.review()

    def suffix(self, provider: str, account: str) -> str:
        """What an account adds to its pools' names. The first account adds nothing."""
        first = self._first_accounts.setdefault(provider, account)
        return "" if account == first else f"#{account}"

    def send(self, pools: list[PoolKey], *, adaptive: bool) -> Attempt:
        attempt = self._gates.send(pools, self._clock.now(), adaptive=adaptive)
        self.review()
        return attempt

    def answering(self, attempt: Attempt) -> None:
        if attempt.answered_at is None:
            self._gates.answering(attempt, self._clock.now())
            self.review()

    def end(self, attempt: Attempt, refusal: Refusal | None) -> None:
        self._gates.end(attempt, refusal, self._clock.now())
        if attempt.gates[0].pool.shared:
            self._fleet.ended_here(attempt, refused=refusal is not None)
        self.review()

    def hear(self, news: News) -> None:
        self._fleet.hear(news, self._clock.now())
        self.review()

    async def verdict(self, attempts: Iterable[Attempt]) -> tuple[Resend, bool]:
        """Whether to resend a refused request, and whether others succeed. Waits while in doubt.

        If a request has both local and shared gates, the more hopeful verdict holds.
        """
        verdicts = []
        for attempt in attempts:
            if attempt.resend is None:
                await self._judged.setdefault(attempt, asyncio.Event()).wait()
            others_succeed = self._gates.others_succeed(attempt, self._clock.now())
            verdicts.append((attempt.resend or Resend.NO, others_succeed))
        return min(verdicts, key=lambda each: (Resend.NOW, Resend.LATER, Resend.NO).index(each[0]))

    def notes(self) -> dict[str, str]:
        now, notes = self._clock.now(), {}
        for name, gate in self._local_gates().items():
            limit, facts = gate.limit, []
            if limit.proven:
                when = ago(now - limit.learnt_at)
                facts.append(f"{limit.proven} at once, learnt {when} from {limit.cause}")
            if now < gate.wait.until:
                facts.append(self._closed(gate))
            if facts:
                notes[name] = "; ".join(facts)
        return notes

    def forget(self, name: str) -> None:
        for pool, gate in self._gates.by_pool.items():
            if is_within(pool, name):
                self._gates.forget(gate, self._clock.now())
        self.review()

    def review(self) -> None:
        """Call when a request joins a queue, too, since that may call for a probe."""
        review = self._gates.review(self._clock.now(), self._has_demand)
        self._clock.cancel(self._next_review)
        if review.next_review is not None:
            self._next_review = self._clock.call_at(review.next_review, self.review)
        for attempt in review.judged:
            if judged := self._judged.pop(attempt, None):
                judged.set()
        self._keep()
        self._fleet.publish(self._clock.now(), review.in_doubt, self._has_demand)
        rooms = {p: self._explained(p, room) for p, room in review.rooms.items() if not p.shared}
        self._scheduler.set_rooms(self, rooms)

    def _local_gates(self) -> dict[str, Gate]:
        """What shared gates have learnt is stored, enforced and shown by their server."""
        return {name: gate for name, gate in self._gates.by_pool.items() if not gate.pool.shared}

    def _has_demand(self, key: PoolKey) -> bool:
        first = pool.first_waiter() if (pool := self._scheduler.pools.get(key)) else None
        return first is not None and self._is_first_attempt(first.work)

    def _explained(self, pool: PoolKey, room: Room) -> Room:
        if room.ceiling is None:
            return room
        gate = self._gates.at(pool)
        closed = self._clock.now() < gate.wait.until
        return room._replace(note=self._closed(gate) if closed else "being tested after a refusal")

    def _closed(self, gate: Gate) -> str:
        end = time.localtime(time.time() + gate.wait.until - self._clock.now() + 0.5)
        return f"closed by a refusal until {time.strftime('%H:%M:%S', end)}"

    def _keep(self) -> None:
        now = self._clock.now()
        for name, gate in self._local_gates().items():
            if (state := _state(gate)) == (before := self._kept.get(name, _BLANK)):
                continue
            self._kept[name] = state
            limit, until = gate.limit, max(gate.wait.until, now)
            learnt_at = limit.learnt_at if limit.proven else now
            lasts = learnt_at + LASTS - now if limit.proven else until - now
            learnt = _Learnt(limit.proven, learnt_at, limit.cause, limit.pause, until)
            self._store.keep("gate", name, learnt, lasts=lasts)
            self.keep_accounts()
            if limit.proven and limit.proven != before[0]:
                self._store.learnt(name, limit.proven, limit.cause)

    def keep_accounts(self) -> None:
        """Call after storing anything under a pool's name. A plain name means the first account."""
        for provider, account in self._first_accounts.items():
            self._store.keep("account", provider, account, lasts=LASTS)


def _state(gate: Gate) -> tuple[object, ...]:
    return gate.limit.proven, gate.limit.learnt_at, gate.wait.until


_BLANK = _state(Gate(PoolKey()))
