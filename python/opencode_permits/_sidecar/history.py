"""What happened lately: waits, reclaims, cache hits and warnings. Bounded, and never stored."""

import time
from collections import deque
from collections.abc import Hashable

import structlog

from .._ledger import Claims
from .._policy.tokens import Usage, remember
from .._text import pool_family
from .._version import VERSION
from .public import CacheRow, ReclaimRow, Statistics, WaitRow
from .work import About

log = structlog.get_logger()


class History:
    def __init__(self) -> None:
        self._grants = 0
        self._waits: deque[tuple[Claims, float]] = deque(maxlen=2000)
        self._reclaims: deque[tuple[str, list[str], str, float]] = deque(maxlen=20)
        self._cache: dict[Hashable, tuple[int, int, int]] = {}
        self._warnings: deque[str] = deque(maxlen=10)

    def granted(self, claims: Claims, waited: float) -> None:
        if claims:
            self._grants += 1
            self._waits.append((claims, waited))

    def reclaimed(self, about: About, pools: list[str], reason: str) -> None:
        log.warning("reclaimed", reason=reason, pools=pools, tool=about.tool, session=about.session)
        self._reclaims.appendleft((about.label, pools, reason, time.monotonic()))

    def answered(self, project: str, usage: Usage) -> None:
        requests, prompt, cached = self._cache.get(project, (0, 0, 0))
        remember(self._cache, project, (requests + 1, prompt + usage.prompt, cached + usage.cached))

    def warned(self, message: str) -> None:
        log.warning("warned", message=message)
        self._warnings.append(message)

    def statistics(self) -> Statistics:
        waits: dict[str, list[int]] = {}
        for claims, waited in self._waits:
            for claim in claims:
                waits.setdefault(pool_family(claim.pool), []).append(round(waited * 1000))
        now = time.monotonic()
        return Statistics(
            version=VERSION,
            grants=self._grants,
            waits=[_percentiles(name, sorted(waits[name])) for name in sorted(waits)],
            reclaims=[
                ReclaimRow(label=label, pools=pools, reason=reason, age_ms=round((now - at) * 1000))
                for label, pools, reason, at in self._reclaims
            ],
            cache=[
                CacheRow(project=str(project), requests=n, prompt_tokens=prompt, cached_tokens=hit)
                for project, (n, prompt, hit) in self._cache.items()
            ],
            warnings=list(self._warnings),
        )


def _percentiles(pool: str, waits: list[int]) -> WaitRow:
    p50, p95 = (waits[(len(waits) * percent - 1) // 100] for percent in (50, 95))
    return WaitRow(pool=pool, count=len(waits), p50_ms=p50, p95_ms=p95, max_ms=waits[-1])
