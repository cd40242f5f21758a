"""Single calls to the sidecar, each on a connection of its own."""

import json
from collections.abc import Callable
from typing import Any

from websockets.exceptions import ConnectionClosed
from websockets.sync.client import ClientConnection

from .._errors import Code, RpcError, SidecarUnavailableError
from .._home import read_endpoint
from .._timing import patience
from .dial import dial, is_running
from .search import Search, stuck


def request(method: str, params: object, id: object = None) -> str:
    """The frame of a JSON-RPC request, or with no `id` of a notification."""
    head = {} if id is None else {"id": id}
    text = json.dumps(
        {"jsonrpc": "2.0", **head, "method": method, "params": params}, ensure_ascii=False
    )
    # A file name that is not UTF-8 reaches Python as lone surrogates, which JSON cannot carry.
    return text.encode(errors="replace").decode()


def call_on(
    socket: ClientConnection, method: str, params: object = None, *, wait: float | None
) -> Any:
    try:
        socket.send(request(method, {} if params is None else params, 1))
        answer = json.loads(socket.recv(wait))
    except TimeoutError:
        raise stuck() from None
    except ConnectionClosed as error:
        raise RpcError(Code.STOPPING, f"the sidecar closed the connection: {error}") from None
    if "error" in answer:
        raise RpcError(answer["error"]["code"], answer["error"]["message"])
    return answer["result"]


def call(method: str, params: object = None, tell: Callable[[str], None] | None = None) -> Any:
    """The call must be safe to repeat: if the sidecar is stopping, the next one is asked."""
    try:
        with Search().connect(tell) as socket:
            return call_on(socket, method, params, wait=patience())
    except RpcError as error:
        if error.code != Code.STOPPING:
            raise
    with Search().connect(tell) as socket:
        return call_on(socket, method, params, wait=patience())


def ask_if_running(method: str) -> Any:
    """Ask a question that is not worth starting a sidecar for. Returns None if there is none."""
    try:
        socket = dial(read_endpoint())
    except SidecarUnavailableError:
        return call(method) if is_running() else None
    with socket:
        return call_on(socket, method, wait=patience())
