"""What the fates of model requests say about the room in their pools, and about sending them again.

Theory of operation: the caller reports each attempt's `send`, `answering` and `end`, and calls
`review` afterwards and again when that asks. There is no timer here and no queue.

A refusal alone does not tell a cap from an outage. In a burst the refusals come at once, long
before the first token of any request that got through. So a refusal is *in doubt* until another
request of its model proves to be served, which makes it a cap, or until none is left that could.
Meanwhile nothing more is sent there, and the refused request does not hear what became of it.
To take every refusal for a cap would be simpler, but an outage would then teach a limit of one,
and each request would wait for all the retries of those before it.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from ..._ledger import PoolKey, Room
from ..._outcome import Meaning, Refusal, Resend
from .adaptive import LASTS, PAUSE_AFTER_MANY, AdaptiveLimit
from .gate import Attempt, Gate
from .stated_wait import StatedWait

# opencode does not retry some refusals that mean a cap, so for those it is worth waiting out a slow
# first token. It retries other refusals by itself, so little is lost if those stay unexplained.
_LONGEST_DOUBT_OF_CAP = 60.0
_LONGEST_DOUBT = 5.0
# For this long after an answer, other requests count as succeeding. It covers a minute's quota.
_RECENT = 65.0
_SHORTEST_PACE, _LONGEST_PACE = 2.0, 10.0
# Two models that are refused within this time of each other are refused together.
_TOGETHER = 10.0
# A failed probe costs more if it closes the pool, and far more if it ends the other requests.
_PAUSE_AFTER_WAIT = 15.0
_PAUSE_AFTER_LOSS = 600.0


@dataclass
class _Doubt:
    refusal: Refusal
    ends: float
    attempts: list[Attempt] = field(default_factory=list)
    served: dict[Gate, int] = field(default_factory=dict)

    @property
    def sent_at(self) -> float:
        return self.attempts[0].sent_at


class Review(NamedTuple):
    rooms: dict[PoolKey, Room]
    judged: list[Attempt]
    """Attempts whose `resend` is now known."""
    in_doubt: set[Attempt]
    """Refused attempts from which the gates have yet to learn."""
    next_review: float | None


class Gates:
    def __init__(self) -> None:
        self.by_pool: dict[str, Gate] = {}
        self._doubts: dict[Gate, _Doubt] = {}
        self._refused: dict[Gate, tuple[Gate, float]] = {}  # a model's provider, and when

    def at(self, pool: PoolKey) -> Gate:
        if pool not in self.by_pool:
            self.by_pool[pool] = Gate(pool)
        return self.by_pool[pool]

    def send(self, pools: Sequence[PoolKey], now: float, *, adaptive: bool) -> Attempt:
        attempt = Attempt([self.at(pool) for pool in pools], adaptive, now)
        for gate in attempt.gates:
            gate.send(attempt)
        return attempt

    def answering(self, attempt: Attempt, now: float) -> None:
        if attempt.answered_at is None:
            attempt.answered_at = now
            for gate in attempt.gates:
                gate.wait.answered(attempt.sent_at)

    def end(self, attempt: Attempt, refusal: Refusal | None, now: float) -> None:
        succeeded = refusal is None and attempt.answered_at is not None
        served = {gate: gate.end(attempt, now, succeeded=succeeded) for gate in attempt.gates}
        if refusal is None or refusal.meaning is Meaning.FINAL:
            attempt.resend = Resend.NO
        elif refusal.meaning in (Meaning.OVERFLOW, Meaning.CRASH):
            attempt.resend = Resend.NO
            _halve(attempt, refusal, now)
        else:
            self._refuse(attempt, refusal, served, now)

    def forget(self, gate: Gate, now: float) -> None:
        gate.limit, gate.wait = AdaptiveLimit(), StatedWait()
        if doubt := self._doubts.get(gate):
            doubt.ends = now

    def others_succeed(self, attempt: Attempt, now: float) -> bool:
        return attempt.gates[-1].has_served(since=now - _RECENT, now=now)

    def review(self, now: float, has_demand: Callable[[PoolKey], bool]) -> Review:
        """A pool has demand if the first in its queue is a first attempt, which may be a probe."""
        judged = [attempt for gate in list(self._doubts) for attempt in self._judge(gate, now)]
        rooms, times = {}, []
        for gate in list(self.by_pool.values()):
            if now > gate.limit.learnt_at + LASTS:
                gate.limit = AdaptiveLimit()
            doubt = self._doubts.get(gate)
            is_open = gate.room(now, in_doubt=bool(doubt)).ceiling is None
            if is_open and len(gate.in_flight) >= gate.limit.value and has_demand(gate.pool):
                gate.limit.probe(now)
                times.append(gate.limit.next_probe())
            times += [
                gate.wait.next_change(now),
                *([doubt.ends, gate.serves_from()] if doubt else []),
            ]
            rooms[gate.pool] = gate.room(now, in_doubt=bool(doubt))
            quiet = now > max(gate.used_at, gate.wait.until) + _RECENT
            if quiet and not gate.in_flight and not gate.limit.proven:
                del self.by_pool[gate.pool], rooms[gate.pool]
                self._refused.pop(gate, None)
        in_doubt = {attempt for doubt in self._doubts.values() for attempt in doubt.attempts}
        return Review(
            rooms, judged, in_doubt, min((t for t in times if t and t > now), default=None)
        )

    def _refuse(
        self, attempt: Attempt, refusal: Refusal, served: dict[Gate, int], now: float
    ) -> None:
        gate, provider = attempt.gates[0], attempt.gates[-1]
        self._refused[gate] = provider, now
        if refusal.wait:
            closing = attempt.gates if len(self._refused_at(provider, now)) > 1 else [gate]
            # A cap lets as many through as before, so no request has to go first as a test.
            test = refusal.meaning is not Meaning.CAP
            kept = [each.wait.state(refusal.wait, now, test=test) for each in closing]
            if all(kept):
                attempt.resend = Resend.NOW
        if not attempt.adaptive:
            attempt.resend = attempt.resend or Resend.NO
            return
        longest = _LONGEST_DOUBT_OF_CAP if refusal.meaning is Meaning.CAP else _LONGEST_DOUBT
        doubt = self._doubts.setdefault(gate, _Doubt(refusal, ends=now + longest))
        doubt.attempts.append(attempt)
        for each, count in served.items():
            doubt.served[each] = min(count, doubt.served.get(each, count))

    def _judge(self, gate: Gate, now: float) -> list[Attempt]:
        doubt = self._doubts[gate]
        is_cap = gate.has_served(doubt.sent_at, now)
        if not is_cap and gate.in_flight and now < doubt.ends:
            return []
        del self._doubts[gate]
        provider = doubt.attempts[0].gates[-1]
        if self._is_providers_cap(gate, provider, doubt, now):
            if not provider.limit.proven:  # what its models have learnt was this same cap
                for model in self._refused_at(provider, now):
                    model.limit = AdaptiveLimit()
            _drop(provider, doubt, now)
            resend = Resend.NOW
        elif is_cap:
            _drop(gate, doubt, now)
            resend = Resend.NOW
        elif provider.in_flight or self.others_succeed(doubt.attempts[0], now):
            resend = Resend.LATER
            _pace(gate, doubt.refusal, now)
        else:
            resend = Resend.NO
        if resend is not Resend.NOW and doubt.refusal.meaning is not Meaning.CAP:
            gate.limit = gate.limit.before_the_outage()
            if not provider.has_served(doubt.sent_at, now):
                provider.limit = provider.limit.before_the_outage()
        for attempt in doubt.attempts:
            attempt.resend = attempt.resend or resend
        return doubt.attempts

    def _is_providers_cap(self, model: Gate, provider: Gate, doubt: _Doubt, now: float) -> bool:
        if provider not in doubt.served or provider is model:
            return False
        if not provider.has_served(doubt.sent_at, now):
            return False
        if not provider.limit.proven:
            # Models that are only ever refused are down, and say nothing of the others.
            refused = self._refused_at(provider, now)
            return len(refused) > 1 and any(m.has_served(now - _RECENT, now) for m in refused)
        if doubt.sent_at < provider.limit.learnt_at:
            return True  # it was part of the burst that the provider's limit was learnt from
        # If fewer are in flight than the provider has served before, either its cap has fallen or
        # the model has one of its own. We assume the second, because that mistake is cheap: the
        # models' limits then add up to the provider's cap. The first would hold back every model.
        own_probe = model.limit.value > model.limit.proven
        return doubt.served[provider] >= provider.limit.proven and not own_probe

    def _refused_at(self, provider: Gate, now: float) -> list[Gate]:
        """The provider's models that were refused together."""
        refused = self._refused.items()
        return [model for model, (of, at) in refused if of is provider and now - at < _TOGETHER]


def _drop(gate: Gate, doubt: _Doubt, now: float) -> None:
    status, least_pause = doubt.refusal.status, PAUSE_AFTER_MANY if doubt.attempts[1:] else 0
    gate.limit.refused(
        doubt.served[gate],
        sent_at=doubt.sent_at,
        now=now,
        cause=f"a {status}" if status else "an error mid-stream",
        least_pause=_PAUSE_AFTER_WAIT if doubt.refusal.wait else least_pause,
    )


def _pace(gate: Gate, refusal: Refusal, now: float) -> None:
    """A quota may have run out. The whole queue must not spend its attempts to find that out.

    So one request at a time is sent as a test, while the others wait and use no attempts. In an
    outage they would wait for ever, so tests go on only for as long as a success is recent.
    """
    dry_for = now - gate.succeeded_at
    if refusal.meaning is not Meaning.OVERLOAD and dry_for < _RECENT:
        guess = min(max(dry_for / 2, _SHORTEST_PACE), _LONGEST_PACE)
        gate.wait.pace(0 if refusal.wait else guess, now)


def _halve(attempt: Attempt, refusal: Refusal, now: float) -> None:
    """An overflow or a crash fails every request, so none shows how many could be served."""
    gate = attempt.gates[0]
    if attempt.adaptive and gate.in_flight and attempt.sent_at >= gate.limit.learnt_at:
        gate.limit.refused(
            (len(gate.in_flight) + 1) // 2,
            sent_at=attempt.sent_at,
            now=now,
            cause="a crash" if refusal.meaning is Meaning.CRASH else "an overflow",
            least_pause=_PAUSE_AFTER_LOSS,
        )
