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


@dataclass(eq=False)
class Caller:
    """What a wait needs to know of a request that is about to be sent."""

    size: float
    max_wait: float
    failures: int = 0
    from_person: bool = False
    since: float | None = None
    """When a wait first held it, in this attempt or an earlier one."""


@dataclass
class StatedWait:
    until: float = -inf
    size: float = 0.0
    """That of the smallest prompt that was told to wait. 0 if size cannot be the cause."""
    needs_test: bool = False
    tester: Caller | None = None
    _stated_at: float = -inf
    _smaller_pass: bool = False
    _early_test_at: float = -inf
    _gap: float = 0.0

    def state(self, seconds: float, now: float, *, test: bool, size: float = 0) -> None:
        self.size = min(self.size, size) if now < self.until else size
        self.until, self._stated_at = max(self.until, now + seconds), now
        self.needs_test, self.tester, self._smaller_pass = test, None, False

    def is_sat_out(self, caller: Caller, now: float) -> bool:
        """If it is too long for this request, that one fares as it would without us."""
        since = now if caller.since is None else caller.since
        grace = min(_GRACE, caller.max_wait) if self._stated_at > since else 0
        return self.until <= since + caller.max_wait + grace

    def lets_through(self, caller: Caller, now: float) -> bool:
        """It may make this request the tester, whose end must then be told to `left`."""
        is_over = now >= self.until
        if caller is self.tester or (is_over and not self.needs_test):
            return True
        if not self.is_sat_out(caller, now) or (self._smaller_pass and caller.size < self.size):
            return True
        is_small = not caller.failures and caller.size < self.size * _MUCH_SMALLER
        may_test = is_over or ((caller.from_person or is_small) and now >= self._early_test_at)
        if may_test and self.tester is None:
            self.tester = caller
            return True
        if caller.since is None:
            caller.since = now
        return False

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
        if sent_at < self.until and size < self.size * _MUCH_SMALLER:
            self._smaller_pass = True
        elif not (sent_at < self.until and self._smaller_pass and size < self.size):
            self.until, self.needs_test = min(self.until, sent_at), False

    def next_change(self, now: float) -> float | None:
        return min((when for when in (self.until, self._early_test_at) if when > now), default=None)
