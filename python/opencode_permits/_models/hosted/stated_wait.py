"""A wait that a provider asked for, and the few requests that may test it.

Nothing is sent until the wait is over. Then one request goes first, so that a wrong reset costs one
refusal and not one for each waiter. But the wait may end early, as when its owner tops up, or may
be about the refused prompt's size. So a prompt that a person has just sent, or a much smaller one,
may test it before its end: one at a time, and less often after each refusal.
"""

from dataclasses import dataclass
from math import inf

_MUCH_SMALLER = 0.5
_FIRST_GAP, _LONGEST_GAP = 4.0, 60.0
# A reset may come a little after its time. Whoever has waited for it should not be lost to that.
_GRACE = 60.0
# A test is decided within this time, unless something else keeps its request from being sent.
_LONGEST_TEST = 6.0


@dataclass(eq=False)
class Caller:
    """What a wait needs to know of a request that is about to be sent."""

    size: float
    max_wait: float
    failures: int = 0
    from_person: bool = False
    told_until: float = -inf
    """The end of the wait that its own last attempt was told."""
    waited: float = 0.0
    """How long waits have held it, in this attempt and earlier ones, before `held_since`."""
    held_since: float | None = None


@dataclass
class StatedWait:
    until: float = -inf
    size: float = 0.0
    """That of the prompt that was told to wait longest. 0 if size cannot be the cause."""
    needs_test: bool = False
    tester: Caller | None = None
    _test_ends: float = -inf
    _stated_at: float = -inf
    _smaller_ones_pass: bool = False
    _early_test_at: float = -inf
    _gap: float = 0.0

    def state(self, seconds: float, now: float, *, test: bool, size: float = 0) -> None:
        if now + seconds >= self.until:
            self.until, self.size, self.needs_test = now + seconds, size, test
        self._stated_at, self.tester, self._smaller_ones_pass = now, None, False

    def is_sat_out(self, caller: Caller, now: float) -> bool:
        """If it is too long for this request, that one fares as it would without us."""
        since = now if caller.held_since is None else caller.held_since
        grace = min(_GRACE, caller.max_wait) if caller.waited or self._stated_at > since else 0
        return caller.waited + self.until - since <= caller.max_wait + grace

    def admit(self, caller: Caller, now: float) -> bool:
        """Whether the request may be sent. If that is as a test, it becomes the `tester`."""
        is_over = now >= self.until
        if now >= self._test_ends:
            self.tester = None
        if caller is self.tester or (is_over and not self.needs_test):
            return True
        if not self.is_sat_out(caller, now):
            return True
        if now < caller.told_until and not is_over:
            return False
        if self._smaller_ones_pass and caller.size < self.size:
            return True
        may_test_early = caller.from_person or caller.size < self.size * _MUCH_SMALLER
        if self.tester is None and (is_over or (may_test_early and now >= self._early_test_at)):
            self.tester, self._test_ends = caller, now + _LONGEST_TEST
        return caller is self.tester

    def left(self, caller: Caller, now: float, *, refused: bool) -> None:
        if caller is self.tester:
            self.tester = None
            if refused:
                self._gap = min(max(self._gap * 2, _FIRST_GAP), _LONGEST_GAP)
                self._early_test_at = now + self._gap

    def passed(self, size: float, sent_at: float) -> None:
        if sent_at < self._stated_at:
            return
        self.tester, self._gap, self._early_test_at = None, 0, -inf
        # That a smaller prompt passes early says nothing of the refused one.
        bar = self.size if self._smaller_ones_pass else self.size * _MUCH_SMALLER
        if sent_at < self.until and size < bar:
            self._smaller_ones_pass = True
        else:
            self.until, self.needs_test = min(self.until, sent_at), False

    def next_change(self, now: float) -> float | None:
        times = self.until, self._early_test_at, self._test_ends if self.tester else now
        return min((when for when in times if when > now), default=None)
