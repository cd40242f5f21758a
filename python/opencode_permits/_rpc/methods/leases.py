"""The public methods that take, keep and end leases."""

import asyncio
from collections.abc import Sequence
from typing import Annotated

from pydantic import AfterValidator, Field

from ..._errors import Code
from ..._ledger import Claim
from ..._model import MAX_NAME, MAX_NUMBER, Answer, Count, Model, Name
from ..._pools import Named
from ..._scheduler import About, Stage, Work
from .. import bounds
from ..client import Client
from ..connection import Connection
from .registry import method

DEFAULT_TTL_MS = 30_000

Id = Name | int
Positive = Annotated[int, Field(ge=1, le=MAX_NUMBER)]
Ticket = Annotated[float, Field(allow_inf_nan=False)]
Ancestors = Annotated[list[Name], Field(max_length=256)]


class PoolRequest(Model):
    name: Annotated[str, Field(max_length=MAX_NAME, pattern="^[^:]+$")]
    """Names with a colon are the sidecar's own."""
    limit: Count
    """0 counts without bounding."""
    weight: Positive = 1


def _distinct(pools: list[PoolRequest]) -> list[PoolRequest]:
    if len({pool.name for pool in pools}) < len(pools):
        raise ValueError("name each pool once")
    return pools


class Asking(Model):
    id: Id
    """Yours to choose; unique among this connection's leases and waiters."""
    ttl_ms: Positive = DEFAULT_TTL_MS
    """How long the lease lasts after its grant or last renewal."""
    timeout_ms: Count = 0
    """How long to wait; 0 for as long as it takes."""
    label: Annotated[str, Field(max_length=1024)] = ""
    """Shown in listings."""
    held: bool = False
    """Resends a lease: the work is running, so count it without waiting."""
    ticket: Ticket | None = None
    """Resends a place in line: the first arrival, in milliseconds since 1970."""

    def work_of(self, client: Client, ancestors: Sequence[str] | None = None) -> Work:
        return Work(
            self.id,
            owner=client,
            about=About(self.label or str(self.id)),
            ticket=client.ticket() if self.ticket is None else self.ticket,
            ttl=self.ttl_ms / 1000,
            timeout=self.timeout_ms / 1000 or None,
            already_running=self.held,
            ancestors=ancestors,
        )


class Acquire(Asking):
    pools: Annotated[
        list[PoolRequest],
        Field(min_length=1, max_length=bounds.POOLS_PER_REQUEST),
        AfterValidator(_distinct),
    ]


class Granted(Answer):
    id: Id
    key: str
    ticket: float
    ttl_ms: int


def granted(connection: Connection, stage: Stage) -> Granted:
    work, key = stage.work, connection.services.scheduler.key(stage)
    return Granted(id=work.id, key=key, ticket=work.ticket, ttl_ms=round(work.ttl * 1000))


@method(
    "lease.acquire",
    Code.WITHDRAWN,
    Code.TIMED_OUT,
    Code.DUPLICATE_ID,
    Code.TOO_MANY,
    Code.REVOKED,
    Code.STOPPING,
)
async def acquire(connection: Connection, params: Acquire) -> Granted:
    """Take permits of one or more pools at once. Answers when granted, which starts the TTL."""
    claims = tuple(Claim(Named(pool.name), pool.limit, pool.weight) for pool in params.pools)
    work = params.work_of(connection.client)
    del params  # kept for the whole wait, they would be a third of a waiter's memory
    return granted(connection, await connection.client.acquire(work, claims))


class Release(Model):
    id: Id


class Released(Answer):
    released: bool
    """False if the id had already ended, or was never known."""


@method("lease.release")
async def release(connection: Connection, params: Release) -> Released:
    """End a lease, or withdraw a waiter. Safe to repeat."""
    released = connection.client.release(params.id)
    await asyncio.sleep(0)  # so that the next waiter's grant is sent before this answer
    return Released(released=released)


class Renew(Model):
    ids: Annotated[list[Id], Field(max_length=bounds.IDS_PER_CONNECTION)]


class Renewed(Answer):
    lost: list[Id]
    """The ids that are neither a lease nor a waiter."""


@method("lease.renew")
async def renew(connection: Connection, params: Renew) -> Renewed:
    """Start the TTL of each lease again."""
    return Renewed(lost=connection.client.renew(params.ids))
