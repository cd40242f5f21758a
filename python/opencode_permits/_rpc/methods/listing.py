"""The public methods that show what is held, what waits, and what has happened."""

import asyncio
import time
from typing import NamedTuple

from ..._build import own_build
from ..._config.overrides import Temporary
from ..._history.reasons import Reason, Reasons
from ..._ledger import Pool, PoolKey, Room
from ..._model import Answer
from ..._scheduler import Scheduler, Stage
from ..._version import VERSION
from ..connection import Connection
from .registry import Nothing, method
from .rows import ClaimRow, EntryRow, LeftoverRow, Listing, PausedRow, PoolRow

_ROWS_AT_ONCE = 100


@method("lease.list")
async def list_(connection: Connection, params: Nothing) -> Listing:
    """Every pool, lease and waiter."""
    scheduler = connection.services.scheduler
    # A stage with no claims holds nothing. It exists in case an edit to the options gives it some.
    stages = sorted((stage for stage in scheduler.stages if stage.claims), key=Stage.place)
    notes = connection.services.models.notes()
    names = sorted({*scheduler.pools, *scheduler.overrides, *notes})
    temporary = connection.services.steering.temporary
    listing = Listing(
        pools=[_pool_row(scheduler, name, notes.get(name), temporary) for name in names],
        leases=[],
        waiting=[],
        paused=_paused(connection) or None,
        leftovers=_leftovers(connection) or None,
        queue_paused_ms=temporary.paused_ms(scheduler.clock.wall()),
    )
    # The state is copied at one instant. Making rows from it is slow, so other tasks run meanwhile.
    now, reasons = scheduler.clock.now(), Reasons(scheduler)
    for number, noted in enumerate([_note(scheduler, reasons, stage) for stage in stages], 1):
        rows = listing.waiting if noted.granted is None else listing.leases
        rows.append(_entry_row(scheduler.key(noted.stage), noted, now))
        if number % _ROWS_AT_ONCE == 0:
            await asyncio.sleep(0)
    if links := connection.services.shared.in_use():
        from .shared_rows import add_shared

        await asyncio.gather(*(add_shared(listing, link) for link in links))
    return listing


def _paused(connection: Connection) -> list[PausedRow]:
    now = connection.services.scheduler.clock.now()
    resumes_in = connection.services.machine.resumes_in()
    return [
        PausedRow(
            kind=job.kind,
            session=job.session,
            project=job.name.repository,
            pid=job.tree.pid,
            memory_bytes=round(job.memory),
            age_ms=round((now - job.paused_at) * 1000),
            estimate_seconds=_tenths(resumes_in.get(job)),
        )
        for job in connection.services.machine.guard.paused
        if job.tree
    ]


def _leftovers(connection: Connection) -> list[LeftoverRow]:
    now = connection.services.scheduler.clock.now()
    return [
        LeftoverRow(
            kind=job.kind,
            session=job.session,
            project=job.name.repository,
            pid=pid,
            memory_bytes=round(job.memory),
            age_ms=round((now - job.run.started) * 1000),
        )
        for pid, job in connection.services.machine.leftovers.by_pid().items()
    ]


def _tenths(seconds: float | None) -> float | None:
    return None if seconds is None else round(seconds, 1)


def _pool_row(scheduler: Scheduler, name: str, note: str | None, temporary: Temporary) -> PoolRow:
    if (pool := scheduler.pools.get(name)) is None:
        room = scheduler.rooms.get(PoolKey(name), Room())
        pool = Pool(PoolKey(name), room, scheduler.overrides.get(name))
        limit = room.limit if pool.override is None else pool.override
    else:
        limit = pool.limit
    return PoolRow(
        name=name,
        limit=limit,
        used=pool.used,
        waiting=pool.waiting,
        overridden=pool.override is not None,
        override_ends_in_ms=temporary.ends_in_ms(name, scheduler.clock.wall()),
        note=note,
        short_name=None if pool.key.short_name == name else pool.key.short_name,
    )


class _Noted(NamedTuple):
    stage: Stage
    granted: float | None
    ends: float | None
    claims: list[tuple[str, int, int]]
    blocked_by: list[Pool[Stage]]
    reason: Reason | None


def _note(scheduler: Scheduler, reasons: Reasons, stage: Stage) -> _Noted:
    wait = stage.work.wait
    ends = wait.alarm.when if wait and wait.stage is stage and wait.alarm else stage.deadline
    claims: list[tuple[str, int, int]] = [
        (pool, scheduler.pools[pool].room.limit if limit is None else limit, weight)
        for pool, limit, weight, _ in stage.claims
    ]
    awaited = stage if stage.waiting else wait and wait.stage
    reason = reasons.of(awaited) if awaited else None
    return _Noted(stage, stage.granted, ends, claims, scheduler.blocked_by(stage), reason)


def _entry_row(key: str, noted: _Noted, now: float) -> EntryRow:
    work, about = noted.stage.work, noted.stage.work.about
    since = noted.stage.queued if noted.granted is None else noted.granted
    grants = [stage.granted for stage in work.stages if stage.granted is not None]
    has_started = work.admitted and grants and not work.wait
    return EntryRow(
        key=key,
        id=work.id,
        label=about.label,
        tool=about.tool,
        session=about.session,
        project=about.project,
        note=about.note,
        pools=[ClaimRow(name=name, limit=limit, weight=n) for name, limit, n in noted.claims],
        ticket=work.ticket,
        age_ms=round((now - since) * 1000),
        ran_ms=max(round((now - max(grants)) * 1000), 0) if has_started else None,
        expires_in_ms=None if noted.ends is None else round((noted.ends - now) * 1000),
        waiting_for=[pool.key for pool in noted.blocked_by],
        title=about.title,
        place=noted.reason.place if noted.reason else None,
        reason=str(noted.reason) if noted.reason else None,
        estimate_seconds=_tenths(noted.reason.seconds if noted.reason else None),
        usual_seconds=_tenths(timing.usual if (timing := work.timing()) else None),
    )


class WaitRow(Answer):
    pool: str
    """All steps are counted as "step"."""
    count: int
    p50_ms: int
    p95_ms: int
    max_ms: int


class ReclaimRow(Answer):
    label: str
    pools: list[str]
    reason: str
    age_ms: int


class CacheRow(Answer):
    project: str
    requests: int
    prompt_tokens: int
    cached_tokens: int


class Statistics(Answer):
    version: str
    build: str
    """A digest of the sidecar's code, which tells apart the commits of one version."""
    grants: int
    waits: list[WaitRow]
    """Over the latest 2,000 grants."""
    reclaims: list[ReclaimRow]
    """The latest 20 leases that their holders did not release, newest first."""
    cache: list[CacheRow]
    """What providers reported, for each project."""
    warnings: list[str]


@method("lease.stats")
async def stats(connection: Connection, params: Nothing) -> Statistics:
    """Waits, reclaims, cache hits and warnings since this sidecar started."""
    statistics, now = connection.services.statistics, time.monotonic()
    return Statistics(
        version=VERSION,
        build=own_build().digest,
        grants=statistics.grants,
        waits=[_wait_row(pool, waits) for pool, waits in sorted(statistics.waits().items())],
        reclaims=[
            ReclaimRow(label=label, pools=[*pools], reason=reason, age_ms=round((now - at) * 1000))
            for label, pools, reason, at in statistics.reclaims
        ],
        cache=[
            CacheRow(project=project, requests=n, prompt_tokens=prompt, cached_tokens=cached)
            for project, (n, prompt, cached) in statistics.cache_by_project.items()
        ],
        warnings=list(statistics.warnings),
    )


def _wait_row(pool: str, waits: list[float]) -> WaitRow:
    p50, p95, most = (round(waits[(len(waits) * n - 1) // 100] * 1000) for n in (50, 95, 100))
    return WaitRow(pool=pool, count=len(waits), p50_ms=p50, p95_ms=p95, max_ms=most)
