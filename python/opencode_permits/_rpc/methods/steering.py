"""The methods with which a person overrules the sidecar."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

from jsonrpcserver import codes
from pydantic import Field

from ..._config.overrides import overrides_file, save_overrides
from ..._errors import Code, RpcError
from ..._model import Count, Model, Name
from ..._outcome import REVOKED
from ..._pools import parse
from ..._shared.server.trouble import SharedError
from ..connection import Connection
from .registry import Nothing, method


@contextmanager
def _asking_the_server() -> Iterator[None]:
    try:
        yield
    except SharedError as error:
        raise RpcError(codes.ERROR_INTERNAL_ERROR, str(error)) from None


class Revoke(Model):
    key: Name


@method("lease.revoke", Code.UNKNOWN_KEY)
async def revoke(connection: Connection, params: Revoke) -> Nothing:
    """End any client's lease or waiter for good. Running work goes on, uncounted."""
    scheduler = connection.services.scheduler
    works = [stage.work for stage in scheduler.stages if scheduler.key(stage) == params.key]
    with _asking_the_server():
        found = bool(works) or await connection.services.shared.revoke(params.key)
    if not found:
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
        with _asking_the_server():
            await connection.services.shared.override(params.name, params.limit)
        return Nothing()
    scheduler = connection.services.scheduler
    limits = {**scheduler.overrides, params.name: params.limit}
    try:
        save_overrides({name: limit for name, limit in limits.items() if limit is not None})
    except OSError as error:
        cause = f"cannot write {overrides_file()} ({error.strerror})"
        raise RpcError(codes.ERROR_INTERNAL_ERROR, f"{cause}, so no limit was changed") from None
    scheduler.override(params.name, params.limit)
    if params.limit is None:
        connection.services.models.forget(params.name)
        connection.services.machine.forget(params.name)
    return Nothing()


@method("_sidecar.stop")
async def stop(connection: Connection, params: Nothing) -> Nothing:
    connection.services.stop("asked to")
    return Nothing()
