"""The methods with which a person overrules the sidecar."""

from typing import Annotated

from pydantic import Field

from ..._config.overrides import overrides_file, save_overrides
from ..._errors import Code, PermitsError, RpcError
from ..._model import Count, Model, Name
from ..._outcome import REVOKED
from ..._pools import parse
from ..connection import Connection
from .registry import Nothing, method


class Revoke(Model):
    key: Name


@method("lease.revoke", Code.UNKNOWN_KEY)
async def revoke(connection: Connection, params: Revoke) -> Nothing:
    """End any client's lease or waiter for good. Running work goes on, uncounted."""
    scheduler = connection.services.scheduler
    works = [stage.work for stage in scheduler.stages if scheduler.key(stage) == params.key]
    if not works and not await connection.services.shared.revoke(params.key):
        raise RpcError(Code.UNKNOWN_KEY, "no lease or waiter has that key; it may have ended")
    scheduler.end(works, REVOKED)
    return Nothing()


class SetLimit(Model):
    name: Annotated[str, Field(min_length=1, max_length=8192)]
    limit: Count | None
    """Replaces every configured limit of the pool; null resets it, and forgets what was learnt."""


@method("pool.limit")
async def set_limit(connection: Connection, params: SetLimit) -> Nothing:
    """Override a pool's limit until it is reset, across restarts."""
    if parse(params.name).prefix:
        await connection.services.shared.override(params.name, params.limit)
        return Nothing()
    scheduler = connection.services.scheduler
    limits = {**scheduler.overrides, params.name: params.limit}
    try:
        save_overrides({name: limit for name, limit in limits.items() if limit is not None})
    except OSError as error:
        cause = f"cannot write {overrides_file()} ({error.strerror})"
        raise PermitsError(f"{cause}, so no limit was changed") from None
    scheduler.override(params.name, params.limit)
    if params.limit is None:
        connection.services.models.forget(params.name)
        connection.services.machine.forget(params.name)
    return Nothing()


@method("_sidecar.stop")
async def stop(connection: Connection, params: Nothing) -> Nothing:
    connection.services.stop("asked to")
    return Nothing()
