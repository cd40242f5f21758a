"""Params and answers of the public methods. Programs depend on these: add, never change."""

from typing import Annotated

from pydantic import AfterValidator, Field

from .._model import MAX_NAME, MAX_NUMBER, Answer, Count, Model, Name
from . import limits

DEFAULT_TTL_MS = 30_000

Id = Name | int
Positive = Annotated[int, Field(ge=1, le=MAX_NUMBER)]
Ticket = Annotated[float, Field(allow_inf_nan=False)]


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
    """Restates a lease: the work is running, so count it without waiting."""
    ticket: Ticket | None = None
    """Restates a place in line: the first arrival, in milliseconds since 1970."""


class Acquire(Asking):
    pools: Annotated[
        list[PoolRequest],
        Field(min_length=1, max_length=limits.POOLS_PER_REQUEST),
        AfterValidator(_distinct),
    ]


class Granted(Answer):
    id: Id
    key: str
    ticket: float
    ttl_ms: int


class Release(Model):
    id: Id


class Released(Answer):
    released: bool
    """False if the id had already ended, or was never known."""


class Renew(Model):
    ids: Annotated[list[Id], Field(max_length=limits.IDS_PER_CONNECTION)]


class Renewed(Answer):
    lost: list[Id]
    """The ids that are neither a lease nor a waiter."""


class Revoke(Model):
    key: Name


class SetLimit(Model):
    name: Annotated[str, Field(min_length=1, max_length=8192)]
    limit: Count | None
    """Replaces every configured limit of the pool; null resets it."""


class Nothing(Answer):
    pass


class PoolRow(Answer):
    name: str
    limit: int
    used: int
    waiting: int
    overridden: bool
    """The limit was set with pool.limit."""


class ClaimRow(Answer):
    name: str
    limit: int
    weight: int


class EntryRow(Answer):
    key: str
    """What lease.revoke takes."""
    id: Id
    label: str
    tool: str | None
    session: str | None
    project: str | None
    note: str | None
    """Why it may last, such as "permission prompt"."""
    pools: list[ClaimRow]
    ticket: float
    age_ms: int
    """Since the grant, or for a waiter since it joined the line."""
    expires_in_ms: int | None
    waiting_for: list[str]


class Listing(Answer):
    pools: list[PoolRow]
    leases: list[EntryRow]
    waiting: list[EntryRow]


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
    grants: int
    waits: list[WaitRow]
    """Over the latest 2,000 grants."""
    reclaims: list[ReclaimRow]
    """The latest 20 leases that their holders did not release, newest first."""
    cache: list[CacheRow]
    """What providers reported, for projects with `precache` on."""
    warnings: list[str]
