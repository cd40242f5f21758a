"""The answer of lease.list."""

from typing import Any

from pydantic import Field

from ..._model import Answer
from .leases import Id


def if_any() -> Any:
    """A field that is left out when it has no value."""
    return Field(default=None, exclude_if=lambda value: value is None)


class PoolRow(Answer):
    name: str
    limit: int
    used: int
    waiting: int
    overridden: bool
    """The limit was set with pool.limit."""
    override_ends_in_ms: int | None = if_any()
    """If it was set for a while."""
    short_name: str | None = if_any()
    """The name under which lease.stats counts this pool's waits, if that is not `name`."""
    note: str | None = if_any()
    """For people: what has been learnt of the pool and why, and until when it is closed."""


class ClaimRow(Answer):
    name: str
    limit: int
    weight: int


class EntryRow(Answer):
    key: str
    """What lease.allow and lease.revoke take."""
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
    ran_ms: int | None = if_any()
    """Since its work started, which may have waited for more after this grant."""
    expires_in_ms: int | None
    """Until a lease lapses if it is not renewed, or until a waiter times out."""
    waiting_for: list[str]
    title: str | None = if_any()
    """Its session's title, or its subagent's description."""
    place: int | None = if_any()
    """Where its work stands in line, from 1. Work may hold one lease while it waits for more."""
    reason: str | None = if_any()
    """For people: what its work waits for."""
    estimate_seconds: float | None = if_any()
    """About how much longer its work will wait, if there is a basis for saying."""
    usual_seconds: float | None = if_any()
    """How long a command of its kind takes when it has the cores to itself."""
    machine: str | None = if_any()
    """The host name of the machine that it is on, if its work uses a shared pool."""


class PausedRow(Answer):
    kind: str | None
    """Null for a command that is listed as light."""
    session: str
    project: str
    pid: int
    memory_bytes: int
    age_ms: int
    """Since it was paused."""
    estimate_seconds: float | None = if_any()
    """About how much longer it will be paused, if there is a basis for saying."""


class LeftoverRow(Answer):
    kind: str | None
    """Null for a command that is listed as light."""
    session: str
    project: str
    pid: int
    """What leftover.stop takes."""
    memory_bytes: int
    age_ms: int
    """Since its command began."""


class Listing(Answer):
    pools: list[PoolRow]
    leases: list[EntryRow]
    waiting: list[EntryRow]
    paused: list[PausedRow] | None = if_any()
    """The commands that are paused for want of memory."""
    leftovers: list[LeftoverRow] | None = if_any()
    """What commands have left running, background shells too. The largest comes first."""
    queue_paused_ms: int | None = if_any()
    """How long ago queue.pause was called, if the pause still lasts."""
