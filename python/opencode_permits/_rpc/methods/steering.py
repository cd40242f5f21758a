"""The methods with which a person overrules the sidecar."""

from typing import Annotated

from pydantic import Field

from ..._errors import Code, RpcError
from ..._model import Answer, Count, Model, Name
from ..._outcome import REVOKED
from ..._pools import MACHINE_POOLS, MODEL_KINDS, Closed, Requests, Retry, is_within, parse
from ..._scheduler import Work
from ..._shared import wording
from ..._shared.server.trouble import SharedError
from ..connection import Connection
from .leases import Positive
from .registry import Nothing, method

PoolName = Annotated[str, Field(min_length=1, max_length=8192)]

_NO_SUCH_KEY = "no lease or waiter has that key; it may have ended"


class Key(Model):
    key: Name
    """From lease.list."""


def _work_with(connection: Connection, key: str) -> Work | None:
    scheduler = connection.services.scheduler
    return next((stage.work for stage in scheduler.stages if scheduler.key(stage) == key), None)


@method("lease.revoke", Code.UNKNOWN_KEY)
async def revoke(connection: Connection, params: Key) -> Nothing:
    """End any client's lease or waiter for good. Running work goes on, uncounted."""
    if work := _work_with(connection, params.key):
        connection.services.scheduler.end([work], REVOKED)
    elif not await connection.services.shared.revoke(params.key):
        raise RpcError(Code.UNKNOWN_KEY, _NO_SUCH_KEY)
    return Nothing()


class Allowed(Answer):
    label: str
    started: bool
    """False if it was running already."""


@method("lease.allow", Code.UNKNOWN_KEY)
async def allow(connection: Connection, params: Key) -> Allowed:
    """Start a waiter now, past every limit, and count it. A paused command is resumed."""
    scheduler, guard = connection.services.scheduler, connection.services.machine.guard
    if (work := _work_with(connection, params.key)) is None:
        is_foreign = "-" in params.key  # only a shared entry's key has a dash
        elsewhere = "that is another machine's key; allow its work there"
        raise RpcError(Code.UNKNOWN_KEY, elsewhere if is_foreign else _NO_SUCH_KEY)
    # A subagent waits only through its requests and calls.
    waiters = [each for each in (work, *work.parts) if each.wait]
    for waiter in waiters:
        scheduler.allow(waiter)
    paused = [job for job in guard.paused if job.id == work.id]
    for job in paused:
        guard.let_run(job)
    return Allowed(label=work.about.label, started=bool(waiters or paused))


@method("queue.pause")
async def pause(connection: Connection, params: Nothing) -> Nothing:
    """Start nothing new but light commands until queue.resume, across restarts."""
    connection.services.steering.pause()
    return Nothing()


class Resumed(Answer):
    resumed: bool
    """False if there was no pause."""


@method("queue.resume")
async def resume(connection: Connection, params: Nothing) -> Resumed:
    """End the pause that queue.pause began."""
    was_paused = connection.services.steering.temporary.paused_at is not None
    connection.services.steering.resume()
    return Resumed(resumed=was_paused)


class SetLimit(Model):
    name: PoolName
    limit: Count | None
    """Replaces every configured limit of the pool; null removes the override."""
    for_ms: Positive | None = None
    """After this long, the pool goes back to the limit that it had. Not for a shared pool."""


@method("pool.limit")
async def set_limit(connection: Connection, params: SetLimit) -> Nothing:
    """Override a pool's limit for a while or until it is reset, across restarts."""
    if not parse(params.name).prefix:
        seconds = params.for_ms and params.for_ms / 1000
        connection.services.steering.limit(params.name, params.limit, seconds)
    elif params.for_ms:
        cause = "a shared pool's limit cannot be set for a while, since this machine may be off"
        raise SharedError(f"{cause} by then", "set it without a time, and reset it later")
    else:
        await connection.services.shared.override(params.name, params.limit)
    return Nothing()


class Forget(Model):
    name: PoolName | None = None
    """A pool, or a provider or model for all its pools. Null is every pool."""

    def covers(self, pool: str) -> bool:
        if self.name is None:
            return True
        parts, meant = parse(pool), self.name
        # A person may well name the pool in which they see requests wait.
        if (named := parse(meant)).kind in (Closed.kind, Retry.kind):
            meant = named.prefix + Requests(named.made_for)
        names = [pool, parts.unshared, *[parts.subject] * (parts.kind in MODEL_KINDS)]
        return any(is_within(name, meant) for name in names)


class Forgotten(Answer):
    pools: dict[str, str]
    """For people: what had been learnt of each pool."""
    costs: bool
    """Whether what commands cost was forgotten. That goes with any of the machine's pools."""


@method("pool.forget")
async def forget(connection: Connection, params: Forget) -> Forgotten:
    """Forget what was learnt, and reopen what a refusal has closed. Overrides stay."""
    services, notes = connection.services, connection.services.models.notes()
    pools = {name: note for name, note in notes.items() if params.covers(name)}
    for name in filter(params.covers, {*notes, *services.scheduler.rooms}):
        services.models.forget(name)
    if machine_pool := next(filter(params.covers, MACHINE_POOLS), None):
        services.machine.forget(machine_pool)
    # Last, so that a server that is away keeps nothing here from being forgotten.
    for link in services.shared.in_use() if params.name not in MACHINE_POOLS else ():
        states = (await link.listing()).pools
        named = [name for name in states if params.covers(link.prefix + name)]
        await link.ask("forget", *named)
        pools |= {link.prefix + n: note for n in named if (note := wording.note(states[n]))}
    return Forgotten(pools=pools, costs=machine_pool is not None)


class StopLeftover(Model):
    pid: int
    """From `leftovers` in lease.list."""


@method("leftover.stop", Code.UNKNOWN_KEY)
async def stop_leftover(connection: Connection, params: StopLeftover) -> Nothing:
    """End all the processes that one command has left running: TERM, and 2 s later KILL."""
    await connection.services.machine.find_inherited_jobs()
    leftovers = connection.services.machine.leftovers
    if (job := leftovers.by_pid().get(params.pid)) is None:
        raise RpcError(Code.UNKNOWN_KEY, "no leftover has that pid; `status` lists them")
    leftovers.stop(job)
    return Nothing()


@method("_sidecar.stop")
async def stop(connection: Connection, params: Nothing) -> Nothing:
    connection.services.stop("asked to")
    return Nothing()
