"""One pool of a provider: the requests in flight there, and all that bounds their number."""

from dataclasses import dataclass
from typing import NamedTuple

from ..._ledger import PoolKey, Room
from ..._outcome import Resend
from .adaptive import AdaptiveLimit
from .stated_wait import StatedWait

# An answer can begin well and then turn out to be a refusal, so it counts only after this long.
_SERVED_AFTER = 1.0


@dataclass(eq=False)
class Attempt:
    """One sending of a request."""

    gates: "list[Gate]"
    """Its model's gate, its provider's, or both in that order."""
    adaptive: bool
    sent_at: float
    answered_at: float | None = None
    resend: Resend | None = None
    """None until it has ended, and any doubt about its refusal is over."""


class _Sending(NamedTuple):
    """How things stood at a gate when an attempt was sent."""

    in_flight: int
    limit: int
    successes: int


class Gate:
    def __init__(self, pool: PoolKey) -> None:
        self.pool = pool
        self.limit = AdaptiveLimit()
        self.wait = StatedWait()
        self.in_flight: dict[Attempt, _Sending] = {}
        self.succeeded_at = self.used_at = float("-inf")
        self._successes = 0

    def send(self, attempt: Attempt) -> None:
        sending = _Sending(len(self.in_flight) + 1, self.limit.value, self._successes)
        self.in_flight[attempt] = sending
        self.wait.sent(attempt, attempt.sent_at)

    def end(self, attempt: Attempt, now: float, *, succeeded: bool) -> int:
        """Returns how many others may have been served beside it."""
        sending, self.used_at = self.in_flight.pop(attempt), now
        self.wait.unanswered(attempt)
        # A refusal takes time to arrive. A request that succeeded meanwhile is no longer in
        # flight, but it may have been what filled the cap.
        beside = len(self.in_flight) + self._successes - sending.successes
        if succeeded:
            self._successes += 1
            self.succeeded_at = now
            self.limit.succeeded(sending.in_flight, attempt.sent_at)
        return min(beside, max(sending.limit, self.limit.value) - 1) if sending.limit else beside

    def serves_from(self) -> float | None:
        """When an answer that is in flight will have shown that the provider is serving."""
        answers = [a.answered_at for a in self.in_flight if a.answered_at is not None]
        return min(answers) + _SERVED_AFTER if answers else None

    def has_served(self, since: float, now: float) -> bool:
        streaming = self.serves_from()
        return self.succeeded_at >= since or (streaming is not None and streaming <= now)

    def room(self, now: float, *, in_doubt: bool) -> Room:
        more = 0 if in_doubt else self.wait.more_allowed(now)
        return Room(self.limit.value, ceiling=None if more is None else len(self.in_flight) + more)
