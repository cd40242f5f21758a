"""What the fates of model requests say about their pools' limits, and about sending them again.

Theory of operation: the caller reports each attempt's `send`, `answering` and `end`, and calls
`review` afterwards and again when that asks. There is no timer here and no queue.

A refusal alone does not tell a cap from an outage. In a burst the refusals come at once, before any
request that got through has shown that it is served. So limits move at once, but the refusal is *in
doubt* for a few seconds, and its request does not hear what became of it. If by then another is
served, it may have been a cap, and the request is sent again as soon as there is room. If none is,
it was an outage: the limits are put back, and opencode retries as it would without us.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..._ledger import PoolKey
from ..._outcome import Meaning, Refusal, Resend
from .adaptive import CRASH, OVERFLOW, AdaptiveLimit
from .gate import SERVED_AFTER_SILENCE, Attempt, Crowd, Gate, Sent
from .stated_wait import StatedWait

# For this long after an answer, other requests count as succeeding. It covers a minute's quota.
_RECENT = 65.0
_SHORTEST_PACE, _LONGEST_PACE = 2.0, 10.0
# After this many refusals, the fault is more likely the request's own.
_TELLING_FAILURES = 2
# A retry waits for room as long as opencode's backoff lasts. If the provider has spoken of a cap,
# the wait grows faster, so that the attempts outlast a long answer.
_FIRST_BACKOFF, _LONGEST_BACKOFF = 2.0, 240.0


class _Doubt(NamedTuple):
    refusal: Refusal
    at: float
    gate: Gate
    """The one whose crowd may be to blame."""
    beside: int


class Review(NamedTuple):
    limits: dict[PoolKey, int]
    judged: list[Attempt]
    """Attempts whose `resend` is now known."""
    next_review: float | None


class Gates:
    def __init__(self) -> None:
        self.by_pool: dict[str, Gate] = {}
        self._unproven: dict[Attempt, None] = {}  # in flight, and not yet known to be served
        self._doubts: dict[Attempt, _Doubt] = {}

    def at(self, pool: PoolKey) -> Gate:
        if pool not in self.by_pool:
            self.by_pool[pool] = Gate(pool)
        return self.by_pool[pool]

    def send(self, pools: Sequence[PoolKey], sent: Sent, now: float) -> Attempt:
        attempt = Attempt([self.at(pool) for pool in pools], sent, now)
        for gate in attempt.gates:
            gate.send(attempt)
        if sent.is_old:  # it may be from before a stated wait, so it must not count as a test
            attempt.is_served = True
        else:
            self._unproven[attempt] = None
        return attempt

    def answering(self, attempt: Attempt, now: float) -> None:
        if attempt.answered_at is None:
            attempt.answered_at = now

    def end(self, attempt: Attempt, refusal: Refusal | None, now: float) -> None:
        self._unproven.pop(attempt, None)
        succeeded = refusal is None and attempt.answered_at is not None
        beside = {gate: gate.end(attempt, now, succeeded=succeeded) for gate in attempt.gates}
        model = attempt.gates[0]
        if refusal is None or refusal.meaning is Meaning.FINAL:
            attempt.resend = Resend.NO
        elif refusal.meaning in (Meaning.OVERFLOW, Meaning.CRASH):
            attempt.resend = Resend.NO
            if attempt.sent.adaptive:
                cause = CRASH if refusal.meaning is Meaning.CRASH else OVERFLOW
                in_flight = len(model.in_flight) + 1
                model.limit.lost(in_flight, sent_at=attempt.sent_at, now=now, cause=cause)
        else:
            _keep_wait(attempt, refusal, now)
            if refusal.meaning is Meaning.WINDOW or not attempt.sent.adaptive:
                attempt.resend = Resend.NO
            else:
                model.refused_in_a_row.add(attempt.sent.who)
                gate = _learn(attempt, refusal, beside, now)
                self._doubts[attempt] = _Doubt(refusal, now, gate, beside[gate])

    def forget(self, gate: Gate) -> None:
        gate.limit, gate.wait = AdaptiveLimit(), StatedWait()

    def slept(self, seconds: float, now: float) -> None:
        """The providers' time has gone on while ours stood still."""
        for gate in self.by_pool.values():
            if now < gate.wait.until:
                gate.wait.until = max(gate.wait.until - seconds, now)

    def others_succeed(self, attempt: Attempt, now: float) -> bool:
        return attempt.gates[-1].has_served(since=now - _RECENT)

    def review(self, now: float, has_waiters: Callable[[PoolKey], bool]) -> Review:
        for attempt in [each for each in self._unproven if each.served_at <= now]:
            del self._unproven[attempt]
            for gate in attempt.gates:
                gate.passed(attempt)
            attempt.is_served = True
        judged = [attempt for attempt in list(self._doubts) if self._judge(attempt, now)]
        times: list[float | None] = [attempt.served_at for attempt in self._unproven]
        times += [doubt.at + SERVED_AFTER_SILENCE for doubt in self._doubts.values()]
        for gate in list(self.by_pool.values()):
            if gate.limit.proven and now > gate.limit.lapses:
                gate.limit = AdaptiveLimit()
            if len(gate.in_flight) >= gate.limit.value and has_waiters(gate.pool):
                gate.limit.probe(len(gate.in_flight), now)
                times.append(gate.limit.next_probe())
            quiet = now > max(gate.used_at, gate.wait.until) + _RECENT
            if quiet and not gate.in_flight and not gate.limit.proven:
                del self.by_pool[gate.pool]
        limits = {gate.pool: gate.limit.value for gate in self.by_pool.values()}
        return Review(limits, judged, min((t for t in times if t and t > now), default=None))

    def _judge(self, attempt: Attempt, now: float) -> bool:
        refusal, refused_at, gate, beside = self._doubts[attempt]
        if gate.has_served(attempt.sent_at):
            # After a mere hint, a quick retry would only use up an attempt within the same blip.
            is_cap = gate.limit.proven or refusal.meaning is Meaning.CAP
            attempt.resend = Resend.NOW if is_cap else Resend.LATER
            growth = 3 if refusal.meaning is Meaning.CAP else 2
            backoff = min(_FIRST_BACKOFF * growth**attempt.sent.failures, _LONGEST_BACKOFF)
            attempt.crowd = Crowd(gate, beside, refused_at + backoff) if beside else None
        elif _is_unproven(attempt.gates[-1]) and now < refused_at + SERVED_AFTER_SILENCE:
            return False
        else:
            is_up = self.others_succeed(attempt, now)
            attempt.resend = Resend.LATER if is_up else Resend.NO
            _pace(attempt.gates[0], refusal, now)
            # A quota, or a cap that others share, can leave no room for us at all for a while.
            if not is_up or refusal.meaning is Meaning.OVERLOAD:
                for each in attempt.gates:
                    if not each.has_served(attempt.sent_at):
                        each.limit = each.limit.confirmed()
        del self._doubts[attempt]
        return True


def _is_unproven(gate: Gate) -> bool:
    return not all(attempt.is_served for attempt in gate.in_flight)


def _keep_wait(attempt: Attempt, refusal: Refusal, now: float) -> None:
    wait = attempt.gates[0].wait
    if refusal.meaning is Meaning.WINDOW:
        # A reset that has passed by our clock may not have by the provider's.
        guess = min(_FIRST_BACKOFF * 2**attempt.sent.failures, _RECENT)
        wait.state(refusal.wait or guess, now, test=True)
    elif refusal.wait:
        # A cap lets as many through as before, and a test takes longer than a short wait.
        test = refusal.meaning is not Meaning.CAP and refusal.wait > SERVED_AFTER_SILENCE
        wait.state(refusal.wait, now, test=test, size=attempt.sent.size)


def _learn(attempt: Attempt, refusal: Refusal, beside: dict[Gate, int], now: float) -> Gate:
    """Returns the gate whose limit the refusal is put down to: the model's, or its provider's."""
    model, provider = attempt.gates[0], attempt.gates[-1]
    if attempt.sent.failures >= _TELLING_FAILURES:
        for gate in attempt.gates:
            gate.limit.refused_again(now)
        return provider if 0 < provider.limit.proven <= beside[provider] else model

    def tell(gate: Gate, who: object, *, closes: bool = False) -> bool:
        cause = f"a {refusal.status}" if refusal.status else "an error mid-stream"
        return gate.limit.refused(
            beside[gate], who, sent_at=attempt.sent_at, now=now, cause=cause, closes=closes
        )

    # It takes two models to speak for a provider, as it takes two sessions for a model.
    if provider is not model and _may_be_providers_cap(attempt, beside) and tell(provider, model):
        model.limit = model.limit.confirmed()
        return provider
    tell(model, attempt.sent.who, closes=bool(refusal.wait))
    return model


def _may_be_providers_cap(attempt: Attempt, beside: dict[Gate, int]) -> bool:
    """With fewer in flight than the provider has served before, the model may have its own cap.

    We assume so, because that mistake is cheap: the models' limits then add up to the provider's
    cap. The other mistake would hold back every model.
    """
    model, provider = attempt.gates[0], attempt.gates[-1]
    known = provider.limit
    if not known.proven or not beside[model] or attempt.sent_at <= known.learnt_at:
        return True
    return beside[provider] >= known.proven and not 0 < model.limit.proven <= beside[model]


def _pace(gate: Gate, refusal: Refusal, now: float) -> None:
    """A quota may have run out. The whole queue must not spend its attempts to find that out.

    So one request at a time is sent as a test, while the others wait and use no attempts. In an
    outage they would wait for ever, so tests go on only for as long as a success is recent.
    """
    dry_for = now - gate.succeeded_at
    if refusal.meaning is Meaning.OVERLOAD or len(gate.refused_in_a_row) < 2:
        return
    if dry_for < _RECENT:
        guess = min(max(dry_for / 2, _SHORTEST_PACE), _LONGEST_PACE)
        gate.wait.state(0 if refusal.wait else guess, now, test=True, size=gate.wait.size)
    elif not refusal.wait:
        gate.wait.needs_test = False
