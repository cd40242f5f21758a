"""A wait that a provider asked for. Nothing is sent until it is over, and then one request is."""

from dataclasses import dataclass

from ..._outcome import LONGEST_WAIT

# A wait that is stated this long after the last one ended is no continuation of it.
_UNRELATED_AFTER = 120.0
# The others wait while one request goes first as a test, so a test with no answer must end too.
_LONGEST_TEST = 30.0


@dataclass
class StatedWait:
    until: float = float("-inf")
    needs_test: bool = False
    _since: float | None = None
    _tester: object = None
    _test_ends: float = 0.0

    def state(self, seconds: float, now: float, *, test: bool) -> bool:
        """False if the wait is not kept, because nothing has been answered for too long."""
        if self._since is None or now > self.until + _UNRELATED_AFTER:
            self._since, self.needs_test = now, test
        if now + seconds - self._since > LONGEST_WAIT:
            self.needs_test = False
            return False
        self.until = max(self.until, now + seconds)
        return True

    def pace(self, seconds: float, now: float) -> None:
        """Keep a wait of our own, and send one request first when it is over."""
        self.until = max(self.until, now + seconds)
        self.needs_test = True

    def sent(self, request: object, now: float) -> None:
        if self.needs_test and self._tester is None and now >= self.until:
            self._tester, self._test_ends = request, now + _LONGEST_TEST

    def answered(self, sent_at: float) -> None:
        if sent_at >= self.until:
            self._since, self.needs_test, self._tester = None, False, None

    def unanswered(self, request: object) -> None:
        if request is self._tester:
            self.needs_test, self._tester = False, None

    def more_allowed(self, now: float) -> int | None:
        """How many may be sent beyond those in flight. None is any number."""
        if now < self.until:
            return 0
        if self._tester is not None:
            return 0 if now < self._test_ends else None
        return 1 if self.needs_test else None

    def next_change(self, now: float) -> float | None:
        when = self.until if now < self.until or self._tester is None else self._test_ends
        return when if when > now else None
