"""What is left of a quota, between one of the provider's statements and the next.

Some providers refill a quota steadily, and others all at once at its reset. The headers do not say
which, so both are assumed. A wrong guess costs a refusal, whose stated wait corrects it, while the
timid guess would make work wait for nothing.
"""

from math import floor

from .headers import StatedQuota

_SHORTEST_PERIOD = 1.0


class Bucket:
    def __init__(self, quota: StatedQuota, *, sent_at: float, now: float, later: int = 0) -> None:
        """`quota` came with a request sent at `sent_at`. `later` is what was sent after that."""
        self.limit, self.sent_at = quota.limit, sent_at
        self.reset_at = now + quota.reset
        self._period = max(quota.reset, _SHORTEST_PERIOD)
        self._rate = max(quota.limit - quota.remaining, 1) / self._period
        self._level = min(quota.remaining + self._rate * (now - sent_at) - later, quota.limit)
        self._at = now

    def left(self, now: float) -> int:
        if now >= self.reset_at:
            self._level, self.reset_at = self.limit, now + self._period
        self._level = min(self._level + self._rate * (now - self._at), self.limit)
        self._at = now
        return floor(self._level)

    def take(self, weight: int, now: float) -> None:
        self.left(now)
        self._level -= weight
