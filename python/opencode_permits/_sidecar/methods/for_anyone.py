"""The public methods. Their docstrings go into the OpenRPC document."""

import asyncio

from ..._errors import Code, RpcError
from ..._ledger import Claim, Claims
from .. import public, state
from ..listing import listing
from ..peer import REVOKED
from ..public import Nothing
from ..work import About, Work
from .registry import Context, method


@method(
    "lease.acquire",
    Code.WITHDRAWN,
    Code.TIMED_OUT,
    Code.DUPLICATE_ID,
    Code.TOO_MANY,
    Code.REVOKED,
    Code.STOPPING,
)
async def acquire(context: Context, params: public.Acquire) -> public.Granted:
    """Take permits of one or more pools at once. Answers when granted, which starts the TTL."""
    claims = tuple(Claim(pool.name, pool.limit, pool.weight) for pool in params.pools)
    work = work_for(context, params)
    del params  # a third of a waiter's memory
    return await grant(context, work, claims)


@method("lease.release")
async def release(context: Context, params: public.Release) -> public.Released:
    """End a lease, or withdraw a waiter. Safe to repeat."""
    released = context.peer.release(params.id)
    await asyncio.sleep(0)  # whoever this let in hears first
    return public.Released(released=released)


@method("lease.renew")
async def renew(context: Context, params: public.Renew) -> public.Renewed:
    """Start the TTL of each lease again."""
    works = context.peer.works
    for id in works.keys() & params.ids:
        context.desk.renew(works[id])
    return public.Renewed(lost=[id for id in params.ids if id not in works])


@method("lease.list")
async def list_(context: Context, params: Nothing) -> public.Listing:
    """Every pool, lease and waiter."""
    return listing(context.desk)


@method("lease.revoke", Code.UNKNOWN_KEY)
async def revoke(context: Context, params: public.Revoke) -> Nothing:
    """End any client's lease or waiter for good. Running work goes on, uncounted."""
    desk = context.desk
    permit = next((p for p in desk.permits.values() if desk.key(p) == params.key), None)
    if permit is None:
        raise RpcError(Code.UNKNOWN_KEY, "no lease or waiter has that key; it may have ended")
    desk.end(permit.work, REVOKED, reclaimed="revoked")
    desk.dispatch()
    return Nothing()


@method("lease.stats")
async def stats(context: Context, params: Nothing) -> public.Statistics:
    """Waits, reclaims, cache hits and warnings since this sidecar started."""
    return context.desk.history.statistics()


@method("pool.limit")
async def set_limit(context: Context, params: public.SetLimit) -> Nothing:
    """Override a pool's limit until it is reset, across restarts."""
    limits = {**context.desk.ledger.overrides, params.name: params.limit}
    state.save_overrides({name: limit for name, limit in limits.items() if limit is not None})
    context.desk.ledger.override(params.name, params.limit)
    context.desk.dispatch()
    return Nothing()


def work_for(context: Context, params: public.Asking) -> Work:
    about = About(params.label or str(params.id))

    def ended(work: Work) -> None:
        context.peer.forget(work)
        context.commands.pop(work, None)

    return Work(
        params.id,
        describe=lambda: about,
        ticket=context.peer.ticket() if params.ticket is None else params.ticket,
        ttl=params.ttl_ms / 1000,
        on_end=ended,
        timeout=params.timeout_ms / 1000 or None,
        restated=params.held,
    )


async def grant(context: Context, work: Work, claims: Claims) -> public.Granted:
    context.peer.open(work)
    with context.desk.admitting(work):
        permit = await context.desk.take(work, lambda: claims)
    key, ttl_ms = context.desk.key(permit), round(work.ttl * 1000)
    return public.Granted(id=work.id, key=key, ticket=work.ticket, ttl_ms=ttl_ms)
