"""Finds the sidecar, or starts one, and makes single calls to it."""

import json
import subprocess
import sys
import threading
import time
from typing import Any

from websockets.exceptions import ConnectionClosed, WebSocketException
from websockets.sync.client import ClientConnection, connect

from .._errors import Code, RpcError, SidecarUnavailableError
from .._home import lock_file, log_file, read_endpoint, unusable

PATIENCE = 10.0
_HANDSHAKE = 3.0


def dial() -> ClientConnection:
    """One attempt at the sidecar that sidecar.json names."""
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
        ).__enter__()  # the caller's own `with` closes it
    except (OSError, ValueError, WebSocketException) as error:
        raise SidecarUnavailableError(f"{endpoint.url} does not answer ({error})") from None


def dial_or_start() -> ClientConnection:
    deadline = time.monotonic() + PATIENCE
    launch: _Launch | None = None
    complaint = ""
    while True:
        try:
            return dial()
        except SidecarUnavailableError as error:
            if time.monotonic() > deadline:
                raise unavailable(complaint or str(error)) from None
        if launch is None or not launch.is_alive():
            complaint = launch.complaint if launch else ""
            launch = _Launch()
        time.sleep(0.03)


def unavailable(cause: str) -> SidecarUnavailableError:
    return SidecarUnavailableError(
        f"no sidecar for {PATIENCE:.0f} s: {cause}. `opencode-permits stop` ends one that is"
        f" stuck; its log is {log_file()}"
    )


def is_running() -> bool:
    """By the lock, which the system frees when a sidecar dies. Its pid may have been reused."""
    from filelock import FileLock, Timeout  # imports asyncio, which `run` cannot afford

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
    """A request, or with no `id` a notification."""
    head = {} if id is None else {"id": id}
    text = json.dumps(
        {"jsonrpc": "2.0", **head, "method": method, "params": params}, ensure_ascii=False
    )
    # A file name that is not UTF-8 reaches Python as lone surrogates, which JSON cannot carry.
    return text.encode(errors="replace").decode()


def call_on(
    socket: ClientConnection, method: str, params: object = None, wait: float | None = PATIENCE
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
    """For calls that are safe to repeat: one that a stopping sidecar dropped goes to the next."""
    try:
        with dial_or_start() as socket:
            return call_on(socket, method, params)
    except RpcError as error:
        if error.code != Code.STOPPING:
            raise
    with dial_or_start() as socket:
        return call_on(socket, method, params)


def ask_if_running(method: str) -> Any:
    """None if there is no sidecar, for questions that are not worth starting one."""
    try:
        socket = dial()
    except SidecarUnavailableError:
        return call(method) if is_running() else None
    with socket:
        return call_on(socket, method)


def leases() -> dict[str, list[dict[str, Any]]]:
    """Every pool, lease and waiter on the machine: the answer of `lease.list`."""
    return ask_if_running("lease.list") or {"pools": [], "leases": [], "waiting": []}


class _Launch(threading.Thread):
    """Starts a sidecar that outlives this process, and hears why if it exits."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.complaint = ""
        self.start()

    def run(self) -> None:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "opencode_permits", "serve", "--background"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            errors="replace",
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
        )
        lines = process.communicate()[1].splitlines()
        if process.returncode and lines:
            self.complaint = lines[-1].removeprefix("Error: ")
            time.sleep(1)  # it would fail the same way at once
