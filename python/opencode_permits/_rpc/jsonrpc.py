"""JSON-RPC 2.0 on one connection.

jsonrpcserver dispatches each request and shapes each response. Its top-level `dispatch` is not
used: it holds a whole batch to one schema, which the specification forbids and which doubles
the cost of a call, and it sends clients the text of unexpected exceptions.
"""

import asyncio
import inspect
import math
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import structlog
from jsonrpcserver import Error, Result, Success, codes
from jsonrpcserver.async_dispatcher import dispatch_request
from jsonrpcserver.dispatcher import to_response
from jsonrpcserver.request import Request
from jsonrpcserver.response import ErrorResponse, serialize_error, to_serializable_one
from jsonrpcserver.sentinels import NODATA, NOID
from pydantic import ValidationError
from pydantic_core import from_json, to_json

from .._errors import OTHER_BUILD, Code, PermitsError, RpcError
from .._model import Answer
from .._text import printable, some
from . import bounds
from .connection import Connection
from .methods import METHODS, Method

log = structlog.get_logger()


def _handler(name: str, method: Method) -> Callable[[Connection, Any], Awaitable[Result]]:
    async def handle(connection: Connection, params: Any) -> Result:
        try:
            answer = method.handler(connection, method.params.model_validate(params or {}))
        except ValidationError as error:
            message = connection.mismatch or _invalid(name, error)
            return Error(codes.ERROR_INVALID_PARAMS, message)
        params.clear()  # or every waiter would keep its raw params in memory
        try:
            return Success(await answer)
        except RpcError as error:
            return Error(error.code, connection.mismatch or str(error))
        except PermitsError as error:  # Its message is meant for the user.
            return Error(codes.ERROR_INTERNAL_ERROR, str(error))
        except asyncio.CancelledError:
            return Error(Code.STOPPING, "the sidecar is stopping; ask the next one")
        except Exception:
            log.exception("a method failed", method=name)
            return Error(codes.ERROR_INTERNAL_ERROR, "Internal error: see sidecar.log")

    # jsonrpcserver asks for the signature at every call, and working it out is slow.
    handle.__signature__ = inspect.signature(handle)  # type: ignore[attr-defined]
    return handle


async def _discover(_connection: Connection, _params: Any) -> Result:
    return Success(from_json(Path(__file__).with_name("openrpc.json").read_bytes()))


_HANDLERS: dict[str, Any] = {name: _handler(name, method) for name, method in METHODS.items()}
_HANDLERS["rpc.discover"] = _discover


class Responder:
    def __init__(self, connection: Connection, send: Callable[[bytes], Awaitable[None]]) -> None:
        self.tasks: set[asyncio.Task[Any]] = set()
        self._unsent = 0
        self._connection = connection
        self._send = send

    async def receive(self, frame: bytes) -> None:
        """Each request gets a task, or a waiting acquire would block the release that it needs.

        Tasks start in the order they were made, so requests take effect in the order they came.
        """
        self._connection.client.heard()
        try:
            message = from_json(frame, allow_inf_nan=False, cache_strings="keys")
        except ValueError as error:
            self._spawn(self._send(_error(codes.ERROR_PARSE_ERROR, f"Parse error: {error}")))
        else:
            if not isinstance(message, list) or not message:
                self._spawn(self._answer(message))
            elif len(message) > bounds.BATCH_SIZE:
                fault = f"Invalid request: a batch may have {bounds.BATCH_SIZE} members"
                self._spawn(self._send(_error(codes.ERROR_INVALID_REQUEST, fault)))
            else:
                await self._start_batch(message)
        await asyncio.sleep(0)  # a flood from one client must leave the others their turns

    def notify(self, method: str, params: Answer) -> None:
        self._spawn(self._send(to_json({"jsonrpc": "2.0", "method": method, "params": params})))

    def _spawn(self, job: Any) -> "asyncio.Task[Any]":
        task = asyncio.create_task(job)
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)
        return task

    async def _answer(self, message: object) -> None:
        if response := await self._respond(message):
            await self._send(response)

    async def _start_batch(self, batch: list[object]) -> None:
        responses: list[bytes] = []

        async def member(message: object) -> None:
            # A batch's answers wait here for its slowest member, so they count as unread.
            if self._unsent > bounds.UNREAD_BYTES:
                self._connection.client.peer.hang_up()
            elif response := await self._respond(message):
                responses.append(response)
                self._unsent += len(response)

        async def answer(members: "list[asyncio.Task[Any]]") -> None:
            for task in members:
                await task
            self._unsent -= sum(map(len, responses))
            if responses:
                await self._send(b"[" + b",".join(responses) + b"]")

        members = []
        for message in batch:
            members.append(self._spawn(member(message)))
            await asyncio.sleep(0)
        self._spawn(answer(members))

    async def _respond(self, message: object) -> bytes | None:
        request = _request(message)
        if request is None:
            return _error(codes.ERROR_INVALID_REQUEST, "Invalid request")
        _, result = await dispatch_request(_HANDLERS, self._connection, request)
        if request.id is NOID:
            return None
        return to_json(to_serializable_one(to_response(request, result)))


def _request(message: object) -> Request | None:
    match message:
        case {"jsonrpc": "2.0", "method": str(name), **rest}:
            params, id = rest.get("params", {}), rest.get("id", NOID)
            number = type(id) is int or (type(id) is float and math.isfinite(id))
            valid_id = id is NOID or id is None or type(id) is str or number
            if isinstance(params, dict | list) and valid_id:
                return Request(name, [params], id)
    return None


def _error(code: int, message: str) -> bytes:
    return to_json(serialize_error(ErrorResponse(code, message, NODATA, None)))


def _invalid(method: str, error: ValidationError) -> str:
    faults = error.errors(include_url=False, include_input=False)
    texts = []
    for fault in faults:
        path = printable(".".join(map(str, fault["loc"])), 80)
        texts.append(f"{path}: {fault['msg']}" if path else "give params by name")
    # Only our own clients call a private method, so one that names other fields is another build.
    if method.startswith("_") and {each["type"] for each in faults} & {
        "extra_forbidden",
        "missing",
    }:
        return f"Invalid params: {some(texts)}. {OTHER_BUILD}"
    return f"Invalid params: {some(texts)}"
