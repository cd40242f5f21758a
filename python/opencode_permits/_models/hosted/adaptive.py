"""How many requests a provider serves at once, learnt from its refusals.

A refusal says more than "fewer": the requests that are still being served are the cap. So the limit
drops straight to that number, where halving would collapse under one burst of refusals and a fixed
factor would take many. A cap that has risen gives no sign, so the limit is probed upward while
requests wait. Probes double while they succeed, and come less often when they fail.

Latency is not used, as it is for web services, because a model's follows the length of its answer.
"""

from dataclasses import dataclass, replace

LASTS = 24 * 3600.0
# One refusal among many requests that are served is as likely noise as a cap, so ask again soon.
_PAUSE_AFTER_ONE = 1.0
PAUSE_AFTER_MANY = 5.0
_LONGEST_PAUSE = 45.0
_BACKOFF = 3
# With long answers a pause of seconds would let every request be a probe. So each second of a
# pause also calls for one answer, up to this many.
_MOST_ANSWERS_IN_PAUSE = 10


@dataclass
class AdaptiveLimit:
    proven: int = 0
    """The most requests that were served together. 0, which is no limit, until a refusal."""
    learnt_at: float = float("-inf")
    cause: str = ""
    pause: float = 0.0
    """How long after `learnt_at` the next probe is due."""
    _probe: int = 0
    _step: int = 1
    _growing: bool = False
    _dropped_at: float = float("-inf")
    _answers: int = 0
    _before: "AdaptiveLimit | None" = None
    """How things stood before the last drops, until a request sent after them has succeeded."""

    @property
    def value(self) -> int:
        return self._probe or self.proven

    def refused(
        self, served: int, *, sent_at: float, now: float, cause: str, least_pause: float = 0
    ) -> None:
        """A request that was sent at `sent_at` was refused while `served` others were not."""
        self._before = self._before or replace(self, _probe=0)
        if sent_at < self._dropped_at:  # under the old limit, so this is the same refusal again
            pause = max(self.pause, PAUSE_AFTER_MANY)
        elif self._probe and served >= self.proven:
            pause = min(self.pause * _BACKOFF, _LONGEST_PAUSE)
        else:
            pause = _PAUSE_AFTER_ONE
        self.proven = max(min(served, self.value or served), 1)
        self.pause, self.cause = max(pause, least_pause), cause
        self.learnt_at = self._dropped_at = now
        self._probe, self._step, self._growing, self._answers = 0, 1, False, 0

    def adopt(self, value: int, proven: int, learnt_at: float, cause: str, pause: float) -> None:
        """Take over what another machine has concluded from the same requests."""
        self.proven, self._probe = proven, value if value > proven else 0
        self.learnt_at, self.cause, self.pause = learnt_at, cause, pause

    def before_the_outage(self) -> "AdaptiveLimit":
        """Answers that began before an outage stream on through it, and make it look like a cap."""
        return self._before or self

    def succeeded(self, level: int, sent_at: float) -> None:
        """A request was answered in full. It had been sent as one of `level` in flight."""
        self._answers += 1
        if sent_at >= self._dropped_at:
            self._before = None
        if self._probe and level >= self._probe:
            self.proven, self._probe = self._probe, 0
            self.pause, self._step, self._growing = _PAUSE_AFTER_ONE, self._step * 2, True

    def next_probe(self) -> float | None:
        if self._probe or not self.proven:
            return None
        if self._growing:
            return self.learnt_at
        enough = self._answers >= min(self.pause, _MOST_ANSWERS_IN_PAUSE)
        return self.learnt_at + self.pause if enough else None

    def probe(self, now: float) -> None:
        """Call only while the limit holds back a request that can afford to be refused."""
        if (due := self.next_probe()) is not None and due <= now:
            self._probe = self.proven + self._step
