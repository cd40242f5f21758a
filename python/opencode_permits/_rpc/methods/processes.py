"""The private methods that `run` and the Python client call."""

import asyncio
from pathlib import Path

from ..._config.options import Options, PriorityName
from ..._errors import Code, PermitsError, RpcError
from ..._ledger import Claim
from ..._limits.turns import turn_limit
from ..._model import Answer, Count, Model, Name
from ..._policy.pools import TURNS, Named
from ..._scheduler import Priority, wording
from ..connection import Connection
from .leases import Ancestors, Asking, Granted, Positive, Release, granted
from .registry import Nothing, method


class ProcessAcquire(Asking):
    id: Name
    pool: Name
    limit: Count
    weight: Positive = 1
    ancestors: Ancestors
    pid: int | None = None
    priority: PriorityName | None = None


@method("_process.acquire")
async def acquire(connection: Connection, params: ProcessAcquire) -> Granted:
    """As lease.acquire, but it can take a turn, and it lends and borrows."""
    client = connection.client
    pool = TURNS if params.pool == TURNS else Named(params.pool)
    work = params.work_of(client, params.ancestors)
    work.priority = Priority.named(params.priority)
    stage = await client.acquire(work, (Claim(pool, params.limit, params.weight),))
    if params.pid:
        client.started(params.id, params.pid)
    return granted(connection, stage)


class ProcessStarted(Model):
    id: Name
    pid: int


@method("_process.started")
async def started(connection: Connection, params: ProcessStarted) -> Nothing:
    connection.client.started(params.id, params.pid)
    return Nothing()


class Place(Answer):
    text: str | None
    """Where a waiter stands and behind whom; null once it waits no more."""


@method("_process.place")
async def place(connection: Connection, params: Release) -> Place:
    work = connection.client.works.get(params.id)
    if work is None or work.wait is None:
        return Place(text=None)
    number, cause = 1, wording.TAKING_STOCK
    if pools := connection.services.scheduler.blocked_by(work.wait.stage):
        number, cause = pools[0].ahead_of(work.wait.stage) + 1, wording.full_pool(pools[0])
    return Place(text=f"number {number} in line for {cause}")


class LimitQuery(Model):
    pool: Name | None
    """Null for turns."""
    files: list[str]
    content: str | None
    folder: str
    memory: int


class ConfiguredLimit(Answer):
    limit: int | None
    why: str


@method("_process.limit")
async def configured_limit(connection: Connection, params: LimitQuery) -> ConfiguredLimit:
    """Read here, so that each waiting `run` need not hold pydantic and a parser in memory."""
    options = await asyncio.to_thread(_options_in_force, params)
    if params.pool is None:
        limit, why = turn_limit(options.turn, params.memory)
        return ConfiguredLimit(limit=limit, why=why)
    pool = options.pools.get(params.pool)
    if pool and pool.scope != "machine":
        message = f'pools.{params.pool} has the scope "{pool.scope}"; only "machine" can be shared'
        raise RpcError(Code.BAD_OPTIONS, message)
    why = f"from pools.{params.pool}.concurrency"
    return ConfiguredLimit(limit=pool.concurrency if pool else None, why=why)


def _options_in_force(query: LimitQuery) -> Options:
    from ..._config.document import in_force, read_ours

    try:
        return in_force(read_ours(map(Path, query.files), query.content, Path(query.folder)))
    except PermitsError as error:
        raise RpcError(Code.BAD_OPTIONS, str(error)) from None
