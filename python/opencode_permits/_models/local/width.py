"""How many requests a server works on at once, where it does not say.

Theory of operation: a server with a queue takes requests in order. So when one gets its first
token, those that were sent before it and have not ended are being served beside it, and the most
that were lately seen side by side is the width. A request that timed out saw nobody served.

A server that is known to be narrow starts at one. Any other may be a proxy to a hosted provider,
and is held to a width only after several requests in a row have plainly stood in its queue. A
width is tested by sending one request more, at longer and longer intervals.
"""

from collections import deque
from math import inf

from ..._recent import Recent
from .visit import Visit

# An unknown server's first requests go one, two and four at a time, but only for this long.
NARROW_START = 0.2
_QUEUED_IN_A_ROW = 3
_SAMPLES = 32
_FIRST_PAUSE, _LONGEST_PAUSE = 2.0, 600.0
# Two requests that are sent within this time may reach the server in either order.
_OVERTAKEN_ON_THE_WAY = 0.1
# With more than this in flight, the bookkeeping is spared.
_PLAINLY_WIDE = 64


class Width:
    def __init__(self, *, narrow: bool) -> None:
        self.limit: int | None = 1 if narrow else None
        self._narrow = narrow
        self._ahead: dict[Visit, list[Visit]] = {}
        # For each first token, how long before it each of the requests ahead had ended.
        self._samples: deque[list[float]] = deque(maxlen=_SAMPLES)
        self._quickest = inf
        self._lately: deque[float] = deque(maxlen=3)
        self._given_up: Recent[tuple[str, bool], tuple[int, int]] = Recent(_PLAINLY_WIDE)
        self._queued = 0
        self._start_width = 1
        self._start_ends: float | None = None
        self._pause = _FIRST_PAUSE
        self._test_at = -inf

    def has_room(self, in_flight: int, now: float, *, at_once: bool) -> bool:
        """`at_once` makes it a test even if none is due."""
        if self.limit is None:
            return in_flight < self._start_width or self._is_past_the_start(now)
        if in_flight < self.limit or (at_once and in_flight == self.limit):
            return True
        # A failed test waits in the server's queue: one is enough, once the model has loaded.
        if self._narrow and (in_flight > self.limit or self._quickest == inf):
            return False
        return now >= self._test_at

    def admitted(self, in_flight: int, now: float) -> None:
        """`in_flight` does not count the request itself."""
        if self.limit is not None and in_flight >= self.limit:
            self._put_off_the_test(now)

    def sent(self, visit: Visit, ahead: list[Visit]) -> None:
        if 0 < len(ahead) <= _PLAINLY_WIDE:
            self._ahead[visit] = ahead

    def answered(self, visit: Visit, now: float) -> None:
        took = visit.first_token or 0
        self._start_width = min(2 * self._start_width, _PLAINLY_WIDE)
        self._quickest = min(self._quickest, took)
        if len(self._ahead.get(visit, ())) < (self.limit or 1):  # so it stood in no queue
            self._lately.append(took)
        if ahead := self._ahead.pop(visit, None):
            over = [each.first_token for each in ahead if each.ended and each.first_token]
            # A provider that is merely slow keeps every request waiting about as long.
            queued = len(over) > 1 and took > 2 * min(over) + 0.2
            self._learn([self._gap(each, visit, now) for each in ahead], now, queued=queued)

    def ended(self, visit: Visit, now: float, *, refused: bool) -> None:
        ahead, took = self._ahead.pop(visit, None), now - (visit.sent or now)
        waited_in_vain = visit.answered is None and not refused and took > 1
        if waited_in_vain and ahead and any(each.answered for each in ahead):
            self._given_up[visit.conversation] = visit.text, len(ahead)

    def arrived(self, visit: Visit, now: float) -> None:
        """A timeout ends a request just as an interrupt does. But only that is sent again."""
        text, ahead = self._given_up.pop(visit.conversation, (None, 0))
        if text == visit.text:
            if self._narrow and ahead == self.limit:  # a test has cost a timeout
                self._test_at = now + _LONGEST_PAUSE
            self._learn([inf] * ahead, now, queued=True)

    def _is_past_the_start(self, now: float) -> bool:
        if self._start_ends is None:
            self._start_ends = now + NARROW_START
        return now >= self._start_ends

    def _gap(self, earlier: Visit, visit: Visit, now: float) -> float:
        """How long ago it ended. 0 if it is being served still, and infinite if it may not be."""
        if earlier.ended is not None:
            return now - earlier.ended
        is_close = (visit.sent or 0) - (earlier.sent or 0) < _OVERTAKEN_ON_THE_WAY
        return inf if self._narrow and is_close and earlier.answered is None else 0

    def _widest(self) -> int:
        # Answers that come all at once never overlap. But one that had been queued could not
        # follow another this closely.
        # A proxy's pace changes with its provider's, so only its last answers count.
        near = (self._quickest if self._narrow else min(self._lately, default=0)) / 2
        return 1 + max(sum(gap < inf and gap <= near for gap in gaps) for gaps in self._samples)

    def _learn(self, gaps: list[float], now: float, *, queued: bool) -> None:
        offered = len(gaps) + 1
        if self.limit is not None and offered < self.limit:
            return
        self._samples.append(gaps)
        if self.limit is None:
            self._queued = self._queued + 1 if queued and offered >= 2 * self._widest() else 0
            if self._queued >= _QUEUED_IN_A_ROW:
                self.limit, self._queued = self._widest(), 0
                self._put_off_the_test(now)
        elif (widest := self._widest()) > self.limit:
            self.limit = widest if self._narrow else None
            self._pause, self._test_at = _FIRST_PAUSE, now
        else:
            self.limit = widest

    def _put_off_the_test(self, now: float) -> None:
        self._test_at = now + self._pause
        self._pause = min(4 * self._pause, _LONGEST_PAUSE)
