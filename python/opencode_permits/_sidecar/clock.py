"""Time that passes only while the sidecar is awake to hear renewals."""

import time
from collections.abc import Callable

_LATE = 0.1


class AwakeClock:
    """Leaves out any stretch that ran past an expected wake-up.

    After a laptop's sleep or a stall, every deadline would have passed through no fault of the
    holders. The desk expects a wake-up several times a second for as long as it has entries.
    """

    def __init__(self, monotonic: Callable[[], float] = time.monotonic) -> None:
        self._monotonic = monotonic
        self._last = monotonic()
        self._asleep = 0.0
        self._due: float | None = None

    def now(self) -> float:
        real = self._monotonic()
        if self._due is not None and real > self._due + _LATE:
            self._asleep += real - self._last
            self._due = None
        self._last = real
        return real - self._asleep

    def expect(self, delay: float | None) -> None:
        self._due = None if delay is None else self._monotonic() + delay
