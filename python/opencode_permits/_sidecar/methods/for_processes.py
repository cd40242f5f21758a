"""The methods that the command line and the Python client call."""

import asyncio
from pathlib import Path

from ..._errors import Code, PermitsError, RpcError
from ..._ledger import Claim
from ..._policy.turns import turn_limit
from .. import private, public
from ..listing import standing
from ..orphans import Command
from ..public import Nothing
from .for_anyone import grant, work_for
from .registry import Context, method


@method("_sidecar.stop")
async def stop(context: Context, params: Nothing) -> Nothing:
    context.stop("asked to")
    return Nothing()


@method("_process.acquire")
async def process_acquire(context: Context, params: private.ProcessAcquire) -> public.Granted:
    """As lease.acquire, but it can take a built-in pool, and lends and borrows."""
    work = work_for(context, params)
    work.ancestors = params.ancestors
    granted = await grant(context, work, (Claim(params.pool, params.limit, params.weight),))
    if params.pid:
        await process_started(context, private.ProcessStarted(id=params.id, pid=params.pid))
    return granted


@method("_process.started")
async def process_started(context: Context, params: private.ProcessStarted) -> Nothing:
    if work := context.peer.works.get(params.id):
        context.commands[work] = Command(params.pid)
    return Nothing()


@method("_process.place")
async def place(context: Context, params: public.Release) -> private.Place:
    work = context.peer.works.get(params.id)
    if work is None or not work.permits or work.permits[0].held:
        return private.Place(text=None)
    number, waits_for = standing(context.desk, work.permits[0])
    return private.Place(text=f"number {number} in line for {waits_for}")


@method("_process.limit")
async def configured_limit(context: Context, params: private.LimitQuery) -> private.ConfiguredLimit:
    """Read here, so that each waiting `run` need not hold pydantic and a parser in memory."""
    from ..._config.document import in_force, read_all

    # A config that only opencode can read, through its {env:…}, must not stop every run.
    files = (file for file in map(Path, params.files) if b"opencode-permits" in file.read_bytes())
    folder = Path(params.folder)
    try:
        options = in_force(await asyncio.to_thread(read_all, files, params.content, folder))
    except (PermitsError, OSError) as error:
        raise RpcError(Code.BAD_OPTIONS, str(error)) from None
    if params.pool is None:
        limit, why = turn_limit(options.turn, params.memory)
        return private.ConfiguredLimit(limit=limit, why=why)
    pool = options.pools.get(params.pool)
    if pool and pool.scope != "machine":
        message = f'pools.{params.pool} has the scope "{pool.scope}"; only "machine" can be shared'
        raise RpcError(Code.BAD_OPTIONS, message)
    why = f"from pools.{params.pool}.concurrency"
    return private.ConfiguredLimit(limit=pool.concurrency if pool else None, why=why)
