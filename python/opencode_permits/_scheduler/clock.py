"""The time, and every timer. A simulation that moves one clock moves all the rules with it."""

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from itertools import count
from typing import NamedTuple

import structlog
from sortedcontainers import SortedDict

log = structlog.get_logger()

_TICK = 0.25
_LATE = 0.1
_MOST_SLACK = 2.0
_SLACK_DECAY = 0.95
_RETRY_AFTER = 1.0


class Alarm(NamedTuple):
    when: float
    serial: int


class Clock(ABC):
    def __init__(self) -> None:
        self._alarms: SortedDict[Alarm, Callable[[], object]] = SortedDict()
        self._serials = count()

    @abstractmethod
    def now(self) -> float: ...

    def wall(self) -> float:
        """The time since 1970, by which other computers go. Unlike `now`, it never stands still."""
        return time.time()

    def call_at(self, when: float, callback: Callable[[], object]) -> Alarm:
        alarm = Alarm(when, next(self._serials))
        self._alarms[alarm] = callback
        return alarm

    def call_later(self, delay: float, callback: Callable[[], object]) -> Alarm:
        return self.call_at(self.now() + delay, callback)

    def cancel(self, alarm: Alarm | None) -> None:
        if alarm:
            self._alarms.pop(alarm, None)

    def next_alarm(self) -> float | None:
        return self._alarms.peekitem(0)[0].when if self._alarms else None

    def ring(self) -> None:
        now = self.now()
        while (when := self.next_alarm()) is not None and when <= now:
            self._call(self._alarms.popitem(0)[1])

    def _call(self, callback: Callable[[], object]) -> None:
        callback()


class AwakeClock(Clock):
    """Time that passes only while the sidecar is awake to hear renewals.

    After a laptop's sleep or a stall, every deadline would have passed through no fault of the
    holders. So for as long as any alarm is set, this clock ticks several times a second, and it
    leaves out a stretch that ran past the tick that should have ended it.

    On an overloaded machine every tick is late, and leaving them all out would stop time. So a late
    tick earns the following ones some slack, within which they count in full. The slack fades.
    """

    def __init__(self, monotonic: Callable[[], float] = time.monotonic) -> None:
        super().__init__()
        self._monotonic = monotonic
        self._last = monotonic()
        self._asleep = 0.0
        self._slack = 0.0
        self._timer: asyncio.TimerHandle | None = None
        self._due: float | None = None

    def now(self) -> float:
        real = self._monotonic()
        if self._due is not None and real > self._due + _LATE + self._slack:
            self._asleep += max(real - self._last - self._slack, 0)
            self._woke(real)
        self._last = real
        return real - self._asleep

    def call_at(self, when: float, callback: Callable[[], object]) -> Alarm:
        self._wake_by(when)
        return super().call_at(when, callback)

    def _call(self, callback: Callable[[], object]) -> None:
        """Many alarms set their own next one, so to drop one that raised would end its job."""
        try:
            callback()
        except Exception:
            log.exception("a timer failed, and will be tried again")
            if callback not in self._alarms.values():
                self.call_later(_RETRY_AFTER, callback)

    def _wake_by(self, when: float) -> None:
        delay = min(max(when - self.now(), 0), _TICK)
        if self._due is None or self._last + delay < self._due:
            if self._timer:
                self._timer.cancel()
            self._due = self._last + delay
            self._timer = asyncio.get_running_loop().call_later(delay, self._tick)

    def _woke(self, real: float) -> None:
        if self._due is not None:
            earned = min(2 * (real - self._due), _MOST_SLACK)
            self._slack = max(self._slack * _SLACK_DECAY, earned)
            self._due = None

    def _tick(self) -> None:
        self.now()  # leaves out the time since the last reading, if this tick is too late
        self._woke(self._last)
        self._timer = None
        self.ring()
        if (when := self.next_alarm()) is not None:
            self._wake_by(when)
