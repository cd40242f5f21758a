"""When a command that does not fit in the machine's pools may start all the same.

We never stop a command, so whatever is in a waiter's way must either end by itself or be passed.
A busy command will end. A daemon or another program may not, and an idle command may be waiting
for the very one that is queued behind it.
"""

from collections import deque

BEHIND_OTHERS = 10.0
BEHIND_IDLE = 30.0
_LASTING = 60.0


class Shortage:
    """How much of one pool has been taken lately by what is not a holder."""

    def __init__(self) -> None:
        self._samples: deque[tuple[float, int]] = deque()

    def sample(self, spent: int, now: float) -> None:
        """Nothing is sampled while no command runs, so each stands until the next."""
        self._samples.append((now, spent))
        while len(self._samples) > 1 and self._samples[1][0] <= now - _LASTING:
            self._samples.popleft()

    def lasting(self, now: float) -> int:
        """The permits that have been taken for the whole of the last minute."""
        if not self._samples or self._samples[0][0] > now - _LASTING:
            return 0
        return min(spent for _, spent in self._samples)


class Patience:
    def __init__(self) -> None:
        self._since: float | None = None

    def has_run_out(self, idle_times: list[float], now: float, *, in_vain: bool) -> bool:
        """Call often while a command waits.

        `idle_times` has one for each holder that could end before the waiter has run. The wait is
        `in_vain` if there is no hope that anything else will make room.
        """
        if idle_times:
            self.reset()
            return min(idle_times) >= BEHIND_IDLE
        if self._since is None:
            self._since = now
        # A little early, since the next call may come a moment too late.
        return in_vain or now - self._since >= BEHIND_OTHERS - 0.5

    def reset(self) -> None:
        self._since = None
