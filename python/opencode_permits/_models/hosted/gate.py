"""One model or provider: the requests in flight there, and all that bounds their number."""

from dataclasses import dataclass
from math import inf
from typing import NamedTuple

from ..._ledger import PoolKey
from ..._outcome import Resend
from .adaptive import AdaptiveLimit
from .stated_wait import StatedWait

# An answer can begin well and then turn out to be a refusal, so it counts only after this long.
_SERVED_AFTER_ANSWER = 1.0
# Refusals come quickly, so a request that has had none for this long counts as served too.
SERVED_AFTER_SILENCE = 3.0


class Sent(NamedTuple):
    """What the gates need to know of a request."""

    adaptive: bool
    who: str = ""
    """Tells sessions apart."""
    size: float = 0
    failures: int = 0
    is_old: bool = False
    """It was sent under an earlier sidecar."""


@dataclass(eq=False)
class Attempt:
    """One sending of a request."""

    gates: "list[Gate]"
    """Its model's gate, and then its provider's if that learns too."""
    sent: Sent
    sent_at: float
    answered_at: float | None = None
    is_served: bool = False
    resend: Resend | None = None
    """None until it has ended, and any doubt about its refusal is over."""
    crowd: "Crowd | None" = None

    @property
    def served_at(self) -> float:
        answered = inf if self.answered_at is None else self.answered_at + _SERVED_AFTER_ANSWER
        return min(answered, self.sent_at + SERVED_AFTER_SILENCE)


class Crowd(NamedTuple):
    """Those beside whom a request was refused. Its retry waits for one to end, but not for long."""

    gate: "Gate"
    size: int
    until: float

    def is_in_the_way(self, now: float) -> bool:
        limit = self.gate.limit
        size = min(self.size, limit.proven or self.size)
        return now < self.until and limit.widest <= self.size and len(self.gate.in_flight) >= size


class _Sending(NamedTuple):
    """How things stood at a gate when an attempt was sent."""

    level: int
    limit: int
    successes: int


class Gate:
    def __init__(self, pool: PoolKey) -> None:
        self.pool = pool
        self.limit = AdaptiveLimit()
        self.wait = StatedWait()
        self.in_flight: dict[Attempt, _Sending] = {}
        self.refused_in_a_row: set[str] = set()
        """The sessions that were refused since a request last passed."""
        self.succeeded_at = self.used_at = -inf
        self._successes = 0

    def send(self, attempt: Attempt) -> None:
        level = len(self.in_flight) + 1
        self.in_flight[attempt] = _Sending(level, self.limit.value, self._successes)

    def passed(self, attempt: Attempt, *, took: float | None = None) -> None:
        self.limit.passed(self.in_flight[attempt].level, attempt.sent_at, took=took)
        if not attempt.is_served:
            self.wait.passed(attempt.sent.size, attempt.sent_at)
            self.refused_in_a_row.clear()

    def end(self, attempt: Attempt, now: float, *, succeeded: bool) -> int:
        """Returns how many others may have been served beside it."""
        if succeeded:
            self.passed(attempt, took=now - attempt.sent_at)
        sending, self.used_at = self.in_flight.pop(attempt), now
        # A refusal takes time to arrive. A request that succeeded meanwhile is no longer in
        # flight, but it may have been what filled the cap.
        beside = min(
            len(self.in_flight) + self._successes - sending.successes,
            max(sending.level - 1, len(self.in_flight)),
        )
        if succeeded:
            self._successes += 1
            self.succeeded_at = now
        return min(beside, max(sending.limit, self.limit.value) - 1) if sending.limit else beside

    def has_served(self, since: float) -> bool:
        return self.succeeded_at >= since or any(each.is_served for each in self.in_flight)
