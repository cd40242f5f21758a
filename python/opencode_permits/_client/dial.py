"""One attempt to reach the sidecar, and what it means if that fails."""

import os
import socket
from http import HTTPStatus
from weakref import WeakSet

from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.sync.client import ClientConnection, connect
from websockets.uri import parse_uri

from .._errors import OutOfReachError, SidecarUnavailableError
from .._home import Endpoint, home, lock_file, read_endpoint, sidecar_lock
from .._rpc import bounds
from .launcher import starting_process

HANDSHAKE = 3.0

_sockets: WeakSet[socket.socket] = WeakSet()


class NotListeningError(SidecarUnavailableError):
    """Nothing has the sidecar's port."""


def dial(endpoint: Endpoint | None, wait: float = HANDSHAKE) -> ClientConnection:
    if endpoint is None:
        raise SidecarUnavailableError("it did not start")
    raw = socket.socket()
    _sockets.add(raw)
    try:
        address = parse_uri(endpoint.url)
        raw.settimeout(wait)
        raw.connect((address.host, address.port))
        raw.settimeout(None)
        return connect(
            endpoint.url,
            sock=raw,
            additional_headers={"Authorization": f"Bearer {endpoint.token}"},
            compression=None,
            ping_interval=None,
            open_timeout=wait,
            close_timeout=1,
            max_size=None,
        ).__enter__()  # The caller's own `with` closes it.
    except (OSError, ValueError, WebSocketException) as error:
        raw.close()
        status = error.response.status_code if isinstance(error, InvalidStatus) else None
        if status == HTTPStatus.SERVICE_UNAVAILABLE:
            raise OutOfReachError(
                f"the sidecar has {bounds.CONNECTIONS} connections, and takes no more",
                "start fewer at once: each `run`, Python client and opencode project has one",
            ) from None
        refused = isinstance(error, ConnectionRefusedError)
        kind = NotListeningError if refused else SidecarUnavailableError
        raise kind(f"{endpoint.url} does not answer ({error})") from None


def obstacle(endpoint: Endpoint | None, error: Exception | None) -> OutOfReachError | None:
    """What keeps us from a sidecar that is well, if that is why `dial` failed with `error`."""
    # A frozen sidecar still has its port, and one that stops removes its address first. So if
    # nothing has the port of a running sidecar, we are looking at another network's ports.
    if isinstance(error, NotListeningError) and endpoint and is_current(endpoint):
        return OutOfReachError(
            f"the sidecar of {home()} listens at {endpoint.url} in another network, as when a"
            " container shares that folder",
            "share the network too, or set OPENCODE_PERMITS_HOME to a folder of this side's own",
        )
    return error if isinstance(error, OutOfReachError) else None


def is_current(endpoint: Endpoint) -> bool:
    """Whether that is a running sidecar's address, and not one that a killed sidecar left."""
    return is_running() and not starting_process() and read_endpoint() == endpoint


def is_running() -> bool:
    """Judged by the lock, which the system frees when a sidecar dies. A pid can be reused."""
    if not os.access(lock_file(), os.F_OK):
        return False
    with sidecar_lock() as locked:
        return not locked


def _close_inherited() -> None:
    """While a forked child has a copy of a socket, the sidecar cannot see its parent die."""
    for inherited in list(_sockets):
        inherited.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_close_inherited)
