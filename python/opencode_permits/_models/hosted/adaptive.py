"""How many requests a provider serves at once, learnt from its refusals.

One refusal is only a hint, since providers also refuse at random, or because of the prompt. It
becomes a limit when somebody else is refused too, and nothing wider has passed in between. The
limit is then the number that are still being served: halving would collapse under one burst of
refusals, and a fixed factor would take many.

A limit is a hypothesis, and `pause` is how far it is believed: for that long it holds back
requests, and then one more is let through as a probe. A refused probe lengthens the pause. One that
passes shortens it and doubles the next step, until the limit is dropped. Only time makes a probe
due, so nobody waits on an answer that may be long or hung.

Latency is not used, as it is for web services, because a model's follows the length of its answer.
"""

from dataclasses import dataclass, replace
from math import inf

LASTS = 24 * 3600.0
_WEAK_PAUSE, _BURST_PAUSE, _FIRM_PAUSE, _LONGEST_PAUSE = 2.0, 5.0, 45.0, 500.0
_BACKOFF = 3
# Even a weak limit takes two passes to fall under this. One may be luck, when a request ends just
# as the probe arrives, and to drop the limit for that would have the whole queue refused.
_NO_BELIEF = 0.6
_PAUSE_AFTER_WAIT = 15.0
# With long answers, a pause of seconds would make every request a probe. So a limit that has held
# against probes is left alone for about this many answers.
_ANSWERS_IN_PAUSE = 10
# A probe that ends the other requests is dear, so it is rare and must be answered in full.
_PAUSE_AFTER_LOSS = 600.0
CRASH, OVERFLOW = "a crash", "an overflow"


@dataclass
class AdaptiveLimit:
    proven: int = 0
    """The most requests that were served together. 0 is no limit."""
    learnt_at: float = -inf
    cause: str = ""
    pause: float = 0.0
    _probe: int = 0
    _step: int = 1
    _refused_at: float = -inf
    _hint: tuple[object, int] | None = None
    """Who was refused last, and beside how many."""
    widest: int = 0
    """The most in flight with which a request has passed since then."""
    _answer_takes: float = 0.0
    _before: "AdaptiveLimit | None" = None
    """How things stood before the last refusals, until a request sent after them has passed."""

    @property
    def value(self) -> int:
        return self._probe or self.proven

    @property
    def lapses(self) -> float:
        return self.learnt_at + LASTS * min(self.pause / _FIRM_PAUSE, 1)

    def refused(
        self, beside: int, who: object, *, sent_at: float, now: float, cause: str, closes: bool
    ) -> bool:
        """A request was refused while `beside` others were not. True if the limit now explains it.

        A probe that `closes` the pool for a stated wait costs everybody, so it is made less often.
        Such a refusal also needs no second, since all who have waited would then be sent at once.
        """
        hint, widest = self._hint, self.widest
        self._hint, self.widest, self._refused_at = (who, beside), 0, now
        if not beside:
            return False
        if self.proven and sent_at <= self.learnt_at:  # it was sent under the old limit
            pause = max(self.pause, _BURST_PAUSE)
            beside = min(beside, self.proven)
        elif self.proven and beside >= self.proven:
            pause = max(self._longer_pause(), _PAUSE_AFTER_WAIT if closes else 0)
        elif (hint and hint[0] != who and widest <= min(hint[1], beside)) or (
            closes and not self.proven
        ):
            pause = _WEAK_PAUSE
        else:
            return False
        self._set(beside, now, cause, pause)
        return True

    def refused_again(self, now: float) -> None:
        """A request that keeps failing says nothing of the others. It has only used up a probe."""
        if self._probe:
            self.learnt_at, self._probe, self._step = now, 0, 1

    def lost(self, in_flight: int, *, sent_at: float, now: float, cause: str) -> None:
        """An overflow or a crash fails every request, so none shows how many could be served."""
        if in_flight > 1 and sent_at >= self.learnt_at:
            self._refused_at = now
            self._set(in_flight // 2, now, cause, _PAUSE_AFTER_LOSS)
            self._before = None

    def passed(self, level: int, sent_at: float, *, took: float | None = None) -> None:
        """A request that was sent as one of `level` is being served, or `took` that long in all."""
        if took is not None:
            self._answer_takes += (took - self._answer_takes) / (4 if self._answer_takes else 1)
        # In a burst, those that pass were sent beside those that are about to be refused.
        if sent_at < self._refused_at:
            return
        self.widest, self._before = max(self.widest, level), None
        if not self._probe or level < self._probe:
            return
        if took is None and self.cause in (CRASH, OVERFLOW):
            return
        self.proven, self._probe, self._step = self._probe, 0, self._step * 2
        self.pause = min(self.pause, _FIRM_PAUSE) / _BACKOFF
        if self.pause < _NO_BELIEF:
            self.proven, self._step = 0, 1

    def adopt(self, value: int, proven: int, learnt_at: float, cause: str, pause: float) -> None:
        """Take over what another machine has concluded from the same requests."""
        self.proven, self._probe = proven, value if value > proven else 0
        self.learnt_at, self.cause, self.pause = learnt_at, cause, pause

    def confirmed(self) -> "AdaptiveLimit":
        """Without the refusals since which nothing narrower has passed. They may be an outage."""
        return self._before or self

    def next_probe(self) -> float | None:
        return self.learnt_at + self.pause if self.proven and not self._probe else None

    def probe(self, in_flight: int, now: float) -> None:
        """Call only while the limit holds somebody back."""
        if (due := self.next_probe()) is not None and due <= now:
            self._probe = max(self.proven, in_flight) + self._step

    def _longer_pause(self) -> float:
        # While nothing narrower passes it may be an outage, so this keeps step with opencode.
        growth = 2 if self._before else _BACKOFF
        pause = max(min(self.pause * growth, _FIRM_PAUSE), _WEAK_PAUSE)
        if self.pause < _BURST_PAUSE or self._before:
            return pause
        return max(pause, min(_ANSWERS_IN_PAUSE * self._answer_takes / self.proven, _LONGEST_PAUSE))

    def _set(self, proven: int, now: float, cause: str, pause: float) -> None:
        self._before = self._before or replace(self, _probe=0, _step=1, _hint=None)
        self.proven, self.learnt_at, self.cause, self.pause = proven, now, cause, pause
        self._probe, self._step = 0, 1
