"""Takes samples of the machine and of commands' processes, one at a time and off the event loop."""

import asyncio
import sys
from collections.abc import Callable
from contextlib import suppress
from math import inf

import structlog

from .._scheduler import Alarm, Clock
from .system.source import Sample, Source

log = structlog.get_logger()

# As multiples of the CPU time that the last sample took: the usual rest, which keeps watching to
# 1.5% of a core, and the rest before a sample that a waiter needs.
_REST = 65
_SHORT_REST = 4
_LONGEST_REST = 2.0
# A struggling machine may not answer for a long time. After this, we go by what we knew.
PATIENCE = 3.0

# In bytes a second: about as fast as a few processes can take memory.
_FASTEST_GROWTH = 3e9
_SHORTEST_GLANCE = 0.2 if sys.platform == "darwin" else 0.04  # There, a glance starts a process.
_LEAST_FALL = 30e6


class Watch:
    def __init__(
        self,
        clock: Clock,
        source: Source,
        hosts: Callable[[], set[int]],
        hear: Callable[[Sample, float], None],
    ) -> None:
        """`hear` is given each sample, and the time at which it was begun."""
        self._clock = clock
        self._source = source
        self._hosts = hosts
        self._hear = hear
        self._alarm: Alarm | None = None
        self._task: asyncio.Task[None] | None = None
        self._failure: str | None = None
        self._began = self._ended = -_LONGEST_REST
        self._took = self._usually_takes = 0.0
        self._wanted_at_once = False
        self._fall = inf
        self._most_free = 0
        self._next_glance: Alarm | None = None
        self._glancing: asyncio.Task[None] | None = None

    def trouble(self) -> str | None:
        is_stuck = self._task and self._clock.now() - self._began > PATIENCE
        return "it is slow to answer" if is_stuck else self._failure

    def every(self, seconds: float) -> None:
        """Have the next sample follow the last by this long, if that is not too dear."""
        rest = min(self._usually_takes * _REST, _LONGEST_REST)
        self._by(self._ended + max(seconds, rest))

    def at_once(self) -> None:
        """Have a sample that begins after this moment."""
        self._wanted_at_once = True
        self._by(self._ended + min(self._took * _SHORT_REST, _LONGEST_REST / 4))

    def beware(self, margin: float) -> None:
        """Take a sample early if half of `margin` goes from the machine's free memory.

        Samples that came often enough to catch a burst would cost too much. So between them we
        glance at free memory alone, as often as the fastest growth would call for.
        """
        self._fall = max(margin / 2, _LEAST_FALL)
        when = self._clock.now() + max(self._fall / _FASTEST_GROWTH, _SHORTEST_GLANCE)
        if self._next_glance is None or when < self._next_glance.when or when == inf:
            self._clock.cancel(self._next_glance)
            self._next_glance = None if when == inf else self._clock.call_at(when, self._glance)

    def _glance(self) -> None:
        self._next_glance = None
        if self._glancing is None and self._task is None:
            self._glancing = asyncio.create_task(self._read_free())
        self.beware(2 * self._fall)

    async def _read_free(self) -> None:
        with suppress(Exception):  # The next sample will fail too, and say why.
            free = await self._source.free()
            self._most_free = max(self._most_free, free)
            if self._most_free - free >= self._fall:
                self._by(self._ended + self._took)
        self._glancing = None

    def _by(self, when: float) -> None:
        if self._task is None and (self._alarm is None or when < self._alarm.when):
            self._clock.cancel(self._alarm)
            self._alarm = self._clock.call_at(when, self._begin)

    def _begin(self) -> None:
        self._alarm, self._wanted_at_once = None, False
        self._began = self._clock.now()
        self._task = asyncio.create_task(self._take())

    async def _take(self) -> None:
        try:
            sample = await self._source.look(self._hosts())
        except Exception as error:
            if self._failure is None:
                log.exception("cannot measure the machine")
            self._failure = repr(error)
            return
        finally:
            self._task, self._ended = None, self._clock.now()
        # The first sample goes through every process, and says little of those that follow.
        self._usually_takes = (self._usually_takes + min(sample.took, self._took * 3)) / 2
        self._failure, self._took = None, sample.took
        self._most_free = sample.reading.free
        self._hear(sample, self._began)
        if self._wanted_at_once:
            self.at_once()
