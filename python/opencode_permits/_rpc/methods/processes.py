"""The private methods that `run` and the Python client call."""

from ..._config.options import PriorityName
from ..._errors import Code, RpcError
from ..._ledger import Claim, Claims
from ..._machine.turns import turn_limit
from ..._model import Answer, Count, Model, Name
from ..._pools import TURNS, Named
from ..._scheduler import Priority, wording
from ..._text import printable
from ..connection import Connection
from .leases import Ancestors, Asking, Granted, Positive, Release, granted
from .registry import Nothing, method
from .rows import if_any
from .shared import ConfigQuery, Terms


class ProcessAcquire(Asking):
    id: Name
    pool: Name
    limit: Count
    weight: Positive = 1
    ancestors: Ancestors
    pid: int | None = None
    priority: PriorityName | None = None
    shared: Terms | None = None


class ProcessGranted(Granted):
    warning: str | None = if_any()
    """For the caller to show: the work was let in although its limit could not be kept."""


@method("_process.acquire")
async def acquire(connection: Connection, params: ProcessAcquire) -> ProcessGranted:
    """As lease.acquire, but it can take a turn, and can use a permit that an ancestor holds."""
    client = connection.client
    pool = TURNS if params.pool == TURNS else Named(params.pool)
    work = params.work_of(client, params.ancestors)
    work.priority = Priority.named(params.priority)
    claims: Claims = (Claim(pool, params.limit, params.weight),)
    if params.shared:
        claims = params.shared.sharing(connection).of(claims)
    stage = await client.acquire(work, claims)
    if params.pid:
        client.started(params.id, params.pid)
    return ProcessGranted(**dict(granted(connection, stage)), warning=stage.warning)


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
    number, cause = 1, wording.RECOVERING
    if pools := connection.services.scheduler.blocked_by(work.wait.stage):
        number, cause = pools[0].ahead_of(work.wait.stage) + 1, wording.full_pool(pools[0])
        if pools[0].key.shared:  # Its place is unknown, since other machines have waiters too.
            where = ", ".join(filter(None, [printable(pools[0].key, 60), pools[0].room.note]))
            return Place(text=f"in line for {where}")
    return Place(text=f"number {number} in line for {cause}")


class LimitQuery(ConfigQuery):
    pool: Name | None
    """Null for turns."""
    memory: int
    scope_only: bool = False
    """The caller has a limit of its own, and asks only whether the pool is shared."""


class ConfiguredLimit(Answer):
    limit: int | None
    why: str
    shared: Terms | None = if_any()


@method("_process.limit")
async def configured_limit(connection: Connection, params: LimitQuery) -> ConfiguredLimit:
    """Checked here, so that each waiting `run` need not hold pydantic in memory."""
    options = params.checked()
    if params.pool is None:
        limit, why = turn_limit(options.turn, params.memory)
        return ConfiguredLimit(limit=limit, why=why)
    pool = options.pools.get(params.pool)
    why = f"from pools.{params.pool}.concurrency"
    if pool and pool.scope == "shared":
        sharing = connection.services.shared.terms(options, params.shared_url)
        terms = Terms.of(sharing) if sharing else None
        return ConfiguredLimit(limit=pool.concurrency, why=why, shared=terms)
    if pool and pool.scope != "machine" and not params.scope_only:
        fix = 'only "machine" or "shared" can be used from outside opencode'
        message = f'pools.{params.pool} has the scope "{pool.scope}"; {fix}'
        raise RpcError(Code.BAD_OPTIONS, message)
    return ConfiguredLimit(limit=pool.concurrency if pool else None, why=why)
