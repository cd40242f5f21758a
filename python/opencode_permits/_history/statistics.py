"""What happened lately: waits, reclaims, cache hits and warnings. Bounded, and never stored."""

import time
from collections import deque
from typing import NamedTuple

import structlog

from .._ledger import Claims, PoolKey
from .._outcome import Usage
from .._recent import Recent
from .._scheduler import events

log = structlog.get_logger()


class Reclaim(NamedTuple):
    label: str
    pools: list[PoolKey]
    reason: str
    at: float


class CacheUse(NamedTuple):
    requests: int = 0
    prompt: int = 0
    cached: int = 0

    def plus(self, usage: Usage) -> "CacheUse":
        return CacheUse(self.requests + 1, self.prompt + usage.prompt, self.cached + usage.cached)


class Statistics:
    def __init__(self) -> None:
        self.grants = 0
        self.reclaims: deque[Reclaim] = deque(maxlen=20)
        self.cache_by_project: Recent[str, CacheUse] = Recent()
        self.warnings: deque[str] = deque(maxlen=10)
        self._waits: deque[tuple[Claims, float]] = deque(maxlen=2000)

    def hear(self, event: events.Event) -> None:
        if isinstance(event, events.Granted) and event.stage.wanted:
            self.grants += 1
            self._waits.append((event.stage.wanted, event.waited))
        elif isinstance(event, events.Ended):
            self._ended(event)

    def warned(self, message: str) -> None:
        log.warning("warned", message=message)
        self.warnings.append(message)

    def waits(self) -> dict[str, list[float]]:
        """The latest waits by the pools' short names, the shortest first."""
        waits: dict[str, list[float]] = {}
        for claims, waited in sorted(self._waits, key=lambda grant: grant[1]):
            for claim in claims:
                waits.setdefault(claim.pool.short_name, []).append(waited)
        return waits

    def _ended(self, event: events.Ended) -> None:
        about, reason, usage = event.work.about, event.outcome.reclaimed, event.outcome.usage
        if reason and event.held:
            where = {"pools": event.held, "tool": about.tool, "session": about.session}
            log.warning("reclaimed", reason=reason, **where)
            self.reclaims.appendleft(Reclaim(about.label, event.held, reason, time.monotonic()))
        if usage and usage.prompt and about.project:
            before = self.cache_by_project.get(about.project, CacheUse())
            self.cache_by_project[about.project] = before.plus(usage)
