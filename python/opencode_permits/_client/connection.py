"""Finds the sidecar, or starts one, and makes single calls to it."""

import json
import time
from typing import Any

from websockets.exceptions import ConnectionClosed, WebSocketException
from websockets.sync.client import ClientConnection, connect

from .._errors import Code, RpcError, SidecarUnavailableError
from .._home import lock_file, log_file, read_endpoint, unusable
from .._timing import patience
from .launcher import Launcher

_HANDSHAKE = 3.0


def dial() -> ClientConnection:
    """Make one attempt to connect to the sidecar that sidecar.json names."""
    endpoint = read_endpoint()
    if endpoint is None:
        raise SidecarUnavailableError("none is running")
    try:
        return connect(
            endpoint.url,
            additional_headers={"Authorization": f"Bearer {endpoint.token}"},
            proxy=None,
            compression=None,
            ping_interval=None,
            open_timeout=_HANDSHAKE,
            close_timeout=1,
            max_size=None,
        ).__enter__()  # The caller's own `with` closes it.
    except (OSError, ValueError, WebSocketException) as error:
        raise SidecarUnavailableError(f"{endpoint.url} does not answer ({error})") from None


def dial_or_start() -> ClientConnection:
    """Connect, starting a sidecar if none answers. This alone decides when a start has failed."""
    deadline = time.monotonic() + patience()
    launcher = Launcher()
    while True:
        try:
            return dial()
        except SidecarUnavailableError as error:
            if time.monotonic() > deadline:
                raise unavailable(launcher.complaint or str(error)) from None
        launcher.launch()
        time.sleep(0.03)


def unavailable(cause: str) -> SidecarUnavailableError:
    return SidecarUnavailableError(
        f"no sidecar for {patience():g} s: {cause}. `opencode-permits stop` ends one that is"
        f" stuck; its log is {log_file()}"
    )


def is_running() -> bool:
    """Judged by the lock, which the system frees when a sidecar dies. A pid can be reused."""
    from filelock import FileLock, Timeout  # It imports asyncio, too heavy for a waiting `run`.

    try:
        if lock_file().exists():
            with FileLock(lock_file(), blocking=False):
                pass
    except Timeout:
        return True
    except OSError as error:
        raise unusable(error) from None
    return False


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
        raise unavailable("it does not answer") from None
    except ConnectionClosed as error:
        raise RpcError(Code.STOPPING, f"the sidecar closed the connection: {error}") from None
    if "error" in answer:
        raise RpcError(answer["error"]["code"], answer["error"]["message"])
    return answer["result"]


def call(method: str, params: object = None) -> Any:
    """The call must be safe to repeat: if the sidecar is stopping, the next one is asked."""
    try:
        with dial_or_start() as socket:
            return call_on(socket, method, params, wait=patience())
    except RpcError as error:
        if error.code != Code.STOPPING:
            raise
    with dial_or_start() as socket:
        return call_on(socket, method, params, wait=patience())


def ask_if_running(method: str) -> Any:
    """Ask a question that is not worth starting a sidecar for. Returns None if there is none."""
    try:
        socket = dial()
    except SidecarUnavailableError:
        return call(method) if is_running() else None
    with socket:
        return call_on(socket, method, wait=patience())


def leases() -> dict[str, list[dict[str, Any]]]:
    """Every pool, lease and waiter on the machine: the answer of `lease.list`."""
    return ask_if_running("lease.list") or {"pools": [], "leases": [], "waiting": []}
